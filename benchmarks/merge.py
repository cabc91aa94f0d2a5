"""1,000 changed rows merged into a small table and a large one: only the database's share grows."""

import json
import shutil
import sys
from pathlib import Path

import duckdb
from harness import PROJECT, QUICK, measure, median, report, same_rows, scratch

SIZES = (100_000, 1_000_000 if QUICK else 10_000_000)
DATABASE = "_data/dev/local/db.duckdb"

MANIFEST = """
sources:
  feed: {type: feed.orders, tables: {orders: {primary_key: id, write_disposition: merge}}}
destinations: {db: {type: duckdb}}
pipelines: {shop: {source: feed, destination: db, dataset_name: raw}}
"""
SOURCE = """
import json

def orders():
    with open("rows.json", encoding="utf-8") as file:
        yield json.load(file)
"""
PLAIN = f"""
import dlt
from sources.feed import orders

database = dlt.destinations.duckdb("{DATABASE}")
pipeline = dlt.pipeline("plain", destination=database, dataset_name="raw")
pipeline.run(orders(), table_name="orders", write_disposition="merge", primary_key="id")
"""
ALONE = f"""
import duckdb

duckdb.connect("{DATABASE}").execute('''begin;
    delete from raw.orders where id in (select id from 'rows.json');
    insert into raw.orders by name select *, '1' _dlt_load_id, id::text _dlt_id from 'rows.json';
    commit''').close()
"""
CONTENDERS = {
    "project": [*PROJECT, "run"],
    "plain dlt": [sys.executable, "-c", PLAIN],
    "DuckDB alone": [sys.executable, "-c", ALONE],
}


def offer(folder: Path, ids: range, status: str) -> None:
    rows = [{"id": id_, "status": status, "cents": id_ % 1000} for id_ in ids]
    (folder / "rows.json").write_text(json.dumps(rows), encoding="utf-8")


def merge(folder: Path, size: int, command: list[str]) -> tuple:
    """A contender's first load makes its table; SQL then fills it."""
    (folder / "sources").mkdir(parents=True)
    (folder / "sources/feed.py").write_text(SOURCE, encoding="utf-8")
    (folder / "dlt.yml").write_text(MANIFEST, encoding="utf-8")
    (folder / DATABASE).parent.mkdir(parents=True)
    offer(folder, range(1), "open")
    measure(CONTENDERS["project"] if command[-1] == ALONE else command, folder)
    with duckdb.connect(folder / DATABASE) as database:
        database.execute(
            "insert into raw.orders by name select range id, 'open' status, range % 1000 cents,"
            f" '0' _dlt_load_id, range::text _dlt_id from range(1, {size})"
        )
    offer(folder, range(0, size, size // 1000), "paid")
    cost = median(lambda: measure(command, folder))
    with duckdb.connect(folder / DATABASE) as database:
        rows = database.sql(
            "select status, count(*), sum(id) from raw.orders group by 1 order by 1"
        )
        found = rows.fetchall()
    shutil.rmtree(folder)
    return cost, found


with scratch() as root:
    for size in SIZES:
        results = {name: merge(Path(root, "shop"), size, run) for name, run in CONTENDERS.items()}
        same_rows({name: rows for name, (_, rows) in results.items()})
        costs = {name: cost for name, (cost, _) in results.items()}
        report(f"1,000 changed rows merged into {size:,}", costs)
        print(f"  our own share: {costs['project'].cpu - costs['DuckDB alone'].cpu:.2f} CPU s")
