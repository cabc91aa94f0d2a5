"""MySQL and MariaDB, where dlt's text holds 64 kB and takes `abc`, `ABC` and `abc ` for one key."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import dlt
import sqlalchemy as sa
from dlt.common.destination import DestinationCapabilitiesContext, PreparedTableSchema
from dlt.common.schema.typing import TColumnSchema, TSchemaTables, TTableSchemaColumns
from dlt.common.schema.utils import is_complete_column
from dlt.destinations.impl.sqlalchemy.configuration import SqlalchemyClientConfiguration
from dlt.destinations.impl.sqlalchemy.db_api_client import SqlalchemyClient
from sqlalchemy.dialects import mysql
from sqlalchemy.dialects.mysql.base import MySQLDialect
from sqlalchemy.engine.interfaces import DBAPICursor

from project.backends.sqlalchemy.client import Client
from project.rows.values.limits import Limits
from project.rows.values.python import FILE, SHEET

INDEXED_LENGTH = 128  # As dlt has it.
RESERVED_DATASETS = "mysql|sys|(information|performance)_schema"
LIMITS = Limits(
    "MySQL",
    nan=False,
    infinity=False,
    json_depth=31,
    text_lengths=True,
    index_bytes=INDEXED_LENGTH,
    decimal_digits=65,
    decimal_places=30,
    columns=1_017,
    # Escapes can double a row, and a server takes a statement of 16 MiB unless it is told more.
    row_bytes=7 * 2**20,
    reserved_columns="db_(row_id|trx_id|roll_ptr)|fts_doc_id",
)
ROW_NUMBER = "_dlt_row_number"
CREATE_TABLE = re.compile(r"(\s*create table .*)\)[\s;]*", re.I | re.S)
REQUIRES_KEYS = """
    show variables where value = 'ON'
    and variable_name in ('sql_require_primary_key', 'innodb_force_primary_key')
"""
# Too many columns; a row, a key or a statement that is too long; a unique value twice.
REFUSALS = (1117, 1118, 1071, 1153, 1062)


def is_refusal(error: BaseException) -> bool:
    is_drivers = type(error).__module__.startswith(("pymysql", "MySQLdb"))
    return is_drivers and any(code in REFUSALS for code in error.args[:1])


def limits(indexes_keys: bool) -> Limits:
    return replace(LIMITS, index_hints=("unique", "primary_key")) if indexes_keys else LIMITS


class KeyingClient(SqlalchemyClient):
    """Gives each new table an invisible primary key, on a server that takes none without."""

    def open_connection(self) -> sa.Connection:
        connection = super().open_connection()
        if not sa.event.contains(connection, "before_cursor_execute", _with_key):
            sa.event.listen(connection, "before_cursor_execute", _with_key, retval=True)
        return connection


def _with_key(
    _: sa.Connection, cursor: DBAPICursor, statement: str, values: object, *__: object
) -> tuple[str, object]:
    """dlt's merges make tables from SQL text, so the text is the one place that has them all."""
    found = CREATE_TABLE.fullmatch(statement)
    if found and "PRIMARY KEY (" not in statement:
        cursor.execute(REQUIRES_KEYS)
        if cursor.fetchall():
            statement = f"{found[1]}, {ROW_NUMBER} bigint auto_increment invisible primary key)"
    return statement, values


class MySqlClient(Client):
    def __init__(
        self,
        schema: dlt.Schema,
        config: SqlalchemyClientConfiguration,
        capabilities: DestinationCapabilitiesContext,
    ) -> None:
        super().__init__(schema, config, capabilities)
        sql = self.sql_client
        self.sql_client = KeyingClient(
            sql.dataset_name, sql.staging_dataset_name, config.credentials, capabilities
        )

    def get_storage_tables(
        self, table_names: Iterable[str]
    ) -> Iterable[tuple[str, TTableSchemaColumns]]:
        for name, columns in super().get_storage_tables(table_names):
            yield name, {key: hints for key, hints in columns.items() if key != ROW_NUMBER}

    def column_object(
        self, schema_column: TColumnSchema, table: PreparedTableSchema
    ) -> sa.Column[Any]:
        column = super().column_object(schema_column, table)
        data_type, length = schema_column["data_type"], schema_column.get("precision")
        if any(map(schema_column.get, limits(self.config.create_primary_keys).index_hints)):
            length = length or INDEXED_LENGTH
        if data_type == "text":
            collation = self._exact_collation if _tells_rows_apart(schema_column) else None
            text = partial(mysql.VARCHAR, length) if length else mysql.LONGTEXT
            column.type = text(charset="utf8mb4", collation=collation)
        elif data_type == "binary":
            column.type = mysql.VARBINARY(length) if length else mysql.LONGBLOB()
        elif data_type == "json":  # MySQL's own type would round a long number. MariaDB's is text.
            column.type = mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin")
        elif data_type == "time":
            column.type = mysql.TIME(fsp=6)
        return column

    @property
    def _exact_collation(self) -> str:
        """Known once a connection is open, as it is whenever a table is made."""
        dialect = cast(MySQLDialect, self.sql_client.dialect)
        return "utf8mb4_nopad_bin" if dialect.is_mariadb else "utf8mb4_0900_bin"

    def update_stored_schema(
        self,
        only_tables: Iterable[str] | None = None,
        expected_update: TSchemaTables | None = None,
        force: bool = False,
    ) -> TSchemaTables | None:
        names = list(only_tables or self.schema.tables)
        for name in names:
            self._bring_up_to_date(name)
        return super().update_stored_schema(names, expected_update, force)  # type: ignore[arg-type]

    def _bring_up_to_date(self, name: str) -> None:
        """Plain dlt may have made the table, or a column may since have become a key."""
        sql, table = self.sql_client, cast(PreparedTableSchema, self.schema.tables[name])
        found = sql.execute_sql(
            "SELECT column_name, column_type, collation_name, is_nullable, column_comment"
            " FROM information_schema.columns WHERE table_schema = %s AND table_name = %s",
            *(sql.dataset_name, name),
        )
        changes = []
        for column, stored, collation, nullable, comment in found or []:
            hints = table["columns"].get(column)
            if not hints or not is_complete_column(hints):
                continue
            is_loose = _tells_rows_apart(hints) and collation not in (None, self._exact_collation)
            if stored in ("text", "blob", "time") or is_loose:
                kind = self.column_object(hints, table).type.compile(sql.dialect)
                if "(" in stored:  # A length is somebody's choice, and an index may rest on it.
                    kind = f"{stored} CHARACTER SET utf8mb4 COLLATE {self._exact_collation}"
                required = " NOT NULL" if nullable == "NO" else ""
                change = f"MODIFY {sql.escape_column_name(column)} {kind}{required} COMMENT %s"
                changes.append((change, comment))
        if changes:
            clauses, comments = zip(*changes, strict=True)
            alter = f"ALTER TABLE {sql.make_qualified_table_name(name)} {', '.join(clauses)}"
            with sql.begin_transaction():
                sql.native_connection.exec_driver_sql(alter, comments)


def _tells_rows_apart(column: TColumnSchema) -> bool:
    is_key = column.get("primary_key") or column.get("merge_key") or column.get("x-row-version")
    return bool(is_key) or column["name"] in (FILE, SHEET)
