"""What DuckLake's catalog would get wrong: inlined rows, and bounds that leave values out."""

import duckdb
import pyarrow as pa
import pytest
from support.clients import open_store

from project.backends.access.extensions import connect_with
from project.backends.ducklake import DuckLake
from project.backends.ducklake.lake_catalog import CatalogWithTriggers

LONG = "я" * 300  # Parquet gives it no bounds.
KEYS = {"t": {"primary_key": "city", "write_disposition": "merge"}}
DBT = {
    "transformations/marts/dbt_project.yml": "name: marts\nprofile: marts",
    "transformations/marts/models/made.sql": """
        {{ config(materialized='table') }}
        select x, 7 as row_id, 'a' as ctid from ducklake.raw.t
    """,
    "transformations/marts/models/counted.sql": """
        {{ config(materialized='table') }}
        select count(*) as n, current_setting('allow_unsigned_extensions') as is_unchecked,
            {{ target.threads }} as threads
        from {{ ref('made') }} where x <> 1.0
    """,
}


def cities(*names, x=1.0, rowid="a"):
    xs = [x, *[1.0] * (len(names) - 1)]
    return pa.table({"city": list(names), "x": xs, "rowid": [rowid] * len(names)})


def as_last_release(patch):
    """It left inlining on, and the catalog as DuckLake made it."""
    attachment = DuckLake.attachment

    def inlining(self):
        path, options = attachment(self)
        return path, {**options, "data_inlining_row_limit": 10}

    patch.setattr(DuckLake, "attachment", inlining)
    patch.setattr(CatalogWithTriggers, "mend", lambda *_: None)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ducklake", "ducklake-postgres"])
def test_a_lake_of_the_last_release_is_read_right_and_carries_on(kind, tmp_path):
    many = [f"a{n}" for n in range(12)]
    found = (
        "select (select count(*) from t where x <> 1.0), (select count(*) from t where city = 'é')"
    )
    with open_store(kind, tmp_path, {"t": {"write_disposition": "append"}}) as store:
        with pytest.MonkeyPatch.context() as patch:
            as_last_release(patch)
            store.load(t=cities("é", *many, x=float("nan")))
            store.load(t=cities(*(LONG + name for name in many)))
            store.load(t=cities("b", "c"))
        raw = store.api().dataset("raw")
        assert raw.query(found).fetchall() == [(1, 1)]
        past = [entry["snapshot"] for entry in raw.lake.snapshots()]

        store.declare(KEYS)
        store.load(
            t=cities("é", "b", "d", x=float("nan"), rowid="z").append_column("row_id", [[1] * 3])
        )
        rows = store.read("t")
        assert len(rows) == 28
        assert {row["city"]: row["rowid"] for row in rows if len(row["city"]) == 1} == {
            **dict.fromkeys("ébd", "z"),
            "c": "a",
        }
        with store.connect() as own_client:
            assert own_client.execute(f"use lake.raw; {found}").fetchall() == [(1, 1)]
        counts = [raw.query("select count(rowid) from t", at=at).fetchall() for at in past]
        assert counts == [[(13,)], [(25,)], [(27,)]]


@pytest.mark.slow
@pytest.mark.parametrize("catalog", ["sqlite", "duckdb"])
def test_bounds_hide_no_row_from_a_merge_or_a_query(catalog, tmp_path):
    with open_store("ducklake", tmp_path) as store:
        store.destination["credentials"]["catalog"] = f"{catalog}:///{store.place / 'lake'}"
        store.declare(KEYS)
        store.load(t=cities("é", "a"))
        store.load(t=cities(LONG))
        store.load(t=cities("b", "c", x=float("nan")))
        store.load(t=cities("é"))
        counts = (
            "count(*) from t",
            "count(*) from t where city = 'é'",
            "count(*) from t where x <> 1",
        )
        sql = "select " + ", ".join(f"(select {count})" for count in counts)
        assert store.rows("raw", sql) == [(5, 1, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ducklake", "ducklake-postgres"])
def test_dbt_reads_nan_and_writes_the_names_that_the_catalog_has_too(kind, tmp_path):
    with open_store(kind, tmp_path) as store:
        with (store.root / "dlt.yml").open("a") as manifest:
            manifest.write("transformations:\n  marts: {engine: dbt, inputs: [raw], output: marts}")
        for name, text in DBT.items():
            store.write(name, text)
        store.load(t=cities("a", "b", x=float("nan")))
        store.ok("run", "marts")
        assert store.rows("marts", "from counted") == [(1, False, 1)]


@pytest.mark.slow
def test_a_small_load_writes_one_file_and_a_changed_csv_keeps_its_rowids(make_project):
    manifest = """
        sources:
          exports: {type: files, path: inbox, tables: {t: {glob: t.csv}}}
        destinations:
          lake: {type: ducklake}
        pipelines:
          shop: {source: exports, destination: lake, dataset_name: raw}
    """
    folder = make_project(manifest, {"inbox/t.csv": "rowid,Row ID\n1,1\n2,2\n"})
    folder.ok("run")
    before = set(folder.root.rglob("*.parquet"))
    folder.write("inbox/t.csv", "rowid,Row ID\n1,1\n2,2\n3,3\n")
    folder.ok("run")
    assert folder.rows("raw", "select rowid, row_id from t order by 1") == [(1, 1), (2, 2), (3, 3)]
    assert [path.parent.name for path in set(folder.root.rglob("*.parquet")) - before] == ["t"]


def test_only_our_own_extensions_skip_the_check_of_their_signature():
    with connect_with("ducklake") as connection:
        assert connection.sql("select current_setting('allow_unsigned_extensions')").fetchall() == [
            (False,)
        ]
        with pytest.raises(duckdb.Error, match="while database is running"):
            connection.execute("set allow_unsigned_extensions = true")


def test_duckdb_settings_of_the_destination_reach_every_connection(tmp_path):
    with open_store("ducklake", tmp_path) as store:
        store.destination["credentials"]["global_config"] = {"threads": 7}
        store.declare()
        pipeline = store.api().pipeline("shop")
        with pipeline.sql_client() as first, pipeline.sql_client() as second:
            for client in (first, second):
                assert client.execute_sql("select current_setting('threads')") == [(7,)]
