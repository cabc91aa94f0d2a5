"""Building out of sight, previews and `--if-changed`: one life of a project on each back end."""

from pathlib import Path

import pytest
from support.marts import MODELS, TABLE, marts

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["duckdb", "ducklake", "postgres"])
def test_marts_change_whole_and_only_after_their_tests(kind, tmp_path):
    with marts(kind, tmp_path) as shop:
        shop.orders(_1=2, _2=3).ok("run")
        assert shop.state() == (5, 5, 1, 2, 2)

        failed = shop.orders(_3=-999).cli("run")
        assert failed.exit_code == 1 and shop.state() == (5, 5, 1, 2, 2)
        assert "id=3, amount=-999" in failed.stdout and "-999" not in failed.stderr
        assert "total" in failed.stdout.partition("held back: ")[2]
        path = failed.stdout.partition("SQL: ")[2].splitlines()[0]
        assert "amount < 0" in Path(shop.root, path).read_text("utf-8")
        looked = shop.ok(
            "transformation", "t", "query", "select min(amount) m from orders", "--json"
        )
        assert looked.json == [{"m": -999}]

        assert shop.orders(_2=4, _3=1).built("run", "--if-changed") == {*MODELS, "past"}
        assert shop.state() == (7, 7, 2, 4, 2)
        assert shop.cli("transformation", "t", "query", "select 1").exit_code == 2

        doubled = "select case id when 3 then 4 else id end as id, amount * id as amount, 1 as one"
        shop.edit("orders", MODELS["orders"].replace("select *", doubled))
        tables = {table["table"]: table for table in shop.ok("preview", "--json").json["tables"]}
        counts = {n: (t["added"], t["removed"], t["changed"]) for n, t in tables.items()}
        assert counts == {"orders": (1, 1, 1), "total": (1, 1, 0), "shown": (0, 0, 0)}
        assert (tables["orders"]["dataset"], tables["orders"]["columns_added"]) == (
            "marts",
            ["one"],
        )
        changed = {"before": {"id": "2", "amount": "4"}, "after": {"id": "2", "amount": "8"}}
        assert tables["orders"]["examples"][0] == changed
        assert shop.state() == (7, 7, 2, 4, 2)
        shop.ok("publish")
        assert shop.state() == (13, 13, 2, 4, 2)
        assert shop.built("run", "t", "--if-changed") == set()
        assert "no preview is waiting" in shop.cli("publish").stderr


@pytest.mark.parametrize("kind", ["duckdb", "postgres", "delta"])
def test_a_preview_reaches_the_transformation_that_follows(kind, tmp_path):
    files = {"dbt_project.yml": "{name: t, profile: t}", "models/one.sql": "select 1 as n"}
    files["models/part.sql"] = (
        TABLE + "select n, 2.0 / (n * 10000 - 9999) as part from {{ ref('one') }}"
    )
    files["models/kept.sql"] = (
        TABLE
        + """select n from {{ ref('one') }}
        {% if load_relation(this) %} union all select n from {{ this }} {% endif %}"""
    )
    steps = {
        "t": {"inputs": ["raw"], "output": "marts"},
        "u": {"inputs": ["marts"], "output": "top"},
    }
    with marts(kind, tmp_path, files=files, transformations=steps) as shop:
        for name, text in {
            "dbt_project.yml": "{name: u, profile: u}",
            "models/marts.yml": "sources: [{name: marts, tables: [{name: one}]}]",
            "models/ten.sql": TABLE + "select n * 10 as n from {{ source('marts', 'one') }}",
        }.items():
            shop.write(f"transformations/u/{name}", text)
        shop.ok("run", "t+")
        shop.edit("one", "select 2 as n")
        shown = shop.ok("preview").stdout
        assert "top.ten\n  - n=10\n  + n=20\n" in shown and "DECIMAL" not in shown
        assert shop.rows("top", "select n from ten") == [(10,)]
        shop.ok("publish")
        assert shop.rows("top", "select n from ten") == [(20,)]
        assert shop.rows("marts", "select sum(n) from kept") == [(3,)]
        assert shop.built("run", "t+", "--if-changed") == set()

        shop.write(
            "transformations/t/tests/small.sql", "select * from {{ ref('one') }} where n > 2"
        )
        shop.edit("one", "select 3 as n")
        assert shop.cli("run", "t").exit_code == 1
        assert shop.rows("marts", "select n from one") == [(2,)]


def test_a_var_from_the_environment_and_a_unit_test_count_as_code(tmp_path, monkeypatch):
    unit = "unit_tests: [{name: u, model: one, given: [], expect: {rows: [{id: %d}]}}]"
    files = {
        "dbt_project.yml": """{name: t, profile: t, vars: {n: "{{ env_var('RATE', '1') }}"}}""",
        "models/one.sql": "select 1 as id, {{ var('n') }} as n",
        "models/unit.yml": unit % 1,
    }
    with marts("duckdb", tmp_path, files=files) as shop:
        shop.ok("run", "t")
        monkeypatch.setenv("RATE", "2")
        shop.ok("run", "t", "--if-changed")
        assert shop.rows("marts", "select n from one") == [(2,)]
        shop.write("transformations/t/models/unit.yml", unit % 7)
        assert "unit test 'u' failed" in shop.cli("run", "t", "--if-changed").stderr
