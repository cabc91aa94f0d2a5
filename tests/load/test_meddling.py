"""A run looks at the destination, where people drop, empty and make tables."""

import shutil
import sqlite3
from contextlib import closing

import duckdb
import pytest
from support import backends
from support.lives import Life, rows
from support.servers import Database

pytestmark = pytest.mark.slow

CURSOR = {"cursor_path": "u"}


class Hand:
    """Changes the dataset `raw` as another program would."""

    def __init__(self, life):
        self.life, self.kind = life, life.destination["type"]

    def sql(self, statement):
        if self.kind == "postgres":
            Database(self.life.destination["credentials"]).execute(statement)
        elif self.kind == "sqlalchemy":
            with closing(sqlite3.connect(next(self.life.root.rglob("lite__raw.db")))) as database:
                database.executescript(statement.replace("raw.", ""))
        else:
            with duckdb.connect(self.life.destination["credentials"]) as database:
                database.execute(statement)

    def drop(self, table):
        if "bucket_url" in self.life.destination:
            shutil.rmtree(f"{self.life.destination['bucket_url']}/raw/{table}")
        else:
            self.sql(f"drop table raw.{table}")

    def empty(self, table):
        if self.kind == "delta":
            from deltalake import DeltaTable

            DeltaTable(f"{self.life.destination['bucket_url']}/raw/{table}").delete()
        else:
            (self.drop if self.kind == "filesystem" else self.sql)(
                table if self.kind == "filesystem" else f"delete from raw.{table}"
            )


def on_duckdb(root, **table):
    return Life(root, {"type": "duckdb", "credentials": str(root / "db.duckdb")}, **table)


@pytest.mark.parametrize("kind", ["duckdb", "postgres", "delta", "filesystem", "sqlite"])
def test_a_table_that_was_dropped_or_emptied_is_read_from_the_start(tmp_path, kind):
    with backends.destination("duckdb" if kind == "sqlite" else kind, tmp_path) as destination:
        if kind == "sqlite":
            destination = {"type": "sqlalchemy", "credentials": "sqlite:///lite.db"}
        key = {"primary_key": "id"} if kind in ("postgres", "sqlite") else {}
        life = Life(tmp_path, destination, incremental=CURSOR, **key)
        life.pipelines["shop"]["loader_file_format"] = "parquet"
        life.run(rows(1, 2, tags=["a"]))
        hand = Hand(life)
        for last, meddle, table in [
            (3, hand.drop, "t"),
            (4, hand.empty, "t"),
            (5, hand.drop, "t__tags"),
        ]:
            meddle(table)
            outcome = life.run(rows(*range(1, last + 1), tags=["a"]))
            assert "t was read again" in outcome["notes"][0]
            assert life.values() == list(range(1, last + 1))
            joined = "t__tags n full join t on t._dlt_id = n._dlt_parent_id"
            assert life.values("id", joined) == life.values()
        assert life.run()["load_ids"] == []


def test_a_source_that_cannot_give_the_rows_again_stops_the_run(tmp_path):
    life = on_duckdb(tmp_path, incremental=CURSOR)
    life.run(rows(1, 2, 3))
    Hand(life).empty("t")
    assert "'t' had 3 or more, and the source now gives 2" in life.stops(rows(3, 4))
    assert life.values() == []
    life.run(None, "--accept-changes")
    assert life.values() == [3, 4] and life.run()["load_ids"] == []


def test_a_limited_run_does_not_hide_the_loss(tmp_path):
    life = on_duckdb(tmp_path, incremental=CURSOR)
    life.run(rows(1, 2, 3))
    Hand(life).drop("t")
    life.run(rows(1, 2, 3, 4), "--limit", 1)
    life.run()
    assert life.values() == [1, 2, 3, 4]


def test_files_are_read_again_unless_one_is_gone(tmp_path):
    life = on_duckdb(tmp_path, source={"type": "files", "path": "inbox"}, glob="*.csv")
    for number in (1, 2):
        life.write(f"inbox/{number}.csv", f"id\n{number}\n")
    life.run()
    Hand(life).drop("t")
    life.write("inbox/3.csv", "id\n3\n")
    life.run()
    assert life.values() == [1, 2, 3]
    (tmp_path / "inbox/1.csv").unlink()
    Hand(life).empty("t")
    assert "the file 1.csv is gone" in life.stops()


def test_a_column_that_was_dropped_is_filled_again(tmp_path):
    life = on_duckdb(tmp_path, incremental=CURSOR, primary_key="id")
    life.run(rows(1, 2, n=7))
    Hand(life).sql("alter table raw.t drop column n")
    life.run(rows(1, 2, 3, n=7))
    assert life.values("n") == [7, 7, 7]


def test_a_table_that_our_own_deletes_have_emptied_stops_nothing(tmp_path):
    flag = {"gone": {"data_type": "bool", "hard_delete": True}}
    life = on_duckdb(tmp_path, incremental=CURSOR, primary_key="id", columns=flag)
    life.run(rows(1, gone=False))
    life.run(rows(1, u=2, gone=True))
    assert life.run(rows(3, gone=False))["notes"] == [] and life.values() == [3]


@pytest.mark.parametrize("name", ["t", "t__tags"])
def test_another_programs_table_is_left_alone(tmp_path, name):
    life = on_duckdb(tmp_path, primary_key="id")
    made = f"create table raw.{name} as select 1 as id, 'kept' as owner"
    Hand(life).sql(f"create schema raw; {made}")
    for options in ([], ["--accept-changes"], ["--full-refresh"]):
        assert f"table '{name}' is in the dataset already" in life.stops(
            rows(1, tags=["a"]), *options
        )
    with pytest.raises(Exception, match="is in the dataset already"):
        life.api().dataset("raw").save(name, rows(1))
    # It is no more ours for having the name of one that we once made.
    Hand(life).drop(name)
    life.run()
    Hand(life).sql(f"drop table raw.{name}; {made}")
    assert "is in the dataset already" in life.stops(None, "--full-refresh")
    life.ok("pipeline", "shop", "drop", "--yes")
    assert life.rows("raw", f"from {name}") == [(1, "kept")]
