"""Reads a database that SQLAlchemy knows."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from dlt.common.destination.dataset import DBApiCursor

from project.backends.readers.sql_client import SqlClientReader
from project.environment.patches.sql_clients import in_a_transaction
from project.errors import RunError


class SqlAlchemyReader(SqlClientReader):
    def tables(self) -> list[str]:
        import sqlalchemy

        if not self.client.has_dataset():
            return []
        with self.client.begin_transaction():
            found = sqlalchemy.inspect(self.client.native_connection)
            return sorted([*found.get_table_names(self.schema), *found.get_view_names(self.schema)])

    @contextmanager
    def execute(self, sql: str) -> Iterator[DBApiCursor]:
        """Straight to the driver: dlt and SQLAlchemy would take ` :x` and `%` for parameters."""
        from dlt.destinations.impl.sqlalchemy.db_api_client import SqlaDbApiCursor
        from sqlalchemy.exc import DBAPIError

        client = self.client
        options = {"no_parameters": True}
        with in_a_transaction(client):
            try:
                rows = client.native_connection.exec_driver_sql(sql, execution_options=options)
            except DBAPIError as error:
                raise RunError(f"the query failed: {error.orig}") from None
            with closing(rows):
                yield SqlaDbApiCursor(rows)
