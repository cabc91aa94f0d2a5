"""Loads that hold only part of the source: under --limit or --resources, in a backfill, after an
early stop.

Three rules keep them harmless. A table that would lose the rows left out is not loaded. A resource
whose rows did not reach every table keeps its state as it was. And as the next run then reads
those rows again, the state lists such loads until a whole run has replaced their appended rows.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypedDict

import dlt
from dlt.common.exceptions import ResourceNameNotAvailable
from dlt.common.schema.utils import has_table_seen_data
from dlt.extract import DltSource

from project.errors import RunError, UsageError
from project.rows import Policy
from project.rows.load import Load
from project.rows.plan import Overlap
from project.rows.spec import Writing
from project.rows.table import ArrivingTable
from project.rows.table_input import TableInput

# Keys of ours in the source's state.
AHEAD = "_loads_ahead_of_cursor"
BACKFILL = "_backfill"


class Progress(TypedDict, total=False):
    """Of a backfill. Empty with its last chunk."""

    request: list[str | list[str] | None]
    done: int


@dataclass
class PartialLoad(Policy):
    """How much of the source one load holds.

    A backfill gives the progress to store with the load, and `narrow`, which sets its range.
    """

    limit: int | None = None
    backfill: Progress | None = None
    narrow: Callable[[DltSource], None] = lambda source: None
    left_out: set[str] = field(default_factory=set)  # By --resources.
    stops: list[str] = field(default_factory=list)
    # The tables that are not loaded, and the resources whose state stays as it was.
    kept: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)
    _stopped: set[str] = field(default_factory=set)
    first_state: dict[str, Any] = field(default_factory=dict)

    @property
    def moves_cursors(self) -> bool:
        return self.limit is None and self.backfill is None

    @property
    def is_complete(self) -> bool:
        return self.moves_cursors and not self.stops

    def stop(self, reason: str) -> None:
        self.stops.append(reason)
        with suppress(ResourceNameNotAvailable):
            self._stopped.add(dlt.current.resource_name())

    def begin(self, state: dict[str, Any]) -> None:
        """`state` is the source's, as the load's cursors are to follow on from it."""
        self.first_state = deepcopy(state)

    def prepare(self, load: Load) -> None:
        self.stops, self.kept, self.held, self._stopped = [], set(), set(), set()
        self.begin(dlt.current.source_state())

    def check(self, load: Load) -> None:
        self._refuse_part_of_the_resources(load)
        feeds, read = load.settings.feeds, {reader.resource.name for reader in load.readers}
        for table_input in load.inputs:
            if self._would_shrink(load, table_input):
                self.kept.add(table_input.table.name)
                self.held.update(
                    [table_input.spec.resource, *feeds.above(table_input.spec.resource)]
                )
        if not self.moves_cursors:
            self.held |= read
        unserved = {name for name in self.left_out if not _replaces_all(load, name)}
        states = dlt.current.source_state().get("resources", {})
        for name in self._stopped | unserved:
            self.held.update(parent for parent in feeds.above(name) if states.get(parent))
        self.held = read & (self.held | feeds.below(name for name in self.held if states.get(name)))
        if not self.is_complete:
            # The tables that no row has named are not known to be empty.
            self.kept |= load.tables.keys() - {
                table_input.table.name for table_input in load.inputs
            }
            self.kept |= {name for name in load.target.rebuilt if name not in load.tables}
        for name in sorted(self.kept):
            load.keep(name)
            load.target.notes.append(f"{name} keeps its rows: a partial load would shrink it")
        if self.limit is not None:
            load.target.notes.append("--limit: the cursors have not moved")

    def finish(self, load: Load) -> None:
        state = dlt.current.source_state()
        self._refuse_deletes(load)
        ahead = state.pop(AHEAD, {})
        for name in load.target.refreshed:
            ahead.pop(name, None)
        for table_input in load.inputs:
            if table_input.table.disposition == "append":
                self._order_overlap(load, table_input, ahead, state)
        self._put_back(state)
        if ahead:
            state[AHEAD] = ahead
        if self.backfill is not None and not self.stops:
            state.pop(BACKFILL, None)
            state.update({BACKFILL: self.backfill} if self.backfill else {})

    def _would_shrink(self, load: Load, table_input: TableInput) -> bool:
        spec, name = table_input.spec, table_input.table.name
        stored = load.target.before.get(name)
        at_stake = (stored and has_table_seen_data(stored)) or self.backfill is not None
        if self.is_complete or not at_stake:
            return False
        writing = Writing.of(table_input.table.layout.hints)
        if writing.loses != "group":
            replaces_files = name in load.target.plan.deleted_rows
            return bool(writing.loses) or replaces_files or name in load.target.rebuilt
        is_bounded = spec.bounds_groups(load.settings.feeds.above(spec.resource))
        if self.backfill is not None and (writing.has_scope or not is_bounded):
            raise UsageError(
                f"table '{name}' is merged in groups that its cursor does not bound, so a"
                " backfill would delete their rows outside the range",
                "Merge it on a `primary_key` alone, or reload it with --full-refresh.",
            )
        if self.limit is not None or not self.stops:
            return self.limit is not None
        # Oldest rows come first, so once the cursor has moved, the group that was cut is a new one.
        return not (is_bounded and spec.cursor and self._has_moved(spec.resource, spec.cursor))

    def _has_moved(self, resource: str, cursor: str) -> bool:
        first, last = (
            state.get("resources", {}).get(resource, {}).get("incremental", {}).get(cursor, {})
            for state in (self.first_state, dlt.current.source_state())
        )
        return first.get("last_value") != last.get("last_value")

    def _order_overlap(
        self,
        load: Load,
        table_input: TableInput,
        ahead: dict[str, list[str]],
        state: dict[str, Any],
    ) -> None:
        table, resource, target = table_input.table, table_input.spec.resource, load.target
        fed = [resource, *load.settings.feeds.above(resource)]
        has_state = any(state.get("resources", {}).get(name) for name in fed)
        comes_again = resource in self.held or (bool(self.stops) and not has_state)
        if not target.stored.takes_rows_back:
            if comes_again and table.sizes and (has_state or self.backfill is not None):
                raise UsageError(
                    f"a later run would append these rows to table '{table.name}' again, and"
                    " this destination cannot take them back",
                    "Give the table a `primary_key` and `write_disposition: merge`.",
                )
            return
        if table.sizes and (self.backfill is not None or table.name in ahead):
            # A backfill reads all rows of a cursor value; a regular run may read only some.
            is_backfill = self.backfill is not None
            loads = None if is_backfill else list(ahead[table.name])
            target.plan.overlaps.setdefault(
                table.name, Overlap(overlap_key(table, is_backfill), loads)
            )
        if comes_again and table.sizes:
            ahead.setdefault(table.name, []).append(target.load_id)
        elif not comes_again and self.is_complete:
            ahead.pop(table.name, None)

    def _put_back(self, state: dict[str, Any]) -> None:
        """What a source keeps outside its resources may be a cursor too. Our own keys stay."""
        if not self.moves_cursors:
            for key in [key for key in state if not key.startswith("_") and key != "resources"]:
                del state[key]
            state.update(
                {k: v for k, v in self.first_state.items() if k not in state and k != AHEAD}
            )
        resources, first = state.get("resources", {}), self.first_state.get("resources", {})
        for name in self.held:
            resources.pop(name, None)
            resources.update({name: first[name]} if name in first else {})

    def _refuse_part_of_the_resources(self, load: Load) -> None:
        states = dlt.current.source_state().get("resources", {})
        for resource in load.settings.resources:
            if resource.name not in self.left_out:
                continue
            # A cursor that a resource keeps by hand shows only once the resource has run.
            if states.get(resource.name) and resource in load.settings.source.resources.extracted:
                cause = "feeds the chosen resources, and its state would pass rows not loaded"
            elif (table := load.tables.get(load.home(resource) or "")) and (
                Writing.of(table.layout.hints).loses == "table"
                or table.name in load.target.refreshed
            ):
                cause = f"also loads table '{table.name}', which would lose its rows"
            else:
                continue
            raise UsageError(f"'{resource.name}' {cause}", f"Add {resource.name} to --resources.")

    def _refuse_deletes(self, load: Load) -> None:
        """A changed file replaces its rows, which a destination that only takes rows cannot do."""
        for table, listed in load.target.plan.deleted_rows.items():
            if not load.target.stored.can_delete(table):
                raise RunError(
                    f"'{listed.values[0]}' has changed, and this destination cannot delete its"
                    f" earlier rows from table '{table}'",
                    "Reload with --full-refresh, or load into a database or into Parquet.",
                )


def overlap_key(table: ArrivingTable, by_cursor: bool = False) -> list[str]:
    """The columns in which a row that comes again equals its stored copy."""
    key, cursor = table.layout.having("primary_key"), table.layout.having("incremental")
    if cursor and (key or by_cursor):
        return [*key, *cursor]
    stored = table.target.stored_columns(table.name) - set(table.target.own)
    return [name for name in table.layout.columns if name in stored]


def _replaces_all(load: Load, name: str) -> bool:
    resource = load.settings.source.resources[name]
    return load.settings.spec(resource, load.home(resource) or name).writing.loses == "table"
