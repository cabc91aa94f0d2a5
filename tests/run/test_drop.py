"""`dataset NAME drop` takes what the project made, and nothing of another program's."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import dlt
import pytest
from dlt.destinations.impl.filesystem.filesystem import FilesystemClient
from dlt.destinations.impl.sqlalchemy.sqlalchemy_job_client import SqlalchemyJobClient
from support.backends import Shop, destination
from support.marts import TABLE, marts

from project.backends import backend

pytestmark = pytest.mark.slow

CHECKED = {"validate": "models.Order", "max_rejected": "100%"}
TABLES = {
    "orders": {"primary_key": "id", "incremental": "id", **CHECKED},
    "visits": {"write_disposition": "append", "incremental": "id"},
}
MODEL = """
    from pydantic import BaseModel

    class Order(BaseModel):
        id: int
        cents: int
"""
ROWS = {
    "orders": [{"id": 1, "cents": 5}, {"id": 2, "cents": "n/a"}],
    "visits": [{"id": 1, "pages": [{"clicks": [1]}]}],
}


@contextmanager
def shop_on(kind, tmp_path, request, **sections):
    def made(entry):
        return Shop(tmp_path / "shop", entry, TABLES, {"sources/models.py": MODEL}, **sections)

    if kind in ("sqlite", "mariadb"):
        url = "sqlite:///shop.db" if kind == "sqlite" else request.getfixturevalue(kind).url
        yield made({"type": "sqlalchemy", "credentials": url})
    elif kind == "ducklake":
        yield made({"type": kind})
    else:
        with destination(kind, tmp_path) as entry:
            yield made(entry)


def script(shop, source, dataset="raw", **tables):
    """Another program's dlt pipeline. Returns the state that it found."""
    project = shop.api()
    with project.active():
        lake = backend(project.context, "lake").destination()
        new_machine = tempfile.mkdtemp(dir=shop.root.parent)
        pipeline = dlt.pipeline("theirs", new_machine, destination=lake, dataset_name=dataset)
        pipeline.sync_destination()
        found = pipeline.state.get("sources", {})
        resources = [dlt.resource(rows, name=table) for table, rows in tables.items()]
        for resource in resources:
            resource.apply_hints(incremental=dlt.sources.incremental("id"))
        if resources:
            pipeline.run(dlt.sources.DltSource(dlt.Schema(source), source, resources))
    return found


def held(shop, dataset="raw"):
    """Every name in the dataset."""
    project = shop.api()
    with project.active():
        lake = backend(project.context, "lake")
        with lake.reader(dataset) as reader:
            return lake.remover(dataset).names(reader)


KINDS = ["duckdb", "ducklake", "postgres", "sqlite", "mariadb", "filesystem", "delta", "iceberg"]


@pytest.mark.parametrize("kind", [*KINDS, "iceberg-rest"])
def test_another_pipeline_keeps_its_tables_rows_and_state(kind, tmp_path, request):
    raw = f"{request.getfixturevalue(kind).name}_raw" if kind == "mariadb" else "raw"
    pipelines = {"shop": {"source": "shop", "destination": "lake", "dataset_name": raw}}
    with shop_on(kind, tmp_path, request, pipelines=pipelines) as shop:
        shop.load(**ROWS)
        shop.api().dataset(raw).save("notes", [{"text": "hi"}])
        script(shop, "crm", raw, people=[{"id": 7}], visits=[{"id": 8, "pages": [{"clicks": [9]}]}])

        dropped = shop.ok("dataset", raw, "drop", "--yes", "--json").json
        assert dropped == {
            "dropped": raw,
            "tables": ["_rejected", "notes", "orders"],
            "shared": ["visits", "visits__pages", "visits__pages__clicks"],
            "kept": ["people"],
        }
        assert shop.select(
            "select id from people",
            "select id from visits",
            "select count(*) from visits__pages",
            "select value from visits__pages__clicks",
            "select distinct schema_name from _dlt_loads",
            "select distinct schema_name from _dlt_version",
            "select distinct pipeline_name from _dlt_pipeline_state",
            dataset=raw,
        ) == [[(7,)], [(8,)], [(1,)], [(9,)], [("crm",)], [("crm",)], [("theirs",)]]
        assert not {"_rejected", "notes", "orders"}.intersection(held(shop, raw))
        assert held(shop, f"{raw}_staging") == []
        assert "people" in script(shop, "crm", raw)["crm"]["resources"]

        shop.load("--accept-changes", **ROWS)
        both = "select id from orders", "select id from visits"
        assert shop.select(*both, dataset=raw) == [[(1,)], [(1,), (8,)]]


