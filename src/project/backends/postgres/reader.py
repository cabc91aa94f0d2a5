"""Reads one snapshot of a PostgreSQL database."""

from typing import TYPE_CHECKING
from uuid import uuid4

import pyarrow as pa

from project.backends.access.postgres import Session
from project.backends.postgres import session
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
# But for those of drafts. An immutable one reads no table, so only an edit changes its result.
FUNCTIONS = """
    select lower(proname),
        case when every(body is not null) then string_agg(body, ';' order by body) end
    from (
        select proname, case
            when provolatile = 'i' then format('select %L', md5(pg_get_functiondef(p.oid)))
            when lanname = 'sql' then nullif(prosrc, '') end as body
        from pg_proc p join pg_language l on l.oid = prolang
        where pronamespace::regnamespace::text !~ '^(pg_|_project_|information_schema$)'
        and lanname not in ('c', 'internal')
    ) f group by 1
"""


class PostgresReader(CursorReader):
    def __init__(self, connection: Session, schema: str) -> None:
        from psycopg2.extras import register_default_json, register_default_jsonb

        super().__init__(schema, "postgres")
        self.connection = connection
        register_default_json(connection, loads=str)
        register_default_jsonb(connection, loads=str)
        self.begin()

    def begin(self) -> None:
        self.connection.set_session("repeatable read", readonly=True)
        self.look_in_schema()

    def look_in_schema(self) -> None:
        self.connection.cursor().execute(
            f"set local timezone = 'UTC'; set local search_path = {self.quote(self.schema)}, public"
        )

    def tables(self) -> list[str]:
        """`information_schema` leaves out materialized views."""
        cursor = self.connection.cursor()
        cursor.execute(TABLES, [self.schema])
        return sorted(name for (name,) in cursor)

    def functions(self) -> dict[str, str | None]:
        cursor = self.connection.cursor()
        cursor.execute(FUNCTIONS)
        return dict(cursor.fetchall())

    def execute(self, sql: str) -> Result:
        cursor = self.connection.cursor(uuid4().hex)  # Named, so rows are streamed.
        try:
            cursor.execute(self.prepared(sql))
            rows = cursor.fetchmany(BATCH_ROWS)
        except self.connection.Error as error:
            kind = UsageError if isinstance(error, self.connection.ProgrammingError) else RunError
            raise kind(error.diag.message_primary or str(error), error.diag.message_hint) from None
        columns = [(column.name, self._type_name(column)) for column in cursor.description]
        return Result(columns, rows, cursor.fetchmany)

    def prepared(self, sql: str) -> str:
        return sql

    def _type_name(self, column: "Column") -> str:
        cursor = self.connection.cursor()
        cursor.execute("select format_type(%s, null)", [column.type_code])
        (name,) = cursor.fetchone()
        is_sized = name == "numeric" and 0 < (column.precision or 0) <= 38
        return f"numeric({column.precision}, {column.scale})" if is_sized else name

    def row_hash(self, columns: pa.Schema) -> str:
        return f"hashtextextended(row({', '.join(map(self.quote, columns.names))})::text, 0)"


class DraftReader(PostgresReader):
    """Those of one draft share a transaction, since only one can have its schemas swapped."""

    def __init__(self, draft: session.Session, schema: str) -> None:
        self.draft = draft
        super().__init__(draft.cursor.connection, schema)

    def begin(self) -> None:
        self.draft.begin()

    def prepared(self, sql: str) -> str:
        """A trial run fills the twins that the query reads."""
        cursor, trial = self.draft.cursor, "explain (analyze, timing off) "
        self.look_in_schema()
        self.draft.begin()  # It completes the search path.
        return self.draft.run(trial + sql, cursor, cursor.execute).removeprefix(trial)
