import compileall
import gc
import os
import signal
import sys
import time
from itertools import count
from pathlib import Path

import duckdb
import pytest
from support.projects import REPOSITORY, Folder

from project import masking

pytest_plugins = ["support.servers"]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", RUNTIME__DLTHUB_TELEMETRY="false", DO_NOT_TRACK="1"
)
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # As the command line does.
os.environ.pop("DLT_PROFILE", None)
# Far from UTC, so that every test would notice a time that was taken as local.
os.environ["TZ"] = "Pacific/Auckland"
if sys.platform != "win32":
    time.tzset()
# DuckDB takes its number of threads from here. On a few rows, a second one only doubles the cost.
os.environ.setdefault("SLURM_CPUS_ON_NODE", "1")


def pytest_configure():
    """The tests start many processes, which may be set to write no bytecode of their own."""
    compileall.compile_dir(REPOSITORY / "src", quiet=1)
    gc.set_threshold(500_000, 50, 100)  # As the command line does.
    # A shell starts background jobs with Ctrl-C ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """What is imported by now is many objects, and no garbage."""
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No test inherits another's environment variables or masked words."""
    monkeypatch.setattr(masking, "_spellings", set())
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def many_threads(monkeypatch):
    """For what depends on the order of rows, which DuckDB's threads may not keep."""
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")


@pytest.fixture
def databases_stay_open(request, monkeypatch):
    """For tests of rules. Opening a destination's DuckDB file is a fifth of a small load's time."""
    connect, opened = duckdb.connect, {}

    def lend(database=":memory:", read_only=False, config=None):
        if "_data" not in Path(database).parts or config:
            return connect(database, read_only, config or {})
        if str(database) not in opened or not Path(database).exists():
            opened.pop(str(database), None)
            opened[str(database)] = connect(database)
        return opened[str(database)].cursor()

    if not request.node.get_closest_marker("shares_database"):
        monkeypatch.setattr(duckdb, "connect", lend)
    yield
    for connection in opened.values():
        connection.close()


@pytest.fixture
def make_project(tmp_path):
    numbers = count(1)
    return lambda manifest="", files=None: Folder(
        tmp_path / f"shop{next(numbers)}", manifest, files
    )
