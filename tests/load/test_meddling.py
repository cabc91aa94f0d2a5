"""A run looks at the destination, where people drop, empty and make tables."""

import pytest
from support import backends
from support.hands import hand_for
from support.lives import Life, merging, rows

pytestmark = pytest.mark.slow

CURSOR = {"cursor_path": "u"}


def on_duckdb(root, **table):
    return Life(root, {"type": "duckdb", "credentials": str(root / "db.duckdb")}, **table)


@pytest.mark.parametrize("kind", ["duckdb", "postgres", "delta", "filesystem", "sqlite"])
def test_a_table_that_was_dropped_or_emptied_is_read_from_the_start(tmp_path, kind):
    with backends.destination(kind, tmp_path) as destination:
        key = {"primary_key": "id"} if kind in ("postgres", "sqlite") else {}
        life = Life(tmp_path, destination, incremental=CURSOR, **key)
        life.pipelines["shop"]["loader_file_format"] = "parquet"
        life.run(rows(1, 2, tags=["a"]))
        hand = hand_for(life)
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
    hand_for(life).empty("t")
    assert "'t' had 3 or more, and the source now gives 2" in life.stops(rows(3, 4))
    assert life.values() == []
    life.run(None, "--accept-changes")
    assert life.values() == [3, 4] and life.run()["load_ids"] == []


def test_a_limited_run_does_not_hide_the_loss(tmp_path):
    life = on_duckdb(tmp_path, incremental=CURSOR)
    life.run(rows(1, 2, 3))
    hand_for(life).drop("t")
    life.run(rows(1, 2, 3, 4), "--limit", 1)
    life.run()
    assert life.values() == [1, 2, 3, 4]


def test_files_are_read_again_unless_one_is_gone(tmp_path):
    life = on_duckdb(tmp_path, source={"type": "files", "path": "inbox"}, glob="*.csv")
    for number in (1, 2):
        life.write(f"inbox/{number}.csv", f"id\n{number}\n")
    life.run()
    hand_for(life).drop("t")
    life.write("inbox/3.csv", "id\n3\n")
    life.run()
    assert life.values() == [1, 2, 3]
    (tmp_path / "inbox/1.csv").unlink()
    hand_for(life).empty("t")
    assert "the file 1.csv is gone" in life.stops()


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_a_column_that_was_dropped_is_filled_again(tmp_path, kind):
    with backends.destination(kind, tmp_path) as destination:
        life = Life(tmp_path, destination, incremental=CURSOR, primary_key="id")
        life.run(rows(1, 2, n=7))
        hand_for(life).sql("alter table raw.t drop column n")
        hand_for(life).sql(f"alter table raw.t add column note {'uuid' * (kind == 'duckdb')}")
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
    hand_for(life).sql(f"create schema raw; {made}")
    for options in ([], ["--accept-changes"], ["--full-refresh"]):
        assert f"table '{name}' is in the dataset already" in life.stops(
            rows(1, tags=["a"]), *options
        )
    with pytest.raises(Exception, match="is in the dataset already"):
        life.api().dataset("raw").save(name, rows(1))
    # It is no more ours for having the name of one that we once made.
    hand_for(life).drop(name)
    life.run()
    hand_for(life).sql(f"drop table raw.{name}; {made}")
    assert "is in the dataset already" in life.stops(None, "--full-refresh")
    life.ok("pipeline", "shop", "drop", "--yes")
    assert life.rows("raw", f"from {name}") == [(1, "kept")]


@pytest.mark.parametrize("kind", ["duckdb", "delta"])
def test_an_emptied_table_is_made_anew_for_an_edit_of_its_layout(tmp_path, kind):
    with backends.destination(kind, tmp_path) as destination:
        life = Life(tmp_path, destination, incremental=CURSOR, primary_key="id")
        life.run(rows(1, n="7", tags=["a"]))
        hand_for(life).empty("t")
        life.table["columns"] = {"n": {"data_type": "bigint"}}
        life.source["with_args"] = {"max_table_nesting": 0}
        life.run()
        assert life.values("n") == [7]
        assert life.api().dataset("raw").row_counts() == {"t": 1}


@pytest.mark.parametrize("kind", ["duckdb", "delta", "filesystem"])
def test_what_our_own_loads_leave_is_taken_for_no_loss(tmp_path, kind):
    with backends.destination(kind, tmp_path) as destination:
        life = Life(tmp_path, destination, incremental=CURSOR, primary_key="id")
        life.pipelines["shop"]["loader_file_format"] = "parquet"
        life.table["columns"] = {"gone": {"data_type": "bool", "hard_delete": True}}
        life.run(rows(1, tags=["a"]))
        life.table["columns"]["later"] = {"data_type": "text"}
        for given in (None, rows(1, u=2), rows(1, u=3, gone=True)):
            assert life.run(given)["notes"] == []
            life.run()
            assert life.run()["load_ids"] == []


def test_the_lists_of_a_row_that_insert_only_skips_are_not_missed(tmp_path):
    life = on_duckdb(tmp_path, primary_key="id", write_disposition=merging("insert-only"))
    life.run(rows(1))
    life.run(rows(1, tags=["a"]))
    assert life.run(rows(2))["notes"] == [] and life.values() == [1, 2]


def test_an_emptied_nested_table_is_noticed_after_a_merge_with_no_lists(tmp_path):
    life = on_duckdb(tmp_path, incremental=CURSOR, primary_key="id")
    life.run(rows(1, tags=["a"]))
    life.run(rows(1, tags=["a"]) + rows(2))
    hand_for(life).empty("t__tags")
    life.run()
    assert life.values("value", "t__tags") == ["a"] and life.run()["load_ids"] == []
