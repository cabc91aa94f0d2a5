import json
import re
import shutil

import pytest
from support.backends import Shop
from support.marts import marts

FILES = {
    "transformations/marts/dbt_project.yml": "name: marts\nprofile: marts\n",
    "transformations/marts/models/sources.yml": "sources: [{name: raw, tables: [{name: orders}]}]",
    "transformations/marts/models/inlined.sql": """
        {{ config(materialized='ephemeral') }} select * from {{ source('raw', 'orders') }}
    """,
    "transformations/marts/models/staged.sql": "select * from {{ ref('inlined') }}",
    "transformations/marts/models/towns.sql": """
        {{ config(alias='by_town') }}
        select ship_to__town as town, sum(net_price) as total from {{ ref('staged') }} group by all
    """,
}
WAY = [
    "marts.by_town.town",
    "marts.staged.ship_to__town",
    "raw.orders.ship_to__town",
    "source shop, orders: shipTo.Town",
]


@pytest.mark.slow
def test_from_a_mart_to_the_sources_field_and_back(tmp_path):
    tables = {"orders": {"write_disposition": "replace"}}
    steps = {"marts": {"inputs": ["raw"], "output": "marts"}}
    shop = Shop(tmp_path, {"type": "duckdb"}, tables, FILES, transformations=steps)
    shop.give(orders=[{"netPrice": 2, "shipTo": {"Town": "Oslo"}, "spare": 1}]).ok("run")

    way = shop.ok("lineage", "marts.by_town.town", "--json").json
    assert [(stop["depth"], stop["name"]) for stop in way] == list(enumerate(WAY))
    assert shop.ok("lineage", "raw.orders.netPrice", "--downstream").stdout.splitlines() == [
        "raw.orders.net_price",
        "  -> marts.staged.net_price",
        "    -> marts.by_town.total",
    ]
    assert "Did you mean 'total'?" in shop.cli("lineage", "marts.by_town.totl").stderr
    page = shop.api().monitor.report().read_text(encoding="utf-8")
    stops = json.loads(re.search(r'id="stops">(.*?)</script>', page)[1])
    at = int(re.search(r'data-stop="(\d+)" aria-expanded="false">town<', page)[1])
    for name in WAY:
        assert stops[at][0] == name
        [at] = stops[at][2] or [None]

    changed = shop.load(orders=[{"netPrice": 2.5, "shipTo": {"Zip": "1"}}])
    assert sorted(re.findall("the change to (.*)", changed.stdout)) == [
        "raw.orders.net_price affects marts.by_town.total",
        "raw.orders.ship_to__town affects marts.by_town.town",
    ]

    shutil.rmtree(tmp_path / "_data/dev/transformations")  # As in a fresh clone.
    assert shop.api().lineage("marts.by_town.total")[-1].name == "source shop, orders: netPrice"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["duckdb", "postgres"])
def test_a_project_with_no_inputs_and_only_custom_schemas_leads_to_its_sources(kind, tmp_path):
    files = {
        "dbt_project.yml": """{name: t, profile: t,
            models: {+schema: own}, snapshots: {+schema: own}}""",
        "models/crm.yml": "sources: [{name: crm, schema: other, tables: [{name: people}]}]",
        "models/staged.sql": """with s as (select * from {{ source('crm', 'people') }})
            select * from s""",
        "models/named.sql": """select name as who, town
            from {{ ref('past') }} join other.towns using (id)""",
        "snapshots/past.yml": """
            snapshots:
              - name: past
                relation: ref('staged')
                config: {unique_key: id, strategy: check, check_cols: all}
        """,
    }
    with marts(kind, tmp_path, files=files, transformations={"t": {"output": "marts"}}) as shop:
        shop.orders(_1=1).ok("run", "shop")
        shop.execute(
            "create schema other; create table other.people (id int, name text);"
            " create table other.towns (id int, town text)"
        )
        shop.ok("run", "t")
        shop.ok("transformation", "t", "run", "--select", "named")
        assert [stop.name for stop in shop.api().lineage("marts_own.named.who")] == [
            "marts_own.named.who",
            "marts_own.past.name",
            "marts_own.staged.name",
            "other.people.name",
            "dbt's source crm.people: name",
        ]
        assert shop.api().lineage("marts_own.named.town")[-1].name == "the table other.towns: town"
