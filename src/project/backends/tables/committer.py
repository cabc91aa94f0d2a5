"""A load into tables that are files: each table takes it in one commit."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import cast

import dlt
from dlt.common.destination.exceptions import DestinationUndefinedEntity

from project.backends.commit.committer import Committer, SchemaTimes
from project.backends.tables.client import TablesClient
from project.backends.tables.stored import FileRows
from project.rows.stored import Abilities, StoredRows


class TableByTable(Committer):
    abilities = Abilities(takes_rows_back=True, can_delete=True)
    announces_loads = True

    def client(self, schema: dlt.Schema) -> TablesClient:
        return cast(TablesClient, super().client(schema))

    def stored_rows(self, schema: dlt.Schema) -> StoredRows:
        return FileRows(self.abilities, self.client(schema), self.lock)

    def unfinished_load(self) -> str:
        intent = self._own_client().unfinished(self.pipeline.pipeline_name)
        return intent["load_id"] if intent else ""

    def is_taken_back(self, load_id: str) -> bool:
        intent = self._own_client().unfinished(self.pipeline.pipeline_name)
        return bool(intent and (intent["load_id"], intent.get("is_void", False)) > (load_id, False))

    def take_back(self, load_id: str, schema: dlt.Schema) -> None:
        client = self._own_client(schema.name)
        intent = client.unfinished(self.pipeline.pipeline_name)
        if intent and intent["load_id"] == load_id:
            client.take_back(self.pipeline.pipeline_name, intent)

    def schema_times(self, schema: dlt.Schema) -> SchemaTimes:
        client = self.client(schema)
        named = re.compile(rf"{re.escape(schema.name)}__\d+\.\d")

        def times(table: str, newest_first: bool) -> Iterator[datetime]:
            with suppress(DestinationUndefinedEntity):
                for file in sorted(client.list_table_files(table), reverse=newest_first):
                    if named.match(Path(file).name):
                        record = json.loads(client.fs_client.read_text(file, encoding="utf-8"))
                        yield datetime.fromisoformat(record["inserted_at"])

        first_version = next(times(schema.version_table_name, False), None)
        return SchemaTimes(first_version, times(schema.loads_table_name, True))

    def _own_client(self, schema: str = "") -> TablesClient:
        return cast(TablesClient, self.pipeline.destination_client(schema))
