"""Loads that were abandoned by releases whose intents named no way back."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import dlt
from dlt.common.destination.exceptions import DestinationUndefinedEntity
from dlt.common.destination.utils import prepare_load_table
from dlt.common.schema.utils import get_nested_tables

from project.backends.commit.intent import Intent, outline
from project.backends.commit.older import is_newer_than_every_load
from project.backends.tables.table import WithTables


def intent(client: WithTables, text: str) -> Intent | None:
    """Such a note has the root tables, and whether the load appended to each."""
    note = json.loads(text)
    if "roots" not in note:
        return None
    schemas = list(client.stored_schemas())
    found = Intent(note["load_id"], client.schema.name, [])
    # It does not name its schema, and `_rejected` is in many.
    if schema := max(schemas, key=lambda s: len(note["roots"] & s.tables.keys()), default=None):
        found.schema = schema.name
        for root in sorted(note["roots"] & schema.tables.keys()):
            tables = get_nested_tables(schema.tables, root)
            chain = [prepare_load_table(schema.tables, t, client.capabilities) for t in tables]
            found.chains.append(outline(chain))
            if not note["roots"][root] and chain[0]["write_disposition"] != "merge":
                found.replaced.append(root)
    return found


def has_broken_refresh(client: WithTables, schema: dlt.Schema) -> bool:
    named = re.compile(rf"{re.escape(schema.name)}__\d+\.\d")

    def times(table: str, newest_first: bool) -> Iterator[datetime]:
        with suppress(DestinationUndefinedEntity):
            for file in sorted(client.list_table_files(table), reverse=newest_first):
                if named.match(Path(file).name):
                    record = json.loads(client.fs_client.read_text(file, encoding="utf-8"))
                    yield datetime.fromisoformat(record["inserted_at"])

    first_version = next(times(schema.version_table_name, False), None)
    return is_newer_than_every_load(first_version, times(schema.loads_table_name, True))
