"""Makes a cache's inputs equal the datasets' tables, by comparing row hashes."""

import logging

import duckdb
import pyarrow as pa

from project.backends import home_of
from project.backends.readers.base import Reader
from project.backends.readers.duckdb import limit_memory
from project.environment.context import Context
from project.errors import UsageError
from project.outcome import Outcome, TableCounts
from project.sql import identifier, literal
from project.transform.cache.store import (
    COPIES,
    INPUTS,
    LOADS,
    MIRRORS,
    Store,
    TableName,
)
from project.transform.digest import any_digest, text_digest

ROW_HASH = "_cache_row_hash"
# A longer list would pass some warehouses' limit on a statement's size.
MOST_HASHES_LISTED = 10_000


def populate(context: Context, outcome: Outcome, name: str) -> dict[TableName, str]:
    """Returns the digest of each (dataset, table)."""
    store = Store(context, name)
    outcome.location = str(store.path)
    digests = {}
    names: dict[TableName, list[str]] = {}
    with store.connect() as connection:
        # Closing without a commit, as on an error, leaves the cache as it was.
        connection.begin()
        for dataset in dict.fromkeys(binding.dataset for binding in store.entry.inputs):
            home = home_of(context, dataset)
            with home.lock(), home.reader(dataset) as reader:
                for table, here in store.wanted(dataset, reader).items():
                    logging.getLogger("project").info("%s: copying %s", name, table)
                    copy = Copy(connection, reader, dataset, table)
                    digests[dataset, table], names[dataset, table] = copy.digest, here
                    copied, removed = copy.update()
                    if here != [LOADS]:
                        outcome.tables[here[0]] = TableCounts(read=copied, loaded=copied)
                        gone = f"{here[0]}: {removed} old or deleted rows removed"
                        outcome.notes += [gone] if removed else []
        _present(connection, names, store)
        connection.commit()
    return digests


class Copy:
    """One table's copy. Its comment holds the digests of the columns and of the rows copied."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, reader: Reader, dataset: str, table: str
    ) -> None:
        self.connection = connection
        self.reader = reader
        self.name = f"{dataset}.{table}"
        self.here = identifier(COPIES, self.name)
        self.there = reader.qualified(table)
        columns = reader.columns(table)
        limit_memory(connection, len(columns))
        reader.limit_memory(len(columns))
        self.row_hash = reader.row_hash(columns)
        self.digest = any_digest(reader, table)
        self.select = f"select t.*, {self.row_hash or 0} as {ROW_HASH} from {self.there} as t"

    def update(self) -> tuple[int, int]:
        """Returns the numbers of rows copied and removed."""
        noted = self.connection.execute(
            "select comment from duckdb_tables() where schema_name = ? and table_name = ?",
            [COPIES, self.name],
        ).fetchall()
        shape, digest = noted[0][0].split() if noted else (None, None)
        if digest == self.digest:
            return 0, 0
        rows = self._differing_rows() if self.row_hash and noted else None
        # Some databases show a column's type only in its values, so the rows themselves decide.
        if rows and text_digest([rows.schema]) == shape:
            differing = f"where {ROW_HASH} in (from differing)"
            removed = self._count(f"delete from {self.here} {differing}")
            copied = self._count(f"insert into {self.here} from incoming {differing}", rows)
        else:
            rows = self.reader.query(self.select)
            removed, shape = 0, text_digest([rows.schema])
            copied = self._count(f"create or replace table {self.here} as from incoming", rows)
        self.connection.execute(f"comment on table {self.here} is '{shape} {self.digest}'")
        return copied, removed

    def _differing_rows(self) -> pa.RecordBatchReader:
        """List in `differing` the hashes that one side has more often, and fetch their rows."""
        count = self._count(
            "create or replace temp table differing as select hash from"
            f" (select {ROW_HASH} as hash, -1 as n from {self.here}"
            " union all select *, 1 from incoming) group by hash having sum(n) <> 0",
            self.reader.query(f"select {self.row_hash} from {self.there}"),
        )
        if count > MOST_HASHES_LISTED:
            return self.reader.query(self.select)
        hashes = self.connection.execute("from differing").fetchall()
        listed = ", ".join(str(row_hash) for (row_hash,) in hashes) or "null"
        return self.reader.query(f"{self.select} where {self.row_hash} in ({listed})")

    def _count(self, statement: str, incoming: pa.RecordBatchReader | None = None) -> int:
        """Run a statement in the cache, and return the number of rows that it wrote."""
        if incoming:
            # A bare stream: with a reader, DuckDB has pyarrow read far ahead and apply its filters.
            self.connection.register("incoming", incoming.__arrow_c_stream__())
        return int(self.connection.execute(statement).fetchall()[0][0])


def _present(
    connection: duckdb.DuckDBPyConnection, names: dict[TableName, list[str]], store: Store
) -> None:
    """Make the views that transformations read, and drop what is no input any more."""
    for schema, view, _ in connection.execute(MIRRORS).fetchall():
        connection.execute(f"drop view {identifier(schema, view)}")
    copies = connection.execute(f"show tables from {COPIES}").fetchall()
    for unused in {name for (name,) in copies} - {".".join(origin) for origin in names}:
        connection.execute(f"drop table {identifier(COPIES, unused)}")
    views: dict[TableName, list[str]] = {}
    for (dataset, table), listed in names.items():
        home = home_of(store.context, dataset)
        for name in listed:
            for schema in (INPUTS, home.schema_name(dataset)):
                views.setdefault((schema, name), []).append(f"{dataset}.{table}")
    for (schema, name), origins in views.items():
        if len(origins) > 1 and name != LOADS:
            raise UsageError(
                f"cache '{store.name}' would call both {' and '.join(origins)} '{name}'",
                "Give one another name under `tables`, as in {events: web_events}.",
            )
        selects = (f"select * exclude {ROW_HASH} from {identifier(COPIES, o)}" for o in origins)
        view = identifier(schema, name)
        connection.execute(f"create schema if not exists {identifier(schema)}")
        connection.execute(f"create view {view} as {' union all by name '.join(selects)}")
        connection.execute(f"comment on view {view} is {literal('mirrors ' + origins[0])}")
