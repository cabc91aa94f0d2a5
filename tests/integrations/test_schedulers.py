"""The assets and the DAG, run by the real schedulers in the Python at SCHEDULERS_PYTHON."""

import json
import os
import subprocess

import pytest
from support.programs import program

pytestmark = pytest.mark.slow

MANIFEST = """
project: {name: corner shop}
sources:
  orders: {type: orders.orders}
pipelines:
  orders: {source: orders, destination: duckdb, dataset_name: raw}
transformations:
  orders: {inputs: [raw], output: marts}
"""
FILES = {
    "sources/orders.py": """
        import pathlib

        def orders():
            if pathlib.Path("broken").exists():
                raise ValueError("the shop is shut")
            yield [{"amount": 2}, {"amount": 3}]
    """,
    "transformations/orders/dbt_project.yml": "{name: orders, profile: orders}",
    "transformations/orders/models/total.sql": "select sum(amount) as total from raw.orders",
}
# The schedulers import a great deal, and collecting meanwhile only costs time.
NO_COLLECTIONS = "    import gc; gc.disable()"
DAGSTER = """
    import json, pathlib
    import dagster
    from project import Project
    from project.integrations import dagster_assets

    assets = dagster_assets(Project.load())
    dagster.Definitions.validate_loadable(dagster.Definitions(assets=assets))

    def run():
        result = dagster.materialize(assets, raise_on_error=False)
        made = [event.materialization for event in result.get_asset_materialization_events()]
        rows = [[m.asset_key.to_user_string(), m.metadata["rows_loaded"].value] for m in made]
        return [result.success, rows]

    worked = run()
    pathlib.Path("broken").touch()
    pathlib.Path("result.json").write_text(json.dumps([worked, run()]))
"""
AIRFLOW = """
    import json, pathlib
    from project import Project
    from project.integrations import airflow_dag

    dag = airflow_dag(Project.load(pathlib.Path(__file__).parent), schedule="@daily")

    def run():
        done = dag.test()
        return [done.state, {task.task_id: task.state for task in done.get_task_instances()}]

    if __name__ == "__main__":
        worked = run()
        pathlib.Path("broken").touch()
        pathlib.Path("result.json").write_text(json.dumps([worked, run()]))
"""


@pytest.fixture
def shop(make_project):
    return make_project(MANIFEST, FILES)


def schedule(shop, script, *first, **env):
    python = program(os.getenv("SCHEDULERS_PYTHON", "SCHEDULERS_PYTHON"))
    for arguments in [*first, [shop.write("dags/shop.py", NO_COLLECTIONS + script)]]:
        done = subprocess.run(
            [python, *arguments], cwd=shop.root, env=os.environ | env, capture_output=True
        )
        assert done.returncode == 0, (done.stdout + done.stderr).decode()[-5000:]
    assert shop.rows("marts", "select total from total") == [(5,)]
    assert [run["status"] for run in shop.ok("history", "--json").json] == ["failed", "ok", "ok"]
    return json.loads((shop.root / "result.json").read_bytes())


def test_dagster(shop):
    worked, failed = schedule(shop, DAGSTER, DAGSTER_DISABLE_TELEMETRY="1")
    steps = [["corner_shop/pipeline/orders", 2], ["corner_shop/transformation/orders", 0]]
    assert worked == [True, steps]
    assert failed == [False, []]


def test_airflow(shop):
    worked, failed = schedule(
        shop,
        AIRFLOW,
        ["-m", "airflow", "db", "migrate"],
        AIRFLOW_HOME=str(shop.root),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
    )
    load, build = "pipeline.orders", "transformation.orders"
    assert worked == ["success", {load: "success", build: "success"}]
    assert failed == ["failed", {load: "failed", build: "upstream_failed"}]
