"""Lists, structs and maps: the Arrow types that tables keep them in, and their JSON text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from json import loads
from typing import Any

import pyarrow as pa
from dlt.common import json
from pyarrow import types

from project.rows.values.python import (
    PLAIN_TYPES,
    Values,
    as_list,
    plain,
    to_json,
    whole_characters,
)

# Arrow, Parquet and Delta each refuse a type at some depth. A deeper one is stored as JSON.
MAX_TYPE_DEPTH = 20
# A string in JSON text, even one that is not closed.
STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
STRING_OR_DIGITS = re.compile(f"({STRING.pattern})|([0-9]{{2}})[0-9]+", re.DOTALL)


def is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and not types.is_map(kind)


def type_depth(kind: pa.DataType) -> int:
    inner = (type_depth(kind.field(n).type) for n in range(kind.num_fields))
    return 1 + max(inner) if kind.num_fields else 0


def storable(kind: pa.DataType) -> pa.DataType | None:
    """The type in which Parquet, Delta and Iceberg all hold these values, if there is one."""
    with suppress(TypeError):
        return _storable(kind)
    return None


def _storable(kind: pa.DataType) -> pa.DataType:
    if types.is_struct(kind):
        # A field that has had no value gets its type when it has one.
        fields = [(f.name, _storable(f.type)) for f in kind if not types.is_null(f.type)]
        if fields and len({name.lower() for name, _ in fields}) == len(fields):
            return pa.struct(fields)
    elif types.is_map(kind):
        return pa.map_(_storable(kind.key_type), _storable(kind.item_type))
    elif is_list(kind):
        return pa.list_(_storable(kind.value_type))
    elif types.is_dictionary(kind):
        return _storable(kind.value_type)
    elif types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    elif types.is_unsigned_integer(kind):
        return pa.decimal128(20) if kind.bit_width == 64 else pa.int64()
    elif kind in (pa.null(), pa.string(), pa.large_string(), pa.string_view()):
        return pa.string()
    elif kind in (pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(kind):
        return pa.binary()
    elif (
        types.is_integer(kind)
        or (types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision)
        or kind in (pa.bool_(), pa.float32(), pa.float64(), pa.date32())
    ):
        return kind
    raise TypeError(kind)


def grown(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """`kind`, with the fields that only `other` has. No field changes its type.

    Nor does a map, since Delta cannot add a field within one.
    """
    if types.is_struct(kind) and types.is_struct(other):
        theirs = {field.name: field for field in other}
        ours = [f.with_type(grown(f.type, theirs.pop(f.name, f).type)) for f in kind]
        taken = {field.name.lower() for field in kind}
        return pa.struct([*ours, *(f for f in theirs.values() if f.name.lower() not in taken)])
    if is_list(kind) and is_list(other):
        return pa.list_(grown(kind.value_type, other.value_type))
    return kind


def holds(kind: pa.DataType, other: pa.DataType) -> bool:
    """Whether a cast from `other` keeps every value. Arrow's drops fields without a word."""
    if types.is_struct(kind) and types.is_struct(other):
        ours = {field.name: field.type for field in kind}
        return all(holds(ours.get(field.name, pa.null()), field.type) for field in other)
    if types.is_map(kind) and types.is_map(other):
        return holds(kind.key_type, other.key_type) and holds(kind.item_type, other.item_type)
    if is_list(kind) and is_list(other):
        return holds(kind.value_type, other.value_type)
    return types.is_null(other) or (not types.is_null(kind) and kind in (other, storable(other)))


def exactly(value: Any, kind: pa.DataType) -> Any:
    """`value`, if a column of a nested type gives it back."""
    value = plain(value)
    if not _is_same(value, pa.scalar(value, kind).as_py(maps_as_pydicts="strict")):
        raise ValueError(value)
    return value


def _is_same(value: Any, stored: Any) -> bool:
    if isinstance(value, dict) and isinstance(stored, dict):
        return all(_is_same(item, stored.get(key)) for key, item in value.items())
    if isinstance(value, list | tuple) and isinstance(stored, list):
        return all(map(_is_same, value, stored))
    return bool(value == stored) or (value != value and stored != stored)


def json_text(value: Any, keeps_nan: bool) -> str:
    """Text that is JSON already stays as it is."""
    if isinstance(value, str) and is_json(value):
        return value
    return whole_characters(to_json(value, keeps_nan=keeps_nan, keeps_infinity=True))


def is_json(text: str) -> bool:
    """The parser refuses a number past a double's range, which a list or an object may hold."""
    return _parses(text) or (
        text.lstrip().startswith(("[", "{")) and _parses(STRING_OR_DIGITS.sub(r"\1\2", text))
    )


def _parses(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def as_documents(values: Values) -> Values:
    """Stored JSON texts, typed as such. `is_json` would take a bare `1e400` for a mere string."""
    texts = as_list(values)
    with suppress(ValueError, TypeError, RecursionError):
        for text in texts:
            if text is not None and not (isinstance(text, str) and is_json(text)):
                loads(text)
        return pa.array(texts, pa.string()).cast(pa.json_())
    return values


def is_deeper(values: list[Any], limit: int) -> bool:
    """Whether lists and objects nest more than `limit` levels deep. It does not recurse."""
    for level in range(limit + 1):
        kinds = set(map(type, values))
        if not kinds <= PLAIN_TYPES:
            values = list(map(plain, values))
            kinds = set(map(type, values))
        if not kinds & {dict, list}:
            return False
        if level > 10:  # A list that holds itself twice would double at each level.
            values = list({id(value): value for value in values}.values())
        values = list(chain.from_iterable(_contents(values)))
    return True


def _contents(values: list[Any]) -> Iterator[Any]:
    yield from (value.values() for value in values if type(value) is dict)
    yield from (value for value in values if type(value) is list)
