"""A draft of a DuckDB file is a second file of the same name, so dbt's SQL is right in both.

It has the first one's views, macros and types, and a view in the place of each table. Only the
tables that the build adds to are copied in.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypedDict

import duckdb
from duckdb import DuckDBPyConnection as Connection

from project import duck
from project.backends.dbt_target import DbtTarget
from project.backends.draft import Draft, Home, Overtaken, Relation, Writes
from project.backends.readers.base import Reader, Readers
from project.backends.readers.duckdb import readers_on, rows_digest, view_definitions
from project.environment.locks import Busy
from project.errors import RunError
from project.sql import identifier, literal

PUBLISHED, DRAFT = "_project_published", "_project_draft"
# Each object as `drop` takes it, with its definition. Those that may depend on others come first.
OBJECTS = """
    select kind, schema_name, name, string_agg(definition, ' ' order by definition) from (
        select 1 as rank, 'view' as kind, database_name, schema_name, view_name as name,
            view_oid as oid, concat(sql, comment) as definition
            from duckdb_views() where not internal
        union all select 2, 'table', database_name, schema_name, table_name, table_oid, ''
            from duckdb_tables()
        {macros}
        union all select 4, 'sequence', database_name, schema_name, sequence_name, sequence_oid, sql
            from duckdb_sequences()
        union all select 5, 'type', database_name, schema_name, type_name, type_oid,
            concat(labels::text) from duckdb_types() where not internal
    ) where database_name = current_database() group by 1, 2, 3 order by min(rank), min(oid) desc
"""
# Listing them takes longer than all the rest.
MACROS = """
    union all select 3, if(function_type = 'macro', 'macro', 'macro table'), database_name,
        schema_name, function_name, function_oid, concat(parameters::text, macro_definition)
        from duckdb_functions() where not internal and macro_definition is not null
