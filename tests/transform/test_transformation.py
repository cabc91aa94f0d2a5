"""dbt on a destination. A dbt call takes seconds, so each one is made to prove much."""

import shutil

import pytest
from support import shop
from support.projects import Folder

from project.run.runner import last_build
from project.transform.dbt.memory import is_as_left
from project.transform.transformation import Transformation

MANIFEST = shop.manifest(
    """
transformations:
  marts: {path: "my dbt", inputs: [shop_raw], output: Marts, vars: {factor: 2}}
""",
    "{type: ducklake}",
)
# A dbt-duckdb project as its author would have it, with no thought of dlt.yml.
EXISTING = {
    "dbt_project.yml": """
        name: jaffle
        profile: their_profile
        target-path: their_target
        on-run-end: ["select 1"]
        models: {jaffle: {+materialized: table}}
    """,
    "profiles.yml": """
        their_profile:
          target: local
          outputs:
            local:
              type: duckdb
              path: theirs.duckdb
              settings: {default_null_order: nulls_first, http_proxy_password: their-password}
    """,
    "data/rates.csv": "currency,rate\nEUR,3\n",
    "seeds/labels.csv": "id,label\n1,één\n2,twee\n",
    "snapshots/history.yml": """
        snapshots:
          - name: history
            relation: source('shop', 'orders')
            config: {unique_key: id, strategy: check, check_cols: [amount]}
    """,
    "models/properties.yml": """
        sources:
          - {name: shop, schema: "{{ var('source_dataset_name') }}", tables: [{name: orders}]}
        models:
          - name: totals
            columns: [{name: id, data_tests: [unique]}]
        exposures:
          - {name: board, type: dashboard, owner: {name: shop}, depends_on: ["ref('totals')"]}
        unit_tests:
          - name: doubles
            model: doubled
            given: [{input: ref('totals'), rows: [{total: 4}]}]
            expect: {rows: [{twice: 8}]}
    """,
    "models/base.sql": """
        {{ config(materialized='ephemeral') }} select * from {{ source('shop', 'orders') }}
    """,
    "models/totals.sql": """
        select id, label, cast("at" as date)::text as day,
            amount * rate * {{ var('factor') }} + {{ env_var('SHOP_FEE', 0) }} as total
        from {{ ref('base') }} join {{ ref('labels') }} using (id), 'data/rates.csv'
    """,
    "models/doubled.sql": """
        {{ config(schema='extra', materialized='view') }}
        select total * 2 as twice from {{ ref('totals') }}
    """,
    "models/runs.sql": """
        {{ config(materialized='incremental') }}
        select {{ is_incremental() }} as again, '{{ var("destination_dataset_name") }}' as home,
            '{{ target.name }}' as target, current_setting('default_null_order') as nulls_at
    """,
}
SHELL = {"DBT_TARGET": "prod", "DBT_PROFILES_DIR": "."}


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    files = {f"my dbt/{name}": text for name, text in EXISTING.items()}
    folder = shop.load(Folder(tmp_path_factory.mktemp("é 'dbt") / "shop", MANIFEST, files))
    before = contents(folder.root / "my dbt")
    with shop.no_requests() as trapped:
        env = {**SHELL, **trapped, "DO_NOT_TRACK": None}
        outcome = shop.step(folder.ok("transformation", "marts", "run", "--json", env=env))
    pristine = shutil.copytree(folder.root, folder.root.with_name("pristine"))
    return folder, outcome, before, pristine


@pytest.fixture
def folder(built):
    """The project after its first run, in the same place for every test."""
    folder, _, _, pristine = built
    shutil.rmtree(folder.root)
    shutil.copytree(pristine, folder.root)
    return folder


def is_unchanged(folder):
    project = folder.api()
    with project.active():
        step = Transformation(project.context, "marts")
        last = last_build(project.context, "marts")
        return is_as_left(step.draft(), step.path, step.code(), last, {})


@pytest.mark.slow
def test_an_existing_project_builds_in_utc_with_its_seeds_and_relative_paths(folder):
    assert folder.rows("Marts", "from totals order by id") == [
        (1, "één", "2024-06-01", 60),
        (2, "twee", "2024-06-02", 120),
    ]
    assert folder.rows("Marts", "from marts_extra.doubled order by 1") == [(120,), (240,)]
    assert folder.rows("Marts", "from runs") == [(False, "marts", "dev", "NULLS_FIRST")]


def test_its_folder_is_untouched_and_nothing_is_sent_or_leaked(folder, built):
    work = folder.root / "_data/dev/transformations/marts"
    assert contents(folder.root / "my dbt") == built[2]
    assert (work / "target/run_results.json").exists()
    assert "their_profile" in (work / "profiles.yml").read_text("utf-8")
    assert "'send_anonymous_usage_stats': 'False'" in (work / "logs/dbt.log").read_text("utf-8")
    assert folder.files_holding("their-password") == []


