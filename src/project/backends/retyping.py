"""Changes the types of a dbt model's columns, in dbt's own transaction and process."""

# ruff: noqa: ANN401
from typing import Any


def retype(adapter: Any, table: Any, types: dict[str, str]) -> None:
    """`adapter` and `table` are dbt's. The columns keep their order where the database can."""
    casts = {adapter.quote(name): kind for name, kind in types.items()}
    if adapter.type() == "postgres":
        from project.backends.postgres.dependents import views_aside

        changes = (f"alter {name} type {kind} using {name}::{kind}" for name, kind in casts.items())
        cursor = adapter.connections.get_thread_connection().handle.cursor()
        with views_aside(cursor, [str(table.include(database=False))]):
            adapter.execute(f"alter table {table} {', '.join(changes)}")
    elif adapter.type() != "duckdb":
        for name, kind in types.items():
            adapter.alter_column_type(table, name, kind)
    elif adapter.is_ducklake(table):  # It alters few types in place.
        changes = (f"{name}::{kind} as {name}" for name, kind in casts.items())
        rows = f"select * replace ({', '.join(changes)}) from {table}"
        adapter.execute(f"create or replace table {table} as {rows}")
    else:
        _in_duckdb(adapter, table, casts)


def _in_duckdb(adapter: Any, table: Any, casts: dict[str, str]) -> None:
    """DuckDB alters no table that has an index."""
    where = (table.database, table.schema, table.identifier)
    _, cursor = adapter.add_query(
        "select index_name, sql from duckdb_indexes()"
        " where database_name = ? and schema_name = ? and table_name = ?",
        bindings=where,
    )
    indexes = cursor.fetchall()
    for index, _ in indexes:
        adapter.execute(f"drop index {table.incorporate(path={'identifier': index})}")
    for name, kind in casts.items():
        adapter.execute(f"alter table {table} alter {name} type {kind}")
    for _, definition in indexes:
        adapter.execute(definition)
