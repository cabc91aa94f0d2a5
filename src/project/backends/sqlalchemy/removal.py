"""A schema is a file in SQLite, and a whole database in MySQL."""

from project.backends.removal import Remover, Store
from project.environment.patches.sql_clients import SqlClient

BESIDE_TABLES = """
    select 1 from information_schema.routines where routine_schema = %s
    union select 1 from information_schema.events where event_schema = %s
"""


class SqlAlchemyRemover(Remover[Store]):
    def _drop_schema(self, sql: SqlClient) -> None:
        dialect, name = sql.capabilities.sqlglot_dialect, sql.dataset_name
        if not sql.has_dataset():
            return
        if dialect == "mysql":
            # The next connection needs the database that the URL names.
            if name != sql.database_name and not sql.execute_sql(BESIDE_TABLES, name, name):
                sql.drop_dataset()
        elif dialect == "sqlite":
            sql.drop_dataset()
        else:
            super()._drop_schema(sql)
