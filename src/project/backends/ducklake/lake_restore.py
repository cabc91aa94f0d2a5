"""Makes a DuckLake's tables anew from a snapshot, with all that they had besides their rows.

Every function takes a connection whose current database is the lake.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from duckdb import DuckDBPyConnection as Connection

from project.backends.ducklake.lake_catalog import Catalog
from project.sql import identifier, literal

HERE = "database_name = current_database() and schema_name = ?"


@dataclass
class Definition:
    columns: list[str] = field(default_factory=list)
    # Each follows `alter table NAME`: partitioning and sorting.
    alterations: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    options: list[tuple[str, str]] = field(default_factory=list)


class Contents(NamedTuple):
    tables: dict[str, Definition]
    views: dict[str, list[str]]  # The statements that make each, oldest view first.


def contents(connection: Connection, catalog: Catalog, schema: str, snapshot: int) -> Contents:
    """What `schema` holds, on a connection that sees the lake at `snapshot`."""

    def rows(sql: str) -> list[tuple[str, ...]]:
        return connection.execute(sql, [schema]).fetchall()

    def comment(kind: str, text: str | None, *name: str) -> list[str]:
        return [f"comment on {kind} {identifier(schema, *name)} is {literal(text)}"] if text else []

    live = partial(catalog.live, snapshot=snapshot)
    tables = {
        name: Definition(comments=comment("table", text, name))
        for name, text in rows(f"select table_name, comment from duckdb_tables() where {HERE}")
    }
    for name, column, kind, is_nullable, default, text in rows(
        "select table_name, column_name, data_type, is_nullable, column_default, comment"
        f" from duckdb_columns() where {HERE} order by column_index"
    ):
        if table := tables.get(name):
            table.comments += comment("column", text, name, column)
            table.columns.append(
                f"{identifier(column)} {kind}{'' if is_nullable else ' not null'}"
                + (f" default {default}" if default not in (None, "NULL") else "")
            )
    ours = f"(from {live('table')} join {live('schema')} using (schema_id) where schema_name = ?)"
    for name, transforms, columns in rows(
        "select table_name, list(transform order by partition_key_index),"
        f" list(column_name order by partition_key_index) from {ours}"
        f" join {live('partition_info')} using (table_id)"
        f" join {catalog.table('partition_column')} using (table_id, partition_id)"
        f" join {live('column')} using (table_id, column_id) group by 1"
    ):
        keys = ", ".join(map(_partition_key, transforms, columns))
        tables[name].alterations.append(f"set partitioned by ({keys})")
    for name, keys in rows(
        "select table_name, string_agg(concat_ws(' ', expression, sort_direction,"
        f" replace(null_order, '_', ' ')), ', ' order by sort_key_index) from {ours}"
        f" join {live('sort_info')} using (table_id)"
        f" join {catalog.table('sort_expression')} using (table_id, sort_id) group by 1"
    ):
        tables[name].alterations.append(f"set sorted by ({keys})")
    for name, key, value in rows(
        f"select table_name, key, value from {ours}"
        f" join {catalog.table('metadata')} on scope = 'table' and scope_id = table_id"
    ):
        tables[name].options.append((key, value))
    views = rows(
        f"select view_name, sql, comment from duckdb_views() where {HERE} order by view_oid"
    )
    return Contents(
        tables, {name: [sql, *comment("view", text, name)] for name, sql, text in views}
    )


def restore(connection: Connection, schema: str, snapshot: int, then: Contents) -> None:
    """Make `schema` as it was at `snapshot`, when it held `then`, in one new snapshot."""
    connection.begin()
    connection.execute(f"create schema if not exists {identifier(schema)}")
    for kind in ("view", "table"):
        found = connection.execute(
            f"select {kind}_name from duckdb_{kind}s() where {HERE}", [schema]
        )
        for (name,) in found.fetchall():
            if kind == "view" or name not in then.tables:
                connection.execute(f"drop {kind} {identifier(schema, name)}")
    for name, definition in then.tables.items():
        _copy(connection, schema, name, definition, snapshot)
    # DuckLake gives a view's statement without its schema.
    connection.execute("set schema = ?", [identifier(schema)])
    for statements in then.views.values():
        connection.execute(";".join(statements))
    connection.commit()
    _set_options(connection, schema, then.tables)


def take_over(
    connection: Connection, source: str, names: set[tuple[str, str]], made: dict[str, Contents]
) -> None:
    """Make these tables and views as the attached lake `source` has them, and commit."""
    for schema in made:
        connection.execute(f"create schema if not exists {identifier(schema)}")
        for kind in ("view", "table"):
            sql = f"select {kind}_name from duckdb_{kind}s() where {HERE}"
            for (name,) in connection.execute(sql, [schema]).fetchall():
                if (schema, name) in names:
                    connection.execute(f"drop {kind} {identifier(schema, name)}")
    tables = {
        schema: {name: was for name, was in there.tables.items() if (schema, name) in names}
        for schema, there in made.items()
    }
    for schema, definitions in tables.items():
        for name, was in definitions.items():
            _fill(connection, identifier(schema, name), was, identifier(source, schema, name))
    sql = "select schema_name, view_name from duckdb_views() where database_name = ?"
    sql += " order by view_oid"
    for schema, name in connection.execute(sql, [source]).fetchall():
        if (schema, name) in names:
            connection.execute("set schema = ?", [identifier(schema)])
            connection.execute(";".join(made[schema].views[name]))
    connection.commit()
    for schema, definitions in tables.items():
        _set_options(connection, schema, definitions)


def rewrite(connection: Connection, catalog: Catalog, schema: str, name: str) -> None:
    """Put a table's present rows and columns into new files."""
    [(now,)] = connection.execute("from ducklake_current_snapshot(current_database())").fetchall()
    definition = contents(connection, catalog, schema, now).tables[name]
    connection.begin()
    _copy(connection, schema, name, definition, now)
    connection.commit()
    _set_options(connection, schema, {name: definition})


def _copy(connection: Connection, schema: str, name: str, was: Definition, snapshot: int) -> None:
    # By way of a second table: once a new one has the name, `at` reads that one.
    table, rows = identifier(schema, name), identifier(schema, f"_restoring_{uuid4().hex}")
    connection.execute(f"create table {rows} as from {table} at (version => {snapshot})")
    _fill(connection, table, was, rows)
    connection.execute(f"drop table {rows}")


def _fill(connection: Connection, table: str, was: Definition, rows: str) -> None:
    for statement in [
        f"create or replace table {table} ({', '.join(was.columns)})",
        *(f"alter table {table} {alteration}" for alteration in was.alterations),
        f"insert into {table} from {rows}",
        *was.comments,
    ]:
        connection.execute(statement)


def _set_options(connection: Connection, schema: str, tables: dict[str, Definition]) -> None:
    """Options are not versioned, and a table takes none before it is committed."""
    for name, definition in tables.items():
        for key, value in definition.options:
            connection.execute(
                "call ducklake_set_option(current_database(), ?, ?, schema => ?, table_name => ?)",
                [key, value, schema, name],
            )


def _partition_key(transform: str, column: str) -> str:
    """The catalog says `identity`, `year` or `bucket(8)`."""
    function, _, argument = transform.removesuffix(")").partition("(")
    arguments = ", ".join(filter(None, [argument, identifier(column)]))
    return arguments if function == "identity" else f"{function}({arguments})"
