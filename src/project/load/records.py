"""The settings that each table was loaded under, as the source's state keeps them."""

from dataclasses import asdict, replace
from typing import Any, cast

from dlt.common.schema.typing import TTableSchema

from project.rows.load import MEMORY
from project.rows.spec import TableSpec, Writing

# Keys of ours in the source's state.
SPECS, FORMER_NAMES = "_tables", "_former_names"
# The tables that other pipelines write too, and those in which they may replace our keys.
SHARED, SHARED_KEYS = "_shared_tables", "_shared_keys"
# dlt keeps these in a stored table when the resource no longer gives them.
TABLE_HINTS = ("x-merge-strategy", "x-merge-destination-scope", "x-merge-source-filter")
COLUMN_HINTS = ("primary_key", "merge_key", "x-row-version", "x-valid-from", "x-valid-to")


def recorded(state: dict[str, Any], resource: str) -> dict[str, TableSpec]:
    """By table."""
    stored = state.get(SPECS, {}).get(resource, {})
    return {table: TableSpec.of(spec) for table, spec in stored.items()}


def record(state: dict[str, Any], specs: list[TableSpec]) -> None:
    """`specs` are all those of one resource."""
    kept = {s.table: {k: v for k, v in asdict(s).items() if v not in (None, [], {})} for s in specs}
    state.setdefault(SPECS, {})[specs[0].resource] = kept


def inferred(
    state: dict[str, Any], table: TTableSchema, now: TableSpec, is_ahead: bool
) -> TableSpec:
    """For a stored table with no record: today's settings, but for what its state contradicts.

    `is_ahead`: a limited run or a backfill has loaded it, and left no cursor.
    """
    cursors = list(state.get("resources", {}).get(now.resource, {}).get("incremental", {}))
    if now.cursor and now.cursor not in cursors and not is_ahead:
        now = replace(now, cursor=cursors[0] if cursors else None)
    key = Writing.of(table).primary_key
    if key and now.writing.primary_key and table.get("write_disposition") == "merge":
        now = replace(now, writing=replace(now.writing, primary_key=key))
    memory = state.get(MEMORY, {})
    hidden = {rule for name in memory if name.startswith("hidden ") for rule in memory[name]}
    if not is_ahead:
        hashed, dropped = (sorted(hidden.intersection(rules)) for rules in (now.hash, now.drop))
        now = replace(now, hash=hashed, drop=dropped)
    return now


def forget_writing(table: TTableSchema) -> None:
    for hint in TABLE_HINTS:
        cast(dict[str, object], table).pop(hint, None)
    for column in table["columns"].values():
        if column.get("primary_key"):
            column["nullable"] = True
        for hint in COLUMN_HINTS:
            cast(dict[str, object], column).pop(hint, None)
