"""One load: reads all of a source into tables, checks them as a whole, and then writes them."""

from typing import Any

import dlt
from dlt.common.configuration.container import Container
from dlt.common.runtime import signals
from dlt.extract import DltResource, DltSource
from dlt.extract.decorators import SourceInjectableContext
from dlt.extract.items import TableNameMeta
from dlt.extract.pipe_iterator import PipeIterator
from dlt.extract.state import reset_resource_state

from project.outcome import TableCounts
from project.rows import package
from project.rows.intake import Intake
from project.rows.rejects import Rejects
from project.rows.resources import replaces
from project.rows.route import Route
from project.rows.settings import Settings
from project.rows.table import Table
from project.rows.target import Target
from project.rows.validation import Validator

# In the source's state: what earlier runs have learned of models and of hidden fields.
MEMORY = "project_rows"


class Load:
    def __init__(self, target: Target, settings: Settings) -> None:
        self._target, self._settings = target, settings
        self._rejects = Rejects(target)
        self._tables: dict[str, Table] = {}
        self._routes: dict[tuple[DltResource, str], Route] = {}
        self._memory = dict(dlt.current.source_state().get(MEMORY, {}))

    def read(self, source: DltSource, limit: int | None) -> None:
        intakes: list[Intake] = []
        for resource in dict.fromkeys(source.resources.extracted):
            intakes.append(Intake(resource, self._route, limit, intakes))
            resource.add_step(intakes[-1])
            if replaces(resource):
                reset_resource_state(resource.name)
        with (
            Container().injectable_context(SourceInjectableContext(source)),
            PipeIterator.from_pipes(source.resources.selected_pipes) as items,
        ):
            for _ in items:
                signals.raise_if_signalled()
        self._settings.check_tables(self._target.before)
        for waiting in self._tables.values():
            waiting.flush()  # A cursor moves only as its rows are accepted.
        for intake in intakes:
            intake.finish()
            self._target.notes += intake.resource.custom_metrics.get("notes", [])
        for resource in filter(replaces, source.selected_resources.values()):
            for table in self._target.schema.data_tables(seen_data_only=True):
                # A table that its resource did not name this time is to be emptied too.
                if (
                    table.get("resource") == resource.name
                    and table.get("write_disposition") == "replace"
                ):
                    self._table(str(table["name"]))

    def write(self) -> dict[str, TableCounts]:
        routes = [route for (resource, _), route in self._routes.items() if resource.selected]
        for route in routes:
            route.finish()
            if route.validator and route.validator.unchanged:
                self._memory[f"unchanged {route.table.name}"] = route.validator.unchanged
        tables = []
        for root in self._tables.values():
            for table in root.family():
                table.flush()
                tables.append(table)
        self._target.notes += self._settings.check_hidden(routes, self._memory)
        for table in tables:
            self._rejects.check(table)
            self._target.notes += (
                f"{table.name}: the contract discarded {number:,} of the values of '{name}'"
                for name, number in table.discarded.items()
            )
        for table in [*self._tables.values(), *self._rejects.finish()]:
            package.write(table)
        if self._memory:
            dlt.current.source_state()[MEMORY] = self._memory
        return {t.name: t.counts for t in tables if not t.parent or t.counts.rejected}

    def _table(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = Table(name, self._target, self._rejects.add)
        return self._tables[name]

    def _route(self, resource: DltResource, named: str | None, item: Any) -> Route:
        """The way into the table `named`, or into the resource's own, under its present hints."""
        given = named or str(resource.table_name)
        name = self._target.names.table(given, self._target.schema.tables)
        options, hints, rules = self._settings.of_table(resource, named)
        if (resource, name) not in self._routes:
            # A resource that only feeds others has a table for its key's sake, never written.
            table = (
                self._table(name)
                if resource.selected
                else Table(name, self._target, self._rejects.add)
            )
            table.max_rejected = options.get("max_rejected")
            model = options.get("validate")
            validator = (
                Validator(model, self._memory.get(f"unchanged {name}", [])) if model else None
            )
            self._routes[resource, name] = Route(table, self._rejects, validator, rules)
        route = self._routes[resource, name]
        route.declare(resource, hints, item, TableNameMeta(named) if named else None)
        if resource.selected:
            route.table.require_key()
        return route
