"""A draft in PostgreSQL: a schema beside each real one, with only the relations that are built."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cache
from typing import Protocol

from project.backends.access.postgres import Cursor, connect
from project.backends.draft import Draft, Home, Relation, Writes, short_hash
from project.backends.postgres.dependents import DRAFTS, rows
from project.backends.postgres.publishing import Notes, Publishing, digest
from project.backends.postgres.reader import PostgresReader
from project.backends.postgres.rules import copy_sequences
from project.backends.readers.base import Reader, Readers, python_rows
from project.environment.locks import Busy
from project.errors import RunError
from project.sql import identifier, literal

LOCK_NOT_AVAILABLE, DEADLOCK, NOT_ALLOWED = "55P03", "40P01", "42501"


class OnServer(Home, Protocol):
    @property
    def url(self) -> str: ...
    def reader(self, dataset: str) -> AbstractContextManager[PostgresReader]: ...


class PostgresDraft(Draft):
    is_hidden = holds_drops = True
    backend: OnServer

    @property
    def home(self) -> str:
        """An empty schema, whose comment holds the draft's notes."""
        return f"{DRAFTS}{self.id}"

    def begin(self, token: str) -> None:
        self.discard()
        with self._transaction() as cursor:
            cursor.execute(f"create schema {self.home}")
            notes = Notes(token=token, schemas={}, relations=[], copied={}, granted=[], drops=[])
            self._save(cursor, notes)

    def token(self) -> str | None:
        with self._transaction() as cursor:
            notes = self._notes(cursor)
        return notes["token"] if notes else None

    def prepare(self, writes: Writes) -> dict[Relation, str]:
        with self._transaction() as cursor:
            notes = self._notes(cursor)
            assert notes
            for schema in {relation.schema for relation in writes.relations} - {*notes["schemas"]}:
                notes["schemas"][schema] = f"{self.home}_{short_hash(schema)}"
                cursor.execute(f"create schema {notes['schemas'][schema]}")
                # Hooks may name the real one.
                cursor.execute(f"create schema if not exists {identifier(schema)}")
                notes["copied"] |= copy_sequences(cursor, schema, notes["schemas"][schema])
            for relation in writes.continued:
                real = identifier(*relation)
                copy = identifier(notes["schemas"][relation.schema], relation.name)
                sql = "select from pg_class where oid = to_regclass(%s) and relkind in ('r', 'p')"
                if rows(cursor, sql, [real]):
                    cursor.execute(f"create table {copy} (like {real} including all)")
                    cursor.execute(f"insert into {copy} overriding system value table {real}")
                    cursor.execute(f"analyze {copy}")
                    notes["copied"][real] = digest(cursor, copy)
            notes["relations"] += writes.relations
            # To an earlier project in this draft, they may have looked obsolete.
            built = {relation.key for relation in writes.relations}
            notes["drops"] = [
                sql for sql in notes["drops"] if built.isdisjoint(sql.replace('"', "").split())
            ]
            notes["granted"] += [identifier(*relation) for relation in writes.granted]
            self._save(cursor, notes)
        return {Relation(*each): notes["schemas"][each[0]] for each in notes["relations"]}

    def drop(self, statements: Sequence[str]) -> None:
        with self._transaction() as cursor:
            notes = self._notes(cursor)
            assert notes
            notes["drops"] += statements
            self._save(cursor, notes)

    def publish(self, last_hooks: Sequence[str] = ()) -> None:
        def attempt() -> None:
            with self._transaction() as cursor:
                notes = self._notes(cursor)
                assert notes
                Publishing(cursor, notes).run(last_hooks)
                self._drop_schemas(cursor)

        self.backend.declared.wait(attempt)

    def discard(self) -> None:
        with self._transaction() as cursor:
            self._drop_schemas(cursor)

    def published(self) -> AbstractContextManager[Readers]:
        return self._reading({})

    def drafted(self) -> AbstractContextManager[Readers]:
        with self._transaction() as cursor:
            notes = self._notes(cursor)
        return self._reading(notes["schemas"] if notes else {})

    def views(self, reader: Reader) -> dict[str, str]:
        where = f"schemaname = {literal(reader.schema)}"
        found = reader.query(f"select viewname::text, definition from pg_views where {where}")
        return dict(python_rows(found.read_all()))

    @contextmanager
    def _reading(self, hidden: dict[str, str]) -> Iterator[Readers]:
        """A bare name means the draft's relation if it has one, and otherwise the real one."""

        def reader(schema: str) -> Reader:
            made = stack.enter_context(self.backend.reader(schema))
            made.look_in(hidden.get(schema, schema), schema)
            return made

        with ExitStack() as stack:
            yield cache(reader)

    @contextmanager
    def _transaction(self) -> Iterator[Cursor]:
        with closing(connect(self.backend.url, self.backend.what)) as connection:
            try:
                cursor = connection.cursor()
                # With no search path, PostgreSQL spells out every name in a definition.
                cursor.execute("set search_path = ''; set timezone = 'UTC'")
                yield cursor
                connection.commit()
            except connection.Error as error:
                if error.pgcode in (LOCK_NOT_AVAILABLE, DEADLOCK):
                    raise Busy(f"the queries that read the marts of {self.backend.what}") from None
                hint = "Building out of sight takes: grant create on database … to …"
                is_barred = error.pgcode == NOT_ALLOWED and "database" in str(error)
                cause = error.diag.message_primary or str(error)
                raise RunError(
                    f"{self.backend.what}: {cause}", hint if is_barred else None
                ) from None

    def _notes(self, cursor: Cursor) -> Notes | None:
        sql = "select obj_description(to_regnamespace(%s), 'pg_namespace')"
        [(text,)] = rows(cursor, sql, [self.home])
        return json.loads(text) if text else None

    def _save(self, cursor: Cursor, notes: Notes) -> None:
        cursor.execute(f"comment on schema {self.home} is %s", [json.dumps(notes)])

    def _drop_schemas(self, cursor: Cursor) -> None:
        sql = "select nspname from pg_namespace where starts_with(nspname, %s)"
        for (schema,) in rows(cursor, sql, [self.home]):
            cursor.execute(f"drop schema {schema} cascade")
