"""A scan of a DuckLake table after 200 small loads and `maintain`, beside one loaded at once."""

import time
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from harness import QUICK, same_rows, scratch

from project import Project

LOADS, ROWS = (20 if QUICK else 200), 500
MANIFEST = "destinations: {lake: {type: ducklake}}\ndatasets: {raw: {destination: lake}}"
SCAN = "select count(*), sum(id), max(text) from events"


def rows(start: int, stop: int) -> pa.Table:
    return pa.table({"id": range(start, stop), "text": [f"event {n}" for n in range(start, stop)]})


def dataset(folder: Path):
    folder.mkdir()
    (folder / "dlt.yml").write_text(MANIFEST, encoding="utf-8")
    return Project.load(folder).dataset("raw")


def scan(raw) -> tuple[float, object]:
    """The median CPU seconds of the query, on a lake that is already attached."""
    seconds = []
    with raw.reader() as reader:
        for _ in range(31):
            started = time.process_time()
            result = reader.query(SCAN).read_all().to_pylist()
            seconds.append(time.process_time() - started)
    return sorted(seconds)[15], result


with scratch() as folder:
    once, often = dataset(Path(folder, "once")), dataset(Path(folder, "often"))
    once.save("events", rows(0, LOADS * ROWS))
    for load in range(LOADS):
        often.save("events", rows(load * ROWS, (load + 1) * ROWS))
    scans = {"one load": scan(once), f"{LOADS} loads": scan(often)}
    often.lake.maintain(timedelta(0))
    scans[f"{LOADS} loads, then maintain"] = scan(often)

same_rows({name: result for name, (_, result) in scans.items()})
print(f"\nA scan of {LOADS * ROWS:,} rows in DuckLake")
for name, (seconds, _) in scans.items():
    print(f"  {name:32}{seconds * 1000:9.1f} ms CPU{seconds / scans['one load'][0]:9.2f} ×")
