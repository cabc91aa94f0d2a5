"""How the cost of a run grows with the number of tables. `--quick` takes a tenth of them."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from harness import PROJECT, QUICK, Cost, measure, report, same_rows, scratch

from project import Project

FEW, MANY = (20, 200) if QUICK else (200, 2000)
CREATE = "create table {0} (id integer primary key, u int); insert into {0} values (1, 1), (2, 2);"
CHANGE = "insert into {0} values (3, 3); delete from {0} where id = 1;"


def runs(folder: Path, destination: str, count: int) -> dict[str, Cost]:
    names = [f"t{number}" for number in range(count)]

    def run_after(script: str, tables: list[str]) -> Cost:
        with closing(sqlite3.connect(folder / "shop.db")) as database:
            database.executescript(f"begin; {''.join(map(script.format, tables))} commit")
        return measure([*PROJECT, "run"], folder)

    source = {"type": "sql_database", "credentials": "sqlite:///shop.db", "incremental": "u"}
    pipeline = {"source": "shop", "destination": destination, "dataset_name": "raw"}
    manifest = {"sources": {"shop": source}, "pipelines": {"shop": pipeline}}
    (folder / "dlt.yml").write_text(json.dumps(manifest), encoding="utf-8")
    costs = {
        "first load": run_after(CREATE, names),
        "nothing new": run_after("", []),
        "a tenth have changed": run_after(CHANGE, names[9::10]),
    }
    live = f"select id from {names[-1]} where _deleted_at is null order by id"
    copied = Project.load(folder).dataset("raw").query(live).fetchall()
    same_rows({"source": [(2,), (3,)], "copy": copied})
    return costs


def main() -> None:
    for destination in ("duckdb", "ducklake"):
        costs = {}
        for count in (FEW, MANY):
            with scratch() as folder:
                costs[f"{count:,} tables"] = runs(Path(folder), destination, count)
        for run in costs[f"{FEW:,} tables"]:
            sizes = {size: each[run] for size, each in costs.items()}
            report(f"{destination}, {run}. Aim: at most {MANY // FEW} times the CPU time", sizes)


if __name__ == "__main__":
    main()
