"""A column: its type, which may widen while a load is read, and its values so far."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from itertools import chain
from math import inf
from typing import Any

import pyarrow as pa
from dlt.common.data_types import py_type_to_sc_type
from dlt.common.destination import DestinationCapabilitiesContext
from dlt.common.libs import pyarrow as dlt_arrow
from dlt.common.schema import Schema
from dlt.common.schema.utils import autodetect_sc_type

from project.rows.convert import NUMERIC, convert, scale_of
from project.rows.pages import Values, as_list, plain, take

ColumnType = dict[str, Any]
TYPE_KEYS = ("data_type", "precision", "scale", "timezone", "x-nested-type")
TEXT: ColumnType = {"data_type": "text"}
_WIDER = [("date", "timestamp"), ("bigint", "wei", "double", "decimal")]


def type_of(hints: Any) -> ColumnType:
    if not hints.get("data_type"):
        return {}
    return {key: hints[key] for key in TYPE_KEYS if hints.get(key) is not None}


def describe(column_type: ColumnType) -> str:
    if "scale" in column_type:
        return f"{column_type['data_type']}({column_type.get('precision')},{column_type['scale']})"
    return column_type["data_type"]


@dataclass
class Column:
    caps: DestinationCapabilitiesContext
    type: ColumnType = field(default_factory=dict)
    stored: bool = False
    declared: ColumnType = field(default_factory=dict)
    # A source's own hint may be too narrow, as SQLite's are; a type in the manifest stays.
    is_fixed: bool = False
    # By chunk, the values as they came: a text that looked like a time may yet stay a text.
    parts: dict[int, Callable[[], Values]] = field(default_factory=dict)

    def arrow_type(self, column_type: Any = None) -> pa.DataType:
        zone = dlt_arrow.get_context_timezone_name()
        column_type = column_type or self.type
        return dlt_arrow.get_py_arrow_datatype(column_type, self.caps, zone)

    def convert(self, values: Values, to: ColumnType | None = None) -> tuple[pa.Array, list[int]]:
        to = to or self.type
        return convert(values, to["data_type"], self.arrow_type(to), bool(self.declared))

    def read(self, chunk: int, size: int) -> pa.Array:
        if chunk not in self.parts:
            return pa.nulls(size, self.arrow_type())
        return self.convert(self.parts[chunk]())[0]

    def infer(self, values: Values, schema: Schema, from_arrow: bool) -> ColumnType:
        """The type that dlt would give a column that starts with these values."""
        if from_arrow and not isinstance(values, list):
            return self._of_arrow(values.type)
        first = plain(first_value(values))
        detected = autodetect_sc_type(schema.settings.get("detections") or [], type(first), first)
        return {"data_type": detected or py_type_to_sc_type(type(first))}

    def is_narrower_than(self, other: ColumnType) -> bool:
        before, after = self.type["data_type"], other["data_type"]
        if before != after:
            steps = (order[order.index(before) :] for order in _WIDER if before in order)
            return after == "text" or after in next(steps, ())
        if before == "decimal":
            mine, theirs = self.arrow_type(), self.arrow_type(other)
            return "scale" in other and (theirs.scale, theirs.precision) > (
                mine.scale,
                mine.precision,
            )
        return (
            other.get("precision", inf) > self.type.get("precision", inf) and before != "timestamp"
        )

    def fit(self, values: Values, may_widen: bool, to_text: bool) -> list[int]:
        """Where `values` do not fit, unless a wider type holds them and all before them."""
        positions = self.convert(values)[1]
        if positions and may_widen:
            for wider in self._wider_types(values, as_list(take(values, positions)), to_text):
                everything = chain([values], (part() for part in self.parts.values()))
                if not any(self.convert(each, wider)[1] for each in everything):
                    self.type = wider
                    return []
        return positions

    def _wider_types(
        self, values: Values, misfits: list[Any], to_text: bool
    ) -> Iterator[ColumnType]:
        data_type = self.type["data_type"]
        if self.is_fixed:
            if data_type == "decimal" and "scale" not in self.declared:
                yield from self._decimals(values)
            return
        if data_type == "bigint":
            yield {"data_type": "bigint"}
            if not any(isinstance(value, Decimal | int) for value in misfits):
                yield {"data_type": "double"}
        if data_type in NUMERIC and not (self.stored and data_type == "double"):
            yield from self._decimals(values)
        if data_type == "date" and not any(getattr(value, "tzinfo", True) for value in misfits):
            yield {"data_type": "timestamp", "timezone": False}
        if data_type in ("date", "timestamp"):
            yield {"data_type": "timestamp"}
        if data_type == "json":
            yield {"data_type": "json"}
        if to_text and not self.declared:
            yield TEXT

    def _decimals(self, values: Values) -> Iterator[ColumnType]:
        precision, usual = self.caps.decimal_precision
        scale = max(getattr(self.arrow_type(), "scale", 0), *map(scale_of, as_list(values)))
        if self.type["data_type"] == "double":
            scale = max([scale, *(scale_of(v) for p in self.parts.values() for v in as_list(p()))])
        # dlt's usual scale leaves room for later loads; long numbers may need those digits.
        fewer = range(scale, -1, -1) if not self.stored else [scale]
        for places in (max(scale, usual) if scale else 0, *fewer):
            if places <= precision:
                yield {"data_type": "decimal", "precision": precision, "scale": places}

    def _of_arrow(self, arrow_type: pa.DataType) -> ColumnType:
        try:
            found = dict(dlt_arrow.get_column_type_from_py_arrow(arrow_type))
        except dlt_arrow.UnsupportedArrowTypeException:
            is_json = isinstance(arrow_type, pa.JsonType)
            return {"data_type": "json"} if is_json else TEXT
        too_long = found.get("precision", 0) > self.caps.decimal_precision[0]  # type: ignore[operator]
        if found["data_type"] in ("timestamp", "time") or too_long:
            found = {key: found[key] for key in ("data_type", "timezone") if key in found}
        if not self.caps.supports_nested_types:
            found.pop("x-nested-type", None)
        return found


def first_value(values: Values) -> Any:
    if isinstance(values, list):
        return next((value for value in values if value is not None), None)
    return next(iter(as_list(values.drop_null()[:1])), None)


def is_wall_clock(values: Values) -> bool:
    first = first_value(values)
    with suppress(ValueError):
        first = datetime.fromisoformat(first) if isinstance(first, str) else first
    return isinstance(first, datetime) and first.tzinfo is None
