"""BigQuery, with dbt-bigquery."""

import pyarrow as pa
from dlt.common.configuration.specs import GcpOAuthCredentials, GcpServiceAccountCredentials
from dlt.destinations.impl.bigquery.configuration import BigQueryClientConfiguration

from project.backends.base import Backend
from project.backends.dbt_target import DbtTarget
from project.backends.readers.sql_client import SqlClientReader


class BigQueryReader(SqlClientReader):
    def tables(self) -> list[str]:
        if not self.client.has_dataset():
            return []
        dataset = self.client.fully_qualified_dataset_name(quote=False)
        return sorted(
            table.table_id for table in self.client.native_connection.list_tables(dataset)
        )

    def row_hash(self, columns: pa.Schema) -> str:
        listed = ", ".join(map(self.quote, columns.names))
        return f"farm_fingerprint(to_json_string(struct({listed})))"

    def stamp(self, table: str) -> str | None:
        name = self.client.make_qualified_table_name(table, quote=False)
        found = self.client.native_connection.get_table(name)
        is_settled = found.table_type == "TABLE" and not found.streaming_buffer
        return f"{found.modified} {found.num_rows}" if is_settled else None


class BigQuery(Backend[BigQueryClientConfiguration]):
    extra = ("bigquery", "dbt.adapters.bigquery")
    reader_class = BigQueryReader

    @property
    def location(self) -> str:
        return f"bigquery://{_project(self.configuration())}"

    def dbt_target(self, schema: str) -> DbtTarget:
        configuration, target = self.configuration(), DbtTarget()
        target.output = {
            "type": "bigquery",
            "project": _project(configuration),
            "schema": schema,
            "location": configuration.location,
            "threads": 4,
            **_sign_in(configuration.credentials, target),
        }
        return target


def _project(configuration: BigQueryClientConfiguration) -> str:
    return str(configuration.project_id or configuration.credentials.project_id)


def _sign_in(
    credentials: GcpServiceAccountCredentials | GcpOAuthCredentials, target: DbtTarget
) -> dict[str, object]:
    if credentials.has_default_credentials():
        return {"method": "oauth"}  # dbt's name for Application Default Credentials.
    if isinstance(credentials, GcpServiceAccountCredentials):
        public = {
            key: credentials[key] for key in ("type", "project_id", "client_email", "token_uri")
        }
        key_file = {**public, "private_key": target.secret(credentials.private_key)}
        return {"method": "service-account-json", "keyfile_json": key_file}
    keys = ("client_id", "client_secret", "refresh_token", "token")
    secrets = {key: target.secret(credentials[key]) for key in keys if credentials[key]}
    # Google refuses a refresh for scopes that the token was not granted, as dbt's may be.
    scopes = credentials.scopes or []
    return {
        "method": "oauth-secrets",
        "token_uri": credentials.token_uri,
        "scopes": scopes,
        **secrets,
    }


BACKEND = BigQuery
