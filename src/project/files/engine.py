"""The in-memory DuckDB that parses CSV and dates."""

from functools import cache

import duckdb


@cache
def _database() -> duckdb.DuckDBPyConnection:
    # With no temporary folder, no value ever reaches the disk from here.
    return duckdb.connect(config={"threads": 1, "temp_directory": ""})


def cursor() -> duckdb.DuckDBPyConnection:
    return _database().cursor()
