"""Mends what dlt's file-by-file commit gets wrong on SQL destinations other than our own."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import dlt
from dlt.common.schema.utils import get_nested_tables
from dlt.destinations.exceptions import DatabaseUndefinedRelation
from dlt.destinations.job_client_impl import SqlJobClientWithStagingDataset

from project.commit import is_atomic
from project.commit.deletes import delete_listed, delete_unfinished, escaped


def is_piecemeal(pipeline: dlt.Pipeline) -> bool:
    is_sql = issubclass(pipeline.destination.client_class, SqlJobClientWithStagingDataset)
    return is_sql and not is_atomic(pipeline.destination)


def prepare(pipeline: dlt.Pipeline) -> None:
    """Before the pending packages load. Each step spares their rows, so it can be repeated."""
    pending = pipeline.list_normalized_load_packages()
    client: Any = pipeline.destination_client()
    # By default dlt empties a table first and fills it later.
    supported = client.capabilities.supported_replace_strategies or ()
    if not client.config.replace_strategy and "insert-from-staging" in supported:
        pipeline.destination.config_params["replace_strategy"] = "insert-from-staging"
    with client:
        _take_back(client, _unfinished(client, pipeline.pipeline_name) - set(pending))
        for load_id in pending:
            state: Any = pipeline.get_load_package_state(load_id)
            for table, order in state.get("deleted_rows", {}).items():
                delete_listed(client, _stored_chain(client, table), **order)


def take_back_pending(pipeline: dlt.Pipeline) -> None:
    """Before packages are dropped: their rows will come again."""
    packages = map(pipeline.get_load_package_info, pipeline.list_normalized_load_packages())
    begun = [
        package.load_id
        for package in packages
        if any(jobs for state, jobs in package.jobs.items() if state != "new_jobs")
    ]
    if begun:
        with pipeline.destination_client() as client:
            _take_back(client, begun)


def is_overtaken(pipeline: dlt.Pipeline, load_id: str) -> bool:
    """Whether another machine has begun a later load, and so has taken this one's rows back."""
    with pipeline.destination_client() as client:
        return any(other > load_id for other in _unfinished(client, pipeline.pipeline_name))


def refresh_is_unfinished(client: Any) -> bool:
    """A refresh starts by deleting the schema's versions, so none is older than the last load."""

    def time(function: str, table: str) -> Any:
        return client.sql_client.execute_sql(
            f"SELECT {function}({escaped(client, 'inserted_at')}) FROM {_table(client, table)}"
            f" WHERE {escaped(client, 'schema_name')} = %s",
            client.schema.name,
        )[0][0]

    with suppress(DatabaseUndefinedRelation), client:
        loaded = time("MAX", client.schema.loads_table_name)
        oldest = time("MIN", client.schema.version_table_name)
        return loaded is not None and (oldest is None or oldest > loaded)
    return False


def _unfinished(client: Any, pipeline: str) -> set[str]:
    """The loads whose state has arrived, but whose end has not."""
    load_id, schema = escaped(client, "_dlt_load_id"), client.schema
    ended = f"SELECT {escaped(client, 'load_id')} FROM {_table(client, schema.loads_table_name)}"
    with suppress(DatabaseUndefinedRelation):
        found = client.sql_client.execute_sql(
            f"SELECT {load_id} FROM {_table(client, schema.state_table_name)}"
            f" WHERE {escaped(client, 'pipeline_name')} = %s AND {load_id} NOT IN ({ended})",
            pipeline,
        )
        return {row[0] for row in found or ()}
    return set()


def _take_back(client: Any, loads: Collection[str]) -> None:
    """The state's rows go last: they are the record that there is something to take back."""
    # Athena cannot delete from its ordinary tables.
    if loads and "athena" not in client.config.destination_type:
        tables = client.schema.data_tables()
        appended = [t for t in tables if t.get("write_disposition") == "append"]
        roots = [table["name"] for table in appended if not table.get("parent")]
        for root in [*roots, client.schema.state_table_name]:
            delete_unfinished(client, _stored_chain(client, root), loads)


def _stored_chain(client: Any, root: str) -> list[Any]:
    nested = get_nested_tables(client.schema.tables, root)
    stored = dict(client.get_storage_tables([table["name"] for table in nested]))
    return [table for table in nested if stored[table["name"]]] if stored[root] else []


def _table(client: Any, name: str) -> str:
    return client.sql_client.make_qualified_table_name(name)
