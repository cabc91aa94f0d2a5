"""dlt's SQLAlchemy client, with rows that arrive as they were and keys that compare exactly."""

import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from dlt.common.destination import PreparedTableSchema
from dlt.common.destination.client import LoadJob
from dlt.common.schema.utils import (
    get_active_record_timestamp,
)
from dlt.common.storages.load_package import load_package_state
from dlt.common.storages.load_storage import ParsedLoadJobFileName
from dlt.common.utils import chunks, digest256

from project.backends.commit.chain import as_stated, having
from project.backends.commit.merges import content_columns, declare_unique, is_known_by_content
from project.environment.patches.sqlalchemy_clients import OpenClient, OpenInsertJob
from project.rows.limits import Limits, as_number
from project.rows.plan import LoadPlan

IDS_A_STATEMENT = 300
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
        if len(chain) == 1 and is_known_by_content(chain[0]):
            stored = self.table_object(chain[0])
            with self, self.sql_client.with_staging_dataset():
                self._take_stored_ids(chain[0], stored)

    def _take_stored_ids(self, table: PreparedTableSchema, stored: sa.Table) -> None:
        """As in `commit.merges`. Python compares, since a database's text may ignore case."""
        sql = self.sql_client
        staged = sql.to_dataset_table(stored)
        row_id = having(table, "x-row-version")[0]
        end = having(table, "x-valid-to")[0]
        mark = get_active_record_timestamp(as_stated(table))
        is_current = stored.c[end] == mark if mark else stored.c[end].is_(None)

        def contents(
            rows: sa.Table, *conditions: sa.ColumnElement[bool]
        ) -> Iterator[tuple[str, str]]:
            untyped = [
                sa.type_coerce(rows.c[n], sa.types.NullType()) for n in content_columns(table)
            ]
            with sql.execute_query(sa.select(rows.c[row_id], *untyped).where(*conditions)) as found:
                while row := found.fetchone():
                    yield (
                        digest256(
                            ascii([bytes(v) if isinstance(v, memoryview) else v for v in row[1:]])
                        ),
                        row[0],
                    )

        gone = dict(
            contents(stored, is_current, stored.c[row_id].not_in(sa.select(staged.c[row_id])))
        )
        is_new = staged.c[row_id].not_in(sa.select(stored.c[row_id]).where(is_current))
        pairs = [
            (id_, gone[each])
            for each, id_ in (contents(staged, is_new) if gone else ())
            if each in gone
        ]
        for some in map(dict, chunks(pairs, IDS_A_STATEMENT)):
            to_stored = {row_id: sa.case(some, value=staged.c[row_id])}
            sql.execute_sql(staged.update().where(staged.c[row_id].in_(some)).values(to_stored))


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
