"""How files get into DuckDB, and how a column changes its type there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow.parquet as pq
from dlt.common.destination import DestinationCapabilitiesContext, PreparedTableSchema
from dlt.destinations.exceptions import DatabaseException
from dlt.destinations.impl.duckdb.sql_client import DuckDbSqlClient

from project.backends.commit import merges
from project.backends.commit.chain import name_of
from project.backends.commit.engine import Engine, T, of_format
from project.rows.package.parquet_files import SCRATCH_PARQUET
from project.sql import literal

# DuckDB keeps what it writes in memory for as long as it may, which makes no load faster.
MEGABYTES, MEGABYTES_A_THREAD = 300, 64
WIDE_TABLE_COLUMNS, CHECKPOINT_MEGABYTES = 500, 200
# Of a large table's first rows, a column with more values than that gains nothing by a dictionary.
MANY_ROWS, SAMPLE_ROWS, VARIED = 100_000, 30_000, 18_000


class DuckDbEngine(Engine):
    sql: DuckDbSqlClient
    large_package_bytes = 100 * 2**20

    @staticmethod
    def choose_file_formats(capabilities: DestinationCapabilitiesContext) -> None:
        capabilities.preferred_loader_file_format = "parquet"
        capabilities.parquet_format = SCRATCH_PARQUET

    def sparing_memory(self, files: list[str], work: Callable[[], T]) -> T:
        """Very wide rows need more than the limit, and get a second try without it."""
        is_large = sum(Path(file).stat().st_size for file in files) > self.large_package_bytes
        if not is_large or self._has_own_limit:
            return work()
        [(threads, usual)] = self.rows(
            "SELECT current_setting('threads'), current_setting('memory_limit')"
        )
        spill = literal(str(Path(files[0]).parent.with_name("spill")))
        self.sql.execute_sql(
            f"SET memory_limit = '{max(MEGABYTES, threads * MEGABYTES_A_THREAD)}MB';"
            f"SET temp_directory = {spill}"
        )
        try:
            return work()
        except Exception as error:
            if "Out of Memory" not in str(error) and "could not allocate" not in str(error):
                raise
        self.sql.execute_sql(f"SET memory_limit = '{usual}'")  # RESET has no effect.
        return work()

    @property
    def _has_own_limit(self) -> bool:
        return "memory_limit" in (self.sql.credentials.global_config or {})

    def shape(self, table: PreparedTableSchema, files: list[str]) -> None:
        """DuckDB spends a third of a load on trying dictionaries for texts that seldom repeat."""
        parquet = of_format(files, "parquet")
        if not parquet or pq.read_metadata(parquet[0]).num_rows < MANY_ROWS:
            return
        target = self.sql.make_qualified_table_name(name_of(table))
        described = self.rows(f"DESCRIBE {target}")
        if any(key for _, _, _, key, *_ in described) or self.rows(f"FROM {target} LIMIT 1"):
            return
        sample = f"(FROM {read_parquet(parquet[:1])} LIMIT {SAMPLE_ROWS})"
        counts = f"UNPIVOT (SELECT approx_count_distinct(COLUMNS(*)) FROM {sample}) ON COLUMNS(*)"
        varied = {name for name, distinct in self.rows(counts) if distinct > VARIED}
        columns = ", ".join(
            f"{self._name(name)} {kind}{' NOT NULL' * (nullable == 'NO')}"
            + " USING COMPRESSION fsst" * (kind == "VARCHAR" and name in varied)
            for name, kind, nullable, *_ in described
        )
        self.sql.execute_sql(f"CREATE OR REPLACE TABLE {target} ({columns})")

    def insert(self, table: PreparedTableSchema, files: list[str]) -> None:
        target = self.sql.make_qualified_table_name(name_of(table))
        if parquet := of_format(files, "parquet"):
            self.sql.execute_sql(f"INSERT INTO {target} BY NAME FROM {read_parquet(parquet)}")
        if lines := of_format(files, "jsonl"):
            self.sql.execute_sql(f"INSERT INTO {target} BY NAME {self._select_json(table, lines)}")
        super().insert(table, [file for file in files if file not in {*parquet, *lines}])

    def stage(self, table: PreparedTableSchema, files: list[str]) -> None:
        """Parquet is merged from where it lies, with no copy in between."""
        if not files or of_format(files, "parquet") != files or merges.is_known_by_content(table):
            self.stage_copy(table, files)
            return
        target, staged = self.sql.get_qualified_table_names(name_of(table))
        source = read_parquet(files)
        present = {name.lower() for file in files for name in pq.read_schema(file).names}
        columns = ", ".join(
            f"CAST({self._name(name) if name.lower() in present else 'NULL'} AS {kind})"
            f" AS {self._name(name)}"
            for name, kind in self._types(target).items()
        )
        self.sql.execute_sql(f"CREATE TEMP VIEW {staged} AS SELECT {columns} FROM {source}")

    @contextmanager
    def retyping(self, table: str, types: dict[str, str]) -> Iterator[None]:
        """DuckLake alters few types in place, so dlt creates the table anew and the rows move."""
        aside = f"_before_{table}"
        target, old = map(self.sql.make_qualified_table_name, (table, aside))
        self.sql.execute_sql(f"ALTER TABLE {target} RENAME TO {self._name(aside)}")
        yield
        self.sql.execute_sql(f"INSERT INTO {target} BY NAME FROM {old}; DROP TABLE {old}")

    def _select_json(self, table: PreparedTableSchema, files: list[str]) -> str:
        """Reads with the table's types: those that DuckDB guesses would respell some text."""
        types = self._types(self.sql.make_qualified_table_name(name_of(table)))
        read = {name: "VARCHAR" if kind == "BLOB" else kind for name, kind in types.items()}
        columns = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in read.items())
        values = ", ".join(
            f"{'from_base64' if kind == 'BLOB' else ''}({self._name(name)}) AS {self._name(name)}"
            for name, kind in types.items()
        )
        options = f"format = 'newline_delimited', columns = {{{columns}}}"
        return f"SELECT {values} FROM read_json({_paths(files)}, {options})"

    def _types(self, relation: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self.rows(f"DESCRIBE FROM {relation}")}

    def _name(self, name: str) -> str:
        return self.sql.escape_column_name(name)


class DuckDbFileEngine(DuckDbEngine):
    def sparing_memory(self, files: list[str], work: Callable[[], T]) -> T:
        """Also limits the checkpoint that runs when the file is closed.

        With no limit, it keeps a block of 256 KB for each column of a table, however few its rows.
        A checkpoint that runs out of memory loses nothing: the rows stay in the write-ahead log.
        """
        done = super().sparing_memory(files, work)
        widths = (len(table["columns"]) for table in self.client.schema.tables.values())
        if max(widths) > WIDE_TABLE_COLUMNS and not self._has_own_limit:
            with suppress(DatabaseException):  # It cannot free that much.
                self.sql.execute_sql(f"SET memory_limit = '{CHECKPOINT_MEGABYTES}MB'")
        return done


def read_parquet(files: list[str]) -> str:
    return f"read_parquet({_paths(files)}, union_by_name = true)"


def _paths(files: list[str]) -> str:
    """A folder named like `a=b` is no partition."""
    return f"[{', '.join(map(literal, files))}], hive_partitioning = false"
