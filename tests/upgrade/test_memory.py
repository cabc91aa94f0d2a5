"""A transformation goes on from what the last release remembered of its builds."""

from importlib.resources import files

import pytest
from support import upgrade
from support.marts import TABLE, marts
from support.releases import SECOND

pytestmark = pytest.mark.slow

FILES = {
    "dbt_project.yml": "{name: t, profile: t}",
    "macros/dlt.sql": files("project.transform.dbt").joinpath("macros.sql").read_text("utf-8"),
    "models/raw.yml": "sources: [{name: raw, tables: [{name: orders}, {name: _dlt_loads}]}]",
    "models/old.sql": TABLE + "select 1 as n",
    "models/versions.sql": """{{ config(materialized='incremental') }}
        select id, amount, _dlt_load_id from {{ source('raw', 'orders') }}
        where {{ dlt_new_loads('raw') }}""",
}


def test_history_stays_and_a_model_that_is_gone_is_named(stored_by, tmp_path):
    with marts("duckdb", tmp_path, files=FILES) as shop:
        shop.orders(_1=1, _2=10)
        stored_by(SECOND, upgrade.store_marts, shop.root)
        (shop.root / "transformations/t/models/old.sql").unlink()
        assert (
            "no model makes marts.old any" in shop.orders(_2=100).ok("run", "--if-changed").stdout
        )
        assert shop.rows("marts", "select sum(amount) from versions") == [(111,)]
        assert shop.built("run", "t", "--if-changed") == set()
