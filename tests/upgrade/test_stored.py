"""What each release stored opens whole, and loading carries on from it."""

import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
from support import upgrade
from support.programs import MODULES, extra
from support.releases import FIRST, RELEASES

pytestmark = pytest.mark.slow

# Of the rows that no later day changes.
FIRST_LOADS = (
    "select _dlt_load_id from raw.events where n = 1",
    "select _dlt_load_id from raw.people where id = 1",
    "select _dlt_load_id from filed.orders where order_no = 1",
)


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
@pytest.mark.parametrize("release", RELEASES)
def test_stored_data_opens_whole_and_loading_carries_on(stored_by, tmp_path, release, kind):
    if kind in MODULES:
        extra(kind)
    root, destination = tmp_path / "shop", {"type": kind}
    old = stored_by(release, upgrade.store, release, root, destination)
    # The pending loads replace the limited run's copies, and delete a changed file's rows.
    assert {"overlaps", "deleted_rows", "project_rows"} <= set(old["keys"])
    # The release detected this encoding. Naming it is the step that the changelog asks for.
    shop = upgrade.create(root, destination, encoding="cp1252")
    working = root / "_data" / "dev" / "pipelines"
    assert len(list(working.glob("*/load/normalized/*"))) == len(upgrade.DATASETS)
    assert (release, kind) != (FIRST, "ducklake") or inlined_rows(shop)

    now, history = upgrade.everything(shop), old["stored"].pop("history")
    assert {table: now.get(table) for table in old["stored"]} == old["stored"]
    assert len(history) >= 3
    for then, read in zip(history, now["history"], strict=True):
        assert_kept(then, read)

    first_loads = shop.select(*FIRST_LOADS)
    upgrade.advance(shop, 4)
    assert shop.ok("run").output.count("left by an earlier run") == len(upgrade.DATASETS)
    assert_has_each_row_once(shop, 4)
    assert shop.select(*FIRST_LOADS) == first_loads
    assert len(shop.ok("history", "--json").json) > len(history)

    if kind == "ducklake":
        snapshots = shop.ok("dataset", "raw", "snapshots", "--json").json
        assert_kept(old["snapshots"], snapshots[:3])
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
