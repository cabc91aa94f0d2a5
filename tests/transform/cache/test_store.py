import random

import duckdb
import pytest
from support import shop
from support.servers import postgres  # noqa: F401

from project.transform.cache import populate as populating

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]

CACHE = """
datasets:
  reports: {destination: warehouse}
caches:
  c:
    inputs: [{dataset: shop_raw, tables: {orders: sales, orders__items: items}}]
    outputs: [{dataset: reports, tables: {sales: all_sales, items: items}}]
"""


def cached(folder, sql):
    with duckdb.connect(folder.ok("cache", "c", "info", "--json").json["location"]) as connection:
        return connection.execute(sql).fetchall()


def populate(folder):
    tables = shop.step(folder.ok("cache", "c", "populate", "--json"))["tables"]
    return {name: counts["loaded"] for name, counts in tables.items()}


def crosses_to_the_warehouse(folder):
    assert populate(folder) == {"sales": 2, "items": 3}
    assert populate(folder) == {"sales": 0, "items": 0}
    shop.load(folder, [{**shop.ORDERS[0], "amount": 11, "items": [{"sku": "z"}]}])
    assert populate(folder)["sales"] == 1

    for _ in range(2):
        folder.ok("cache", "c", "flush")
    sales = "select id, amount, strftime(\"at\", '%d %H:%M') from all_sales order by id"
    assert folder.rows("reports", sales) == [(1, 11, "01 23:30"), (2, 20, "02 08:00")]
    joined = "select id, sku from all_sales s join items on _dlt_parent_id = s._dlt_id order by 1"
    assert folder.rows("reports", joined) == [(1, "z"), (2, "c")]


@pytest.mark.parametrize("kind", ["duckdb", "ducklake", "delta"])
def test_changes_cross_from_one_destination_to_another(make_project, kind):
    if kind == "delta":
        pytest.importorskip("deltalake")
    crosses_to_the_warehouse(shop.load(make_project(shop.manifest(CACHE, f"{{type: {kind}}}"))))


def test_changes_cross_from_postgres(make_project, postgres):  # noqa: F811
    destination = f"{{type: postgres, credentials: '{postgres.url}'}}"
    folder = shop.load(make_project(shop.manifest(CACHE, destination)))
    crosses_to_the_warehouse(folder)

    # A bare numeric, as dbt's sums and averages are, has no scale but that of its values.
    for edit in ("alter table {} alter amount type numeric", "update {} set amount = amount / 8"):
        postgres.execute(edit.format("shop_raw.orders"))
        populate(folder)
    assert cached(folder, "select amount from _inputs.sales order by 1") == [(1.375,), (2.5,)]


def test_a_database_with_no_hash_function_is_copied_whole_when_it_changes(make_project):
    folder = make_project()
    url = f"sqlite:///{folder.root.as_posix()}/store.db"
    folder.write("dlt.yml", shop.manifest(CACHE, f"{{type: sqlalchemy, credentials: '{url}'}}"))
    shop.load(folder)
    assert populate(folder) == {"sales": 2, "items": 3}
    assert populate(folder) == {"sales": 0, "items": 0}
    shop.load(folder, [{**shop.ORDERS[0], "amount": 11}])
    assert populate(folder)["sales"] == 2
    assert cached(folder, "select amount from _inputs.sales order by 1") == [(11,), (20,)]


def test_the_copy_equals_the_table_after_any_edits(make_project, monkeypatch):
    monkeypatch.setattr(populating, "MOST_HASHES_LISTED", 4)
    folder = make_project(
        """
        destinations: {store: {type: duckdb}}
        datasets: {raw: {destination: store}}
        caches: {c: {inputs: [{dataset: raw}]}}
        """
    )
    (folder.root / "_data/dev/local").mkdir(parents=True)
    shop.execute(folder, "create schema raw; create table raw.t (a int, b decimal(38, 2), c int[])")
    shop.execute(folder, "create view raw.v as select a from raw.t where a > 0")
    chance = random.Random(7)
    values = {"a": "0 1 2 null", "b": "0 -0.01 null", "c": "[] [0] [0,0] null"}

    def value(column):
        return chance.choice(values[column].split())

    both = "select 't', * from raw.t union all select 'v', a, null, null from raw.v order by all"
    for _ in range(25):
        column = chance.choice("abc")
        rows = [f"({', '.join(map(value, 'abc'))})" for _ in range(chance.randint(1, 8))]
        edit = chance.choice(
            [
                f"insert into raw.t values {', '.join(rows)}",
                f"update raw.t set {column} = {value(column)} where rowid % 3 = 1",
                f"delete from raw.t where rowid % 4 = {chance.randrange(4)}",
            ]
        )
        shop.execute(folder, edit)
        populate(folder)
        assert cached(folder, both) == shop.execute(folder, both), edit

    shop.execute(folder, "alter table raw.t rename b to price; drop view raw.v")
    populate(folder)
    assert cached(folder, "select price from _inputs.t order by 1") == shop.execute(
        folder, "select price from raw.t order by 1"
    )
    assert [t["table"] for t in folder.ok("cache", "c", "info", "--json").json["tables"]] == ["t"]


