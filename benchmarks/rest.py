"""Extraction of 4 endpoints of 25 pages that take 50 ms each, beside plain dlt.

The ratio that counts is wall time from the first request to the last answer, as the server sees it.
"""

import json
import sys
import time
from pathlib import Path

import duckdb
from harness import PROJECT, REPOSITORY, measure, report, same_rows, scratch

sys.path.insert(0, str(REPOSITORY / "tests"))
from support.api import serve

ENDPOINTS, PAGES, PAGE_SIZE, DELAY = ["a", "b", "c", "d"], 25, 100, 0.05
PLAIN = """
import dlt
from dlt.sources.rest_api import rest_api_source
database = dlt.destinations.duckdb("out.duckdb")
dlt.pipeline("plain", destination=database, dataset_name="raw").run(rest_api_source({config}))
"""


def main() -> None:
    times: list[float] = []

    def page(request):
        times.append(time.perf_counter())
        time.sleep(DELAY)
        start = request.number("offset")
        rows = [
            {"id": n, "name": f"row {n}", "price": n / 4} for n in range(start, start + PAGE_SIZE)
        ]
        times.append(time.perf_counter())
        return {"data": rows, "total": PAGES * PAGE_SIZE}

    costs, results, seen = {}, {}, {}
    with serve(dict.fromkeys(ENDPOINTS, page)) as api, scratch() as name:
        client = {"base_url": api.url, "paginator": {"type": "offset", "limit": PAGE_SIZE}}
        config = {"client": client, "resources": ENDPOINTS}
        for contender, command in [
            ("dlt-manifest", [*PROJECT, "run"]),
            ("plain dlt", [sys.executable, "-c", PLAIN.format(config=config)]),
        ]:
            folder = Path(name) / contender
            folder.mkdir()
            manifest = {
                "project": {"local_dir": str(folder)},
                "sources": {"api": {"type": "rest_api", **config}},
                "destinations": {"out": {"type": "duckdb"}},
                "pipelines": {
                    "api": {"source": "api", "destination": "out", "dataset_name": "raw"}
                },
            }
            (folder / "dlt.yml").write_text(json.dumps(manifest), encoding="utf-8")
            times.clear()
            api.connections.clear()
            costs[contender] = measure(command, folder)
            seen[contender] = max(times) - min(times), len(api.connections)
            with duckdb.connect(folder / "out.duckdb") as database:
                results[contender] = [
                    database.sql(f"select id, name, price from raw.{table} order by id").fetchall()
                    for table in ENDPOINTS
                ]
    same_rows(results)
    report(f"REST, {len(ENDPOINTS)} endpoints × {PAGES} pages at 50 ms, the whole load", costs)
    for contender, (seconds, connections) in seen.items():
        ratio = seconds / seen["dlt-manifest"][0]
        print(
            f"  {contender}: extraction {seconds:.2f} s ({ratio:.2f} ×), {connections} connections"
        )


if __name__ == "__main__":
    main()
