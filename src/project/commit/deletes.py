"""Deletes the stored rows that a load is about to bring again, with their nested rows."""

from typing import Any

from dlt.common.schema.typing import C_DLT_LOAD_ID
from dlt.common.schema.utils import get_first_column_name_with_prop
from sqlglot.expressions import Literal


def delete_listed(sql: Any, chain: list[Any], load_id: str, column: str, values: list[str]) -> None:
    """Delete the rows of other loads than `load_id` whose `column` is among `values`."""
    if values and chain and column in chain[0]["columns"]:
        own = _is_among(sql, _load_column(chain[0]), [load_id])
        _delete(sql, chain, f"{_is_among(sql, column, values)} AND NOT ({own})")


def delete_overlap(sql: Any, chain: list[Any], key: list[str], loads: list[str] | None) -> None:
    """Delete rows that match a staged one on `key`, or on all their data if it is empty.

    `loads` keeps it to the rows of those loads.
    """
    root = chain[0]
    data = [name for name in root["columns"] if not name.lower().startswith("_dlt_")]
    columns = key if key and set(key) <= set(root["columns"]) else data
    # As text, rows with nulls compare equal and the database can still hash them.
    row = f"CAST(ROW({', '.join(map(sql.escape_column_name, columns))}) AS TEXT)"
    condition = f"{row} IN (SELECT {row} FROM {sql.get_qualified_table_names(root['name'])[1]})"
    if loads is not None:
        condition = f"{_is_among(sql, _load_column(root), loads)} AND {condition}"
    _delete(sql, chain, condition)


def unstage_stored(sql: Any, chain: list[Any]) -> None:
    """Delete from the staged rows those whose id the table has already."""
    row_id = sql.escape_column_name(get_first_column_name_with_prop(chain[0], "row_key"))
    stored = f"SELECT {row_id} FROM {sql.make_qualified_table_name(chain[0]['name'])}"
    with sql.with_staging_dataset():
        _delete(sql, chain, f"{row_id} IN ({stored})")


def _load_column(table: Any) -> str:
    return next((name for name in table["columns"] if name.lower() == C_DLT_LOAD_ID), C_DLT_LOAD_ID)


def _is_among(sql: Any, column: str, values: list[str]) -> str:
    literals = ", ".join(
        Literal.string(value).sql(sql.capabilities.sqlglot_dialect) for value in values
    )
    return f"{sql.escape_column_name(column)} IN ({literals})"


def _delete(sql: Any, chain: list[Any], condition: str) -> None:
    tables = {table["name"]: table for table in chain}
    conditions = {chain[0]["name"]: condition}
    for table in chain[1:]:
        parent = table["parent"]
        link = sql.escape_column_name(get_first_column_name_with_prop(table, "parent_key"))
        key = sql.escape_column_name(get_first_column_name_with_prop(tables[parent], "row_key"))
        parents = f"{sql.make_qualified_table_name(parent)} WHERE {conditions[parent]}"
        conditions[table["name"]] = f"{link} IN (SELECT {key} FROM {parents})"
    for name, where in reversed(conditions.items()):
        sql.execute_sql(f"DELETE FROM {sql.make_qualified_table_name(name)} WHERE {where}")
