"""What a destination cannot hold, found while the rows are read and before a package is kept."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from dlt.common import json
from dlt.common.destination import DestinationCapabilitiesContext
from dlt.common.schema.typing import TColumnSchema
from pyarrow import types

from project.errors import RunError
from project.rows.values import nested
from project.rows.values.batch import Batch
from project.rows.values.numerals import fits_double

MAX_NESTING = 100
# A table's name is part of its files' names, which may have 255 bytes.
MAX_TABLE_NAME_BYTES = 225
# The days from 1970 to the start of the year 1, and to the end of 9999.
FIRST_DAY, END_DAY = -719_162, 2_932_897
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ESCAPED_NUL = r"(^|[^\\])(\\\\)*\\u0000"

# The positions in a column that have a fault, and what it is.
Faults = Iterator[tuple[list[int], str]]


@dataclass(frozen=True)
class Limits:
    """A back end declares those that differ. A value past one is rejected with its row."""

    name: str = "the destination"
    nul_characters: bool = True
    nan: bool = True
    infinity: bool = True
    # If not, a decimal is kept as a 64-bit integer or as a double.
    exact_decimals: bool = True
    json_depth: int | None = None
    # Whether a text column's `precision` is enforced.
    text_lengths: bool = False
    # The longest value in a column that has one of `index_hints`.
    index_bytes: int | None = None
    index_hints: tuple[str, ...] = ("unique",)

    # dlt's types that it lacks. Their values are stored as text.
    missing_types: tuple[str, ...] = ()
    # A wider decimal type is narrowed to these. By default the digits are dlt's usual ones.
    decimal_digits: int | None = None
    decimal_places: int = 76

    # Patterns of the names that it keeps for itself. A column or a table gets another name.
    reserved_columns: str | None = None
    reserved_tables: str | None = None

    # Past these, the run stops.
    columns: int = 5_000
    row_bytes: int = 128 * 2**20

    def declare(self, capabilities: DestinationCapabilitiesContext) -> None:
        """They travel with dlt's capabilities, which reach every step of a load."""
        vars(capabilities)["limits"] = self

    @staticmethod
    def of(capabilities: DestinationCapabilitiesContext) -> "Limits":
        return vars(capabilities).get("limits", _USUAL)

    def faults(self, array: pa.Array, column: TColumnSchema) -> Faults:
        """`array` has the type of `column`, which is dlt's hints for it."""
        for test, what in self._tests(array.type, column):
            if positions := _positions(test(array)):
                yield positions, f"{self.name} cannot hold {what}"

    def _tests(
        self, kind: pa.DataType, column: TColumnSchema
    ) -> Iterator[tuple[Callable[[pa.Array], pa.Array | None], str]]:
        if types.is_floating(kind):
            if not self.nan:
                yield pc.is_nan, "NaN"
            if not self.infinity:
                yield pc.is_inf, "an infinite number"
        elif types.is_decimal(kind) and not self.exact_decimals and kind.precision > 15:
            yield _inexact_as_double, "a decimal of so many digits"
        elif types.is_string(kind) and column["data_type"] == "json":
            if not self.nul_characters:
                yield partial(_containing, "\\u0000", _ESCAPED_NUL), "JSON with a NUL character"
            if self.json_depth:
                deep = f"JSON of more than {self.json_depth} levels"
                yield partial(_deeper, self.json_depth), deep
        elif types.is_string(kind):
            if not self.nul_characters:
                yield partial(_containing, "\0", r"\x00"), "text with a NUL character"
            if self.text_lengths and (most := column.get("precision")):
                long = f"more than the {most:,} characters that the column declares"
                yield lambda array: pc.greater(pc.utf8_length(array), most), long
        if _has_length(kind) and self.index_bytes and any(map(column.get, self.index_hints)):
            long = f"more than {self.index_bytes:,} bytes in a column with an index"
            yield lambda array: pc.greater(pc.binary_length(array), self.index_bytes), long

    def too_large(self, columns: Mapping[str, pa.Array]) -> tuple[int, str] | None:
        """The position of a row that has more than `row_bytes`, and its largest column."""
        if sum(array.nbytes for array in columns.values()) <= self.row_bytes:
            return None
        sizes = {name: _sizes(array) for name, array in columns.items() if _varies(array.type)}
        if sizes and (
            found := _positions(pc.greater(reduce(pc.add, sizes.values()), self.row_bytes))
        ):
            return found[0], max(sizes, key=lambda name: sizes[name][found[0]].as_py())
        return None


_USUAL = Limits()


def too_deep(table: str, field: str) -> RunError:
    return RunError(
        f"table '{table}': a value of '{field}' is nested more than {MAX_NESTING} levels deep",
        "Flatten it in the source, or leave the field out with `drop`.",
    )


