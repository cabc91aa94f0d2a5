"""Deletes the stored rows that a load is about to bring again, with their nested rows.

Only rows from this source's finished loads go: another source may share the table.
"""

from collections.abc import Iterable
from typing import Any

from dlt.common.schema.utils import get_first_column_name_with_prop
from sqlglot.expressions import Literal


def delete_listed(client: Any, chain: list[Any], column: str, values: list[str]) -> None:
    if values and chain and column in chain[0]["columns"]:
        listed = f"{escaped(client, column)} IN ({_texts(client, values)})"
        _delete(client, chain, f"{listed} AND {_of_own_loads(client)}")


def delete_overlap(client: Any, chain: list[Any], key: list[str], loads: list[str] | None) -> None:
    """Delete rows that match a staged one on `key`, or on all their data if it is empty.

    `loads` keeps it to the rows of those loads.
    """
    root, sql = chain[0], client.sql_client
    data = [name for name in root["columns"] if not name.lower().startswith("_dlt_")]
    columns = key if key and set(key) <= set(root["columns"]) else data
    # As text, rows with nulls compare equal and the database can still hash them.
    row = f"CAST(ROW({', '.join(map(sql.escape_column_name, columns))}) AS TEXT)"
    matches = f"{row} IN (SELECT {row} FROM {sql.get_qualified_table_names(root['name'])[1]})"
    _delete(client, chain, f"{_of_own_loads(client, loads)} AND {matches}")


def delete_unfinished(client: Any, chain: list[Any], load_id: str) -> None:
    """Delete the rows of a load, unless it has ended after all."""
    if chain and client.schema.naming.normalize_path("_dlt_load_id") in chain[0]["columns"]:
        of_load = _of_own_loads(client, [load_id])
        _delete(client, chain, f"{of_load} AND NOT ({_of_own_loads(client)})")


def unstage_stored(client: Any, chain: list[Any]) -> None:
    """Delete from the staged rows those whose id the table has already."""
    row_id, sql = _hinted(client, chain[0], "row_key"), client.sql_client
    stored = f"SELECT {row_id} FROM {sql.make_qualified_table_name(chain[0]['name'])}"
    with sql.with_staging_dataset():
        _delete(client, chain, f"{row_id} IN ({stored})")


def _of_own_loads(client: Any, loads: list[str] | None = None) -> str:
    table = client.sql_client.make_qualified_table_name(client.schema.loads_table_name)
    own = f"{escaped(client, 'schema_name')} = {_texts(client, [client.schema.name])}"
    every = f"SELECT {escaped(client, 'load_id')} FROM {table} WHERE {own}"
    return f"{escaped(client, '_dlt_load_id')} IN ({_texts(client, loads) if loads else every})"


def _delete(client: Any, chain: list[Any], condition: str) -> None:
    tables, sql = {table["name"]: table for table in chain}, client.sql_client
    conditions = {chain[0]["name"]: condition}
    for table in chain[1:]:
        parent = table["parent"]
        link, key = _hinted(client, table, "parent_key"), _hinted(client, tables[parent], "row_key")
        parents = f"{sql.make_qualified_table_name(parent)} WHERE {conditions[parent]}"
        conditions[table["name"]] = f"{link} IN (SELECT {key} FROM {parents})"
    for name, where in reversed(conditions.items()):
        sql.execute_sql(f"DELETE FROM {sql.make_qualified_table_name(name)} WHERE {where}")


def escaped(client: Any, name: str) -> str:
    return client.sql_client.escape_column_name(client.schema.naming.normalize_path(name))


def _hinted(client: Any, table: Any, hint: str) -> str:
    return client.sql_client.escape_column_name(get_first_column_name_with_prop(table, hint))


def _texts(client: Any, values: Iterable[str]) -> str:
    dialect = client.capabilities.sqlglot_dialect
    return ", ".join(Literal.string(value).sql(dialect) for value in values)
