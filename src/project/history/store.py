"""Every run of a profile, in a SQLite file."""

import json
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta

from pydantic import TypeAdapter

from project.errors import RunError
from project.history import alerts
from project.manifest import Manifest
from project.outcome import Outcome

FORMAT_VERSION = 1
SCHEMA = f"""
begin immediate;
create table if not exists runs (id integer primary key, command text not null);
create table if not exists steps (
    run_id integer not null references runs,
    kind text not null,
    name text not null,
    status text not null,
    typical integer not null,
    outcome text not null
);
create index if not exists steps_by_run on steps (run_id);
create index if not exists steps_by_name on steps (kind, name, status, typical);
pragma user_version = {FORMAT_VERSION};
commit;
"""

log = logging.getLogger("project")
read_outcome = TypeAdapter(Outcome).validate_python


@dataclass
class Run:
    id: int
    command: str
    status: str
    started_at: datetime
    seconds: float
    steps: list[Outcome]

    @classmethod
    def of(cls, id: int, command: str, steps: list[Outcome]) -> "Run":
        start = min(step.started_at for step in steps)
        end = max(step.started_at + timedelta(seconds=step.seconds) for step in steps)
        status = "failed" if any(step.status == "failed" for step in steps) else "ok"
        return cls(id, command, status, start, (end - start).total_seconds(), steps)


class History:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        # Named for the profile, since several profiles may be given one data_dir.
        self.path = manifest.project.data_dir / f"history.{manifest.profile}.sqlite"

    def record(self, outcomes: Sequence[Outcome], command: str, typical: bool = True) -> None:
        """Keep a run, note its unusual row counts, and call the webhook if it failed.

        A run that is not `typical` (limited, a backfill, a full refresh) is neither compared
        with the others nor used to judge them.
        """
        if not outcomes:
            return
        try:
            self._insert(outcomes, command, typical)
        except RunError as error:
            # The data is loaded by now, and that result stands.
            log.warning("This run is missing from the history: %s", error)
        alerts.report_failure(self.manifest, outcomes, command)

    def runs(self, limit: int = 20) -> list[Run]:
        """The latest runs, newest first."""
        with self._connect() as db:
            rows = db.execute("select id, command from runs order by id desc limit ?", [limit])
            return [
                Run.of(id, command, _steps(db, "run_id = ? order by rowid", id))
                for id, command in rows
            ]

    def last(self, kind: str, name: str, *statuses: str) -> Outcome | None:
        """The step's latest outcome that has one of the statuses. A `drop` is no success."""
        latest = (
            "kind = ? and name = ? and status = ? and typical = ? and (typical or status != 'ok'"
            " or json_extract(outcome, '$.tables') != '{}') order by rowid desc limit 1"
        )
        with self._connect() as db:
            # One probe of the index each, however long the history.
            found = [
                step
                for status in statuses
                for typical in (True, False)
                for step in _steps(db, latest, kind, name, status, typical)
            ]
        return max(found, key=lambda step: step.started_at, default=None)

    def last_success(self, kind: str, name: str) -> Outcome | None:
        return self.last(kind, name, "ok")

    def _insert(self, outcomes: Sequence[Outcome], command: str, typical: bool) -> None:
        usual = (
            "kind = ? and name = ? and status = 'ok' and typical = 1 order by rowid desc limit ?"
        )
        with self._connect(create=True) as db:
            run_id = db.execute("insert into runs (command) values (?)", [command]).lastrowid
            for step in outcomes:
                if typical and step.kind == "pipeline" and step.status == "ok":
                    earlier = _steps(db, usual, step.kind, step.name, alerts.RUNS_COMPARED)
                    step.notes += alerts.unusual_counts(step, earlier)
                document = json.dumps(asdict(step), default=str)
                row = [run_id, step.kind, step.name, step.status, typical, document]
                db.execute("insert into steps values (?, ?, ?, ?, ?, ?)", row)

    @contextmanager
    def _connect(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction. Reading a history that does not exist leaves no file behind."""
        hint = "If the file is damaged, move it away: it holds no data, and a new one is begun."
        try:
            if create:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            target = self.path if create or self.path.exists() else ":memory:"
            with closing(sqlite3.connect(target, timeout=60)) as db, db:
                [version] = db.execute("pragma user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise RunError(
                        f"{self.path} has format version {version}, and this dlt-manifest"
                        f" reads version {FORMAT_VERSION}",
                        "Upgrade dlt-manifest, or move the file away to begin a new history.",
                    )
                if not version:
                    db.executescript(SCHEMA)
                yield db
        except (OSError, sqlite3.Error) as error:
            raise RunError(f"{self.path}: {error}", hint) from error


def _steps(db: sqlite3.Connection, where: str, *values: object) -> list[Outcome]:
    rows = db.execute(f"select outcome from steps where {where}", values)
    return [read_outcome(json.loads(document)) for [document] in rows]
