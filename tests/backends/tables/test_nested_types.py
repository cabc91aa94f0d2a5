"""Structs and maps that change, and what a table's history shows of a load."""

import shutil
from datetime import time, timedelta

import pyarrow as pa
import pytest
from support.clients import open_store

pytestmark = pytest.mark.slow

MERGE = {"write_disposition": "merge", "primary_key": "id"}
PAIRS = pa.map_(pa.string(), pa.struct([("a", pa.int64())]))


def by_id(store, table):
    return {row.pop("id"): row for row in store.read(table)}


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("kind", ["delta", "iceberg", "filesystem"])
def test_a_struct_keeps_the_fields_that_it_gains_and_no_field_changes_its_type(tmp_path, kind):
    def rows(ids, value):
        columns = {"id": ids, "s": [value] * 2, "items": [[value]] * 2}
        return pa.table({**columns, "m": pa.array([{"k": {"a": value["a"]}}] * 2, PAIRS)})

    tables = {"merged": MERGE, "dicts": MERGE}
    first, second = {"a": 1}, {"b": "x", "a": 2}
    odd = {
        "id": [1],
        "s": [{"t": time(1, 0, 0, 34_698), "d": timedelta(1)}],
        "n": [{"a": 1, "later": None}],
    }
    with open_store(kind, tmp_path, tables) as store:
        old, new = rows([1, 2], first), rows([2, 3], second)
        store.load(appended=old[:1], merged=old, dicts=old, odd=pa.table(odd))
        store.load(
            appended=new,
            merged=new,
            dicts=new.to_pylist(maps_as_pydicts="strict"),
            odd=pa.table({"id": [2], "n": [{"later": 5}]}),
        )
        wanted = {
            id_: {"s": value, "items": [value], "m": [["k", {"a": value["a"]}]]}
            for id_, value in [(1, first), (2, second), (3, second)]
        }
        for table in ("appended", "merged", "dicts"):
            assert without_nulls(by_id(store, table)) == wanted, table
        # DuckDB can have no such schema, so the folder is passed over.
        shutil.copytree(store.folder("merged"), store.place / "temp" / "merged")
        found = store.rows("raw", "select s.b as temperature from merged order by id")
        assert found == [(None,), ("x",), ("x",)]
        assert without_nulls(by_id(store, "odd")) == {
            1: {"s": '{"t":"01:00:00.034698","d":"1 day, 0:00:00"}', "n": {"a": 1}},
            2: {"n": {"later": 5}},
        }

        failed = store.run(merged=pa.table({"id": [4], "s": [{"a": 1.5}]}), dicts=[])
        assert "table 'merged': column 's' is struct<a: int64, b: string>" in failed.stderr
        failed = store.run(merged=[], dicts=[{"id": 4, "m": {"k": {"a": 1, "b": "x"}}}])
        assert "table 'dicts': column 'm' is map<string, struct<a: int64>>" in failed.stderr
        assert "--full-refresh" in failed.stderr
        assert store.ok("pipeline", "shop", "info", "--json").json["pending_loads"] == []


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_no_version_of_a_table_shows_half_a_load(tmp_path, kind):
    parted = {"columns": {"part": {"data_type": "bigint", "partition": True}}}
    tables = {
        "merged": MERGE,
        "parted": MERGE | parted,
        "replaced": {"write_disposition": "replace"},
    }
    loads = [
        [{"id": 1, "part": 1}, {"id": 2, "part": 1}],
        [{"id": 2, "part": 2, "new": "x"}, {"id": 3, "part": 2}],
    ]
    with open_store(kind, tmp_path, tables) as store:
        for rows in loads:
            store.load(**dict.fromkeys(tables, rows))
        for name in tables:
            native, versions = store.native(name), []
            if kind == "iceberg":
                versions = [
                    native.scan(snapshot_id=s.snapshot_id).to_arrow() for s in native.snapshots()
                ]
            for version in range(native.version() + 1) if kind == "delta" else ():
                native.load_as_version(version)
                versions.append(native.to_pyarrow_table(engine="datafusion"))
            last = [2, 3] if name == "replaced" else [1, 2, 3]
            assert [sorted(rows["id"].to_pylist()) for rows in versions] == [[1, 2], last]
            assert "_dlt_doomed" not in versions[-1].column_names
