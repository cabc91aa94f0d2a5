"""DuckDB's extensions, installed from their wheels so that nothing is downloaded."""

from functools import cache
from importlib.resources import files

import duckdb

from project.errors import missing_extra
from project.sql import literal

EXTRAS = {"httpfs": "s3", "postgres_scanner": "postgres", "avro": "iceberg"}


@cache
def install(*names: str) -> None:
    """Put extensions where every DuckDB of this user finds them, dbt's included."""
    with duckdb.connect() as connection:
        for name in names:
            try:
                wheel = files(f"duckdb_extension_{name}")
            except ModuleNotFoundError:
                raise missing_extra(f"DuckDB's {name} extension", EXTRAS.get(name, name)) from None
            path = wheel / "extensions" / f"v{duckdb.__version__}" / f"{name}.duckdb_extension"
            connection.execute(f"install {literal(path)}")
