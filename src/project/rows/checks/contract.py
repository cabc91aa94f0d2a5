"""Decides what becomes of rows that do not fit their table: required values, and the contract."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.data_types import TDataType, py_type_to_sc_type

from project.errors import RunError
from project.rows.checks.validation import HIDDEN
from project.rows.shape.layout import Layout
from project.rows.values.batch import Batch, Refusals
from project.rows.values.columns import describe, with_type
from project.rows.values.limits import Faults, Limits, unreadable
from project.rows.values.python import FILE, Values, as_list, place_of, plain, take, to_json

BY_CONTRACT = "contract: "
_LOOSEN = "If the change is wanted, run once with `{}: evolve` in the contract."

_LET_TABLE_IN = (
    "A first load creates its tables, so it must be allowed to: run once with the contract "
    "`{tables: evolve, columns: freeze, data_type: freeze}`, then freeze tables again."
)


class Admission:
    """One batch at the door of its table."""

    def __init__(self, layout: Layout, batch: Batch, columns: dict[str, Values]) -> None:
        self._layout, self._batch, self._columns = layout, batch, columns
        self._contract = layout.contract
        self._new = [name for name in columns if not layout.allows_column(name)]
        self._misfits: dict[str, list[int]] = {}
        # The columns in their table's types, with nulls for the values that do not fit.
        self.fitted: dict[str, pa.Array] = {}
        self._limits = Limits.of(layout.target.caps)
        self._required = [
            name
            for name, hints in layout.hints["columns"].items()
            if (hints.get("nullable") is False or hints.get("primary_key"))
            and name not in layout.target.own
        ]
        layout.keeps_wall_clock |= FILE in columns or batch.is_typed

    def refusals(self) -> Refusals:
        """Rows to reject. The rest must then be looked at again, since a check stops at the first
        kind of fault: a row that is rejected is to have no say in a column's type."""
        checks = [self._new_table, self._gaps, self._new_columns, self._unreadable]
        checks += [self._wrong_types, self._past_limits]
        return next(filter(None, (check() for check in checks)), {})

    def make_fit(self) -> Counter[str]:
        """Discard the values that do not fit, and count them, or move them to variant columns."""
        discarded = Counter({name: len(_present(self._columns.pop(name))) for name in self._new})
        for name, array in list(self.fitted.items()):
            column = self._layout.columns[name]
            if column.type["data_type"] == "json" and not column.is_nested:
                # Its type says that the text need not be made or checked again.
                self._columns[name] = pa.ExtensionArray.from_storage(pa.json_(), array)
                del self.fitted[name]
        for name, positions in self._misfits.items():
            values = self._columns[name] = list(as_list(self._columns[name]))
            if self._contract["data_type"] == "evolve":
                self._add_variants(name, {position: values[position] for position in positions})
            else:
                discarded[name] = len(positions)
            for position in positions:
                values[position] = None
        return discarded

    def _new_table(self) -> Refusals:
        if self._layout.allows_table() or not len(self._batch):
            return {}
        if self._contract["tables"] == "freeze":
            raise self._error(0, " is new, and the contract freezes tables", _LET_TABLE_IN)
        return dict.fromkeys(range(len(self._batch)), f"{BY_CONTRACT}the table is new")

    def _gaps(self) -> Refusals:
        refusals: Refusals = {}
        keys = self._layout.having("primary_key") + self._layout.having("merge_key")
        for name in reversed(self._required):
            values = self._columns[name] if name in self._columns else [None] * len(self._batch)
            gaps = _absent(values, nan_too=name in keys)
            refusals |= dict.fromkeys(
                gaps, f"{name}: the {'key' if name in keys else 'column'} is null"
            )
        return refusals

    def _new_columns(self) -> Refusals:
        refusals: Refusals = {}
        for name in self._new:
            present = _present(self._columns[name])
            if present and self._contract["columns"] == "freeze":
                change = f" would get the new column '{name}', and the contract freezes columns"
                raise self._error(present[0], change, _LOOSEN.format("columns"))
            if self._contract["columns"] == "discard_row" or name in self._required:
                refusals |= dict.fromkeys(present, f"{BY_CONTRACT}the column '{name}' is new")
        return refusals

    def _unreadable(self) -> Refusals:
        refusals: Refusals = {}
        for name, values in self._columns.items():
            if name not in self._new and not isinstance(values, list):
                refusals |= _refusals(name, unreadable(values))
        return refusals

    def _past_limits(self) -> Refusals:
        if found := self._limits.too_large(self.fitted):
            raise self._error(
                found[0],
                f": the value of '{found[1]}' takes its row past {self._limits.row_bytes >> 20} "
                f"MiB, the limit for {self._limits.name}",
                "Shorten it in the source, or leave the field out with `drop`.",
            )
        refusals: Refusals = {}
        for name, array in self.fitted.items():
            hints = with_type(self._layout.hints["columns"][name], self._layout.columns[name].type)
            refusals |= _refusals(name, self._limits.faults(array, hints))
            if array is not self._columns[name]:  # An offset can move a time past the year 9999.
                refusals |= _refusals(name, unreadable(array))
        return refusals

    def _wrong_types(self) -> Refusals:
        refusals: Refusals = {}
        mode = self._contract["data_type"]
        for name, values in self._columns.items():
            if name in self._new:
                continue
            column = self._layout.column_for(name, values, self._batch.is_typed)
            # A destination that has nested types can add fields to them.
            can_widen = self._layout.target.can_widen or column.is_nested
            may_widen = not column.stored or (can_widen and not mode)
            to_text = not column.stored and not mode
            self.fitted[name], positions = column.fit(values, may_widen, to_text)
            if not positions:
                continue
            if mode in (None, "freeze"):
                raise self._type_error(name, values, positions[0])
            if mode == "discard_row" or name in self._required:
                refusals |= dict.fromkeys(
                    positions, f"{BY_CONTRACT}'{name}' is not {describe(column.type)}"
                )
            self._misfits[name] = positions
        return refusals

    def _add_variants(self, name: str, misfits: dict[int, Any]) -> None:
        by_kind: dict[TDataType, dict[int, Any]] = {}
        for position, value in misfits.items():
            by_kind.setdefault(_kind(value), {})[position] = value
        for kind, moved in by_kind.items():
            variant = self._layout.join(name, f"v_{kind}")
            values = self._columns[variant] = list(map(moved.get, range(len(self._batch))))
            column = self._layout.add(variant, {"data_type": kind}, {"variant": True})
            if positions := column.fit(values, may_widen=not column.stored, to_text=True)[1]:
                raise self._type_error(variant, values, positions[0])

    def _type_error(self, name: str, values: Values, position: int) -> RunError:
        column, (value,) = self._layout.columns[name], as_list(take(values, [position]))
        shown = to_json(value) if type(value) is int else str(value)
        if self._layout.target.hides(self._layout.table):
            shown = HIDDEN  # A hidden field's value may have come in this one.
        change = (
            f": column '{name}' is {describe(column.type)}, "
            f"and cannot hold the {_kind(value)} value {shown[:60]!r}"
        )
        if self._contract["data_type"] == "freeze":
            return self._error(
                position, f"{change}; the contract freezes types", _LOOSEN.format("data_type")
            )
        wider = {"double": "double", "json": "json"}.get(_kind(value), "text")
        refresh = column.stored and not self._layout.target.can_widen
        return self._error(
            position,
            change,
            f"Declare a type that holds it, such as `columns: {{{name}: {{data_type: {wider}}}}}`"
            f"{', and run with --full-refresh' * refresh}. Or set `schema_contract: {{data_type: "
            "discard_row}` to reject such rows, or `evolve` to keep them in a second column.",
        )

    def _error(self, position: int, change: str, hint: str) -> RunError:
        (row,) = self._batch.take([position]).rows()
        return RunError(f"{place_of(row)}table '{self._layout.table}'{change}", hint)


def _refusals(name: str, faults: Faults) -> Refusals:
    return {position: f"{name}: {fault}" for positions, fault in faults for position in positions}


def _kind(value: object) -> TDataType:
    return py_type_to_sc_type(type(plain(value)))


def _absent(values: Values, nan_too: bool = False) -> list[int]:
    if isinstance(values, list):
        return [position for position, value in enumerate(values) if value is None]
    if not values.null_count and not (nan_too and pa.types.is_floating(values.type)):
        return []
    return pc.indices_nonzero(values.is_null(nan_is_null=nan_too)).to_pylist()


def _present(values: Values) -> list[int]:
    return sorted(set(range(len(values))) - set(_absent(values)))
