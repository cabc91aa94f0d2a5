"""A lake's files never change, so a copy of its catalog is a branch, and copying back publishes.

The snapshots of a branch all get the time of publishing, so no time shows half of it. A branch
keeps the files that it no longer needs on a list of its own, since the lake may still need them.
"""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from project import duck
from project.backends.access import postgres
from project.backends.access.postgres import Cursor
from project.backends.draft import short_hash
from project.backends.ducklake.lake_catalog import TRIGGER, in_sqlite
from project.backends.ducklake.sqlite_script import SCHEDULED
from project.errors import RunError
from project.sql import identifier

# What any write to a lake changes. Expiring snapshots and setting an option make no snapshot.
HEAD = [
    "select max(snapshot_id), count(*), max(snapshot_time) from ducklake_snapshot",
    "select key, value, scope, scope_id from ducklake_metadata order by 1, 2, 3, 4",
]


class Origin(NamedTuple):
    token: str
    snapshot: int
    # The answers to `HEAD`, as text.
    head: str


class Branches(ABC):
    """The branches of one catalog, by id."""

    @abstractmethod
    def credentials(self, id: str, usual: dict[str, Any]) -> dict[str, Any]:
        """dlt's credentials of the lake, changed to mean the branch."""

    @abstractmethod
    def ids(self) -> list[str]: ...

    @abstractmethod
    def fork(self, id: str, token: str) -> None: ...

    @abstractmethod
    def origin(self, id: str) -> Origin | None:
        """None if there is no such branch."""

    @abstractmethod
    def publish(self, id: str) -> bool:
        """False, with nothing changed, if the lake has been written to since the fork."""

    @abstractmethod
    def discard(self, id: str) -> None: ...


class FileBranches(Branches):
    def __init__(self, catalog: Path) -> None:
        self.catalog, self.folder = catalog, Path(f"{catalog}.drafts")

    def file(self, id: str) -> Path:
        return self.folder / id / self.catalog.name

    def credentials(self, id: str, usual: dict[str, Any]) -> dict[str, Any]:
        return {**usual, "catalog": {**usual["catalog"], "database": str(self.file(id))}}

    def ids(self) -> list[str]:
        return [path.name for path in self.folder.glob("*")]

    def discard(self, id: str) -> None:
        self.file(id).unlink(missing_ok=True)
        shutil.rmtree(self.file(id).parent, ignore_errors=True)
        with suppress(OSError):
            self.folder.rmdir()

    @contextmanager
    def _appearing(self, id: str) -> Iterator[Path]:
        """The branch's file exists only once it is whole."""
        self.file(id).parent.mkdir(parents=True)
        yield (unfinished := Path(f"{self.file(id)}.new"))
        unfinished.replace(self.file(id))


class SqliteBranches(FileBranches):
    def fork(self, id: str, token: str) -> None:
        with self._appearing(id) as file:
            in_sqlite("fork", self.catalog, file, token, HEAD)

    def origin(self, id: str) -> Origin | None:
        return Origin(*in_sqlite("origin", self.file(id))) if self.file(id).exists() else None

    def publish(self, id: str) -> bool:
        now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}+00"
        return bool(in_sqlite("publish", self.catalog, self.file(id), now, HEAD))


class DuckDbBranches(FileBranches):
    """No other program can have this catalog open while it is written, so files are swapped."""

    def fork(self, id: str, token: str) -> None:
        with self._appearing(id) as file:
            notes = json.dumps(Origin(token, *self._head()))
            shutil.copy(self.catalog, file)
            file.with_name("fork.json").write_text(notes, encoding="utf-8")

    def origin(self, id: str) -> Origin | None:
        return self._notes(id) if self.file(id).exists() else None

    def publish(self, id: str) -> bool:
        _, snapshot, head = self._notes(id)
        with duck.database(self.file(id)) as branch:
            sql = "update ducklake_snapshot set snapshot_time = now() where snapshot_id > ?"
            branch.execute(sql, [snapshot])
        if is_same := self._head() == (snapshot, head):
            self.file(id).replace(self.catalog)
        return is_same

    def _notes(self, id: str) -> Origin:
        return Origin(*json.loads(self.file(id).with_name("fork.json").read_bytes()))

    def _head(self) -> tuple[int, str]:
        with duck.database(self.catalog) as catalog:  # Closing it empties its log into the file.
            head = [catalog.execute(query).fetchall() for query in HEAD]
        return head[0][0][0], repr(head)


