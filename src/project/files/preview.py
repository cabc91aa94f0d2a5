"""What a load would read, for `source NAME check`."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from dlt.common.data_types import py_type_to_sc_type
from dlt.common.libs.pyarrow import get_column_type_from_py_arrow
from dlt.common.schema import Schema

from project.files.content import Settings
from project.files.source import feeds
from project.files.table import Table


def describe(
    path: str,
    tables: Mapping[str, Settings] | None = None,
    credentials: Settings | None = None,
    limit: int = 5,
) -> list[dict[str, Any]]:
    """For each table: its files, their dialects, its columns and types, and its first rows."""
    schema, described = Schema("files"), []
    for feed in feeds(path, tables, credentials, schema):
        found = feed.survey(schema, {}, {}) or {feed.name: Table(feed.name, {}, schema, {})}
        for name, table in found.items():
            columns, rows = _contents(table, limit)
            parts = [reading.part for reading in table.readings]
            described.append(
                {
                    "table": name,
                    "files": [entry.name for entry in feed.entries],
                    "dialects": {part.where(): part.dialect for part in parts},
                    "columns": columns,
                    "rows": rows,
                    "notes": [note for part in parts for note in part.notes][:20],
                }
            )
    return described


def _contents(table: Table, limit: int) -> tuple[dict[str, str], list[dict[str, Any]]]:
    columns: dict[str, str] = {}
    rows: list[dict[str, Any]] = []
    for batch in table.batches():
        if isinstance(batch, pa.Table):
            columns |= {
                f.name: get_column_type_from_py_arrow(f.type).get("data_type") for f in batch.schema
            }  # type: ignore[misc]
            batch = batch.slice(0, limit - len(rows)).to_pylist()
        for row in batch:
            for key, value in row.items():
                if value is not None and columns.get(key, "bigint") == "bigint":
                    columns[key] = py_type_to_sc_type(type(value))
        rows += batch[: limit - len(rows)]
    hidden = {table.normalize(name): "(hashed)" for name in table.settings.get("hash", ())}
    dropped = {"_line", *map(table.normalize, table.settings.get("drop", ()))}

    def shown(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        paths = {key: table.normalize(prefix + key) for key in row if key}
        return {k: hidden.get(p) or inside(row[k], p) for k, p in paths.items() if p not in dropped}

    def inside(value: Any, path: str) -> Any:
        if isinstance(value, list):
            return [inside(item, path) for item in value]
        return shown(value, path + "__") if isinstance(value, dict) else value

    return shown(columns), [shown(row) for row in rows]