def test_flush_follows_an_emptied_table_and_changed_columns(make_project):
    folder = shop.load(make_project(shop.manifest(CACHE)))
    for edit in (
        "select 1",
        'delete from shop_raw.orders__items; alter table shop_raw.orders drop column "at";'
        " alter table shop_raw.orders alter amount type text using amount || ' EUR'",
    ):
        shop.execute(folder, edit)
        populate(folder)
        folder.ok("cache", "c", "flush")
    assert folder.rows("reports", "select count(*) from items") == [(0,)]
    sales = "select * exclude (_dlt_id, _dlt_load_id) from all_sales order by id"
    assert folder.rows("reports", sales) == [(1, "10 EUR"), (2, "20 EUR")]
    listed = "select count(*) from all_sales join _dlt_loads on load_id = _dlt_load_id"
    assert folder.rows("reports", listed) == [(2,)]


def test_the_output_datasets_contract_binds_a_flush(make_project):
    frozen = CACHE.replace("warehouse}", "warehouse, contract: {columns: freeze}}")
    folder = shop.load(make_project(shop.manifest(frozen)))
    populate(folder)
    folder.ok("cache", "c", "flush")
    shop.load(folder, [{"id": 3, "amount": 30, "coupon": "new"}])
    populate(folder)

    result = folder.cli("cache", "c", "flush")
    assert result.exit_code == 1 and "coupon" in result.stderr
    assert folder.rows("reports", "select count(*) from all_sales") == [(2,)]


def test_info_and_drop(make_project):
    folder = shop.load(make_project(shop.manifest(CACHE)))
    assert "is empty" in folder.ok("cache", "c", "info").stdout
    populate(folder)
    folder.ok("cache", "c", "flush")
    tables = folder.ok("cache", "c", "info", "--json").json["tables"]
    assert {t["table"]: t["rows"] for t in tables} == {"_dlt_loads": 1, "items": 3, "sales": 2}

    assert folder.cli("cache", "c", "drop").exit_code == 2
    folder.ok("cache", "c", "drop", "--yes")
    assert "cache c populate" in folder.cli("cache", "c", "flush").stderr
    assert folder.rows("reports", "select count(*) from all_sales") == [(2,)]
    assert populate(folder) == {"sales": 2, "items": 3}


def test_mistakes_are_named_and_leave_the_data_alone(make_project):
    folder = make_project(shop.manifest(CACHE))
    assert "has no tables yet" in folder.cli("cache", "c", "populate").stderr
    shop.load(folder)
    populate(folder)
    for old, new, command, expected in [
        ("{orders: sales", "{order: sales", "populate", "Did you mean 'orders'?"),
        ("orders__items: items", "orders__items: sales", "populate", "would call both"),
        ("{sales: all_sales", "{sale: all_sales", "flush", "has no table 'sale'"),
        ("items: items}}]\n", "items: all_sales}}]\n", "flush", "all_sales"),
    ]:
        before, _, after = CACHE.rpartition(old)
        folder.write("dlt.yml", shop.manifest(before + new + after))
        result = folder.cli("cache", "c", command)
        assert result.exit_code and expected in result.stderr
    assert cached(folder, "select count(*) from _inputs.items") == [(3,)]


def test_values_of_every_type_cross_unchanged(make_project):
    folder = make_project(
        """
        destinations: {store: {type: duckdb}, warehouse: {type: duckdb}}
        datasets: {raw: {destination: store}, reports: {destination: warehouse}}
        caches: {c: {inputs: [{dataset: raw}], outputs: [{dataset: reports, tables: {t: t}}]}}
        """
    )
    values = [
        "9007199254740993::bigint",
        "18446744073709551615::ubigint",
        "sum(12345678901234567890123::hugeint)",
        "0.123456789012345678::decimal(38, 18)",
        "0.5::float",
        "'nan'::double",
        "timestamp '2024-06-01 23:30:00.000001'",
        "timestamptz '2024-06-01 23:30:00+02'",
        "date '0001-01-01'",
        "time '23:30:01'",
        "interval 90 minutes",
        "'00501'",
        "'\\x00\\xff'::blob",
        "'b'::enum('a', 'b')",
        "uuid '6ba7b810-9dad-11d1-80b4-00c04fd430c8'",
        "'{\"a\":1}'::json",
        "[1]",
        "null::date",
    ]
    listed = ", ".join(f"{value} as c{number}" for number, value in enumerate(values))
    (folder.root / "_data/dev/local").mkdir(parents=True)
    shop.execute(folder, f"create schema raw; create table raw.t as select {listed}, 1 as 名前")
    populate(folder)
    folder.ok("cache", "c", "flush")
    as_text = "set TimeZone = 'UTC'; select columns('^(c|名)')::text from {}.t"
    flushed = shop.execute(folder, as_text.format("reports"), "warehouse")
    assert flushed == shop.execute(folder, as_text.format("raw"))
