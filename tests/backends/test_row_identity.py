"""Two rows are the same when their values are, whatever those are joined to, typed or sorted as."""

import sys
from datetime import date, datetime
from decimal import Decimal

import dlt
import pyarrow as pa
import pytest
from support.clients import KINDS, open_store

pytestmark = pytest.mark.slow

WIDENING = ("duckdb", "ducklake", "postgres")
ALCHEMY = ("sqlite", "mariadb")
LONG = "k" * 2000


def merged(strategy, **keys):
    return {"write_disposition": {"disposition": "merge", "strategy": strategy}, **keys}


def values(store, table, *columns):
    return sorted(tuple(row[name] for name in columns) for row in store.read(table))


def current(store, table, *columns):
    rows = store.read(table, own=True)
    return sorted((*(row[name] for name in columns), not row["_dlt_valid_to"]) for row in rows)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "ducklake-postgres"])
def test_keys_and_versions_compare_by_value(tmp_path, kind):
    by_ids = [] if kind in ALCHEMY else ["upsert", "cdc", "insert-only"]
    compound = {
        "versions": merged("scd2", merge_key=["a", "b"]),
        "scoped": merged("delete-insert", merge_key=["a", "b"]),
        "keyed": merged("delete-insert", primary_key=["a", "b"]),
        **{f"{s[:3]}_parts": merged(s, primary_key=["a", "b"]) for s in by_ids if s != "cdc"},
    }
    if by_ids:
        compound["cdc_parts"] = merged("cdc", primary_key="n", merge_key=["a", "b"])
    parents = {s.replace("-", "_"): merged(s, primary_key="id") for s in by_ids}
    tables = {**compound, **parents, "texts": merged("delete-insert", primary_key="k")}
    tables["prices"] = merged("scd2")
    texts = ["abc", "e", LONG + "1", "ABC", "abc ", "é", LONG + "2", LONG + "3"]
    with open_store(kind, tmp_path, tables) as store:
        store.load(
            **{name: [{"a": 1, "b": 23, "n": 1}, {"a": 4, "b": 5, "n": 2}] for name in compound},
            **{name: [{"id": 1, "tags": ["old", "older"]}] for name in parents},
            texts=[{"k": text} for text in texts[:3]],
            prices=pa.table(
                {"id": [1, 2, 3], "price": [5, 6, 7] if kind in WIDENING else [5.0, 6.0, 7.0]}
            ).append_column("note", pa.array([None, "x", None])),
        )
        prices = [Decimal("5.00"), Decimal("6.50"), Decimal("7.00")]
        store.load(
            **{name: [{"a": 12, "b": 3, "n": 3}, {"a": 4, "b": 5, "n": 4}] for name in compound},
            **{name: [{"id": "1", "tags": ["new"]}] for name in parents},
            texts=[{"k": text} for text in texts[2:]],
            prices=pa.table({"id": [1, 2, 3], "price": prices, "note": [None, "x", "y"]}),
        )

        history = [(1, 23, 1, True), (4, 5, 2, False), (4, 5, 4, True), (12, 3, 3, True)]
        assert current(store, "versions", "a", "b", "n") == history
        for name in compound.keys() - {"versions"}:
            kept = [(1, 23, 1), (4, 5, 2 if name == "ins_parts" else 4), (12, 3, 3)]
            assert values(store, name, "a", "b", "n") == kept, name
        for name in parents:
            (parent,) = store.read(name, own=True)
            tags = store.read(f"{name}__tags", own=True)
            wanted = ["old", "older"] if name == "insert_only" else ["new"]
            assert sorted(tag["value"] for tag in tags) == wanted, name
            assert {tag["_dlt_parent_id"] for tag in tags} == {parent["_dlt_id"]}
        assert values(store, "texts", "k") == sorted((text,) for text in texts)
        history = [(1, 5, True), (2, 6, False), (2, 6.5, True), (3, 7, False), (3, 7, True)]
        assert current(store, "prices", "id", "price") == history


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "ducklake-postgres"])
def test_a_version_with_nested_rows_is_known_by_its_values(tmp_path, kind):
    def order(number, total, weights):
        lines = [{"n": n, "parts": [{"weight": weight}]} for n, weight in enumerate(weights)]
        return {"id": number, "total": total, "lines": lines}

    steady = order(0, 0.5, [0.5])
    with open_store(kind, tmp_path, {"orders": merged("scd2")}) as store:
        store.load(orders=[steady, *(order(n, 5, [1, 2]) for n in range(1, 6))])
        respelled = [order(1, 5.0, [1, 2]), order(2, 5, [1.0, 2.0])]
        changed = [order(3, 5.0, [2, 1]), order(4, 5.0, [1]), order(5, 6, [1, 2])]
        store.load(orders=[steady, *respelled, *changed])

        closed = [(n, False) for n in (3, 4, 5)]
        assert current(store, "orders", "id") == sorted([*closed, *((n, True) for n in range(6))])
        below = {}
        for name in ("orders__lines__parts", "orders__lines"):
            for row in sorted(store.read(name, own=True), key=lambda row: row["_dlt_list_idx"]):
                weights = below.pop(row["_dlt_id"], None) or [row["weight"]]
                below.setdefault(row["_dlt_parent_id"], []).extend(weights)
        rows = store.read("orders", own=True)
        assert below.keys() == {row["_dlt_id"] for row in rows}
        now = {row["id"]: below[row["_dlt_id"]] for row in rows if not row["_dlt_valid_to"]}
        assert now == {0: [0.5], 1: [1, 2], 2: [1, 2], 3: [2, 1], 4: [1], 5: [1, 2]}


