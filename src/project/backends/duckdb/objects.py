"""Lists the objects of attached DuckDB databases, compares them, and copies some of them."""

from collections.abc import Set
from contextlib import suppress
from typing import NamedTuple

import duckdb
from duckdb import DuckDBPyConnection as Connection

from project.backends.draft import Relation
from project.backends.readers.duckdb import rows_digest
from project.sql import identifier, literal

# Those that may depend on others come first.
LISTING = """
    select kind, schema_name, name, string_agg(definition, ' ' order by definition) from (
        select 1 as rank, 'view' as kind, database_name, schema_name, view_name as name,
            view_oid as oid, concat(sql, comment) as definition
            from duckdb_views() where not internal
        union all select 2, 'table', database_name, schema_name, table_name, table_oid,
            concat(sql, comment) from duckdb_tables()
        union all select 2, 'table', database_name, schema_name, table_name, table_oid, sql
            from duckdb_indexes()
        union all select 2, 'table', database_name, schema_name, table_name, table_oid,
            concat(column_name, comment) from duckdb_columns()
            semi join duckdb_tables() using (database_name, table_oid)
        union all select 3, if(function_type = 'macro', 'macro', 'macro table'), database_name,
            schema_name, function_name, function_oid, concat(parameters::text, macro_definition)
            from duckdb_functions() where not internal and macro_definition is not null
        union all select 4, 'sequence', database_name, schema_name, sequence_name, sequence_oid, sql
            from duckdb_sequences()
        union all select 5, 'type', database_name, schema_name, type_name, type_oid,
            concat(labels::text) from duckdb_types() where not internal
        union all select 6, 'schema', database_name, schema_name, null, oid, ''
            from duckdb_schemas() where not internal
    ) where database_name = {} group by 1, 2, 3 order by min(rank), min(oid) desc
"""


class Object(NamedTuple):
    kind: str
    # Quoted, with its schema.
    name: str
    definition: str


def place(kind: str, name: str) -> str:
    """A table and a view of one name take each other's place, and case does not count."""
    return (name if kind in ("table", "view") else f"{kind} {name}").casefold()


class Database:
    """One that `connection` has attached, with the objects that it held then, by `place`."""

    def __init__(self, connection: Connection, alias: str) -> None:
        self.connection, self.name = connection, identifier(alias)
        self.objects: dict[str, Object] = {}
        for kind, *path, text in connection.execute(LISTING.format(literal(alias))).fetchall():
            name = identifier(*filter(None, path))
            self.objects[place(kind, name)] = Object(kind, name, text)

    def differs(self, other: "Database", at: str) -> bool:
        """Whether the two have different things at a place, by definition or by rows."""
        found = self.objects.get(at)
        if found != other.objects.get(at):
            return True
        if not found or found.kind != "table":
            return False
        return self.digest(found.name) != other.digest(found.name)

    def digest(self, table: str) -> str:
        return rows_digest(self.connection, f"from {self.name}.{table}")

    def keep_only(self, places: Set[str]) -> None:
        """Drop the rest, but for the schemas that these are in."""
        for at in [at for at in self.objects if at not in places]:
            with suppress(duckdb.DependencyException):
                self._drop(at)

    def take_from(self, other: "Database", places: Set[str]) -> None:
        """In one transaction, empty these places, and copy all that `other` has."""
        # `copy from database` would fill a table before the one that its foreign key points at.
        tables = [each.name for each in reversed(other.objects.values()) if each.kind == "table"]
        columns = {table: other.stored_columns(table) for table in tables}
        self.connection.begin()
        for at, found in list(self.objects.items()):
            if at in places and not (found.kind == "schema" and at in other.objects):
                self._drop(at)
        self.connection.execute(f"copy from database {other.name} to {self.name} (schema)")
        for table, listed in columns.items():
            rows = f"select {listed} from {other.name}.{table}"
            self.connection.execute(f"insert into {self.name}.{table} ({listed}) {rows}")
        self.connection.commit()

    def stored_columns(self, table: str) -> str:
        """No listing marks a generated column, but DuckDB refuses to plan an insert into one."""
        table, stored = f"{self.name}.{table}", []
        for name, *_ in self.connection.execute(f"describe {table}").fetchall():
            with suppress(duckdb.BinderException):
                insert = f"insert into {table} ({identifier(name)}) values (null)"
                self.connection.execute(f"explain {insert}")
                stored.append(identifier(name))
        return ", ".join(stored)

    def _drop(self, at: str) -> None:
        kind, name, _ = self.objects[at]
        self.connection.execute(f"drop {kind} {self.name}.{name}")
        del self.objects[at]


def store_rows(connection: Connection, relation: Relation) -> None:
    """If it is a view, put a table with its rows in its place."""
    views = "select schema_name, view_name from duckdb_views()"
    found = connection.execute(f"{views} where database_name = current_database()").fetchall()
    if relation.key not in {Relation(*each).key for each in found}:
        return
    view = identifier(*relation)
    connection.execute(
        f"create temp table _project_rows as from {view}; begin; drop view {view};"
        f" create table {view} as from _project_rows; commit; drop table _project_rows"
    )
