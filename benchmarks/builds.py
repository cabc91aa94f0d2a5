"""A whole dbt build: beside the last release's, and as a table that is only read grows.

RELEASED_SRC names a copy of that release's `src`. Without it, only today's code is measured.
"""

import json
import os
import sys
from pathlib import Path

from harness import PROJECT, QUICK, Cost, measure, middle, report, same_rows, scratch
from marts import CHAINS, ROWS, save_ours, write

from project import Project

RELEASED = os.environ.get("RELEASED_SRC")
VERSIONS = ({"the last release": {"PYTHONPATH": RELEASED}} if RELEASED else {}) | {"today": {}}
LARGE, ROUNDS = (1_000_000, 1) if QUICK else (10_000_000, 5)
SOURCE = """
import duckdb

def events(count: int):
    columns = "range as id, range % 97 as shop, range % 1000 as cents, md5(range::text) as code"
    yield from duckdb.sql(f"select {columns} from range({count})").to_arrow_reader(122_880)
"""
FEW = "{{ config(materialized='table') }} from {{ source('raw', 'events') }} where id < 10"
NOTE = "import project; project.Project.load().dataset('raw').save('notes', [{'n': 1}])"


def loaded(root: Path, destination: str, rows: int, env: dict[str, str]) -> Path:
    manifest = {
        "sources": {"shop": {"type": "shop.events", "count": rows}},
        "pipelines": {
            "shop": {"source": "shop", "destination": destination, "dataset_name": "raw"}
        },
        "transformations": {"marts": {"inputs": ["raw"], "output": "marts"}},
    }
    write(root / "dlt.yml", json.dumps(manifest))
    write(root / "sources/shop.py", SOURCE)
    write(root / "transformations/marts/dbt_project.yml", "{name: marts, profile: marts}")
    sources = "sources: [{name: raw, tables: [{name: events}]}]"
    write(root / "transformations/marts/models/sources.yml", sources)
    measure([*PROJECT, "run", "shop"], root, env)
    return root


def built(projects: dict[str, tuple[Path, dict[str, str]]], sql: str) -> dict[str, Cost]:
    """In turns, and each time after a write elsewhere, as a load would make one."""
    costs: dict[str, list[Cost]] = {name: [] for name in projects}
    for _ in range(ROUNDS + 1):
        for name, (root, env) in projects.items():
            measure([sys.executable, "-c", NOTE], root, env)
            costs[name].append(measure([*PROJECT, "run", "marts"], root, env))
    marts = {name: Project.load(root).dataset("marts") for name, (root, _) in projects.items()}
    same_rows({name: dataset.query(sql).fetchall() for name, dataset in marts.items()})
    return {name: middle(runs[1:]) for name, runs in costs.items()}


def whole(folder: Path, destination: str) -> None:
    projects = {}
    for name, env in VERSIONS.items():
        projects[name] = loaded(folder / name, destination, ROWS, env), env
        for n in range(CHAINS):
            save_ours(folder / name, n)
    costs = built(projects, "select * from mart_7 order by shop")
    report(f"{CHAINS * 3} models over {ROWS:,} rows, on {destination}. Aim: 1.15", costs)


def growing(folder: Path, destination: str) -> None:
    projects = {}
    for name, env in VERSIONS.items():
        for rows in (ROWS, LARGE):
            root = loaded(folder / f"{name} {rows}", destination, rows, env)
            write(root / "transformations/marts/models/few.sql", FEW)
            projects[f"{name}, {rows:,}"] = root, env
    costs = built(projects, "select id, code from few order by id")
    report(f"Ten rows of a table of so many, on {destination}", costs)


if __name__ == "__main__":
    for workload in (whole, growing):
        for kind in ("duckdb", "ducklake"):
            with scratch() as scratched:
                workload(Path(scratched), kind)
