"""Runs a source inside dlt's extract step, and hands dlt finished tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import dlt
from dlt.common.configuration.container import Container
from dlt.common.destination import DestinationCapabilitiesContext
from dlt.common.runtime import signals
from dlt.common.schema.utils import is_nested_table
from dlt.extract import DltResource, DltSource
from dlt.extract.decorators import SourceInjectableContext
from dlt.extract.items import TableNameMeta
from dlt.extract.pipe_iterator import PipeIterator
from dlt.extract.state import reset_resource_state
from dlt.extract.validation import PydanticValidator

from project.outcome import TableCounts
from project.rows import package
from project.rows.intake import Intake
from project.rows.naming import NamingConvention, use_all_alphabets
from project.rows.rejects import Rejects
from project.rows.route import Route
from project.rows.settings import Settings
from project.rows.spool import Spool
from project.rows.table import Table
from project.rows.target import Target
from project.rows.validation import Validator


@dataclass
class Guarded:
    """Extract `source`; the counts and notes are filled in as that runs."""

    source: DltSource
    tables: dict[str, TableCounts] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Called last, while the package and the state can still be changed.
    finish: Callable[[], None] = lambda: None


def guard(
    source: DltSource,
    pipeline: dlt.Pipeline,
    *,
    tables: dict[str, dict[str, Any]] | None = None,
    contract: Any = None,
    hash_key: str | None = None,
    limit: int | None = None,
    can_widen: bool = False,
) -> Guarded:
    """`contract` is the dataset's. `can_widen`: the destination alters the columns that change."""
    settings = Settings(tables or {}, hash_key)
    resources = list({id(resource): resource for resource in source.resources.extracted}.values())
    for resource in resources:
        settings.apply_hints(resource)
    if source.name in pipeline.schemas and isinstance(
        pipeline.schemas[source.name].naming, NamingConvention
    ):
        use_all_alphabets(source.schema)

    def run() -> Iterator[Any]:
        source.schema = schema = dlt.current.source_schema()
        caps = Container()[DestinationCapabilitiesContext]
        target = Target(pipeline, schema, caps, contract, can_widen, guarded.notes)
        with Spool(pipeline.working_dir) as spool:
            load = Load(target, spool, settings)
            load.read(source, resources, limit)
            load.write(guarded.tables)
        guarded.finish()
        yield from ()

    # dlt finds what a refresh drops by the names of the resources.
    names = list(dict.fromkeys(resource.name for resource in resources))
    stand_ins = [dlt.resource(run() if n == 0 else [], name=name) for n, name in enumerate(names)]
    guarded = Guarded(DltSource(source.schema, source.section, stand_ins))
    return guarded


