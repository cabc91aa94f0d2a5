"""Merging: the last row of a key wins, a key is required, and a null key is rejected."""

import pyarrow as pa
import pytest

from project.errors import RunError, UsageError

MERGE = {"write_disposition": "merge", "primary_key": ["id"]}
STRATEGIES = ["delete-insert", "upsert", "scd2", "insert-only"]


@pytest.mark.slow
@pytest.mark.usefixtures("many_threads")
def test_the_highest_cursor_wins_and_else_the_last_row(any_store):
    rows = [
        {"id": 1, "u": 1, "s": "old", "tags": ["a", "b"]},
        {"id": 1, "u": 3, "s": "highest", "tags": ["c"]},
        {"id": 1, "u": 2, "s": "last", "tags": ["d"]},
        {"id": 2, "u": 1, "s": "old", "tags": []},
        {"id": 2, "u": 1, "s": "last", "tags": []},
    ]
    data, tables = {"arrow": pa.Table.from_pylist(rows), "plain": rows}, {"plain": MERGE}
    tables["arrow"] = {**MERGE, "incremental": {"cursor_path": "u"}}
    for strategy in STRATEGIES:
        name = strategy.replace("-", "_")
        data[name] = rows
        how = {"disposition": "merge", "strategy": strategy}
        tables[name] = {**tables["arrow"], "write_disposition": how}

    counts = any_store.load(data, **tables).tables

    for name in data:
        first = "last" if name == "plain" else "highest"
        assert any_store.sql(f"select id, s from {name} order by id") == [(1, first), (2, "last")]
        assert (counts[name].loaded, counts[name].superseded) == (2, 3)
        if name != "arrow":
            tags = any_store.sql(f"select value from {name}__tags")
            assert tags == [("d",) if name == "plain" else ("c",)]


def test_compound_keys_compare_part_by_part(store):
    rows = [{"a": "1", "b": "23"}, {"a": "12", "b": "3"}, {"a": "1", "b": "23", "n": 2}]
    store.load({"t": rows}, t={**MERGE, "primary_key": ["a", "b"]})
    assert store.sql("select a, b, n from t order by a") == [("1", "23", 2), ("12", "3", None)]


def test_a_key_is_the_same_across_chunks_and_types(store, monkeypatch):
    monkeypatch.setattr("project.rows.arriving.table.CHUNK_ROWS", 2)
    rows = [{"id": 1, "n": 0}, {"id": 2, "n": 0}, {"id": "1", "n": 1}, {"id": 2.0, "n": 1}]
    store.load({"t": rows}, t=MERGE)
    assert store.sql("select id, n from t order by id") == [(1, 1), (2, 1)]


def test_dedup_sort_decides_when_it_is_given(store):
    rows = [{"id": 1, "v": 2}, {"id": 1, "v": 1}, {"id": 1, "v": 3}]
    store.load({"t": rows}, t={**MERGE, "columns": {"v": {"dedup_sort": "asc"}}})
    assert store.sql("select v from t") == [(1,)]


def test_a_merge_without_a_key_is_refused(any_store):
    with pytest.raises(UsageError, match=r"'t' is to be merged but has no key(.|\n)*primary_key"):
        any_store.load({"t": [{"id": 1}]}, t={"write_disposition": "merge"})


@pytest.mark.slow
def test_a_row_without_its_key_is_rejected_once(any_store):
    rows = [{"id": 1, "s": "a"}, {"id": None, "s": "b"}, {"id": 2, "s": "c"}]
    data = {"t": [*rows, {"s": "d"}], "arrow": pa.Table.from_pylist(rows)}
    for _ in range(2):
        counts = any_store.load(data, t=MERGE, arrow=MERGE).tables
        assert (counts["t"].loaded, counts["t"].rejected) == (2, 2)
        assert any_store.sql("select id from arrow order by id") == [(1,), (2,)]
        assert any_store.rejects("arrow") == [("id: the key is null", {"id": None, "s": "b"})]
        assert [record["s"] for _, record in any_store.rejects("t")] == ["b", "d"]


@pytest.mark.slow
def test_scd2_keeps_history_and_leaves_unchanged_rows(store):
    scd2 = {"write_disposition": {"disposition": "merge", "strategy": "scd2"}}
    for price in (5, 5, 6):
        rows = [{"id": 1, "price": price}, {"id": 2, "price": 1}, {"id": 2, "price": 1}]
        store.load({"t": rows, "arrow": pa.Table.from_pylist(rows)}, t=scd2, arrow=scd2)
    for table in ("t", "arrow"):
        history = store.sql(f"select id, price, _dlt_valid_to is null from {table} order by 1, 2")
        assert history == [(1, 5, False), (1, 6, True), (2, 1, True)]


def test_a_misspelt_key_or_cursor_gets_the_nearest_field(store):
    rows = [{"order_id": 1, "updated_at": 1}]
    with pytest.raises(RunError, match=r"for the key 'orderid'. Did you mean 'order_id'"):
        store.load({"t": rows}, t={**MERGE, "primary_key": ["ORDERID"]})
    with pytest.raises(RunError, match=r"no such field. Did you mean 'updated_at'"):
        store.load({"t": rows}, t={"incremental": {"cursor_path": "updated"}})


def test_nan_is_no_key(store):
    store.load({"t": pa.table({"id": [1.0, float("nan"), 2.0]})}, t=MERGE)
    assert store.sql("select id from t order by id") == [(1,), (2,)]
    assert store.rejects("t") == [("id: the key is null", {"id": None})]
