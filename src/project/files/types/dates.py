"""Casts dates and times as people write them."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from functools import cache

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import ColumnExpression, ConstantExpression, FunctionExpression

from project import duck
from project.errors import UsageError
from project.files.types.shapes import marked_shapes_of, moment

ISO = re.compile(r"9999-99-99([T ]99:99(:99(\.9{1,6})?)?(Z|[-+]99:?99)?)?")
PADDED = re.compile(r"[09]9[-/.]99[-/.]9999( 99:99(:99)?)?")
TRIED = 500
MICROSECONDS = pa.timestamp("us")
SPELLINGS = {"yyyy": "%Y", "yy": "%y", "mmm": "%b", "mm": "%m", "dd": "%d", "m": "%m", "d": "%d"}


def as_strptime(date_format: str) -> str:
    """`DD/MM/YYYY` is taken as well as `%d/%m/%Y`."""
    if "%" in date_format:
        return date_format
    return re.sub("|".join(SPELLINGS), lambda m: SPELLINGS[m[0]], date_format.lower())


def order_of(date_format: str) -> str:
    return "".join(re.findall("%-?([dmy])", date_format.replace("%M", "").lower()))


def orders(values: pa.Array, shapes: Collection[str]) -> list[str]:
    """The orders of day, month and year that the values' spelling leaves open."""
    found = {(match and match["date"]) or "" for match in map(moment, shapes)}
    found = {date for date in found if re.fullmatch("99?[-/.]9+[-/.]9+", date)}
    if not found:
        return []
    may_start_with_year = "99-99-99" in found or (
        found <= {"99/99/99", "99.99.99"} and _ends_vary_more(values)
    )
    return ["dmy", "mdy", "ymd"] if may_start_with_year else ["dmy", "mdy"]


def _ends_vary_more(values: pa.Array) -> bool:
    """`14.03.24` starts with its day, but `24.03.01` and `24.03.02` may well end with theirs."""
    starts, ends = (pc.count_distinct(pc.utf8_slice_codeunits(values, n, n + 2)) for n in (0, 6))
    return ends.as_py() > starts.as_py()


def parse(values: pa.Array, shapes: Collection[str], order: str) -> pa.Array:
    """Timestamps, in UTC if they have a zone. What is no real date becomes null."""
    if all(map(ISO.fullmatch, shapes)):
        zoned = any(re.search("[Z+]|:.*-", shape) for shape in shapes)
        with suppress(pa.ArrowInvalid):
            return _in_range(values.cast(pa.timestamp("us", "UTC" if zoned else None)))
    if len(values) > TRIED and not any(":" in shape for shape in shapes):
        days = pc.dictionary_encode(values)  # A table has far fewer of them than rows.
        return _respelled(days.dictionary, shapes, order).take(days.indices)
    return _respelled(values, shapes, order)


def _respelled(values: pa.Array, shapes: Collection[str], order: str) -> pa.Array:
    if order in ("dmy", "mdy") and all(map(PADDED.fullmatch, shapes)):
        with suppress(pa.ArrowInvalid):
            _as_iso(values[:TRIED], order).cast(MICROSECONDS)  # Arrow is slow to fail.
            return _in_range(_as_iso(values, order).cast(MICROSECONDS))
    by_format = defaultdict(list)
    for shape in shapes:
        by_format[_format(shape, order)].append(shape)
    shaped = marked_shapes_of(values)
    if any(re.search(r"\.9{7}|[ZC]$", shape, re.I) for shape in shapes):
        values = pc.replace_substring_regex(values, r"(\.\d{6})\d+", r"\1")
        values = pc.replace_substring_regex(values, "(?i)(Z|UTC)$", "+00")
    parsed = [
        strptime(pc.if_else(pc.is_in(shaped, pa.array(its)), values, None), date_format)
        for date_format, its in by_format.items()
    ]
    return pc.coalesce(*parsed)


def _as_iso(values: pa.Array, order: str) -> pa.Array:
    """Only moves the digits, which Arrow then reads five times as fast as `strptime` would."""
    cuts = (0, 2), (3, 5), (6, 10), (10, 19)
    first, second, year, time = (pc.binary_slice(values.view(pa.binary()), *cut) for cut in cuts)
    day, month = (first, second) if order == "dmy" else (second, first)
    return pc.binary_join_element_wise(year, b"-", month, b"-", day, time, b"").view(pa.string())


def strptime(values: pa.Array, date_format: str) -> pa.Array:
    parsed = FunctionExpression(
        "try_strptime", ColumnExpression("text"), ConstantExpression(date_format)
    )
    try:
        rows = _database().cursor().from_arrow(pa.table({"text": values}))
        found = rows.select(FunctionExpression("epoch_us", parsed)).to_arrow_table()
    except duckdb.InvalidInputException as error:
        raise UsageError(
            f"`date_format` cannot be '{date_format}'", 'Write it like "%d/%m/%Y".'
        ) from error
    return _in_range(found[0].combine_chunks())


def _in_range(values: pa.Array) -> pa.Array:
    """Null outside the years 1 to 9999, as `0000-01-01` is, and 9999's last hour in New York."""
    moments = values.cast(MICROSECONDS)
    fits = pc.and_(pc.greater_equal(moments, datetime.min), pc.less_equal(moments, datetime.max))
    return pc.if_else(fits, moments, None) if fits.false_count else moments


@cache
def _database() -> duckdb.DuckDBPyConnection:
    # With no temporary folder, no value ever reaches the disk from here.
    return duck.scratch(threads=1, temp_directory="")


def from_serial(values: pa.Array) -> pa.Array:
    """Spreadsheets count days from the end of 1899."""
    days = pc.extract_regex(values, r"^(?P<days>\d{5}(?:\.\d+)?)\x{2063}?$").flatten()[0]
    seconds = pc.round(pc.multiply(pc.subtract(days.cast(pa.float64()), 25569), 86400))
    return seconds.cast(pa.int64()).cast(pa.timestamp("s")).cast(MICROSECONDS)


def _format(shape: str, order: str) -> str:
    match = moment(shape)
    assert match
    date, zone = match["date"] or "", match["zone"] or ""
    fields = re.findall("9+|[a-zA-Z]+", date)
    if month := next((field for field in fields if field.isalpha()), None):
        order = "mdy" if fields[0] == month else "dmy"
    elif date.startswith("9999"):
        order = "ymd"
    year = "%Y" if "9999" in date else "%y"
    codes = {"d": "%d", "m": "%m" if not month else "%b" if len(month) == 3 else "%B", "y": year}
    date_codes = (codes[field] for field in order)
    time = (match["time"] or "").removesuffix(zone)
    time_codes = iter(["%I" if time.lower().endswith("m") else "%H", "%M", "%S", "%f"])
    return (
        re.sub("9+|[a-zA-Z]+", lambda _: next(date_codes), date)
        + re.sub("9+", lambda _: next(time_codes), re.sub("(?i)[ap]m", "%p", time))
        + re.sub(r"\S+", "%z", zone)
    )
