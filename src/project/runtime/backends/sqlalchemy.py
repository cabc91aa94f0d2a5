"""Any database that SQLAlchemy knows, SQLite among them."""

from typing import Any

from project.runtime.backends.base import Backend
from project.runtime.readers.sql_client import SqlClientReader

SQLITE = "sqlite:///"


class SqlAlchemyReader(SqlClientReader):
    def tables(self) -> list[str]:
        import sqlalchemy

        if not self.client.has_dataset():
            return []
        with self.client.begin_transaction():
            found = sqlalchemy.inspect(self.client.native_connection)
            return sorted([*found.get_table_names(self.schema), *found.get_view_names(self.schema)])


class SqlAlchemy(Backend):
    reader_class = SqlAlchemyReader

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        url = arguments.get("credentials")
        if isinstance(url, str) and url.startswith(SQLITE):
            return {**arguments, "credentials": f"{SQLITE}{self.local_path(url[len(SQLITE) :])}"}
        return arguments

    @property
    def is_local(self) -> bool:
        return str(self.dlt_settings.get("credentials")).startswith(SQLITE)


BACKEND = SqlAlchemy
