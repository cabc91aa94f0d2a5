"""Which type holds the values of which: the one place that says so.

Types are dlt's column hints. `columns` tries the wider types on a load's values, `files` asks
before it casts text, and a commit asks before it trusts a stored column.
"""

from collections.abc import Iterator
from math import inf, nan

from dlt.common.arithmetics import DEFAULT_NUMERIC_SCALE
from dlt.common.schema.typing import TColumnType

# Each from the narrowest. Text is wider than all.
_ORDERS = [("date", "timestamp"), ("bigint", "wei", "double", "decimal")]
# Scales come in steps, so that the next load rarely has to widen the column.
SCALE_STEPS = (9, 18, 27)


def widens(before: str, after: str) -> bool:
    """Whether a column of the type `before` may become one of another type, `after`."""
    later = (order[order.index(before) + 1 :] for order in _ORDERS if before in order)
    return before != after and (after == "text" or after in next(later, ()))


def wider(one: str, other: str) -> str:
    """The narrowest type that may hold values of both."""
    return one if one == other or widens(other, one) else other if widens(one, other) else "text"


def scales(needed: int, steps: tuple[int, ...], most: int) -> Iterator[int]:
    """The scales for numbers of `needed` places, best first: a step, if long numbers leave room."""
    roomy = (step for step in steps if 0 < needed <= step)
    yield from (places for places in dict.fromkeys([*roomy, needed]) if places <= most)


def rounds(stored: TColumnType, wanted: TColumnType) -> bool:
    """Whether a database would cut the wanted values to the stored type without a word."""
    is_cut_to_days = stored["data_type"] == "date" and wanted["data_type"] == "timestamp"
    return is_cut_to_days or _places(stored) < _places(wanted)


def holds(stored: TColumnType, wanted: TColumnType) -> bool:
    """Whether a stored column can stay as it is, though values of another type arrive."""
    whole_in_fraction = wanted["data_type"] == "bigint" and _places(stored) > 0
    return stored["data_type"] == "text" or whole_in_fraction


def _places(column: TColumnType) -> float:
    """A number's digits after the point. For other types NaN, which no comparison is true of."""
    scale = column.get("scale")
    decimal = DEFAULT_NUMERIC_SCALE if scale is None else scale
    places = {"bigint": 0, "wei": scale or 0, "decimal": decimal, "double": inf}
    return places.get(column["data_type"] or "", nan)
