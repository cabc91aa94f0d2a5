"""The report of a large project, read as a file and in headless Chromium."""

import html
import json
import os
import random
import re
import subprocess
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
from support.programs import program
from support.projects import Folder

from project.outcome import NodeResult, Outcome, TableCounts
from project.run.history import History
from project.run.report.lineage import Tables, trace

HOSTILE = "</script><img src=x onerror=document.title=1>{{7*7}}&amp;"
LONG = "a_very_long_name" * 6
MANIFEST = """
project: {name: shop}
sources:
  erp: {type: erp.erp}
  crm: {type: crm.crm}
destinations:
  warehouse: {type: duckdb}
pipelines:
  erp: {source: erp, destination: warehouse, dataset_name: erp_raw}
  crm: {source: crm, destination: warehouse, dataset_name: crm_raw}
transformations:
  marts: {inputs: [erp_raw, crm_raw]}
"""
RAW = {"erp": [f"table_{n:03}" for n in range(186)], "crm": ["people", "people__tags", LONG]}
MODELS = {f"stg_{n}": [f"erp_raw.table_{n:03}"] for n in range(100, 108)} | {
    "stg_people": ["crm_raw.people"],
    "int_sales": ["stg_100", "stg_101", "stg_105"],
    "mart_sales": ["int_sales", "stg_people"],
}
PROBE = """
<iframe src="report.html" width="%d" height="800" onload="probe(this)"></iframe>
<script>
function probe({contentDocument: page, contentWindow: view}) {
  const all = (selector) => [...page.querySelectorAll(selector)];
  const listed = () => all("[data-words]").filter((table) => table.offsetHeight).length;
  const seen = {title: page.title, images: page.images.length, tables: listed()};
  seen.background = view.getComputedStyle(page.body).backgroundColor;
  all("details").forEach((part) => part.open = true);
  seen.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  seen.text = page.body.innerText;
  page.querySelector("input").value = "PEOPLE";
  page.querySelector("input").dispatchEvent(new Event("input"));
  seen.found = listed();
  const name = (box) => box.querySelector("b").textContent;
  const model = all(".lineage a").find((box) => name(box) == "stg_people");
  model.dispatchEvent(new Event("pointerenter"));
  seen.line = all(".lineage a:not(.faded)").map(name).sort();
  const column = page.querySelector("details:not([hidden]) button");
  column.click();
  seen.way = page.querySelector(".way").textContent;
  document.body.textContent = JSON.stringify(seen);
}
</script>
"""


def fill(shop):
    """200 tables, and the history of 30 runs that made them."""
    manifest, rng = shop.api().manifest, random.Random(1)
    manifest.project.local_dir.mkdir(parents=True)
    with duckdb.connect(manifest.project.local_dir / "warehouse.duckdb") as db:
        for schema, tables in {
            "erp_raw": RAW["erp"],
            "crm_raw": RAW["crm"],
            "marts": MODELS,
        }.items():
            db.execute(f"create schema {schema}")
            for table in tables:
                rows = f"select range as id from range({rng.randrange(3000)})"
                db.execute(f"create view {schema}.{table} as {rows}")
        db.execute(f'create or replace view crm_raw.people as select 1 as "{HOSTILE}"')
        db.execute(
            "create table crm_raw._rejected as"
            " select 'people' as table_name, printf('a.csv, line %d: %s', range, ?) as error"
            " from range(7)",
            [f"email: {HOSTILE}"],
        )
    nodes = [NodeResult(name, "model", "success", depends_on=on) for name, on in MODELS.items()]
    nodes += [
        NodeResult("unique_id", "test", "pass", depends_on=["mart_sales"]),
        NodeResult("not_null_id", "test", "fail", message=HOSTILE, depends_on=["mart_sales"]),
    ]
    for days in range(30, 0, -1):
        when = {"started_at": datetime.now(UTC) - timedelta(days), "seconds": rng.uniform(20, 60)}
        steps = [Outcome("pipeline", name, dataset=f"{name}_raw", **when) for name in RAW]
        for step in steps:
            step.tables = {t: TableCounts(99, rng.randint(40, 99)) for t in RAW[step.name]}
            step.tables.pop("people__tags", None)
        build = Outcome("transformation", "marts", nodes=nodes, **when)
        if days % 9 == 1:
            build.status, build.error = "failed", HOSTILE
        History(manifest).record([*steps, build], "run")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    shop = Folder(tmp_path_factory.mktemp("large"), MANIFEST)
    fill(shop)
    shop.ok("report", "--output", "report.html")
    return shop


def browse(shop, width, dark):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += f" --blink-settings=preferredColorScheme={int(not dark)}"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    page = shop.write("probe.html", PROBE % width).as_uri()
    command = [
        program("chromium"),
        *flags.split(),
        f"--user-data-dir={shop.root / 'browser'}",
        page,
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))


@pytest.mark.slow
@pytest.mark.parametrize(("width", "dark"), [(1280, False), (360, True)])
def test_in_a_browser(large, width, dark):
    seen = browse(large, width, dark)
    assert (seen["tables"], seen["found"], seen["overflow"]) == (200, 3, 0)
    assert (int(re.search(r"\d+", seen["background"])[0]) < 128) == dark
    assert seen["line"] == ["crm", "mart_sales", "people", "stg_people"]
    assert (seen["title"], seen["images"]) == ("shop · dev", 0)
    # As the status, four failed runs, the test, the reject and the column.
    assert seen["text"].count(HOSTILE) == 8
    assert "1 of 2" in seen["text"]
    assert seen["way"].startswith(f"Made fromthe table crm_raw.people: {HOSTILE}Feeds")


def test_rejects_are_counted_by_reason_whatever_their_line(large):
    page = (large.root / "report.html").read_text(encoding="utf-8")
    assert (page.count("email: "), page.count("a.csv, line")) == (1, 0)


def test_the_page_refers_to_nothing_outside_itself(large):
    page = (large.root / "report.html").read_text(encoding="utf-8")
    assert {link[0] for link in re.findall(r'(?:href|src)="([^"]+)', page)} == {"#"}
    assert not re.search(r"url\(|@import|https?:", page)


def test_lineage_runs_from_source_to_mart_and_no_boxes_overlap(large):
    history, tables = History(large.api().manifest), Tables()
    tables.at("crm_raw", "people__tags")
    tables.at("crm_raw", "unchanged")
    boxes = trace(history.manifest, tables, history.runs(1)[0].steps)
    parents = {box.name: [parent.name for parent in box.parents] for box in boxes}
    assert parents["mart_sales"] == ["int_sales", "stg_people"]
    assert parents["stg_people"] == parents["people__tags"] == ["people"]
    assert parents["173 more tables"] == parents["table_107"] == ["erp"]
    assert parents["unchanged"] == ["crm"]
    assert len({(box.x, box.y) for box in boxes}) == len(boxes)
    assert all(parent.x < box.x for box in boxes for parent in box.parents)


@pytest.mark.slow
def test_a_report_before_any_run_or_with_the_destination_broken(make_project):
    shop = make_project(MANIFEST)
    shop.ok("report")
    page = shop.root / "_data" / "dev" / "report.html"
    assert "Not run yet" in page.read_text(encoding="utf-8")
    shop.write("_data/dev/local/warehouse.duckdb", b"not a database" * 999)
    shop.ok("report")
    assert "not a valid DuckDB" in page.read_text(encoding="utf-8")
    assert shop.cli("report", "--output", "dlt.yml/report.html").exit_code == 2
    make_project("").ok("report")
