"""What a cell looks like. A shape is a value with each digit made a 9: `-9,999.99`.

A column of millions of numbers or dates has a few dozen shapes, so the rules can be plain
Python and still see every value.
"""

import re
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from project.rows.values.convert import MONTH

# Ends a number that a spreadsheet holds as a number: its point is never a thousands mark.
NATIVE = "\u2063"
_NINES = bytes.maketrans(b"012345678", b"9" * 9)

ERROR = r"#(div/[09]!|n/a|name\?|null!|num!|ref!|value!|spill!|calc!|uncalculated!|nodate!)"
CURRENCY = "[$€£¥₹]"
MISSING = re.compile(rf"{ERROR}|n/?a|n\.a\.|null|none|nan|\\n|({CURRENCY}\s*)?[-–—]", re.I)
DIGITS = {
    ".": re.compile(r"(9+|0|9{1,3}([,'’\s]999)+|99?(,99)+,999)(\.9+)?|\.9+"),
    ",": re.compile(r"(9+|0|9{1,3}([.'’\s]999)+)(,9+)?|,9+"),
}
# A plus before a whole number marks a phone number; a bare 12E3 is a product code.
NUMBER = re.compile(
    rf"(?P<open>({CURRENCY}\s*)?\()?(?P<sign>[-−]|\+(?=.*[.,]))?({CURRENCY}\s*(?P<inner>-)?)?"
    r"(?P<digits>[09.,]([9.,'’\s]*9)?)(?P<exponent>[eE][-+]?9{1,3})?"
    rf"(\s?{CURRENCY})?(?(open)\)|(?(sign)|(?(inner)|-?))){NATIVE}?"
)
MOMENT = re.compile(
    r"(?P<date>9999(?P<a>[-/.])99?(?P=a)99?|99?(?P<b>[-/.])99?(?P=b)9999|99?/99?/99"
    rf"|99(?P<c>[-.])99(?P=c)99|99?[-. ]*{MONTH}[-, ]*(99){{1,2}}|{MONTH} 99?,? 9999)?"
    r"(?P<time>(?(date)(T|,? +))99?:99(?(date)(:99(\.9+)?)?|:99(\.9+)?)(\s?[ap]m)?"
    r"(?(date)(?P<zone> ?(Z|UTC|[-+]99(:?99)?))?))?",
    re.I,
)


def half_width(values: pa.Array) -> pa.Array:
    """Japanese and Chinese keyboards type `１２．５` for `12.5`."""
    text = values.buffers()[2].to_pybytes()
    if 0xEF in text and b"\xef\xbc" in text:  # One byte is far quicker to look for.
        for sign in "0123456789.,-/:":
            values = pc.replace_substring(values, chr(ord(sign) + 0xFEE0), sign)
    return values


def shapes_of(values: pa.Array) -> pa.Array:
    validity, offsets, text = values.buffers()
    buffers = [validity, offsets, pa.py_buffer(text.to_pybytes().translate(_NINES))]
    return pa.Array.from_buffers(values.type, len(values), buffers, offset=values.offset)


def marked_shapes_of(values: pa.Array) -> pa.Array:
    """As `shapes_of`, but a leading zero stays: it tells a code from a number."""
    shapes = shapes_of(values)
    firsts = _first_bytes(values) if len(values) > 1000 else b"0-"
    for start in (start for start in ("0", "-0") if ord(start[0]) in firsts):
        if (zero := pc.starts_with(values, start)).true_count:
            shapes = pc.if_else(zero, pc.binary_replace_slice(shapes, 0, len(start), start), shapes)
    return shapes


def _first_bytes(values: pa.Array) -> bytes:
    """The first byte of every value, and maybe others. Far quicker than `starts_with`."""
    _, offsets, text = values.buffers()
    starts = pa.Array.from_buffers(pa.int32(), len(values), [None, offsets], offset=values.offset)
    if not len(starts) or starts[-1].as_py() >= len(text):  # It ends in values with no bytes.
        starts = starts.filter(pc.less(starts, len(text)))
    found = pa.Array.from_buffers(pa.uint8(), len(text), [None, text]).take(starts)
    return found.buffers()[1].to_pybytes()


def shape_of(cell: str) -> str:
    return re.sub("[1-8]|(?<!^)(?<!^-)0", "9", cell)


@lru_cache(maxsize=4096)
def marks(shape: str) -> frozenset[str]:
    """The decimal marks with which a shape is a number."""
    match = None if re.fullmatch("[09]+[eE]9+", shape) else NUMBER.fullmatch(shape)
    if match and shape.endswith(NATIVE):
        return frozenset(DIGITS)
    return frozenset(m for m in DIGITS if match and DIGITS[m].fullmatch(match["digits"]))


def moment(shape: str) -> re.Match[str] | None:
    return MOMENT.fullmatch(shape.replace("0", "9"))


@lru_cache(maxsize=4096)
def kind(shape: str) -> str:
    """missing, bool, number, code (digits with a leading zero), date, timestamp, instant
    (a timestamp with a zone), time or text."""
    if MISSING.fullmatch(shape):
        return "missing"
    if shape.lower() in ("true", "false"):
        return "bool"
    if marks(shape):
        return "number"
    if shape and (match := moment(shape)):
        if not match["date"]:
            return "time"
        return "instant" if match["zone"] else "timestamp" if match["time"] else "date"
    return "code" if re.fullmatch(r"-?09+([.,]9+)?|\+9+", shape) else "text"


def kind_of(cell: str) -> str:
    return kind(shape_of(cell)) if len(cell) < 64 else "text"
