"""Runs at the same time take turns."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.loads import Shop, batch, expected

from project.environment import locks

IMPATIENT = "project: {lock_timeout: 0.2}\n"
HOLD = """
from project import Project
from project.environment.locks import pipeline_lock

with pipeline_lock(Project.load().context, "shop"):
    print(flush=True)
    input()
"""
OPEN = """
import duckdb

with duckdb.connect("_data/dev/local/db.duckdb", read_only=True):
    print(flush=True)
    input()
"""


@contextmanager
def running(shop, code):
    """Another process, killed at the end of the block."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=shop.root, **pipes) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["duckdb", "ducklake"])
def test_runs_at_once_load_each_row_once(tmp_path, kind):
    other = "  other: {source: feed, destination: db, dataset_name: second}\n"
    shop = Shop(tmp_path, f"{{type: {kind}}}", more=other)
    shop.offer(batch(1, 2, 3))
    runs = [shop.fork("pipeline", name, "run") for name in ("shop", "shop", "other")]
    errors = [run.communicate()[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0, 0], errors
    assert shop.contents() == expected(batch(1, 2, 3))
    assert shop.rows("second", "select count(*) from appends") == [(3,)]


@pytest.mark.slow
def test_the_second_says_for_what_it_waits_and_a_dead_run_holds_nothing(tmp_path):
    shop = Shop(tmp_path, kinds="append", more=IMPATIENT)
    with running(shop, HOLD) as holder:
        said = shop.fail(batch(1)).stderr
        assert f"Waiting for pipeline 'shop', in use by process {holder.pid}" in said
        assert "gave up after 0.2 s" in said and "lock_timeout" in said
        cleaning = shop.cli("clean")
        assert cleaning.exit_code == 1 and str(holder.pid) in cleaning.stderr
    shop.load(batch(1))
    assert shop.ids("appends") == [1]


def test_a_short_wait_is_not_told(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(locks, "QUIET_SECONDS", 600)
    busy = [locks.Busy("the lake")]

    def attempt():
        if busy:
            raise busy.pop()
        return "taken"

    assert locks.wait(Shop(tmp_path).api().context, attempt) == "taken"
    assert "Waiting" not in caplog.text


@pytest.mark.slow
def test_a_run_waits_for_a_program_that_has_the_database_open(tmp_path):
    shop = Shop(tmp_path, kinds="append", more=IMPATIENT)
    shop.load(batch(1))
    with running(shop, OPEN):
        said = shop.fail(batch(1, 2)).stderr
    assert "Waiting for destination 'db', whose file another program has open" in said
    assert "credentials" not in said
