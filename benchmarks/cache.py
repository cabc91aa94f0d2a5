"""A cache's time and memory as its table grows."""

from pathlib import Path

import duckdb
from harness import PROJECT, QUICK, measure, report, same_rows, scratch

MANIFEST = """
destinations: {store: {type: duckdb}, warehouse: {type: duckdb}}
datasets: {raw: {destination: store}, reports: {destination: warehouse}}
caches: {c: {inputs: [{dataset: raw}], outputs: [{dataset: reports, tables: {t: t}}]}}
"""
CHECKSUM = "select count(*), sum(hash(id, cents, code, note)) from {}.t"


def execute(root: Path, database: str, sql: str) -> object:
    with duckdb.connect(root / f"_data/dev/local/{database}.duckdb") as connection:
        return connection.execute(sql).fetchall()


for rows in (1_000_000,) if QUICK else (1_000_000, 10_000_000):
    with scratch() as folder:
        root = Path(folder)
        (root / "dlt.yml").write_text(MANIFEST, encoding="utf-8")
        (root / "_data/dev/local").mkdir(parents=True)
        columns = "range id, range % 1000 cents, md5(range::text) code, sha256(range::text) note"
        create = f"create schema raw; create table raw.t as select {columns} from range({rows})"
        execute(root, "store", create)
        populate = [*PROJECT, "cache", "c", "populate"]
        costs = {"populate": measure(populate, root), "unchanged": measure(populate, root)}
        execute(root, "store", f"update raw.t set cents = -1 where id % {rows // 1000} = 0")
        costs["1,000 rows updated"] = measure(populate, root)
        costs["flush"] = measure([*PROJECT, "cache", "c", "flush"], root)
        flushed = execute(root, "warehouse", CHECKSUM.format("reports"))
        same_rows({"input": execute(root, "store", CHECKSUM.format("raw")), "output": flushed})
        report(f"A cache of {rows:,} rows", costs)
