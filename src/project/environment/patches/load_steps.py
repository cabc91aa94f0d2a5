"""Moments in dlt's load of a package for which it has no hooks.

Test: `tests/backends/commit/test_intent.py`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from dlt.common.destination import AnyDestination, PreparedTableSchema
from dlt.common.destination.client import StorageSchemaInfo
from dlt.common.destination.exceptions import DestinationUndefinedEntity
from dlt.common.schema import Schema
from dlt.destinations.impl.filesystem.filesystem import FilesystemClient
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.environment.patches.sql_clients import assume_stored_schema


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
    try:
        yield
    finally:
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


def record_load(client: FilesystemClient, load_id: str) -> None:
    """Add a load to `_dlt_loads`. `complete_load` would store the current package's state too."""
    client._store_load(load_id)
