"""What following PostgreSQL's log keeps on the server: a slot, and a publication of that name."""

import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from project.errors import RunError
from project.extract.sql_database.database import Database
from project.extract.sql_database.postgres import EXACT_TEXT
from project.rows.fingerprint import fingerprint
from project.sql import identifier

DENIED, READ_ONLY, UNDEFINED, CANCELLED, NO_FREE_SLOT = "42501", "25006", "42704", "57014", "53400"
EVERY_CHANGE = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false"
# Takes a statement and its values, and gives its rows.
Run: TypeAlias = Callable[..., list[Any]]


@dataclass(frozen=True)
class SlotState:
    # The log before this position has been let go of.
    confirmed: int
    held_bytes: int
    is_lost: bool


@dataclass(frozen=True)
class Slots:
    """`owner` tells this project and profile from others. `patience` is in seconds."""

    database: Database
    owner: tuple[str, ...]
    patience: float

    def of(self, pipeline: str, destination: str) -> "Slot":
        """The name needs no state, so a first run that is killed leaves no slot unknown."""
        whose = fingerprint([*self.owner, pipeline, destination, self.database.engine.url.database])
        return self.named(f"dlt_{_plain(pipeline)[:40]}_{whose}")

    def named(self, name: str) -> "Slot":
        return Slot(self.database, name, self.patience)


