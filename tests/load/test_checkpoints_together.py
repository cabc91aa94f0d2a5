"""Checkpoints beside deletion marks, dependent resources, capped searches and databases."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing
from datetime import date, timedelta

import pytest
from support.api import Reply, serve
from support.projects import Folder

from project.rows.reading import checkpoints
from project.rows.reading.reading import Reading

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]
DAYS = [str(date.today() - timedelta(days=n)) for n in range(12, 0, -1)]
SHOP = """
    sources:
      shop:
        type: rest_api
        client: {base_url: "URL"}
        resources:
          - name: orders
            primary_key: id
            write_disposition: merge
            endpoint:
              params: {since: "{incremental.start_value}"}
              incremental: {cursor_path: day, initial_value: "2020-01-01", row_order: asc}
              paginator: {type: offset, limit: 4, total_path: null}
              max_results: 8
              existing: {list: keys}
          - {name: lines, endpoint: {path: lines, params: {of: "{resources.orders.id}"}}}
          - name: notes
            primary_key: id
            write_disposition: merge
            endpoint:
              params: {of: "{resources.orders.id}", since: "{incremental.start_value}"}
              incremental: {cursor_path: at, initial_value: 0}
          - {name: tags, endpoint: {path: tags, params: {of: "{resources.orders.id}"}}}
    destinations: {store: STORE}
    pipelines: {shop: {source: shop, destination: store, dataset_name: raw}}
"""


@pytest.fixture(autouse=True)
def parents_wait_at_each_page(monkeypatch):
    monkeypatch.setattr(checkpoints, "DRAIN_SECONDS", 0)


class Shop:
    """Two orders a day. A line names its order, and a tag does not."""

    def __init__(self):
        self.orders = [{"id": n, "day": DAYS[n // 2]} for n in range(24)]
        self.broken = 17
        self.routes = {"orders": self.search, "keys": lambda _: self.orders, "lines": self.lines}
        self.routes["tags"] = [{"tag": "a"}]
        self.routes["notes"] = lambda r: [{"id": r.number("of"), "at": 50 - r.number("of")}]

    def search(self, request):
        found = [row for row in self.orders if row["day"] >= request.query["since"]]
        return found[:8][request.number("offset") :][:4]

    def lines(self, request):
        if (order := request.number("of")) == self.broken:
            return Reply({"message": "try later"}, 400)
        return [{"order_id": order, "item": "pen"}] * 2


@pytest.mark.parametrize("store", ["ducklake", "postgres"])
def test_an_api_is_mirrored_over_a_failure_and_a_lost_disk(tmp_path, request, store):
    url = {"credentials": request.getfixturevalue(store).url} if store == "postgres" else {}
    shop = Shop()
    with serve(shop.routes) as api:
        manifest = SHOP.replace("URL", api.url).replace("STORE", json.dumps({"type": store, **url}))
        folder = Folder(tmp_path, "\n".join(t for t in manifest.split("\n") if "tags" not in t))
        failed = folder.cli("run")
        assert failed.exit_code == 1 and "the next run goes on from" in failed.output, failed.output
        shutil.rmtree(tmp_path / "_data" / ("" if url else "dev/pipelines"))
        del shop.orders[0], api.requests[:]
        shop.broken = None
        folder.ok("run")
        assert next(r for r in api.requests if r.path == "orders").query["since"] >= DAYS[5]
    marks = folder.rows("raw", "select id, _deleted_at is not null from orders order by 1")
    assert marks == [(n, n == 0) for n in range(24)]
    lines = folder.rows("raw", "select order_id, count(*) from lines group by 1 order by 1")
    assert lines == [(n, 2) for n in range(24)]
    assert folder.rows("raw", "select count(*) from notes") == [(24,)]


def test_rows_that_do_not_name_their_parent_are_loaded_whole(tmp_path):
    shop = Shop()
    with serve(shop.routes) as api:
        folder = Folder(tmp_path, SHOP.replace("URL", api.url).replace("STORE", "{type: duckdb}"))
        failed = folder.cli("run")
        assert failed.exit_code == 1 and "checkpoint:" not in failed.output
        shop.broken = None
        folder.ok("run")
    assert folder.rows("raw", "select count(*) from tags") == [(24,)]


@pytest.mark.parametrize("how", ["row_order: asc", "step: 2d"])
def test_a_database_goes_on_from_its_checkpoint_and_is_compared_at_the_end(
    tmp_path, monkeypatch, how
):
    def execute(sql, *rows):
        with closing(sqlite3.connect(tmp_path / "app.db")) as database, database:
            database.executemany(sql, rows) if rows else database.execute(sql)

    def interrupt(reading, progress):
        if any(reader.rows_read >= 14 for reader in reading.readers):
            signal.raise_signal(signal.SIGINT)

    rows = [(n, DAYS[n // 2]) for n in range(24)]
    for table, key in [("orders", "primary key"), ("visits", "")]:
        execute(f"create table {table} (id integer {key}, day date)")
        execute(f"insert into {table} values (?, ?)", *rows)
    cursor = f"{{incremental: {{cursor_path: day, initial_value: {DAYS[0]}, {how}}}}}"
    manifest = f"""
        sources:
          app:
            type: sql_database
            credentials: sqlite:///{tmp_path / "app.db"}
            chunk_size: 3
            tables: {{orders: {cursor}, visits: {cursor}}}
        pipelines: {{app: {{source: app, destination: duckdb, dataset_name: raw}}}}
    """
    folder = Folder(tmp_path, manifest)
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(Reading, "_after_item", interrupt)
            stopped = folder.cli("pipeline", "app", "run")
        assert stopped.exit_code == 130 and "goes on from orders.day" in stopped.output
    execute("delete from orders where id = 0")
    folder.ok("run")
    marks = folder.rows("raw", "select id, _deleted_at is not null from orders order by 1")
    assert marks == [(n, n == 0) for n in range(24)]
    assert folder.rows("raw", "select id from visits order by 1") == [(n,) for n in range(24)]