class Load:
    def __init__(self, target: Target, spool: Spool, settings: Settings) -> None:
        self._target, self._spool, self._settings = target, spool, settings
        self._rejects = Rejects(target, spool)
        self._tables: dict[str, Table] = {}
        self._routes: dict[tuple[int, str], Route] = {}
        self._models: dict[int, Any] = {}
        # What earlier runs have learned of models and hidden fields.
        self._memory = dlt.current.source_state().get("project_rows", {})

    def read(self, source: DltSource, resources: list[DltResource], limit: int | None) -> None:
        intakes = [Intake(resource, self._route, limit) for resource in resources]
        for intake in intakes:
            intake.others = intakes
            self._prepare(intake)
        with (
            Container().injectable_context(SourceInjectableContext(source)),
            PipeIterator.from_pipes(source.resources.selected_pipes) as items,
        ):
            for _ in items:
                signals.raise_if_signalled()
        self._settings.check_tables(source, self._target.schema.tables)
        for intake in intakes:
            intake.finish()
            self._add_silent_tables(intake)
            for note in intake.resource.custom_metrics.get("notes", []):
                self._target.note(note)

    def write(self, counts: dict[str, TableCounts]) -> None:
        routes = [route for route in self._routes.values() if route.table.name in self._tables]
        for route in routes:
            route.finish()
        tables = []
        for root in self._tables.values():
            for table in root.family():
                table.flush()
                tables.append(table)
        self._remember(routes)
        try:
            for table in tables:
                if not table.parent:
                    self._rejects.check(table)
            for table in self._tables.values():
                package.write(table)
        finally:
            counts.update({t.name: t.counts for t in tables if not t.parent or t.counts.rejected})
        if self._rejects.used:
            self._rejects.table.flush()
            package.write(self._rejects.table)
        for table in tables:
            for name, number in (+table.layout.discarded).items():
                self._target.note(
                    f"{table.name}: the contract discarded {number:,} values of '{name}'"
                )

    def _prepare(self, intake: Intake) -> None:
        resource = intake.resource
        if _disposition(resource) == "replace":
            reset_resource_state(resource.name)
        own = resource.validator
        # dlt's validator would drop rows unseen, or quote hidden values in its error.
        if (
            isinstance(own, PydanticValidator)
            and resource.selected
            and (
                "discard_row" in (own.column_mode, own.data_mode) or self._settings.hides(resource)
            )
        ):
            self._models[id(resource)], resource.validator = own.model, None
        resource.add_step(intake)

    def _route(self, resource: DltResource, named: str | None, item: Any) -> Route:
        given = named or str(resource.table_name)
        name = self._target.names.table(given, self._target.schema.tables)
        meta = TableNameMeta(given) if self._settings.apply_table_hints(resource, named) else None
        if (id(resource), name) not in self._routes:
            self._routes[id(resource), name] = self._new_route(resource, given, name, item, meta)
        route = self._routes[id(resource), name]
        hints = resource.compute_table_schema(item, meta)
        hints.pop("variant_name", None)
        route.declare(route.table, hints)
        naming = self._target.names.naming
        for nested in resource.compute_nested_table_schemas(name, naming, item, meta):
            path = naming.break_path(nested["name"])[len(naming.break_path(name)) :]
            table = route.table
            for length in range(1, len(path)):
                table = table.child(naming.shorten_fragments(name, *path[:length]))
            route.declare(table.child(nested["name"], is_nested_table(nested)), nested, tuple(path))
        route.expect_model()
        if resource.selected:
            route.table.require_key()
        return route

    def _new_route(
        self, resource: DltResource, given: str, name: str, item: Any, meta: Any
    ) -> Route:
        table = self._tables.get(name) if resource.selected else None
        table = table or Table(name, self._target, self._spool, self._rejects.add)
        if resource.selected:
            self._tables[name] = table
        options, rules = self._settings.of_table(resource, given)
        table.max_rejected = options.get("max_rejected")
        model = options.get("validate") or self._models.get(id(resource))
        validator = Validator(model, self._memory.get(f"unchanged {name}", [])) if model else None
        return Route(table, self._rejects, validator, rules)

    def _add_silent_tables(self, intake: Intake) -> None:
        """A table that got no rows is still counted, and emptied if it is to be replaced."""
        resource = intake.resource
        if not resource.selected:
            return
        if not intake.routes and not resource.has_dynamic_table_name:
            intake.route(None, None)
        if _disposition(resource) == "replace":
            for table in self._target.schema.data_tables(seen_data_only=True):
                mine = table.get("resource") == resource.name and table["name"] not in self._tables
                if mine and table.get("write_disposition") == "replace":
                    name = table["name"]
                    self._tables[name] = Table(name, self._target, self._spool, self._rejects.add)

    def _remember(self, routes: list[Route]) -> None:
        memory = {**self._memory, **self._settings.check_hidden(routes, self._memory)}
        for route in routes:
            if route.validator and route.validator.unchanged:
                memory[f"unchanged {route.table.name}"] = route.validator.unchanged
        if memory:
            dlt.current.source_state()["project_rows"] = memory


def _disposition(resource: DltResource) -> Any:
    disposition = resource.write_disposition
    return disposition["disposition"] if isinstance(disposition, dict) else disposition
