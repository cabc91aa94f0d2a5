"""One pipeline never removes another's rows."""

import pytest
from support import backends
from support.lives import Life, rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]


def regions(root, destination="duckdb", **table):
    life = Life(root, destination, **table)
    life.sources = {name: life.source | {"region": name} for name in ("eu", "us")}
    life.pipelines = {name: {"source": name} for name in life.sources}
    return life


@pytest.mark.parametrize("kind", ["duckdb", "postgres", "delta", "sqlite"])
def test_a_refresh_or_a_drop_takes_its_own_rows_alone(tmp_path, kind):
    with backends.destination("duckdb" if kind == "sqlite" else kind, tmp_path) as destination:
        if kind == "sqlite":
            destination = {"type": "sqlalchemy", "credentials": "sqlite:///lite.db"}
        life = regions(tmp_path, destination, incremental={"cursor_path": "u"})
        life.table["columns"] = {"n": {"nullable": False}}
        life.offer(rows(1, 2, tags=["eu"]) + rows(3, n=None), "eu")
        life.offer(rows(11, 12, tags=["us"]) + rows(13, n=None), "us")
        assert life.command("run").exit_code == 0
        life.offer(rows(2, tags=["new"]), "eu")
        assert life.run(None, "--full-refresh")["tables"]["t"]["deleted"] == 1
        assert (life.values(), life.values("value", "t__tags")) == (
            [2, 11, 12],
            ["new", "us", "us"],
        )
        assert life.rejected() == rows(13, n=None)
        life.ok("pipeline", "eu", "drop", "--yes")
        assert life.values() == [11, 12]
        life.run()
        assert life.values() == [2, 11, 12]


def test_writers_that_would_remove_each_others_rows_are_refused(tmp_path):
    life = regions(tmp_path, primary_key="id")
    life.offer(rows(1), "eu")
    life.offer(rows(1, n=2), "us")
    life.run()
    assert "would replace 1 of the rows of pipeline 'eu'" in life.stops(pipeline="us")
    life.offer(rows(2), "us")
    life.run(pipeline="us")
    life.table["write_disposition"] = "replace"
    for name in life.pipelines:
        assert "would remove the other's rows" in life.stops(pipeline=name)
    assert life.values() == [1, 2]
