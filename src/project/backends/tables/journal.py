"""Intents in a lake of files: one for each pipeline, in the dataset's folder `_dlt_loading`."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import dlt
from dlt.common.destination.exceptions import DestinationUndefinedEntity

from project.backends.commit.intent import Intent, Journal
from project.backends.tables import older
from project.backends.tables.table import Load, WithTables
from project.backends.tables.undo import undo_chain
from project.environment.patches.load_steps import record_load


class FileJournal(Journal):
    """`client_for` gives a client for the schema of that name, on which a `layout` may depend."""

    def __init__(
        self, pipeline: str, client: WithTables, client_for: Callable[[str], WithTables]
    ) -> None:
        super().__init__(pipeline)
        self.client, self.fs, self._client_for = client, client.fs_client, client_for
        self.folder = Load(pipeline, "").folder(client)
        self._note, self._has_noted = f"{self.folder}.json", f"{self.folder}.noted"

    def settle(self) -> None:
        super().settle()
        self._clear_folder()  # A run may have died between the note's removal and this.

    def read(self) -> Intent | None:
        self.fs.invalidate_cache()
        if not self.fs.exists(self._note):
            return None
        text = self.fs.read_text(self._note, encoding="utf-8")
        return older.intent(self.client, text) or Intent.loads(text)

    def announce(self, intent: Intent) -> None:
        self.client.confirm_lock()
        self.fs.write_text(self._note, intent.dumps(), encoding="utf-8")

    def has_ended(self, load_id: str) -> bool:
        """dlt goes on from a stored state, whether or not `_dlt_loads` has its load."""
        tables = self.client.schema.state_table_name, self.client.schema.loads_table_name
        return any(load_id in file for table in tables for file in self._files(table))

    def has_broken_refresh(self, schema: dlt.Schema) -> bool:
        return not self.fs.exists(self._has_noted) and older.has_broken_refresh(self.client, schema)

    def finish(self, intent: Intent) -> None:
        """A refresh drops its tables only now, since that could not be undone."""
        client = self._client_for(intent.schema)
        client.confirm_lock()
        if intent.load_id not in client.finished_loads():
            record_load(client, intent.load_id)
        for name in set(intent.replaced) - intent.tables:
            client.table(name).drop()
        if intent.dropped:
            self._delete_versions(intent.schema, lambda version: version != intent.version)
        if not self.fs.exists(self._has_noted):
            self.fs.write_text(self._has_noted, "", encoding="utf-8")
        self._forget()

    def undo(self, intent: Intent) -> None:
        client = self._client_for(intent.schema)
        for chain in intent.chains:
            undo_chain(client, Load(self.pipeline, intent.load_id), chain, intent)
        if intent.adds_version:
            self._delete_versions(intent.schema, lambda version: version == intent.version)
        self._forget()

    def _forget(self) -> None:
        """The note goes first: half of the files that were put aside would undo too little."""
        self.client.confirm_lock()
        self.fs.rm_file(self._note)
        self._clear_folder()

    def _clear_folder(self) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.folder, recursive=True)

    def _delete_versions(self, schema: str, is_doomed: Callable[[str], bool]) -> None:
        for file in self._files(self.client.schema.version_table_name):
            if Path(file).name.startswith(f"{schema}__"):
                record = json.loads(self.fs.read_text(file, encoding="utf-8"))
                if record["schema_name"] == schema and is_doomed(record["version_hash"]):
                    self.fs.rm_file(file)

    def _files(self, table: str) -> list[str]:
        with suppress(DestinationUndefinedEntity):
            return self.client.list_table_files(table)
        return []
