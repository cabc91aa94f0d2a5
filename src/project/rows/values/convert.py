"""Turns values into a column's type, and says which of them it cannot hold exactly."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Context, Decimal
from email.utils import parsedate_to_datetime
from operator import attrgetter
from typing import Any

import dateutil.parser  # type: ignore[import-untyped, unused-ignore]
import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.data_types import coerce_value, py_type_to_sc_type
from dlt.common.libs.pyarrow import assume_arrow_timezone, get_context_timezone_name
from dlt.common.schema.detections import is_iso_timestamp
from dlt.common.time import normalize_timezone
from pyarrow import types

from project.rows.values import nested, numerals
from project.rows.values.python import Values, as_list, plain, to_json, whole_characters

NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?")
ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
PLAIN_TIME = r"^\d\d:\d\d(:\d\d(\.\d{1,6})?)?$"
SHORT_NUMBER = re.compile(r"-?\d{1,19}(\.\d+)?")
MAIL_DATE = re.compile(r"[A-Z][a-z]{2}, \d")
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T\d{4}")
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?(\s?[ap]m)?\s?(z|utc|gmt|[-+]\d\d(:?\d\d)?)?"
# The other ways to write a time that can be read in only one way.
WRITTEN_TIME = re.compile(
    rf"""(\d{{4}}[-/]\d\d?[-/]\d\d? | (?P<dotted>\d\d?\.\d\d?\.\d{{4}})
    | \d\d?[-/\s]{MONTH}[-/\s]\d{{4}} | {MONTH}\s\d\d?,?\s\d{{4}}) (,?[t\s]{_CLOCK})?
    | [a-z]{{3}}\s{MONTH}\s+\d\d?\s{_CLOCK}\s\d{{4}}""",
    re.IGNORECASE | re.VERBOSE,
)
NUMERIC = ("bigint", "double", "decimal", "wei")
_WIDE = Context(prec=200)
_ARROW_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    date: pa.date32(),
}
# Between the types of one family, Arrow's checked cast is exact or fails.
_FAMILIES = (
    lambda t: types.is_integer(t) or types.is_floating(t),
    lambda t: types.is_integer(t) or types.is_decimal(t),
    lambda t: types.is_string(t) or types.is_large_string(t) or types.is_string_view(t),
    lambda t: types.is_binary(t) or types.is_large_binary(t) or types.is_binary_view(t),
    lambda t: types.is_timestamp(t) and t.tz is None,
    lambda t: types.is_timestamp(t) and t.tz is not None,
    types.is_date,
    types.is_time,
)


def packed(values: list[Any], kinds: set[type]) -> Values:
    """An Arrow array, if one can hold these values just as they are."""
    if len(kinds) != 1:
        return values
    (kind,) = kinds
    if kind is Decimal:
        return numerals.of_decimals(values) or values
    arrow_type = _ARROW_TYPES.get(kind)
    if issubclass(kind, datetime):
        aware = set(map(bool, map(attrgetter("tzinfo"), filter(None, values))))
        arrow_type = (
            pa.timestamp("us", "UTC" if True in aware else None) if len(aware) == 1 else None
        )
    with suppress(OverflowError, UnicodeError, pa.ArrowException):
        if arrow_type is not None and isinstance(array := pa.array(values, arrow_type), pa.Array):
            return array
    return values


def convert(
    values: Values, data_type: str, target: pa.DataType, declared: bool
) -> tuple[pa.Array, list[int]]:
    """The values as `target`, with nulls at the positions that do not fit, and those positions.

    A `declared` type takes what dlt would coerce, such as `007` for a number. Any other takes
    only what can be read back unchanged.
    """
    if not isinstance(values, list):
        with suppress(pa.ArrowException):
            cast = _cast_json if data_type == "json" else _cast
            if (array := cast(values, target)) is not None:
                return array, []
        if declared and _drops_zones(values.type, target):
            with suppress(pa.ArrowException):
                return values.cast(pa.timestamp(target.unit, "UTC")).cast(target), []
    fit = _fitter(data_type, target, declared, from_arrow=not isinstance(values, list))
    fitted, misfits = [], []
    for position, value in enumerate(as_list(values)):
        try:
            fitted.append(None if value is None else fit(value))
        except (ValueError, ArithmeticError, TypeError, LookupError, pa.ArrowException):
            fitted.append(None)
            misfits.append(position)
    return pa.array(fitted, target), misfits


def comparable(value: object) -> Any:
    """A value in the form that sorts as it is meant: times as instants, digits as a number."""
    if isinstance(value, str):
        value = _meaning(value)
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day, tzinfo=UTC)
    return value


def _meaning(text: str) -> Any:
    if SHORT_NUMBER.fullmatch(text):
        return Decimal(text)
    with suppress(ValueError):
        if ISO_TIME.match(text):
            return datetime.fromisoformat(text)
    with suppress(ValueError, OverflowError):
        if MAIL_DATE.match(text):
            return parsedate_to_datetime(text)
        if written := WRITTEN_TIME.fullmatch(text):
            return dateutil.parser.parse(text.upper(), dayfirst=bool(written["dotted"]))
    return text


def scale_of(value: Any) -> int:
    """How many decimal places a number needs; 0 for anything else."""
    try:
        return max(0, -int(Decimal(str(value)).normalize(_WIDE).as_tuple().exponent))
    except (ValueError, ArithmeticError):
        return 0


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array | None:
    source = array.type
    if source == target:
        return array
    if source == numerals.NUMERALS:
        return numerals.cast(array, target)
    if isinstance(source, pa.JsonType):
        return _cast(array.storage, target)
    if types.is_null(source) or any(kin(source) and kin(target) for kin in _FAMILIES):
        # No destination keeps nanoseconds with a time zone, and dlt drops them too.
        return array.cast(target, safe=getattr(source, "unit", None) != "ns")
    if types.is_timestamp(source) and types.is_timestamp(target) and target.tz:
        return _cast(assume_arrow_timezone(array, target.tz), target)
    if source == pa.float64() and types.is_decimal(target):
        texts = array.cast(pa.string())  # The shortest spelling, as Python's.
        has_exponents = pc.match_substring(texts, "e").true_count
        return None if has_exponents else numerals.cast(numerals.of_texts(texts), target)
    if types.is_integer(source) and types.is_boolean(target):
        flags = array.cast(target)
        return flags if flags.cast(source).equals(array) else None
    if types.is_string(source) and target == pa.time64("us"):
        is_plain = not pc.match_substring_regex(array, PLAIN_TIME).false_count
        moments = pc.binary_join_element_wise("1970-01-01 ", array, "")
        return moments.cast(pa.timestamp("us")).cast(target) if is_plain else None
    if (types.is_string(source) and (types.is_timestamp(target) or types.is_date(target))) or (
        types.is_integer(source) and types.is_string(target)
    ):
        return array.cast(target)
    return None


def _drops_zones(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether times like `10:00+02:00` are to be kept as the clock of UTC shows them."""
    is_naive = types.is_timestamp(target) and not target.tz
    return is_naive and types.is_string(source) and get_context_timezone_name() == "UTC"


