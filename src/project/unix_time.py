"""Numbers that count the time since 1970, and the unit that they count in."""

import re
import time
from decimal import Decimal

# How many of each make a second.
UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
NUMBER = re.compile(r"-?\d{1,30}(\.\d+)?")
NAMED_LIKE_A_TIME = re.compile(r"(_at|At|_on|^ts|_ts)$|(?i:time|date|modified|created|changed)")
YEAR = 366 * 86_400


def as_number(value: object) -> Decimal | None:
    """A finite number, which a source may also send as text."""
    if isinstance(value, str):
        return Decimal(value) if NUMBER.fullmatch(value) else None
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return number if (number := Decimal(str(value))).is_finite() else None
    return None


def unit_of(value: object) -> int | None:
    """The key of `UNITS` in which `value` is a time from the late 1970s to a year from now.

    At most one fits. None does for 0, for a small id, or for a date such as 20250131.
    """
    number, latest = as_number(value) or 0, int(time.time()) + YEAR
    return next((unit for unit in UNITS if 8 * YEAR * unit <= number <= latest * unit), None)
