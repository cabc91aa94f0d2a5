"""MotherDuck, with dbt-duckdb."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

from dlt.common.destination import AnyDestination

from project.runtime.backends.base import Backend
from project.runtime.dbt_target import DbtTarget
from project.runtime.readers.base import Reader
from project.runtime.readers.duckdb import DuckDbReader
from project.runtime.readers.sql_client import SqlClientReader
from project.runtime.stores.extensions import install


class MotherDuck(Backend):
    extra = ("motherduck", "duckdb_extension_motherduck")

    def destination(self) -> AnyDestination:
        destination = super().destination()
        install("motherduck")
        return destination

    @property
    def location(self) -> str:
        return f"md:{self.configuration().credentials.database}"

    def dbt_target(self, schema: str) -> DbtTarget:
        credentials, target = self.configuration().credentials, DbtTarget()
        options = f"?{urlencode(credentials.query)}" if credentials.query else ""
        target.output = {
            "type": "duckdb",
            "path": f"md:{credentials.database}{options}",
            "schema": schema,
            "threads": 4,
            "settings": {"TimeZone": "UTC"},
        }
        # With no token here, both tools take the one in the variable `motherduck_token`.
        if credentials.password:
            target.output["motherduck_token"] = target.secret(credentials.password)
        return target

    @contextmanager
    def reader(self, dataset: str) -> Iterator[Reader]:
        with super().reader(dataset) as reader:
            assert isinstance(reader, SqlClientReader)
            yield DuckDbReader(reader.client.native_connection, reader.schema)


BACKEND = MotherDuck