@pytest.mark.slow
def test_the_outcome_has_every_node_with_its_lineage(built):
    nodes = {n["name"]: (n["kind"], n["status"], n["depends_on"]) for n in built[1]["nodes"]}
    assert nodes == {
        "labels": ("seed", "success", []),
        "history": ("snapshot", "success", ["shop_raw.orders"]),
        "totals": ("model", "success", ["labels", "shop_raw.orders"]),
        "unique_totals_id": ("test", "pass", ["totals"]),
        "doubles": ("unit_test", "pass", ["doubled"]),
        "doubled": ("model", "success", ["totals"]),
        "runs": ("model", "success", []),
        "board": ("exposure", "no-op", ["totals"]),
        "jaffle-on-run-end-0": ("operation", "success", []),
    }


@pytest.mark.slow
def test_if_changed_skips_until_a_row_changes_and_then_builds_on_what_is_there(folder):
    assert shop.step(folder.ok("run", "marts", "--if-changed", "--json"))["status"] == "unchanged"
    folder.write("sources/orders.json", '[{"id": 2, "amount": 25, "at": "2024-06-02T08:00:00Z"}]')
    assert shop.step(folder.ok("run", "--if-changed", "--json", env=SHELL))["status"] == "ok"

    history = "select amount, dbt_valid_to is null from history order by 1"
    assert folder.rows("Marts", history) == [(10, True), (20, False), (25, True)]
    assert folder.rows("Marts", "select again from runs") == [(False,)]  # It reads no table.
    log = (folder.root / "_data/dev/transformations/marts/logs/dbt.log").read_text("utf-8")
    assert "Partial parsing enabled, no changes found" in log


@pytest.mark.parametrize(
    "sql",
    [
        "update shop_raw.orders set amount = 30 - amount",
        "delete from shop_raw.orders where id = 1",
        "call ducklake_set_option('ducklake', 'data_inlining_row_limit', 10, schema => 'marts',"
        " table_name => 'totals'); delete from marts.totals where id = 1",
        "alter table shop_raw.orders add column note text",
        "drop table marts.runs",
        "drop view marts_extra.doubled",
    ],
)
def test_a_change_made_in_the_destination_is_seen(folder, sql):
    shop.execute(folder, sql)
    assert not is_unchanged(folder)


@pytest.mark.slow
def test_code_settings_and_variables_count_and_other_things_do_not(folder, monkeypatch):
    def built():
        nodes = shop.step(folder.ok("run", "marts", "--if-changed", "--json"))["nodes"]
        return {node["name"] for node in nodes if node["kind"] == "model"}

    folder.write("my dbt/logs/dbt.log", "from a run by hand")
    folder.write("my dbt/models/runs.sql", EXISTING["models/runs.sql"])
    shop.execute(folder, "delete from shop_raw._dlt_loads; delete from shop_raw.orders__items")
    assert is_unchanged(folder)

    folder.write("my dbt/data/rates.csv", "currency,rate\nEUR,4\n")
    assert built() == {"totals", "doubled"}
    monkeypatch.setenv("SHOP_FEE", "1")
    assert built() == {"totals", "doubled"}
    assert folder.rows("Marts", "select again, sum(total) from runs, totals group by 1") == [
        (False, 242)
    ]
    folder.write("dlt.yml", MANIFEST.replace("factor: 2", "factor: 3"))
    assert not is_unchanged(folder)


@pytest.mark.slow
def test_failures_are_named_with_their_causes_and_change_nothing(folder, caplog):
    added = {
        "models/broken.sql": "select amuont from {{ source('shop', 'orders') }}",
        "models/after.sql": "select * from {{ ref('broken') }}",
        "tests/no_runs.sql": "select * from {{ ref('runs') }} limit 1",
        "tests/mild.sql": "{{ config(severity='warn') }} select 1",
    }
    added["models/wrong.yml"] = """
        unit_tests:
          - {name: wrong, model: doubled, given: [{input: "ref('totals')", rows: [{total: 4}]}],
             expect: {rows: [{twice: 9}]}}
    """
    paths = [folder.write(f"my dbt/{name}", text) for name, text in added.items()]
    result = folder.cli("run", "marts", "--json")

    assert result.exit_code == 1
    assert "model 'broken' failed" in result.stderr and '"amuont" not found' in result.stderr
    assert "test 'no_runs' failed: Got 1 result" in result.stderr
    assert "test 'mild' warns" in shop.step(result)["notes"][0]
    assert "unit test 'wrong' failed" in result.stderr and "+++,8" in result.stderr
    assert "\x1b" not in shop.step(result)["error"]
    assert "marts: broken" in caplog.messages
    statuses = {node["name"]: node["status"] for node in shop.step(result)["nodes"]}
    assert (statuses["after"], statuses["totals"]) == ("skipped", "success")
    for path in paths:
        path.unlink()
    assert is_unchanged(folder)


@pytest.mark.slow
def test_a_project_that_dbt_cannot_parse_says_where(folder):
    folder.write("my dbt/models/lost.sql", "select * from {{ ref('nowhere') }}")
    result = folder.cli("run", "marts")
    assert result.exit_code == 1
    assert "lost.sql" in result.stderr and "'nowhere'" in result.stderr
    assert "Traceback" not in result.output


def test_a_missing_project_points_at_the_manifest(make_project):
    result = make_project(MANIFEST).cli("transformation", "marts", "run")
    assert result.exit_code == 2
    assert "dlt.yml:" in result.stderr and "transformation marts generate" in result.stderr
