"""DuckDB's extensions, installed from their wheels so that nothing is downloaded."""

from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import duckdb

from project import duck
from project.errors import missing_extra
from project.sql import literal

EXTRAS = {"httpfs": "s3", "postgres_scanner": "postgres", "avro": "iceberg"}


@cache
def install(*names: str) -> None:
    """Put extensions where every DuckDB of this user finds them, dbt's included."""
    with duck.scratch() as connection:
        for name in names:
            connection.execute(f"install {literal(_path(name))}")


def connect_with(
    *names: str, file: Path | str = ":memory:", **settings: duck.Setting
) -> duckdb.DuckDBPyConnection:
    """A DuckDB with these extensions loaded."""
    return duck.trusting(wheels(*names))(file, config=settings)


def wheels(*names: str) -> list[str]:
    return [_path(name) for name in names]


def is_installed(name: str) -> bool:
    return find_spec(f"duckdb_extension_{name}") is not None


def _path(name: str) -> str:
    try:
        wheel = files(f"duckdb_extension_{name}")
    except ModuleNotFoundError:
        raise missing_extra(f"DuckDB's {name} extension", EXTRAS.get(name, name)) from None
    return str(wheel / "extensions" / f"v{duckdb.__version__}" / f"{name}.duckdb_extension")
