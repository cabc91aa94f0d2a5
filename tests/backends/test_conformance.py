"""What every back end must do alike."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import cache

import pytest
import yaml
from support.backends import LOCAL, SERVED, Shop, destination
from support.projects import REPOSITORY, Folder

from project.backends import backend

pytestmark = pytest.mark.slow

MART = """
    select article_date, source_name, total_articles, data_engineering_articles
    from mart_newsapi__articles order by 1, 2
"""
MERGE = {"write_disposition": "merge", "primary_key": "id"}
# A merge is planned alike in every place and catalog, so each format takes its hardest one.
FORMATS = ["filesystem", "ducklake", "postgres", "delta-s3", "iceberg-rest"]
CURSOR = {"incremental": {"cursor_path": "id"}}


def strategy(name, **hints):
    return {"write_disposition": {"disposition": "merge", "strategy": name}, **hints}


def item(number, *tags, **columns):
    return {"id": number, "tags": [{"tag": tag, "parts": [f"{tag}1"]} for tag in tags], **columns}


def family(table, column="v"):
    """Every row of a table and its two nested ones, joined so that an orphan would show."""
    return f"""
        select p.id, p.{column}, t.tag, n.value from {table} p
        full join {table}__tags t on t._dlt_parent_id = p._dlt_id
        full join {table}__tags__parts n on n._dlt_parent_id = t._dlt_id
    """


@pytest.fixture(params=LOCAL + SERVED)
def kind(request):
    return request.param


@pytest.fixture
def lake(kind, tmp_path):
    with destination(kind, tmp_path) as entry:
        yield entry


def news_project(root, lake=None):
    for name in ("sources", "transformations"):
        shutil.copytree(REPOSITORY / name, root / name)
    manifest = yaml.safe_load((REPOSITORY / "dlt.yml").read_text(encoding="utf-8"))
    if lake:
        manifest["profiles"]["dev"]["destinations"] = {"lake": lake}
    return Folder(root, yaml.safe_dump(manifest))


@cache
def mart_on_a_laptop(folder):
    """Not a fixture, which pytest would build even if every back end is then skipped."""
    laptop = news_project(folder / "laptop")
    laptop.ok("run")
    return laptop.rows("news", MART)


@pytest.mark.parametrize("kind", SERVED)
def test_the_news_project_gives_the_laptops_mart(lake, tmp_path, tmp_path_factory):
    laptop_mart = mart_on_a_laptop(tmp_path_factory.getbasetemp())
    first = news_project(tmp_path / "first", lake)
    first.ok("run")
    assert "unchanged" in first.ok("run", "news", "--if-changed").stdout

    elsewhere = news_project(tmp_path / "second", lake)
    assert sum(row[2] for row in laptop_mart) == 300
    assert elsewhere.rows("news", MART) == laptop_mart
    assert len(elsewhere.ok("dataset", "newsapi_raw", "rejected", "--json").json) == 4
    if lake["type"] == "trino":
        assert elsewhere.rows("newsapi_raw", "select status from _dlt_loads") == [(0,)]


@pytest.mark.parametrize("kind", [*FORMATS, "trino"])
def test_write_dispositions_with_nested_rows(lake, tmp_path):
    tables = {
        "appended": {},
        "replaced": {"write_disposition": "replace"},
        "merged": MERGE,
        "upserted": strategy("upsert", primary_key="id"),
        "versioned": strategy("scd2"),
    }
    shop = Shop(tmp_path / "shop", lake, tables)
    shop.load(**dict.fromkeys(tables, (item(1, "a", "b", v="old"), item(2, "x", v="same"))))
    second = (item(1, "c", v="new", more=5), item(2, "x", v="same"), item(3, v="added"))
    shop.load(**dict.fromkeys(tables, second))

    old = [(1, "old", "a", "a1"), (1, "old", "b", "b1")]
    new = [(1, "new", "c", "c1"), (2, "same", "x", "x1"), (3, "added", None, None)]
    found = dict(zip(tables, shop.select(*map(family, tables)), strict=True))
    assert found == {
        "appended": sorted([*old, *new, new[1]]),
        "replaced": new,
        "merged": new,
        "upserted": new,
        "versioned": sorted([*old, *new]),
    }
    assert shop.select(
        "select id, more from merged", "select v from versioned where _dlt_valid_to is not null"
    ) == [[(1, 5), (2, None), (3, None)], [("old",)]]


@pytest.mark.parametrize("kind", [*LOCAL, "ducklake", "postgres"])
@pytest.mark.usefixtures("many_threads")
def test_merge_keys_and_the_last_row(lake, tmp_path):
    tables = {
        "latest": MERGE,
        "pairs": {"write_disposition": "merge", "primary_key": ["a", "b"]},
        "days": {"write_disposition": "merge", "merge_key": "day"},
        "flagged": {**MERGE, "columns": {"gone": {"data_type": "bool", "hard_delete": True}}},
    }
    shop = Shop(tmp_path / "shop", lake, tables)
    shop.load(
        latest=[item(1, "a", v="old"), item(1, "b", v="new"), item(2, "x", v="emptied")],
        pairs=[{"a": a, "b": b, "v": 1} for a, b in [("x", "yz"), ("xy", "z"), ("x", "z")]],
        days=[{"day": 1, "v": 1}, {"day": 1, "v": 2}, {"day": 2, "v": 3}],
        flagged=[item(1, "a", v=1), item(2, "b", v=2)],
    )
    shop.load(
        latest=[item(2, v="first"), item(2, v="last"), {"id": None, "v": "no key"}],
        pairs=[{"a": a, "b": b, "v": 2} for a, b in [("x", "yz"), ("xy", "z")]],
        days=[{"day": 1, "v": 4}],
        flagged=[{"id": 1, "gone": True}],
    )

    assert shop.select(
        family("latest"),
        "select a, b, v from pairs",
        "select day, v from days",
        family("flagged"),
        f"select table_name from {rejected_table(shop)}",
    ) == [
        [(1, "new", "b", "b1"), (2, "last", None, None)],
        [("x", "yz", 2), ("x", "z", 1), ("xy", "z", 2)],
        [(1, 4), (2, 3)],
        [(2, 2, "b", "b1")],
        [("latest",)],
    ]


def rejected_table(shop):
    with shop.api().dataset("raw").reader() as reader:
        return reader.qualified("_rejected")


@pytest.mark.parametrize("kind", [*FORMATS, "delta", "iceberg", "trino"])
def test_dataset_commands(lake, tmp_path):
    columns = {"price": {"data_type": "decimal"}, "unused": {"data_type": "date"}}
    shop = Shop(tmp_path / "shop", lake, {"orders": {**CURSOR, "columns": columns}})
    orders = [
        {"id": 1, "price": "10.25", "at": "2024-06-01T23:30:00Z", "Größe": "it's 大"},
        {"id": 2, "price": "0.5", "at": "2024-06-02T01:30:00+02:00", "Größe": None},
    ]
    shop.load(orders=orders)

    totals = """select sum(price), count(distinct "at"), min(cast("at" as date)) from orders"""
    ((total, instants, day),) = shop.rows("raw", totals)
    assert (total, instants, str(day)) == (Decimal("10.75"), 1, "2024-06-01")
    assert "orders" in shop.ok("dataset", "raw", "info").stdout
    assert shop.api().dataset("raw").row_counts() == {"orders": 2}
    head = shop.ok("dataset", "raw", "head", "orders", "--json").json
    assert "it's 大" in {value for row in head for value in row.values()}
    assert [row["unused"] for row in head] == [None, None]
    with shop.api().dataset("raw").reader() as reader:
        row_hash = reader.row_hash(reader.query("select * from orders limit 0").schema)
    assert shop.select(f"select count(distinct {row_hash}) from orders") == [(2,)]
    for sql in ("delete from orders", "select 1; drop table orders", "select nope from orders"):
        assert shop.cli("dataset", "raw", "query", sql).exit_code == 2

    shop.ok("dataset", "raw", "drop", "--yes")
    assert "has no tables" in shop.cli("dataset", "raw", "row-counts").stderr
    shop.load(orders=orders[:1])
    assert shop.select("select id from orders") == [(1,)]


def test_two_machines_take_turns_and_carry_on_from_the_stored_cursor(lake, tmp_path):
    first = Shop(tmp_path / "first", lake, {"events": CURSOR}, project={"lock_timeout": 0})
    second = Shop(tmp_path / "second", lake, {"events": CURSOR})

    with backend(second.api().context, "lake").lock(), ThreadPoolExecutor() as elsewhere:
        refused = elsewhere.submit(first.give(events=[{"id": 1}, {"id": 2}]).cli, "run").result()
    assert refused.exit_code == 1
    assert "destination 'lake', in use by process" in refused.output
    first.ok("run")

    second.load(events=[{"id": 1}, {"id": 2}, {"id": 3}])
    assert second.select("select id from events") == [(1,), (2,), (3,)]

    second.load("--full-refresh", events=[{"id": "one"}])
    assert second.select("select id from events") == [("one",)]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_changed_file_replaces_its_own_rows(lake, tmp_path):
    source = {"type": "files", "path": "inbox", "tables": {"sales": {"glob": "*.csv"}}}
    files = {f"inbox/{name}.csv": f"name,n\n{name},1\n{name},2\n" for name in "abc"}
    shop = Shop(tmp_path / "shop", lake, files=files, sources={"shop": source})
    shop.load()
    shop.write("inbox/a.csv", "name,n\na,30\n")
    shop.write("inbox/b.csv", "name,n\n")
    shop.load()

    assert shop.select("select name, n from sales") == [("a", 30), ("c", 1), ("c", 2)]
