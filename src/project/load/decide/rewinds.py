"""Which resources are read from their start, and how the tables that they feed avoid doubles."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from project.load.decide.edits import Remedy
from project.load.decide.losses import Loss
from project.load.decide.review import TableDecision, can_filter
from project.load.decide.whole_reads import doublings, needs_every_row
from project.load.facts import Facts
from project.load.request import Request, cannot_take_back, refusal
from project.rows.cursor.field import horizon
from project.rows.spec.table import SourceSpec, TableSpec
from project.rows.state.model import State
from project.rows.target.orders import Stop
from project.rows.values.convert import comparable


@dataclass
class Rewinds:
    """The first five are resources."""

    # They forget all their state, or only their cursors.
    forgetting: set[str] = field(default_factory=set)
    without_cursors: set[str] = field(default_factory=set)
    # As in `Orders`.
    unfiltered: set[str] = field(default_factory=set)
    retried: set[str] = field(default_factory=set)
    files_again: set[str] = field(default_factory=set)
    # Appended tables in which a row that comes again takes the place of its stored copy.
    overlapping: set[str] = field(default_factory=set)
    stops: list[Stop] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def applied_to(self, state: State) -> State:
        state = state.copy()
        for name in self.forgetting:
            state.rewind(name)
        for name in self.without_cursors:
            state.of_resource(name).pop("incremental", None)
        return state


def plan_rewinds(
    source: SourceSpec,
    tables: list[TableDecision],
    losses: Mapping[str, Loss],
    state: State,
    facts: Facts,
    request: Request,
) -> Rewinds:
    if not request.pipeline:
        return Rewinds()
    return _Planner(source, tables, state, facts, request).plan(losses)


class _Planner:
    def __init__(
        self,
        source: SourceSpec,
        tables: list[TableDecision],
        state: State,
        facts: Facts,
        request: Request,
    ) -> None:
        self._source, self._feeds, self._state = source, source.feeds, state
        self._tables, self._request = tables, request
        self._takes_rows_back = facts.stored.takes_rows_back
        self._with_state = state.resources()
        self._of: dict[str, list[TableDecision]] = {}
        for each in tables:
            self._of.setdefault(each.spec.resource, []).append(each)
        self._filtering = {each.spec.resource for each in tables if can_filter(each.spec, state)}
        self._rewinds, self._refused = Rewinds(), set[str]()

    def plan(self, losses: Mapping[str, Loss]) -> Rewinds:
        for each in self._tables:
            if each.gets_rows_again:
                self._take_back(each.spec, may_go_on=True)
        whole = self._needing_every_row()
        lost = {
            each.spec.resource
            for each in self._tables
            if each.spec.table in losses and losses[each.spec.table].is_read_again
        }
        lost &= set(self._source.selected)
        lost |= set(filter(self._is_in_the_future, self._of))
        for name in lost:
            self._take_back_around(name)
        mended = lost | {each.spec.resource for each in self._tables if each.remedy > Remedy.NONE}
        rewound = whole | lost
        rewound |= {each.spec.resource for each in self._tables if each.remedy > Remedy.RETRY}
        wanting = sorted(whole | mended)
        self._refuse_doubles(wanting, whole)
        for name in sorted(set(wanting).union(*map(self._feeds.above, wanting))):
            self._rewind(name, name in mended, name in whole, name in rewound)
        return self._rewinds

    def _rewind(self, name: str, is_mended: bool, is_whole: bool, must_forget: bool) -> None:
        rewinds, own = self._rewinds, self._of.get(name, [])
        has_files = name in self._source.resources and self._source.resources[name].origin.files
        appended = [each.spec for each in own if self._would_double(each)]
        if self._goes_by_file(name):
            rewinds.files_again.update([name] if is_mended else [])
        elif not appended or name not in self._with_state:
            # A resource that is merged in groups may keep in its own state which are still to come.
            in_groups = any(each.spec.writing.loses == "group" for each in own)
            keeps_own = is_whole and in_groups and not is_mended and not has_files
            (rewinds.without_cursors if keeps_own else rewinds.forgetting).add(name)
        elif must_forget or name not in self._filtering:
            cause = f"'{name}' is to be read from the start, which would append its rows again"
            stop = self._request.stop(appended[0], "write_disposition", cause, can_accept=False)
            rewinds.stops.append(stop)
        else:
            rewinds.unfiltered.add(name)
            rewinds.retried.update([name] if is_mended else [])

    def _needing_every_row(self) -> set[str]:
        found = set()
        for each in () if self._request.extent.is_range else self._tables:
            spec = each.spec
            moving = [name for name in self._feeds.above(spec.resource) if name in self._with_state]
            if self._source.resources[spec.resource].is_selected and needs_every_row(spec, moving):
                found.add(spec.resource)
                if spec.cursor and spec.writing.disposition != "replace" and each.has_rows:
                    self._rewinds.notes.append(spec.why_read_whole)
        return found

    def _refuse_doubles(self, wanting: list[str], whole: set[str]) -> None:
        at_risk = {
            name: [each.spec for each in own if self._would_double(each)]
            for name, own in self._of.items()
        }
        for each in doublings(at_risk, self._feeds, wanting, self._with_state, self._filtering):
            if each.wanting in whole:
                place = self._request.locate(each.table, "name")
                self._rewinds.stops.append(refusal(each.cause, each.hint, place))
            else:
                stop = self._request.stop(each.table, "write_disposition", each.cause)
                self._rewinds.stops.append(stop)
                self._take_back(each.table, may_go_on=True)

    def _take_back_around(self, name: str) -> None:
        """No setting has changed, so the rows that come again equal their stored copies."""
        rewound = [each for each in (name, *self._feeds.above(name)) if each in self._with_state]
        fed = {name, *self._feeds.below([name])}
        fed |= {*rewound, *self._feeds.below(rewound)} - self._filtering
        for each in (each for resource in sorted(fed) for each in self._of.get(resource, [])):
            if rewound and self._would_double(each) and not self._goes_by_file(each.spec.resource):
                self._take_back(each.spec, may_go_on=False)

    def _take_back(self, spec: TableSpec, may_go_on: bool) -> None:
        """With `may_go_on`, a table that has a cursor can do without the rows before it."""
        if self._takes_rows_back(spec.table):
            self._rewinds.overlapping.add(spec.table)
        elif not (may_go_on and spec.cursor in self._state.cursors(spec.resource)):
            self._rewinds.stops.append(cannot_take_back(spec.table, self._request))
            self._refused.add(spec.table)

    def _would_double(self, table: TableDecision) -> bool:
        name = table.spec.table
        is_dealt_with = name in self._rewinds.overlapping or name in self._refused
        return table.spec.appends and table.has_rows and not is_dealt_with

    def _goes_by_file(self, name: str) -> bool:
        resource = self._source.resources.get(name)
        has_cursor = any(each.spec.cursor for each in self._of.get(name, []))
        return bool(resource and resource.origin.files) and not has_cursor

    def _is_in_the_future(self, name: str) -> bool:
        """A plain dlt script lets one row take the cursor into the future, where none follows."""
        spec = self._of[name][0].spec
        cursor = self._state.cursors(name).get(spec.cursor or "", {})
        last = comparable(cursor.get("last_value"))
        limit = horizon(spec.cursor or "", last) if spec.cursor_rules == "max" else None
        if limit is None or last <= limit or cursor["last_value"] == cursor.get("initial_value"):
            return False
        return self._takes_rows_back(spec.table) or not spec.appends
