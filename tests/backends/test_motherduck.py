"""The MotherDuck back end, with a local DuckDB file in place of the service.

In the environment that has the extra, WAREHOUSES=1 makes its absence a failure.
"""

import importlib
import os
import runpy
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
import yaml
from support.backends import Shop
from support.projects import REPOSITORY

STAND_IN = REPOSITORY / "tests" / "support" / "motherduck"
TABLES = {
    "events": {"write_disposition": "append", "incremental": {"cursor_path": "id"}},
    "people": {"write_disposition": "merge", "primary_key": "id"},
    "prices": {"write_disposition": "replace"},
}
DBT = {
    "marts/dbt_project.yml": "name: marts\nprofile: default",
    "marts/packages.yml": "packages: [{local: ../helpers}]",
    "marts/models/totals.sql": """
        {{ config(materialized='incremental', unique_key='name') }}
        -- {{ target }}
        select name, {{ helpers.twice('count(*)') }} as n, '{{ env_var("ZONE", "eu") }}' as zone
        from {{ var('source_dataset_name') }}.events
        join {{ var('source_dataset_name') }}.people on people.id = person group by name
    """,
    "marts/models/totals.yml": "models: [{name: totals, columns: [{name: n, tests: [not_null]}]}]",
    "helpers/dbt_project.yml": "name: helpers",
    "helpers/macros/twice.sql": "{% macro twice(value) %} 2 * {{ value }} {% endmacro %}",
}


@pytest.fixture
def token(monkeypatch, tmp_path):
    """The stand-in's token. It is in place in this process, and in those that this one starts."""
    need = importlib.import_module if os.environ.get("WAREHOUSES") else pytest.importorskip
    need("duckdb_extension_motherduck")
    for name in [name for name in os.environ if name.upper().startswith("MOTHERDUCK_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MOTHERDUCK_STAND_IN", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN), prepend=os.pathsep)
    # Python only warns if its sitecustomize fails, and the real `connect` would then be used.
    proof = "import duckdb; assert duckdb.connect.__module__ == 'sitecustomize'"
    subprocess.run([sys.executable, "-P", "-c", proof], check=True)
    stand_in = runpy.run_path(str(STAND_IN / "sitecustomize.py"))
    monkeypatch.setattr(duckdb, "connect", stand_in["connect"])
    return stand_in["TOKEN"]


def shop_on(folder, credentials):
    files = {f"transformations/{name}": text for name, text in DBT.items()}
    entry, marts = {"type": "motherduck", "credentials": credentials}, {"inputs": ["raw"]}
    return Shop(folder / "shop", entry, TABLES, files, transformations={"marts": marts})


def stored(folder, *queries):
    with duckdb.connect(folder / "db.duckdb") as connection:
        return [sorted(connection.execute(sql).fetchall()) for sql in queries]


def run_as_github_would(shop, **secrets):
    """The script of the generated workflow. A secret that is missing comes as empty text."""
    path = Path(shop.ok("deploy", "github", "--json").json["path"])
    *_, write_secrets, run = yaml.safe_load(path.read_bytes())["jobs"]["run"]["steps"]
    filled = {f"${{{{ secrets.{name} }}}}": value for name, value in secrets.items()}
    env = {name: filled.get(value, "") for name, value in run["env"].items()}
    assert "ZONE" in env
    env |= {"SECRETS": "", "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    script = ["bash", "-ec", f"{write_secrets['run']}\n{run['run']}"]
    done = subprocess.run(script, cwd=shop.root, env=os.environ | env, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(os.name == "nt", reason="the runner's shell is bash")
def test_loads_reading_and_dbt_from_a_workflow_and_by_hand(token, tmp_path):
    shop = shop_on(tmp_path, {"database": "db"})
    events = [{"id": n, "person": 1 + n % 2} for n in range(5)]
    people = [{"id": 1, "name": "Zoë", "tags": ["old"]}, {"id": 2, "name": "Bo", "tags": ["b"]}]
    shop.give(events=events[:2], people=people, prices=[{"cents": 1}, {"cents": 2}])

    run_as_github_would(shop, MOTHERDUCK_TOKEN=token)
    assert stored(tmp_path, "from marts.totals") == [[("Bo", 2, "eu"), ("Zoë", 2, "eu")]]
    done = shop.ok("run", "marts", "--if-changed", "--json", env={"motherduck_token": token})
    assert done.json["steps"][0]["status"] == "unchanged"

    shop.write(".dlt/secrets.toml", f'destination.lake.credentials.password = "{token}"')
    changed = [{"id": 1, "name": "Zoë", "tags": ["it's new"]}]
    shop.load(events=events, people=changed, prices=[{"cents": 3}])

    tags = "raw.people p full join raw.people__tags on _dlt_parent_id = p._dlt_id"
    assert stored(
        tmp_path,
        "select id from raw.events",
        f"select name, value from {tags}",
        "select cents from raw.prices",
    ) == [
        [(n,) for n in range(5)],
        [("Bo", "b"), ("Zoë", "it's new")],
        [(3,)],
    ]
    assert shop.ok("dataset", "raw", "head", "prices", "--json").json[0]["cents"] == 3
    assert shop.rows("marts", "select sum(n) from totals") == [(4,)]
    assert shop.rows("raw", f"select 'md:db?t=' || '{token}', 1") == [("md:db?t=***", 1)]
    assert shop.files_holding(token) == []


@pytest.mark.parametrize("credentials", [{"database": "Raw"}, "md:raw?motherduck_token=s3cr3t"])
def test_validate_refuses_a_dataset_that_is_named_like_its_database(tmp_path, credentials):
    result = shop_on(tmp_path, credentials).cli("validate")
    assert (result.exit_code, "cannot hold dataset 'raw'" in result.stderr) == (2, True)
    assert "s3cr3t" not in result.output
    shop_on(tmp_path, {"database": "db"}).ok("validate")
