import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.programs import program
from support.projects import REPOSITORY, Folder

MANIFEST = """
project: {name: shop}
sources:
  orders: {type: orders.orders, region: "{env.REGION:-{env.GITHUB_REGION:-eu}}"}
destinations:
  lake: {type: ducklake}
pipelines:
  orders: {source: orders, destination: lake}
profiles:
  prod:
  other: {sources: {orders: {region: "{env.OTHER_REGION}"}}}
"""
CATALOG = 'catalog = "postgres://loader:s3cret-pa55@127.0.0.1:9/catalog"\n'
STORAGE = 'storage.bucket_url = "s3://lake/data"\n'
SECTION = "[destination.lake.credentials]\n"
DEPLOY = ("deploy", "github", "--profile", "prod")


@pytest.fixture
def shop(tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_") and "EC2" not in name]:
        del os.environ[name]
    (tmp_path / ".git").mkdir()
    files = {".dlt/prod.secrets.toml": SECTION + CATALOG + STORAGE}
    return Folder(tmp_path / "données d'été", MANIFEST, files)


def job_of(path):
    return yaml.safe_load(Path(path).read_bytes())["jobs"]["run"]


def lint(path):
    done = subprocess.run([program("actionlint"), path], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["*/5 * * * *", "0 6,18 1-15 JAN-jun mon-fri", "0  0 * * 0"])
def test_the_workflow_passes_actionlint_and_holds_no_secret(shop, tmp_path, schedule):
    env = {"SOURCES__ORDERS__API_KEY": "key-s3cret-42"}
    done = shop.ok(*DEPLOY, "--schedule", schedule, "--json", env=env).json
    path = tmp_path / ".github" / "workflows" / "shop_prod.yml"
    assert done["path"] == str(path)
    assert list(done["secrets"]) == ["DLT_PROD_SECRETS_TOML", "GH_REGION", "REGION", *env]
    assert b"s3cret" not in path.read_bytes()
    assert job_of(path)["defaults"]["run"]["working-directory"] == shop.root.name
    lint(path)


@pytest.mark.slow
def test_the_news_project_deploys_on_motherduck_only(tmp_path):
    news = Folder(tmp_path, (REPOSITORY / "dlt.yml").read_bytes(), {"pyproject.toml": ""})
    (tmp_path / "src" / "project").mkdir(parents=True)
    assert news.cli(*DEPLOY).exit_code == 2
    path = news.ok("deploy", "github", "--profile", "motherduck", "--json").json["path"]
    assert job_of(path)["steps"][2]["run"] == "pip install .'[motherduck]'"
    assert job_of(path)["steps"][-1]["env"] == {
        "motherduck_token": "${{ secrets.MOTHERDUCK_TOKEN }}"
    }
    lint(path)


def test_a_buckets_keys_are_passed_if_they_are_variables(shop):
    env = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    assert env.keys() < shop.ok(*DEPLOY, "--json", env=env).json["secrets"].keys()


@pytest.mark.parametrize("remote", ["", CATALOG, STORAGE])
def test_a_lake_with_any_part_on_disk_is_refused(shop, tmp_path, remote):
    shop.write(".dlt/prod.secrets.toml", SECTION + remote)
    result = shop.cli(*DEPLOY)
    assert (result.exit_code, "would vanish" in result.stderr) == (2, True)
    assert not (tmp_path / ".github").exists()


@pytest.mark.parametrize(
    "destination",
    [
        "{type: duckdb}",
        "{type: filesystem, bucket_url: files}",
        "{type: delta, bucket_url: files}",
        "{type: iceberg, bucket_url: 's3://lake/ice', credentials: 'sqlite:///catalog.db'}",
        "{type: sqlalchemy, credentials: 'sqlite:///shop.db'}",
    ],
)
def test_other_local_destinations_are_refused(make_project, destination):
    shop = make_project(MANIFEST.replace("{type: ducklake}", destination))
    assert "would vanish" in shop.cli(*DEPLOY).stderr


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="the runner's shell is bash")
def test_a_runner_without_the_secrets_stops_before_it_loads(shop):
    *_, write_secrets, run = job_of(shop.ok(*DEPLOY, "--json").json["path"])["steps"]
    env = {**os.environ, "SECRETS": "", "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    script = f"{write_secrets['run']}\n{run['run']}"
    done = subprocess.run(["bash", "-ec", script], cwd=shop.root, env=env, capture_output=True)
    assert (done.returncode, b"would vanish" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "schedule", ["@daily", "* * * * *", "61 * * * *", "0 0 L * *", "0 0 * * 7", "0 0 30 2 *", "0 5"]
)
def test_a_schedule_that_github_would_not_run_is_refused(shop, schedule):
    result = shop.cli(*DEPLOY, "--schedule", schedule)
    assert (result.exit_code, schedule in result.stderr) == (2, True)


def test_an_edited_workflow_is_replaced_only_by_force(shop):
    path = Path(shop.ok(*DEPLOY, "--json").json["path"])
    shop.ok(*DEPLOY)
    path.write_bytes(b"# edited")
    assert shop.cli(*DEPLOY).exit_code == 2
    assert path.read_bytes() == b"# edited"
    shop.ok(*DEPLOY, "--force")
    assert job_of(path)["steps"]
