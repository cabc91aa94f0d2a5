"""`--if-changed` builds what it cannot prove unchanged, and nothing else."""

import shlex

import duckdb
import pytest
from support.marts import TABLE, marts

pytestmark = pytest.mark.slow

SOURCES = "sources: [{name: raw, tables: [{name: orders}]}]"
TOTAL = "select sum(amount) as n from"
MODELS = {
    "plain": f"{TOTAL} {{{{ source('raw', 'orders') }}}}",
    "packaged": "select {{ shared.rate() }} as n",
    "dynamic": "select {{ context['fe' ~ 'e']() }} as n",
    "varied": "select {{ env_var('RA' ~ 'TE', '1') if execute else 0 }} as n",
    "counted": "select {{ graph.nodes | length if execute else 0 }} as n",
    "asked": "select {{ run_query('select n from other.rates')[0][0] if execute else 0 }} as n",
    "hooked": """{{ config(post_hook="update {{ this }} set n = (select n from other.rates)") }}
        select 0 as n""",
    "found": "select {{ 1 if adapter.get_relation(target.database, 'other', 'late') else 0 }} as n",
    "called": "select other.rate() as n",
    "starred": """select {{ adapter.get_columns_in_relation(ref('plain')) | length }} as n
        from {{ ref('plain') }}""",
}
FILES = {
    "dbt_project.yml": """
        name: t
        profile: t
        models: {+materialized: table}
        on-run-start: ["create table if not exists other.log (at_time timestamptz)"]
        on-run-end: ["insert into other.log values (now())"]
    """,
    "packages.yml": "packages: [{local: ../../shared}]",
    "macros/fee.sql": "{% macro fee() %}1{% endmacro %}",
    "models/sources.yml": SOURCES,
    **{f"models/{name}.sql": sql for name, sql in MODELS.items()},
}
RATE = {
    "duckdb": "create macro other.rate() as (select n from other.rates)",
    "postgres": """create function other.rate() returns int language sql
        as 'select n from other.rates'""",
}
SEE_ALL = {"counted", "dynamic"}


def built(shop):
    return shop.built("run", "t", "--if-changed") & {*MODELS, "new", "seen", "kept", "filed", "far"}


def values(shop, *models):
    return shop.rows("marts", "select " + ", ".join(f"(select n from {m}) as {m}" for m in models))[
        0
    ]


@pytest.mark.parametrize("kind", ["duckdb", "postgres"])
def test_a_node_is_built_when_anything_that_it_used_has_changed(kind, tmp_path, monkeypatch):
    with marts(kind, tmp_path, files=FILES) as shop:
        shop.write("shared/dbt_project.yml", "name: shared")
        shop.write("shared/macros/rate.sql", "{% macro rate() %}1{% endmacro %}")
        shop.orders(_1=2).ok("run", "shop")
        shop.execute(f"create schema other; create table other.rates as select 1 n; {RATE[kind]}")
        shop.ok("run", "t")
        # They read tables that nothing had declared, and so nothing had stamped.
        assert built(shop) == {"asked", "hooked", "found", "called"}
        assert shop.ok("run", "t", "--if-changed", "--json").json["steps"][0]["nodes"] == []

        shop.write("shared/macros/rate.sql", "{% macro rate() %}2{% endmacro %}")
        assert built(shop) == {"packaged", *SEE_ALL}
        monkeypatch.setenv("RATE", "2")
        shop.execute("update other.rates set n = 2; create table other.late (n int)")
        assert built(shop) == {"varied", "asked", "hooked", "found", "called"}
        assert values(shop, "packaged", "varied", "asked", "hooked", "called") == (2,) * 5

        (nodes,) = values(shop, "counted")
        shop.edit("new", "select 1 as n")
        shop.write("transformations/t/macros/fee.sql", "{% macro fee() %}2{% endmacro %}")
        assert built(shop) == {"new", *SEE_ALL}
        assert values(shop, "counted", "dynamic", "found") == (nodes + 1, 2, 1)
        assert built(shop) == set()


