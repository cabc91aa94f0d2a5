import subprocess
import sys

import pytest
from click.shell_completion import ShellComplete
from support.projects import shop

from project.cli import app


@pytest.mark.slow
@pytest.mark.parametrize("words", ["--help", "pipeline list", "config show", "history"])
def test_light_commands_import_neither_dlt_nor_dbt(tmp_path, words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "project", *words.split()],
        cwd=shop(tmp_path).root,
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"dlt", "dbt", "duckdb", "pyarrow"}


def test_global_options_go_anywhere_and_the_root_is_found_upwards(tmp_path):
    folder = shop(tmp_path)
    inside = folder.root / "sources"
    for words in (
        ["--profile", "tests", "--json", "--project-dir", inside, "info"],
        ["info", f"--project-dir={inside}", "--json", "--profile", "tests"],
    ):
        assert folder.ok(*words).json["data_dir"] == str(folder.root / "_data" / "tests")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("pipeline run", "project pipeline NAME run"),
        ("pipeline run shop", "the name comes first"),
        ("pipeline shpo run", "Did you mean 'shop'?"),
        ("run shpo+", "Did you mean 'shop'?"),
        ("info --profile dve", "Did you mean 'dev'?"),
    ],
)
def test_a_wrong_command_exits_2_with_the_way_to_write_it(tmp_path, words, expected):
    result = shop(tmp_path).cli(*words.split(), "--json")
    assert result.exit_code == 2
    assert expected in result.stderr
    assert expected in result.json["error"]


@pytest.mark.parametrize(
    ("typed", "start", "offered"),
    [
        ("run", "s", ["shop"]),
        ("dataset", "", ["raw", "list"]),
        ("dataset raw", "ro", ["row-counts"]),
        ("--profile", "t", ["tests"]),
    ],
)
def test_completion_knows_the_projects_names(tmp_path, monkeypatch, typed, start, offered):
    monkeypatch.chdir(shop(tmp_path).root)
    found = ShellComplete(app, {}, "project", "").get_completions(typed.split(), start)
    assert [item.value for item in found] == offered


def test_help_and_errors_show_where_the_name_and_a_loads_options_go(make_project):
    project = make_project()
    assert " pipeline NAME run [OPTIONS]" in project.ok("pipeline", "a", "run", "--help").stdout
    refused = project.cli("run", "--full-refresh")
    assert (refused.exit_code, "project pipeline NAME run" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_piped_output_is_utf8_whatever_the_locale(make_project):
    project = make_project("datasets: {cafe\u0301: {}, 売上: {}}")
    listing = project.spawn("dataset", "list", env={"PYTHONIOENCODING": "ascii"})
    assert listing.communicate()[0].split()[-2:] == ["cafe\u0301", "売上"]
