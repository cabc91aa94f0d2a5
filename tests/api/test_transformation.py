"""`generate`, `docs` and `dbt -- ARGS`, and dbt on a cache."""

import time
from urllib.error import HTTPError
from urllib.request import urlopen

import duckdb
import pytest
from support import shop
from support.projects import Folder

ON_DESTINATION = shop.manifest("""
transformations:
  marts: {inputs: [shop_raw], vars: {a: 1, b: 2, api: {token: "{env.SHOP_TOKEN:-no}"}}}
""")
ON_CACHE = shop.manifest("""
datasets:
  reports: {destination: warehouse}
caches:
  c:
    inputs: [{dataset: shop_raw, tables: {orders: sales, orders__items: items}}]
    outputs: [{dataset: reports, tables: {arrivals: arrivals, pairs: pairs}}]
transformations:
  marts: {cache: c}
""")
MODELS = "transformations/marts/models"
STAGING = f"{MODELS}/staging/shop_raw"


def generate(folder):
    rows = folder.ok("transformation", "marts", "generate", "--json").json
    return {row["file"].rpartition("/")[2]: row["status"] for row in rows}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = shop.load(Folder(tmp_path_factory.mktemp("generated"), ON_DESTINATION))
    generate(folder)
    return folder


@pytest.mark.slow
def test_a_generated_project_builds_and_tests_the_keys(make_project):
    manifest = ON_DESTINATION.replace("primary_key: id", "primary_key: [id, order]")
    folder = make_project(manifest)
    shop.load(folder, [{**order, "order": 7} for order in shop.ORDERS])
    generate(folder)
    ids = "select id from {{ ref('stg_shop_raw__orders') }}"
    folder.write(f"{MODELS}/ids.sql", ids)
    folder.write(f"{MODELS}/live.sql", "{{ config(materialized='view') }}" + ids)
    secret = {"SHOP_TOKEN": "a-secret-in-a-var"}
    nodes = shop.step(folder.ok("run", "marts", "--json", env=secret))["nodes"]

    assert folder.rows("marts", 'select id, "order" from stg_shop_raw__orders') == [(1, 7), (2, 7)]
    assert folder.rows("marts", "select count(*) from stg_shop_raw__orders__items") == [(3,)]
    tests = [node["name"].partition("_stg")[0] for node in nodes if node["status"] == "pass"]
    assert set(tests) == {"not_null", "unique", "relationships", "dlt_unique_key"}
    assert folder.files_holding("a-secret-in-a-var") == []

    shop.execute(folder, "insert into shop_raw._dlt_loads from shop_raw._dlt_loads")
    again = shop.step(folder.ok("run", "marts", "--if-changed", "--json", env=secret))
    assert again["status"] == "unchanged"

    shop.execute(folder, "update shop_raw.orders set id = 1")
    failed = folder.cli("run", "marts")
    assert failed.exit_code == 1 and "tested or not: live. Give" in failed.stdout
    assert folder.rows("marts", "select id from ids order by 1") == [(1,), (2,)]


@pytest.mark.slow
def test_generate_follows_the_schema_and_keeps_what_users_wrote(make_project):
    own = "sources: [{name: shop_raw, tables: [{name: _dlt_loads}]}]"
    folder = shop.load(make_project(ON_DESTINATION, {f"{MODELS}/own.yml": own}))
    first = generate(folder)
    assert set(first.values()) == {"created"} and "_dlt_loads.yml" not in first
    edited = folder.root / STAGING / "stg_shop_raw__orders__items.sql"
    mine = edited.read_text("utf-8").replace("sku", "upper(sku) as sku")
    edited.write_text(mine, "utf-8")
    saved_on_windows = folder.root / STAGING / "stg_shop_raw__orders.sql"
    saved_on_windows.write_text(saved_on_windows.read_text("utf-8"), "utf-8", newline="\r\n")

    shop.load(folder, [{"id": 3, "coupon": "x", "tags": ["new"], "items": [{"size": 1}]}])
    second = generate(folder)
    assert second["stg_shop_raw__orders.sql"] == "updated"
    assert second["stg_shop_raw__orders.yml"] == "unchanged"
    assert second["stg_shop_raw__orders__tags.sql"] == "created"
    assert second[edited.name].startswith("kept") and edited.read_text("utf-8") == mine
    assert "coupon" in saved_on_windows.read_text("utf-8")


