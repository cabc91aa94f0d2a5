"""What it costs to build in a copy of a large DuckDB file: one small model, beside `in_place`."""

import json
from pathlib import Path

import duckdb
from harness import PROJECT, QUICK, measure, report, same_rows, scratch
from marts import write

GIGABYTES = 0.5 if QUICK else 5
# Hashes do not compress, so the file grows by 8 bytes a row.
BALLAST = f"create table ballast as select hash(range) as n from range({int(GIGABYTES * 1e9 / 8)})"


def main(root: Path) -> None:
    file = root / "large.duckdb"
    with duckdb.connect(file) as connection:
        connection.execute(f"set force_compression = 'uncompressed'; {BALLAST}")
    write(root / "transformations/marts/dbt_project.yml", "{name: marts, profile: marts}")

    def prepare(in_place: bool, n: int) -> None:
        manifest = {
            "destinations": {"store": {"type": "duckdb", "credentials": str(file)}},
            "datasets": {"marts": {"destination": "store"}},
            "transformations": {"marts": {"in_place": in_place}},
        }
        write(root / "dlt.yml", json.dumps(manifest))
        model = f"{{{{ config(materialized='table') }}}} select {n} as n"
        write(root / "transformations/marts/models/one.sql", model)

    prepare(True, 0)
    measure([*PROJECT, "run"], root)  # dbt parses its own macros once.
    costs = {}
    for n, name in enumerate(["run, in place", "run, in a copy", "preview"], 1):
        prepare(n == 1, n)
        costs[name] = measure([*PROJECT, name.partition(",")[0]], root)
    costs["publish"] = measure([*PROJECT, "publish"], root)
    with duckdb.connect(file) as connection:
        same_rows({"built": connection.execute("from marts.one").fetchall(), "written": [(3,)]})
    report(f"One small model in a DuckDB file of {file.stat().st_size / 1e9:.1f} GB", costs)


if __name__ == "__main__":
    with scratch() as folder:
        main(Path(folder))
