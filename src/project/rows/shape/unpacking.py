"""Takes an untyped column apart into its objects, its lists and its other values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from project.rows.values import nested
from project.rows.values.batch import Batch, ColumnBatch, DictBatch
from project.rows.values.convert import packed
from project.rows.values.python import PLAIN_TYPES, Row, Values, plain, take

_NO_FIELDS: Row = {}


class Items(NamedTuple):
    """The rows of a nested table, the position of each one's parent, and its place in its list."""

    batch: Batch
    parents: pa.Array
    places: pa.Array
    # Lists that hold lists count as one more level of nesting.
    holds_lists: bool


class Cells(ABC):
    """Each part has an entry for every row, and is None if no row has such a value."""

    is_nested: bool
    given: list[Any]

    @abstractmethod
    def whole(self) -> Values | None: ...

    @abstractmethod
    def scalars(self) -> Values | None: ...

    @abstractmethod
    def objects(self) -> Batch | None: ...

    @abstractmethod
    def lists(self) -> "Cells | None": ...

    @abstractmethod
    def items(self) -> Items:
        """Of what `lists` has given."""

    @abstractmethod
    def is_deeper(self, limit: int) -> bool: ...


def cells_of(batch: Batch, field: str, values: Values) -> Cells:
    if isinstance(values, list):
        return PythonCells(values)
    return _ArrowCells(values, lambda: [row.get(field) for row in batch.rows()])


class PythonCells(Cells):
    def __init__(self, values: list[Any]) -> None:
        kinds = set(map(type, values))
        if not kinds <= PLAIN_TYPES:
            values = [plain(value) for value in values]
            kinds = set(map(type, values))
        if float in kinds:  # NaN is how pandas says "no value", in a column of any type.
            values = [value if value == value else None for value in values]
            kinds = set(map(type, values))
        self.given, self._kinds = values, kinds - {NoneType}
        self.is_nested = bool(kinds & {dict, list})

    def whole(self) -> Values | None:
        return packed(self.given, self._kinds) if self._kinds else None

    def scalars(self) -> Values | None:
        kinds = self._kinds - {dict, list}
        return (
            packed([v if type(v) in kinds else None for v in self.given], kinds) if kinds else None
        )

    def objects(self) -> Batch | None:
        if dict not in self._kinds:
            return None
        return DictBatch([value if type(value) is dict else _NO_FIELDS for value in self.given])

    def lists(self) -> Cells | None:
        if self._kinds == {list}:
            return self
        if list not in self._kinds:
            return None
        return PythonCells([value if type(value) is list else None for value in self.given])

    def items(self) -> Items:
        lists = self.given
        parents = [parent for parent, items in enumerate(lists) if items for _ in items]
        places = [place for items in lists if items for place in range(len(items))]
        items = list(chain.from_iterable(filter(None, lists)))
        kinds = set(map(type, items))
        if not kinds <= PLAIN_TYPES:
            items = [plain(item) for item in items]
        if kinds != {dict}:
            items = [
                item if type(item) is dict else {"list" if type(item) is list else "value": item}
                for item in items
            ]
        positions = pa.array(parents, pa.int64()), pa.array(places, pa.int64())
        return Items(DictBatch(items), *positions, list in kinds)

    def is_deeper(self, limit: int) -> bool:
        return nested.is_deeper(self.given, limit)


class _ArrowCells(Cells):
    """A column that a parser has read. `read` gives the same values in Python's objects."""

    def __init__(self, array: pa.Array, read: Callable[[], list[Any]]) -> None:
        self._array, self._read = array, read
        self._is_empty = array.null_count == len(array)
        self.is_nested = pa.types.is_nested(array.type) and not self._is_empty

    @cached_property
    def given(self) -> list[Any]:  # type: ignore[override]
        return self._read()

    def whole(self) -> Values | None:
        return self.given if self.is_nested else None if self._is_empty else self._array

    def scalars(self) -> Values | None:
        return None

    def objects(self) -> Batch | None:
        if not pa.types.is_struct(self._array.type):
            return None
        return _parsed(self._array, lambda: [value or _NO_FIELDS for value in self.given])

    def lists(self) -> Cells | None:
        return self if pa.types.is_list(self._array.type) else None

    def items(self) -> Items:
        items, parents = self._array.flatten(), pc.list_parent_indices(self._array)
        starts = pc.subtract(self._array.offsets, self._array.offsets[0]).take(parents)
        places = pc.subtract(pa.arange(0, len(items)), starts)
        is_list = pa.types.is_list(items.type)
        holds_lists = is_list and items.null_count < len(items)
        if not pa.types.is_struct(items.type):
            items = pa.StructArray.from_arrays([items], ["list" if is_list else "value"])
        batch = _parsed(items, lambda: PythonCells(self.given).items().batch.rows())
        return Items(batch, parents, places, holds_lists)

    def is_deeper(self, limit: int) -> bool:
        return nested.type_depth(self._array.type) > limit


def _parsed(objects: pa.StructArray, rows: Callable[[], list[Row]]) -> Batch:
    columns = zip(objects.type.names, objects.flatten(), strict=True)
    return ColumnBatch(
        columns, len(objects), lambda some: rows() if some is None else take(rows(), some)
    )
