"""A bucket's credentials, written once for dlt, as DuckDB and dbt-duckdb want them."""

from typing import cast

from dlt.common.configuration.specs import AwsCredentials
from dlt.common.storages import FilesystemConfiguration

from project.backends.access.extensions import install
from project.backends.dbt_target import DbtTarget
from project.errors import UsageError
from project.sql import literal

HIDDEN = ("key_id", "secret", "session_token")


def duckdb_secret(storage: FilesystemConfiguration) -> dict[str, object]:
    """The options of the `create secret` that opens `storage`; none for a local folder."""
    if storage.is_local_filesystem:
        return {}
    if storage.protocol == "s3":
        install("httpfs")
        credentials = cast(AwsCredentials, storage.credentials)
        keys = credentials.to_session_credentials()
        scheme, _, endpoint = (credentials.endpoint_url or "").rpartition("://")
        options = {
            "type": "s3",
            "key_id": keys["aws_access_key_id"],
            "secret": keys["aws_secret_access_key"],
            "session_token": keys["aws_session_token"],
            "region": credentials.region_name,
            "endpoint": endpoint.rstrip("/"),
            "url_style": credentials.s3_url_style or "path",
            "use_ssl": scheme != "http",
        }
        return {key: value for key, value in options.items() if value not in (None, "")}
    raise UsageError(
        f"DuckDB is not set up here to read {storage.protocol}:// storage",
        "Use a folder or s3://; Google Cloud Storage and most others offer an S3 endpoint.",
    )


def create_secret(storage: FilesystemConfiguration) -> str:
    """SQL that lets a DuckDB connection read `storage`."""
    options = ", ".join(f"{key} {literal(value)}" for key, value in duckdb_secret(storage).items())
    return f"create secret ({options})" if options else ""


def open_for_dbt(storage: FilesystemConfiguration, target: DbtTarget) -> None:
    """Give a dbt-duckdb output its `secrets`."""
    options = duckdb_secret(storage)
    hidden = {key: target.secret(options[key]) for key in HIDDEN if key in options}
    target.output["secrets"] = [{**options, **hidden}] if options else []
