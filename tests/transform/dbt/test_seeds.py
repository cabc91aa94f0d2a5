"""A seed is left to dbt, unless its file no longer fits its table."""

import json

import pytest
from support.marts import marts

# The file before and after, the rows then, and whether the table is made anew.
SEEDS = {
    "longer": ("a\n1\n", "a\n1\n2\n", [(1,), (2,)], False),
    "fraction": ("a\n1\n", "a\n1.5\n", [(1.5,)], True),
    "whole": ("a,b,c\n1.5,x,true\n", "a,b,c\n1,7,\n", [(1.0, "7", None)], False),
    "swapped": ("a,b\n1,2\n", "b,a\n3,4\n", [(3, 4)], True),
    "narrower": ("a,b\n1,2\n", "a\n1\n", [(1,)], True),
    "typed": ("a\n1\n", "a\n01\n", [("01",)], True),
    "sourced": ("a\n1\n", "a\n2\n", [(2,)], False),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ducklake", "postgres"])
def test_a_seed_is_made_anew_only_if_it_does_not_fit(kind, tmp_path):
    hook = "insert into marts.anew select '{{ this.name }}' where {{ should_full_refresh() }}"
    settings = {"name": "t", "profile": "t", "seeds": {"+post-hook": hook, "t": {}}}
    settings["on-run-start"] = "create table if not exists marts.anew (seed text)"
    files = {f"seeds/{name}.csv": case[0] for name, case in SEEDS.items()}
    files["dbt_project.yml"] = json.dumps(settings)
    with marts(kind, tmp_path, files=files) as shop:
        shop.ok("run", "t")
        settings["seeds"]["t"]["typed"] = {"+column_types": {"a": "varchar(5)"}}
        shop.write("transformations/t/dbt_project.yml", json.dumps(settings))
        for name, case in SEEDS.items():
            shop.write(f"transformations/t/seeds/{name}.csv", case[1])
        sources = "sources: [{name: marts, tables: [{name: sourced}]}]"
        shop.write("transformations/t/models/sources.yml", sources)
        shop.edit("viewed", "select * from {{ source('marts', 'sourced') }}")
        shop.edit("behind", "select * from {{ ref('viewed') }}")
        shop.ok("run", "t")
        found = shop.select(*(f"select * from {name}" for name in SEEDS), dataset="marts")
        assert found == [case[2] for case in SEEDS.values()]
        anew = shop.select("select * from anew", dataset="marts")
        assert anew == sorted((name,) for name, case in SEEDS.items() if case[3])
        assert shop.select("select * from behind", dataset="marts") == [(2,)]
