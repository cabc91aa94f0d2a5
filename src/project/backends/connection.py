"""How another tool opens a dataset. Nothing here holds a secret."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dlt.common.configuration.specs import ConnectionStringCredentials
from dlt.common.storages import FilesystemConfiguration

from project.backends.access.storage import HIDDEN, duckdb_secret
from project.sql import literal

# Of the keys that dlt's credentials have, those that say where a database is.
ADDRESS = (
    *("drivername", "host", "server_hostname", "port", "http_path", "project_id"),
    *("database", "catalog", "warehouse", "role", "username"),
)
KEYS = {
    "key_id": "s3_access_key_id",
    "secret": "s3_secret_access_key",
    "session_token": "s3_session_token",
}
LIBPQ_OPTIONS = ("host", "port", "user", "sslmode", "sslcert", "sslkey", "sslrootcert")


@dataclass
class Connection:
    # What the form of a BI tool asks for.
    settings: dict[str, str | int]
    # Statements that open it read-only, where DuckDB can.
    duckdb: list[str] = field(default_factory=list)
    # The environment variables from which those statements take their secrets.
    variables: list[str] = field(default_factory=list)
    note: str = ""

    def open_bucket(self, storage: FilesystemConfiguration) -> None:
        options = duckdb_secret(storage)
        if public := [f"{key} {literal(options[key])}" for key in options if key not in HIDDEN]:
            # httpfs reads the variables into these settings, and Delta's reader wants a secret.
            public += [
                f"{key} coalesce(current_setting('{name}'), '')" for key, name in KEYS.items()
            ]
            self.duckdb.append("install httpfs; load httpfs")
            self.duckdb.append(f"create or replace secret lake_files ({', '.join(public)})")
            self.variables += ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]

    def libpq(self, credentials: ConnectionStringCredentials) -> str:
        """PostgreSQL's connection string, which takes the password from the environment."""
        self.variables += ["PGPASSWORD"]
        known = {"host": credentials.host, "port": credentials.port, "user": credentials.username}
        known |= {key: v for key, v in credentials.get_query().items() if key in LIBPQ_OPTIONS}
        known["dbname"] = credentials.database
        return " ".join(f"{key}={_libpq_value(str(v))}" for key, v in known.items() if v)


def address(credentials: Mapping[str, object] | None) -> dict[str, str | int]:
    given = dict(credentials or {})
    return {key: v for key in ADDRESS if (v := given.get(key)) and isinstance(v, str | int)}


def _libpq_value(text: str) -> str:
    return "".join(f"\\{c}" if c in "\\'" or c.isspace() else c for c in text)
