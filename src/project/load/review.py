"""Holds each table's settings against those that it was loaded under. The run then goes on, puts
the table right, or stops before anything is written."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import dlt
from dlt.common.schema.typing import TTableSchema
from dlt.common.schema.utils import has_table_seen_data
from dlt.extract import DltResource
from dlt.extract.state import reset_resource_state

from project.errors import UsageError
from project.load.arrivals import Arrivals
from project.load.edits import Edit, Effect, Remedy, edits, remedy, starts_earlier
from project.load.partial_loads import AHEAD, PartialLoad, overlap_key
from project.load.records import forget_writing, inferred, record, recorded
from project.load.request import Request
from project.load.stored_table import Stored
from project.load.whole_reads import doublings, needs_every_row
from project.load.writers import Writers
from project.rows import Policy
from project.rows.convert import comparable
from project.rows.early import horizon
from project.rows.load import Load
from project.rows.naming import fold
from project.rows.plan import Overlap
from project.rows.spec import TableSpec


class Review(Policy):
    def __init__(self, request: Request, part: PartialLoad) -> None:
        self._request, self._part = request, part
        self._specs: dict[str, list[TableSpec]] = {}  # By resource.
        self._before: dict[tuple[str, str], TableSpec] = {}
        self._remedies: dict[str, Remedy] = {}
        # By resource: why the resources that it feeds are to be read from the start too.
        self._widened: dict[str, Edit] = {}
        # Appended tables whose stored rows may come again, to take their own places.
        self._overlapping: set[str] = set()

    def prepare(self, load: Load) -> None:
        self._load, self._target, self._feeds = load, load.target, load.settings.feeds
        self._state = dlt.current.source_state()
        self._writers = Writers(load, self._request)
        load.accepts_new_fields = load.files.accepts = self._request.accepts
        resources = dict.fromkeys(load.settings.source.resources.extracted)
        self._selected = {resource.name for resource in resources if resource.selected}
        self._writers.succeed_former_self(
            {r.name: self._load.home(r) for r in resources if r.selected}
        )
        self._part.begin(self._state)
        self._with_state = {name for name, kept in self._state.get("resources", {}).items() if kept}
        for resource in sorted(resources, key=lambda each: len(self._feeds.above(each.name))):
            specs = [load.settings.spec(resource, table) for table in self._tables_of(resource)]
            self._specs[resource.name] = specs
            for spec in specs:
                if resource.selected:
                    self._writers.meet(spec, self._recorded(spec))
                self._decide(spec, list(self._edits(spec)))
        self._writers.spare_others_rows()
        self._read_from_start()

    def check(self, load: Load) -> None:
        arrivals = Arrivals(load, self._request, self._part, self._with_state)
        for table_input in load.inputs:
            spec, table = table_input.spec, table_input.table
            if spec not in self._specs[spec.resource]:
                self._specs[spec.resource].append(spec)
                self._writers.meet(spec, None)
            self._writers.check_keys(table)
            before = self._before.get((spec.resource, spec.table))
            arrivals.check(table_input, before, is_overlapping=table.name in self._overlapping)
            if table.name in self._overlapping and table.sizes:
                self._target.plan.overlaps[table.name] = Overlap(overlap_key(table), None)

    def finish(self, load: Load) -> None:
        for resource, specs in self._specs.items():
            if specs and self._is_settled(resource):
                record(self._state, list(map(self._as_loaded, specs)))
            for spec in specs if resource in self._selected else ():
                self._writers.sign(spec)
        self._writers.save()
        # dlt puts the state into a package of the default schema, which must be that of the rows.
        pipeline: Any = self._target.pipeline
        pipeline.default_schema_name = self._target.schema.name

    def _tables_of(self, resource: DltResource) -> list[str]:
        """Its own table, and those that its rows have named."""
        if known := recorded(self._state, resource.name):
            named = [table for table, spec in known.items() if fold(table) != spec.home]
        else:
            before = self._target.before
            named = [table for table in before if before[table].get("resource") == resource.name]
        return list(dict.fromkeys(filter(None, [self._load.home(resource), *named])))

    def _recorded(self, spec: TableSpec) -> TableSpec | None:
        known = recorded(self._state, spec.resource)
        return known.get(spec.table) or next(iter(known.values()), None)

    def _stored(self, spec: TableSpec) -> TTableSchema | None:
        """The dlt table, if the spec's rows are in one that this run keeps."""
        table = self._target.before.get(spec.table)
        is_kept = spec.resource in self._selected and spec.table not in self._target.refreshed
        return table if table and is_kept and has_table_seen_data(table) else None

    def _edits(self, spec: TableSpec) -> Iterator[Edit]:
        table, before = self._stored(spec), self._recorded(spec)
        parents = self._feeds.above(spec.resource)
        yield from filter(None, map(self._widened.get, parents))
        if table and (newcomer := self._writers.newcomers.get(spec.table)):
            yield Edit("source", newcomer, Effect.RANGE)
        if before:
            self._before[spec.resource, spec.table] = before
        elif table:
            self._refuse_new_default(spec, table)
            maker = table.get("resource")
            joins = maker != spec.resource and maker in self._load.settings.source.resources
            is_ahead = spec.table in self._state.get(AHEAD, {})
            before = spec if joins else inferred(self._state, table, spec, is_ahead)
        elif any(recorded(self._state, name) for name in self._with_state.intersection(parents)):
            yield Edit("resources", "it is new, and its parent's cursor has moved", Effect.RANGE)
        if before:
            stored = Stored(self._target, spec.table if table else None)
            has_files = bool(self._load.settings.origin(spec.resource).files)
            yield from edits(before, spec, stored, has_files)

    def _refuse_new_default(self, spec: TableSpec, table: TTableSchema) -> None:
        was_appended = table.get("write_disposition") == "append"
        if not (spec.is_default and was_appended) or spec.appends:
            return
        if not Stored(self._target, spec.table).is_empty():
            raise self._request.new_default(spec)

    def _decide(self, spec: TableSpec, found: list[Edit]) -> None:
        if not found:
            return
        remedies = [self._remedy(spec, edit) for edit in found]
        stops = [edit for edit, its in zip(found, remedies, strict=True) if its is Remedy.STOP]
        if stops and not self._request.accepts:
            raise self._request.stop(spec, stops[0].setting, "; ".join(e.cause for e in stops))
        chosen = max((its for its in remedies if its is not Remedy.STOP), default=Remedy.NONE)
        if spec.appends and any(edit.effect is Effect.RANGE for edit in stops):
            chosen = Remedy.READ_AGAIN if self._overlap(spec) else chosen
        if chosen is Remedy.REBUILD:
            self._target.drop(spec.table)
            self._target.rebuilt.add(spec.table)
        elif table := self._target.schema.tables.get(spec.table):
            before = self._before.get((spec.resource, spec.table), spec)
            if before.writing != spec.writing:
                forget_writing(table)
        self._remedies[spec.resource] = max(chosen, self._remedies.get(spec.resource, chosen))
        widening = [edit for edit in found if edit.effect is Effect.RANGE or edit.is_origin]
        if widening and spec.resource in self._with_state:
            cause = f"it is fed by '{spec.resource}', where {widening[0].cause}"
            self._widened[spec.resource] = replace(widening[0], cause=cause)
        if self._stored(spec) or chosen is Remedy.REBUILD:
            done = "keeps its stored rows" if stops else _DONE.get(chosen)
            self._target.notes += [f"{spec.table} {done}: {found[0].cause}"] if done else []

    def _remedy(self, spec: TableSpec, edit: Edit) -> Remedy:
        if not self._stored(spec):
            # With no rows at stake, unless the resource has them in tables that its rows name.
            others = any(map(self._stored, self._specs[spec.resource]))
            return Remedy.NONE if others else Remedy.READ_AGAIN
        before = self._before.get((spec.resource, spec.table), spec)
        listing = self._load.settings.origin(spec.resource).files
        fed_by_state = self._with_state.intersection(self._feeds.above(spec.resource))
        has_state = spec.resource in self._with_state and not listing
        loaded = self._state.get("resources", {}).get(spec.resource, {}).get("files", {})
        found = remedy(
            edit.effect,
            before,
            spec,
            has_cursor=bool(spec.cursor or before.cursor or has_state or fed_by_state),
            has_files=bool(listing),
            lacks_files=bool(listing and loaded.keys() - listing()),
        )
        may_drop = self._writers.is_alone(spec.table) and self._is_only_resource(spec)
        if found is Remedy.RETRY and spec.resource not in self._filtering():
            found = Remedy.STOP
        if found is Remedy.REBUILD and not may_drop:
            found = Remedy.READ_AGAIN if edit.effect is Effect.VALUES else Remedy.STOP
        if found is Remedy.STOP and Stored(self._target, spec.table).is_empty():
            return Remedy.REBUILD if may_drop else Remedy.READ_AGAIN
        return found

    def _is_only_resource(self, spec: TableSpec) -> bool:
        resources = self._load.settings.resources
        return all(r.name == spec.resource or self._load.home(r) != spec.table for r in resources)

    def _overlap(self, spec: TableSpec) -> bool:
        if self._target.stored.takes_rows_back:
            self._overlapping.add(spec.table)
        elif spec.resource not in self._with_state or self._cursor_state(spec) is None:
            raise UsageError(
                f"table '{spec.table}' would get its stored rows again, and this destination "
                "cannot take them back",
                f"Run: project pipeline {self._request.pipeline} run --full-refresh",
            )
        return spec.table in self._overlapping

    def _cursor_state(self, spec: TableSpec) -> dict[str, Any] | None:
        kept = self._state.get("resources", {}).get(spec.resource, {})
        return kept.get("incremental", {}).get(spec.cursor)

    def _filtering(self) -> set[str]:
        """The resources whose only state is a cursor that can choose rows behind their backs."""
        states = self._state.get("resources", {})
        return {
            spec.resource
            for specs in self._specs.values()
            for spec in specs
            if (spec.cursor_rules or "").startswith(("max", "min"))
            and states.get(spec.resource, {}).keys() <= {"incremental"}
        }

    def _read_from_start(self) -> None:
        whole = {spec.resource for spec in self._needing_every_row()}
        mended = {name for name, chosen in self._remedies.items() if chosen is not Remedy.NONE}
        wanting, filtering = sorted(whole | mended), self._filtering()
        rewound = whole | {name for name in mended if self._remedies[name] is not Remedy.RETRY}
        selected = {name: self._specs[name] for name in self._selected}
        for each in doublings(selected, self._feeds, wanting, self._with_state, filtering):
            if not self._stored(each.table) or each.table.table in self._overlapping:
                continue
            if each.wanting in whole:
                raise UsageError(each.cause, each.hint, self._request.locate(each.table, "name"))
            if not self._request.accepts:
                raise self._request.stop(each.table, "write_disposition", each.cause)
            self._overlap(each.table)
        for name in set(wanting).union(*map(self._feeds.above, wanting)):
            appended = [s for s in self._specs.get(name, []) if s.appends and self._stored(s)]
            appended = [spec for spec in appended if spec.table not in self._overlapping]
            if self._load.settings.origin(name).files and not self._specs[name][0].cursor:
                self._load.files.again.update({name} & mended)
            elif not appended or name not in self._with_state:
                has_files = self._load.settings.origin(name).files is not None
                self._rewind(name, cursor_alone=name in whole - mended and not has_files)
            elif name in rewound or name not in filtering:
                cause = f"'{name}' is to be read from the start, which would append its rows again"
                raise self._request.stop(appended[0], "write_disposition", cause, may_accept=False)
            else:
                self._load.unfiltered.add(name)
                self._load.retried.update({name} & mended)
        for specs in self._specs.values():
            for spec in specs:
                self._leave_future(spec)

    def _needing_every_row(self) -> Iterator[TableSpec]:
        if self._part.backfill is not None:
            return
        for spec in (spec for name in self._selected for spec in self._specs[name]):
            parents = self._feeds.above(spec.resource)
            moving = [name for name in parents if name in self._with_state]
            if needs_every_row(spec, moving):
                yield spec
                if spec.cursor and spec.writing.disposition != "replace" and self._stored(spec):
                    self._target.notes.append(spec.why_read_whole)

    def _rewind(self, name: str, cursor_alone: bool) -> None:
        """Beside groups, a resource's own state may well say which of them are still to come."""
        self._with_state.discard(name)
        if cursor_alone and any(spec.writing.loses == "group" for spec in self._specs[name]):
            self._state.get("resources", {}).get(name, {}).pop("incremental", None)
        else:
            reset_resource_state(name)

    def _leave_future(self, spec: TableSpec) -> None:
        """A dlt script lets one row take the cursor into the future, where no row follows."""
        state = self._cursor_state(spec) or {}
        last = comparable(state.get("last_value"))
        limit = horizon(spec.cursor or "", last) if spec.cursor_rules == "max" else None
        if limit is None or last <= limit or state["last_value"] == state.get("initial_value"):
            return
        if spec.appends and not self._target.stored.takes_rows_back:
            return
        reset_resource_state(spec.resource)
        fed = [
            spec,
            *(s for name in self._feeds.below([spec.resource]) for s in self._specs.get(name, [])),
        ]
        self._overlapping.update(each.table for each in fed if each.appends)

    def _is_settled(self, resource: str) -> bool:
        """Whether the next run can take the resource's tables for loaded under today's settings."""
        if self._part.is_complete or self._remedies.get(resource, Remedy.NONE) is Remedy.NONE:
            return True
        # After an early stop, a cursor that was rewound goes on from where it is.
        is_alone = not self._feeds.above(resource) and resource not in self._load.unfiltered
        return is_alone and resource not in self._part.held

    def _as_loaded(self, spec: TableSpec) -> TableSpec:
        """A later `initial_value` takes no rows back, so the table still starts at the old one."""
        before = self._before.get((spec.resource, spec.table), spec)
        is_same = (before.cursor, before.cursor_rules) == (spec.cursor, spec.cursor_rules)
        if is_same and self._stored(spec) and not starts_earlier(before, spec):
            return replace(spec, initial_value=before.initial_value)
        return spec


_DONE = {
    Remedy.RETRY: "gave its rejected rows another try",
    Remedy.READ_AGAIN: "was read again",
    Remedy.REBUILD: "was made anew",
}
