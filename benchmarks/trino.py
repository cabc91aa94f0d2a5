"""The news project on ten million articles: a Trino cluster beside DuckDB.

Needs `.ci/servers start trino`. The times are those of the `project` process alone, so for Trino
only the wall time counts the cluster's work.
"""

import shutil
import sys
import time
from pathlib import Path

import pytest
import yaml
from harness import PROJECT, QUICK, REPOSITORY, measure, report, same_rows, scratch

from project import Project

sys.path[0] = str(REPOSITORY / "tests")  # This file's own name would hide the Trino client.
from support.backends import destination  # noqa: E402

ROWS = 100_000 if QUICK else 10_000_000
ARTICLES = f'''
import dlt
import duckdb

@dlt.resource(write_disposition="append")
def articles():
    yield from duckdb.sql("""
        select
            'https://example.com/' || n as url,
            ['Rain, officials said', 'AI reads letters', 'A faster ETL', 'Cloud earnings',
                'Ransomware in a lakehouse'][n % 5 + 1] || ' ' || n as title,
            case when n % 3 = 0 then 'About a data pipeline' end as description,
            'Text' as content,
            'Desk ' || n % 100 as author,
            'outlet-' || n % 47 as source__id,
            'Outlet ' || n % 47 as source__name,
            'https://example.com/image' as url_to_image,
            to_timestamp(1735689600 + n * 3) as published_at
        from range({ROWS}) as numbers(n)
    """).to_arrow_reader(122_880)
'''
MART = """
    select article_date, source_name, total_articles, data_engineering_articles
    from mart_newsapi__articles order by 1, 2
"""
WORK = """
    select node_id, count(*), sum(physical_input_bytes), sum(split_cpu_time_ms)
    from system.runtime.tasks
    where created > from_unixtime({}) group by 1 order by 1
"""


def news_project(root: Path, cluster: dict) -> Path:
    shutil.copytree(REPOSITORY / "transformations", root / "transformations")
    (root / "sources").mkdir()
    (root / "sources" / "generated.py").write_text(ARTICLES, encoding="utf-8")
    manifest = yaml.safe_load((REPOSITORY / "dlt.yml").read_text(encoding="utf-8"))
    manifest["sources"] = {"newsapi": {"type": "generated.articles"}}
    manifest["profiles"] = {"cluster": {"destinations": {"lake": cluster}}}
    (root / "dlt.yml").write_text(yaml.safe_dump(manifest), encoding="utf-8")
    return root


def rows(root: Path, profile: str, sql: str) -> list[tuple]:
    with Project.load(root, profile).dataset("news").reader() as reader:
        return [tuple(row.values()) for row in reader.query(sql).read_all().to_pylist()]


def main() -> None:
    profiles = {"DuckLake and DuckDB": "dev", "Iceberg on S3 and Trino": "cluster"}
    with scratch() as folder, destination("trino", Path(folder)) as cluster:
        root, started = news_project(Path(folder), cluster), time.time()
        for step in ("pipeline newsapi run", "transformation news run"):
            costs = {
                name: measure([*PROJECT, *step.split(), "--profile", profile], root)
                for name, profile in profiles.items()
            }
            report(f"{step}, {ROWS:,} articles", costs)
        nodes = rows(root, "cluster", WORK.format(started))
        marts = {name: rows(root, profile, MART) for name, profile in profiles.items()}
    same_rows(marts)
    mart = marts["DuckLake and DuckDB"]
    same_rows({"loaded": ROWS, "counted": sum(row[2] for row in mart)})
    print(f"\nThe marts are equal: {len(mart):,} rows.")
    for node, tasks, read, cpu in nodes:
        print(f"  {node:12}{tasks:6} tasks{read / 2**20:9.0f} MB read{cpu / 1000:9.1f} s CPU")
    if sum(1 for _, _, read, _ in nodes if read) < 2:
        raise SystemExit("Only one node read any data.")


if __name__ == "__main__":
    try:
        main()
    except pytest.skip.Exception as reason:
        print(f"\nTrino is left out: it {reason}")
