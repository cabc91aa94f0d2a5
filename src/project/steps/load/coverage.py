"""Loads that hold only part of the source: under --limit, in a backfill, after an early stop.

Three rules keep them harmless. A table that would lose the rows left out is not loaded. A limited
or backfilled load leaves the cursors where they were. And as the next run then reads its rows
again, the state lists such loads until a whole run has replaced their appended rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import dlt
from dlt.common.configuration.container import Container
from dlt.common.schema.utils import (
    get_columns_names_with_prop,
    get_root_table,
    has_table_seen_data,
)
from dlt.common.storages.load_package import LoadPackageStateInjectableContext
from dlt.common.storages.load_storage import ParsedLoadJobFileName
from dlt.destinations.job_client_impl import SqlJobClientWithStagingDataset as SqlClient
from dlt.extract import DltSource

from project.errors import RunError, UsageError

# Keys of ours in the source's state.
AHEAD = "_loads_ahead_of_cursor"
BACKFILL = "_backfill"


@dataclass
class Coverage:
    """How much of the source one load holds.

    A backfill gives the progress to store with the load, and `narrow`, which sets its range.
    """

    limit: int | None = None
    backfill: dict[str, Any] | None = None
    narrow: Callable[[DltSource], None] = lambda source: None
    left_out: set[str] = field(default_factory=set)  # By --resources.
    stops: list[str] = field(default_factory=list)
    kept: set[str] = field(default_factory=set)

    @property
    def moves_cursors(self) -> bool:
        return self.limit is None and self.backfill is None

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{table} keeps its rows: a partial load would shrink it" for table in sorted(self.kept)
        ]
        return notes if self.limit is None else [*notes, "--limit: the cursors have not moved"]

    def amend(self, source: DltSource, pipeline: dlt.Pipeline) -> None:
        """Call last in the extraction, so that the package and the state change together."""
        package, state = Container()[LoadPackageStateInjectableContext], dlt.current.source_state()
        client = pipeline.destination.client_class
        can_delete = hasattr(client, "delete_rows")
        package.state["keys_are_unique"] = True  # type: ignore[typeddict-unknown-key]
        tables = self._keep_whole(package, source.schema.tables)
        if not can_delete and not issubclass(client, SqlClient):
            _refuse_deletes(package.state)
        appended = [table for table in tables if table["write_disposition"] == "append"]
        if not self.moves_cursors:
            if not can_delete:
                self._refuse_doubling(appended, state)
            state.clear()
            state.update(pipeline.state.get("sources", {}).get(source.name, {}))  # As on disk.
        self._refuse_unloaded_cursors(source, state)
        ahead = state.pop(AHEAD, {})
        if can_delete:
            self._order_overlaps(package, appended, ahead)
        if self.moves_cursors and not self.stops:
            read = {resource.name for resource in source.resources.extracted}
            stored = source.schema.tables
            ahead = {
                name: loads
                for name, loads in ahead.items()
                if name in stored and stored[name].get("resource") not in read
            }
        if ahead:
            state[AHEAD] = ahead
        if self.backfill is not None and not self.stops:
            state.pop(BACKFILL, None)
            state.update({BACKFILL: self.backfill} if self.backfill else {})

    def _keep_whole(self, package: Any, tables: dict[str, Any]) -> list[Any]:
        """Take out the files of tables that they would shrink. Returns the other root tables."""
        loaded = {}
        deleted = package.state.get("deleted_rows", {})
        for job in package.storage.list_new_jobs(package.load_id):
            root: Any = get_root_table(tables, ParsedLoadJobFileName.parse(job).table_name)
            at_stake = has_table_seen_data(root) or self.backfill is not None
            if at_stake and self._would_shrink(root, root["name"] in deleted):
                package.storage.storage.delete(job)
                self.kept.add(root["name"])
            else:
                loaded[root["name"]] = root
        if self.limit is not None:
            deleted.clear()
        return list(loaded.values())

    def _would_shrink(self, table: Any, deletes: bool) -> bool:
        if self.moves_cursors and not self.stops:
            return False
        merges = table["write_disposition"] == "merge"
        group = _hinted(table, "merge_key")
        if not (merges and (group or table.get("x-merge-destination-scope"))):
            is_snapshot = merges and table.get("x-merge-strategy") in ("scd2", "cdc")
            limited = deletes and self.limit is not None
            return table["write_disposition"] == "replace" or is_snapshot or limited
        if self.backfill is not None and not set(group) & set(_hinted(table, "incremental")):
            raise UsageError(
                f"table '{table['name']}' is merged in groups that its cursor does not bound, so a"
                " backfill would delete their rows outside the range",
                "Merge it on a `primary_key` alone, or reload it with --full-refresh.",
            )
        return self.limit is not None

    def _order_overlaps(self, package: Any, tables: list[Any], ahead: dict[str, list[str]]) -> None:
        backfill = self.backfill is not None
        for table in tables:
            name = table["name"]
            if backfill or name in ahead:
                key, cursor = _hinted(table, "primary_key"), _hinted(table, "incremental")
                # A backfill reads all rows of a cursor value; a regular run may read only some.
                package.state.setdefault("overlaps", {})[name] = {
                    "key": [*key, *cursor] if cursor and (key or backfill) else [],
                    "loads": None if backfill else list(ahead[name]),
                }
            if not self.moves_cursors:
                ahead.setdefault(name, []).append(package.load_id)

    def _refuse_unloaded_cursors(self, source: DltSource, state: dict[str, Any]) -> None:
        """A cursor that a resource keeps by hand shows only once the resource has run."""
        for feeder in source.resources.extracted:
            if feeder.name in self.left_out and state.get("resources", {}).get(feeder.name):
                raise UsageError(
                    f"'{feeder.name}' feeds the chosen resources, and its state would move past"
                    " rows that were not loaded",
                    f"Add {feeder.name} to --resources.",
                )

    def _refuse_doubling(self, tables: list[Any], state: dict[str, Any]) -> None:
        for table in tables:
            has_cursor = state.get("resources", {}).get(table["resource"])
            if (has_cursor or self.backfill is not None) and not table["name"].startswith("_"):
                raise UsageError(
                    f"a later run would append these rows to table '{table['name']}' again, and"
                    " this destination cannot take them back",
                    "Give the table a `primary_key` and `write_disposition: merge`.",
                )


def _refuse_deletes(orders: Any) -> None:
    """A changed file replaces its rows, which a destination that only takes rows cannot do."""
    for table, order in orders.get("deleted_rows", {}).items():
        if order["values"]:
            raise RunError(
                f"'{order['values'][0]}' has changed, and this destination cannot delete its"
                f" earlier rows from table '{table}'",
                "Reload with --full-refresh, or load into a database or a table format.",
            )


def _hinted(table: Any, hint: str) -> list[str]:
    return get_columns_names_with_prop(table, hint, include_incomplete=True)