def _cast_json(array: pa.Array, target: pa.DataType) -> pa.Array | None:
    if types.is_nested(target):
        # As in `_cast`, nanoseconds are dropped.
        options = pc.CastOptions(target, allow_time_truncate=True)
        return array.cast(options=options) if nested.holds(target, array.type) else None
    if isinstance(array.type, pa.JsonType):
        return array.storage.cast(target)
    if types.is_string(array.type) and all(map(nested.is_json, array.drop_null().to_pylist())):
        return array
    return None


def _fitter(
    data_type: str, target: pa.DataType, declared: bool, from_arrow: bool
) -> Callable[[Any], Any]:
    if types.is_nested(target):
        return lambda value: nested.exactly(value, target)
    if data_type == "json":
        return lambda value: nested.json_text(value, keeps_nan=from_arrow)
    return lambda value: _fit(value, data_type, target, declared)


def _fit(value: Any, data_type: str, target: pa.DataType, declared: bool) -> Any:
    value = plain(value)
    kind = py_type_to_sc_type(type(value))
    if data_type == "text":
        text = to_json(value) if kind in ("json", "bigint") else coerce_value("text", kind, value)
        return whole_characters(text)
    if data_type in NUMERIC:
        return _number(value, kind, target, declared)
    if data_type == "timestamp":
        return _timestamp(value, kind, target, declared)
    if kind == "time" and value.utcoffset() and not declared:
        raise ValueError(value)  # The column has no place for the offset.
    if kind == data_type or declared or _spells(value, data_type):
        fitted = coerce_value(data_type, kind, value)  # type: ignore[arg-type]
        return pa.scalar(fitted, target).as_py() if types.is_fixed_size_binary(target) else fitted
    raise ValueError(value)


def _spells(value: Any, data_type: str) -> bool:
    """Whether `value` is the usual way for another type to write a `data_type`."""
    if data_type == "bool":
        return value in (0, 1, "true", "false", "True", "False")
    if data_type == "date" and isinstance(value, datetime):
        return value.time() == time() and not value.utcoffset()
    pattern = {"date": ISO_DAY.pattern, "time": r"\d\d:\d\d(:\d\d(\.\d+)?)?"}.get(data_type)
    return bool(pattern and isinstance(value, str) and re.fullmatch(pattern, value))


def _number(value: Any, kind: str, target: pa.DataType, declared: bool) -> Any:
    if kind not in NUMERIC and not (kind == "text" and (declared or NUMBER.fullmatch(value))):
        raise ValueError(value)
    if types.is_floating(target) and (kind == "double" or declared):
        return float(value)
    number = Decimal(str(value))
    if types.is_floating(target):
        fitted: Any = float(number)
        fits = numerals.fits_double(number) and (kind != "bigint" or abs(value) <= 2**53)
    elif types.is_integer(target):
        fitted = int(number)
        fits = fitted == number and -(2 ** (target.bit_width - 1)) <= fitted < 2 ** (
            target.bit_width - 1
        )
    else:
        fitted = number.quantize(Decimal(1).scaleb(-target.scale), context=_WIDE)
        # A float's last digits are noise to someone who has asked for two decimal places.
        noise = declared and kind == "double" and abs(fitted - number) <= abs(number).scaleb(-15)
        fits = (fitted == number or noise) and fitted.copy_abs() < 10 ** (
            target.precision - target.scale
        )
    if not fits:
        raise ValueError(value)
    return fitted


def _timestamp(value: Any, kind: str, target: pa.DataType, declared: bool) -> datetime:
    if kind == "text" and ISO_DAY.match(value):
        with suppress(ValueError):
            value, kind = datetime.fromisoformat(value), "timestamp"
    if not (declared or isinstance(value, date) or is_iso_timestamp(type(value), value)):
        raise ValueError(value)
    moment = coerce_value("timestamp", kind, value)  # type: ignore[arg-type]
    if moment.tzinfo and not target.tz and not declared:
        raise ValueError(value)
    return normalize_timezone(moment, target.tz is not None)
