import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from project.errors import UsageError
from project.manifest import find_root, load_manifest


def test_the_nearest_manifest_wins(make_project, tmp_path):
    outer = make_project("", {"inner/dlt.yml": "", "inner/deep/x": "", "other/x": ""}).root
    assert find_root(outer / "inner" / "deep") == outer / "inner"
    assert find_root(outer / "other") == outer
    with pytest.raises(UsageError, match="project init"):
        find_root(tmp_path)
    with pytest.raises(UsageError, match="does not exist"):
        find_root(outer / "iner")
    (outer / "other" / "dlt.yaml").touch()
    with pytest.raises(UsageError, match="Rename it"):
        find_root(outer / "other")


def test_default_settings(load):
    manifest = load("", "tests")
    project, root = manifest.project, manifest.root
    assert (project.name, project.project_dir) == (root.name, root)
    assert project.local_dir == project.data_dir / "local" == root / "_data" / "tests" / "local"


def test_settings_name_each_other_in_any_order(make_project):
    root = make_project("""
        project:
          local_dir: "{data_dir}/../files"
          data_dir: "~/{name}/{current_profile}"
          project_dir: src
          name: 1.10
          lock_timeout: 2m
    """).root
    project = load_manifest(root).project
    assert project.local_dir == Path.home() / "1.10" / "files"
    assert (project.project_dir, project.lock_timeout) == (root / "src", 120)
    assert load_manifest(root, settings={"data_dir": root / "a/b"}).project.local_dir == (
        root / "a" / "files"
    )


def test_an_empty_variable_does_not_move_the_data_to_the_disks_root(refusal, monkeypatch):
    monkeypatch.setenv("SHOP_DATA", "")
    assert "SHOP_DATA" in refusal("project: {data_dir: '{env.SHOP_DATA}/{current_profile}'}")


def test_an_installed_project_keeps_its_data_outside_the_package(make_project, monkeypatch):
    files = {"shop/dlt.yml": "", "shop/__init__.py": "", "shop-1.0.dist-info/RECORD": ""}
    site = make_project(None, files).root
    monkeypatch.setenv("DLT_DATA_DIR", str(site.parent / "home"))
    local_dir = load_manifest(site / "shop").project.local_dir
    assert local_dir == site.parent / "home/projects/shop/_data/dev/local"


def test_values_in_their_canonical_form(load):
    manifest = load("""
        sources:
          s: {tables: {t: {hash: email, max_rejected: 10 %, schema_contract: discard_rows}, u: }}
        pipelines:
          p:
            source: s
            dataset_name: d
            write_disposition: merge
            refresh: drop_data
            run_config: {retry_policy: {max_attempts: 2}, retry_pipeline_steps: extract}
          later:
        datasets:
          d: {destination: duckdb, contract: {columns: discard_columns}, freshness: 36 hours}
        caches:
          c: {inputs: {dataset: d, tables: [a]}}
    """)
    table = {"hash": ["email"], "max_rejected": "10%", "schema_contract": "discard_row"}
    assert manifest.sources["s"].tables == {"t": table, "u": {}}
    (pipeline,) = manifest.pipelines.values()
    assert pipeline.pipeline_arguments == {"refresh": "drop_data"}
    assert pipeline.run_arguments == {"write_disposition": "merge"}
    assert pipeline.run_config.retry_policy.type == "backoff"
    assert pipeline.run_config.retry_pipeline_steps == ["extract"]
    assert manifest.datasets["d"].contract == {"columns": "discard_value"}
    assert manifest.datasets["d"].freshness == timedelta(hours=36)
    assert manifest.caches["c"].inputs[0].tables == {"a": "a"}
    assert pickle.loads(pickle.dumps(manifest)).pipelines == manifest.pipelines


PIPELINE = "pipelines: {p: {source: s, destination: duckdb, %s}}"


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("pipeline: {}", 1, "Did you mean 'pipelines'?"),
        ("runtme: {}", 1, "Did you mean 'runtime'?"),
        ("Sources: {}", 1, "Did you mean 'sources'?"),
        ("destination: {logs: {type: filesystem}}", 1, "Did you mean 'destinations'?"),
        ("default_profile: tests", 1, "under 'project'"),
        ("p: {source: s, destination: duckdb}", 1, "under 'pipelines'"),
        ("sources: [a]", 1, "sources must be a mapping"),
        ("sources: {a: rest_api}", 14, "sources.a must be a mapping"),
        ("sources: {a/b: }", 11, "cannot be a name"),
        ("sources: {a: {type: [x]}}", 15, "sources.a.type must be text"),
        ("sources: {a: {tables: {t: {primarykey: id}}}}", 28, "Did you mean 'primary_key'?"),
        ("sources: {a: {tables: {t: {write_disposition: merg}}}}", 47, "Did you mean 'merge'?"),
        ("sources: {a: {tables: {t: {max_rejected: 120%}}}}", 42, "25 or 10%"),
        ("project: {data_directory: x}", 11, "Did you mean 'data_dir'?"),
        ("project: {data_dir: [x]}", 11, "must be a path"),
        ("project: {data_dir: '{local_dir}/x'}", 21, "cycle"),
        ("project: {lock_timeout: -1}", 25, "greater than or equal to 0"),
        ("datasets: {d: {contract: frezee}}", 26, "Did you mean 'freeze'?"),
        ("datasets: {d: {contract: {column: freeze}}}", 16, "Did you mean 'columns'?"),
        ("datasets: {d: {freshness: 24}}", 27, "24h"),
        ("caches: {c: {inputs: {datset: d}}}", 14, "Did you mean 'dataset'?"),
        ("transformations: {t: {engine: dbtt}}", 31, "Did you mean 'dbt'?"),
        (PIPELINE % "dataset: d", 49, "Did you mean 'dataset_name'?"),
        (PIPELINE % "dev_mode: maybe", 59, "true or false"),
        (PIPELINE % "run_config: {retry_policy: {attempts: 3}}", 77, "mean 'max_attempts'?"),
    ],
)
def test_a_mistake_gets_its_place_and_a_suggestion(refusal, text, column, cause):
    message = refusal(text)
    assert message.startswith(f"dlt.yml:1:{column}: ")
    assert cause in message


def test_dlts_own_sections_pass_through(load):
    config = {"destination": {"a": 1}, "load": {"workers": 2}, "schema": {"naming": "direct"}}
    config["my_pipeline"] = {"load": {"workers": 1}}
    assert load(str(config | {"pipelines": {"my_pipeline": {}}})).config == config


@pytest.mark.slow
def test_reading_a_manifest_imports_no_dlt(make_project):
    code = "import sys, project.manifest as m; m.load_manifest(); print('dlt' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=make_project().root)
    assert printed.strip() == b"False"
