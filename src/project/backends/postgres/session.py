"""Runs statements in a draft, in a transaction that has the schemas swapped.

After each one, the server's locks tell what it used. If that is an empty twin, or a schema that the
draft lacks, the statement is undone, the draft gets what was missing, and it runs again.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from project.backends.postgres import catalog, statements
from project.backends.postgres.catalog import Cursor, rows
from project.backends.postgres.dependents import DRAFTS
from project.backends.postgres.shadow import IN_PLACE, LISTINGS, WORD, Shadow
from project.backends.postgres.statements import bare
from project.errors import RunError
from project.sql import identifier

if TYPE_CHECKING:
    import psycopg2

NO_TRANSACTION, COMMITS_INSIDE, UNFILLED, NOT_POPULATED = "25001", "2D000", "DRAFT", "55000"
UNDEFINED = ("42883", "42704", "42P01")
# The server's names for the commands whose every change shows in a lock.
SHOWN_BY_LOCKS = re.compile(
    "SELECT|INSERT|UPDATE|DELETE|MERGE|EXPLAIN|BEGIN|SET|ANALYZE|CREATE (VIEW|INDEX)"
    "|(ALTER|DROP) (TABLE|VIEW)"
)
RELATION_WORDS = ("table", "view", "materialized")
NAME = re.compile(WORD)
CASCADE = re.compile(r"\bcascade\b", re.IGNORECASE)
# The schema of the first of some names that is a relation's, and of the others that have a schema.
TARGETS = """
    select distinct nspname from (
        select nspname::text, cardinality(parse_ident(name)) > 1 or at = min(at) over () as counts
        from unnest(%s::text[]) with ordinality as names(name, at)
        join pg_class c on c.oid = to_regclass(name) join pg_namespace n on n.oid = relnamespace
    ) as found where counts and nspname !~ '^pg_' and nspname not in (select name from {}.schemas)
"""
ROLES = """
    select format('set local role %%I;', current_user),
        format('set local role %%s;', nspowner::regrole)
    from pg_namespace where nspname = %s and not pg_has_role(nspowner, 'usage')
"""
# An error frees a statement's locks, and leaves these counts.
SCANNED = """
    select id::int8 from {}.twins where shape is not null and pg_relation_filenode(id) > 0
    and exists (select from (select id union select indexrelid from pg_index where indrelid = id) i
        where pg_stat_get_xact_numscans(i.id) + pg_stat_get_xact_tuples_inserted(i.id) > 0)
