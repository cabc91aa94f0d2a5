import json
import subprocess

import pytest

from project.manifest import json_schema
from project.manifest.scaffold import package_name

PRIVATE = [".dlt/secrets.toml", ".dlt/prod.secrets.toml", ".dlt/profile-name", "_data/dev/x"]


def ignored_by_git(project):
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    command = ["git", "check-ignore", "dlt.yml", ".dlt/config.toml", *PRIVATE]
    return subprocess.check_output(command, cwd=project.root, encoding="utf-8").split()


@pytest.mark.slow
def test_the_starter_runs_at_once(make_project):
    project = make_project(None)
    project.ok("init")
    project.ok("validate")
    project.ok("run")
    assert project.rows("shop_raw", "select item from orders order by order_id") == [
        *(("pen",), ("ink",), ("pad",))
    ]
    assert ignored_by_git(project) == PRIVATE
    modeline = (project.root / "dlt.yml").read_text(encoding="utf-8").splitlines()[0]
    schema = project.root / modeline.removeprefix("# yaml-language-server: $schema=")
    assert json.loads(schema.read_text(encoding="utf-8")) == json_schema()
    assert project.ok("init", "--json").json["created"] == []


@pytest.mark.slow
def test_nothing_is_overwritten(make_project):
    mine = {".gitignore": "*.tmp\n", ".dlt/secrets.toml": "a = 1\n", "pyproject.toml": "# mine\n"}
    project = make_project("# mine\n", mine)
    project.ok("init", "--package")
    for name, content in (mine | {"dlt.yml": "# mine\n"}).items():
        assert (project.root / name).read_text(encoding="utf-8") == content
    assert not (project.root / "sources").exists()
    assert ignored_by_git(project) == PRIVATE


def test_a_project_inside_another(make_project):
    project = make_project("sources: {outer: }")
    project.ok("init", "Café d'été")
    rows = project.ok("source", "list", "--json", "--project-dir", "Café d'été").json
    assert [row["name"] for row in rows] == ["shop"]


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("Café data", "cafe_data"),
        ("2024", "data_2024"),
        ("json", "data_json"),
        ("東京", "data_project"),
    ],
)
def test_a_package_name_can_be_imported(tmp_path, folder, name):
    assert package_name(tmp_path / folder) == name
