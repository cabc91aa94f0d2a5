"""Writes the results of queries to one file, which appears whole or not at all."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from project.api.export.delimited import write_csv
from project.backends.readers.base import Reader, never_empty
from project.errors import UsageError, suggest

FORMATS = (".xlsx", ".csv", ".parquet")
ROW_GROUP_BYTES = 64 << 20


def export(reader: Reader, queries: Mapping[str, str], path: Path, raw: bool) -> dict[str, int]:
    """Returns how many rows each of the named queries gave."""
    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise UsageError(f"{path.name} does not end in a known format", suggest(suffix, FORMATS))
    if suffix != ".xlsx" and len(queries) > 1:
        raise UsageError(
            f"a {suffix} file holds one table",
            f"Name one of {', '.join(queries)}; or write an .xlsx file, with a sheet for each.",
        )
    with _draft(path) as draft:
        if suffix == ".xlsx":
            from project.api.export.workbook import write_workbook

            return write_workbook(draft, reader, queries)
        [(name, sql)] = queries.items()
        rows = reader.query(sql)
        return {name: _csv(draft, rows, raw) if suffix == ".csv" else _parquet(draft, rows)}


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
            yield (draft := Path(folder, path.name))
            if path.is_file():
                draft.chmod(path.stat().st_mode)  # A private file stays private.
            draft.replace(path)
    except OSError as error:
        if not error.errno:  # Arrow reports a query that fails on its way as an OSError.
            raise
        raise UsageError(
            f"{path} cannot be written: {os.strerror(error.errno)}",
            "Close any program that has it open, or name another file.",
        ) from None


def _csv(path: Path, rows: pa.RecordBatchReader, raw: bool) -> int:
    with path.open("w", encoding="utf-8", newline="") as file:
        return write_csv(file.write, never_empty(rows), raw)


def _parquet(path: Path, rows: pa.RecordBatchReader) -> int:
    names = rows.schema.names
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"two columns are called '{twice}'", "Rename one, with `as`.")
    count, size, group = 0, 0, []
    with pq.ParquetWriter(path, rows.schema, compression="zstd") as writer:
        for batch in never_empty(rows):
            group.append(batch)
            count, size = count + len(batch), size + batch.nbytes
            if size > ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                size, group = 0, []
        if group:
            writer.write_table(pa.Table.from_batches(group))
    return count
