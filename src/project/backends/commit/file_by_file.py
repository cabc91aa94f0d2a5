"""dlt's own commit to a SQL destination, a file at a time, with a plan's deletes before it."""

from contextlib import suppress
from datetime import datetime
from typing import cast

import dlt
from dlt.common.schema.utils import get_nested_tables
from dlt.destinations.exceptions import DatabaseUndefinedRelation
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.backends.commit.chain import Chain, name_of
from project.backends.commit.committer import Committer, SchemaTimes
from project.backends.commit.deletes import delete_listed, delete_unfinished, escaped, has_ended
from project.backends.commit.inserted import is_inserted
from project.backends.commit.stored import SqlRows
from project.environment.patches.started_jobs import StartedJobs
from project.rows.plan import LoadPlan
from project.rows.stored import Abilities, StoredRows


class FileByFile(Committer):
    abilities = Abilities(can_delete=True)

    def client(self, schema: dlt.Schema) -> SqlJobClientBase:
        return cast(SqlJobClientBase, super().client(schema))

    def stored_rows(self, schema: dlt.Schema) -> StoredRows:
        return SqlRows(self.abilities, self.client(schema), self.lock)

    def apply(self) -> list[str]:
        client = self.pipeline.destination_client()
        # By default dlt empties a table first and fills it later.
        supported = client.capabilities.supported_replace_strategies or ()
        if not client.config.get("replace_strategy") and "insert-from-staging" in supported:
            self.pipeline.destination.config_params["replace_strategy"] = "insert-from-staging"
        for load_id in self.pipeline.list_normalized_load_packages():
            self._delete_planned(load_id)
            self._note_inserted(load_id)
        return super().apply()

    def unfinished_load(self) -> str:
        """That of the newest state. Older ones do not count: `_dlt_loads` may have been pruned."""
        client = self._own_client()
        with client, suppress(DatabaseUndefinedRelation):
            found = client.sql_client.execute_sql(
                f"SELECT MAX({escaped(client, '_dlt_load_id')})"
                f" FROM {_table(client, client.schema.state_table_name)}"
                f" WHERE {escaped(client, 'pipeline_name')} = %s",
                self.pipeline.pipeline_name,
            )
            if (newest := found and found[0][0]) and not has_ended(client, newest):
                return newest
        return ""

    def take_back(self, load_id: str, schema: dlt.Schema) -> None:
        appended = [t for t in schema.data_tables() if t.get("write_disposition") == "append"]
        client = self._own_client(schema.name)
        with client, suppress(DatabaseUndefinedRelation):
            for root in (name_of(table) for table in appended if not table.get("parent")):
                delete_unfinished(client, _stored_chain(client, root), load_id)

    def schema_times(self, schema: dlt.Schema) -> SchemaTimes:
        def time(function: str, table: str) -> datetime | None:
            found = client.sql_client.execute_sql(
                f"SELECT {function}({escaped(client, 'inserted_at')}) FROM {_table(client, table)}"
                f" WHERE {escaped(client, 'schema_name')} = %s",
                schema.name,
            )
            return found[0][0] if found else None

        with suppress(DatabaseUndefinedRelation), self.client(schema) as client:
            last = time("MAX", schema.loads_table_name)
            return SchemaTimes(time("MIN", schema.version_table_name), [last] if last else [])
        return SchemaTimes()

    def _delete_planned(self, load_id: str) -> None:
        """It spares the package's own rows, so it can be repeated."""
        plan = LoadPlan.of(self.pipeline.get_load_package_state(load_id))
        if plan.deleted_rows:
            schema = self.pipeline.get_load_package_info(load_id).schema_name
            with self._own_client(schema) as client:
                for table, listed in plan.deleted_rows.items():
                    chain = _stored_chain(client, table)
                    delete_listed(client, chain, listed, plan.owners(table, schema))

    def _note_inserted(self, load_id: str) -> None:
        """A run may die between a file's insert and dlt's note of it."""
        started = StartedJobs(self.pipeline, load_id)
        for file in started.without_note():
            schema = self.pipeline.get_load_package_info(load_id).schema_name
            if is_inserted(self._own_client(schema), load_id, file):
                started.note_completed(file)

    def _own_client(self, schema: str = "") -> SqlJobClientBase:
        return cast(SqlJobClientBase, self.pipeline.destination_client(schema))


def _stored_chain(client: SqlJobClientBase, root: str) -> Chain:
    if root not in client.schema.tables:
        return []
    nested = cast(Chain, get_nested_tables(client.schema.tables, root))
    stored = dict(client.get_storage_tables([name_of(table) for table in nested]))
    return [table for table in nested if stored[name_of(table)]] if stored[root] else []


def _table(client: SqlJobClientBase, name: str) -> str:
    return client.sql_client.make_qualified_table_name(name)