def blame_field(table: str, batch: Batch, error: RecursionError | OverflowError) -> None:
    """Names the field behind an error of a step that met it unchecked, such as the cursor."""
    for field, values in batch.columns():
        if isinstance(error, RecursionError):
            if isinstance(values, list) and nested.is_deeper(values, MAX_NESTING):
                raise too_deep(table, field) from None
        elif not isinstance(values, list):
            for _, fault in unreadable(values):
                raise RunError(
                    f"table '{table}': in column '{field}', {fault}",
                    "Correct it in the source, or choose another cursor.",
                ) from None


def unreadable(array: pa.Array) -> Faults:
    """The values that Arrow holds, and that Python and most databases do not."""
    if positions := _within(array, _outside_calendar):
        yield positions, "the date lies outside the years 1 to 9999"
    if positions := _within(array, _outside_day):
        yield positions, "the time lies outside 00:00 to 23:59:59.999999"
    if positions := _within(array, _not_utf8):
        yield positions, "the text is not UTF-8"


def _within(array: pa.Array, test: Callable[[pa.Array], pa.Array | None]) -> list[int]:
    """The positions at which a value, or any value within it, meets `test`."""
    kind = array.type
    if types.is_struct(kind):
        return sorted({at for field in array.flatten() for at in _within(field, test)})
    if types.is_map(kind):
        return _within(array.cast(pa.list_(kind.field(0))), test)
    if nested.is_list(kind):
        inner = _within(array.flatten(), test)
        return pc.unique(_owners(array).take(inner)).to_pylist() if inner else []
    return _positions(test(array))


def _owners(lists: pa.Array) -> pa.Array:
    """For each item of the flattened lists, the position of its list."""
    lengths = pc.list_value_length(lists).fill_null(0).to_pylist()
    return pa.array([at for at, length in enumerate(lengths) for _ in range(length)], pa.int64())


def _positions(mask: pa.Array | None) -> list[int]:
    return pc.indices_nonzero(mask).to_pylist() if mask is not None and mask.true_count else []


def _outside_calendar(array: pa.Array) -> pa.Array | None:
    kind = array.type
    if types.is_date32(kind):
        ticks, day = array.view(pa.int32()), 1
    elif types.is_date64(kind) or (types.is_timestamp(kind) and kind.unit != "ns"):
        unit = kind.unit if types.is_timestamp(kind) else "ms"
        ticks, day = array.view(pa.int64()), 86_400 * _TICKS_A_SECOND[unit]
    else:
        return None
    return _outside(ticks, FIRST_DAY * day, END_DAY * day)


def _outside_day(array: pa.Array) -> pa.Array | None:
    if not types.is_time(kind := array.type):
        return None
    ticks = array.view(pa.int32() if types.is_time32(kind) else pa.int64())
    return _outside(ticks, 0, 86_400 * _TICKS_A_SECOND[kind.unit])


def _outside(ticks: pa.Array, first: int, end: int) -> pa.Array | None:
    low, high = pc.min_max(ticks).as_py().values()
    if low is None or (first <= low and high < end):
        return None
    return pc.or_(pc.less(ticks, first), pc.greater_equal(ticks, end))


def _not_utf8(array: pa.Array) -> pa.Array | None:
    if not (types.is_string(array.type) or types.is_large_string(array.type)):
        return None
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        texts = array.cast(pa.large_binary()).fill_null(b"").to_pylist()
        return pa.array([text.decode(errors="ignore").encode() != text for text in texts])
    return None


def _containing(part: str, pattern: str, array: pa.Array) -> pa.Array | None:
    """One search of all the column's bytes spares most columns the pattern."""
    if part.encode() not in (array.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
        return None
    return pc.match_substring_regex(array, pattern)


def _deeper(limit: int, array: pa.Array) -> pa.Array:
    return pa.array(
        [
            text.count("[") + text.count("{") > limit
            and nested.is_deeper([json.loads(text)], limit)
            for text in array.fill_null("").to_pylist()
        ],
        pa.bool_(),
    )


def as_number(value: Decimal) -> int | float:
    """A decimal as a destination without `exact_decimals` keeps it."""
    return int(value) if value == int(value) and -(2**63) <= value < 2**63 else float(value)


def _inexact_as_double(array: pa.Array) -> pa.Array:
    def is_inexact(value: Decimal | None) -> bool:
        return value is not None and isinstance(as_number(value), float) and not fits_double(value)

    return pa.array(map(is_inexact, array.to_pylist()), pa.bool_())


def _has_length(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())


def _varies(kind: pa.DataType) -> bool:
    return _has_length(kind) or types.is_nested(kind)


def _sizes(array: pa.Array) -> pa.Array:
    if _has_length(array.type):
        return pc.binary_length(array).fill_null(0).cast(pa.int64())
    return pa.array([array[at : at + 1].nbytes for at in range(len(array))], pa.int64())
