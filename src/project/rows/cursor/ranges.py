"""Ranges of a cursor's values, with their ends spelt as the source spells its own."""

import math
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pendulum
from dlt.extract import Incremental

from project import unix_time
from project.errors import UsageError
from project.rows.values.convert import comparable

EPOCH = pendulum.datetime(1970, 1, 1)
UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
UNITS |= {"mo": "months", "y": "years"}


def later(start: pendulum.DateTime, length: str, times: int, setting: str) -> pendulum.DateTime:
    """`start`, plus so many `times` a `length` such as 30d."""
    match = re.fullmatch(r"([1-9]\d{0,3}) ?([a-z]+)", length)
    if not match or match[2] not in UNITS:
        raise UsageError(
            f"{setting} {length} is not a length of time", "Write 30m, 12h, 1d, 2w or 1mo."
        )
    return start.add(**{UNITS[match[2]]: int(match[1]) * times})


def as_time(value: object) -> pendulum.DateTime | None:
    """A time, a date, the text of one, or a Unix time, in UTC."""
    if unit := unix_time.unit_of(value):
        return EPOCH + timedelta(microseconds=int(Decimal(str(value)) * 10**6 / unit))
    moment = comparable(value)
    return pendulum.instance(moment).in_timezone("UTC") if isinstance(moment, datetime) else None


def ranged(cursor: Incremental[Any], low: Any, high: Any) -> Incremental[Any]:
    cursor = cursor.copy()
    if cursor.last_value_func is min:
        cursor.initial_value, cursor.end_value = high, low
        cursor.range_start, cursor.range_end = "open", "closed"
    else:
        cursor.initial_value, cursor.end_value = low, high
        cursor.range_start, cursor.range_end = "closed", "open"
    cursor.allow_external_schedulers = False
    return cursor


def seconds_of(moment: pendulum.DateTime) -> Decimal:
    return moment.int_timestamp + Decimal(moment.microsecond) / 10**6


def _as_unix_time(sample: Any, moment: pendulum.DateTime, cursor: str) -> Decimal:
    if unit := unix_time.unit_of(sample):
        number = seconds_of(moment) * unit
        return Decimal(math.ceil(number)) if isinstance(sample, int) else number
    spelt = (f"{moment.int_timestamp * unit} in {name}" for unit, name in unix_time.UNITS.items())
    raise UsageError(
        f"cursor '{cursor}' holds numbers, and neither a stored value nor `initial_value` shows "
        "which unit of time they count",
        f"Give --from and --to as the cursor's own numbers. {moment.to_iso8601_string()} is "
        f"{', '.join(spelt)}.",
    )


def spell_like(sample: Any, value: Any, cursor: str) -> Any:
    """`value`, a Decimal or a time in UTC, as the type and in the spelling of `sample`."""
    if isinstance(sample, str) and (number := unix_time.as_number(sample)) is not None:
        return str(spell_like(int(number), value, cursor))
    if isinstance(sample, int | float | Decimal) and not isinstance(value, Decimal):
        value = _as_unix_time(sample, value, cursor)
    if isinstance(value, Decimal):
        if isinstance(sample, str | date):
            raise UsageError(
                f"cursor '{cursor}' has values like {sample}, not numbers", "Write 2025-01-31."
            )
        whole = value == int(value) and not isinstance(sample, Decimal | float)
        return int(value) if whole else value if isinstance(sample, Decimal) else float(value)
    if isinstance(sample, datetime):
        return value if sample.tzinfo else value.naive()
    # A day belongs to the chunk that holds its midnight.
    day = (value - timedelta(microseconds=1)).date() + timedelta(days=1)
    if isinstance(sample, date):
        return day
    shape = re.fullmatch(r"\d{4}-\d\d-\d\d(?:([T ])[\d:.]+(Z|[+-][\d:]+)?)?", sample or "")
    if sample and not shape:
        raise UsageError(
            f"cursor '{cursor}' has values like {sample}, which are not ISO 8601 times"
        )
    if not shape[1] if shape else value == value.start_of("day"):
        return day.isoformat()
    separator, zone = shape.groups() if shape else ("T", "Z")
    return value.naive().isoformat(separator) + {None: "", "Z": "Z"}.get(zone, "+00:00")
