"""Takes the tables and rows that it is given out of a dataset, and nothing else."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar, cast

import dlt
from dlt.common.destination import AnyDestination
from dlt.common.utils import chunks
from dlt.destinations.exceptions import DatabaseException
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.backends.commit.deletes import FEW_VALUES, marks
from project.backends.draft import Home, Relation
from project.backends.readers.base import Reader
from project.environment.patches.sql_clients import SqlClient

# Their `drop schema` refuses one that holds anything. MySQL's and Snowflake's take it all.
CAREFUL_DIALECTS = ("athena", "bigquery", "databricks", "duckdb", "postgres", "redshift", "tsql")
# A database comes with these.
GIVEN_SCHEMAS = ("dbo", "default", "main", "public")


class Rows(NamedTuple):
    """Those of a table that have one of the values in a column."""

    table: str
    column: str
    values: list[str]


@dataclass
class Removal:
    # Tables and views, each before those that it reads.
    tables: list[str] = field(default_factory=list)
    views: Collection[str] = ()
    rows: list[Rows] = field(default_factory=list)
    # The loads that wrote those rows.
    loads: list[str] = field(default_factory=list)
    # Models that may go too, in any schema, where a view cannot outlive its table.
    models: Collection[Relation] = ()


class Store(Home, Protocol):
    def destination(self) -> AnyDestination: ...


S = TypeVar("S", bound=Store)


class Remover(Generic[S]):
    """For a SQL destination. `schema` is the dataset's name there."""

    def __init__(self, backend: S, schema: str) -> None:
        self.backend, self.schema = backend, schema

    def names(self, reader: Reader) -> list[str]:
        """What the dataset holds."""
        return reader.tables()

    def views(self, reader: Reader) -> Collection[str]:
        return reader.views()

    def staging(self) -> str | None:
        """The schema in which dlt keeps copies of the rows that it merges."""
        return self._client().staging_dataset_name

    def views_that_follow(self, removal: Removal) -> list[str]:
        """The models in other schemas that must go too. Raises if another's view would have to."""
        return []

    def apply(self, removal: Removal) -> None:
        with self._changing() as sql:
            self._drop(sql, removal)
            for table, column, values in removal.rows:
                name, key = sql.make_qualified_table_name(table), sql.escape_column_name(column)
                for some in chunks(values, FEW_VALUES):
                    sql.execute_sql(f"DELETE FROM {name} WHERE {key} IN ({marks(some)})", *some)

    def drop_if_empty(self) -> None:
        """Called once no table is left. A function or a sequence still keeps the schema."""
        if self.schema.lower() not in GIVEN_SCHEMAS:
            with self._client() as sql, suppress(DatabaseException):
                self._drop_schema(sql)

    def _drop_schema(self, sql: SqlClient) -> None:
        if sql.capabilities.sqlglot_dialect in CAREFUL_DIALECTS:
            sql.execute_sql(f"DROP SCHEMA {sql.fully_qualified_dataset_name()}")

    def _drop(self, sql: SqlClient, removal: Removal) -> None:
        for name in removal.tables:
            quoted = sql.make_qualified_table_name(name)
            try:
                if name in removal.views:
                    sql.execute_sql(f"DROP VIEW {quoted}")
                else:
                    sql.drop_tables(name)
            except DatabaseException as error:
                try:  # Databases list these now as tables, now as views.
                    sql.execute_sql(f"DROP MATERIALIZED VIEW {quoted}")
                except DatabaseException:
                    raise error from None

    @contextmanager
    def _changing(self) -> Iterator[SqlClient]:
        with self.backend.declared.active(), self._client() as sql:
            is_atomic = sql.capabilities.supports_ddl_transactions
            with sql.begin_transaction() if is_atomic else nullcontext():
                yield sql

    def _client(self) -> SqlClient:
        with self.backend.declared.active():
            found = dlt.dataset(self.backend.destination(), self.schema).destination_client
            return cast(SqlJobClientBase, found).sql_client