@pytest.mark.parametrize("kind", ["duckdb", "postgres"])
def test_tables_made_by_hand_stay_and_the_schema_goes_once_it_is_empty(kind, tmp_path):
    with marts(kind, tmp_path) as shop:
        shop.give(orders=[{"id": 1, "amount": 2}], scores=[{"id": 1}]).ok("run")
        shop.execute(
            "create table raw.users as select 1 as id; drop table raw.scores;"
            " create table raw.scores as select 5 as id; create table marts.goals as select 3 as n"
        )
        asked = shop.cli("dataset", "raw", "drop", input="n\n")
        assert asked.exit_code == 2
        assert "These go: orders" in asked.stderr
        assert "did not make them: scores, users\n" in asked.stderr
        assert shop.select("select id from orders") == [(1,)]

        if kind == "postgres":
            for made, name in [
                ("view public.report as select id from raw.orders", "public.report"),
                ("table public.typed (rows raw.orders[])", "typed"),
            ]:
                shop.execute(f"create {made}")
                refused = shop.cli("dataset", "raw", "drop", "--yes")
                assert refused.exit_code and name in refused.stderr
                assert shop.state()[0] == 2 and shop.select("select id from orders") == [(1,)]
                shop.execute(f"drop {made.split()[0]} {name}")

        shop.ok("dataset", "raw", "drop", "--yes")
        assert held(shop) == ["scores", "users"]
        assert shop.api().dataset("marts").drop().kept == ["goals"]
        # The name of a model that was dropped is free for others.
        shop.execute("create table marts.orders as select 4 as n")
        assert shop.api().dataset("marts").drop().tables == []
        assert shop.execute("select n from marts.orders, raw.scores where id = 5") == [(4,)]

        shop.execute("drop table raw.scores; drop table raw.users")
        shop.ok("dataset", "raw", "drop", "--yes")
        assert (
            shop.execute("select 1 from information_schema.schemata where schema_name = 'raw'")
            == []
        )


def test_a_folder_keeps_other_files_and_goes_once_it_is_empty(tmp_path, request):
    with shop_on("filesystem", tmp_path, request) as shop:
        shop.load(**ROWS)
        folder = Path(shop.api().dataset("raw").backend.location, "raw")
        (folder / "README.txt").write_text("mine", encoding="utf-8")
        assert shop.api().dataset("raw").drop().kept == ["README.txt"]
        assert [path.name for path in folder.iterdir()] == ["README.txt"]
        (folder / "README.txt").unlink()
        shop.load(**ROWS)
        assert shop.select("select id from visits") == [(1,)]
        shop.ok("dataset", "raw", "drop", "--yes")
        assert not folder.exists()


@pytest.mark.parametrize(
    ("kind", "client"), [("sqlite", SqlalchemyJobClient), ("delta", FilesystemClient)]
)
def test_a_load_that_stopped_half_way_goes(kind, client, tmp_path, request, monkeypatch):
    with shop_on(kind, tmp_path, request) as shop:
        shop.load(**ROWS)
        shop.give(**ROWS, returns=[{"id": 1}])
        monkeypatch.setattr(client, "complete_load", lambda *_: 1 / 0)
        assert shop.cli("pipeline", "shop", "run", "--full-refresh").exit_code == 1
        assert "returns" in held(shop)
        shop.ok("dataset", "raw", "drop", "--yes")
        assert held(shop) == []


def test_what_was_loaded_under_former_names_goes(tmp_path, request):
    with shop_on("duckdb", tmp_path, request) as shop:
        shop.load(**ROWS)
        manifest = shop.root / "dlt.yml"
        text = manifest.read_text(encoding="utf-8")
        renamed = text.replace("source: shop", "source: store").replace(
            "sources:\n  shop", "sources:\n  store"
        )
        shop.write("dlt.yml", renamed)
        shop.ok("run")
        shop.write("dlt.yml", renamed.replace("pipelines:\n  shop", "pipelines:\n  till"))
        # No run has seen this name yet, so only this machine can tell.
        assert shop.api().dataset("raw").drop(dry_run=True).kept == []
        shop.ok("pipeline", "till", "run", "--accept-changes")
        shutil.rmtree(shop.root / "_data/dev/pipelines")
        shop.ok("dataset", "raw", "drop", "--yes")
        assert held(shop) == []
        shop.ok("run")
        assert shop.select("select id from visits") == [(1,)]


def test_another_project_keeps_its_tables_though_the_two_share_a_history(tmp_path):
    with marts("delta", tmp_path) as shop:
        shop.orders(_1=2).ok("run")
        steps = {"pipelines": {"crm": {"source": "crm", "destination": "lake"}}}
        steps["pipelines"]["crm"]["dataset_name"] = "raw"
        other = Shop(
            tmp_path / "crm", shop.entry, sources={"crm": {"type": "shop.source"}}, **steps
        )
        other.give(people=[{"id": 7}]).ok("run")
        assert shop.api().dataset("raw").drop().kept == ["people"]
        assert "orders" in shop.api().dataset("marts").drop().tables
        assert not Path(shop.entry["bucket_url"], "marts").exists()
        assert other.select("select id from people") == [(7,)]


def test_on_trino_the_models_and_their_files_go(tmp_path):
    files = {"dbt_project.yml": "{name: t, profile: t}", "models/one.sql": TABLE + "select 1 as n"}
    with marts("trino", tmp_path, files=files) as shop:
        shop.orders(_1=2).ok("run")
        for dataset, table in [("marts", "one"), ("raw", "orders")]:
            dropped = shop.api().dataset(dataset).drop()
            assert (dropped.tables, dropped.kept) == ([table], [])
        project = shop.api()
        with project.active():
            lake = backend(project.context, "lake")
            assert lake.client("raw").catalog.list_namespaces() == []
            assert [held(shop), held(shop, "marts")] == [[], []]


def test_a_script_that_loads_under_the_projects_schema_stops_the_drop(tmp_path, request):
    with shop_on("duckdb", tmp_path, request) as shop:
        shop.load(**ROWS)
        script(shop, "shop", people=[{"id": 7}])
        refused = shop.cli("dataset", "raw", "drop", "--yes")
        assert refused.exit_code == 2 and "pipeline 'theirs'" in refused.stderr
        assert shop.select("select id from people", "select id from visits") == [[(7,)], [(1,)]]
