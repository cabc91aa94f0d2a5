"""Reads through dlt's SQL client, which most destinations have."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
from dlt.destinations.sql_client import SqlClientBase
from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from project.runtime.readers.base import BATCH_ROWS, Reader


class SqlClientReader(Reader):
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
        query = self.parse(sql)
        home = exp.to_table(self.qualified("table"), dialect=self.dialect)
        for scope in traverse_scope(query):
            for table in scope.sources.values():
                if isinstance(table, exp.Table) and table.name and not table.db:
                    table.set("db", home.args["db"].copy())
        return query.sql(self.dialect)
