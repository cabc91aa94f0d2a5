"""Reads a database whose driver gives Python rows, as Arrow with the types that it declares."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import sqlglot
from sqlglot import exp

from project import duck
from project.backends.readers.base import BATCH_ROWS, Reader
from project.errors import RunError
from project.rows.values.numerals import fits_double

Rows = Sequence[Sequence[object]]


class Result(NamedTuple):
    # Each one's name and SQL type.
    columns: list[tuple[str, str]]
    first: Rows
    fetch: Callable[[int], Rows]


class CursorReader(Reader):
    @abstractmethod
    def execute(self, sql: str) -> Result:
        """Run `sql`, and fetch its first batch of rows."""

    def tables(self) -> list[str]:
        schema = exp.Literal.string(self.schema).sql(self.dialect)
        sql = f"select table_name from information_schema.tables where table_schema = {schema}"
        return sorted(self.query(sql).read_all()[0].to_pylist())

    def query(self, sql: str) -> pa.RecordBatchReader:
        self.parse(sql)
        result = self.execute(sql.rstrip().rstrip(";"))
        types = [self._type(kind, result.first, at) for at, (_, kind) in enumerate(result.columns)]
        schema = pa.schema(zip([name for name, _ in result.columns], types, strict=True))
        return pa.RecordBatchReader.from_batches(schema, _batches(result, schema))

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Not through Arrow, which imports pandas to convert Python's values."""
        result = self.execute(sql)
        rest = chain.from_iterable(iter(lambda: list(result.fetch(BATCH_ROWS)), []))
        return [tuple(row) for row in chain(result.first, rest)]

    def _type(self, kind: str, first: Rows, at: int) -> pa.DataType:
        if kind.startswith("numeric") and any(_is_special(row[at]) for row in first):
            return pa.float64()
        if kind == "numeric":
            return _decimal_type([row[at] for row in first])
        return _arrow_type(kind, self.dialect)


def _batches(result: Result, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    rows = result.first
    while rows:
        columns = map(_array, zip(*rows, strict=True), schema)
        yield pa.record_batch(list(columns), schema=schema)
        rows = result.fetch(BATCH_ROWS)


def _array(values: Sequence[object], field: pa.Field) -> pa.Array:
    if field.type == pa.string():
        values = [value if value is None else str(value) for value in values]
    try:
        if field.type == pa.float64():
            values = [_exact(value) if isinstance(value, Decimal) else value for value in values]
        return pa.array(values, field.type)
    except (ValueError, TypeError):
        raise RunError(
            f"column '{field.name}' has values that no one type holds, such as NaN among decimals",
            f"Select it as text, or as a float: cast({field.name} as varchar)",
        ) from None


def _is_special(value: object) -> bool:
    """PostgreSQL's `numeric` may be NaN or infinite, which in Arrow only a float can."""
    return isinstance(value, Decimal) and not value.is_finite()


def _exact(value: Decimal) -> float:
    if value.is_finite() and not fits_double(value):
        raise ValueError(value)
    return float(value)


@cache
def _arrow_type(name: str, dialect: str) -> pa.DataType:
    """DuckDB knows most types; the rest are read as text."""
    with suppress(duckdb.Error, sqlglot.errors.SqlglotError), duck.scratch() as connection:
        kind = exp.DataType.build(name, dialect=dialect)
        if kind.is_type("timestamptz"):
            return pa.timestamp("us", "UTC")
        return connection.sql(f"select null::{kind.sql('duckdb')}").to_arrow_table().schema[0].type
    return pa.string()


def _decimal_type(values: list[object]) -> pa.DataType:
    """PostgreSQL's bare `numeric` declares no scale. Rows not yet seen get room for 20 places."""
    seen = pa.array(values).type if values else pa.null()
    scale = max(getattr(seen, "scale", 0), 0 if 0 < len(values) < BATCH_ROWS else 20)
    whole = getattr(seen, "precision", 0) - getattr(seen, "scale", 0)
    return pa.decimal128(38, scale) if whole + scale <= 38 else pa.decimal256(76, scale)