def test_generate_before_a_load_says_to_load(make_project):
    folder = make_project(ON_DESTINATION)
    result = folder.cli("transformation", "marts", "generate")
    assert result.exit_code == 1 and "project run" in result.stderr
    assert not (folder.root / "transformations").exists()


@pytest.mark.slow
def test_dbt_on_a_cache_with_a_model_that_is_incremental_by_load(make_project):
    folder = shop.load(make_project(ON_CACHE))
    generate(folder)
    folder.write(
        f"{MODELS}/arrivals.sql",
        """
        {{ config(materialized='incremental') }}
        select id, _dlt_load_id from {{ source('shop_raw', 'sales') }}
        where {{ dlt_new_loads('shop_raw') }}
        """,
    )
    folder.write(
        f"{MODELS}/pairs.sql",
        """
        {{ config(schema='custom') }}
        select s._dlt_id, sku, sum(amount * rate) over () as total
        from 'rate.csv', shop_raw.sales s
        join {{ ref('stg_shop_raw__items') }} on _dlt_parent_id = s._dlt_id
        """,
    )
    folder.write("transformations/marts/rate.csv", "rate\n1\n")
    nodes = shop.step(folder.ok("run", "marts", "--json"))["nodes"]
    parents = {node["name"]: node["depends_on"] for node in nodes}
    assert parents["stg_shop_raw__sales"] == ["shop_raw.orders"]
    assert shop.step(folder.ok("run", "marts", "--if-changed", "--json"))["status"] == "unchanged"

    shop.load(folder, [{"id": 3, "amount": 30}])
    unfinished = "insert into shop_raw.orders (id, _dlt_id, _dlt_load_id) values (4, 'x', '9e9')"
    shop.execute(folder, unfinished)
    folder.ok("run", "marts", "--if-changed")
    assert folder.rows("reports", "select id from arrivals order by 1") == [(1,), (2,), (3,)]
    pairs = folder.rows("reports", "select sku, total from pairs order by 1")
    assert pairs == [("a", 40), ("b", 40), ("c", 40)]


@pytest.mark.slow
def test_any_command_passes_through_with_both_sets_of_vars(generated):
    sql = "select {{ var('a') + var('b') }} + count(*) as n from {{ source('shop_raw','orders') }}"
    shown = generated.ok(
        "transformation", "marts", "dbt", "--", "show", "--inline", sql, "--vars", "{b: 7000}"
    )
    assert "| 7003 |" in shown.stdout


def test_a_wrong_dbt_command_exits_2(generated):
    result = generated.cli("transformation", "marts", "dbt", "--", "build", "--selct", "x")
    assert result.exit_code == 2 and "--selct" in result.stderr


@pytest.mark.slow
def test_the_version_is_told_without_asking_an_index(generated):
    with shop.no_requests() as env:
        told = generated.ok("transformation", "marts", "dbt", "--", "--version", env=env)
    assert "installed: 1." in told.stdout


@pytest.mark.slow
def test_docs_serves_the_site_alone_on_loopback_and_holds_no_lock(generated):
    server = generated.spawn("transformation", "marts", "docs", "--port", "0")
    try:
        url = server.stdout.readline().split()[1]
        assert url.startswith("http://127.0.0.1:")
        page = urlopen(url).read().decode()
        assert "The rows of shop_raw.orders, as loaded." in page
        assert '"send_anonymous_usage_stats": false' in page
        with pytest.raises(HTTPError):
            urlopen(f"{url}/profiles.yml")
        assert generated.rows("shop_raw", "select count(*) from orders") == [(2,)]
    finally:
        server.kill()
        server.communicate()


@pytest.mark.slow
def test_dbt_ends_when_its_parent_is_killed(make_project):
    slow = """
        import pathlib, time
        def model(dbt, session):
            pathlib.Path("started").touch()
            time.sleep(600)
            return session.sql("select 1")
    """
    files = {f"{MODELS}/slow.py": slow, "transformations/marts/dbt_project.yml": "name: slow"}
    folder = make_project(ON_DESTINATION, files)
    parent = folder.fork("run", "marts")
    while not (folder.root / "transformations/marts/started").exists():
        assert parent.poll() is None, parent.communicate()
        time.sleep(0.1)
    parent.kill()
    parent.communicate()

    for _ in range(600):  # DuckDB opens the file only once dbt is gone.
        try:
            assert shop.execute(folder, "select 1") == [(1,)]
            return
        except duckdb.IOException:
            time.sleep(0.1)
    pytest.fail("dbt outlived its parent")
