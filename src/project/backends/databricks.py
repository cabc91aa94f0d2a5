"""Databricks, with dbt-databricks."""

import os
from contextlib import suppress
from typing import Any

import pyarrow as pa
from dlt.destinations.exceptions import DatabaseException
from dlt.destinations.impl.databricks.configuration import (
    DatabricksClientConfiguration,
    DatabricksCredentials,
)

from project.backends.base import Backend
from project.backends.dbt_target import DbtTarget
from project.backends.readers.sql_client import SqlClientReader
from project.environment.config import merge
from project.environment.patches.destinations import Factory, variant
from project.rows.values.limits import Limits

SDK_VARIABLES = [f"DATABRICKS_{key}" for key in ("HOST", "TOKEN", "CLIENT_ID", "CLIENT_SECRET")]
LIMITS = Limits("Databricks", missing_types=("time",))


class DatabricksReader(SqlClientReader):
    def row_hash(self, columns: pa.Schema) -> str:
        # xxhash64 skips nulls, so on its own it would miss a value that moves to the next column.
        parts = (
            f"cast({name} as string), {name} is null" for name in map(self.quote, columns.names)
        )
        return f"xxhash64({', '.join(parts)})"

    def stamp(self, table: str) -> str | None:
        with suppress(DatabaseException):  # A view has no history.
            last = self.client.execute_sql(f"describe history {self.qualified(table)} limit 1")
            return str(last[0][:2]) if last else None
        return None


class Databricks(Backend[DatabricksClientConfiguration]):
    extra = ("databricks", "dbt.adapters.databricks")
    reader_class = DatabricksReader

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        usual = {"connection_parameters": {"enable_telemetry": False}, "session_timezone": "UTC"}
        return merge([arguments, {"credentials": usual}])

    def factory(self) -> Factory:
        return variant(super().factory(), capabilities=LIMITS.declare)

    def variables(self) -> list[str]:
        return [name for name in SDK_VARIABLES if name in os.environ]

    @property
    def location(self) -> str:
        return str(self.configuration().credentials)

    def dbt_target(self, schema: str) -> DbtTarget:
        credentials, target = self.configuration().credentials, DbtTarget()
        telemetry = (credentials.connection_parameters or {})["enable_telemetry"]
        target.output = {
            "type": "databricks",
            "host": credentials.server_hostname,
            "http_path": credentials.http_path,
            "catalog": credentials.catalog,
            "schema": schema,
            "threads": 4,
            "session_properties": credentials.to_connector_params()["session_configuration"],
            "connection_parameters": {"enable_telemetry": telemetry},
            **_sign_in(credentials, target),
        }
        return target


def _sign_in(credentials: DatabricksCredentials, target: DbtTarget) -> dict[str, str]:
    if credentials.client_id and credentials.client_secret:
        keys = ("client_id", "client_secret")
        return {"auth_type": "oauth", **{key: target.secret(credentials[key]) for key in keys}}
    token = credentials.access_token
    if callable(token):  # dlt found a login through Databricks' SDK, which gives headers.
        token = token()["Authorization"].removeprefix("Bearer ")
    return {"token": target.secret(token)}


BACKEND = Databricks
