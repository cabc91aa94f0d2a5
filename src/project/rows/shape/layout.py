"""What a table looks like: its stored columns, the hints it was given, and what rows add."""

from collections.abc import Iterable
from datetime import datetime
from typing import cast

from dlt.common.schema.typing import TColumnSchema, TTableSchema, TTableSchemaColumns
from dlt.common.schema.utils import has_table_seen_data, merge_table
from dlt.common.time import ensure_pendulum_datetime

from project.errors import RunError, suggest
from project.rows.naming import shared_by_two
from project.rows.shape.fields import Fields
from project.rows.target.target import Target
from project.rows.values.columns import (
    TEXT,
    Column,
    describe,
    is_wall_clock,
    supported,
    type_of,
    with_type,
    without,
)
from project.rows.values.hints import ColumnType, TableHints, with_ours
from project.rows.values.python import FILE, SHEET, Values


class Layout:
    def __init__(self, target: Target, table: str, parent: "Layout | None") -> None:
        self.target, self.table = target, table
        self._is_nested, self._parent = bool(parent), parent.table if parent else None
        self.join = target.names.naming.shorten_fragments
        stored = target.stored_table(table, self._parent)
        self.columns = {
            name: Column(target.caps, type_of(hints), stored=True)
            for name, hints in stored["columns"].items()
            if type_of(hints)
        }
        self.is_stored = bool(self.columns)
        # The dlt table, apart from the types of its columns.
        self.hints = with_ours({**stored, "columns": _without_types(stored["columns"])})
        own = stored.get("schema_contract")
        self.contract: dict[str, str | None] = (
            parent.contract if parent and not own else target.contract(own)
        )
        # The columns that the contract is about. They outlast a refresh.
        self.agreed = {*stored["columns"], *target.before.get(table, {}).get("columns", ())}
        # A model's columns, which are created even if they stay empty.
        self.expected: dict[str, ColumnType] = {}
        self.keeps_wall_clock = False
        self.fields = Fields()
        self._claims = self.hints.get("x-names", {})
        self._fields: set[str] = set()  # As rows have spelled them, not hints.
        self._filled: set[tuple[str, ...]] = set()
        self._names: dict[tuple[object, tuple[str, ...]], str] = {}

    def name(self, key: object, path: tuple[str, ...] = (), siblings: Iterable[object] = ()) -> str:
        """The name of a row's field, or with no `siblings` of the column that a hint is about."""
        names, known = self.target.names, self.hints["columns"]
        if (key, path) not in self._names:
            self._fields.update([str(key)] if siblings else [])
            name = names.field(str(key), path, map(str, siblings), known, self._claims)
            self._names[key, path] = name if path else names.column(name, self.columns)
        name = self._names[key, path]
        if not siblings:
            return name
        self._filled.add((*path, name))
        name = names.aside(name) if not path and self._is_made_by_dlt(name) else name
        self.fields.keys.setdefault((*path, name), str(key))
        return name

    def misspelt_key(self) -> str | None:
        """A hint, if a key has the name of no column that is stored or has had a value."""
        keys = self.having("primary_key") + self.having("merge_key")
        for key in keys:
            if key not in self.columns:
                return f"No row has a value for the key '{key}'. {suggest(key, self._fields) or ''}"
        return None

    def having(self, hint: str) -> list[str]:
        return [name for name, hints in self.hints["columns"].items() if hints.get(hint)]

    def open_end(self, name: str) -> datetime | None:
        """What the current rows of an scd2 table have in `name`, their `valid_to` column."""
        active = cast(datetime | None, self.hints["columns"][name].get("x-active-record-timestamp"))
        return active and ensure_pendulum_datetime(active)

    def is_json(self, name: str) -> bool:
        return self._known_type(name).get("data_type") == "json"

    def allows_table(self) -> bool:
        return bool(self.agreed) or self.contract["tables"] in (None, "evolve")

    def allows_column(self, name: str) -> bool:
        if not self.agreed or name in self.agreed or self.contract["columns"] in (None, "evolve"):
            return True
        return name in (*self.target.own, FILE, SHEET) or name in self.having("variant")

    def declare(self, table: TTableSchema, fixed: bool) -> None:
        """Take on the hints of a resource, or the `fixed` ones of the manifest."""
        if not fixed and not self._is_nested:
            self._parent = table.get("parent")
            if self.hints.get("parent") and not self._parent:
                raise shared_by_two(self.table)
        columns = {self.name(key): hints for key, hints in table["columns"].items()}
        partial: TTableSchema = {**table, "name": self.table, "columns": _without_types(columns)}
        # Kept out of the schema, so that it ends when it is taken out of the manifest.
        if contract := partial.pop("schema_contract", None):
            self.contract = self.target.contract(contract)
        if (given := table.get("x-normalizer")) is not None:
            partial["x-normalizer"] = (self.hints.get("x-normalizer") or {}) | given
        merge_table(self.target.schema.name, self.hints, partial, merge_compound_props=False)
        for name, hints in columns.items():
            if type_of(hints):
                self._declare_type(name, supported(type_of(hints), self.target.caps), fixed)

    def add(self, name: str, column_type: ColumnType, hints: TColumnSchema | None = None) -> Column:
        hints = hints or {}
        if hints.get("variant") and any(self.join(*path) == name for path in self._filled):
            raise RunError(
                f"table '{self.table}': the source has a field '{name}', which is also the column "
                "for values of another type",
                "Declare a type that holds every value under `columns`, or rename the field.",
            )
        self.hints["columns"][name] = {"name": name, **hints, **self.hints["columns"].get(name, {})}
        return self.columns.setdefault(name, Column(self.target.caps, column_type))

    def add_own(self, name: str) -> Column:
        """One of dlt's columns, with the hints that dlt gives it."""
        own = self.target.own
        keys: TTableSchemaColumns = {
            own.id: {"unique": True, "row_key": True},
            own.parent_id: {"parent_key": True},
            own.root_id: {"root_key": True},
        }
        column_type: ColumnType = {"data_type": "bigint"} if name == own.list_idx else TEXT
        # Rows that were stored without the column have no value for it.
        nullable = self.is_stored and name not in self.columns
        return self.add(name, column_type, {"nullable": nullable, **keys.get(name, {})})

    def column_for(self, name: str, values: Values, is_typed: bool) -> Column:
        """The column for `values`. If they are its first, they may give it its type."""
        column = self.columns.get(name) or self.add(name, {})
        if not column.stored and not column.parts:
            found = self._known_type(name) or column.infer(values, self.target.schema, is_typed)
            naive = (
                found["data_type"] == "timestamp"
                and self.keeps_wall_clock
                and is_wall_clock(values)
            )
            column.type = {"timezone": False, **found} if naive else found
        return column

    def final_columns(self) -> dict[str, Column]:
        for name, column_type in self.expected.items():
            self.add(name, column_type)
        return {name: column for name, column in self.columns.items() if self.allows_column(name)}

    def final_table(self) -> TableHints:
        """Asked for once, when the table is written."""
        tables = self.target.schema.tables
        parent = self.hints.get("parent")
        # Hints for a list within an object name that object as the parent, which is no table.
        is_known = not parent or (parent in tables and has_table_seen_data(tables[parent]))
        is_stored = self.table in tables and has_table_seen_data(tables[self.table])
        if self.table in self.target.names.written or (
            is_stored and is_known and parent != self._parent
        ):
            raise shared_by_two(self.table)
        self.target.names.written.add(self.table)
        self.target.names.check_case("the tables", [*tables, self.table])
        self.target.names.check_case(f"table '{self.table}': the columns", self.final_columns())
        columns = {
            name: with_type({"nullable": True, **self.hints["columns"][name]}, column.type)
            for name, column in self.final_columns().items()
        }
        self.fields.record(self.hints, self.join, columns)
        self.target.notes += self.fields.notes(self.table, self.columns, tables)
        table: TableHints = {**self.hints, "columns": columns}
        return {**table, "x-names": self._claims} if self._claims else table

    def _is_made_by_dlt(self, name: str) -> bool:
        """A row may bring its `_dlt_id`, and its `_dlt_load_id` is replaced, as in dlt."""
        own, hints = self.target.own, self.hints["columns"].get(name, {})
        if self._is_nested and name in (own.parent_id, own.list_idx, own.root_id):
            return True
        return bool(hints.get("x-valid-from") or hints.get("x-valid-to"))

    def _known_type(self, name: str) -> ColumnType:
        if name in self.columns and self.columns[name].type:
            return self.columns[name].type
        preferred = self.target.schema.get_preferred_type(name)
        return {"data_type": preferred} if preferred else self.expected.get(name, {})

    def _declare_type(self, name: str, wanted: ColumnType, fixed: bool) -> None:
        column = self.add(name, wanted)
        is_empty = not column.stored and not column.parts
        may_widen = self.target.can_widen and self.contract["data_type"] in (None, "evolve")
        if is_empty or (column.is_narrower_than(wanted) and (may_widen or not column.stored)):
            column.type = wanted
        column.declared = wanted if wanted["data_type"] == column.type["data_type"] else {}
        column.is_fixed = fixed and bool(column.declared)
        if fixed and not column.declared:
            self.target.notes.append(
                f"{self.table}: column '{name}' stays {describe(column.type)}; "
                f"run with --full-refresh to make it {describe(wanted)}"
            )


def _without_types(columns: TTableSchemaColumns) -> TTableSchemaColumns:
    return {
        name: {**without(hints, type_of(hints)), "name": name} for name, hints in columns.items()
    }
