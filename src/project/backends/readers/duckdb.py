"""Reads through a DuckDB connection."""

from collections.abc import Iterable
from functools import cache, cached_property, partial
from pathlib import Path

import duckdb
import pyarrow as pa

from project.backends.readers.base import BATCH_ROWS, Reader, Readers, python_rows, refusal
from project.errors import RunError, UsageError
from project.sql import literal


class DuckDbReader(Reader):
    """Reads `schema` in the connection's current database, which should be attached read-only.

    Its statements have no parameters, for which DuckDB would import pandas.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, schema: str) -> None:
        super().__init__(schema, "duckdb")
        self._connection = connection
        connection.execute("set TimeZone = 'UTC'; set python_enable_replacements = false")

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """In the dataset's schema, which a listing of the tables does without."""
        self._enter_schema()
        return self._connection

    def _enter_schema(self) -> None:
        if self.tables():
            self._connection.execute(f"set search_path = {literal(self.quote(self.schema))}")

    def find_files_in(self, folders: Iterable[Path]) -> None:
        self._connection.execute(f"set file_search_path = {literal(','.join(map(str, folders)))}")

    def limit_memory(self, columns: int) -> None:
        limit_memory(self.connection, columns)

    def tables(self) -> list[str]:
        found = self._connection.execute(
            "select table_name from information_schema.tables"
            f" where table_catalog = current_database() and table_schema = {literal(self.schema)}"
            " order by 1"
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

    def functions(self) -> dict[str, str | None]:
        found = self._connection.execute(
            "select lower(function_name), string_agg('select ' || body, ';' order by body)"
            " from (select *, macro_definition as body from duckdb_functions())"
            " where not internal and function_type = 'macro' group by all"
        )
        return dict(found.fetchall())

    def row_hash(self, columns: pa.Schema) -> str:
        # DuckDB hashes [] like NULL and -0.01 like 0, unless it gets them as text.
        parts = [
            f"cast({self.quote(column.name)} as varchar)"
            if pa.types.is_nested(column.type) or pa.types.is_decimal(column.type)
            else self.quote(column.name)
            for column in columns
        ]
        return f"hash({', '.join(parts)})"


def view_definitions(reader: Reader) -> dict[str, str]:
    found = reader.query(
        "select view_name, sql from duckdb_views()"
        f" where database_name = current_database() and schema_name = {literal(reader.schema)}"
    ).read_all()
    return dict(python_rows(found))


def readers_on(connection: duckdb.DuckDBPyConnection) -> Readers:
    return cache(partial(DuckDbReader, connection))


def rows_digest(connection: duckdb.DuckDBPyConnection, query: str) -> str:
    rows = connection.sql(f"from ({query}) as model")
    total = rows.query("each_row", "select count(*), sum(hash(each_row::varchar)) from each_row")
    return str([rows.columns, rows.types, total.fetchall()])


def limit_memory(connection: duckdb.DuckDBPyConnection, columns: int) -> None:
    """By default DuckDB keeps whatever it has read, until most of the machine's memory is full."""
    connection.execute(f"set memory_limit = '{256 + 8 * columns}MB'; set threads = 2")
