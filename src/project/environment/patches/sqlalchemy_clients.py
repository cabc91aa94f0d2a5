"""dlt's SQLAlchemy classes, with public names for what we call or replace in them.

Tests: `tests/backends/test_row_identity.py` and `test_round_trip.py`, on SQLite and MariaDB.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from dlt.common.destination import PreparedTableSchema
from dlt.common.destination.client import FollowupJobRequest
from dlt.common.exceptions import TerminalValueError
from dlt.common.schema.typing import TColumnSchema, TColumnType, TTableSchemaColumns
from dlt.destinations.impl.sqlalchemy.load_jobs import SqlalchemyParquetInsertJob
from dlt.destinations.impl.sqlalchemy.merge_job import SqlalchemyMergeFollowupJob
from dlt.destinations.impl.sqlalchemy.sqlalchemy_job_client import SqlalchemyJobClient


class OpenClient(SqlalchemyJobClient):
    def table_object(self, table: PreparedTableSchema) -> sa.Table:
        return self._to_table_object(table)

    def column_object(self, column: TColumnSchema, table: PreparedTableSchema) -> sa.Column[Any]:
        return super()._to_column_object(column, table)

    def before_merge(self, chain: Sequence[PreparedTableSchema]) -> None:
        """Once the rows of a table and its nested ones are staged."""

    def get_storage_tables(
        self, table_names: Iterable[str]
    ) -> Iterable[tuple[str, TTableSchemaColumns]]:
        """dlt fails on a type that it would not have chosen, which counts as text here."""
        metadata = sa.MetaData()
        for name in table_names:
            table = self.sql_client.reflect_table(name, metadata)
            yield name, {c.name: self._hints(c) for c in (() if table is None else table.columns)}

    def _hints(self, column: sa.Column[Any]) -> TColumnSchema:
        hints: TColumnType = {"data_type": "text"}
        mapper: Any = self.type_mapper  # It takes SQLAlchemy's types, where its base takes text.
        with suppress(TerminalValueError):
            hints = mapper.from_destination_type(column.type, None, None)
        return {"name": column.name, "nullable": bool(column.nullable), **hints}

    def _to_column_object(
        self, schema_column: TColumnSchema, table: PreparedTableSchema
    ) -> sa.Column[Any]:
        return self.column_object(schema_column, table)

    def _create_merge_followup_jobs(
        self, table_chain: Sequence[PreparedTableSchema]
    ) -> list[FollowupJobRequest]:
        for table in table_chain:
            self._to_table_object(table)
        self.before_merge(table_chain)
        return [MergeJob.from_table_chain(table_chain, self.sql_client)]


class OpenInsertJob(SqlalchemyParquetInsertJob):
    @property
    def client(self) -> SqlalchemyJobClient:
        return self._job_client

    def chunks(self) -> Iterator[Sequence[dict[str, object]]]:
        return self._iter_data_item_chunks()


class MergeJob(SqlalchemyMergeFollowupJob):
    @classmethod
    def _gen_merge_partition_clauses_sqla(
        cls,
        merge_keys: Sequence[str],
        root_table_obj: sa.Table,
        staging_root_table_obj: sa.Table,
        source_filter: str | None,
        destination_scope: str | None,
    ) -> list[sa.ColumnElement[bool]]:
        """dlt joins a merge key's parts, so that (1, 23) is (12, 3)."""
        stored, staged = root_table_obj, staging_root_table_obj
        if destination_scope or len(merge_keys) < 2:
            return super()._gen_merge_partition_clauses_sqla(
                merge_keys, stored, staged, source_filter, destination_scope
            )
        same: list[sa.ColumnElement[bool] | sa.TextClause] = [
            stored.c[name] == staged.c[name] for name in merge_keys
        ]
        same += [sa.text(source_filter)] if source_filter else []
        return [sa.exists().select_from(staged).where(*same).correlate(stored)]
