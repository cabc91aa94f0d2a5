"""Exact numbers, in Arrow as they were written: `0.10` stays so if its column turns to text."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

NUMERALS = pa.opaque(pa.string(), "numeral", "project")
_FRACTION = r"^-?\d{1,18}\.\d{1,18}$"
DOUBLE_DIGITS = 15


def fits_double(number: Decimal) -> bool:
    """Whether it prints as the same number after it has been a float."""
    return Decimal(repr(float(number))) == number


def of_texts(texts: pa.Array) -> pa.Array:
    """Each must be a number of at most 38 digits, with no exponent above 0."""
    return pa.ExtensionArray.from_storage(NUMERALS, texts)


def of_decimals(values: list[Decimal | None]) -> pa.Array | None:
    """None unless `to_list` would give them back."""
    texts = pa.array([None if value is None else str(value) for value in values], pa.string())
    return None if pc.match_substring_regex(texts, _FRACTION).false_count else of_texts(texts)


def to_list(numerals: pa.Array) -> list[Decimal | int | None]:
    return [
        text and (Decimal(text) if "." in text or "-" in text[1:] else int(text))
        for text in numerals.storage.to_pylist()
    ]


def cast(numerals: pa.Array, target: pa.DataType) -> pa.Array | None:
    """Arrow's cast, where it is exact or fails. It lets too long a number overflow."""
    texts = numerals.storage
    lengths = pc.binary_length(texts)
    if pa.types.is_decimal(target):
        points = pc.find_substring(texts, ".")
        whole = pc.max(pc.if_else(pc.less(points, 0), lengths, points)).as_py() or 0
        is_safe = whole + target.scale <= 38
    else:
        is_short = (pc.max(lengths).as_py() or 0) <= DOUBLE_DIGITS
        is_safe = pa.types.is_integer(target) or (target == pa.float64() and is_short)
    return texts.cast(target) if is_safe else None
