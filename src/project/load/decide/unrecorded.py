"""A stored table whose settings are not on record, as when a plain dlt script has loaded it."""

from copy import deepcopy
from dataclasses import replace
from typing import cast

from dlt.common.schema.typing import TTableSchema

from project.rows.spec.table import TableSpec, Writing
from project.rows.state.model import State

# dlt keeps these in a stored table when the resource no longer gives them.
TABLE_HINTS = ("x-merge-strategy", "x-merge-destination-scope", "x-merge-source-filter")
COLUMN_HINTS = ("primary_key", "merge_key", "x-row-version", "x-valid-from", "x-valid-to")


def inferred(state: State, table: TTableSchema, now: TableSpec) -> TableSpec:
    """Today's settings, but for what the stored table and the state contradict."""
    key = Writing.of(table).primary_key
    if key and now.writing.primary_key and table.get("write_disposition") == "merge":
        now = replace(now, writing=replace(now.writing, primary_key=key))
    if state.table(now.table).loads_ahead:  # These have left nothing else in the state.
        return now
    cursors = list(state.cursors(now.resource))
    if now.cursor and now.cursor not in cursors:
        now = replace(now, cursor=cursors[0] if cursors else None)
    hidden = {rule for fields in state.hidden.values() for rule in fields.matched}
    hashed, dropped = (sorted(hidden.intersection(rules)) for rules in (now.hash, now.drop))
    return replace(now, hash=hashed, drop=dropped)


def without_writing(table: TTableSchema) -> TTableSchema:
    """The table with no keys and no strategy, so that today's hints alone count."""
    table = deepcopy(table)
    for hint in TABLE_HINTS:
        cast(dict[str, object], table).pop(hint, None)
    for column in table["columns"].values():
        if column.get("primary_key"):
            column["nullable"] = True
        for hint in COLUMN_HINTS:
            cast(dict[str, object], column).pop(hint, None)
    return table
