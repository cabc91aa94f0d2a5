"""Answers from a table's stored rows, for judging an edit or a load."""

from collections.abc import Iterable
from typing import cast

from dlt.common.schema.utils import get_nested_tables

from project.load.edits import Effect
from project.rows.columns import Column, type_of
from project.rows.comparison import compare
from project.rows.hints import ColumnType
from project.rows.naming import fold
from project.rows.plan import Listed
from project.rows.privacy import Privacy
from project.rows.table import ArrivingTable
from project.rows.target import Target
from project.rows.values import as_list

# Enough of a load to know it again.
SAMPLE_ROWS = 10_000


class Stored:
    """With no `name`, a table that is not stored."""

    def __init__(self, target: Target, name: str | None) -> None:
        self._target, self._name = target, name or ""
        columns = target.before[name]["columns"] if name else {}
        self._columns = {fold(name): hints for name, hints in columns.items() if type_of(hints)}

    def is_empty(self) -> bool:
        """Whether it has no rows of this pipeline. False where the destination cannot be read."""
        stored, own = self._target.stored, self._target.own_rows(self._name)
        batches = stored.scan(self._name, [self._target.own.load_id], own, limit=1)
        return bool(stored.loads) and not any(len(batch[0]) for batch in list(batches))

    def has_field(self, rule: str) -> bool:
        """Whether a rule of `hash` or `drop` would hide something that is stored."""
        privacy = Privacy(self._name, {"drop": [rule]}, None)
        holders: dict[str, dict[str, tuple[str, ...]]] = {}
        for table in get_nested_tables(self._target.before, self._name) if self._name else ():
            name = str(table["name"])
            for column, hints in table["columns"].items():
                path = tuple(f"{name.removeprefix(self._name)}__{column}".strip("_").split("__"))
                if any(privacy.action(path[: n + 1]) for n in range(len(path))):
                    return True
                if hints.get("data_type") in ("json", "text") and not column.startswith("_"):
                    holders.setdefault(name, {})[column] = path
        for name, paths in holders.items():
            for batch in self._target.stored.scan(name, list(paths)):
                for path, values in zip(paths.values(), batch, strict=True):
                    privacy.hide(as_list(values), path)
        return bool(privacy.matched)

    def repeats(self, key: list[str]) -> bool:
        if not set(key) <= self._columns.keys():
            return True
        table = ArrivingTable(self._name, self._target, lambda *_: None)
        names = [cast(str, self._columns[column]["name"]) for column in key]
        with compare(table, names) as rows:
            rows.fetch(self._target.own_rows(self._name))
            return rows.count("stored") > rows.count(
                "(select distinct * from stored where columns(*) is not null)"
            )

    def retyping(self, column: str, wanted: ColumnType) -> Effect | None:
        stored = Column(self._target.caps, type_of(self._columns.get(column, {})))
        if not stored.type or stored.type["data_type"] == wanted["data_type"]:
            return None
        if not (self._target.can_widen and stored.is_narrower_than(wanted)):
            return Effect.LAYOUT
        # `00501` was stored as 501.
        return Effect.VALUES if wanted["data_type"] == "text" else None


def rows_that_come_again(table: ArrivingTable, loads: list[str]) -> int:
    """How many of a sample of these loads' rows arrive once more.

    One equal row among mostly new ones may well be chance, and counts as none.
    """
    if not (loads and table.sizes and (columns := _data_columns(table))):
        return 0
    with compare(table, columns) as rows:
        rows.fetch(Listed(table.target.own.load_id, loads), SAMPLE_ROWS * min(len(loads), 10))
        again = rows.count(f"stored semi join arriving on {rows.same(columns)}")
        is_chance = again == 1 and rows.count("stored") > 1 and sum(table.sizes) > 2
        return 0 if is_chance else again


def rows_that_would_go(table: ArrivingTable, by_key: bool) -> int:
    """How many stored rows the load lacks."""
    key = table.layout.having("primary_key") if by_key else []
    if not (columns := key or _data_columns(table)):
        return 0
    with compare(table, columns) as rows:
        rows.fetch()
        return rows.count(f"stored anti join arriving on {rows.same(columns)}")


def others_rows_in_the_way(table: ArrivingTable, loads: Iterable[str]) -> int:
    """How many rows of these loads a merge would replace."""
    keys = [key for key in map(table.layout.having, ("primary_key", "merge_key")) if key]
    if not (keys and table.sizes):
        return 0
    with compare(table, [column for key in keys for column in key]) as rows:
        rows.fetch(Listed(table.target.own.load_id, list(loads)))
        return max(rows.count(f"stored semi join arriving on {rows.same(key)}") for key in keys)


def _data_columns(table: ArrivingTable) -> list[str]:
    """The stored ones. A database may give JSON back in another spelling."""
    stored = table.target.stored_columns(table.name) - set(table.target.own)
    columns = table.layout.columns
    return [n for n in columns if n in stored and columns[n].type["data_type"] != "json"]
