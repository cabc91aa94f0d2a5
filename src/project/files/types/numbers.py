"""Casts numbers as people write them, exactly or not at all."""

import re
from collections.abc import Collection
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from project.files.types.shapes import NATIVE, NUMBER
from project.rows.values import widening

PLAIN = {mark: re.compile(rf"-?[09]+([{mark}]9+)?") for mark in ".,"}


def digits(shape: str, mark: str) -> tuple[int, int]:
    """How many a shape has before and after its decimal mark."""
    match = NUMBER.fullmatch(shape)
    whole, _, places = (match["digits"] if match else shape).partition(
        "." if shape.endswith(NATIVE) else mark
    )
    return whole.count("9"), places.count("9")


def needs_values(shape: str) -> bool:
    """Whether only the values can tell how large a type they need."""
    return "e" in shape.lower() or shape.count("9") == 19


def measure(values: pa.Array, mark: str) -> tuple[int, int]:
    whole = places = 0
    for number in map(Decimal, plain(values, mark).to_pylist()):
        whole = max(whole, min(number.adjusted() + 1, 18 if abs(number) < 2**63 else 99))
        places = max(places, -int(number.as_tuple().exponent))
    return whole, places


def smallest_type(whole: int, places: int) -> pa.DataType | None:
    if not places:
        return pa.int64() if whole <= 18 else pa.decimal128(38, 0) if whole <= 38 else None
    scale = next(widening.scales(places, widening.SCALE_STEPS, 38 - whole), None)
    return pa.decimal128(38, scale) if scale else pa.float64()


def plain(values: pa.Array, mark: str) -> pa.Array:
    """`(1.234,50 €)` becomes `-1234.50`."""
    text = pc.replace_substring_regex(values, f"[^0-9eE()−{mark}-]", "")
    if mark == ",":
        native = pc.replace_substring(values, NATIVE, "")
        text = pc.if_else(
            pc.ends_with(values, NATIVE), native, pc.replace_substring(text, ",", ".")
        )
    if pc.any(pc.match_substring_regex(text, "^[(−]|-$")).as_py():
        text = pc.replace_substring_regex(text, r"^(?:\(-?(.*)\)|−(.*)|(.*)-)$", r"-\1\2\3")
    return text


def cast(values: pa.Array, shapes: Collection[str], mark: str, target: pa.DataType) -> pa.Array:
    """A value that the type cannot hold exactly becomes null."""
    if not all(map(PLAIN[mark].fullmatch, shapes)):
        values = plain(values, mark)
    elif mark == ",":
        values = pc.replace_substring(values, ",", ".")
    try:
        return values.cast(target)
    except pa.ArrowInvalid:
        return pa.array([_exactly(value, target) for value in values.to_pylist()], target)


def _exactly(text: str | None, target: pa.DataType) -> Decimal | int | None:
    if text is None:
        return None
    number = Decimal(text)
    if pa.types.is_integer(target):
        return int(number) if abs(number) < 2**63 and number == int(number) else None
    try:
        return pa.scalar(Decimal(f"{number:f}"), target).as_py()
    except pa.ArrowInvalid:
        return None
