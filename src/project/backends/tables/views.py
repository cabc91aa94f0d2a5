"""Stored tables as DuckDB views."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Protocol

import pyarrow as pa
from duckdb import DuckDBPyConnection

from project.backends.draft import Home
from project.backends.readers.duckdb import DuckDbReader
from project.backends.tables.client import TablesClient
from project.backends.tables.table import StoredTable
from project.sql import identifier


class OfFiles(Home, Protocol):
    """A back end whose tables are files."""

    @property
    def dbt_file(self) -> Path: ...
    def connect(self, file: Path) -> DuckDBPyConnection: ...
    def client(self, dataset: str) -> TablesClient: ...
    def stored_datasets(self) -> list[str]: ...
    def stored_tables(self, dataset: str) -> dict[str, StoredTable]: ...
    def confirm_lock(self) -> None: ...


def mount(
    connection: DuckDBPyConnection, dataset: str, table: StoredTable, kind: str = "view"
) -> None:
    """Make a view of a stored table, or a copy if `kind` is "table"."""
    if table.query:
        connection.execute(f"create schema if not exists {identifier(dataset)}")
        name = identifier(dataset, table.name)
        connection.execute(f"create {kind} if not exists {name} as {table.query}")


class ViewReader(DuckDbReader):
    """Opening a table takes requests, so only those that a query names are opened."""

    def __init__(self, connection: DuckDBPyConnection, schema: str, backend: OfFiles) -> None:
        self.datasets = cache(backend.stored_datasets)
        self.stored: Callable[[str], dict[str, StoredTable]] = cache(backend.stored_tables)
        connection.execute(f"create schema if not exists {identifier(schema)}")
        super().__init__(connection, schema)

    def tables(self) -> list[str]:
        return sorted(name for name, table in self.stored(self.schema).items() if table.query)

    def query(self, sql: str) -> pa.RecordBatchReader:
        text = sql.lower()
        is_listing = "information_schema" in text or text.lstrip().startswith("show")
        for dataset in {self.schema, *(name for name in self.datasets() if name.lower() in text)}:
            for name, table in self.stored(dataset).items():
                if is_listing or name.lower() in text:
                    mount(self.connection, dataset, table)
        return super().query(sql)
