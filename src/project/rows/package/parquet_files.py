"""Writes a package's Parquet files, for the destinations that read them from this disk."""

from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dlt.common.configuration import configspec
from dlt.common.destination.configuration import ParquetFormatConfiguration

from project.rows.values.python import whole

# In a file's footer: it is compressed, and its statistics cover every value.
LASTING = b"project.lasting"
MAX_FILE_BYTES = 512 * 2**20
# A writer gives up a column's dictionary at this size. The usual limit takes twice the time.
DICTIONARY_BYTES = 2**16


@configspec
class LocalParquet(ParquetFormatConfiguration):
    """A destination's `parquet_format`. Without compression, the files are read once and deleted.
    With it, they are written so that the destination can keep them."""


SCRATCH_PARQUET = LocalParquet(compression="none")


class ParquetFiles:
    """Another thread writes them. `repeating` are columns of few values, and `json` those whose
    text is JSON."""

    def __init__(
        self,
        new_path: Callable[[], str],
        form: LocalParquet,
        repeating: list[str],
        json: list[str],
    ) -> None:
        self._new_path, self._compression = new_path, form.compression
        self._lasts = form.compression != "none"
        self._repeating, self._json = repeating, json if self._lasts else []
        self._writer: pq.ParquetWriter | None = None
        self._writing: Future[None] | None = None
        self._paths: list[str] = []
        # Each row group's file and its number there, and the rows before it.
        self._groups: list[tuple[str, int]] = []
        self._starts = [0]
        self._footer = lru_cache(pq.read_metadata)
        self._last_read: dict[str, tuple[int, pa.Array]] = {}

    def write(self, rows: pa.Table) -> None:
        """One row group."""
        self._wait()
        thread = ThreadPoolExecutor(1, "parquet")
        self._writing = thread.submit(self._write, rows)
        thread.shutdown(wait=False)

    def read(self, name: str, start: int, size: int) -> pa.Array:
        """Some rows of a column. Whatever is written after this goes to a new file."""
        self.close()
        first, last = (bisect_right(self._starts, row) - 1 for row in (start, start + size - 1))
        groups = pa.chunked_array([self._group(name, at) for at in range(first, last + 1)])
        return whole(groups.slice(start - self._starts[first], size))

    def close(self) -> None:
        try:
            self._wait()
        finally:
            self._end_file()

    def delete(self) -> None:
        try:
            self.close()
        finally:
            for path in self._paths:
                Path(path).unlink(missing_ok=True)

    def _group(self, name: str, at: int) -> pa.Array:
        if name not in self._last_read or self._last_read[name][0] != at:
            path, number = self._groups[at]
            with pq.ParquetFile(path, metadata=self._footer(path)) as file:
                group = file.read_row_group(number, [name], use_threads=False)
            self._last_read[name] = at, whole(group[name])
        return self._last_read[name][1]

    def _wait(self) -> None:
        if self._writing:
            self._writing.exception()  # Even after Ctrl-C, the next call waits again.
            writing, self._writing = self._writing, None
            writing.result()

    def _write(self, rows: pa.Table) -> None:
        for at in map(rows.schema.get_field_index, self._json):
            field = rows.field(at).with_type(pa.json_())
            rows = rows.set_column(at, field, rows[at].cast(field.type))
        if not self._writer:
            self._paths.append(path := self._new_path())
            self._file, self._is_bounded = pa.OSFile(path, "wb"), True
            self._first_group = len(self._groups)
            self._writer = pq.ParquetWriter(
                self._file,
                rows.schema,
                compression=self._compression,
                use_dictionary=self._lasts or self._repeating,
                dictionary_pagesize_limit=DICTIONARY_BYTES,
                write_statistics=self._lasts and list(filter(None, map(_with_bounds, rows.schema))),
            )
        self._writer.write_table(rows)
        self._groups.append((self._paths[-1], len(self._groups) - self._first_group))
        self._starts.append(self._starts[-1] + len(rows))
        # Parquet's bounds leave NaN out, and do not say that they have.
        floats = (column for column in rows.columns if pa.types.is_floating(column.type))
        self._is_bounded &= self._lasts and all(
            pc.all(pc.is_finite(c), min_count=0).as_py() for c in floats
        )
        if self._lasts and self._file.tell() > MAX_FILE_BYTES:
            self._end_file()

    def _end_file(self) -> None:
        if writer := self._writer:
            self._writer = None
            with self._file, writer:
                writer.add_key_value_metadata({LASTING: b""} if self._is_bounded else {})


def _with_bounds(field: pa.Field) -> str | None:
    """DuckLake misreads the bounds of bytes and of times of day."""
    return None if pa.types.is_binary(field.type) or pa.types.is_time(field.type) else field.name
