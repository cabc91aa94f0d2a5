"""Reads through dlt's SQL client, which most destinations have."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from dlt.common.destination.dataset import DBApiCursor
from dlt.common.exceptions import TerminalValueError
from dlt.common.libs.pyarrow import convert_array_to_arrow, get_py_arrow_datatype
from dlt.destinations.job_client_impl import SqlJobClientBase
from dlt.destinations.sql_client import DBApiCursorImpl
from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from project.backends.readers.aside import set_aside
from project.backends.readers.base import BATCH_ROWS, Reader
from project.environment.patches.sql_clients import SqlClient
from project.errors import UsageError

Types = dict[str, pa.DataType]


class SqlClientReader(Reader):
    def __init__(self, job_client: SqlJobClientBase) -> None:
        client: SqlClient = job_client.sql_client
        super().__init__(client.dataset_name, client.capabilities.sqlglot_dialect or "")
        self.client, self._job_client = client, job_client

    def qualified(self, table: str) -> str:
        return self.client.make_qualified_table_name(table)

    def tables(self) -> list[str]:
        schema = self.client.make_qualified_table_name_path(None, quote=False)[-1]
        found = self.client.execute_sql(
            "select table_name from information_schema.tables where table_schema = "
            + exp.Literal.string(schema).sql(self.dialect)
        )
        return sorted(row[0] for row in found or [])

    def execute(self, sql: str) -> AbstractContextManager[DBApiCursor]:
        return self.client.execute_query(sql)

    def query(self, sql: str) -> pa.RecordBatchReader:
        batches = self._batches(sql)
        first = next(batches)
        rest = (table.cast(first.schema) for table in batches)
        return pa.RecordBatchReader.from_batches(
            first.schema, (batch for table in chain([first], rest) for batch in table.to_batches())
        )

    def _batches(self, sql: str) -> Iterator[pa.Table]:
        """At least one table; all fit the first one's types."""
        query = self.parse(sql)
        tables = self._qualify(query)
        with self.execute(query.sql(self.dialect)) as cursor:
            names = list(cursor.columns_schema)
            gives_arrow = type(cursor).iter_arrow is not DBApiCursorImpl.iter_arrow
            if gives_arrow:
                rest = cursor.iter_arrow(BATCH_ROWS)
                if (first := next(rest, None)) is not None:
                    yield from chain([first], rest)
                    return
            pages = iter([]) if gives_arrow else cursor.iter_fetch(BATCH_ROWS)
            head = list(islice(pages, 2))
            declared = self._declared(query, tables)
            typed = (self._typed(rows, names, declared) for rows in chain(head or [[]], pages))
            is_settled = len(head) < 2 or all(name.lower() in declared for name in names)
            yield from typed if is_settled else _of_one_type(typed)

    def _qualify(self, query: exp.Query | exp.Values) -> set[str | None]:
        """Put bare table names into this dataset. Returns the tables read, None for a foreign."""
        home = exp.to_table(self.qualified("table"), dialect=self.dialect).args["db"]
        read: set[str | None] = set()
        for scope in traverse_scope(query):
            for table in scope.sources.values():
                if isinstance(table, exp.Table):
                    if table.name and not table.db:
                        table.set("db", home.copy())
                    read.add(table.name if table.db == home.name else None)
        return read

    def _declared(self, query: exp.Query | exp.Values, tables: set[str | None]) -> Types:
        """The types of the tables' columns, by those names that can mean nothing else here."""
        if None in tables or query.find(exp.SetOperation):
            return {}
        found: dict[str, set[pa.DataType]] = {}
        for table in filter(None, tables):
            with suppress(TerminalValueError):  # A type that dlt lacks; the values must tell.
                for name, column in self._job_client.get_storage_table(table)[1].items():
                    if column["data_type"] != "decimal":  # dlt takes BIGINT for 32 bits.
                        column.pop("precision", None)
                    kind = get_py_arrow_datatype(column, self.client.capabilities, "UTC")
                    found.setdefault(name.lower(), set()).add(kind)
        made = [alias.alias for alias in query.find_all(exp.Alias)]
        made += [name.name for alias in query.find_all(exp.TableAlias) for name in alias.columns]
        for name in made:
            found.pop(name.lower(), None)
        return {name: kinds.pop() for name, kinds in found.items() if len(kinds) == 1}

    def _typed(
        self, rows: Sequence[Sequence[object]], names: list[str], declared: Types
    ) -> pa.Table:
        columns = list(zip(*rows, strict=True)) or [()] * len(names)
        if len(columns) > len(names):
            raise UsageError("two columns of the query have one name", "Rename one with `as`.")
        arrays = []
        for name, values in zip(names, columns, strict=True):
            if (kind := declared.get(name.lower())) is not None:
                with suppress(ValueError, TypeError, ArithmeticError):  # SQLite takes anything.
                    arrays.append(pa.array(_parsed(values, kind), kind))
                    continue
            caps = self.client.capabilities
            arrays.append(convert_array_to_arrow(values, caps, {"name": name}, "UTC", True))
        return pa.table(arrays, names)


def _parsed(values: Sequence[object], kind: pa.DataType) -> Sequence[object]:
    """SQLite gives moments as text, decimals as floats and truth as 0 or 1; MySQL gives a time
    of day as a duration."""
    parse: dict[type, Callable[[Any], object]] = {}
    if pa.types.is_temporal(kind):
        moment = time if pa.types.is_time(kind) else date if pa.types.is_date(kind) else datetime
        parse = {str: moment.fromisoformat, timedelta: _time_of_day}
    elif pa.types.is_decimal(kind):
        parse = dict.fromkeys((float, str), lambda value: Decimal(str(value)))
    elif pa.types.is_boolean(kind):
        parse = {int: bool}
    return [parse[type(v)](v) if type(v) in parse else v for v in values] if parse else values


def _time_of_day(since_midnight: timedelta) -> time:
    return time.fromisoformat(
        ("0" if since_midnight.seconds < 36_000 else "") + str(since_midnight)
    )


def _of_one_type(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Where values alone tell a type, the last row may be the one that does."""
    schemas = []

    def noted() -> Iterator[pa.RecordBatch]:
        for table in tables:
            schemas.append(table.schema)
            yield from table.to_batches()

    batches = set_aside(noted())
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    return (pa.table(batch).cast(schema) for batch in batches)
