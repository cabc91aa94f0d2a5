"""One pipeline never removes another's rows."""

import pytest
from support import backends
from support.hands import hand_for
from support.lives import Life, rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]


def regions(root, destination="duckdb", **table):
    life = Life(root, destination, **table)
    life.sources = {name: life.source | {"region": name} for name in ("eu", "us")}
    life.pipelines = {name: {"source": name} for name in life.sources}
    return life


@pytest.mark.parametrize("kind", ["duckdb", "postgres", "delta", "sqlite"])
def test_a_refresh_or_a_drop_takes_its_own_rows_alone(tmp_path, kind):
    with backends.destination(kind, tmp_path) as destination:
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


def test_a_drop_is_no_leave_to_replace_the_others_rows(tmp_path):
    life = regions(tmp_path, primary_key="id")
    life.offer(rows(1), "eu")
    life.offer(rows(2), "us")
    assert life.command("run").exit_code == 0
    life.ok("pipeline", "us", "drop", "--yes")
    life.offer(rows(1, n=2), "us")
    assert "would replace 1 of the rows of pipeline 'eu'" in life.stops(pipeline="us")


@pytest.mark.parametrize(
    ("names", "grows"),
    [
        ([("shop", "b"), ("shop", "feed"), ("shop", "c"), ("new", "c")], False),
        ([("new", "b"), ("shop", "feed"), ("new", "b")], True),
    ],
    ids=["with no rows between", "there and back"],
)
def test_renames_go_on_from_the_last_name(tmp_path, names, grows):
    life = Life(tmp_path, source={"type": "files", "path": "inbox"}, glob="*.csv")
    life.write("inbox/0.csv", "id\n0\n")
    life.run()
    ids = [0]
    for pipeline, source in names:
        life.sources, life.pipelines = {source: life.source}, {pipeline: {"source": source}}
        if grows:
            ids.append(len(ids))
            life.write(f"inbox/{ids[-1]}.csv", f"id\n{ids[-1]}\n")
        life.run(None, *["--accept-changes"] * (len(ids) == 2))
        assert life.values() == ids


@pytest.mark.parametrize("kind", ["delta", "sqlite"])
def test_a_pipeline_that_gets_its_name_back_doubles_nothing(tmp_path, kind):
    with backends.destination(kind, tmp_path) as destination:
        life = Life(tmp_path, destination, incremental={"cursor_path": "u"})
        for last, name in enumerate(["shop", "new", "shop", "shop"], 1):
            life.pipelines = {name: {"source": "feed"}}
            life.run(rows(*range(1, last + 1)))
        assert life.values() == [1, 2, 3, 4]


def test_a_table_that_the_other_writer_has_made_again_gets_its_columns_back(tmp_path):
    with backends.destination("sqlite", tmp_path) as destination:
        life = regions(tmp_path, destination, incremental={"cursor_path": "u"}, primary_key="id")
        life.offer(rows(1), "eu")
        life.offer(rows(2, state="TX"), "us")
        life.run(pipeline="eu"), life.run(pipeline="us")
        hand_for(life).drop("t")
        life.run(pipeline="eu"), life.run(pipeline="us")
        assert life.rows("raw", "select id, state from t order by id") == [(1, None), (2, "TX")]


@pytest.mark.parametrize("kind", ["duckdb", "delta", "sqlite"])
def test_a_refresh_of_a_shared_table_takes_on_another_key(tmp_path, kind):
    with backends.destination(kind, tmp_path) as destination:
        life = regions(tmp_path, destination, incremental={"cursor_path": "u"})
        life.offer(rows(1, tags=["a"]), "eu")
        life.offer(rows(11, n=11, tags=["b"]), "us")
        life.run(pipeline="eu"), life.run(pipeline="us")
        for key in ("id", "n"):
            life.sources["eu"]["tables"] = {"t": life.table | {"primary_key": key}}
            life.run(None, "--full-refresh")
        life.offer(rows(2, tags=["c"]), "eu")
        life.offer(rows(12, n=12, tags=["d"]), "us")
        life.run(pipeline="eu"), life.run(pipeline="us")
        assert life.values() == [2, 11, 12] and life.values("value", "t__tags") == list("bcd")


@pytest.mark.parametrize("damage", ["drop table raw.t__tags", "alter table raw.t drop column n"])
@pytest.mark.shares_database
def test_each_writer_gives_back_what_a_shared_table_has_lost(tmp_path, damage):
    destination = {"type": "duckdb", "credentials": str(tmp_path / "db.duckdb")}
    life = regions(tmp_path, destination, incremental={"cursor_path": "u"}, primary_key="id")
    life.offer(rows(1, tags=["eu"]), "eu")
    life.offer(rows(2, tags=["us"]), "us")
    assert life.command("run").exit_code == 0
    hand_for(life).sql(damage)
    for name in life.pipelines:
        assert "t was read again: it has lost" in life.run(pipeline=name)["notes"][0]
    assert (life.values("n"), life.values("value", "t__tags")) == ([1, 1], ["eu", "us"])
    assert [life.run(pipeline=name)["load_ids"] for name in life.pipelines] == [[], []]
