"""Snowflake, with dbt-snowflake."""

from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from dlt.destinations.impl.snowflake.configuration import SnowflakeClientConfiguration
from sqlglot import exp

from project.backends.base import Backend
from project.backends.dbt_target import DbtTarget
from project.backends.readers.sql_client import SqlClientReader
from project.environment.config import dig, merge

# What dbt calls the same as Snowflake's connector, to which dlt passes its credentials.
SHARED_KEYS = ("account", "user", "database", "warehouse", "role", "host", "port", "protocol")


class SnowflakeReader(SqlClientReader):
    """Snowflake keeps dlt's and dbt's names in upper case; users see them as everywhere else."""

    def _shown(self, name: str) -> str:
        lower = name.lower()
        return lower if self.client.capabilities.casefold_identifier(lower) == name else name

    def quote(self, identifier: str) -> str:
        return self.client.escape_column_name(identifier, casefold=identifier.islower())

    def tables(self) -> list[str]:
        return sorted(map(self._shown, super().tables()))

    def _batches(self, sql: str) -> Iterator[pa.Table]:
        for table in super()._batches(sql):
            # The connector narrows integers to what each batch needs.
            types = [pa.int64() if pa.types.is_integer(t) else t for t in table.schema.types]
            names = list(map(self._shown, table.column_names))
            yield table.rename_columns(names).cast(pa.schema(zip(names, types, strict=True)))

    def row_hash(self, columns: pa.Schema) -> str:
        return f"hash({', '.join(map(self.quote, columns.names))})"

    def stamp(self, table: str) -> str | None:
        path = self.client.make_qualified_table_name_path(table, quote=False)
        schema, name = (exp.Literal.string(part).sql(self.dialect) for part in path[-2:])
        found = self.client.execute_sql(
            "select created, last_altered from information_schema.tables where table_schema ="
            f" {schema} and table_name = {name} and table_type = 'BASE TABLE'"
        )
        return str(found) if found else None


class Snowflake(Backend[SnowflakeClientConfiguration]):
    extra = ("snowflake", "dbt.adapters.snowflake")
    reader_class = SnowflakeReader

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if path := dig(arguments, ["credentials", "private_key_path"]):
            absolute = self.declared.root / Path(path).expanduser()
            return merge([{"credentials": {"private_key_path": str(absolute)}}, arguments])
        return arguments

    @property
    def location(self) -> str:
        credentials = self.configuration().credentials
        return f"snowflake://{credentials.host}/{credentials.database}"

    def dbt_target(self, schema: str) -> DbtTarget:
        credentials, target = self.configuration().credentials, DbtTarget()
        given = credentials.to_connector_params()
        # dlt has decrypted the key, whichever form it came in.
        key = given.get("private_key") and b64encode(given["private_key"]).decode()
        secrets = {"password": given["password"], "token": given.get("token"), "private_key": key}
        output = {
            "type": "snowflake",
            **{name: given.get(name) for name in SHARED_KEYS},
            "port": given.get("port") and int(given["port"]),
            "schema": schema,
            "threads": 4,
            "authenticator": given.get("authenticator", "").lower(),
            "workload_identity_provider": given.get("workload_identity_provider"),
            **{name: value and target.secret(value) for name, value in secrets.items()},
        }
        target.output = {name: value for name, value in output.items() if value}
        # Sessions are in the account's time zone, which is Los Angeles by default.
        if zone := given.get("timezone"):
            target.connect_with("snowflake.connector", timezone=zone)
        return target


BACKEND = Snowflake