def test_a_row_at_the_cursor_is_known_after_its_columns_widen(tmp_path):
    append = {"write_disposition": "append", "incremental": {"cursor_path": "u"}}
    tables = {
        "plain": append,
        "keyed": append | {"primary_key": "n"},
        "lagging": append | {"incremental": {"cursor_path": "u", "lag": 5}},
    }
    days = [date(2024, 1, 1), datetime(2024, 1, 1), datetime(2024, 1, 1, 12)]
    loads = [
        {"u": [2], "n": [6], "day": days[:1], "price": [Decimal("1.5")]},
        {
            "u": [2, 3],
            "n": [6.0, 6.5],
            "day": days[1:],
            "price": [Decimal("1.50"), Decimal("1.25")],
        },
    ]
    with open_store("duckdb", tmp_path, tables) as store:
        for columns in loads:
            store.load(**dict.fromkeys(tables, pa.table(columns)))
        for name in tables:
            assert values(store, name, "u", "n") == [(2, 6), (3, 6.5)], name


@pytest.mark.parametrize("kind", ALCHEMY)
def test_a_colon_or_a_percent_sign_in_a_files_name_is_no_parameter(tmp_path, kind):
    names = ["a :x 100%s.csv", "A :x 100%s.csv"][: 1 + (sys.platform == "linux")]
    tables = {"t": {"glob": "*.csv"}}
    with open_store(kind, tmp_path, tables, type="files", path="inbox") as store:
        for name in names:
            store.write(f"inbox/{name}", "id,note\n1,old\n")
        store.load()
        store.write(f"inbox/{names[0]}", "id,note\n1,a :y 5%\n")
        store.load()
        assert values(store, "t", "_file", "note") == sorted(
            zip(names, ["a :y 5%", "old"], strict=False)
        )


def test_mariadb_tables_that_plain_dlt_made_get_exact_keys_and_long_texts(tmp_path):
    tables = {"t": merged("delete-insert", primary_key="k")}
    with open_store("mariadb", tmp_path, tables) as store:
        destination = dlt.destinations.sqlalchemy(store.database.url)
        plain = dlt.pipeline(
            "plain", str(tmp_path / "plain"), destination=destination, dataset_name=store.dataset
        )
        plain.run([{"k": "abc", "note": "a"}], table_name="t", **tables["t"])
        plain.deactivate()
        store.database.execute("alter table t modify note text comment '100%s :x'")

        store.load("--accept-changes", t=[{"k": "ABC", "note": "b" * 70_000}])

        assert values(store, "t", "k", "note") == [("ABC", "b" * 70_000), ("abc", "a")]
        assert "'100%s :x'" in store.database.execute("show create table t")[0][1]
