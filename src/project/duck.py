"""The one place where DuckDB is opened."""

from collections.abc import Callable, Sequence
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

Setting = str | int | bool
UNSIGNED = "allow_unsigned_extensions"
# httpfs copies AWS's variables into these settings, which any query can show. We give it a secret.
S3_KEYS = ("s3_access_key_id", "s3_secret_access_key", "s3_session_token")


def scratch(**settings: Setting) -> Connection:
    """In memory, for our own work, which downloads no extension."""
    return duckdb.connect(config={"autoinstall_known_extensions": False, **settings})


def database(
    file: Path | str = ":memory:", /, *, read_only: bool = False, **settings: Setting
) -> Connection:
    """For users' tables and queries. A process can have a file open with one set of settings."""
    return duckdb.connect(file, read_only=read_only, config={**settings})


def trusting(wheels: Sequence[str]) -> Callable[..., Connection]:
    """`duckdb.connect`, which loads the extensions in the files `wheels` if it gets a `config`.

    DuckDB hashes an extension's 40 MB on every load, to check its signature. These come from
    wheels, as DuckDB itself does, so they skip the check. Any that is loaded later does not.
    """
    plain: Callable[..., Connection] = duckdb.connect

    def connect(*arguments: object, **options: object) -> Connection:
        config = options.get("config")
        if not isinstance(config, dict) or UNSIGNED in config:
            return plain(*arguments, **options)
        connection = plain(*arguments, **options | {"config": config | {UNSIGNED: True}})
        for file in wheels:
            connection.load_extension(file)
            if Path(file).stem == "httpfs":
                connection.execute(";".join(f"set global {key} = ''" for key in S3_KEYS))
        return connection.execute(f"set {UNSIGNED} = false")

    return connect
