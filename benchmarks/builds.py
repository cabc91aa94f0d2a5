"""A whole build beside plain dbt's, and what it costs to build out of sight.

Needs `.ci/servers start postgres`. The server's own CPU time is left out on both sides.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import PROJECT, QUICK, REPOSITORY, Cost, measure, middle, report, same_rows, scratch
from marts import CHAINS, ROWS, save_ours, write

from project import Project

sys.path.insert(0, str(REPOSITORY / "tests"))
from support.plain_dbt import lake_in, output_on
from support.servers import new_database

LARGE, ROUNDS = (1_000_000, 1) if QUICK else (10_000_000, 5)
SOURCE = """
import duckdb

def events(count: int):
    columns = "range as id, range % 97 as shop, range % 1000 as cents, md5(range::text) as code"
    yield from duckdb.sql(f"select {columns} from range({count})").to_arrow_reader(122_880)
"""
FEW = "{{ config(materialized='table') }} from {{ source('raw', 'events') }} where id < 10"
NOTE = "import project; project.Project.load().dataset('raw').save('notes', [{'n': 1}])"
OURS = [*PROJECT, "run", "marts"]
DBT = [Path(sys.executable).with_name("dbt"), "build", "--project-dir", "transformations/marts"]


@contextmanager
def loaded(kind: str, rows: int) -> Iterator[Path]:
    """A project with no model yet, which has a profile for plain dbt too."""
    with ExitStack() as stack:
        root = Path(stack.enter_context(scratch()))
        if kind == "postgres":
            entry = {"type": kind, "credentials": stack.enter_context(new_database()).url}
        elif kind == "duckdb":
            entry = {"type": kind, "credentials": str(root / "store.duckdb")}
        else:
            entry = lake_in(root)
        manifest = {
            "sources": {"shop": {"type": "shop.events", "count": rows}},
            "destinations": {"out": entry},
            "pipelines": {"shop": {"source": "shop", "destination": "out", "dataset_name": "raw"}},
            "transformations": {"marts": {"inputs": ["raw"], "output": "marts"}},
        }
        profiles = {"marts": {"target": "dev", "outputs": {"dev": output_on(entry, "marts")}}}
        write(root / "dlt.yml", json.dumps(manifest))
        write(root / "profiles.yml", json.dumps(profiles))
        write(root / "sources/shop.py", SOURCE)
        write(root / "transformations/marts/dbt_project.yml", "{name: marts, profile: marts}")
        sources = "sources: [{name: raw, tables: [{name: events}]}]"
        write(root / "transformations/marts/models/sources.yml", sources)
        measure([*PROJECT, "run", "shop"], root)
        yield root


def built(contenders: Mapping[str, tuple[Path, list[object]]], sql: str) -> dict[str, Cost]:
    """In turns, and each time after a write elsewhere, as a load would make one."""
    costs: dict[str, list[Cost]] = {name: [] for name in contenders}
    for _ in range(ROUNDS + 1):
        for name, (root, command) in contenders.items():
            measure([sys.executable, "-c", NOTE], root)
            costs[name].append(measure(command, root))
    marts = {name: Project.load(root).dataset("marts") for name, (root, _) in contenders.items()}
    same_rows({name: dataset.query(sql).fetchall() for name, dataset in marts.items()})
    return {name: middle(runs[1:]) for name, runs in costs.items()}


def whole(kind: str) -> None:
    with loaded(kind, ROWS) as theirs, loaded(kind, ROWS) as ours:
        for n in range(CHAINS):
            save_ours(theirs, n)
            save_ours(ours, n)
        contenders = {"dbt build": (theirs, DBT), "project run": (ours, OURS)}
        if kind == "postgres":  # Where a hidden build has one thread.
            threads = os.cpu_count()
            contenders[f"dbt build, {threads} threads"] = theirs, [*DBT, "--threads", threads]
        costs = built(contenders, "select * from mart_7 order by shop")
    report(f"{CHAINS * 3} models over {ROWS:,} rows, on {kind}. Aim: 1.15", costs)


def growing(kind: str) -> None:
    with ExitStack() as stack:
        contenders = {}
        for rows in (ROWS, LARGE):
            root = stack.enter_context(loaded(kind, rows))
            write(root / "transformations/marts/models/few.sql", FEW)
            contenders[f"project run, {rows:,}"] = root, OURS
        costs = built(contenders, "select id, code from few order by id")
    report(f"Ten rows of a table of so many, on {kind}", costs)


if __name__ == "__main__":
    for kind in ("duckdb", "ducklake", "postgres"):
        whole(kind)
    for kind in ("duckdb", "ducklake"):
        growing(kind)
