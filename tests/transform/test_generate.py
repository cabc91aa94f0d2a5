"""What `generate` writes builds as it is, also in a catalog that stores no views."""

import pytest
from support.marts import FILES, marts

NEW_ORDERS = """{{ config(materialized='incremental', unique_key='id') }}
    select id, amount, _dlt_load_id from {{ ref('stg_raw__orders') }}
    where {{ dlt_new_loads('raw') }}"""


@pytest.mark.slow
def test_a_generated_project_builds_on_trino(tmp_path):
    with marts("trino", tmp_path, files={}) as shop:
        shop.orders(_1=2).ok("run", "shop")
        shop.ok("transformation", "t", "generate")
        assert "unique" in next(shop.root.rglob("stg_raw__orders.yml")).read_text("utf-8")
        shop.edit("held", NEW_ORDERS)
        past = FILES["snapshots/past.yml"].replace("'stg'", "'stg_raw__orders'")
        shop.write("transformations/t/snapshots/past.yml", past)
        shop.edit("old", "select 1 as n")
        shop.ok("run", "t")
        (shop.root / "transformations/t/models/old.sql").unlink()
        assert "no model makes marts.old" in shop.orders(_2=3).ok("run").stdout
        assert shop.rows("marts", "select sum(amount) from held") == [(5,)]
        assert shop.rows("marts", "select sum(amount) from past") == [(5,)]
        shop.ok("transformation", "t", "drop", "marts.old")
        assert shop.built("run", "t", "--if-changed") == set()
        assert "no model makes" not in shop.ok("run", "t", "--if-changed").stdout
        assert shop.api().lineage("marts.held.amount")[-1].name == "source shop, orders: amount"
