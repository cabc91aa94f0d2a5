"""Loads that were abandoned by releases which noted no intent on SQL destinations.

Their traces are read only until the pipeline has finished a load with a note. That never happens
where rows cannot be deleted.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import cast

import dlt
from dlt.common.schema.utils import get_nested_tables
from dlt.destinations.exceptions import DatabaseUndefinedRelation
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.backends.commit.chain import Chain, name_of
from project.backends.commit.deletes import escaped, has_ended
from project.backends.commit.intent import Intent, outline


def traced_intent(client: SqlJobClientBase, pipeline: str) -> Intent | None:
    """From the newest state. Older ones do not count: `_dlt_loads` may have been pruned."""
    state = client.schema.state_table_name
    load_id = _extreme(client, "MAX", "_dlt_load_id", state, pipeline_name=pipeline)
    if not isinstance(load_id, str) or has_ended(client, load_id):
        return None
    versions = client.sql_client.make_qualified_table_name(client.schema.version_table_name)
    names = f"SELECT DISTINCT {escaped(client, 'schema_name')} FROM {versions}"
    stored = (
        client.get_stored_schema(name) for (name,) in client.sql_client.execute_sql(names) or ()
    )
    schemas = (dlt.Schema.from_dict(json.loads(each.schema)) for each in stored if each)
    return Intent(load_id, client.schema.name, [c for each in schemas for c in appended(each)])


def appended(schema: dlt.Schema) -> Iterator[Chain]:
    """Without a note, only from these can a load's rows be taken at no loss."""
    for table in schema.tables.values():
        if table.get("write_disposition") == "append" and not table.get("parent"):
            yield outline(cast(Chain, get_nested_tables(schema.tables, name_of(table))))


def has_broken_refresh(client: SqlJobClientBase) -> bool:
    schema = client.schema
    first, last = (
        cast(
            datetime | None, _extreme(client, which, "inserted_at", table, schema_name=schema.name)
        )
        for which, table in [("MIN", schema.version_table_name), ("MAX", schema.loads_table_name)]
    )
    return is_newer_than_every_load(first, [last] if last else [])


def is_newer_than_every_load(first_version: datetime | None, ends: Iterable[datetime]) -> bool:
    """dlt starts a refresh by deleting the schema's versions, so none is older than a load."""
    has_loads = False
    for ended in ends:
        if first_version and ended >= first_version:
            return False
        has_loads = True
    return has_loads


def _extreme(
    client: SqlJobClientBase, function: str, column: str, table: str, **only: str
) -> object:
    [(name, value)], sql = only.items(), client.sql_client
    with suppress(DatabaseUndefinedRelation):
        found = sql.execute_sql(
            f"SELECT {function}({escaped(client, column)})"
            f" FROM {sql.make_qualified_table_name(table)} WHERE {escaped(client, name)} = %s",
            value,
        )
        return found[0][0] if found else None
    return None