"""


class Session:
    """Runs statements in the draft. If it `keeps` its copies, it commits them when it can."""

    def __init__(self, shadow: Shadow, *, keeps: bool) -> None:
        self.shadow, self.cursor, self.keeps = shadow, shadow.cursor, keeps
        self.has_written = False
        # While a hook has taken on a lesser role: how to become it, and the draft's owner.
        self.as_user = self.as_owner = ""

    def begin(self, before: str = "") -> None:
        self.has_written = False
        if self.as_user:
            self._note_role(before)
            before = self.as_owner
        self.cursor.execute(f"{before} select {self.shadow.home}.swap()")

    def _note_role(self, before: str = "") -> None:
        found = rows(self.cursor, before + ROLES, [self.shadow.home])
        self.as_user, self.as_owner = found[0] if found else ("", "")

    def look_ahead(self, sql: str) -> None:
        """Spare the published tables a first try that rolling back would not wholly undo."""
        cursor, verb = self.cursor, statements.verb(sql)
        if verb in ("insert", "update", "delete", "merge"):  # It may use up a sequence's numbers.
            with suppress(cursor.connection.ProgrammingError):
                self.run(f"explain {sql}", cursor, cursor.execute)
        elif verb in ("alter", "drop", "truncate", "refresh", "lock"):  # Readers would wait.
            groups = [[token[0] for token in group[-2:]] for group in statements.names(sql)]
            names = [".".join(group) for group in groups if all(map(NAME.fullmatch, group))]
            if verb in ("alter", "drop") and names[1:2] and bare(names[1]) not in RELATION_WORDS:
                return
            if found := rows(cursor, TARGETS.format(self.shadow.home), [names]):
                self._supply([], {name for (name,) in found})

    def run(self, sql: str, cursor: Cursor, execute: Callable[[str], object]) -> str:
        """Have `execute` run one statement on `cursor`. Returns the text that it took."""
        sql = statements.redirected(sql, LISTINGS, self.shadow.home)
        while True:
            self.cursor.execute(f"savepoint statement; {self.as_user}")
            try:
                execute(sql)
            except cursor.connection.DatabaseError as error:
                if is_idle(cursor) or cursor.connection.closed:
                    raise
                self._undo()
                if not (mended := self._mend(sql, error)):
                    raise
                sql = mended
                continue
            if is_idle(cursor):
                return sql
            tag = cursor.statusmessage or ""
            if tag == "CREATE EXTENSION":
                self._install(sql)
                return sql
            is_query = cursor.description and tag.startswith(("SELECT", "EXPLAIN"))
            cascades = tag.startswith(("DROP", "DO")) and bool(CASCADE.search(sql))
            if tag in ("SET", "RESET"):
                self._note_role()
            searches = not SHOWN_BY_LOCKS.match(tag)
            lacking = f"select * from {self.shadow.home}.lacking({searches}, {cascades})"
            if not (found := rows(self.cursor, self.as_owner + lacking)):
                self.has_written |= not is_query
                return sql
            self._undo()
            self._supply([twin for twin, _ in found if twin], {name for _, name in found if name})

    def _undo(self) -> None:
        self.cursor.execute(
            "rollback to statement; select setval(id, last_value, is_called)"
            f" from {self.shadow.home}.positions join pg_locks on relation = id"
            " where pid = pg_backend_pid() and mode = 'RowExclusiveLock'"
        )

    def _supply(self, twins: list[int], schemas: set[str]) -> None:
        for name in schemas:
            if name.startswith(DRAFTS) or name in self.shadow.schemas():
                raise RunError(
                    f"this would change something in schema {name} that a draft cannot hide",
                    f"Leave out the schemas named {DRAFTS}…, or make that change by hand.\n"
                    + IN_PLACE,
                )
        if schemas:
            self.shadow.take_in(schemas)
        elif twins:
            self.shadow.fill(twins)
        # dbt rolls back after each test, and the next one may need the same rows.
        if self.keeps and not self.has_written:
            self.begin("commit; begin;")

    def _mend(self, sql: str, error: "psycopg2.Error") -> str | None:
        """The statement to try next, if the error may be the draft's doing."""
        code, home = error.pgcode, self.shadow.home
        if code == NO_TRANSACTION:
            if plain := statements.without_concurrently(sql):
                return plain
            if statements.verb(sql) in ("begin", "start"):  # With an isolation level.
                return "begin"
            self.shadow.add_note("postponed", [sql])
            return statements.analysis(sql) or "do $$ begin end $$"
        if code == COMMITS_INSIDE:
            raise RunError("a procedure or a `do` block cannot commit in a draft", IN_PLACE)
        if code in UNDEFINED and (reaching := self.shadow.reaching_aside(sql)) != sql:
            return reaching
        empty = self.shadow.twins("shape is not null") if code in (UNFILLED, NOT_POPULATED) else []
        used = [
            twin.item.oid
            for twin in empty
            if str(twin.original.oid) == error.diag.message_detail
            or (code == NOT_POPULATED and twin.item.query and self.shadow.name_of(twin.item))
        ]
        if used := used or [oid for (oid,) in rows(self.cursor, SCANNED.format(home))]:
            self._supply(used, set())
            return sql
        return None

    def _install(self, sql: str) -> None:
        """An extension is not hidden: it belongs to the whole database, and few may move one."""
        self._undo()
        self.shadow.swap_back()
        schemas = self.shadow.schemas()
        for name in schemas.keys() & {bare(group[0][0]) for group in statements.names(sql)}:
            self.cursor.execute(f"create schema if not exists {identifier(name)}")
        self.cursor.execute(sql)
        items = catalog.describe(self.cursor, schemas).values()
        twins = {twin.item.name for twin in self.shadow.twins()}
        self.shadow.leave_aside(item for item in items if item.name not in twins)
        self.begin("commit; begin;")


def is_idle(cursor: Cursor) -> bool:
    return not cursor.connection.info.transaction_status
