"""Some rows on their way to a table. Every check reads them through `Batch`, a column at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, repeat
from operator import itemgetter

import pyarrow as pa

from project.rows.values.python import ERROR, FILE, Row, Values, as_list, take, whole

# The rows that are rejected: the reason for each position.
Refusals = dict[int, str]
# Gives the rows at some positions, or all, as their source would have yielded them.
Originals = Callable[[list[int] | None], list[Row]]


class Batch(ABC):
    """A row from a file has its origin in the fields `_file`, `_sheet` and `_dlt_line`."""

    # Whether the source has typed the columns, as Arrow does: a struct is then one value. If not,
    # the values decide the types, objects become columns, and lists become nested tables.
    is_typed = False

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def fields(self) -> list[str]: ...

    @abstractmethod
    def column(self, field: str) -> Values:
        """Null where a row lacks the field."""

    @abstractmethod
    def rows(self) -> list[Row]:
        """For what only whole rows can tell: a model's verdict, a digest, a reject's record."""

    @abstractmethod
    def take(self, positions: list[int]) -> "Batch": ...

    @abstractmethod
    def with_columns(self, columns: Mapping[str, Values]) -> "Batch":
        """Adds or replaces fields. A null adds no field to a row that lacks it."""

    @abstractmethod
    def without_columns(self, fields: Collection[str]) -> "Batch": ...

    def has(self, field: str) -> bool:
        return field in self.fields

    def columns(self, fields: list[str] | None = None) -> Iterator[tuple[str, Values]]:
        """A caller that has asked for the `fields` can spare a second look for them."""
        return ((field, self.column(field)) for field in fields or self.fields)

    def head(self, size: int) -> "Batch":
        return self if size >= len(self) else self.part(slice(size))

    def part(self, rows: slice) -> "Batch":
        return self.take(list(range(len(self))[rows]))

    def rest(self, refused: Collection[int]) -> list[int]:
        return [position for position in range(len(self)) if position not in refused]

    def refusals(self) -> Refusals:
        """The rows that their source has marked as faulty."""
        if not (self.has(FILE) and self.has(ERROR)):
            return {}
        return {at: error for at, error in enumerate(as_list(self.column(ERROR))) if error}

    def detached(self) -> "Batch":
        """The same rows, safe from a dependent resource that changes those it is given."""
        return self

    def as_item(self) -> list[Row] | pa.Table:
        """In a form that dlt knows."""
        return self.rows()


class DictBatch(Batch):
    """Columns are made when they are asked for, since a source may yield one dict at a time."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def fields(self) -> list[str]:
        # Most often the first row has them all, which is quicker to see.
        if self._rows and len(set[str]().union(*self._rows)) == len(self._rows[0]):
            return list(self._rows[0])
        return list(dict.fromkeys(chain.from_iterable(self._rows)))

    def has(self, field: str) -> bool:
        return any(map(dict.__contains__, self._rows, repeat(field)))

    def column(self, field: str) -> Values:
        try:
            return list(map(itemgetter(field), self._rows))
        except KeyError:
            return [row.get(field) for row in self._rows]

    def rows(self) -> list[Row]:
        return self._rows

    def take(self, positions: list[int]) -> Batch:
        return DictBatch(take(self._rows, positions))

    def with_columns(self, columns: Mapping[str, Values]) -> Batch:
        return DictBatch(_overlaid(self._rows, columns)) if columns else self

    def without_columns(self, fields: Collection[str]) -> Batch:
        return DictBatch(_without(self._rows, fields))

    def detached(self) -> Batch:
        return DictBatch([row.copy() if type(row) is dict else row for row in self._rows])

    def extend(self, other: Batch) -> None:
        self._rows += other.rows()


class ColumnBatch(Batch):
    """Arrow arrays, and a list for a column whose values no one Arrow type holds.

    A parser that reads JSON into columns gives `originals` too, since a column does not tell a
    null from a field that is absent. Such a batch loads just as its dicts would.
    """

    def __init__(
        self, columns: Iterable[tuple[str, Values]], size: int, originals: Originals | None = None
    ) -> None:
        self._columns, self._size, self._originals = list(columns), size, originals
        self.is_typed = originals is None
        self._rows: list[Row] | None = None

    @classmethod
    def of(cls, arrow: pa.RecordBatch) -> "ColumnBatch":
        return cls(zip(arrow.schema.names, arrow.columns, strict=True), len(arrow))

    @classmethod
    def of_table(cls, table: pa.Table) -> "ColumnBatch":
        return cls(zip(table.column_names, map(whole, table.columns), strict=True), len(table))

    def __len__(self) -> int:
        return self._size

    @cached_property
    def fields(self) -> list[str]:
        return [field for field, _ in self._columns]

    def column(self, field: str) -> Values:
        return self._columns[self.fields.index(field)][1] if self.has(field) else [None] * len(self)

    def columns(self, fields: list[str] | None = None) -> Iterator[tuple[str, Values]]:
        return iter(self._columns)  # Arrow lets two columns have one name.

    def rows(self) -> list[Row]:
        if self._originals:
            self._rows = self._rows or self._originals(None)
            return self._rows
        columns = [as_list(values) for _, values in self._columns]
        cells = zip(*columns, strict=True) if columns else [()] * len(self)
        return list(map(dict, map(zip, repeat(self.fields), cells)))

    def take(self, positions: list[int]) -> Batch:
        indices = pa.array(positions, pa.int64())
        columns = (
            (field, take(values, positions) if isinstance(values, list) else values.take(indices))
            for field, values in self._columns
        )
        read = self._originals
        return ColumnBatch(
            columns,
            len(positions),
            read and (lambda some: read(positions if some is None else take(positions, some))),
        )

    def part(self, rows: slice) -> Batch:
        if self._originals:
            return super().part(rows)
        sliced = ((field, values[rows]) for field, values in self._columns)
        return ColumnBatch(sliced, len(range(len(self))[rows]))

    def with_columns(self, columns: Mapping[str, Values]) -> Batch:
        def originals(some: list[int] | None) -> list[Row]:
            taken = columns if some is None else {f: take(v, some) for f, v in columns.items()}
            return _overlaid(read(some) if read else [], taken)

        read = self._originals
        return ColumnBatch(
            {**dict(self._columns), **columns}.items(), len(self), read and originals
        )

    def without_columns(self, fields: Collection[str]) -> Batch:
        read = self._originals
        kept = (column for column in self._columns if column[0] not in fields)
        return ColumnBatch(kept, len(self), read and (lambda some: _without(read(some), fields)))

    def as_item(self) -> list[Row] | pa.Table:
        arrays = [values for _, values in self._columns]
        if not self.is_typed or any(isinstance(values, list) for values in arrays):
            return self.rows()
        return pa.table(arrays, self.fields)


def _overlaid(rows: list[Row], columns: Mapping[str, Values]) -> list[Row]:
    rows = list(map(dict, rows))
    for field, values in columns.items():
        for row, value in zip(rows, as_list(values), strict=True):
            if value is not None or field in row:
                row[field] = value
    return rows


def _without(rows: list[Row], fields: Collection[str]) -> list[Row]:
    rows = list(map(dict, rows))
    for field in fields:
        for row in rows:
            row.pop(field, None)
    return rows
