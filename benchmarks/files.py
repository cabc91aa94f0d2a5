"""CSV files into DuckDB: a large one beside its peers, many small ones, and a very wide one."""

import shutil
import sys
from pathlib import Path

import duckdb
import orders
from harness import PROJECT, QUICK, Cost, measure, middle, report, same_rows, scratch

from project import Project

# The peers drop the zeros of `zip` and make `amount` a float, so those are compared loosely.
CHECKSUM = """
select count(*), sum(hash(order_id::bigint, zip::int, customer, country, amount::decimal(9, 2),
    quantity::bigint, ordered_on::date, epoch(updated_at::timestamp), paid::bool, note))
from {}
"""
MANIFEST = """
sources:
  shop: {{type: files, path: '{inbox}', tables: {{orders: {{glob: '*'}}}}}}
pipelines:
  shop: {{source: shop, destination: {destination}, dataset_name: raw}}
"""
PLAIN_DLT = """
import sys, dlt
from dlt.sources.filesystem import filesystem, read_csv

orders = filesystem(sys.argv[1], file_glob="*.csv") | read_csv()
destination = dlt.destinations.duckdb("out.duckdb")
dlt.pipeline("shop", destination=destination, dataset_name="raw").run(orders.with_name("orders"))
"""
DUCKDB = """
import sys, duckdb

database = duckdb.connect("out.duckdb")
database.sql(f"create schema raw; create table raw.orders as from '{sys.argv[1]}'")
"""


def checksum(folder: Path) -> object:
    if (folder / "dlt.yml").exists():
        return Project.load(folder).dataset("raw").query(CHECKSUM.format("orders")).fetchall()
    with duckdb.connect(folder / "out.duckdb") as database:
        database.sql("set timezone = 'UTC'")
        return database.sql(CHECKSUM.format("raw.orders")).fetchall()


def compare(title: str, inbox: Path, contenders: list[str], times: int) -> None:
    file = min(inbox.iterdir())
    commands = {
        "project": [*PROJECT, "run"],
        "project, DuckLake": [*PROJECT, "run"],
        "DuckDB alone": [sys.executable, "-c", DUCKDB, file],
        "plain dlt": [sys.executable, "-c", PLAIN_DLT, inbox],
    }
    results = {}

    def run(name: str) -> Cost:
        with scratch() as folder:
            if name.startswith("project"):
                destination = "ducklake" if "Lake" in name else "duckdb"
                manifest = MANIFEST.format(inbox=inbox, destination=destination)
                Path(folder, "dlt.yml").write_text(manifest, encoding="utf-8")
            cost = measure(commands[name], Path(folder))
            results[name] = results.get(name) or checksum(Path(folder))
            return cost

    # In turns, so that a busy spell of the machine falls on all of them.
    rounds = [{name: run(name) for name in contenders} for _ in range(times)]
    costs = {name: middle([each[name] for each in rounds]) for name in contenders}
    same_rows(results)
    report(title, costs)


def one_file(inbox: Path, rows: int) -> None:
    empty(inbox)
    orders.write("csv", rows, str(inbox / "orders.csv"))
    contenders = ["project", "project, DuckLake", "DuckDB alone", "plain dlt"]
    compare(f"CSV, {rows:,} rows × 10", inbox, contenders, 3)


def small_files(inbox: Path, count: int) -> Cost:
    empty(inbox)
    orders.write("csv", count * 10, str(inbox.parent / "all.csv"))
    header, *lines = (inbox.parent / "all.csv").read_bytes().splitlines(keepends=True)
    for n in range(count):
        (inbox / f"orders_{n}.csv").write_bytes(b"".join([header, *lines[n * 10 : n * 10 + 10]]))
    with scratch() as folder:
        manifest = MANIFEST.format(inbox=inbox, destination="duckdb")
        Path(folder, "dlt.yml").write_text(manifest, encoding="utf-8")
        cost = measure([*PROJECT, "run"], Path(folder))
        expected = duckdb.sql(CHECKSUM.format(f"'{inbox.parent / 'all.csv'}'")).fetchall()
        same_rows({"project": checksum(Path(folder)), "the files": expected})
    return cost


def wide_file(inbox: Path, columns: int, destination: str) -> Cost:
    empty(inbox)
    spellings = ["{}", "text {}", "{}.5", "2024-01-1{}"]
    lines = [",".join(f"c{n}" for n in range(columns))]
    lines += [",".join(spellings[n % 4].format(row) for n in range(columns)) for row in range(5)]
    (inbox / "orders.csv").write_text("\n".join(lines), encoding="utf-8")
    with scratch() as folder:
        manifest = MANIFEST.format(inbox=inbox, destination=destination)
        Path(folder, "dlt.yml").write_text(manifest, encoding="utf-8")
        cost = measure([*PROJECT, "run"], Path(folder))
        stored = Project.load(folder).dataset("raw").query(f"select c{columns - 1} from orders")
        last = [spellings[(columns - 1) % 4].format(row) for row in range(5)]
        same_rows({"project": sorted(str(cell) for (cell,) in stored.fetchall()), "the file": last})
    return cost


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def main() -> None:
    with scratch() as folder:
        inbox = Path(folder, "inbox")
        one_file(inbox, 100_000)
        for destination in "duckdb", "ducklake":
            costs = {f"{n:,} columns": wide_file(inbox, n, destination) for n in (10, 4990)}
            report(f"CSV, 5 rows, into {destination} (aim: under 600 MB)", costs)
        if not QUICK:
            costs = {f"{count:,} files": small_files(inbox, count) for count in (1000, 10_000)}
            report("small CSV files, 10 rows each", costs)


if __name__ == "__main__":
    main()
