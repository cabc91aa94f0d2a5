"""Read-only SQL on one dataset: dlt's tables and dbt's models alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import sqlglot
from dlt.destinations.sql_client import SqlClientBase
from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from project.errors import RunError, UsageError

BATCH_ROWS = 16_384
WRITES = (exp.DML, exp.DDL, exp.Into, exp.Lock)


def refusal() -> UsageError:
    return UsageError(
        "a query must be one statement that only reads",
        "To change data, use a pipeline or a transformation.",
    )


class Reader(ABC):
    def __init__(self, schema: str, dialect: str) -> None:
        self.schema = schema
        self.dialect = dialect

    @abstractmethod
    def tables(self) -> list[str]:
        """Tables and views by name; none if the dataset is not there yet."""

    @abstractmethod
    def query(self, sql: str) -> pa.RecordBatchReader:
        """Run one reading statement, in which bare table names mean this dataset."""

    def quote(self, identifier: str) -> str:
        return exp.to_identifier(identifier, quoted=True).sql(self.dialect)

    def qualified(self, table: str) -> str:
        return f"{self.quote(self.schema)}.{self.quote(table)}"

    def find_files_in(self, folders: Iterable[Path]) -> None:  # noqa: B027
        """Where to look for the files that dbt's views name by a relative path."""

    def stamp(self, table: str) -> str | None:
        """Metadata that changes whenever the table does, for databases that bill a scan."""
        return None

    def row_hash(self, columns: pa.Schema) -> str | None:
        """SQL for a 64-bit hash of a row, where the database has one."""
        if self.dialect != "duckdb":
            return None
        # DuckDB hashes [] like NULL and -0.01 like 0, unless it gets them as text.
        parts = [
            f"cast({self.quote(column.name)} as varchar)"
            if pa.types.is_nested(column.type) or pa.types.is_decimal(column.type)
            else self.quote(column.name)
            for column in columns
        ]
        return f"hash({', '.join(parts)})"


class DuckDbReader(Reader):
    """Reads `schema` in the connection's current database, which should be attached read-only."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, schema: str) -> None:
        super().__init__(schema, "duckdb")
        self.connection = connection
        connection.execute("set TimeZone = 'UTC'; set python_enable_replacements = false")
        if self.tables():
            connection.execute("set search_path = ?", [self.quote(schema)])

    def find_files_in(self, folders: Iterable[Path]) -> None:
        self.connection.execute("set file_search_path = ?", [",".join(map(str, folders))])

    def tables(self) -> list[str]:
        found = self.connection.execute(
            "select table_name from information_schema.tables"
            " where table_catalog = current_database() and table_schema = ? order by 1",
            [self.schema],
        )
        return [name for (name,) in found.fetchall()]

    def query(self, sql: str) -> pa.RecordBatchReader:
        try:
            statements = self.connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise refusal()
            return self.connection.execute(sql).to_arrow_reader(BATCH_ROWS)
        except duckdb.ProgrammingError as error:
            raise UsageError(str(error)) from None
        except duckdb.Error as error:
            raise RunError(str(error)) from None


class SqlClientReader(Reader):
    """Reads through dlt's SQL client, which most destinations have."""

    def __init__(self, client: SqlClientBase[Any]) -> None:
        super().__init__(client.dataset_name, client.capabilities.sqlglot_dialect or "")
        self.client = client

    def qualified(self, table: str) -> str:
        return self.client.make_qualified_table_name(table)

    def tables(self) -> list[str]:
        schema = self.client.make_qualified_table_name_path(None, quote=False)[-1]
        found = self.client.execute_sql(
            "select table_name from information_schema.tables where table_schema = "
            + exp.Literal.string(schema).sql(self.dialect)
        )
        return sorted(row[0] for row in found or [])

    def query(self, sql: str) -> pa.RecordBatchReader:
        batches = self._batches(self._qualify(sql))
        first = next(batches)
        rest = (table.cast(first.schema) for table in batches)
        return pa.RecordBatchReader.from_batches(
            first.schema, (batch for table in chain([first], rest) for batch in table.to_batches())
        )

    def _batches(self, sql: str) -> Iterator[pa.Table]:
        with self.client.execute_query(sql) as cursor:
            names = list(cursor.columns_schema)
            tables = cursor.iter_arrow(BATCH_ROWS)
            first = next(tables, None)
            yield pa.table({name: pa.nulls(0) for name in names}) if first is None else first
            yield from tables

    def _qualify(self, sql: str) -> str:
        try:
            statements = [each for each in sqlglot.parse(sql, read=self.dialect) if each]
        except sqlglot.errors.SqlglotError as error:
            raise UsageError(f"the query cannot be read: {error}") from None
        query = statements[0] if len(statements) == 1 else None
        if not isinstance(query, exp.Query) or query.find(*WRITES):
            raise refusal()
        home = exp.to_table(self.qualified("table"), dialect=self.dialect)
        for scope in traverse_scope(query):
            for table in scope.sources.values():
                if isinstance(table, exp.Table) and table.name and not table.db:
                    table.set("db", home.args["db"].copy())
        return query.sql(self.dialect)
