"""The stored state does not grow with the rows at a cursor's last value."""

import json

import pytest
from support.backends import Shop, destination

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]
TABLES = {
    "plain": {"incremental": {"cursor_path": "day"}},
    "lagging": {"incremental": {"cursor_path": "day", "lag": 1}},
}


def rows(day, count):
    """Each comes twice."""
    return [{"day": f"2024-01-0{day}", "n": n // 2} for n in range(count)]


@pytest.mark.parametrize("kind", ["duckdb", "filesystem"])
def test_many_rows_on_the_last_day_load_once(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("project.rows.cursor.known_rows.MOST_IN_STATE", 10)
    with destination(kind, tmp_path) as place:
        shop = Shop(tmp_path / "shop", place, TABLES)
        later = [*rows(1, 303), *rows(5, 2)]
        for offered in (rows(1, 301), rows(1, 303), later, [*later, *rows(6, 1)]):
            shop.load(**dict.fromkeys(TABLES, offered))
            counts = shop.select(*(f"select count(*) from {name}" for name in TABLES))
            assert counts == [[(len(offered),)]] * 2
            state = shop.api().pipeline("shop").state["sources"]["shop"]["resources"]
            assert len(json.dumps(state, default=str)) < 1500
        if kind == "duckdb":  # In a folder, a table with no rows is no table.
            assert shop.select("select count(*) from _dlt_cursor_rows") == [(0,)]


def test_a_run_stops_if_the_digests_are_gone(tmp_path, monkeypatch):
    monkeypatch.setattr("project.rows.cursor.known_rows.MOST_IN_STATE", 10)
    shop = Shop(tmp_path, {"type": "duckdb"}, {"plain": TABLES["plain"]})
    shop.load(plain=rows(1, 30))
    with shop.api().pipeline("shop").sql_client() as client:
        client.execute_sql("drop table _dlt_cursor_rows")
    assert "rows would be added twice" in shop.cli("run").output
    shop.load("--full-refresh", plain=rows(1, 30))
    shop.load(plain=rows(1, 31))
    assert shop.select("select count(*) from plain") == [(31,)]
