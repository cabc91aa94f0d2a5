"""A step runs after those whose data it reads, and after those that `after` names."""

import pytest
import yaml
from support.projects import Folder

from project import UsageError

SERVER = "postgresql://loader:hush-hush@localhost/dw"


def database(credentials, **more):
    return {"type": "sql_database", "credentials": credentials, **more}


def project(root, source, destination, files=None, **pipelines):
    """`copy` is written first. `load` writes `raw`, from which `marts` is built."""
    manifest = {
        "sources": {"it": source, "feed": {"type": "feed.rows"}},
        "destinations": {"db": destination},
        "pipelines": {
            "copy": {"source": "it", "destination": "duckdb", "dataset_name": "copied"},
            "load": {"source": "feed", "destination": "db", "dataset_name": "raw"},
        },
        "transformations": {"marts": {"inputs": ["raw"]}},
    }
    for name, entry in pipelines.items():
        section = "transformations" if name == "marts" else "pipelines"
        manifest[section][name] = manifest[section].get(name, {}) | entry
    return Folder(root, yaml.safe_dump(manifest, sort_keys=False), files)


def needs(folder, name="copy"):
    return " ".join(sorted(other for _, other in folder.api().graph()["pipeline", name]))


DUCKDB, POSTGRES = {"type": "duckdb"}, {"type": "postgres", "credentials": SERVER}
OWN_FILE = "duckdb:///{local_dir}/db.duckdb"
SQLITE = {"type": "sqlalchemy", "credentials": "sqlite:///lite.db"}
MYSQL = {"type": "sqlalchemy", "credentials": "mysql+pymysql://a:hush-hush@db:3306/main"}
IN_PARTS = {"drivername": "postgres", "host": "127.0.0.1", "port": 5432, "database": "dw"}
BUCKET = {"type": "delta", "bucket_url": "s3://bucket/lake"}
READS = [
    (database(OWN_FILE, schema="marts"), DUCKDB, "marts"),
    (database("duckdb:///_data/dev/local/db.duckdb", schema="RAW"), DUCKDB, "load"),
    (database(OWN_FILE, schema="marts_finance"), DUCKDB, "marts"),
    (database(OWN_FILE, tables={"t": {"query": "select * from marts.t"}}), DUCKDB, "marts"),
    (database(OWN_FILE), DUCKDB, ""),
    (database("duckdb:///db.duckdb", schema="marts"), DUCKDB, ""),
    (database("sqlite:///{local_dir}/lite__raw.db"), SQLITE, "load"),
    (database(SERVER, schema="marts"), POSTGRES, "marts"),
    (database(IN_PARTS, table_names=["t"], t={"schema": "raw"}), POSTGRES, "load"),
    (database(SERVER, tables={"t": {"where": "id in (select id from raw.t)"}}), POSTGRES, "load"),
    (database(SERVER, tables={"t": {"query": "select ((("}}), POSTGRES, ""),
    (database(SERVER), POSTGRES, ""),
    (database(f"{SERVER}2", schema="marts"), POSTGRES, ""),
    (database(IN_PARTS | {"port": 5433}, schema="marts"), POSTGRES, ""),
    (database("mysql://reader@DB/raw"), MYSQL, "load"),
    (database("mysql://reader@other/raw"), MYSQL, ""),
    ({"type": "files", "path": "{local_dir}/db/raw/t"}, {"type": "filesystem"}, "load"),
    ({"type": "files", "path": "{local_dir}/db.files/marts"}, {"type": "ducklake"}, "marts"),
    ({"type": "files", "path": "."}, {"type": "filesystem"}, ""),
    ({"type": "filesystem", "bucket_url": "s3://bucket"}, BUCKET, "load marts"),
    ({"type": "files", "path": "s3://bucket/lake/rawer"}, BUCKET, ""),
]


@pytest.mark.parametrize(("source", "destination", "expected"), READS)
def test_a_source_that_reads_a_dataset_follows_its_writers(tmp_path, source, destination, expected):
    assert needs(project(tmp_path, source, destination)) == expected


def test_the_address_may_be_a_secret(tmp_path, monkeypatch):
    secrets = {".dlt/secrets.toml": f'destination.db.credentials = "{SERVER}"'}
    monkeypatch.setenv("SOURCES__IT__CREDENTIALS", SERVER)
    folder = project(tmp_path, database(None, schema="marts"), {"type": "postgres"}, secrets)
    assert needs(folder) == "marts"


def test_a_loop_through_the_applications_database_is_cut_at_its_first_pipeline(tmp_path):
    manifest = f"""
        sources:
          app: {{type: sql_database, credentials: "{SERVER}"}}
          mart: {{type: sql_database, credentials: "{OWN_FILE}", schema: marts}}
        destinations: {{db: {{type: duckdb}}, app: {{type: postgres, credentials: "{SERVER}"}}}}
        pipelines:
          push: {{source: mart, destination: app, dataset_name: public}}
          pull: {{source: app, destination: db, dataset_name: raw}}
        transformations: {{marts: {{inputs: [raw]}}}}
    """
    assert [name for _, name in Folder(tmp_path, manifest).api().plan()] == [
        "pull",
        "marts",
        "push",
    ]


def test_after_orders_and_selects_any_step(tmp_path):
    later = {"source": "feed", "destination": "db", "after": "copy"}
    folder = project(
        tmp_path, {"type": "own.rows"}, DUCKDB, copy={"after": ["marts"]}, later=later,
        marts={"after": "first"}, first={"source": "feed", "destination": "db"},
    )  # fmt: skip

    def planned(*names):
        return " ".join(name for _, name in folder.api().plan(*names))

    assert planned() == "load first marts copy later"
    assert planned("+copy") == "load first marts copy"
    assert planned("marts+") == "marts copy later"
    assert planned("later", "first") == "first later"


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ({"copy": {"after": ["mart"]}}, "Did you mean 'marts'?"),
        ({"marts": {"after": ["raw"]}}, "no pipeline or transformation"),
        ({"copy": {"after": "copy"}}, "cycle: copy -> copy"),
        ({"load": {"after": "marts"}}, "part of a cycle"),
    ],
)
def test_a_wrong_after_is_refused_at_its_line(tmp_path, steps, said):
    with pytest.raises(UsageError) as raised:
        project(tmp_path, {"type": "own.rows"}, DUCKDB, **steps).api()
    assert said in str(raised.value)
    assert raised.value.location.line and ("after" in str(raised.value))


@pytest.mark.slow
def test_a_pipeline_that_reads_a_mart_gets_this_runs_total(tmp_path):
    files = {
        "sources/feed.py": "import time\ndef rows(): yield [{'amount': 5, 'at': time.time()}]",
        "transformations/marts/dbt_project.yml": "name: marts\nprofile: default",
        "transformations/marts/models/total.sql": "{{ config(materialized='table') }}"
        "select sum(amount)::int as total from raw.rows",
    }
    mart = database(OWN_FILE, schema="marts", table_names=["total"])
    folder = project(tmp_path, mart, DUCKDB, files)
    for total, options in [(5, []), (10, ["--jobs", 3])]:
        folder.ok("run", *options)
        assert folder.rows("copied", "select total from total") == [(total,)]
    folder.ok("report")
    assert "after marts" in (tmp_path / "_data/dev/report.html").read_text(encoding="utf-8")
    folder.write("sources/feed.py", "def rows(): yield 1 / 0")
    steps = folder.cli("run", "--json").json["steps"]
    assert [step["status"] for step in steps] == ["failed", "skipped", "skipped"]
