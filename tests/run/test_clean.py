from concurrent.futures import ThreadPoolExecutor

import pytest
from support.projects import shop

from project.environment.locks import pipeline_lock


def listing(root):
    return {path for path in root.rglob("*") if "__pycache__" not in path.parts}


@pytest.mark.slow
def test_clean_removes_one_profiles_files_and_nothing_else(tmp_path):
    folder = shop(tmp_path)
    folder.ok("run", "--profile", "tests")
    before = listing(tmp_path)
    folder.ok("run")
    folder.ok("clean", "--profile", "dev")
    assert listing(tmp_path) == before
    assert folder.rows("raw", "select name from items", "tests") == [("pen",)]


def test_other_profiles_are_asked_about(tmp_path):
    folder = shop(tmp_path, more="profiles: {prod: }")
    kept = folder.write("_data/prod/local/store.sqlite", "")
    assert folder.cli("clean", "--profile", "prod").exit_code == 2
    assert kept.exists()
    folder.ok("clean", "--profile", "prod", "--yes")
    assert not kept.exists()


@pytest.mark.parametrize(
    ("data_dir", "named"),
    [(".", "the project"), ("..", "the project"), ("~", "the home folder"), ("_data", "'tests'")],
)
def test_a_dangerous_data_dir_is_refused(tmp_path, monkeypatch, data_dir, named):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home" / "local").mkdir(parents=True)
    more = f"profiles: {{dev: {{project: {{data_dir: '{data_dir}'}}}}}}"
    folder = shop(tmp_path / "work" / "shop", more=more)
    before = listing(tmp_path)
    result = folder.cli("clean", "--yes")
    assert result.exit_code == 2
    assert named in result.stderr
    assert listing(tmp_path) == before


@pytest.mark.slow
def test_a_shared_folder_keeps_the_users_own_files(tmp_path):
    folder = shop(tmp_path, "duckdb", "profiles: {dev: {project: {data_dir: sources}}}")
    before = listing(tmp_path)
    folder.ok("run")
    folder.ok("clean")
    assert listing(tmp_path) == before


def test_a_pending_load_is_not_discarded_unasked(tmp_path):
    folder = shop(tmp_path, "duckdb")
    folder.api().pipeline("shop").extract([{"id": 5}], table_name="items")
    result = folder.cli("clean")
    assert result.exit_code == 2
    assert "not finished" in result.stderr
    folder.ok("clean", "--yes")
    assert not (folder.root / "_data" / "dev").exists()


def test_in_a_shared_folder_clean_tells_dbts_files_from_the_users(tmp_path):
    more = "project: {data_dir: work}\ntransformations: {marts: {inputs: raw}}"
    folder = shop(tmp_path, "duckdb", more)
    theirs = [folder.write(f"work/{name}/notes.txt", "") for name in ("dbt_shop", "caches")]
    ours = [
        folder.write(f"work/{name}", "")
        for name in ("transformations/marts/logs/dbt.log", "transformations/preview.dev.shown.json")
    ]
    text = (tmp_path / "dlt.yml").read_text(encoding="utf-8")
    text += "\nprofiles: {tests: {project: {data_dir: elsewhere}}}"
    folder.write("dlt.yml", text)
    folder.ok("clean")
    assert [path.exists() for path in [*theirs, *ours]] == [True, True, False, False]

    folder.write("dlt.yml", text.replace("inputs: raw", "inputs: raw, path: work/dbt_shop"))
    assert "the code of a transformation" in folder.cli("clean").stderr


def test_a_drop_waits_for_a_pipeline_that_has_a_pipeline_name(tmp_path):
    folder = shop(tmp_path, "duckdb", "project: {lock_timeout: 0}")
    text = (tmp_path / "dlt.yml").read_text(encoding="utf-8")
    folder.write("dlt.yml", text.replace("source: shop", "source: shop, pipeline_name: old"))
    pending = folder.write("_data/dev/pipelines/old/load/normalized/1/rows", "")
    with ThreadPoolExecutor() as other, pipeline_lock(folder.api().context, "old"):
        dropped = other.submit(folder.cli, "dataset", "raw", "drop", "--yes").result()
    assert "pipeline 'old'" in dropped.stderr
    assert pending.exists()
