"""Moments in dlt's load of a package for which it has no hooks, and the order of its files.

Test: `tests/backends/commit/test_intent.py`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from dlt.common.destination import AnyDestination, PreparedTableSchema
from dlt.common.destination.client import LoadJob, StorageSchemaInfo
from dlt.common.destination.exceptions import DestinationUndefinedEntity
from dlt.common.schema import Schema
from dlt.common.schema.utils import get_nested_tables, get_write_disposition
from dlt.common.storages.load_storage import ParsedLoadJobFileName
from dlt.destinations.impl.filesystem.filesystem import FilesystemClient
from dlt.destinations.job_client_impl import SqlJobClientBase
from dlt.load import Load

from project.environment.patches.sql_clients import assume_stored_schema

_DLTS_START = Load.start_new_jobs


class LoadSteps(Protocol):
    def before_changes(self, schema: Schema, with_files: Iterable[str]) -> None:
        """Nothing has been dropped, altered or written yet. `with_files` names tables."""

    def before_merge(self, schema: Schema, chain: Sequence[PreparedTableSchema]) -> None:
        """The rows of a table and its nested ones are staged."""

    def around_end(self, schema: Schema, end: Callable[[], None]) -> None:
        """`end` adds the load to `_dlt_loads`."""


@contextmanager
def watching_loads(destination: AnyDestination, steps: LoadSteps) -> Iterator[None]:
    make_client, own = destination.client, vars(destination).copy()

    def client(*arguments: Any, **options: Any) -> Any:
        made: Any = make_client(*arguments, **options)
        verify, follow_up = made.verify_schema, made.create_table_chain_completed_followup_jobs
        complete, update = made.complete_load, made.update_stored_schema

        def verify_schema(only_tables: Any = None, new_jobs: Any = None) -> Any:
            verified = verify(only_tables, new_jobs)
            if new_jobs is not None:
                steps.before_changes(made.schema, {job.table_name for job in new_jobs})
            return verified

        def update_stored_schema(
            only_tables: Any = None, expected_update: Any = None, **_: Any
        ) -> Any:
            """dlt takes the tables to be as any version that it has ever stored says."""
            assume_stored_schema(made, stored_last(made))
            return update(only_tables, expected_update, force=True)

        def followup_jobs(chain: Sequence[PreparedTableSchema], jobs: Any = None) -> Any:
            requests = follow_up(chain, jobs)
            if chain[0]["write_disposition"] == "merge":
                steps.before_merge(made.schema, chain)
            return requests

        made.verify_schema, made.update_stored_schema = verify_schema, update_stored_schema
        made.create_table_chain_completed_followup_jobs = followup_jobs
        made.complete_load = lambda load: steps.around_end(made.schema, partial(complete, load))
        return made

    vars(destination)["client"] = client
    Load.start_new_jobs = _start_parents_first  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Load.start_new_jobs = _DLTS_START  # type: ignore[method-assign]
        del vars(destination)["client"]
        if "client" in own:
            vars(destination)["client"] = own["client"]


def stored_last(client: SqlJobClientBase | FilesystemClient) -> StorageSchemaInfo | None:
    """The stored version of the client's schema, if no other has been stored since."""
    with suppress(DestinationUndefinedEntity):
        last = client.get_stored_schema(client.schema.name)
        if last and last.version_hash == client.schema.stored_version_hash:
            return last
    return None


def record_schema(client: FilesystemClient) -> None:
    """dlt stores no version twice, so a schema that goes back to one would not be the newest."""
    if not (client.config.as_staging_destination or stored_last(client)):
        client._update_schema_in_storage(client.schema)


def _start_parents_first(
    loader: Load, load_id: str, schema: Schema, running: Sequence[LoadJob]
) -> Sequence[LoadJob]:
    """A nested row does not name its load, so an undo finds it only by its parent.

    A merge takes its rows from staging tables, and their order there does not matter.
    """
    storage = loader.load_storage
    waiting = {f: ParsedLoadJobFileName.parse(f).table_name for f in storage.list_new_jobs(load_id)}
    busy = {*waiting.values(), *(job.job_file_info().table_name for job in running)}
    held = {
        table["name"]
        for name in busy & schema.tables.keys()
        if get_write_disposition(schema.tables, name) != "merge"
        for table in get_nested_tables(schema.tables, name)[1:]
    }
    vars(storage)["list_new_jobs"] = lambda _: [f for f in waiting if waiting[f] not in held]
    try:
        return _DLTS_START(loader, load_id, schema, running)
    finally:
        del vars(storage)["list_new_jobs"]


def record_load(client: FilesystemClient, load_id: str) -> None:
    """Add a load to `_dlt_loads`. `complete_load` would store the current package's state too."""
    client._store_load(load_id)
