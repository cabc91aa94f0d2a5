import json
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from project.outcome import Outcome, TableCounts
from project.run.history import History

MANIFEST = """
project: {name: shop, on_failure: "{env.HOOK:-}"}
sources:
  orders: {type: orders.orders, with_args: {write_disposition: append}}
pipelines:
  orders: {source: orders, destination: duckdb, dataset_name: raw}
datasets:
  raw: {freshness: 1h}
"""
SOURCE = """
import os

def orders():
    if "BREAK" in os.environ:
        raise ValueError("<!channel> refused " + os.environ["BREAK"])
    yield [{"id": n} for n in range(int(os.getenv("ROWS", 100)))]
"""


@pytest.fixture
def shop(make_project):
    return make_project(MANIFEST, {"sources/orders.py": SOURCE})


@pytest.fixture
def history(shop):
    return History(shop.api().manifest)


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/T0PS3CRET"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def load(rows, **fields):
    tables = {"orders": TableCounts(read=rows, loaded=rows)} if rows else {}
    return Outcome("pipeline", "orders", tables=tables, **fields)


@pytest.mark.slow
def test_history_and_status_follow_the_runs_of_one_profile(shop):
    assert shop.ok("history", "--json").json == []
    assert not (shop.root / "_data").exists()
    shop.ok("run")
    shop.ok("status")
    assert shop.cli("run", env={"BREAK": "today"}).exit_code == 1

    failed, worked = shop.ok("history", "--json").json
    assert (failed["status"], worked["status"]) == ("failed", "ok")
    assert "refused today" in failed["steps"][0]["error"]
    assert worked["steps"][0]["tables"]["orders"]["loaded"] == 100
    assert worked["steps"][0]["schema_changes"]
    assert "refused today" in shop.ok("history", "--limit", "1").stdout
    assert shop.ok("history", "--json", "--profile", "tests").json == []
    status = shop.cli("status", "--json")
    assert (status.exit_code, [c["status"] for c in status.json]) == (1, ["failed", "ok"])
    shop.ok("run")
    shop.ok("status")


@pytest.mark.parametrize(("minutes", "expected"), [(None, "stale"), (61, "stale"), (59, "ok")])
def test_freshness(shop, history, minutes, expected):
    if minutes:
        history.record([load(5, started_at=datetime.now(UTC) - timedelta(minutes=minutes))], "run")
    result = shop.cli("status", "--json")
    assert (result.exit_code, result.json[1]["status"]) == (int(expected == "stale"), expected)


def test_a_skipped_step_does_not_hide_its_failure(shop, history):
    history.record([load(5)], "run")
    history.record([load(0, status="failed", error="down")], "run")
    history.record([load(0, status="skipped")], "run")
    assert shop.cli("status").exit_code == 1


@pytest.mark.parametrize(
    ("before", "rows", "flagged"),
    [
        ([100, 104, 97], 110, False),
        ([100, 104, 97], 1000, True),
        ([100, 104, 97], 10, True),
        ([100, 104, 97], 0, True),
        ([100, 104], 1000, False),
        ([1, 2, 1], 9, False),
        ([90_000, 100, 104, 97], 101, False),
        ([90_000, 100, 104, 97, 99], 5000, True),
        ([0, 0, 40, 0, 0, 50, 0, 0, 45, 0], 0, False),
        ([0, 0, 40, 0, 0, 50, 0, 0, 45, 0], 60, False),
    ],
)
def test_row_counts_far_from_their_history_are_flagged(history, before, rows, flagged):
    for count in before:
        history.record([load(count)], "run")
    history.record([step := load(rows)], "run")
    assert bool(step.notes) == flagged
    assert history.runs(1)[0].steps == [step]


@pytest.mark.slow
def test_the_flag_is_in_the_summary_but_not_for_a_limited_run(shop, history):
    for _ in range(3):
        history.record([load(100)], "run")
    assert "unusual" not in shop.ok("pipeline", "orders", "run", "--limit", "1").stdout
    assert "orders got 2 rows, and usually 100" in shop.ok("run", env={"ROWS": "2"}).stdout


@pytest.mark.slow
def test_only_a_failure_calls_the_webhook_and_no_secret_goes_with_it(shop, hook):
    env = {"HOOK": hook.url, "SHOP_API_TOKEN": "tok-5ecret-991"}
    shop.ok("run", env=env)
    assert hook.calls == []
    hook.status = 500
    result = shop.cli("run", env={**env, "BREAK": "tok-5ecret-991"})

    [call] = hook.calls
    assert (call["project"], call["failed"][0]["name"]) == ("shop", "orders")
    assert "&lt;!channel&gt; refused ***" in call["text"]
    assert (result.exit_code, "webhook answered HTTP 500" in result.stderr) == (1, True)
    assert "T0PS3CRET" not in result.output
    assert "5ecret" not in str(call)
    assert not shop.files_holding("tok-5ecret-991")


def test_a_webhook_that_cannot_be_called_does_not_hide_the_error(shop):
    result = shop.cli("run", env={"HOOK": "hooks/T0PS3CRET", "BREAK": "today"})
    assert "was not reached" in result.stderr
    assert "refused today" in result.stderr
    assert "T0PS3CRET" not in result.output


@pytest.mark.slow
@pytest.mark.parametrize("noun", [("dataset", "raw"), ("pipeline", "orders")])
def test_status_is_not_ok_from_a_drop_until_the_next_load(shop, noun):
    shop.ok("run")
    shop.ok(*noun, "drop", "--yes")
    status = shop.cli("status", "--json")
    assert (status.exit_code, [c["status"] for c in status.json]) == (1, ["dropped", "dropped"])
    assert "orders" in status.json[0]["detail"] or "dataset raw" in status.json[0]["detail"]
    shop.ok("pipeline", "orders", "run", "--full-refresh")
    shop.ok("status")


@pytest.mark.slow
def test_a_killed_run_fails_the_status_and_a_running_one_does_not(shop, history):
    history.record([load(5)], "run")
    shop.write(
        "sources/orders.py",
        "import time\ndef orders():\n    print('reading', flush=True)\n    yield time.sleep(60)",
    )
    with shop.fork("run") as running:
        try:
            assert "reading\n" in running.stderr
            shop.ok("status")
        finally:
            running.kill()
    for _ in range(2):
        status = shop.cli("status", "--json")
        assert (status.exit_code, status.json[0]["status"]) == (1, "failed")
        assert "killed" in status.json[0]["detail"]
    assert [run.status for run in history.runs()] == ["failed", "ok"]
    history.record([load(5)], "run")
    shop.ok("status")
    assert not list(history.journal.folder.iterdir())


@pytest.mark.slow
def test_a_newer_or_damaged_history_is_left_alone_and_stops_no_load(shop, history):
    history.record([load(5)], "run")
    with closing(sqlite3.connect(history.path)) as db:
        db.execute("pragma user_version = 99")
    assert "format version 99" in shop.cli("history").stderr

    history.path.write_bytes(b"not a database" * 99)
    assert "missing from the history" in shop.ok("run").stderr
    assert shop.cli("status").exit_code == 1
    assert history.path.read_bytes() == b"not a database" * 99


def test_dropping_tables_neither_mends_a_failure_nor_counts_as_a_load(shop, history):
    history.record([Outcome("pipeline", "orders", "failed", error="refused")], "run")
    history.record([Outcome("pipeline", "orders")], "pipeline orders drop", typical=False)
    assert [check["status"] for check in shop.cli("status", "--json").json] == ["failed", "stale"]
