"""How files get into a DuckLake: a large one as it is, so that its rows are written only once."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

import pyarrow.parquet as pq
from dlt.common.destination import DestinationCapabilitiesContext, PreparedTableSchema
from dlt.destinations.sql_jobs import SqlMergeFollowupJob

from project.backends.commit.chain import having, name_of
from project.backends.commit.engine import T, of_format
from project.backends.duckdb.engine import DuckDbEngine, read_parquet
from project.backends.ducklake.lake_catalog import ALL_THREADS
from project.rows.package.parquet_files import LASTING, LocalParquet
from project.sql import identifier, literal

if TYPE_CHECKING:
    from dlt.destinations.impl.ducklake.sql_client import DuckLakeSqlClient

# A smaller file is written again sooner than the checks are made.
KEPT_FILE_BYTES = 2**19
THREADED_BYTES = 2**23
# The types whose bounds DuckLake is known to read rightly from a file that it did not write.
KEPT_TYPES = re.compile(
    r"BOOLEAN|(SMALL|BIG)INT|INTEGER|DOUBLE|DECIMAL\(.*\)|VARCHAR|JSON|DATE|TIME|BLOB"
    r"|TIMESTAMP( WITH TIME ZONE)?"
)
# DuckLake names a folder for a schema or a table that has such a name.
FOLDER_NAME = re.compile(r"[a-z0-9_-]+")


class DuckLakeEngine(DuckDbEngine):
    sql: "DuckLakeSqlClient"
    large_package_bytes = 30 * 2**20  # The files are compressed.

    @staticmethod
    def choose_file_formats(capabilities: DestinationCapabilitiesContext) -> None:
        capabilities.preferred_loader_file_format = "parquet"
        capabilities.parquet_format = LocalParquet(compression="snappy")

    def sparing_memory(self, files: list[str], work: Callable[[], T]) -> T:
        """A load's attachment has one thread, and gets the others only for many rows."""
        [(threads, largest_table)] = self.rows(
            "SELECT current_setting('threads'), coalesce(max(file_size_bytes), 0)"
            f" FROM {self._catalog}_table_stats"
        )
        size = max(largest_table, sum(Path(file).stat().st_size for file in files))
        if size < THREADED_BYTES or "threads" in (self.sql.credentials.global_config or {}):
            return super().sparing_memory(files, work)
        self.sql.execute_sql(ALL_THREADS)
        done = super().sparing_memory(files, work)
        self.sql.execute_sql(f"SET threads = {threads}")
        return done

    def shape(self, table: PreparedTableSchema, files: list[str]) -> None:
        """A lake's files are Parquet, and have their own compression."""

    def merge_job(self) -> type[SqlMergeFollowupJob]:
        from dlt.destinations.impl.ducklake.ducklake import DuckLakeMergeFollowupJob

        return DuckLakeMergeFollowupJob

    def insert(self, table: PreparedTableSchema, files: list[str]) -> None:
        large = [
            f for f in of_format(files, "parquet") if Path(f).stat().st_size >= KEPT_FILE_BYTES
        ]
        folder = self._folder(table) if large and not self.sql.is_staging_dataset_active else None
        kept = [f for f in large if folder and self._fits(table, f) and self._add(table, f, folder)]
        super().insert(table, [file for file in files if file not in kept])

    def _add(self, table: PreparedTableSchema, file: str, folder: Path) -> bool:
        """The package keeps its own name for the file, and so can be committed again. After a
        rollback or a kill, `maintain` knows the lake's name for an orphan's."""
        path = folder / f"ducklake-{uuid4()}.parquet"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(file)
        except OSError:  # The lake is on another disk.
            return False
        path.touch()
        lake, schema = map(literal, (self._lake, self.sql.dataset_name))
        self.sql.execute_sql(
            f"CALL ducklake_add_data_files({lake}, {literal(name_of(table))}, {literal(path)},"
            f" schema => {schema}, hive_partitioning => false)"
        )
        return True

    def _fits(self, table: PreparedTableSchema, file: str) -> bool:
        """DuckLake would take a file of narrower types, and a null where none may be."""
        footer = pq.read_metadata(file)
        if LASTING not in (footer.metadata or {}):
            return False
        target = self.sql.make_qualified_table_name(name_of(table))
        described = self.rows(f"DESCRIBE FROM {target}")
        types = {name: kind for name, kind, *_ in described}
        if types != self._types(read_parquet([file])):
            return False
        required = {name for name, _, nullable, *_ in described if nullable == "NO"}
        groups = map(footer.row_group, range(footer.num_row_groups))
        chunks = (group.column(n) for group in groups for n in range(footer.num_columns))
        return all(map(KEPT_TYPES.fullmatch, types.values())) and not any(
            chunk.statistics is None or chunk.statistics.null_count
            for chunk in chunks
            if chunk.path_in_schema in required
        )

    def _folder(self, table: PreparedTableSchema) -> Path | None:
        """The table's own, outside which a file's path is stored whole, and a move breaks it.

        None if DuckLake has more to do to a file: partition, sort, encrypt or upload it.
        """
        schema, name = self.sql.dataset_name, name_of(table)
        [(root,)] = self.rows(f"SELECT data_path FROM ducklake_settings({literal(self._lake)})")
        is_plain = all(map(FOLDER_NAME.fullmatch, (schema, name))) and not re.search("[*?[]", root)
        if not (is_plain and Path(root).is_absolute()) or self._has_file_options:
            return None
        catalog = self._catalog
        is_special = self.sql.execute_sql(
            f"SELECT 1 FROM {catalog}_schema s LEFT JOIN {catalog}_table t"
            f" ON t.schema_id = s.schema_id AND t.end_snapshot IS NULL"
            f" AND lower(table_name) = {literal(name)}"
            f" WHERE s.end_snapshot IS NULL AND lower(schema_name) = {literal(schema)}"
            f" AND (s.path <> {literal(schema + '/')} OR t.path <> {literal(name + '/')}"
            f" OR table_id IN (SELECT table_id FROM {catalog}_partition_info"
            f" UNION ALL SELECT table_id FROM {catalog}_sort_info))"
        )
        if is_special or having(table, "partition"):
            return None
        return Path(root, schema, name)

    @property
    def _lake(self) -> str:
        return str(self.sql.credentials.ducklake_name)

    @cached_property
    def _catalog(self) -> str:
        """What the names of the catalog's tables start with."""
        credentials = self.sql.credentials
        is_server = credentials.catalog.drivername.startswith("postgres")
        schema = (credentials.metadata_schema or self._lake) if is_server else "main"
        return identifier(f"__ducklake_metadata_{self._lake}", schema) + ".ducklake"

    @cached_property
    def _has_file_options(self) -> bool:
        return bool(
            self.sql.execute_sql(
                f"SELECT 1 FROM {self._catalog}_metadata WHERE starts_with(key, 'parquet_')"
                " OR key = 'target_file_size' OR (key = 'encrypted' AND value = 'true')"
            )
        )
