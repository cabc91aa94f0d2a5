"""Reads one snapshot of a PostgreSQL database."""

from typing import TYPE_CHECKING

import pyarrow as pa

from project.backends.access.postgres import Session
from project.backends.readers.base import BATCH_ROWS
from project.backends.readers.cursor import CursorReader, Result
from project.errors import RunError, UsageError

if TYPE_CHECKING:
    from psycopg2.extensions import Column

TABLES = """
    select relname from pg_class c join pg_namespace n on n.oid = relnamespace
    where nspname = %s and relkind in ('r', 'p', 'v', 'm', 'f')
    and has_any_column_privilege(c.oid, 'select')
"""


class PostgresReader(CursorReader):
    def __init__(self, connection: Session, schema: str) -> None:
        from psycopg2.extras import register_default_json, register_default_jsonb

        super().__init__(schema, "postgres")
        self.connection = connection
        self.queries = 0
        connection.set_session("repeatable read", readonly=True)
        register_default_json(connection, loads=str)
        register_default_jsonb(connection, loads=str)
        connection.cursor().execute("set timezone = 'UTC'")
        self.look_in(schema)

    def look_in(self, *schemas: str) -> None:
        """For bare names, in turn. The first one's tables are those that it lists."""
        self.schema, path = schemas[0], ", ".join([*map(self.quote, schemas), "public"])
        self.connection.cursor().execute("select set_config('search_path', %s, false)", [path])

    def tables(self) -> list[str]:
        """`information_schema` leaves out materialized views."""
        cursor = self.connection.cursor()
        cursor.execute(TABLES, [self.schema])
        return sorted(name for (name,) in cursor)

    def execute(self, sql: str) -> Result:
        self.queries += 1
        cursor = self.connection.cursor(f"query_{self.queries}")  # Named, so rows are streamed.
        try:
            cursor.execute(sql)
            rows = cursor.fetchmany(BATCH_ROWS)
        except self.connection.Error as error:
            kind = UsageError if isinstance(error, self.connection.ProgrammingError) else RunError
            raise kind(error.diag.message_primary or str(error), error.diag.message_hint) from None
        columns = [(column.name, self._type_name(column)) for column in cursor.description]
        return Result(columns, rows, cursor.fetchmany)

    def _type_name(self, column: "Column") -> str:
        cursor = self.connection.cursor()
        cursor.execute("select format_type(%s, null)", [column.type_code])
        (name,) = cursor.fetchone()
        is_sized = name == "numeric" and 0 < (column.precision or 0) <= 38
        return f"numeric({column.precision}, {column.scale})" if is_sized else name

    def row_hash(self, columns: pa.Schema) -> str:
        return f"hashtextextended(row({', '.join(map(self.quote, columns.names))})::text, 0)"
