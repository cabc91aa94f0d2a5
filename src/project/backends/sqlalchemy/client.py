"""dlt's SQLAlchemy client, with rows that arrive as they were and keys that compare exactly."""

import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from dlt.common.destination import PreparedTableSchema
from dlt.common.destination.client import LoadJob
from dlt.common.storages.load_package import load_package_state
from dlt.common.storages.load_storage import ParsedLoadJobFileName

from project.backends.commit.merges import declare_unique, is_known_by_content
from project.backends.commit.versions import take_stored_ids
from project.environment.patches.sqlalchemy_clients import OpenClient, OpenInsertJob
from project.rows.target.plan import LoadPlan
from project.rows.values.limits import Limits, as_number

# dlt's merge of nested tables draws it, and the SQL is right.
warnings.filterwarnings("ignore", "Coercing Subquery object", sa.exc.SAWarning)


class Client(OpenClient):
    def create_load_job(
        self, table: PreparedTableSchema, file_path: str, load_id: str, restore: bool = False
    ) -> LoadJob:
        if ParsedLoadJobFileName.parse(file_path).file_format != "parquet":
            return super().create_load_job(table, file_path, load_id, restore)
        return InsertJob(file_path, self.table_object(table))

    def before_merge(self, chain: Sequence[PreparedTableSchema]) -> None:
        # MySQL would look for repeated keys by their first 1,024 bytes.
        if LoadPlan.of(load_package_state()["state"]).keys_are_unique:
            declare_unique(chain[0])
        if is_known_by_content(chain[0]):
            with self:
                take_stored_ids(self, list(chain))


class InsertJob(OpenInsertJob):
    def run(self) -> None:
        sql = self.client.sql_client
        table = sql.to_dataset_table(self.table)
        columns = (sa.column(column.name, self._bound_as(column.type)) for column in table.c)
        insert = sa.table(table.name, *columns, schema=table.schema).insert()
        with sql.begin_transaction():
            for rows in filter(None, self.chunks()):
                sql.execute_sql(insert, rows)

    def _bound_as(self, kind: sa.types.TypeEngine[Any]) -> sa.types.TypeEngine[Any]:
        if isinstance(kind, sa.JSON):
            return sa.types.NullType()  # It is JSON text already, and would be quoted again.
        is_decimal = isinstance(kind, sa.Numeric) and not isinstance(kind, sa.Float)
        if is_decimal and not Limits.of(self.client.capabilities).exact_decimals:
            return Number()
        return kind


class Number(sa.TypeDecorator[Decimal]):
    """SQLAlchemy would make a double of a long whole number too."""

    impl = sa.types.NullType
    cache_ok = True

    def process_bind_param(self, value: Decimal | None, dialect: sa.Dialect) -> int | float | None:
        return None if value is None else as_number(value)
