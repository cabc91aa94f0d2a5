"""One load: reads all of a source into tables, checks them as a whole, and then writes them."""

from collections import deque
from typing import Any

import dlt
from dlt.common.configuration.container import Container
from dlt.common.runtime import signals
from dlt.extract import DltResource
from dlt.extract.decorators import SourceInjectableContext
from dlt.extract.items import TableNameMeta
from dlt.extract.pipe_iterator import PipeIterator
from dlt.extract.state import reset_resource_state

from project.outcome import TableCounts
from project.rows import package
from project.rows.exposure import check_hidden
from project.rows.file_orders import FileOrders
from project.rows.known_rows import KnownRows
from project.rows.local_files import LocalFiles
from project.rows.rejects import Rejects
from project.rows.removals import count_removals
from project.rows.resource_reader import ResourceReader
from project.rows.resources import in_turns, replaces
from project.rows.settings import Settings
from project.rows.spec import Writing
from project.rows.table import ArrivingTable
from project.rows.table_input import TableInput
from project.rows.target import Target
from project.rows.validation import Validator

# In the source's state: what earlier runs have learned of models and of hidden fields.
MEMORY = "project_rows"


class Load:
    def __init__(self, target: Target, settings: Settings, limit: int | None) -> None:
        self.target, self.settings, self._limit = target, settings, limit
        self.rejects = Rejects(target)
        self.local_files = LocalFiles(target)
        self._hides_fields = any(privacy.rules for privacy in settings.privacy.values())
        self.known_rows = KnownRows(target, self.rejects.add)
        self.files = FileOrders(target, is_limited=limit is not None)
        # The root tables that are to be written.
        self.tables: dict[str, ArrivingTable] = {}
        # Resources that are read from the start, while their cursor still chooses what is stored.
        self.unfiltered: set[str] = set()
        # Those of them whose rejected rows get another try.
        self.retried: set[str] = set()
        self.accepts_new_fields = False
        self.readers: list[ResourceReader] = []
        self._inputs: dict[tuple[DltResource, str], TableInput] = {}
        self._memory = dict(dlt.current.source_state().get(MEMORY, {}))

    @property
    def inputs(self) -> list[TableInput]:
        """The ways into the tables that are to be written."""
        found = self._inputs.items()
        return [
            table_input for (r, table), table_input in found if r.selected and table in self.tables
        ]

    def home(self, resource: DltResource) -> str | None:
        """The resource's own table. None if each row names its table."""
        if resource.has_dynamic_table_name:
            return None
        return self.target.names.table(str(resource.table_name), self.target.before)

    def keep(self, name: str) -> None:
        """Leave a stored table as it is, whatever was read for it."""
        self.tables.pop(name, None)
        self.target.plan.deleted_rows.pop(name, None)
        self.rejects.withdraw(name)
        if name in self.target.rebuilt:
            self.target.spare(name)
            self.target.refreshed.discard(name)

    def read(self) -> None:
        source = self.settings.source
        self.rejects.outlast_refresh()
        self.known_rows.recall({resource.name for resource in source.resources.extracted})
        for resource in dict.fromkeys(source.resources.extracted):
            if replaces(resource):
                reset_resource_state(resource.name)
            self.readers.append(
                ResourceReader(
                    resource, self._input_for, self._limit, self.readers, self._after_item
                )
            )
            if resource.name in self.unfiltered:
                self.readers[-1].read_from_start(retries=resource.name in self.retried)
            resource.add_step(self.readers[-1])
        self.target.stored.close()  # The source may want the same database file.
        with self.files.taken(), Container().injectable_context(SourceInjectableContext(source)):
            for pipes in in_turns(source):
                with PipeIterator.from_pipes(pipes) as items:
                    deque(items, maxlen=0)
        self.settings.check_tables(self.target.before)
        for waiting in self.tables.values():
            waiting.flush()  # A cursor moves only as its rows are accepted.
        for reader in self.readers:
            reader.finish()
            self.target.notes += reader.resource.custom_metrics.get("notes", [])
        for resource in filter(replaces, source.selected_resources.values()):
            for table in self.target.schema.data_tables(seen_data_only=True):
                # A table that its resource did not name this time is to be emptied too.
                if (
                    table.get("resource") == resource.name
                    and table.get("write_disposition") == "replace"
                ):
                    self._table(str(table["name"]))

    def write(self) -> dict[str, TableCounts]:
        tables = [table for root in self.tables.values() for table in root.family()]
        for root in self.tables.values():
            is_snapshot = root.strategy and Writing.of(root.layout.hints).loses == "table"
            if is_snapshot and root.is_read_whole and root.layout.is_stored and not root.sizes:
                root.sizes.append(0)  # A file with no rows says that all are gone.
            self.files.yield_to_later_files(root)
            count_removals(root, self.files)
            self.rejects.sweep(root, self.files.replaced_in(root.name))
        for table in [*self.tables.values(), *self.rejects.finish()]:
            package.write(table, self.local_files)
        if self._memory:
            dlt.current.source_state()[MEMORY] = self._memory
        self.target.plan.keys_are_unique = True
        return {t.name: t.counts for t in tables if not t.parent or t.counts.rejected}

    def check_rows(self) -> None:
        for table_input in self.inputs:
            table_input.finish()
            if table_input.validator and table_input.validator.unchanged:
                self._memory[f"unchanged {table_input.table.name}"] = (
                    table_input.validator.unchanged
                )
        tables = []
        for root in self.tables.values():
            for table in root.family():
                table.flush()
                tables.append(table)
        for name, privacy in self.settings.privacy.items():
            hiding = [
                table_input.table for table_input in self.inputs if privacy in table_input.rules
            ]
            self.target.notes += check_hidden(
                name, privacy, hiding, self._memory, self.accepts_new_fields
            )
        for table in tables:
            self.rejects.check(table)
            self.target.notes += (
                f"{table.name}: the contract discarded {number:,} of the values of '{name}'"
                for name, number in table.discarded.items()
            )

    def _after_item(self) -> None:
        signals.raise_if_signalled()
        # Until all is read, a value that is to be hidden may yet turn up under another name.
        if not self._hides_fields:
            self.local_files.catch_up(self.tables.values())

    def _table(self, name: str) -> ArrivingTable:
        if name not in self.tables:
            self.tables[name] = ArrivingTable(name, self.target, self.rejects.add)
        return self.tables[name]

    def _input_for(self, resource: DltResource, named: str | None, item: Any) -> TableInput:
        """The way into the table `named`, or into the resource's own, under its present hints."""
        given = named or str(resource.table_name)
        name = self.target.names.table(given, self.target.schema.tables)
        entry = self.settings.entry(resource, named)
        if (resource, name) not in self._inputs:
            # A resource that only feeds others has a table for its key's sake, never written.
            table = (
                self._table(name)
                if resource.selected
                else ArrivingTable(name, self.target, self.rejects.add)
            )
            table.max_rejected = entry.options.get("max_rejected")
            model = entry.model
            validator = (
                Validator(model, self._memory.get(f"unchanged {name}", [])) if model else None
            )
            spec = self.settings.spec(resource, name)
            self._inputs[resource, name] = TableInput(
                spec, table, self.rejects, validator, entry.rules
            )
        table_input = self._inputs[resource, name]
        table_input.declare(resource, entry.hints, item, TableNameMeta(named) if named else None)
        if resource.selected:
            table_input.table.require_key()
        return table_input
