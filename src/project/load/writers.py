"""Whose rows a table holds: this pipeline's, under its present name or a former one, or another's.

A row belongs to the dlt schema of its load, which is named for the source. Each table of a schema
is signed with the pipelines that write it, and with a fingerprint of the source's entry.
"""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import dlt
from dlt.common.configuration.container import Container
from dlt.common.pipeline import StateInjectableContext
from dlt.common.schema.typing import TSchemaTables, TTableSchema
from dlt.common.schema.utils import get_nested_tables, has_table_seen_data

from project.errors import Location, UsageError
from project.load.records import FORMER_NAMES, SHARED, SHARED_KEYS, SPECS
from project.load.request import Request
from project.load.stored_table import others_rows_in_the_way
from project.rows.hints import PIPELINES, SOURCE, with_ours
from project.rows.load import Load
from project.rows.rejects import NAME as REJECTED
from project.rows.spec import TableSpec, Writing
from project.rows.table import ArrivingTable


@dataclass(frozen=True)
class Writer:
    """A table as one of the dataset's schemas has it."""

    schema: str
    table: TTableSchema
    pipelines: list[str]
    is_declared: bool

    @property
    def label(self) -> str:
        return f"pipeline '{self.pipelines[0]}'" if self.pipelines else f"source '{self.schema}'"


