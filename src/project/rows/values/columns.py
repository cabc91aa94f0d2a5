"""A column: its type, which may widen while a load is read, and its values so far."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from math import inf
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.data_types import py_type_to_sc_type
from dlt.common.destination import DestinationCapabilitiesContext
from dlt.common.libs import pyarrow as dlt_arrow
from dlt.common.schema import Schema
from dlt.common.schema.typing import TColumnSchema
from dlt.common.schema.utils import autodetect_sc_type

from project.rows.values import nested, widening
from project.rows.values.convert import NUMERIC, convert, scale_of
from project.rows.values.hints import ColumnType
from project.rows.values.limits import Limits
from project.rows.values.numerals import NUMERALS
from project.rows.values.python import Values, as_list, plain, take
from project.rows.values.spool import Spool

TYPE_KEYS = tuple(ColumnType.__annotations__)
TEXT: ColumnType = {"data_type": "text"}


def type_of(hints: Mapping[str, object]) -> ColumnType:
    if not hints.get("data_type"):
        return {}
    return cast(ColumnType, {key: hints[key] for key in TYPE_KEYS if hints.get(key) is not None})


def without(column: TColumnSchema, keys: Container[str]) -> TColumnSchema:
    return cast(TColumnSchema, {key: hint for key, hint in column.items() if key not in keys})


def with_type(column: TColumnSchema, column_type: ColumnType) -> TColumnSchema:
    return cast(TColumnSchema, {**column, **column_type})


def supported(column_type: ColumnType, caps: DestinationCapabilitiesContext) -> ColumnType:
    """The nearest type that the destination has. A value that it does not hold is a misfit."""
    data_type, limits = column_type["data_type"], Limits.of(caps)
    digits, places = column_type.get("precision"), column_type.get("scale", 0)
    most_digits = limits.decimal_digits or caps.decimal_precision[0]
    if data_type in limits.missing_types:
        return TEXT
    if digits is None:
        return column_type
    if data_type == "decimal":
        if digits <= most_digits and 0 <= places <= min(digits, limits.decimal_places):
            return column_type
        places = min(max(places, 0), caps.decimal_precision[1])
        return {"data_type": data_type, "precision": most_digits, "scale": places}
    finest = caps.max_timestamp_precision
    most = {"bigint": 64, "timestamp": finest, "time": finest, "binary": 0}.get(data_type, inf)
    return column_type if digits <= most else type_of({**column_type, "precision": None})


def describe(column_type: ColumnType) -> str:
    if "x-nested-type" in column_type:
        return str(dlt_arrow.deserialize_type(column_type["x-nested-type"]))
    if "scale" in column_type:
        return f"{column_type['data_type']}({column_type.get('precision')},{column_type['scale']})"
    return column_type["data_type"]


@dataclass
class Column:
    caps: DestinationCapabilitiesContext
    type: ColumnType = field(default_factory=ColumnType)
    stored: bool = False
    declared: ColumnType = field(default_factory=ColumnType)
    # A source's own hint may be too narrow, as SQLite's are; a type in the manifest stays.
    is_fixed: bool = False
    # By chunk, the values as they came: a text that looked like a time may yet stay a text.
    parts: dict[int, Callable[[], Values]] = field(default_factory=dict)
    # By chunk: stored values that its rows keep, in place of any that came. In the final type.
    carried: dict[int, Callable[[], Values]] = field(default_factory=dict)
    # By chunk, what the parts were converted to, which holds until the column widens.
    _converted: dict[int, tuple[ColumnType, Callable[[], Values]]] = field(default_factory=dict)

    def arrow_type(self, column_type: ColumnType | None = None) -> pa.DataType:
        zone = dlt_arrow.get_context_timezone_name()
        return dlt_arrow.get_py_arrow_datatype(
            with_type({}, column_type or self.type), self.caps, zone
        )

    def convert(self, values: Values, to: ColumnType | None = None) -> tuple[pa.Array, list[int]]:
        to = to or self.type
        data_type, target, declared = to["data_type"], self.arrow_type(to), bool(self.declared)
        if data_type != "timestamp" or target.tz or not to.get("timezone", True):
            return convert(values, data_type, target, declared)
        # The destination has no time zones, and keeps an instant as dlt's clock shows it.
        zoned = pa.timestamp(target.unit, dlt_arrow.get_context_timezone_name())
        array, misfits = convert(values, data_type, zoned, declared)
        return pc.local_timestamp(array), misfits

    def of_stored(self, values: Values) -> Values:
        """Values from the destination, in a form that `convert` leaves as they are."""
        is_text = self.type.get("data_type") == "json" and not self.is_nested
        return nested.as_documents(values) if is_text else values

    def keep(self, chunk: int, values: Values, fitted: pa.Array | None, spool: Spool) -> None:
        """`fitted` is what `fit` has just made of the values."""
        self.parts[chunk] = kept = spool.put(values)
        if fitted is not None:
            self._converted[chunk] = self.type, kept if fitted is values else spool.put(fitted)

    def relocate(self, chunk: int, read: Callable[[], Values]) -> None:
        """`read` gives the chunk in the column's present type, so the spool need not."""
        if chunk in self._converted:
            if self._converted[chunk] == (self.type, self.parts[chunk]):
                self.parts[chunk] = read
            self._converted[chunk] = self.type, read

    def read(self, chunk: int, size: int) -> pa.Array:
        if chunk in self.carried:
            return self.carried[chunk]()
        if chunk not in self.parts:
            return pa.nulls(size, self.arrow_type())
        if chunk in self._converted and self._converted[chunk][0] == self.type:
            return self._converted[chunk][1]()
        return self.convert(self.parts[chunk]())[0]

    def infer(self, values: Values, schema: Schema, is_typed: bool) -> ColumnType:
        """The type that dlt would give a column that starts with these values."""
        if is_typed and not isinstance(values, list) and values.type != NUMERALS:
            return self._of_arrow(values.type)
        first = plain(first_value(values))
        detected = autodetect_sc_type(schema.settings.get("detections") or [], type(first), first)
        return supported({"data_type": detected or py_type_to_sc_type(type(first))}, self.caps)

    def is_narrower_than(self, other: ColumnType) -> bool:
        before, after = self.type["data_type"], other["data_type"]
        if before != after:
            return widening.widens(before, after)
        if before == "decimal":
            mine, theirs = self.arrow_type(), self.arrow_type(other)
            return "scale" in other and (theirs.scale, theirs.precision) > (
                mine.scale,
                mine.precision,
            )
        return (
            other.get("precision", inf) > self.type.get("precision", inf) and before != "timestamp"
        )

    def fit(self, values: Values, may_widen: bool, to_text: bool) -> tuple[pa.Array, list[int]]:
        """As `convert`, after widening to a type that holds `values` and all before them."""
        array, positions = self.convert(values)
        if positions and may_widen:
            for wider in self._wider_types(values, as_list(take(values, positions)), to_text):
                widened, misfits = self.convert(values, wider)
                earlier = (self.convert(part(), wider)[1] for part in self.parts.values())
                if not misfits and not any(earlier):
                    self.type = wider
                    return widened, []
        return array, positions

    @property
    def is_nested(self) -> bool:
        return "x-nested-type" in self.type and self.caps.supports_nested_types

    def _wider_types(
        self, values: Values, misfits: list[Any], to_text: bool
    ) -> Iterator[ColumnType]:
        data_type = self.type["data_type"]
        if self.is_nested:
            yield from self._with_more_fields(values)
            if self.stored:
                return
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

    def _with_more_fields(self, values: Values) -> Iterator[ColumnType]:
        try:
            kind = nested.storable(
                pa.infer_type(values) if isinstance(values, list) else values.type
            )
        except pa.ArrowException:
            return
        if kind is not None:
            wider = nested.grown(self.arrow_type(), kind)
            yield type_of(dlt_arrow.get_nested_column_type_from_py_arrow(wider))

    def _decimals(self, values: Values) -> Iterator[ColumnType]:
        precision, usual = self.caps.decimal_precision
        precision = max(precision, getattr(self.arrow_type(), "precision", 0))
        most_places = min(precision, Limits.of(self.caps).decimal_places)
        scale = max(getattr(self.arrow_type(), "scale", 0), *map(scale_of, as_list(values)))
        if self.type["data_type"] == "double":
            scale = max([scale, *(scale_of(v) for p in self.parts.values() for v in as_list(p()))])
        # Long numbers may need the digits, and a float's last places may be noise.
        fewer = range(min(scale - 1, most_places), -1, -1) if not self.stored else ()
        for places in (*widening.scales(scale, (usual,), most_places), *fewer):
            yield {"data_type": "decimal", "precision": precision, "scale": places}

    def _of_arrow(self, arrow_type: pa.DataType) -> ColumnType:
        if pa.types.is_nested(arrow_type) or isinstance(arrow_type, pa.JsonType):
            kind = nested.storable(arrow_type) if self.caps.supports_nested_types else None
            if kind is not None:
                return type_of(dlt_arrow.get_nested_column_type_from_py_arrow(kind))
            return {"data_type": "json"}
        if arrow_type == pa.binary_view():
            return {"data_type": "binary"}
        try:
            found = type_of(dlt_arrow.get_column_type_from_py_arrow(arrow_type))
        except dlt_arrow.UnsupportedArrowTypeException:
            return TEXT
        if found["data_type"] in ("timestamp", "time"):
            found.pop("precision")
        return supported(found, self.caps)


def first_value(values: Values) -> Any:
    if isinstance(values, list):
        return next((value for value in values if value is not None), None)
    return next(iter(as_list(values.drop_null()[:1])), None)


def is_wall_clock(values: Values) -> bool:
    first = first_value(values)
    with suppress(ValueError):
        first = datetime.fromisoformat(first) if isinstance(first, str) else first
    return isinstance(first, datetime) and first.tzinfo is None
