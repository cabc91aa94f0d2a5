"""What the last release stored opens whole, and loading carries on from it.

RELEASED_SRC names a copy of that release's `src`, as .ci/run makes one.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest
from support import upgrade
from support.programs import MODULES, extra, give_up
from support.projects import REPOSITORY

import project

pytestmark = pytest.mark.slow


@pytest.fixture
def released():
    if not (folder := os.getenv("RELEASED_SRC")):
        give_up("RELEASED_SRC does not name the src folder of the last release")
    return Path(folder).resolve()


def store_with(released, root, destination):
    report = root.with_name("report.json")
    done = subprocess.run(
        [sys.executable, "-P", "-m", "support.upgrade", root, json.dumps(destination), report],
        env=os.environ | {"PYTHONPATH": f"{released}{os.pathsep}{REPOSITORY / 'tests'}"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(report.read_bytes())
    assert Path(found["code"]).is_relative_to(released)
    assert not Path(project.__file__).is_relative_to(released)
    return found


def assert_has_each_row_once(shop, day):
    days = range(1, day + 1)
    expected = {
        "select n, value, place__city from events e"
        " full join events__tags on _dlt_parent_id = e._dlt_id": [
            (n, f"tag {n}", "Zoë's") for n in range(1, 2 * day + 1)
        ],
        "select day, note from visits": [(n, "") for n in days],
        "select id, value from people p full join people__pets on _dlt_parent_id = p._dlt_id": [
            (0, f"cat {day}"),
            *((n, "dog") for n in days),
        ],
        "select count(distinct email), count(*) filter (email like '%@%') from people": [(2, 0)],
        "select id, cents from payments": [(n, 100 * n) for n in days],
        "select table_name from _rejected": [("payments",)],
        "select name, fee, _dlt_valid_to is null from plans": [
            ("flat", 1.5, True),
            *(("rising", n + 0.5, n == day) for n in days),
        ],
        "select day from prices": [(day,)],
        # No row has gone into a column of another name.
        "select count(*) from events where columns(*) is not null": [(2 * day,)],
    }
    assert dict(zip(expected, map(sorted, shop.select(*expected)), strict=True)) == expected
    orders = "select order_no, zip, total, day(ordered), client from orders"
    assert sorted(shop.select(orders, dataset="filed")) == [
        (n, f"0{abs(n)}234", Decimal(f"1234.5{abs(n)}"), 20 + abs(n), "Müller Straßenbau für Köln")
        for n in (-day, *days)
    ]


def inlined_rows(shop):
    with closing(sqlite3.connect(next(shop.root.rglob("lake.sqlite")))) as catalog:
        tables = catalog.execute("select table_name from ducklake_inlined_data_tables").fetchall()
        return sum(catalog.execute(f"select count(*) from {t}").fetchone()[0] for (t,) in tables)


@pytest.mark.parametrize("kind", ["duckdb", "ducklake", "delta", "iceberg"])
def test_stored_data_opens_whole_and_loading_carries_on(released, tmp_path, kind):
    if kind in MODULES:
        extra(kind)
    root, destination = tmp_path / "shop", {"type": kind}
    old = store_with(released, root, destination)
    # The release detected this encoding. Naming it is the step that the changelog asks for.
    shop = upgrade.create(root, destination, encoding="cp1252")
    working = root / "_data" / "dev" / "pipelines"
    assert len(list(working.glob("*/load/normalized/*"))) == len(upgrade.DATASETS)
    assert kind != "ducklake" or inlined_rows(shop)

    now, history = upgrade.everything(shop), old["stored"].pop("history")
    assert {table: now.get(table) for table in old["stored"]} == old["stored"]
    assert len(history) >= 3
    for then, read in zip(history, now["history"], strict=True):
        assert_kept(then, read)

    upgrade.advance(shop, 4)
    assert shop.ok("run").output.count("left by an earlier run") == len(upgrade.DATASETS)
    assert_has_each_row_once(shop, 4)
    assert len(shop.ok("history", "--json").json) > len(history)

    if kind == "ducklake":
        snapshots = shop.ok("dataset", "raw", "snapshots", "--json").json
        assert_kept(old["snapshots"], snapshots[:2])
        first = snapshots[0]["snapshot"]
        query = ("dataset", "raw", "query", "select n from events order by n", "--json")
        assert shop.ok(*query, "--at", first).json == [{"n": 1}, {"n": 2}]
        # With the old tables come the old cursors, which a new machine must then go on from.
        shop.ok("dataset", "raw", "restore", snapshots[1]["snapshot"], "--yes")
        upgrade.advance(shop, 3)
        shop.ok("run", "shop")
        upgrade.advance(shop, 4)
    shutil.rmtree(working)
    shop.ok("run")
    assert_has_each_row_once(shop, 4)


def assert_kept(old, new):
    """A later release may tell more, but not less."""
    if isinstance(old, dict):
        for key in old:
            assert_kept(old[key], new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_kept(*pair)
    else:
        assert new == old