"""


class State(TypedDict):
    token: str
    # The objects as the draft began with them.
    untouched: dict[str, str]
    # That of the published file then.
    epoch: str | None
    # The tables that a view stands in for, and the digests of those that were copied in.
    stand_ins: list[tuple[str, str]]
    copied: dict[str, str]
    outputs: list[str]
    # Set once publishing has begun, which takes the rest out of the draft.
    changed: list[str] | None


class InFile(Home, Protocol):
    @property
    def path(self) -> Path: ...
    def is_in_use(self, error: Exception) -> bool: ...


class DuckDbDraft(Draft):
    is_hidden = holds_drops = True
    backend: InFile

    @property
    def folder(self) -> Path:
        return Path(f"{self.backend.path}.drafts", self.id)

    @property
    def file(self) -> Path:
        return self.folder / self.backend.path.name

    def begin(self, token: str) -> None:
        self.discard()
        self.folder.mkdir(parents=True)
        if not self.backend.path.exists():
            duck.database(self.backend.path).close()
        with self._open_draft() as connection:
            connection.execute(f"copy from database {PUBLISHED} to {_name(connection)} (schema)")
            tables = connection.execute(
                "select schema_name, table_name from duckdb_tables()"
                " where database_name = current_database() order by table_oid desc"
            ).fetchall()
            connection.begin()
            for table in tables:
                name = identifier(*table)
                connection.execute(
                    f"drop table {name}; create view {name} as from {PUBLISHED}.{name}"
                )
            connection.commit()
            objects, epoch = _objects(connection), self.epoch()
        self._save(
            State(
                token=token,
                untouched=objects,
                epoch=epoch,
                stand_ins=tables,
                copied={},
                outputs=[],
                changed=None,
            )
        )

    def token(self) -> str | None:
        with suppress(FileNotFoundError):
            return self._state()["token"]
        return None

    def prepare(self, writes: Writes) -> dict[Relation, str]:
        state = self._state()
        outputs, continued, seeds = (
            {relation.key for relation in listed}
            for listed in (writes.relations, writes.continued, writes.seeds)
        )
        tables = [Relation(*table) for table in state["stand_ins"]]
        state["outputs"] += [f"table {identifier(*t)}" for t in tables if t.key in outputs]
        hooked = {t.key for t in tables if t.name.lower() in writes.hook_words} - outputs
        state["stand_ins"] = [t for t in tables if t.key not in outputs | hooked]
        if needed := [table for table in tables if table.key in continued | seeds | hooked]:
            with self._open_draft() as connection:
                for table in reversed(needed):
                    connection.execute(f"drop view if exists {identifier(*table)}")
                    if table.key not in seeds:  # dbt makes those anew.
                        state["copied"][identifier(*table)] = _copy_in(connection, table)
        self._save(state)
        return {}

    def dbt_target(self, schema: str) -> DbtTarget:
        target = self.backend.dbt_target(schema)
        attached = {"path": str(self.backend.path), "alias": PUBLISHED, "read_only": True}
        target.output |= {"path": str(self.file), "attach": [attached]}
        # The rows are compressed when they are published, and once is enough.
        target.output["settings"] |= {"force_compression": "uncompressed"}
        return target

    def drop(self, statements: Sequence[str]) -> None:
        with self._open_draft() as connection:
            for statement in statements:
                with suppress(duckdb.CatalogException):  # A view may stand in for the table.
                    connection.execute(statement.replace("drop table", "drop view", 1))
                try:
                    connection.execute(statement)
                except duckdb.Error as error:
                    raise RunError(f"nothing was published: {error}") from None

    def publish(self, last_hooks: Sequence[str] = ()) -> None:
        state = self._state()
        with self._when_free(self.backend.path) as connection:
            database = _name(connection)
            if self.epoch() != state["epoch"]:
                _check_untouched(connection, state["copied"])
            connection.execute(f"attach {literal(self.file)} as {DRAFT}; use {DRAFT}")
            changed = self._keep_only_changes(connection, database, state)
            try:
                connection.execute(f"use {database}; begin")
                for each in _objects(connection, any(c.startswith("macro ") for c in changed)):
                    if _place(each) in changed:
                        connection.execute(f"drop {each}")
                connection.execute(f"copy from database {DRAFT} to {database}; commit")
            except duckdb.Error as error:
                raise RunError(f"nothing was published: {error}") from None
        self.discard()

    def _keep_only_changes(self, connection: Connection, database: str, state: State) -> set[str]:
        """Returns the places of the objects that the build made, changed or dropped."""
        now = _objects(connection)
        if state["changed"] is None:
            same = {each for each, text in state["untouched"].items() if now.get(each) == text}
            for name, digest in state["copied"].items():
                table = f"table {name}"
                is_hooked = table in now and table not in state["outputs"]
                if is_hooked and _is_as_copied(connection, database, name, digest):
                    same |= {table, f"view {name}"}
            state["changed"] = [_place(each) for each in {*now, *state["untouched"]} - same]
            self._save(state)
        changed = set(state["changed"] or ())
        drops = "".join(f"drop {each};" for each in now if _place(each) not in changed)
        connection.execute(f"begin; {drops} commit")
        return changed

    def discard(self) -> None:
        (self.folder / "state").unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.parent.rmdir()

    @contextmanager
    def published(self) -> Iterator[Readers]:
        path = self.backend.path
        with self._when_free(path, read_only=True) if path.exists() else duck.scratch() as opened:
            yield readers_on(opened)

    @contextmanager
    def drafted(self) -> Iterator[Readers]:
        with self._open_draft(read_only=True) as connection:
            yield readers_on(connection)

    def epoch(self) -> str | None:
        files = [self.backend.path, Path(f"{self.backend.path}.wal")]
        found = [file.stat() for file in files if file.exists()]
        return str([(each.st_ino, each.st_size, each.st_mtime_ns) for each in found])

    def views(self, reader: Reader) -> dict[str, str]:
        return view_definitions(reader)

    def _open_draft(self, read_only: bool = False) -> Connection:
        attach = f"attach if not exists {literal(self.backend.path)} as {PUBLISHED} (read_only)"
        return self._when_free(self.file, read_only, attach)

    def _when_free(self, file: Path, read_only: bool = False, first: str = "") -> Connection:
        def attempt() -> Connection:
            try:
                connection = duck.database(file, read_only=read_only)
                connection.execute(f"set TimeZone = 'UTC'; {first}")
            except duckdb.Error as error:
                if self.backend.is_in_use(error):
                    raise Busy(
                        f"{self.backend.what}, whose file another program has open"
                    ) from None
                raise RunError(f"{self.backend.what} cannot be opened: {error}") from None
            return connection

        return self.backend.declared.wait(attempt)

    def _state(self) -> State:
        state: State = json.loads((self.folder / "state").read_bytes())
        return state

    def _save(self, state: State) -> None:
        (self.folder / "state.new").write_text(json.dumps(state), encoding="utf-8")
        (self.folder / "state.new").replace(self.folder / "state")


def _name(connection: Connection) -> str:
    return identifier(connection.execute("select current_database()").fetchall()[0][0])


def _objects(connection: Connection, macros: bool = True) -> dict[str, str]:
    found = connection.execute(OBJECTS.format(macros=MACROS * macros)).fetchall()
    return {f"{kind} {identifier(schema, name)}": text for kind, schema, name, text in found}


def _check_untouched(connection: Connection, copied: dict[str, str]) -> None:
    stored = _objects(connection, macros=False)
    for name, digest in copied.items():
        if f"table {name}" not in stored or rows_digest(connection, f"from {name}") != digest:
            raise Overtaken(f"table {name}")


def _is_as_copied(connection: Connection, published: str, name: str, digest: str) -> bool:
    """Most hooks add rows, which takes no scan to see."""
    counts = f"select (select count(*) from {name}) = (select count(*) from {published}.{name})"
    [(is_as_long,)] = connection.execute(counts).fetchall()
    return is_as_long and rows_digest(connection, f"from {name}") == digest


def _place(each: str) -> str:
    """A view and a table of one name take each other's place."""
    return each.removeprefix("view ").removeprefix("table ").lower()


def _copy_in(connection: Connection, table: Relation) -> str:
    """With its constraints, indexes and comments. Returns its digest."""
    name = identifier(*table)

    def about(kind: str, columns: str) -> list[tuple[str, ...]]:
        where = "database_name = ? and schema_name = ? and table_name = ?"
        sql = f"select {columns} from duckdb_{kind}() where {where}"
        return connection.execute(sql, [PUBLISHED, *table]).fetchall()

    [(create, comment)] = about("tables", "sql, comment")
    comments = {
        f"column {name}.{identifier(c)}": t for c, t in about("columns", "column_name, comment")
    }
    for statement in [
        create,
        f"insert into {name} from {PUBLISHED}.{name}",
        *(index for (index,) in about("indexes", "sql")),
        *(
            f"comment on {what} is {literal(text)}"
            for what, text in {f"table {name}": comment, **comments}.items()
            if text
        ),
    ]:
        connection.execute(statement)
    return rows_digest(connection, f"from {name}")
