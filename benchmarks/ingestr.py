"""Loads into DuckDB beside ingestr 1.1.22. Needs `.ci/servers start postgres`.

INGESTR names ingestr's program; without it, only our side is measured. Give it its DuckDB driver
through ADBC_DRIVER_PATH, or it tries a download, and run this and the server where there is no
network but loopback. `--quick` takes a tenth of the rows. The server's CPU time is left out.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import duckdb
import orders
from files import CHECKSUM
from harness import Cost, measure, report, same_rows, scratch
from mirror import MILLION, SUMS, copied, new_database, project

INGESTR = os.environ.get("INGESTR")
ROWS = 5 * MILLION


def ingestr(folder: Path, source: str, table: str) -> Callable[[], Cost]:
    command = [INGESTR, "ingest", "--yes", "--progress", "log"]
    command += ["--source-uri", source, "--source-table", table]
    command += ["--dest-uri", f"duckdb:///{folder / 'peer.duckdb'}", "--dest-table", "main.orders"]
    return lambda: measure(command, folder, {"INGESTR_DISABLE_TELEMETRY": "true"})


def ingested(folder: Path, sql: str) -> object:
    with duckdb.connect(folder / "peer.duckdb") as peer:
        return peer.execute(f"set timezone = 'UTC'; {sql}").fetchall()


def first_load(title: str, folder: Path, ours: Callable[[], Cost], *source: str) -> None:
    checksum = CHECKSUM.format("orders")
    costs = {"dlt-manifest": ours()}
    written = duckdb.sql(CHECKSUM.format(f"({orders.select(ROWS)})")).fetchall()
    results = {"source": written, "copy": copied(folder, checksum)}
    if INGESTR:
        costs["ingestr"] = ingestr(folder, *source)()
        results["ingestr"] = ingested(folder, checksum)
    same_rows(results)
    report(title, costs)


def csv(folder: Path) -> None:
    file = folder / "orders.csv"
    orders.write("csv", ROWS, str(file))
    ours = project(folder, "duckdb", type="files", path=str(file))
    title = f"CSV, {ROWS:,} rows × 10 columns. Aim: twice as fast as ingestr"
    first_load(title, folder, ours, f"csv://{file}", "orders")


def postgres(folder: Path) -> None:
    with new_database() as database:
        orders.write("postgres", ROWS, database.url)
        database.execute("vacuum orders")  # Or the first to read the rows would pay for that.
        ours = project(folder, "duckdb", credentials=database.url)
        title = f"PostgreSQL, {ROWS:,} rows × 10 columns. Aim: faster than ingestr"
        first_load(title, folder, ours, f"{database.url}?sslmode=disable", "public.orders")


def log(folder: Path) -> None:
    changes = MILLION // 10
    with new_database() as database:
        orders.write("postgres", MILLION, database.url)
        database.execute("alter table orders add primary key (order_id)")
        runs = {"dlt-manifest": project(folder, "duckdb", credentials=database.url, changes="log")}
        if INGESTR:
            source = database.url.replace("postgresql:", "postgres+cdc:") + "?sslmode=disable"
            runs["ingestr"] = ingestr(folder, source, "public.orders")
        for run in runs.values():
            run()
        database.execute(f"""
            update orders set quantity = 99 where order_id < {changes * 5 // 10};
            insert into orders select order_id + {MILLION}, zip, customer, country, amount,
                quantity, ordered_on, updated_at, paid, note
                from orders where order_id < {changes * 4 // 10};
            delete from orders where order_id between {changes + 1} and {changes + changes // 10}
        """)
        costs = {name: run() for name, run in runs.items()}
        results = {"source": database.execute(SUMS), "copy": copied(folder)}
        if INGESTR:
            results["ingestr"] = ingested(folder, f"{SUMS} where not _cdc_deleted")
    same_rows(results)
    report(f"{changes:,} changes from the log. Aim: no more CPU time than ingestr", costs)


def main() -> None:
    words = [word for word in sys.argv[1:] if not word.startswith("-")]
    for workload in (csv, postgres, log):
        if not words or workload.__name__ in words:
            with scratch() as name:
                workload(Path(name))


if __name__ == "__main__":
    main()
