"""A load and its build beside a dlt script and `dbt build`: from nothing, and with nothing new."""

import json
import shutil
import sys
from pathlib import Path

import duckdb
from harness import PROJECT, REPOSITORY, Cost, measure, median, report, same_rows, scratch

ROWS, MODELS = 100_000, 24
DBT = [str(Path(sys.executable).with_name("dbt")), "build"]

EVENTS = f"""
import dlt, duckdb

@dlt.resource
def events(cursor=dlt.sources.incremental("id", initial_value=-1)):
    columns = "range as id, range % 97 as shop, range % 1000 as cents, md5(range::text) as code"
    if cursor.last_value + 1 < {ROWS}:
        yield duckdb.sql(f"select {{columns}} from range({ROWS})").to_arrow_table()
"""
MANIFEST = """
sources: {events: {type: events.events}}
pipelines: {events: {source: events, destination: duckdb, dataset_name: raw}}
transformations: {marts: {inputs: [raw]}}
"""
LOAD_EVENTS = """
import dlt
from sources.events import events
file = dlt.destinations.duckdb("bare.duckdb")
dlt.pipeline("bare", destination=file, dataset_name="raw").run(events)
"""
LOAD_NEWS = """
import json, pathlib, dlt
from dlt.destinations.impl.ducklake.configuration import DuckLakeCredentials
from sources.newsapi import Article

@dlt.resource(write_disposition="merge", primary_key="url")
def articles():
    sample = json.loads(pathlib.Path("sources/newsapi_sample.json").read_bytes())
    for row in reversed(sample["articles"]):
        try:
            yield Article(**row).model_dump()
        except ValueError:
            pass

here = pathlib.Path.cwd()
lake = DuckLakeCredentials("lake", catalog=f"sqlite:///{here}/bare.sqlite", storage=f"{here}/files")
destination = dlt.destinations.ducklake(lake)
dlt.pipeline("bare", destination=destination, dataset_name="newsapi_raw").run(articles)
"""


def write(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def bare_dbt(root: Path, name: str, source: str, output: dict[str, object]) -> list[str]:
    profile = {name: {"target": "dev", "outputs": {"dev": {"type": "duckdb", **output}}}}
    write(root, {"profiles.yml": json.dumps(profile)})
    folders = ["--project-dir", f"transformations/{name}", "--profiles-dir", "."]
    return [*DBT, *folders, "--vars", json.dumps({"source_dataset_name": source})]


def in_turn(root: Path, *commands: list[str]) -> Cost:
    costs = [measure(command, root) for command in commands]
    wall, cpu = sum(cost.wall for cost in costs), sum(cost.cpu for cost in costs)
    return Cost(wall, cpu, max(cost.megabytes for cost in costs))


def our_rows(root: Path, dataset: str, sql: str) -> object:
    from project import Project

    return Project.load(root).dataset(dataset).query(sql).fetchall()


def many_models(root: Path) -> None:
    """Eight chains of a view, a table and an aggregate."""
    folder = "transformations/marts"
    sources = "sources: [{name: raw, schema: raw, tables: [{name: events}]}]"
    files = {"dlt.yml": MANIFEST, "sources/events.py": EVENTS, "load.py": LOAD_EVENTS}
    files[f"{folder}/dbt_project.yml"] = "name: marts\nprofile: marts"
    files[f"{folder}/models/sources.yml"] = sources
    for n in range(MODELS // 3):
        table = "{{ config(materialized='table') }} select"
        models = {
            f"stg_{n}": "select id, shop, cents, code from {{ source('raw', 'events') }}",
            f"int_{n}": f"{table} *, cents * {n} as due from {{{{ ref('stg_{n}') }}}}",
            f"mart_{n}": f"{table} shop, sum(due) as due from {{{{ ref('int_{n}') }}}} group by 1",
        }
        files |= {f"{folder}/models/{name}.sql": sql for name, sql in models.items()}
    write(root, files)
    load = [sys.executable, "load.py"]
    dbt = bare_dbt(root, "marts", "raw", {"path": "bare.duckdb", "schema": "marts"})
    in_turn(root, load, dbt, [*PROJECT, "run"])

    costs = {
        "project run --if-changed": median(
            lambda: in_turn(root, [*PROJECT, "run", "--if-changed"])
        ),
        "dlt script + dbt build": median(lambda: in_turn(root, load, dbt)),
    }
    report(f"{MODELS} models over {ROWS:,} rows, with nothing new", costs)
    sql = "select * from marts.mart_7 order by shop"
    with duckdb.connect(root / "bare.duckdb") as connection:
        same_rows({"ours": our_rows(root, "marts", sql), "bare": connection.sql(sql).fetchall()})


def news(root: Path) -> None:
    for name in ("sources", "transformations"):
        shutil.copytree(REPOSITORY / name, root / name)
    shutil.copy(REPOSITORY / "dlt.yml", root)
    write(root, {"load.py": LOAD_NEWS})
    lake = f"ducklake:sqlite:{root}/bare.sqlite"
    output = {"database": "lake", "schema": "news", "attach": [{"path": lake, "alias": "lake"}]}
    bare = [sys.executable, "load.py"], bare_dbt(root, "news", "newsapi_raw", output)

    def from_nothing(*commands: list[str]) -> Cost:
        for name in ("_data", "dlt", "files", "transformations/news/target"):
            shutil.rmtree(root / name, ignore_errors=True)
        for path in root.glob("bare.sqlite*"):
            path.unlink()
        return in_turn(root, *commands)

    sql = "select article_date, source_name, total_articles from news.mart_newsapi__articles"
    ours = median(lambda: from_nothing([*PROJECT, "run"]))
    rows = our_rows(root, "news", f"{sql} order by all")
    theirs = median(lambda: from_nothing(*bare))
    with duckdb.connect() as connection:
        connection.execute(f"attach '{lake}' as lake; use lake")
        same_rows({"ours": rows, "bare": connection.sql(f"{sql} order by all").fetchall()})
    report("The news project, from nothing", {"dlt script + dbt build": theirs, "project": ours})


if __name__ == "__main__":
    for workload in (many_models, news):
        with scratch() as folder:
            workload(Path(folder))