class Writers:
    def __init__(self, load: Load, request: Request) -> None:
        self._load, self._target, self._request = load, load.target, request
        self._pipeline, self._schema = load.target.pipeline.pipeline_name, load.target.schema.name
        self._state = dlt.current.source_state()
        self._on_disk = load.target.pipeline.state.get("sources", {})
        former = self._on_disk.get(self._schema, {}).get(FORMER_NAMES, {})
        self._target.plan.former_names.update(deepcopy(former))
        # The tables whose stored rows this pipeline's cursors do not account for, and why.
        self.newcomers: dict[str, str] = {}
        self._others: dict[str, list[Writer]] = {}
        self._shared_keys = set(self._state.get(SHARED_KEYS, []))

    def succeed_former_self(self, homes: dict[str, str | None]) -> None:
        """After a rename, take over the tables and the state. `homes`: each resource's table."""
        stored = (with_ours(self._target.before.get(name or "", {})) for name in homes.values())
        signed = (table.get(PIPELINES) for table in stored)
        is_signed = all(not names or self._pipeline in names for names in signed)
        if is_signed and SPECS in self._on_disk.get(self._schema, {}):
            return
        for tables in self._schemas.values():
            for name, table in tables.items():
                resource = next(
                    (r for r in homes if name == homes[r] or r == table.get("resource")), None
                )
                for writer in self._find(name) if resource else ():
                    if resource and self._is_former_self(writer, resource):
                        self._succeed(writer, homes)
                        return

    def meet(self, spec: TableSpec, before: TableSpec | None) -> None:
        """Refuse to share a table where one writer would remove the other's rows."""
        name, is_known = spec.table, before and before.table == spec.table
        is_unchanged = before and is_known and before.writing == spec.writing
        if is_unchanged and not self._request.peers and not self._state.get(SHARED):
            return
        self._others[name] = self._find(name)
        is_ours = name in self._target.before and self._signed_by_us(self._target.before[name])
        for other in list(self._others[name]):
            theirs = Writing.of(other.table)
            if spec.writing.loses == "table" and not other.is_declared and self._request.accepts:
                self._adopt(other.schema, name)
                self._others[name].remove(other)
            elif spec.writing.loses == "table" or (theirs.loses == "table" and other.is_declared):
                raise self._clash(
                    spec, other, spec.writing if spec.writing.loses == "table" else theirs
                )
            elif other.schema != self._schema:
                self._target.shared.setdefault(name, set()).update(other.table["columns"])
                # Rows that were merged across pipelines before it was checked go on being so.
                self._shared_keys.update([name] if is_ours and not before else [])
            elif not is_ours:
                self.newcomers[name] = f"{other.label} loads the same source into it"
                self._adopt(other.schema, name)

    def is_alone(self, name: str) -> bool:
        return not self._others.setdefault(name, self._find(name))

    def spare_others_rows(self) -> None:
        """Have a refresh or a drop take this pipeline's rows alone."""
        target = self._target
        for name in sorted(target.refreshed - {REJECTED}):
            if target.before[name].get("parent"):
                continue
            # Only our own commit makes a table again that has gone behind its pipeline's back.
            others = [w for w in self._find(name) if not target.can_widen or self._loads_of(w)]
            if others:
                self._spare(name, others)

    def check_keys(self, table: ArrivingTable) -> None:
        others = [each for each in self._others.get(table.name, []) if each.schema != self._schema]
        if table.disposition != "merge" or table.name in self._shared_keys:
            return
        for other in others:
            if not (count := others_rows_in_the_way(table, self._loads_of(other))):
                continue
            if not self._request.accepts:
                raise UsageError(
                    f"table '{table.name}': the merge would replace {count:,} of the rows of "
                    f"{other.label}, which have the same keys, so nothing was loaded",
                    "Add a column that tells the sources apart to the key, or give each its own "
                    "table. If equal keys do mean one row, run once with --accept-changes.",
                )
            self._shared_keys.add(table.name)

    def sign(self, spec: TableSpec) -> None:
        if table := with_ours(self._target.schema.tables.get(spec.table, {})):
            peers = self._request.peers.keys() & table.get(PIPELINES, [])
            table[PIPELINES] = sorted({self._pipeline, *peers})
            table[SOURCE] = self._load.settings.origin(spec.resource).source

    def save(self) -> None:
        kept = {
            FORMER_NAMES: self._target.plan.former_names,
            SHARED_KEYS: sorted(self._shared_keys),
            SHARED: sorted(self._target.shared),
        }
        self._state.update({key: value for key, value in kept.items() if value})

    @cached_property
    def _schemas(self) -> dict[str, TSchemaTables]:
        """The dataset's schemas with their tables, the last to have loaded first."""
        stored = self._target.stored
        names = dict.fromkeys(stored.loads[load] for load in sorted(stored.loads, reverse=True))
        return {name: stored.tables_of(name) for name in names}

    def _signed_by_us(self, table: TTableSchema) -> bool:
        return self._pipeline in with_ours(table).get(PIPELINES, [self._pipeline])

    def _find(self, name: str) -> list[Writer]:
        """The table's other writers. One that dlt.yml does not declare must have rows in it."""
        found, peers = [], self._request.peers
        for schema, tables in self._schemas.items():
            is_former = schema in self._target.plan.former_names.get(name, [])
            if is_former or name not in tables or not has_table_seen_data(tables[name]):
                continue
            signed = with_ours(tables[name]).get(PIPELINES) or [
                p for p in peers if peers[p] == schema
            ]
            declared = [pipeline for pipeline in signed if peers.get(pipeline) == schema]
            ours = self._target.before.get(name)
            if schema == self._schema and ours and self._signed_by_us(ours) and not declared:
                continue
            writer = Writer(schema, tables[name], declared or signed, bool(declared))
            if declared or self._loads_of(writer):
                found.append(writer)
        return found

    def _loads_of(self, writer: Writer) -> list[str]:
        return self._present(str(writer.table["name"]), [writer.schema])

    def _present(self, table: str, schemas: list[str]) -> list[str]:
        """The loads of these schemas that have rows in the table."""
        stored = self._target.stored
        present = stored.count_by(table, self._target.own.load_id)
        return [load for load in stored.loads_of(schemas) if load in present]

    def _is_former_self(self, writer: Writer, resource: str) -> bool:
        if writer.is_declared:
            return False
        if writer.schema in (self._schema, *self._target.pipeline.schema_names):
            return True
        # Both names are new, or else it is a pipeline of another project, or a script.
        source = writer.table.get(SOURCE)
        is_alike = source == self._load.settings.origin(resource).source
        if writer.table["name"] in self._target.before or (source and not is_alike):
            return False
        request = self._request
        if not request.accepts and not (is_alike and request.is_refresh):
            choice = "takes its tables and cursors over" if is_alike else "adds to them"
            raise UsageError(
                f"table '{writer.table['name']}' holds the rows of {writer.label}, which dlt.yml "
                f"does not declare. If that is a former name of pipeline '{request.pipeline}', "
                "its rows would come twice, so nothing was loaded",
                f"Run once with --accept-changes, which {choice}, or with --full-refresh"
                f"{'' if is_alike else ' --accept-changes'}, which replaces them. Or choose "
                "another `table_name` or dataset.",
            )
        return is_alike or request.is_refresh

    def _succeed(self, writer: Writer, homes: dict[str, str | None]) -> None:
        target, tables = self._target, self._schemas[writer.schema]
        pipeline = next(iter(writer.pipelines), self._pipeline)
        sources = self._on_disk if pipeline == self._pipeline else target.stored.state_of(pipeline)
        state = deepcopy(sources.get(writer.schema, {}))
        target.plan.former_names.update(state.pop(FORMER_NAMES, {}))
        for name, table in tables.items():
            is_peers = self._request.peers.keys() & with_ours(table).get(PIPELINES, [])
            if table.get("parent") or name.startswith("_dlt") or is_peers:
                continue
            self._adopt(writer.schema, name)
            resource = table.get("resource")
            if self._request.is_refresh and (resource in homes or name in homes.values()):
                target.drop(name)
                state.get("resources", {}).pop(resource, None)
            elif resource in homes and not state and SOURCE not in table:
                self.newcomers[name] = "it was loaded by a pipeline of another name, or a script"
            elif resource in homes and not self._is_from(table, resource):
                self.newcomers[name] = f"it was loaded from another source, by {writer.label}"
            if name != REJECTED and name in target.schema.tables:
                with_ours(target.before[name])[PIPELINES] = [self._pipeline]
        self._state.clear()
        self._state.update(state)
        if writer.schema != self._schema:
            Container()[StateInjectableContext].state["sources"].pop(writer.schema, None)
        target.notes.append("took over the tables that were loaded under a former name")

    def _is_from(self, table: TTableSchema, resource: str) -> bool:
        """Without a signature, only the state tells whether the source is the same."""
        return table.get(SOURCE) in (None, self._load.settings.origin(resource).source)

    def _adopt(self, schema: str, name: str) -> None:
        self._target.adopt(get_nested_tables(self._schemas[schema], name))
        if schema != self._schema:
            former = self._target.plan.former_names
            former[name] = sorted({*former.get(name, []), schema})

    def _spare(self, name: str, others: list[Writer]) -> None:
        target = self._target
        target.spare(name)
        if not self._signed_by_us(target.before[name]):
            target.refreshed.discard(name)
            return
        if any(w.schema == self._schema for w in others) or not target.stored.can_delete(name):
            raise UsageError(
                f"table '{name}' also holds the rows of {others[0].label}, and those of pipeline "
                f"'{self._request.pipeline}' cannot be taken out alone, so nothing was changed",
                "Drop the dataset and run both again. Pipelines that share a table need a source "
                "each, and plain files need `loader_file_format: parquet`.",
            )
        target.shared.setdefault(name, set())
        own = self._present(name, target.plan.owners(name, self._schema))
        target.plan.delete(name, target.own.load_id, own)

    def _clash(self, spec: TableSpec, other: Writer, writing: Writing) -> UsageError:
        place = self._request.locate(spec, "write_disposition")
        error = clash(spec.table, self._request.pipeline, other.label, writing, place)
        if not other.is_declared:
            error.hint = f"{error.hint} To take it over, run once with --accept-changes."
        return error


def clash(table: str, ours: str, other: str, writing: Writing, at: Location | None) -> UsageError:
    return UsageError(
        f"table '{table}' is loaded by pipeline '{ours}' and by {other}, and `{writing.name}` "
        "would remove the other's rows",
        "Give one of them another `table_name` or dataset, or have both append or merge.",
        at,
    )
