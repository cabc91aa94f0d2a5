"""A PostgreSQL table of a million rows, beside plain dlt. Needs `.ci/servers start postgres`.

The server's own CPU time is left out for every contender.
"""

import json
import sys
from pathlib import Path

import duckdb
from harness import PROJECT, QUICK, REPOSITORY, measure, report, same_rows, scratch

sys.path.insert(0, str(REPOSITORY / "tests"))
from support.servers import new_database

ROWS = 100_000 if QUICK else 1_000_000
TABLE = f"""
create table orders as select
    n::bigint as id, n % 5000 as customer_id, 'user' || n || '@example.com' as email,
    (array['new', 'paid', 'sent'])[n % 3 + 1] as status, md5(n::text) as note,
    (n % 100000 / 100.0)::numeric(12, 2) as amount, n / 7.0::float8 as weight,
    n % 2 = 0 as is_gift, date '2024-01-01' + n % 365 as day,
    timestamptz '2024-01-01 00:00Z' + n * interval '1 s' as updated
from generate_series(1, {ROWS}) n;
alter table orders add primary key (id)
"""
CHECKSUM = """select count(*), sum(hash(id::bigint, customer_id::bigint, email, status, note,
    amount::text, weight, is_gift, day, updated)) from raw.orders"""
PLAIN = """
import dlt
from dlt.sources.sql_database import sql_database
database = dlt.destinations.duckdb("out.duckdb")
dlt.pipeline("plain", destination=database, dataset_name="raw").run(sql_database({url!r}))
"""
ALONE = """
import duckdb
duckdb.connect("out.duckdb").execute('''attach '{url}' as pg (type postgres, read_only);
    create schema raw; create table raw.orders as from pg.orders''')
"""


def manifest(url: str, folder: Path, destination: str) -> str:
    return json.dumps(
        {
            "project": {"local_dir": str(folder)},
            "sources": {"shop": {"type": "sql_database", "credentials": url}},
            "destinations": {"out": {"type": destination}},
            "pipelines": {"shop": {"source": "shop", "destination": "out", "dataset_name": "raw"}},
        }
    )


def checksum(folder: Path, destination: str) -> object:
    if destination == "ducklake":
        from project import Project

        return Project.load(folder).dataset("raw").query(CHECKSUM.replace("raw.", "")).fetchall()
    with duckdb.connect(folder / "out.duckdb") as database:
        return database.sql(CHECKSUM).fetchall()


def main() -> None:
    costs, results = {}, {}
    with new_database() as database, scratch() as name:
        database.execute(TABLE)
        with_driver = database.url.replace("postgresql:", "postgresql+psycopg2:")
        for contender, command, destination in [
            ("dlt-manifest", [*PROJECT, "run"], "duckdb"),
            ("dlt-manifest, DuckLake", [*PROJECT, "run"], "ducklake"),
            ("DuckDB alone", [sys.executable, "-c", ALONE.format(url=database.url)], "duckdb"),
            ("plain dlt", [sys.executable, "-c", PLAIN.format(url=with_driver)], "duckdb"),
        ]:
            folder = Path(name) / contender
            folder.mkdir()
            text = manifest(database.url, folder, destination)
            (folder / "dlt.yml").write_text(text, encoding="utf-8")
            costs[contender] = measure(command, folder)
            results[contender] = checksum(folder, destination)
    same_rows(results)
    report(f"PostgreSQL, {ROWS:,} rows × 10 columns", costs)


if __name__ == "__main__":
    main()
