"""What dlt's SQL clients do not offer in public."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from dlt.common.destination.client import StorageSchemaInfo
from dlt.common.schema.typing import TTableSchema
from dlt.destinations.job_client_impl import SqlJobClientBase
from dlt.destinations.sql_client import SqlClientBase

# Over any driver.
SqlClient = SqlClientBase[Any]


def limit_clauses(sql: SqlClient, limit: int) -> tuple[str, str]:
    """What goes after SELECT, and at the end. Test: `tests/load/test_review.py`."""
    return sql._limit_clause_sql(limit)


def in_a_transaction(sqlalchemy_client: SqlClient) -> AbstractContextManager[object]:
    """The open one, or a new one. Test: `tests/backends/readers/test_sql_client.py`."""
    return sqlalchemy_client._ensure_transaction()


@contextmanager
def kept_in_transaction(sql: SqlClient, staged: Callable[[str], str]) -> Iterator[None]:
    """Keeps dlt's helpers in the open transaction, and has `staged` name their staging tables.

    Test: `test_a_load_is_one_snapshot_and_leaves_no_staging_dataset`.
    """
    qualified = sql.make_qualified_table_name

    def name(table: str, quote: bool = True, casefold: bool = True) -> str:
        return staged(table) if sql.is_staging_dataset_active else qualified(table, quote, casefold)

    replacements = {
        "make_qualified_table_name": name,
        "begin_transaction": nullcontext,
        "open_connection": lambda: None,
        "close_connection": lambda: None,
    }
    earlier = {method: getattr(sql, method) for method in replacements}
    vars(sql).update(replacements)
    try:
        yield
    finally:
        vars(sql).update(earlier)


def assume_stored_schema(client: SqlJobClientBase, stored: StorageSchemaInfo | None) -> None:
    """Spares the client its look-up, whose failure on a first load would end the transaction.

    Test: `test_every_merge_strategy_and_file_format`.
    """
    vars(client)["get_stored_schema_by_hash"] = lambda _: stored


def create_tables(client: SqlJobClientBase, tables: list[TTableSchema]) -> None:
    """With dlt's DDL for the destination, and no trace in `_dlt_version`.

    Test: `tests/backends/commit/test_intent.py`.
    """
    if not tables:
        return
    own, client.schema = client.schema, client.schema.clone()
    client.schema.tables.update({str(table["name"]): table for table in tables})
    client.schema._bump_version()
    skipped = {
        "get_stored_schema_by_hash": lambda _: None,
        "_update_schema_in_storage": lambda _: None,
    }
    vars(client).update(skipped)
    try:
        client.update_stored_schema([str(table["name"]) for table in tables])
    finally:
        client.schema = own
        for method in skipped:
            delattr(client, method)
