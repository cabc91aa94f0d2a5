"""What every reader does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlglot
from sqlglot import exp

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

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """The whole of a small result."""
        return python_rows(self.query(sql).read_all())

    def find(self, table: str) -> str | None:
        """The table's name as it is stored, in whatever letter case it is asked for."""
        return {name.casefold(): name for name in self.tables()}.get(table.casefold())

    def columns(self, table: str) -> pa.Schema:
        return self.query(f"select * from {self.qualified(table)} limit 0").read_all().schema

    def count(self, table: str) -> int:
        return self.query(f"select count(*) from {self.qualified(table)}").read_all()[0][0].as_py()

    def parse(self, sql: str) -> exp.Query | exp.Values:
        """Refuses all but one statement that only reads."""
        try:
            statements = [each for each in sqlglot.parse(sql, read=self.dialect) if each]
        except sqlglot.errors.SqlglotError as error:
            raise UsageError(f"the query cannot be read: {str(error).splitlines()[0]}") from None
        query = statements[0] if len(statements) == 1 else None
        if not isinstance(query, exp.Query | exp.Values) or query.find(*WRITES):
            raise refusal()
        return query

    def quote(self, identifier: str) -> str:
        return exp.to_identifier(identifier, quoted=True).sql(self.dialect)

    def qualified(self, table: str) -> str:
        return f"{self.quote(self.schema)}.{self.quote(table)}"

    def find_files_in(self, folders: Iterable[Path]) -> None:  # noqa: B027
        """Where to look for the files that dbt's views name by a relative path."""

    def limit_memory(self, columns: int) -> None:  # noqa: B027
        """Before a table of that many columns is read whole, if the database runs in here."""

    def records(self) -> "Reader":
        """A reader of this dataset that sees dlt's own tables, such as `_dlt_loads`."""
        return self

    def views(self) -> dict[str, str]:
        """The definitions of this dataset's views."""
        schema = exp.Literal.string(self.schema.lower()).sql(self.dialect)
        found = "select table_name, view_definition from information_schema.views"
        with suppress(Exception):  # Not every database has that, and each has its own errors.
            return dict(self.rows(f"{found} where lower(table_schema) = {schema}"))
        return {}

    def functions(self) -> dict[str, str | None]:
        """Those that users have defined, in any schema, each as the SQL that it runs if it can."""
        return {}

    def stamp(self, table: str) -> str | None:
        """Metadata that changes whenever the table does, for databases that bill a scan."""
        return None

    def row_hash(self, columns: pa.Schema) -> str | None:
        """SQL for a 64-bit hash of a row, where the database has one."""
        return None


# The reader of a schema, by its name in the database.
Readers = Callable[[str], Reader]


def never_empty(rows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """The batches, or one with no rows, which still tells the columns."""
    yield next(iter(rows), pa.RecordBatch.from_pylist([], rows.schema))
    yield from rows


def python_rows(rows: pa.Table | pa.RecordBatch) -> list[tuple[Any, ...]]:
    columns = []
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        try:
            columns.append(column.to_pylist())
        except OverflowError:
            raise RunError(
                f"column '{name}' has a date outside the years 1 to 9999, which Python cannot hold",
                f"Select it as text: cast({name} as varchar)",
            ) from None
    return list(zip(*columns, strict=True))