def test_files_other_databases_and_the_clock_count(tmp_path):
    def put(n):
        (tmp_path / "rates.csv").write_text(f"n\n{n}\n")
        with duckdb.connect(tmp_path / "far.duckdb") as connection:
            connection.execute(f"create or replace table rates as select {n} as n")

    files = {
        "dbt_project.yml": "{name: t, profile: t, models: {+materialized: table}}",
        "profiles.yml": f"""t: {{outputs: {{dev: {{type: duckdb,
            attach: [{{path: '{tmp_path}/far.duckdb', read_only: true}}]}}}}}}""",
        "models/sources.yml": f"""
            sources:
              - {{name: far, database: far, schema: main, tables: [{{name: rates}}]}}
              - name: disk
                tables: [{{name: rates, meta: {{external_location: '{tmp_path}/rates.csv'}}}}]
        """,
        "models/far.sql": "select * from {{ source('far', 'rates') }}",
        "models/filed.sql": "select * from {{ source('disk', 'rates') }}",
        "models/seen.sql": "select now() as n",
        "models/kept.sql": "select current_date > '{{ modules.re.escape('2000') }}-01-01' as n",
        "models/new.sql": "select {{ modules.datetime.date.today().year }} as n",
    }
    with marts("ducklake", tmp_path, files=files) as shop:
        put(1)
        shop.ok("run", "t")
        assert built(shop) == {"far", "seen", "new"}
        put(2)
        shown = shop.ok("preview", "--json").json
        assert {table["table"] for table in shown["tables"]} == {"far", "filed"}
        assert "far counts as changed: it reads the database far" in shown["steps"][0]["notes"]
        shop.ok("publish")
        assert values(shop, "far", "filed") == (2, 2)
        assert built(shop) == {"far", "seen", "new"}
        assert shop.api().lineage("marts.far.n")[-1].name == "dbt's source far.rates: n"
        assert shop.api().lineage("marts.filed.n")[-1].name == "dbt's source disk.rates: n"


def test_a_materialized_view_counts_as_a_source_and_as_a_model(tmp_path):
    files = {
        "dbt_project.yml": "{name: t, profile: t}",
        "models/sources.yml": "sources: [{name: raw, tables: [{name: sums}, {name: orders}]}]",
        "models/seen.sql": TABLE + "select n from {{ source('raw', 'sums') }}",
        "models/kept.sql": "{{ config(materialized='materialized_view') }}" + MODELS["plain"],
    }
    with marts("postgres", tmp_path, files=files) as shop:
        shop.orders(_1=2).ok("run", "shop")
        shop.execute(f"create materialized view raw.sums as {TOTAL} raw.orders")
        shop.ok("run", "t")
        assert built(shop) == set()
        shop.orders(_2=3).ok("run", "shop")
        assert built(shop) == {"kept"}
        shop.execute("refresh materialized view raw.sums; drop materialized view marts.kept")
        assert built(shop) == {"seen", "kept"}
        assert values(shop, "seen", "kept") == (5, 5)


@pytest.mark.parametrize("kind", ["duckdb", "ducklake", "postgres", "delta"])
def test_the_table_of_a_deleted_model_is_named_until_it_is_dropped(kind, tmp_path):
    files = {
        "dbt_project.yml": "{name: t, profile: t}",
        "models/kept.sql": "select 1 as n",
        "models/old.sql": TABLE + "select 1 as n",
        "models/shown.sql": "{{ config(schema='more') }} select * from {{ ref('old') }}",
    }
    with marts(kind, tmp_path, files=files) as shop:
        shop.ok("run", "t")
        for name in ("old", "shown"):
            (shop.root / f"transformations/t/models/{name}.sql").unlink()
        told = "no model makes marts.old, marts_more.shown any more. To drop them: project "
        command = shop.ok("preview").stdout.partition(told)[2].splitlines()[0]
        for flags in ([], ["--if-changed"]):
            assert told in shop.ok("run", "t", *flags).stdout
        assert shop.cli("transformation", "t", "drop", "marts.kept").exit_code == 2
        shop.ok(*shlex.split(command))
        assert "no model makes" not in shop.ok("run", "t", "--if-changed").stdout
        assert shop.cli("dataset", "marts", "query", "select * from old").exit_code
        assert values(shop, "kept") == (1,)
