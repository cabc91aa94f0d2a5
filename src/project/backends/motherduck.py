"""MotherDuck, with dbt-duckdb."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from dlt.common.configuration.specs.exceptions import NativeValueError
from dlt.common.destination import AnyDestination
from dlt.destinations.impl.motherduck.configuration import (
    MOTHERDUCK_DEFAULT_TOKEN_ENV,
    MotherDuckClientConfiguration,
    MotherDuckCredentials,
)

from project.backends.access.extensions import install
from project.backends.base import Backend
from project.backends.connection import Connection
from project.backends.dbt_target import DbtTarget
from project.backends.readers.base import Reader
from project.backends.readers.duckdb import DuckDbReader
from project.backends.readers.sql_client import SqlClientReader
from project.errors import ProjectError
from project.sql import identifier, literal


class MotherDuck(Backend[MotherDuckClientConfiguration]):
    extra = ("motherduck", "duckdb_extension_motherduck")

    def destination(self) -> AnyDestination:
        destination = super().destination()
        install("motherduck")
        return destination

    def mistakes(self) -> Iterator[ProjectError]:
        yield from super().mistakes()
        yield from self.name_clashes(self._written().database or "", "use another database")

    def variables(self) -> list[str]:
        return [] if self._written().password else [MOTHERDUCK_DEFAULT_TOKEN_ENV]

    def _written(self) -> MotherDuckCredentials:
        """The credentials as far as they are given, since `validate` needs no secret."""
        given, credentials = self.dlt_settings.get("credentials") or {}, MotherDuckCredentials()
        if isinstance(given, dict):
            credentials.update({key: str(value) for key, value in given.items() if value})
        else:
            with suppress(NativeValueError):  # dlt reports it, when it needs them.
                credentials.parse_native_representation(given)
        return credentials

    @property
    def location(self) -> str:
        return f"md:{self.configuration().credentials.database}"

    def connection(self, dataset: str) -> Connection:
        database, schema = self._written().database or "my_db", self.schema_name(dataset)
        attach = f"attach {literal(f'md:{database}')} (read_only)"
        statements = [attach, f"use {identifier(database, schema)}"]
        settings = {"database": f"md:{database}", "schema": schema}
        return Connection({**settings}, statements, [MOTHERDUCK_DEFAULT_TOKEN_ENV])

    def dbt_target(self, schema: str) -> DbtTarget:
        credentials = self.configuration().credentials
        options = f"?{urlencode(credentials.query)}" if credentials.query else ""
        target = DbtTarget.on_duckdb(f"md:{credentials.database}{options}", schema, threads=4)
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