class Slot:
    def __init__(self, database: Database, name: str, patience: float) -> None:
        self.database, self.name, self._patience = database, _plain(name), patience

    @contextmanager
    def connected(self) -> Iterator[Run]:
        """Gives a function that runs a statement by itself, outside the load's snapshot."""

        def run(sql: str, *values: object) -> list[Any]:
            result = connection.exec_driver_sql(sql if values else sql.replace("%", "%%"), values)
            return list(result) if result.returns_rows else []

        with self.database.explaining(), self.database.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            run(f"set statement_timeout = {min(int(self._patience * 1000) + 1, 2**31 - 1)}")
            yield run

    def state(self) -> SlotState | None:
        with self.connected() as run:
            found = run(
                "select coalesce(confirmed_flush_lsn - '0/0', 0)::bigint,"
                " coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint,"
                " restart_lsn is null or wal_status = 'lost'"
                " from pg_replication_slots where slot_name = %s",
                self.name,
            )
        return SlotState(*found[0]) if found else None

    def check_server(self) -> None:
        with self.connected() as run:
            [(level, role, may_replicate)] = run(
                "select current_setting('wal_level'), quote_ident(rolname), rolsuper"
                " or rolreplication or exists (select from pg_roles r where r.rolname ="
                " 'rds_replication' and pg_has_role(r.oid, 'member'))"
                " from pg_roles where rolname = current_user"
            )
        if level != "logical":
            raise self.lacks(
                f"the server's wal_level is '{level}'",
                "ALTER SYSTEM SET wal_level = logical;  -- and restart the server",
            )
        if not may_replicate:
            raise self.lacks(f"the role {role} may not read it", f"ALTER ROLE {role} REPLICATION;")

    def publish(self, tables: Collection[str]) -> None:
        """Have the publication list just these tables, each as SQL names it."""
        with self.connected() as run:
            exists = run("select puballtables from pg_publication where pubname = %s", self.name)
            listed = run(
                "select prrelid::regclass::text from pg_publication_rel r"
                " join pg_publication p on p.oid = prpubid where pubname = %s",
                self.name,
            )
            present, name = {table for (table,) in listed}, identifier(self.name)
            for table in present.difference(tables):
                with suppress(DBAPIError):  # Then it is its owner who has listed it.
                    run(f"ALTER PUBLICATION {name} DROP TABLE ONLY {table}")
            missing = ", ".join(f"ONLY {table}" for table in sorted(set(tables) - present))
            if exists and (exists[0][0] or not missing):
                return
            statement = f"ALTER PUBLICATION {name} ADD TABLE {missing}"
            if not exists:
                self._drop_slot(run)  # It cannot be read past a time without the publication.
                statement = f"CREATE PUBLICATION {name}{f' FOR TABLE {missing}' * bool(missing)}"
            with (
                self._refusal(DENIED, "only a table's owner may publish it", f"{statement};"),
                self._refusal(READ_ONLY, "a read-only role cannot publish", f"{statement};"),
            ):
                run(statement)

    def check_publication(self, tables: Collection[str]) -> None:
        """An administrator may have made it, and left changes out."""
        with self.connected() as run:
            narrow = run(
                "select from pg_publication where pubname = %s and (pubviaroot"
                " or not (pubinsert and pubupdate and pubdelete and pubtruncate))",
                self.name,
            )
            # Before version 15, the catalog lacks the columns for a row filter and a column list.
            cut = run(
                "select prrelid::regclass::text from pg_publication_rel r"
                " join pg_publication p on p.oid = prpubid where pubname = %s"
                " and jsonb_strip_nulls(to_jsonb(r)) ?| '{prqual,prattrs}' order by 1",
                self.name,
            )
        changes = [f"SET ({EVERY_CHANGE})"] if narrow else []
        for table in (table for (table,) in cut if table in tables):
            changes += [f"DROP TABLE ONLY {table}", f"ADD TABLE ONLY {table}"]
        if changes:
            raise self.lacks(
                "its publication leaves out some changes, rows or columns",
                "\n".join(f"ALTER PUBLICATION {identifier(self.name)} {c};" for c in changes),
            )

    def make(self) -> None:
        """The server waits for the transactions that are writing."""
        with self.connected() as run:
            self._drop_slot(run)
            more = "ALTER SYSTEM SET max_replication_slots = 20;  -- or more; restart the server"
            with self._refusal(NO_FREE_SLOT, "the server has no free slot", more):
                try:
                    run("select pg_create_logical_replication_slot(%s, 'pgoutput')", self.name)
                except DBAPIError as error:
                    raise self._impatient() if _code(error) == CANCELLED else error from None

    def await_writers(self, tables: Collection[int]) -> None:
        """The log lacks what a transaction wrote before its table was published."""
        writers = (
            "select virtualtransaction from pg_locks where relation = any(%s::oid[]) and mode ="
            " 'RowExclusiveLock' and database = (select oid from pg_database where datname ="
            " current_database()) and not exists (select from pg_stat_activity a"
            " where a.pid = pg_locks.pid and usesysid is null)"
        )
        deadline = time.monotonic() + self._patience
        with self.connected() as run:
            waiting = set(run(writers, list(tables)))
            while waiting:
                if time.monotonic() > deadline:
                    raise self._impatient()
                time.sleep(0.05)
                waiting &= set(run(writers, list(tables)))

    def flush(self) -> int:
        """The present end of the log. Only what is on the disk can be decoded."""
        with self.connected() as run:
            run("set synchronous_commit = local")
            emitted = "select (pg_logical_emit_message(true, %s, '') - '0/0')::bigint"
            return run(emitted, self.name)[0][0]

    def messages(self, end: int) -> Iterator[bytes]:
        """`pgoutput`'s messages but the commits. Reading them does not move the slot."""
        peek = sa.text(
            "select data from pg_logical_slot_peek_binary_changes(:name, cast(:end as pg_lsn),"
            " null, 'proto_version', '1', 'publication_names', :name) where get_byte(data, 0) <> 67"
        )
        with self.database.explaining(), self.database.engine.connect() as connection:
            connection.exec_driver_sql("set local client_encoding = 'UTF8'")
            connection.exec_driver_sql(EXACT_TEXT)
            values = {"name": self.name, "end": _spelled(end)}
            try:
                result: Any = connection.execute(
                    peek, values, execution_options={"yield_per": 2000}
                )
                for messages in result.scalars().partitions():
                    yield from map(bytes, messages)
            except DBAPIError as error:
                raise self._give_up() if _code(error) == UNDEFINED else error from None

    def advance(self, position: int) -> None:
        with self.connected() as run:
            run(
                "select pg_replication_slot_advance(slot_name, %s::pg_lsn)"
                " from pg_replication_slots where slot_name = %s"
                " and confirmed_flush_lsn < %s::pg_lsn",
                *(_spelled(position), self.name, _spelled(position)),
            )

    def drop(self) -> bool:
        """Whether there was a slot."""
        with self.connected() as run:
            existed = self._drop_slot(run)
            with suppress(DBAPIError):  # It may be another role's, and it holds nothing back.
                run(f"drop publication if exists {identifier(self.name)}")
        return existed

    def lacks(self, cause: str, statements: str) -> RunError:
        return RunError(
            f"source '{self.database.source}' cannot follow the log: {cause}",
            "Have the database's administrator run:\n    " + statements.replace("\n", "\n    "),
        )

    def _drop_slot(self, run: Run) -> bool:
        drop = "select pg_drop_replication_slot(slot_name) from pg_replication_slots"
        return bool(run(f"{drop} where slot_name = %s", self.name))

    @contextmanager
    def _refusal(self, code: str, cause: str, statement: str) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise self.lacks(cause, statement) if _code(error) == code else error from None

    def _give_up(self) -> RunError:
        """The slot would never get past this point, and would hold the log back for good."""
        with self.connected() as run:
            self._drop_slot(run)
        return RunError(
            f"source '{self.database.source}' cannot follow the log: its publication was missing "
            "for a while",
            "Run again, to take a new snapshot.",
        )

    def _impatient(self) -> RunError:
        return RunError(
            f"source '{self.database.source}' cannot start to follow the log: a transaction has "
            f"been writing for over {self._patience:g} s",
            "Run again once it has ended, or raise `project.lock_timeout`.",
        )


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9_]", "_", name.lower())


def _spelled(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


def _code(error: DBAPIError) -> str | None:
    return getattr(error.orig, "pgcode", None) or getattr(error.orig, "sqlstate", None)