class PostgresBranches(Branches):
    def __init__(self, url: str, schema: str, what: str) -> None:
        self.url, self.schema, self.what = url, identifier(schema), what
        self.prefix = f"_project_branch_{short_hash(schema)}_"

    def credentials(self, id: str, usual: dict[str, Any]) -> dict[str, Any]:
        return {**usual, "metadata_schema": self.prefix + id}

    def ids(self) -> list[str]:
        with self._transaction() as cursor:
            sql = "select nspname from pg_namespace where starts_with(nspname, %s)"
            cursor.execute(sql, [self.prefix])
            return [name.removeprefix(self.prefix) for (name,) in cursor.fetchall()]

    def fork(self, id: str, token: str) -> None:
        branch = self.prefix + id
        with self._transaction("repeatable read") as cursor:
            steps = [f"create schema {branch}"]
            for table in self._tables(cursor, self.schema):
                steps.append(f"create table {branch}.{table} (like {table} including all)")
                steps += [f"insert into {branch}.{table} table {table}"] * (table != SCHEDULED)
            cursor.execute(
                "select replace(pg_get_triggerdef(t.oid),"
                " format(' ON %%s.', relnamespace::regnamespace), %s)"
                " from pg_trigger t join pg_class c on c.oid = tgrelid"
                " where tgname = %s and relnamespace = %s::regnamespace",
                [f" ON {branch}.", TRIGGER, self.schema],
            )
            steps += [trigger for (trigger,) in cursor.fetchall()]
            steps += [
                f"create table {branch}.project_spared (like {SCHEDULED})",
                # Not a rule, which DuckDB's `copy` would pass by.
                f"create function {branch}.spare() returns trigger language plpgsql as"
                f" 'begin insert into {branch}.project_spared values (new.*); return null; end'",
                f"create trigger project_spares before insert on {branch}.{SCHEDULED}"
                f" for each row execute function {branch}.spare()",
            ]
            cursor.execute(";".join(steps))
            notes = json.dumps(Origin(token, *self._head(cursor)))
            cursor.execute(f"comment on schema {branch} is %s", [notes])

    def origin(self, id: str) -> Origin | None:
        with self._transaction() as cursor:
            return self._notes(cursor, id)

    def publish(self, id: str) -> bool:
        branch = self.prefix + id
        with self._transaction() as cursor:
            origin = self._notes(cursor, id)
            assert origin
            # Readers go on. A writer waits, and then finds that its snapshot's number is taken.
            cursor.execute("lock table ducklake_snapshot, ducklake_metadata in exclusive mode")
            if self._head(cursor) != (origin.snapshot, origin.head):
                return False
            old, new = (self._tables(cursor, schema) for schema in (self.schema, branch))
            steps = [
                f"update {branch}.ducklake_snapshot set snapshot_time = now()"
                f" where snapshot_id > {origin.snapshot}",
                f"insert into {SCHEDULED} table {branch}.project_spared",
                *(f"drop table {table}" for table in old - new),
                *(
                    f"create table {table} (like {branch}.{table} including all)"
                    for table in new - old
                ),
            ]
            for table in new - {SCHEDULED}:
                absent = "where not exists (select from {} b where (b.*)::text = (a.*)::text)"
                steps.append(f"delete from {table} a {absent.format(f'{branch}.{table}')}")
                steps.append(
                    f"insert into {table} select * from {branch}.{table} a {absent.format(table)}"
                )
            cursor.execute(";".join(steps))
        return True

    def discard(self, id: str) -> None:
        with self._transaction() as cursor:
            cursor.execute(f"drop schema if exists {self.prefix}{id} cascade")

    def _notes(self, cursor: Cursor, id: str) -> Origin | None:
        sql = "select obj_description(to_regnamespace(%s), 'pg_namespace')"
        cursor.execute(sql, [self.prefix + id])
        [(notes,)] = cursor.fetchall()
        return Origin(*json.loads(notes)) if notes else None

    def _head(self, cursor: Cursor) -> tuple[int, str]:
        head = [cursor.execute(query) or cursor.fetchall() for query in HEAD]
        return head[0][0][0], repr(head)

    def _tables(self, cursor: Cursor, schema: str) -> set[str]:
        cursor.execute(
            "select quote_ident(relname) from pg_class where relkind = 'r'"
            " and relnamespace = %s::regnamespace and starts_with(relname, 'ducklake_')",
            [schema],
        )
        return {name for (name,) in cursor.fetchall()}

    @contextmanager
    def _transaction(self, isolation: str = "read committed") -> Iterator[Cursor]:
        """Bare names mean the lake's own tables."""
        with closing(postgres.connect(self.url, self.what)) as connection:
            connection.set_session(isolation)
            try:
                cursor = connection.cursor()
                cursor.execute(f"set local search_path = {self.schema}; set local jit = off")
                yield cursor
                connection.commit()
            except connection.Error as error:
                raise RunError(
                    f"the catalog of {self.what} cannot be copied or changed: "
                    + str(error).splitlines()[0],
                    "Its role must be allowed to create schemas in the catalog's database.",
                ) from None
