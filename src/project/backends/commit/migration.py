"""Brings the stored tables to the package's schema, and empties those that it replaces."""

import json
from contextlib import AbstractContextManager, ExitStack
from typing import cast

from dlt.common.destination import PreparedTableSchema
from dlt.common.schema.typing import TColumnSchema, TSchemaTables, TTableSchemaColumns

from project.backends.commit.chain import Chain, name_of
from project.backends.commit.engine import Engine
from project.environment.patches.sql_clients import assume_stored_schema
from project.errors import RunError
from project.rows.target.plan import LoadPlan
from project.rows.values.widening import holds, rounds


class Migration:
    """Made before the transaction opens: dlt's look-ups may fail, which would roll it back."""

    def __init__(self, engine: Engine, chains: list[Chain], plan: LoadPlan) -> None:
        self.engine, self.client, self.sql = engine, engine.client, engine.sql
        self.schema = self.client.schema
        self.last = self.client.get_stored_schema(self.schema.name)
        self.before: TSchemaTables = json.loads(self.last.schema)["tables"] if self.last else {}
        self.refreshed, self.emptied = plan.dropped_tables, set(plan.emptied_tables)
        self.loaded = {name_of(table) for chain in chains for table in chain}
        for chain in chains:
            if chain[0]["write_disposition"] == "replace":
                self.emptied.update(name_of(table) for table in chain)
        known = {*self.before, *self.loaded, *self.refreshed, *self.emptied}
        self.stored = {
            name: found for name, found in self.client.get_storage_tables(known) if found
        }

    def apply(self) -> TSchemaTables:
        """Rows are deleted last: DuckDB cannot alter a table after that, in one transaction."""
        self.client.initialize_storage()
        cleared = (self.emptied | self.refreshed) & set(self.stored)
        dropped = {name for name in cleared if self._must_drop(name)}
        forgets_versions = bool(self.refreshed and self.last)
        same = self.last and self.last.version_hash == self.schema.stored_version_hash
        assume_stored_schema(self.client, self.last if same and not forgets_versions else None)
        with self.engine.keeping_views(dropped):
            self.client.drop_tables(*dropped, delete_schema=forgets_versions)
            added = self._alter(set(self.stored).intersection(self.schema.tables) - dropped)
        for name in cleared - dropped:
            # TRUNCATE would show an empty table to a reader whose snapshot is older.
            self.sql.execute_sql(f"DELETE FROM {self.sql.make_qualified_table_name(name)}")
        return added

    def _alter(self, existing: set[str]) -> TSchemaTables:
        retyped = {name: columns for name in existing if (columns := self._too_narrow(name))}
        with ExitStack() as stack:
            for name, columns in retyped.items():
                stack.enter_context(self._retyping(name, columns))
            for name in (existing & self.loaded) - set(retyped):
                self._allow_nulls(name)
            tables = {*self.loaded, *retyped, *self.schema.dlt_table_names()}
            return self.client.update_stored_schema(tables, force=True) or {}

    def _must_drop(self, name: str) -> bool:
        if name in self.refreshed and not (self.engine.has_dependent_views and name in self.loaded):
            return True
        lost = name in self.refreshed and set(self.stored[name]) - set(self._columns(name))
        return bool(lost or (name in self.loaded and self._changed(name)))

    def _columns(self, name: str) -> TTableSchemaColumns:
        return self.schema.get_table_columns(name)

    def _type(self, name: str, column: TColumnSchema) -> str:
        table = cast(PreparedTableSchema, self.schema.tables[name])
        return self.client.type_mapper.to_destination_type(column, table)

    def _changed(self, name: str) -> set[str]:
        """The stored columns whose type is another than in the last load's schema."""
        before = self.before.get(name, {}).get("columns", {})
        return {
            key
            for key, column in self._columns(name).items()
            if key in self.stored[name] and before.get(key, {}).get("data_type")
            if self._type(name, {"name": key, **before[key]}) != self._type(name, column)
        }

    def _too_narrow(self, name: str) -> TTableSchemaColumns:
        """The columns to retype. Another source may have made the table, so ask the database."""
        changed, stored = self._changed(name), self.stored[name]
        return {
            key: column
            for key, column in self._columns(name).items()
            if key in stored
            if rounds(stored[key], column) or (key in changed and not holds(stored[key], column))
        }

    def _retyping(self, name: str, columns: TTableSchemaColumns) -> AbstractContextManager[None]:
        """A new type must give back every stored value."""
        table, types = self.sql.make_qualified_table_name(name), {}
        for key, column in columns.items():
            escaped = self.sql.escape_column_name(key)
            old, new = self._type(name, self.stored[name][key]), self._type(name, column)
            back = f"CAST(CAST({escaped} AS {new}) AS {old})"
            if self.sql.execute_sql(f"SELECT 1 FROM {table} WHERE {back} <> {escaped} LIMIT 1"):
                raise RunError(
                    f"column '{key}' of table '{name}' holds {old} values that {new} would change",
                    "Give it a wider type under `columns`, or reload it with --full-refresh.",
                )
            types[escaped] = new
        return self.engine.retyping(name, types)

    def _allow_nulls(self, name: str) -> None:
        """Stored rows have no value for a new column, and a column may have become optional."""
        alter = f"ALTER TABLE {self.sql.make_qualified_table_name(name)}"
        stored = {key.lower(): column for key, column in self.stored[name].items()}
        before = self.before.get(name, {}).get("columns", {})
        for key, column in self._columns(name).items():
            escaped, optional = self.sql.escape_column_name(key), column.get("nullable", True)
            was_required = not before.get(key, {}).get("nullable", True)
            if key.lower() not in stored:
                if not optional:
                    self.sql.execute_sql(f"{alter} ADD COLUMN {escaped} {self._type(name, column)}")
            elif optional and was_required and not stored[key.lower()]["nullable"]:
                self.sql.execute_sql(f"{alter} ALTER COLUMN {escaped} DROP NOT NULL")
