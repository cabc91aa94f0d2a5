"""A table with its nested tables, as dlt describes them for a load."""

from typing import cast

from dlt.common.destination import PreparedTableSchema
from dlt.common.schema.typing import TTableSchema
from dlt.common.schema.utils import get_columns_names_with_prop

from project.environment.patches.sql_clients import SqlClient
from project.rows.target.plan import DeleteCopies

# Parents first.
Chain = list[PreparedTableSchema]


def name_of(table: TTableSchema | PreparedTableSchema) -> str:
    return str(table["name"])


def as_stated(table: PreparedTableSchema) -> TTableSchema:
    """dlt's helpers take both, and are typed for this one."""
    return cast(TTableSchema, table)


def having(table: PreparedTableSchema, hint: str) -> list[str]:
    """The names of the columns that have the hint."""
    found = get_columns_names_with_prop(as_stated(table), hint)
    # In an scd2 table the id repeats, so dlt marks it only as the version.
    return having(table, "x-row-version") if hint == "row_key" and not found else found


def hinted(sql: SqlClient, table: PreparedTableSchema, hint: str) -> str:
    """The first column that has the hint, escaped."""
    return sql.escape_column_name(having(table, hint)[0])


def data_columns(table: PreparedTableSchema) -> list[str]:
    return [name for name in table["columns"] if not name.lower().startswith("_dlt_")]


def matched_columns(table: PreparedTableSchema, copies: DeleteCopies) -> list[str]:
    """The columns in which a stored row must equal an arriving one."""
    has_key = copies.key and set(copies.key) <= set(table["columns"])
    return copies.key if has_key else data_columns(table)
