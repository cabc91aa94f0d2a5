"""A load is one transaction, on tables that stay ordinary dlt ones."""

import threading
from decimal import Decimal

import dlt
import pytest
from support import loads
from support.loads import Shop, batch, expected

from project.backends.commit import atomic
from project.backends.duckdb import engine

destination = loads.destination


@pytest.fixture
def pipeline(tmp_path, destination):
    """dlt's own pipeline on our destination, in a folder that SQL and globs could misread."""
    return Shop(tmp_path / "l'été [a=1]", destination).api().pipeline("shop")


def select(pipeline, sql):
    with pipeline.sql_client() as client:
        return [tuple(row) for row in client.execute_sql(sql)]


@pytest.mark.slow
def test_a_failed_load_changes_no_table_and_can_be_dropped(tmp_path, destination):
    shop = Shop(tmp_path, destination)
    shop.load(batch(1, 2, must=1))
    # The last table to load refuses the new row, after all others have taken it.
    shop.execute("alter table replaces alter must set not null")

    for _ in range(2):
        failure = shop.fail(batch(1, 2, 3, extra="x")).stderr
        assert "table 'replaces'" in failure
        assert "project pipeline shop drop-pending-packages" in failure
    assert shop.contents() == expected(batch(1, 2))
    assert "extra" not in shop.api().dataset("raw").table("appends").arrow().column_names
    assert "replaces" in shop.ok("pipeline", "shop", "failed-jobs", "--json").json[0]["error"]

    assert shop.cli("pipeline", "shop", "drop-pending-packages", input="n\n").exit_code == 2
    shop.ok("pipeline", "shop", "drop-pending-packages", "--yes")
    info = shop.ok("pipeline", "shop", "info", "--json").json
    assert (info["cursors"]["appends.u"], info["pending_loads"]) == (2, [])
    shop.execute("alter table replaces alter must drop not null")
    shop.load(batch(1, 2, must=1) + batch(3, extra="x"))
    assert shop.contents() == expected(batch(1, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize("destination", ["ducklake", "postgres"], indirect=True)
def test_a_reader_sees_whole_loads_only(tmp_path, destination):
    shop, states = Shop(tmp_path, destination), [batch(*range(1, n)) for n in (20, 40, 60)]
    shop.load(states[0])
    seen, done = [], threading.Event()
    selects = [
        f"(select count(*) from raw.{kind}{table})"
        for kind in ("append", "merge", "replace")
        for table in ("s", "_nesteds", "_nesteds__tags")
    ]

    def read(client):
        while not done.wait(0.03):
            seen.append(tuple(client.execute_sql(f"select {', '.join(selects)}")[0]))

    with shop.api().pipeline("shop").sql_client() as client:
        reader = threading.Thread(target=read, args=[client])
        reader.start()
        try:
            shop.load(states[1])
            shop.load(states[2], "--full-refresh")
            assert reader.is_alive()
        finally:
            done.set()
            reader.join()
    assert len(set(seen)) > 1 and set(seen) <= {(n, n, 2 * n) * 3 for n in map(len, states)}


@pytest.mark.slow
def test_a_load_is_one_snapshot_and_leaves_no_staging_dataset(tmp_path):
    pipeline = Shop(tmp_path, "{type: ducklake}").api().pipeline("shop")
    counts = []
    for rows in (batch(1, 2), batch(2, 3, new=1)):
        pipeline.run(rows, table_name="t", write_disposition="merge", primary_key="id")
        counts += select(pipeline, "select count(*) from ducklake_snapshots(current_database())")
    assert counts == [(2,), (3,)]
    assert not select(pipeline, "from duckdb_schemas() where schema_name like '%staging'")


@pytest.mark.slow
def test_columns_widen_and_new_ones_may_be_required(pipeline):
    def load(row, **columns):
        pipeline.run([row], table_name="t", columns=columns)

    load({"id": 1, "amount": 10}, id={"nullable": False})
    wide = {"data_type": "decimal", "precision": 38, "scale": 12}
    load({"id": 2, "amount": Decimal("0.123456789012"), "new": 1}, amount=wide)
    load({"id": None, "must": "a"}, id={"nullable": True}, must={"nullable": False})
    assert select(pipeline, "select count(*), sum(amount), max(must) from t") == [
        (3, Decimal("10.123456789012"), "a")
    ]
    with pytest.raises(Exception, match=r"column 'amount' of table 't' holds .* would change"):
        load({"must": "b", "amount": 1}, amount={**wide, "scale": 2})
    assert select(pipeline, "select count(*) from t") == [(3,)]


@pytest.mark.slow
def test_another_source_does_not_round_into_a_shared_table(pipeline):
    for name, amount in (("whole", 10), ("fraction", 10.5)):
        pipeline.run([{"amount": amount}], table_name="t", schema=dlt.Schema(name))
    assert select(pipeline, "select sum(amount) from t") == [(20.5,)]


@pytest.mark.slow
@pytest.mark.usefixtures("many_threads")
def test_every_merge_strategy_and_file_format(pipeline):
    formats = (
        ["insert_values", "csv"]
        if "postgres" in str(pipeline.destination)
        else ["jsonl", "parquet"]
    )
    tables = {"delete-insert": "a", "upsert": "b", "scd2": "c", "insert-only": "d", "cdc": "e"}
    odd = "2024-01-01T00:00Z; 100%s 'x'\n"
    for file_format, rows in zip(
        formats, (batch(1, 2, v=odd), batch(2, 3, u=9, tags=["x"] * 3)), strict=True
    ):
        resources = [
            dlt.resource(
                rows,
                name=name,
                primary_key=None if strategy == "scd2" else "id",
                write_disposition={"disposition": "merge", "strategy": strategy},
            )
            for strategy, name in tables.items()
        ]
        pipeline.run(resources, loader_file_format=file_format)
    query = " union all ".join(f"select '{t}', id, u, v from {t}" for t in tables.values())
    found = select(pipeline, f"{query} order by 1, 2, 3")
    one, two, new = (1, 1, odd), (2, 2, odd), [(2, 9, None), (3, 9, None)]
    wanted = [[one, *new], [one, *new], [one, two, *new], [one, two, new[1]], new]
    assert select(pipeline, "select count(*) from d__tags") == [(2 + 2 + 3,)]
    assert found == [(t, *row) for t, rows in zip("abcde", wanted, strict=True) for row in rows]


@pytest.mark.slow
def test_plain_dlt_and_we_take_turns_on_one_dataset(tmp_path):
    @dlt.resource(primary_key="id", write_disposition="merge")
    def items(last, cursor=dlt.sources.incremental("u")):  # noqa: B008
        yield batch(*range((cursor.last_value or 0) + 1, last + 1))

    plain = dlt.destinations.duckdb
    for turn, factory in enumerate([plain, atomic(plain, engine.DuckDbEngine), plain], 1):
        pipeline = dlt.pipeline(
            "turns",
            pipelines_dir=str(tmp_path / str(turn)),
            destination=factory(str(tmp_path / "db.duckdb")),
            dataset_name="main",
        )
        pipeline.run(items(2 * turn))
        assert pipeline.state["destination_type"] == "dlt.destinations.duckdb"
    loads = "select count(*), count(distinct _dlt_load_id) from items"
    assert select(pipeline, loads) == [(6, 3)]
    assert select(pipeline, "select count(*) from items__tags") == [(12,)]


@pytest.mark.slow
def test_a_load_that_needs_more_memory_than_we_allow_still_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(engine.DuckDbEngine, "large_package_bytes", 0)
    for name, value in {"MEGABYTES": 6, "MEGABYTES_A_THREAD": 0}.items():
        monkeypatch.setattr(engine, name, value)
    shop = Shop(tmp_path, kinds="merge")
    shop.load(batch(1, 2, text="x" * 8_000_000))
    assert shop.ids("merges") == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("destination", ["postgres"], indirect=True)
def test_views_outlast_a_wider_type_and_a_refresh_with_no_rows(tmp_path, destination):
    shop = Shop(tmp_path, destination, kinds="append replace")
    shop.load(batch(1, amount=10))
    both = "select amount from appends union all select amount from replaces"
    shop.execute(f"create view report as {both}")
    stop = shop.fail([], "--full-refresh").stderr
    assert "view raw.report would break" in stop and "brings it no rows" in stop
    shop.load(batch(2, amount=10.5))  # No refresh is left pending.
    assert shop.rows("raw", "select amount from report order by 1") == [(10,), (10.5,), (10.5,)]


@pytest.mark.slow
@pytest.mark.parametrize("destination", ["postgres"], indirect=True)
def test_a_table_that_is_made_anew_keeps_its_grants_and_policies(tmp_path, destination):
    shop = Shop(tmp_path, destination, kinds="replace")
    shop.load(batch(1, amount=10, note="x"))
    shop.execute(
        "grant select (id, note) on replaces to pg_monitor",
        "grant usage on schema raw to pg_monitor",
        "alter table replaces enable row level security",
        "create policy large on replaces using (amount > 5)",
    )
    seen = "set role pg_monitor", "select id from replaces"
    shop.load([*batch(2, amount=10.5), *batch(3, amount=1)], "--full-refresh")
    assert shop.execute(*seen) == [(2,)]

    stop = shop.fail(batch(4), "--full-refresh").stderr
    assert "would lose a policy" in stop and "drop-pending-packages" not in stop
    assert shop.execute(*seen) == [(2,)]
