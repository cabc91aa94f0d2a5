"""Reads one snapshot of a lake."""

from functools import cached_property

from duckdb import DuckDBPyConnection as Connection

from project.backends.ducklake.lake_catalog import ALL_THREADS, WITHOUT_STATISTICS, Catalog
from project.backends.readers.duckdb import DuckDbReader


def enter(connection: Connection, catalog: Catalog) -> None:
    """Make the lake the current database. DuckDB reads all of its tables' columns for that."""
    connection.execute(f"use {catalog.lake}")
    if not catalog.is_mended(connection):
        connection.execute("set disabled_optimizers = ?", [WITHOUT_STATISTICS])


class LakeReader(DuckDbReader):
    """It lists tables from the catalog, where DuckDB would also fetch each one's statistics."""

    def __init__(self, connection: Connection, schema: str, catalog: Catalog) -> None:
        self.catalog = catalog
        connection.begin()  # All that is read comes from one snapshot.
        super().__init__(connection, schema)

    def tables(self) -> list[str]:
        return self._tables

    @cached_property
    def _tables(self) -> list[str]:
        catalog, current = self.catalog, "from ducklake_current_snapshot(?)"
        [(snapshot,)] = self._connection.execute(current, [catalog.lake]).fetchall()
        is_live = "begin_snapshot <= $at and coalesce(end_snapshot > $at, true)"
        members = " union all ".join(
            f"select {kind}_name as name, schema_id from {catalog.table(kind)} where {is_live}"
            for kind in ("table", "view")
        )
        found = self._connection.execute(
            f"select name from ({members}) where schema_id in (select schema_id"
            f" from {catalog.table('schema')} where schema_name = $schema and {is_live})"
            " order by 1",
            {"at": snapshot, "schema": self.schema},
        )
        return [name for (name,) in found.fetchall()]

    def _enter_schema(self) -> None:
        enter(self._connection, self.catalog)
        super()._enter_schema()
        self._connection.execute(ALL_THREADS)
