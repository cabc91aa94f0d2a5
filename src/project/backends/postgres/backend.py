"""PostgreSQL, with dbt-postgres."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property

from dlt.destinations.impl.postgres.configuration import PostgresClientConfiguration

from project.backends.access.extensions import install
from project.backends.access.postgres import advisory_lock, connect
from project.backends.base import Backend
from project.backends.commit import atomic
from project.backends.connection import Connection
from project.backends.dbt_target import DbtTarget
from project.backends.draft import Draft
from project.backends.postgres.dependents import InTheWay
from project.backends.postgres.draft import PostgresDraft
from project.backends.postgres.engine import PostgresEngine
from project.backends.postgres.reader import PostgresReader
from project.backends.postgres.removal import PostgresRemover
from project.environment.patches.destinations import Factory, variant
from project.environment.patches.postgres_clients import poolable
from project.rows.values.limits import Limits
from project.sql import identifier, literal

TLS_KEYS = ("sslmode", "sslcert", "sslkey", "sslrootcert")
RESERVED_DATASETS = "pg_.*|information_schema"
LIMITS = Limits(
    "PostgreSQL",
    nul_characters=False,
    text_lengths=True,
    index_bytes=2_692,
    decimal_digits=76,  # Arrow has no more.
    reserved_columns="ctid|tableoid|[xc]m(in|ax)",
    columns=1_600,
)


class Postgres(Backend[PostgresClientConfiguration]):
    reserved_datasets = RESERVED_DATASETS
    extra = ("postgres", "psycopg2")
    remover_class = PostgresRemover

    def factory(self) -> Factory:
        loading = atomic(poolable(super().factory()), PostgresEngine)
        return variant(loading, capabilities=LIMITS.declare)

    def is_refusal(self, error: BaseException) -> bool:
        """Also one of the server's limits, such as a row's size, and a unique value twice."""
        if isinstance(error, InTheWay):  # Left pending, a refresh would stop every later run.
            return True
        code = str(getattr(error, "pgcode", ""))
        return code.startswith(("54", "23505")) or super().is_refusal(error)

    @cached_property
    def _resolved(self) -> PostgresClientConfiguration:
        """A build connects a dozen times, and dlt is slow to resolve it."""
        return self.configuration()

    @property
    def url(self) -> str:
        return self._resolved.credentials.to_native_representation()

    @property
    def location(self) -> str:
        return f"postgresql://{self._resolved.data_location()}"

    def keep_others_out(self) -> AbstractContextManager[None]:
        return advisory_lock(self.declared, self.url, "database")

    def draft(self, name: str) -> Draft:
        return PostgresDraft(self, name)

    def connection(self, dataset: str) -> Connection:
        install("postgres_scanner")
        found, credentials = super().connection(dataset), self._resolved.credentials
        place, name = literal(found.libpq(credentials)), self.name
        found.duckdb = [f"attach {place} as {identifier(name)} (type postgres, read_only)"]
        found.duckdb += [f"use {identifier(name, self.schema_name(dataset))}"]
        return found

    def dbt_target(self, schema: str) -> DbtTarget:
        credentials, target = self._resolved.credentials, DbtTarget()
        query = credentials.get_query()
        target.output = {
            "type": "postgres",
            "host": credentials.host,
            "port": credentials.port or 5432,
            "user": credentials.username,
            "password": target.secret(credentials.password),
            "dbname": credentials.database,
            "schema": schema,
            "threads": 4,
            **{key: query[key] for key in TLS_KEYS if key in query},
        }
        # As on DuckDB, a timestamp's date must not depend on where the server stands.
        target.env["PGTZ"] = credentials.session_timezone or "UTC"
        return target

    @contextmanager
    def reader(self, dataset: str) -> Iterator[PostgresReader]:
        with closing(connect(self.url, self.what)) as connection:
            yield PostgresReader(connection, self.schema_name(dataset))
