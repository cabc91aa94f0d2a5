"""The in-memory DuckDB that parses CSV and dates."""

import threading
from typing import Any

import duckdb

_of_thread = threading.local()


def connection() -> Any:
    if not hasattr(_of_thread, "connection"):
        # With no temporary folder, no value ever reaches the disk from here.
        _of_thread.connection = duckdb.connect(config={"threads": 1, "temp_directory": ""})
        _of_thread.connection.execute("set enable_progress_bar = false")
    return _of_thread.connection
