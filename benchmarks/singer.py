"""A Singer tap into DuckDB, beside Meltano 4.4 with target-duckdb 0.8.

MELTANO and TARGET_DUCKDB name their programs; without them, only our side is measured. Run it where
there is no network but loopback. The tap prints messages that were written beforehand, and its
own CPU time is taken off both sides. `--quick` takes a tenth of the rows.
"""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import duckdb
import orders
from files import CHECKSUM
from harness import QUICK, Cost, measure, report, same_rows, scratch
from mirror import copied, project

MELTANO, TARGET = os.environ.get("MELTANO"), os.environ.get("TARGET_DUCKDB")
ROWS = 30_000 if QUICK else 300_000
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
PROPERTIES = {
    **dict.fromkeys(["order_id", "quantity"], WHOLE),
    **dict.fromkeys(["zip", "customer", "country", "note"], TEXT),
    "amount": {"type": "number"},
    "ordered_on": TEXT | {"format": "date"},
    "updated_at": TEXT | {"format": "date-time"},
    "paid": {"type": "boolean"},
}
STREAM = {"stream": "orders", "key_properties": ["order_id"]}
STREAM |= {"schema": {"type": "object", "properties": PROPERTIES}}
TAP = """#!/bin/sh
cd "$(dirname "$0")"
case "$*" in *--discover*) cat catalog.json ;; *) cat first.jsonl rows.jsonl last.jsonl ;; esac
"""


def write_tap(folder: Path, rows: int) -> Path:
    metadata = [{"breadcrumb": [], "metadata": {"replication-key": "updated_at"}}]
    for name, content in {
        "catalog.json": {"streams": [STREAM | {"tap_stream_id": "orders", "metadata": metadata}]},
        "first.jsonl": STREAM | {"type": "SCHEMA"},
        "last.jsonl": {"type": "STATE", "value": {"bookmarks": {"orders": {"rows": rows}}}},
    }.items():
        (folder / name).write_text(json.dumps(content) + "\n", encoding="utf-8")
    made = "select * replace (strftime(updated_at, '%Y-%m-%dT%H:%M:%SZ') as updated_at)"
    duckdb.execute(f"""
        copy (select 'RECORD' as type, 'orders' as stream, o as record
            from ({made} from ({orders.select(rows)})) as o) to '{folder / "rows.jsonl"}'
    """)
    (tap := folder / "tap").write_text(TAP, encoding="utf-8")
    tap.chmod(0o755)
    return tap


def meltano(folder: Path, tap: Path) -> Callable[[], Cost]:
    abilities = ["discover", "catalog", "state"]
    place = {"path": str(folder / "peer.duckdb"), "default_target_schema": "raw"}
    extractor = {"name": "tap", "namespace": "tap", "executable": str(tap)}
    loader = {"name": "target", "namespace": "target", "executable": TARGET, "config": place}
    settings = {
        "send_anonymous_usage_stats": False,
        "auto_install": False,
        "default_environment": "dev",
        "environments": [{"name": "dev"}],
        "plugins": {"extractors": [extractor | {"capabilities": abilities}], "loaders": [loader]},
    }
    (folder / "meltano.yml").write_text(json.dumps(settings), encoding="utf-8")
    quiet = {
        "MELTANO_SEND_ANONYMOUS_USAGE_STATS": "false",
        "MELTANO_CLI_DISABLE_VERSION_CHECK": "1",
    }
    return lambda: measure([MELTANO, "run", "tap", "target"], folder, quiet)


def main() -> None:
    with scratch() as name:
        folder = Path(name)
        tap = write_tap(folder, 1)
        runs = {"dlt-manifest": project(folder, "duckdb", type="singer", command=[str(tap)])}
        if MELTANO and TARGET:
            runs["Meltano"] = meltano(folder, tap)
        for run in runs.values():
            run()  # One row, so that neither side pays for setting itself up.
        write_tap(folder, ROWS)
        drain = f"import subprocess as s; s.run([{str(tap)!r}], stdout=s.DEVNULL)"
        own = measure([sys.executable, "-S", "-c", drain], folder).cpu
        costs = {name: run() for name, run in runs.items()}
        written = duckdb.sql(CHECKSUM.format(f"({orders.select(ROWS)})")).fetchall()
        same_rows({"source": written, "copy": copied(folder, CHECKSUM.format("orders"))})
        if "Meltano" in runs:
            # target-duckdb may lose a row of each batch, so it is held to nearly all.
            with duckdb.connect(folder / "peer.duckdb", read_only=True) as peer:
                lost = ROWS - peer.execute("select count(*) from raw.orders").fetchall()[0][0]
            if lost > ROWS / 1000:
                raise SystemExit(f"Meltano has lost {lost:,} rows")
            print(f"Meltano's table lacks {lost:,} rows")
    report(
        f"A Singer tap, {ROWS:,} rows × 10 columns. Aim: at most half of Meltano's CPU time",
        {name: replace(cost, cpu=cost.cpu - own) for name, cost in costs.items()},
    )


if __name__ == "__main__":
    main()
