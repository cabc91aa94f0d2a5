"""MotherDuck, with dbt-duckdb."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.compute as pc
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
from project.masking import MASK
from project.sql import identifier, literal


class MotherDuckReader(DuckDbReader):
    """MotherDuck keeps the token in a setting, which a query can show."""

    token = ""

    def query(self, sql: str) -> pa.RecordBatchReader:
        rows = super().query(sql)
        return pa.RecordBatchReader.from_batches(rows.schema, map(self._masked, rows))

    def _masked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for number, column in enumerate(batch.columns):
            if self.token and pa.types.is_string(column.type):
                masked = pc.replace_substring(column, self.token, MASK)
                batch = batch.set_column(number, batch.field(number), masked)
        return batch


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
        if credentials.password:
            # Not in the profile, where models would find it in `target.settings`.
            target.env[MOTHERDUCK_DEFAULT_TOKEN_ENV] = credentials.password
            target.secret(credentials.password)  # dbt then keeps it out of its logs.
        return target

    @contextmanager
    def reader(self, dataset: str) -> Iterator[Reader]:
        with super().reader(dataset) as reader:
            assert isinstance(reader, SqlClientReader)
            own = MotherDuckReader(reader.client.native_connection, reader.schema)
            name = MOTHERDUCK_DEFAULT_TOKEN_ENV
            in_variable = os.environ.get(name) or os.environ.get(name.upper(), "")
            own.token = self.configuration().credentials.password or in_variable
            yield own


BACKEND = MotherDuck
