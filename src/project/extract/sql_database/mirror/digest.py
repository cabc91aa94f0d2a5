"""A table's count of rows, and a sum over its keys and cursor values.

The source computes it, so no key travels. If it has changed by just what a load brings, no row
was deleted and none came late. If not, both sides sum again by bucket, and only the keys in the
buckets that differ are compared. Where the two compute a value differently, that costs a wider
comparison, and nothing else.

A value counts as a number: an integer as itself, a time as the ticks since 1970, and anything else
as the first seven digits of its text's SHA-256. MySQL 9.6 has no MD5.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from project.extract.sql_database.reading.attached import Attached
from project.extract.sql_database.reading.table import SourceTable
from project.extract.sql_database.reading.types import Expression, Type
from project.rows.values.items import batches

PRIME = 2**31 - 1
SPREAD = 48271
BUCKETS = 2**15
TYPES: dict[str, Type] = {"bigint": sa.Integer(), "timestamp": sa.DateTime(), "date": sa.Date()}
# Each bucket that has rows: its number, their count and their sum.
Buckets: TypeAlias = set[tuple[int, ...]]


class Digest(NamedTuple):
    rows: int
    total: int


class Summand(NamedTuple):
    """What a row adds to the sum, and the bucket of its key."""

    value: Expression
    bucket: Expression

    def is_in(self, buckets: Collection[int]) -> Expression:
        # As parameters, these may be more than a database takes.
        listed: Expression = sa.literal_column(f"({', '.join(map(str, buckets)) or 'null'})")
        return self.bucket.bool_op("in")(listed)


def of_source(table: SourceTable, summand: Summand) -> Digest:
    rows, total = table.first(sa.func.count(), _sum(summand.value))
    return Digest(rows, total or 0)


def buckets_of_source(table: SourceTable, summand: Summand) -> Buckets:
    parts = sa.select(summand.bucket.label("bucket"), summand.value.label("part"))
    rows = table.narrowed(parts.select_from(table.rows)).subquery()
    columns = [rows.c.bucket, sa.func.count().label("size"), _sum(rows.c.part).label("total")]
    pages = table.pages(sa.select(*columns).group_by(rows.c.bucket), columns)
    return {
        tuple(row.values()) for page in pages for batch in batches(page) for row in batch.rows()
    }


def in_source(table: SourceTable, key: Sequence[str], cursor: str) -> Summand | None:
    """None if the database cannot tell."""
    numbers = [table.database.number(table.rows.c[name]) for name in [*key, cursor]]
    known = [number for number in numbers if number is not None]
    return _summand(known, len(key)) if len(known) == len(numbers) else None


def in_duckdb(columns: Sequence[tuple[str, str]], keys: int, tick: int) -> Summand:
    """`columns` are the key's and then the cursor, with dlt's types."""
    numbers = []
    for name, kind in columns:
        number = Attached.number_of(sa.column(name, TYPES.get(kind, sa.Text())))
        is_coarse = kind in ("timestamp", "date") and tick > 1
        numbers.append((number + tick // 2).op("//", precedence=100)(tick) if is_coarse else number)
    return _summand(numbers, keys)


def for_duckdb(value: Expression) -> str:
    return str(value.compile(dialect=sqlite.dialect(), compile_kwargs={"literal_binds": True}))


def _sum(part: Expression) -> Expression:
    """PostgreSQL's own is a numeric, which would arrive as a double, and lose its last digits."""
    return sa.cast(sa.func.sum(part), sa.BigInteger)


def _summand(numbers: list[Expression], keys: int) -> Summand:
    """Not linear in the key, or rows 1 and 4 could stand in for 2 and 3. It fits 64 bits."""
    parts = [sa.func.coalesce(number, 0, type_=sa.BigInteger) % PRIME for number in numbers]
    key: Expression = sa.literal(1, sa.BigInteger)
    for part in parts[: keys or 1]:
        key = ((key + part) * SPREAD) % PRIME
    return Summand((key * sum(parts[keys or 1 :], key)) % PRIME, key % BUCKETS)
