"""What a load would read, for `source NAME check`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
from dlt.common.data_types import py_type_to_sc_type
from dlt.common.libs.pyarrow import UnsupportedArrowTypeException, get_column_type_from_py_arrow
from dlt.common.schema import Schema

from project.errors import RunError
from project.files.listing.file import SEND_AGAIN, Settings
from project.files.source import feeds
from project.files.table import FileTable
from project.rows.naming import fold
from project.rows.spec.preview import TablePreview
from project.rows.values import widening
from project.rows.values.batch import Batch


def describe(
    path: str,
    tables: Mapping[str, Settings] | None = None,
    credentials: Settings | None = None,
    limit: int = 5,
    **options: Any,
) -> list[TablePreview]:
    """For each table: its files, their dialects, its columns and types, and its first rows."""
    schema, described = Schema("files"), list[TablePreview]()
    for feed in feeds(path, tables, credentials, options):
        list(feed.survey(schema, {}, {}))
        found = feed.tables or {feed.name: FileTable(feed.name, {}, schema, {})}
        for name, table in found.items():
            columns, rows = _contents(table, limit)
            described.append(
                {
                    "table": name,
                    "files": [entry.name for entry in feed.entries],
                    "dialects": {r.part.where(): r.part.dialect for r in table.readings},
                    "columns": columns,
                    "rows": rows,
                    "notes": feed.notes(),
                }
            )
    return described


def _as_rows(batch: pa.Table) -> list[dict[str, Any]]:
    """Parquet can hold what Python cannot: a year past 9999, or text that is not UTF-8."""
    for name in batch.column_names:
        try:
            batch[name].to_pylist()
        except (OverflowError, ValueError) as error:
            cause = f"column '{name}' has a value that cannot be read: {error}"
            raise RunError(f"{batch['_file'][0]}: {cause}", SEND_AGAIN) from None
    return batch.to_pylist()


def _contents(table: FileTable, limit: int) -> tuple[dict[str, str], list[dict[str, Any]]]:
    columns: dict[str, str] = {}
    rows: list[dict[str, Any]] = []
    typed: set[str] = set()
    for batch in table.batches():
        batch = batch.as_item() if isinstance(batch, Batch) else batch
        if isinstance(batch, pa.Table):
            typed.update(batch.column_names)
            for field in batch.schema:
                columns[field.name] = "text"  # As which a type that dlt lacks is stored.
                with suppress(UnsupportedArrowTypeException):
                    columns[field.name] = str(
                        get_column_type_from_py_arrow(field.type).get("data_type")
                    )
            batch = _as_rows(batch.slice(0, limit - len(rows)))
        for row in batch:
            for key, value in row.items():
                if value is not None and key not in typed:
                    kind = py_type_to_sc_type(type(value))
                    columns[key] = widening.wider(columns.get(key, kind), kind)
        rows += batch[: limit - len(rows)]
    hashed, dropped = table.hashed, table.dropped

    def shown(value: Any, path: str = "") -> Any:
        if isinstance(value, list):
            return [shown(item, path) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            table.stored_name(key, list(value)): "(hashed)"
            if hashed & {fold(key), path + fold(key)}
            else shown(item, path + fold(key))
            for key, item in value.items()
            if key != "_dlt_line" and not dropped & {fold(key), path + fold(key)}
        }

    return shown(columns), shown(rows)
