"""Whose rows a table holds: this pipeline's, under its present name or a former one, another
pipeline's, or another program's.

A row belongs to the dlt schema of its load, which is named for the source. Each table of a schema
is signed with the pipelines that write it, and with a fingerprint of the source's entry.
"""

from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Self

from dlt.common.schema.typing import TTableSchema
from dlt.common.schema.utils import get_nested_tables, has_table_seen_data

from project.errors import Location, UsageError
from project.load.facts import Facts, StoredTable
from project.load.request import Request, refusal
from project.rows.arriving.rejects import NAME as REJECTED
from project.rows.spec.table import SourceSpec, TableSpec, Writing
from project.rows.state.model import State
from project.rows.target.orders import Stop
from project.rows.values.hints import DAMAGE, PIPELINES, SOURCE, Damage, with_ours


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


class Ownership:
    """What one load has found out so far. It changes nothing but itself."""

    def __init__(self, facts: Facts, request: Request) -> None:
        self.facts, self._request = facts, request
        # The pipeline's own tables, and those of them that its stored schema has otherwise.
        self.tables = dict(facts.tables)
        self.restated: set[str] = set()
        # By table: the schemas that it was loaded under before. And the one whose state is taken.
        self.former_names: dict[str, list[str]] = {}
        self.former_schema: str | None = None
        # The tables whose stored rows this pipeline's cursors do not account for, and why.
        self.unaccounted: dict[str, str] = {}
        # Those in which rows of two sources have been merged on their keys.
        self.sharing_keys: set[str] = set()
        self.stops: list[Stop] = []
        self.notes: list[str] = []
        self._others: dict[str, list[Writer]] = {}
        self._states: dict[tuple[str, str], State] = {}

    def continued(self) -> Self:
        """A copy to go on from, with no stops and notes."""
        other = copy(self)
        vars(other).update({key: copy(value) for key, value in vars(self).items()})
        other.facts, other.stops, other.notes = self.facts, [], []
        return other

    @property
    def shared(self) -> dict[str, set[str]]:
        """The tables that other sources load too, with the columns that these gave them."""
        found: dict[str, set[str]] = {}
        for name, others in self._others.items():
            for other in others:
                if other.schema != self.facts.schema:
                    found.setdefault(name, set()).update(other.table["columns"])
        return found

    def family(self, name: str) -> list[TTableSchema]:
        """A table, and then those nested in it."""
        if name not in self.tables:
            return []
        nested = (table for child in self._children.get(name, ()) for table in self.family(child))
        return [self.tables[name], *nested]

    def made_by(self, resource: str) -> list[str]:
        return self._by_resource.get(resource, [])

    def stored_table(self, name: str | None) -> StoredTable:
        is_shared = name and any(other.schema != self.facts.schema for other in self.others(name))
        only = self.facts.rows_of(self.schemas_of(name)) if name and is_shared else None
        return StoredTable(self.facts, self.family(name or ""), only)

    def schemas_of(self, name: str) -> list[str]:
        return [self.facts.schema, *self.former_names.get(name, [])]

    def own_loads(self, name: str) -> list[str]:
        return self.facts.loads_of(name, self.schemas_of(name))

    def is_signed(self, name: str) -> bool:
        """By this pipeline. A table that a plain dlt script has made has no signature."""
        pipeline = self.facts.pipeline
        table = self.tables.get(name)
        return table is not None and pipeline in with_ours(table).get(PIPELINES, [pipeline])

    def others(self, name: str) -> list[Writer]:
        """The table's other writers. One that dlt.yml does not declare must have rows in it."""
        if name not in self._others:
            self._others[name] = self._find(name) if self._request.pipeline else []
        return self._others[name]

    def last_damage(self, name: str) -> Damage | None:
        """As any of the table's writers has noted it."""
        tables = [self.tables.get(name, {}), *(other.table for other in self.others(name))]
        noted = filter(None, (with_ours(table).get(DAMAGE) for table in tables))
        return max(noted, key=lambda damage: damage["found_by_load"], default=None)

    def has_only_others_rows(self, name: str, state: State) -> bool:
        """As when a shared table was emptied, and another pipeline has filled it first."""
        schemas = [other.schema for other in self.others(name)]
        if not schemas or self.facts.schema in schemas or state.table(name).shares_keys:
            return False
        if not self.stored_table(name).is_empty():
            return False
        return self.facts.loads_in(name) <= set(self.facts.stored.loads_of(schemas))

    def claim(self, source: SourceSpec) -> State:
        """The state to go on from. After a rename, it and the tables are taken over."""
        state = self.facts.state(self.facts.schema)
        self._note_former_names(state)
        homes = {name: source.resources[name].home(self.tables) for name in source.selected}
        is_known = all(self.is_signed(home) for home in homes.values() if home in self.tables)
        if not self._request.pipeline:
            return state
        by_home = {home: resource for resource, home in homes.items()}
        if successor := self._successor(by_home.keys()):
            return self._take_over(successor, source, homes)
        if is_known and state.specs:
            return state
        for tables in self.facts.schemas.values():
            for name, table in tables.items():
                resource = by_home.get(name) or table.get("resource")
                for writer in self._find(name) if resource in homes else ():
                    if self._is_former_self(writer, source.resources[str(resource)].origin.source):
                        return self._take_over(writer, source, homes)
        return state

    def disown_foreign(self, names: Collection[str]) -> list[str]:
        """Those of the tables that are there, and that no load has made."""
        foreign = list(filter(self.is_foreign, self.facts.stored.existing(names) or ()))
        for name in foreign:
            for table in self.family(name):
                self._restate(str(table["name"]), None)
        return foreign

    def refuse_foreign(self, names: Collection[str]) -> None:
        self.stops += [
            refusal(
                f"table '{name}' is in the dataset already, and no load of this project made it, "
                "so nothing was loaded",
                "Give the rows another `table_name` or dataset. If the table is not needed, drop "
                "or rename it.",
            )
            for name in self.disown_foreign(names)
        ]

    def meet_all(self, specs: Iterable[TableSpec]) -> None:
        """Refuse to share a table where one writer would remove the other's rows."""
        specs = list(specs)
        names = {spec.table for spec in specs}
        self.refuse_foreign(names | {str(t["name"]) for name in names for t in self.family(name)})
        for spec in specs:
            self._meet(spec)

    def _meet(self, spec: TableSpec) -> None:
        name, is_ours = spec.table, self.is_signed(spec.table)
        for other in list(self.others(name)):
            theirs = Writing.of(other.table)
            if spec.writing.loses == "table" or (theirs.loses == "table" and other.is_declared):
                self.stops.append(self._clash(spec, other, theirs))
                if not other.is_declared:
                    self._adopt(other.schema, name)
                    self._others[name] = [each for each in self._others[name] if each is not other]
            elif other.schema != self.facts.schema:
                # What plain dlt scripts have merged across sources goes on being merged so.
                if is_ours and SOURCE not in self.tables[name] and not self._request.refresh:
                    self.sharing_keys.add(name)
            elif not is_ours:
                self.unaccounted[name] = f"{other.label} loads the same source into it"
                self._adopt(other.schema, name)

    def is_foreign(self, name: str) -> bool:
        """For a table that is there: whether something other than a load has made it."""
        columns = (self.facts.stored.existing([name]) or {})[name]
        made = self.tables.get(name)
        if not (made and has_table_seen_data(made)):
            known = (tables.get(name) for tables in self.facts.schemas.values())
            made = next((table for table in known if table and has_table_seen_data(table)), None)
        marks = {mark.lower() for mark in (self.facts.own.id, self.facts.own.load_id)}
        if made:  # Somebody may have dropped it, and made another of its name.
            marks &= {column.lower() for column in made["columns"]}
            return bool(marks and columns and not marks & columns)
        # Without a transaction, an abandoned first load leaves tables that no load has ended in.
        return self.facts.stored.abilities.atomic or marks.isdisjoint(columns or ())

    def _find(self, name: str) -> list[Writer]:
        found = []
        for schema in self.facts.schemas:
            writer = self._writer(schema, name)
            if not writer or schema in self.former_names.get(name, []):
                continue
            if schema == self.facts.schema and self.is_signed(name) and not writer.is_declared:
                continue
            if writer.is_declared or self.facts.loads_of(name, [schema, *self._formerly(writer)]):
                found.append(writer)
        return found

    def _writer(self, schema: str, name: str) -> Writer | None:
        table, peers = self.facts.schemas[schema].get(name), self._request.peers
        if not (table and has_table_seen_data(table)):
            return None
        signed = with_ours(table).get(PIPELINES)
        signed = signed or [pipeline for pipeline in peers if peers[pipeline] == schema]
        declared = [pipeline for pipeline in signed if peers.get(pipeline) == schema]
        return Writer(schema, table, declared or signed, bool(declared))

    def _state_of(self, writer: Writer) -> State:
        key = writer.schema, next(iter(writer.pipelines), self.facts.pipeline)
        if key not in self._states:
            self._states[key] = self.facts.state(*key)
        return self._states[key]

    def _formerly(self, writer: Writer) -> list[str]:
        """The schemas whose rows it has taken over."""
        return self._state_of(writer).table(str(writer.table["name"])).former_names

    def _successor(self, names: Collection[str | None]) -> Writer | None:
        """One that has taken our tables over since our last load, as before a rename is undone."""
        for schema in takewhile(self.facts.schema.__ne__, self.facts.schemas):
            for name in filter(names.__contains__, self.facts.schemas[schema]):
                writer = self._writer(schema, name)
                if not writer or writer.is_declared:
                    continue
                is_ours = schema in self.facts.schema_names and PIPELINES in writer.table
                if is_ours or self.facts.schema in self._formerly(writer):
                    return writer
        return None

    def _is_former_self(self, writer: Writer, fingerprint: str) -> bool:
        if writer.is_declared:
            return False
        if writer.schema in (self.facts.schema, *self.facts.schema_names):
            return True
        # Both names are new, or else it is a pipeline of another project, or a script.
        name, signed_source = writer.table["name"], writer.table.get(SOURCE)
        is_alike, is_refresh = signed_source == fingerprint, bool(self._request.refresh)
        if name in self.tables or (signed_source and not is_alike):
            return False
        if not (is_alike and is_refresh):
            subject = f"table '{name}' holds the rows of {writer.label}"
            choice = "takes its tables and cursors over" if is_alike else "adds to them"
            error = UsageError(
                f"{subject}, which dlt.yml does not declare. If that is a former name of pipeline "
                f"'{self._request.pipeline}', its rows would come twice, so nothing was loaded",
                f"Run once with --accept-changes, which {choice}, or with --full-refresh"
                f"{'' if is_alike else ' --accept-changes'}, which replaces them. Or choose "
                "another `table_name` or dataset.",
            )
            self.stops.append(Stop(subject, error))
        return is_alike or is_refresh

    def _take_over(self, writer: Writer, source: SourceSpec, homes: dict[str, str | None]) -> State:
        facts, state = self.facts, self._state_of(writer).copy()
        has_state = bool(state.stored())
        self._note_former_names(state)
        is_renamed = writer.schema in (facts.schema, *facts.schema_names) or SOURCE in writer.table
        for name, table in facts.schemas[writer.schema].items():
            resource = str(table.get("resource"))
            is_peers = self._request.peers.keys() & with_ours(table).get(PIPELINES, [])
            is_wanted = is_renamed or resource in homes or name in homes.values()
            if table.get("parent") or name.startswith("_dlt") or is_peers or not is_wanted:
                continue
            self._adopt(writer.schema, name)
            if name != REJECTED:
                signed = with_ours(self.tables[name].copy())
                signed[PIPELINES] = [facts.pipeline]
                self._restate(name, signed)
            if resource not in homes:
                continue
            if not has_state:
                self.unaccounted[name] = "it was loaded by a pipeline of another name, or a script"
            elif table.get(SOURCE) not in (None, source.resources[resource].origin.source):
                self.unaccounted[name] = f"it was loaded from another source, by {writer.label}"
        self.former_schema = writer.schema if writer.schema != facts.schema else None
        self.notes.append("took over the tables that were loaded under a former name")
        return state

    def _note_former_names(self, state: State) -> None:
        tables = state.tables.items()
        self.former_names |= {name: t.former_names for name, t in tables if t.former_names}

    def _adopt(self, schema: str, name: str) -> None:
        for table in get_nested_tables(self.facts.schemas[schema], name):
            self._restate(str(table["name"]), table)
        if schema != self.facts.schema:
            self.former_names[name] = sorted({*self.former_names.get(name, []), schema})

    def _restate(self, name: str, table: TTableSchema | None) -> None:
        self.restated.add(name)
        if table:
            self.tables[name] = table
        else:
            self.tables.pop(name, None)
        for index in ("_children", "_by_resource"):
            vars(self).pop(index, None)

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        return self._grouped("parent")

    @cached_property
    def _by_resource(self) -> dict[str, list[str]]:
        return self._grouped("resource")

    def _grouped(self, hint: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, table in self.tables.items():
            if value := table.get(hint):
                found.setdefault(str(value), []).append(name)
        return found

    def _clash(self, spec: TableSpec, other: Writer, theirs: Writing) -> Stop:
        writing = spec.writing if spec.writing.loses == "table" else theirs
        place = self._request.locate(spec, "write_disposition")
        error = clash(spec.table, str(self._request.pipeline), other.label, writing, place)
        if not other.is_declared:
            error.hint = f"{error.hint} To take it over, run once with --accept-changes."
        subject = f"`{writing.name}` removes the rows of {other.label} from table '{spec.table}'"
        return Stop(subject, error, can_accept=not other.is_declared)


def clash(table: str, ours: str, other: str, writing: Writing, at: Location | None) -> UsageError:
    return UsageError(
        f"table '{table}' is loaded by pipeline '{ours}' and by {other}, and `{writing.name}` "
        "would remove the other's rows",
        "Give one of them another `table_name` or dataset, or have both append or merge.",
        at,
    )
