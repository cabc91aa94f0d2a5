"""A dataset's past on DuckLake: snapshots, restore and upkeep."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from project.errors import UsageError
from project.runtime.backends.ducklake import DuckLake
from project.runtime.stores import lake_history
from project.steps.clean import forget_loads

if TYPE_CHECKING:
    from project.api.dataset import Dataset


class Lake:
    def __init__(self, dataset: "Dataset") -> None:
        backend = dataset.backend
        if not isinstance(backend, DuckLake):
            raise UsageError(
                f"dataset '{dataset.name}' is on a destination of type '{backend.kind}'",
                "Snapshots, restore and maintain need `type: ducklake`.",
            )
        self.dataset = dataset
        self.backend = backend
        self.active = dataset.project.active
        self.schema = backend.schema_name(dataset.name)

    def snapshots(self) -> list[dict[str, Any]]:
        """The state after each run that wrote to the dataset, oldest first."""
        with self.active(), self.backend.connect(read_only=True) as connection:
            return lake_history.runs(connection, self.schema)

    def snapshot_at(self, at: int | str | datetime) -> int:
        """The snapshot that a number names, or the last one at a time (UTC if it has no zone)."""
        with self.active(), self.backend.connect(read_only=True) as connection:
            times = lake_history.snapshot_times(connection)
        hint = f"See what there is with: project dataset {self.dataset.name} snapshots"
        if str(at).isdecimal():
            if int(str(at)) not in times:
                raise UsageError(f"there is no snapshot {at}, or it has expired", hint)
            return int(str(at))
        try:
            moment = datetime.fromisoformat(str(at))
        except ValueError:
            raise UsageError(
                f"'{at}' is neither a snapshot nor a time", "Write 12, or 2026-01-31T09:30."
            ) from None
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        found = max((number for number, time in times.items() if time <= moment), default=None)
        # Snapshots are numbered without gaps, so a gap means that the right one has expired.
        if found is None or (found + 1 not in times and found != max(times)):
            raise UsageError(f"the lake keeps no snapshot from {moment.isoformat()}", hint)
        return found

    def restore(self, at: int | str | datetime) -> int:
        """Put the tables, the schema and the cursors back. Returns the snapshot that undoes it."""
        snapshot = self.snapshot_at(at)
        name = self.dataset.name
        with self.active():
            with self.backend.connect(read_only=True, snapshot_version=snapshot) as connection:
                then = lake_history.contents(connection, self.schema)
            if not any(then):
                raise UsageError(
                    f"dataset '{name}' had no tables at snapshot {snapshot}",
                    f"To remove it, run: project dataset {name} drop",
                )
            with (
                forget_loads(self.backend.context, name, self.backend.name),
                self.backend.connect() as connection,
            ):
                undo = max(lake_history.snapshot_times(connection))
                lake_history.restore(connection, self.schema, snapshot, then)
                lake_history.note_run(connection, self.schema, f"restore {snapshot}")
        return undo

    def expiring(self, older_than: timedelta) -> list[int]:
        """The snapshots, of the whole lake, that `maintain` would expire."""
        with self.active(), self.backend.connect(read_only=True) as connection:
            return lake_history.expiring(connection, datetime.now(UTC) - older_than)

    def maintain(self, older_than: timedelta = timedelta(days=30)) -> dict[str, int]:
        """Compact the dataset's small files, and expire the lake's old snapshots."""
        self.dataset.tables()  # Refuses a dataset that is not there.
        with self.active(), self.backend.lock():
            expired = self.expiring(older_than)
            with self.backend.connect() as connection:
                return lake_history.maintain(connection, self.schema, expired)
