"""What differs between the databases: how files get in, and how a column changes its type."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from dlt.common.destination import (
    DestinationCapabilitiesContext,
    PreparedTableSchema,
    TLoaderFileFormat,
)
from dlt.common.destination.client import RunnableLoadJob
from dlt.common.destination.utils import resolve_merge_strategy
from dlt.common.storages.load_storage import ParsedLoadJobFileName
from dlt.destinations.job_client_impl import SqlJobClientBase
from dlt.destinations.sql_jobs import SqlMergeFollowupJob

from project.backends.commit import merges
from project.backends.commit.chain import Chain, as_stated, having, name_of
from project.backends.commit.versions import take_stored_ids
from project.environment.patches.sql_clients import SqlClient

T = TypeVar("T")


class Engine:
    """Works on a job client whose transaction is open. Tables are given by their dlt names."""

    # Whether views that depend on a table keep it from being dropped.
    has_dependent_views = False
    # What gives a JSON column as its text.
    json_text = "{}"

    def __init__(self, client: SqlJobClientBase, load_id: str) -> None:
        self.client = client
        self.sql: SqlClient = client.sql_client
        self.load_id = load_id

    @staticmethod
    def choose_file_formats(capabilities: DestinationCapabilitiesContext) -> None:
        raise NotImplementedError

    def retyping(self, table: str, types: dict[str, str]) -> AbstractContextManager[None]:
        """Surrounds dlt's migration, after which the columns have `types`."""
        raise NotImplementedError

    def sparing_memory(self, files: list[str], work: Callable[[], T]) -> T:
        return work()

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        return self.sql.execute_sql(query) or []

    def shape(self, table: PreparedTableSchema, files: list[str]) -> None:
        """Fit a table that this commit has just made to the rows that it is about to get."""

    def only_inserts(self, root: PreparedTableSchema) -> bool:
        """Whether a merge of rows with unique keys into an empty table would add them all."""
        stated = as_stated(root)
        strategy = resolve_merge_strategy({name_of(root): stated}, stated, self.sql.capabilities)
        return (
            strategy == "delete-insert"
            and not having(root, "hard_delete")
            and not any(SqlMergeFollowupJob.get_merge_conditions(root, self.sql))
        )

    def merge_statements(self, chain: Chain) -> list[str]:
        if chain[1:] and merges.is_known_by_content(chain[0]):
            take_stored_ids(self.client, chain, is_engine=True)
        return [*merges.align_ids(chain, self.sql), *self.merge_job().generate_sql(chain, self.sql)]

    def keeping_views(self, tables: Iterable[str]) -> AbstractContextManager[None]:
        """Surrounds the dropping of tables that are then made anew."""
        return nullcontext()

    def merge_job(self) -> type[SqlMergeFollowupJob]:
        return SqlMergeFollowupJob

    def insert(self, table: PreparedTableSchema, files: list[str]) -> None:
        for file in files:
            job = self.client.create_load_job(table, file, self.load_id)
            assert isinstance(job, RunnableLoadJob)
            job.set_run_vars(self.load_id, self.client.schema, table)
            job.run_managed(self.client, None)  # type: ignore[arg-type]
            if error := job.exception():
                raise error

    def stage(self, table: PreparedTableSchema, files: list[str]) -> None:
        """Make the files' rows readable under the table's staging name."""
        self.stage_copy(table, files)

    def stage_copy(self, table: PreparedTableSchema, files: list[str]) -> None:
        target, staged = self.sql.get_qualified_table_names(name_of(table))
        self.sql.execute_sql(f"CREATE TEMP TABLE {staged} AS SELECT * FROM {target} LIMIT 0")
        with self.sql.with_staging_dataset():
            self.insert(table, files)


def only_parquet(*_: object, **__: object) -> tuple[TLoaderFileFormat, list[TLoaderFileFormat]]:
    """A `loader_file_format_selector` that passes over what is asked for."""
    return "parquet", ["parquet"]


def of_format(files: list[str], file_format: str) -> list[str]:
    return [file for file in files if ParsedLoadJobFileName.parse(file).file_format == file_format]
