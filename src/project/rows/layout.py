"""What a table looks like, and how its contract lets new rows change that."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow.compute as pc
from dlt.common.data_types import py_type_to_sc_type
from dlt.common.schema.utils import merge_table

from project.errors import RunError
from project.rows.columns import (
    Column,
    ColumnType,
    describe,
    first_value,
    is_wall_clock,
    is_wider,
    type_of,
)
from project.rows.pages import FILE, SHEET, Values, as_list, plain, take
from project.rows.target import Target

Refusals = dict[int, str]
_LOOSEN = "If the change is wanted, run once with `{}: evolve` in the contract."


class UnfitRow(RunError):
    """The row at `position` in its page stops the load."""

    def __init__(self, position: int, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.position = position


class Layout:
    def __init__(self, target: Target, table: str, parent: "Layout | None") -> None:
        self.target, self.table, self.parent = target, table, parent
        self.join = target.names.naming.shorten_fragments
        stored, self.can_widen = target.stored_table(table, parent and parent.table)
        self.columns = {
            name: Column(target.caps, type_of(hints), stored=True)
            for name, hints in stored["columns"].items()
            if type_of(hints)
        }
        # The dlt table, apart from the types of its columns.
        self.hints: Any = {**stored, "columns": _without_types(stored["columns"])}
        # A refresh drops the stored table, but the contract is still about that table.
        self.agreed = set(self.columns) or target.columns_before_refresh(table)
        self.contract = parent.contract if parent else target.contract(None)
        self.expected: dict[str, ColumnType] = {}
        self.discarded: Counter[str] = Counter()
        self.keeps_wall_clock = False
        self._claims: dict[str, str] = dict(stored.get("x-names", {}))
        self._names: dict[tuple[Any, ...], str] = {}

    def name(self, key: Any, path: tuple[str, ...] = (), siblings: Iterable[Any] = ()) -> str:
        if (key, path) not in self._names:
            self._names[key, path] = self.target.names.field(
                str(key), path, map(str, siblings), self.hints["columns"], self._claims
            )
            if self._claims:
                self.hints["x-names"] = self._claims
        return self._names[key, path]

    def having(self, hint: str) -> list[str]:
        return [name for name, hints in self.hints["columns"].items() if hints.get(hint)]

    def is_json(self, name: str) -> bool:
        known = self.columns[name].type if name in self.columns else self.expected.get(name, {})
        return (known.get("data_type") or self.target.schema.get_preferred_type(name)) == "json"

    def declare(self, table: Any) -> None:
        """Take on the hints of a resource."""
        columns = {self.name(key): hints for key, hints in table["columns"].items()}
        if table.get("schema_contract"):
            self.contract = self.target.contract(table["schema_contract"])
        partial = {**table, "name": self.table, "columns": _without_types(columns)}
        if "x-normalizer" in table:
            partial["x-normalizer"] = {
                **self.hints.get("x-normalizer", {}),
                **table["x-normalizer"],
            }
        merge_table(self.target.schema.name, self.hints, partial, merge_compound_props=False)
        for name, hints in columns.items():
            if type_of(hints):
                self._declare_type(name, type_of(hints))

    def expect(self, name: str, column_type: ColumnType) -> None:
        """Create this column even if it stays empty. Stored types and hints come first."""
        self.expected.setdefault(name, column_type)

    def own_column(self, name: str) -> Column:
        """One of the columns that dlt adds, with the hints that dlt gives it."""
        hints = self.target.own_hints[name]
        self.hints["columns"][name] = {
            "name": name,
            "nullable": False,
            **{hint: True for hint in hints if hint not in ("text", "bigint")},
            **self.hints["columns"].get(name, {}),
        }
        return self._add(name, {"data_type": hints[0]})

    def admit(self, columns: dict[str, Values], size: int, from_arrow: bool) -> Refusals:
        """The rows that may not be stored, and why. If there are none, `columns` is made to fit."""
        self.keeps_wall_clock |= from_arrow or FILE in columns
        if refusals := self._refuse_table(size) or self._refuse_gaps(columns, size):
            return refusals
        new = [name for name in columns if not self._allows(name)]
        if refusals := self._refuse_columns({name: columns[name] for name in new}):
            return refusals
        misfits = {
            name: self._misfits(name, values, from_arrow)
            for name, values in columns.items()
            if name not in new
        }
        if refusals := self._refuse_types(misfits):
            return refusals
        for name in new:
            self.discarded[name] += len(_present(columns.pop(name)))
        for name, positions in misfits.items():
            if positions:
                self._set_aside(name, positions, columns)
        return {}

    def final_columns(self) -> dict[str, Column]:
        for name, column_type in self.expected.items():
            if name not in self.columns and self._allows(name):
                self._add(name, column_type)
        return {name: column for name, column in self.columns.items() if self._allows(name)}

    def _allows(self, name: str) -> bool:
        if not self.agreed or name in self.agreed or self.contract["columns"] in (None, "evolve"):
            return True
        return name.lower().startswith(("_dlt", FILE, SHEET)) or bool(
            self.hints["columns"].get(name, {}).get("variant")
        )

    def _add(self, name: str, column_type: ColumnType) -> Column:
        self.hints["columns"].setdefault(name, {"name": name})
        return self.columns.setdefault(name, Column(self.target.caps, column_type))

    def _declare_type(self, name: str, wanted: ColumnType) -> None:
        column = self._add(name, wanted)
        may_change = not column.stored or (
            self.can_widen and self.contract["data_type"] in (None, "evolve")
        )
        if may_change and (is_wider(wanted, column.type) or not (column.stored or column.parts)):
            column.type = wanted
        column.declared = wanted["data_type"] == column.type["data_type"]
        column.fixed_scale = "scale" in wanted
        if not column.declared:
            self.target.note(
                f"{self.table}: column '{name}' stays {describe(column.type)}; "
                f"run with --full-refresh to make it {describe(wanted)}"
            )

    def _refuse_table(self, size: int) -> Refusals:
        mode = self.contract["tables"]
        if self.agreed or mode in (None, "evolve"):
            return {}
        if mode == "freeze" and size:
            raise RunError(
                f"table '{self.table}' is new, and the contract freezes tables",
                _LOOSEN.format("tables"),
            )
        return dict.fromkeys(range(size), "contract: the table is new")

    def _refuse_gaps(self, columns: dict[str, Values], size: int) -> Refusals:
        refusals: Refusals = {}
        for name, hints in self.hints["columns"].items():
            if self._is_required(name):
                values = columns.get(name)
                gaps = range(size) if values is None else _absent(values)
                what = "key" if hints.get("primary_key") or hints.get("merge_key") else "column"
                refusals = dict.fromkeys(gaps, f"{name}: the {what} is null") | refusals
        return refusals

    def _is_required(self, name: str) -> bool:
        hints = self.hints["columns"][name]
        required = hints.get("nullable") is False or hints.get("primary_key")
        return bool(required) and name not in self.target.own_columns

    def _refuse_columns(self, new: dict[str, Values]) -> Refusals:
        refusals: Refusals = {}
        for name, values in new.items():
            if (present := _present(values)) and self.contract["columns"] == "freeze":
                raise UnfitRow(
                    present[0],
                    f"table '{self.table}' would get the new column '{name}', "
                    "and the contract freezes columns",
                    _LOOSEN.format("columns"),
                )
            if self.contract["columns"] == "discard_row":
                refusals = (
                    dict.fromkeys(present, f"contract: the column '{name}' is new") | refusals
                )
        return refusals

    def _misfits(self, name: str, values: Values, from_arrow: bool) -> list[int]:
        """Where `values` do not fit the column, after it has widened as far as it may."""
        column = self.columns.get(name) or self._add(name, {})
        if not column.type:
            column.type = self._first_type(name, column, values, from_arrow)
        positions = column.convert(values)[1]
        if not positions:
            return []
        mode, misfits = self.contract["data_type"], as_list(take(values, positions))
        may_widen = not column.stored or (self.can_widen and mode is None)
        if may_widen and column.widen(values, misfits, to_text=not column.stored and not mode):
            return []
        if mode in (None, "freeze"):
            raise self._type_error(name, column, misfits[0], positions[0])
        return positions

    def _first_type(self, name: str, column: Column, values: Values, arrow: bool) -> ColumnType:
        preferred = self.target.schema.get_preferred_type(name)
        found = {"data_type": preferred} if preferred else self.expected.get(name)
        found = found or column.infer(
            values, self.target.schema, arrow and not isinstance(values, list)
        )
        if found["data_type"] == "timestamp" and self.keeps_wall_clock and is_wall_clock(values):
            return {**found, "timezone": False}
        return found

    def _type_error(self, name: str, column: Column, value: Any, row: int) -> UnfitRow:
        change = (
            f"table '{self.table}': column '{name}' is {describe(column.type)}, "
            f"and cannot hold the {_kind(value)} value {str(value)[:60]!r}"
        )
        if self.contract["data_type"] == "freeze":
            return UnfitRow(
                row, f"{change}; the contract freezes types", _LOOSEN.format("data_type")
            )
        refresh = "" if self.can_widen or not column.stored else " and run with --full-refresh"
        wider = "double" if _kind(value) == "double" else "text"
        return UnfitRow(
            row,
            change,
            f"Declare a type that holds it, such as `columns: {{{name}: {{data_type: {wider}}}}}`"
            f"{refresh}. Or set `schema_contract: {{data_type: discard_row}}` to reject such "
            "rows, or `evolve` to keep such values in a second column.",
        )

    def _refuse_types(self, misfits: dict[str, list[int]]) -> Refusals:
        refusals: Refusals = {}
        for name, positions in misfits.items():
            if self.contract["data_type"] == "discard_row" or self._is_required(name):
                reason = f"contract: '{name}' is not {describe(self.columns[name].type)}"
                refusals = dict.fromkeys(positions, reason) | refusals
        return refusals

    def _set_aside(self, name: str, positions: list[int], columns: dict[str, Values]) -> None:
        """Discard the values that do not fit, or move them to dlt's variant columns."""
        values = list(as_list(columns[name]))
        variants: dict[str, list[Any]] = {}
        for position in positions:
            variant = self.join(name, f"v_{_kind(values[position])}")
            if variant not in variants:
                variants[variant] = [None] * len(values)
            variants[variant][position], values[position] = values[position], None
        columns[name] = values
        if self.contract["data_type"] == "discard_value":
            self.discarded[name] += len(positions)
            return
        for variant, moved in variants.items():
            column = self._add(variant, {"data_type": _kind(first_value(moved))})
            self.hints["columns"][variant]["variant"] = True
            unfit = take(moved, column.convert(moved)[1])
            if unfit and (column.stored or not column.widen(moved, unfit, to_text=True)):
                raise self._type_error(variant, column, unfit[0], 0)
            columns[variant] = moved


def _kind(value: Any) -> str:
    return py_type_to_sc_type(type(plain(value)))


def _without_types(columns: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {k: v for k, v in hints.items() if k not in type_of(hints)} | {"name": name}
        for name, hints in columns.items()
    }


def _absent(values: Values) -> list[int]:
    if isinstance(values, list):
        return [position for position, value in enumerate(values) if value is None]
    return pc.indices_nonzero(values.is_null()).to_pylist() if values.null_count else []


def _present(values: Values) -> list[int]:
    return sorted(set(range(len(values))) - set(_absent(values)))
