"""A replication slot: the server's bookmark in its log, for one pipeline."""

import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from project.errors import RunError
from project.extract.sql_database.reading.database import Database
from project.extract.sql_database.reading.postgres import EXACT_TEXT, NO_TIMEOUTS, local_settings
from project.rows.spec.fingerprint import fingerprint
from project.sql import identifier

UNDEFINED, CANCELLED, NO_FREE_SLOT = "42704", "57014", "53400"
# Classes of errors that the same log would give again: a bad value, no room, or past a limit.
LASTING = ("22", "53", "54")
UTF8 = {"client_encoding": "UTF8"}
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
    def _connection(self) -> Iterator[sa.Connection]:
        with self.database.explaining(), self.database.engine.connect() as connection:
            yield connection.execution_options(isolation_level="READ COMMITTED")

    @contextmanager
    def connected(self, **settings: str) -> Iterator[Run]:
        """Gives a function that runs a statement by itself, outside the load's snapshot."""
        patience = str(min(int(self._patience * 1000) + 1, 2**31 - 1))
        setting = local_settings(NO_TIMEOUTS | {"statement_timeout": patience} | settings)

        def run(sql: str, *values: object) -> list[Any]:
            with connection.begin():
                connection.execute(setting)
                found = connection.exec_driver_sql(
                    sql if values else sql.replace("%", "%%"), values
                )
                return list(found) if found.returns_rows else []

        with self._connection() as connection:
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

    def make(self) -> None:
        """The server waits for the transactions that are writing."""
        with self.connected() as run:
            self.drop_only(run)
            try:
                run("select pg_create_logical_replication_slot(%s, 'pgoutput')", self.name)
            except DBAPIError as error:
                if code_of(error) == NO_FREE_SLOT:
                    raise self.lacks(
                        "the server has no free slot",
                        "ALTER SYSTEM SET max_replication_slots = 20;  -- or more, and restart",
                    ) from None
                raise self._impatient() if code_of(error) == CANCELLED else error from None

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
        with self.connected(synchronous_commit="local") as run:
            emitted = "select (pg_logical_emit_message(true, %s, '') - '0/0')::bigint"
            return run(emitted, self.name)[0][0]

    def messages(self, end: int) -> Iterator[bytes]:
        """`pgoutput`'s messages but the commits. Reading them does not move the slot."""
        peek = sa.text(
            "select data from pg_logical_slot_peek_binary_changes(:name, cast(:end as pg_lsn),"
            " null, 'proto_version', '1', 'publication_names', :name) where get_byte(data, 0) <> 67"
        )
        with self._connection() as connection:
            # The server goes through the changes of all tables, however long that takes.
            connection.execute(local_settings(NO_TIMEOUTS | EXACT_TEXT | UTF8))
            values = {"name": self.name, "end": _spelled(end)}
            try:
                result: Any = connection.execute(
                    peek, values, execution_options={"yield_per": 2000}
                )
                for messages in result.scalars().partitions():
                    yield from map(bytes, messages)
            except DBAPIError as error:
                if code_of(error) == UNDEFINED:
                    raise self._give_up("its publication was missing for a while") from None
                if code_of(error).startswith(LASTING):
                    raise self._give_up(str(error.orig).strip().splitlines()[0]) from None
                raise

    def advance(self, position: int) -> None:
        with self.connected(statement_timeout="0") as run:
            run(
                "select pg_replication_slot_advance(slot_name, %s::pg_lsn)"
                " from pg_replication_slots where slot_name = %s"
                " and confirmed_flush_lsn < %s::pg_lsn",
                *(_spelled(position), self.name, _spelled(position)),
            )

    def drop(self) -> bool:
        """Whether there was a slot."""
        with self.connected() as run:
            existed = self.drop_only(run)
            with suppress(DBAPIError):  # It may be another role's, and it holds nothing back.
                run(f"drop publication if exists {identifier(self.name)}")
        return existed

    def lacks(self, cause: str, statements: str) -> RunError:
        return RunError(
            f"source '{self.database.source}' cannot follow the log: {cause}",
            "Have the database's administrator run:\n    " + statements.replace("\n", "\n    "),
        )

    def drop_only(self, run: Run) -> bool:
        """The slot, and not its publication."""
        drop = "select pg_drop_replication_slot(slot_name) from pg_replication_slots"
        return bool(run(f"{drop} where slot_name = %s", self.name))

    def _give_up(self, cause: str) -> RunError:
        """The slot would never get past this point, and would hold the log back for good."""
        with self.connected() as run:
            self.drop_only(run)
        return RunError(
            f"source '{self.database.source}' cannot follow the log: {cause}",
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


def code_of(error: DBAPIError) -> str:
    return getattr(error.orig, "pgcode", None) or getattr(error.orig, "sqlstate", None) or ""
