"""Applies one load package, its state and its `_dlt_loads` row in a single transaction."""

import hashlib
from contextlib import suppress

from dlt.common.destination import PreparedTableSchema
from dlt.common.runtime.signals import raise_if_signalled
from dlt.common.schema.typing import TSchemaTables
from dlt.common.schema.utils import get_nested_tables, get_root_table, has_table_seen_data
from dlt.common.storages.load_package import LoadPackageStateInjectableContext
from dlt.common.storages.load_storage import ParsedLoadJobFileName
from dlt.destinations.exceptions import DatabaseException, DatabaseUndefinedRelation

from project.backends.commit import merges
from project.backends.commit.chain import Chain, name_of
from project.backends.commit.deletes import (
    MANY_VALUES,
    delete_copies,
    delete_rows,
    has_ended,
    unstage_stored,
)
from project.backends.commit.engine import Engine
from project.backends.commit.migration import Migration
from project.environment.patches.sql_clients import kept_in_transaction
from project.errors import RunError
from project.rows.target.plan import DeleteCopies, DeleteRows, LoadPlan


class Transaction:
    def __init__(self, engine: Engine, package: LoadPackageStateInjectableContext) -> None:
        self.engine, self.client, self.sql = engine, engine.client, engine.sql
        self.schema = self.client.schema
        self.load_id: str = package.load_id
        self.doing = "changing the tables' columns"
        self.plan = LoadPlan.of(package.state)
        self.files: dict[str, list[str]] = {}
        for job in sorted(package.storage.list_new_jobs(self.load_id)):
            path = package.storage.storage.make_full_path(job)
            self.files.setdefault(ParsedLoadJobFileName.parse(job).table_name, []).append(path)

    def commit(self) -> TSchemaTables:
        """Returns the tables and columns that were added."""
        if self._was_committed():
            return {}
        files = [file for files in self.files.values() for file in files]
        try:
            return self.engine.sparing_memory(files, self._apply)
        except (DatabaseException, self.sql.dbapi.Error) as error:  # type: ignore[attr-defined]
            raise RunError(f"{self.doing} failed: {str(error).strip()}") from error

    def _apply(self) -> TSchemaTables:
        roots = {name_of(get_root_table(self.schema.tables, name)) for name in self.files}
        chains = [self._chain(root) for root in sorted(roots)]
        migration = Migration(self.engine, chains, self.plan)
        with self.sql.begin_transaction(), kept_in_transaction(self.sql, _temporary_name):
            added = migration.apply()
            for doomed in self.plan.all(DeleteRows):
                if doomed.table in migration.stored and doomed.table in self.schema.tables:
                    delete_rows(self.client, self._chain(doomed.table), doomed, MANY_VALUES)
            for chain in chains:
                raise_if_signalled()
                self.doing = f"loading table '{name_of(chain[0])}'"
                for table in chain:
                    if name_of(table) not in migration.stored.keys() - migration.refreshed:
                        self.engine.shape(table, self._files(table))
                is_merge = chain[0]["write_disposition"] == "merge"
                if is_merge and name_of(chain[0]) not in migration.stored:
                    is_merge = not (
                        self.plan.keys_are_unique and self.engine.only_inserts(chain[0])
                    )
                (self._merge if is_merge else self._insert)(chain)
            self.doing = "committing the load"
            self.client.complete_load(self.load_id)
        return added

    def _was_committed(self) -> bool:
        """A run may die between the commit and dlt's note of it."""
        with suppress(DatabaseUndefinedRelation):
            return has_ended(self.client, self.load_id)
        return False

    def _chain(self, root: str) -> Chain:
        """A table and its nested tables, parents first."""
        tables = get_nested_tables(self.schema.tables, root)
        return [
            self.client.prepare_load_table(name_of(t)) for t in tables if has_table_seen_data(t)
        ]

    def _insert(self, chain: Chain) -> None:
        if deletes := self.plan.all(DeleteCopies, name_of(chain[0])):
            self.engine.stage(chain[0], self._files(chain[0]))
        for copies in deletes:
            delete_copies(self.client, chain, copies)
        for table in chain:
            self.engine.insert(table, self._files(table))

    def _files(self, table: PreparedTableSchema) -> list[str]:
        return self.files.get(name_of(table), [])

    def _merge(self, chain: Chain) -> None:
        root = chain[0]
        # dlt would add the nested rows of a parent that it skips.
        skips = root.get("x-merge-strategy") == "insert-only" and len(chain) > 1
        for table in chain:
            (self.engine.stage_copy if skips else self.engine.stage)(table, self._files(table))
        if skips:
            unstage_stored(self.client, chain)
        if self.plan.keys_are_unique:
            merges.declare_unique(root)
        for statement in self.engine.merge_statements(chain):
            self.sql.execute_sql(statement)


def _temporary_name(table: str) -> str:
    return f"_staged_{hashlib.sha256(table.encode()).hexdigest()[:16]}"
