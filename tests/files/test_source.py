"""Loads, through the command line."""

import json
import os
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal

import dlt
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.sheets import fill, read, xlsx

from project.files import files
from project.files.listing import file
from project.files.listing.places import Place

pytestmark = pytest.mark.usefixtures("databases_stay_open")

MANIFEST = """
sources:
  shop: {{type: files, path: inbox, tables: {tables}}}
pipelines:
  shop: {{source: shop, destination: {destination}, dataset_name: raw}}
"""


@pytest.fixture
def shop(make_project):
    def make(tables, files, destination="duckdb"):
        inbox = {f"inbox/{name}": text for name, text in files.items()}
        return make_project(MANIFEST.format(tables=tables, destination=destination), inbox)

    return make


@pytest.mark.slow
@pytest.mark.parametrize("destination", ["duckdb", "ducklake", "delta", "iceberg"])
def test_every_row_once_as_files_come_change_and_go(shop, destination, monkeypatch):
    if destination in ("delta", "iceberg"):
        pytest.importorskip({"delta": "deltalake", "iceberg": "pyiceberg"}[destination])
    project = shop("{t: {glob: '*.csv'}}", {"a.csv": "n\n1\n", "c.csv": "n\n5\n"}, destination)
    project.ok("run")
    os.utime(project.write("inbox/b.csv", "n\n3\n"), (0, 0))
    project.write("inbox/a.csv", "n\n1\n2\n")
    (project.root / "inbox/c.csv").unlink()
    project.ok("run")
    stored = "select n, _file from t order by n"
    assert project.rows("raw", stored) == [(1, "a.csv"), (2, "a.csv"), (3, "b.csv"), (5, "c.csv")]
    ids = "select count(distinct _dlt_id), count(distinct _dlt_load_id) from t"
    assert project.rows("raw", ids) == [(4, 2)]

    opened, scan = [], file.File.__init__
    monkeypatch.setattr(
        file.File, "__init__", lambda *args: opened.append(args[2].name) or scan(*args)
    )
    project.write("inbox/a.csv", "")
    project.ok("run")
    assert project.rows("raw", stored) == [(3, "b.csv"), (5, "c.csv")]
    assert opened == ["a.csv"]


@pytest.mark.slow
def test_the_later_file_wins_and_a_touched_one_does_not(shop):
    inbox = {"t_10.csv": "id,v\n1,new\n", "t_9.csv": "id,v\n1,old\n2,b\n3,c\n"}
    project = shop("{t: {primary_key: id}}", inbox)
    project.ok("run")
    project.write("inbox/t_9.csv", inbox["t_9.csv"])
    project.ok("run")
    assert project.rows("raw", "select v from t order by id") == [("new",), ("b",), ("c",)]
    project.write("inbox/t_9.csv", "id,v\n2,mended\n")
    project.ok("run")
    assert project.rows("raw", "select v from t order by id") == [("new",), ("mended",)]


@pytest.mark.slow
def test_without_tables_files_and_sheets_replace_their_nested_rows_too(shop):
    def posts(*tags, at="2024-06-01T23:30:00"):
        return json.dumps([{"id": 1, "at": at, "tags": [{"at": at, "x": list(tags)}]}])

    sheet = [["id", "名前"], [1, "a"]]
    inbox = {"posts.json": posts("a", "b"), "Товары.xlsx": xlsx(A=sheet), ".hidden.csv": "x"}
    project = shop("{}", inbox | {"b.xlsx": xlsx(A=sheet, B=sheet), "notes.pdf": "x"})
    assert "notes.pdf" in project.ok("run").output
    project.write("inbox/posts.json", posts("c"))
    project.write("inbox/Товары.xlsx", xlsx(A=[*sheet, [2, "b"]], More=sheet))
    project.write("inbox/b.xlsx", xlsx(A=sheet))
    project.ok("run")
    assert project.rows("raw", "select value from posts__tags__x") == [("c",)]
    for table in ("posts", "posts__tags"):
        assert project.rows("raw", f'select "at" from {table}') == [(datetime(2024, 6, 1, 23, 30),)]
    assert project.rows("raw", 'select "名前" from "товары" order by id') == [("a",), ("b",)]
    counts = ", ".join(f'(from "{t}" select count(*))' for t in ("товары_more", "b_a", "b_b"))
    assert project.rows("raw", f"select {counts}") == [(1, 1, 0)]


@pytest.mark.slow
def test_what_one_file_settled_holds_for_the_next(shop):
    first = "Order ID;Zip;Day;Sum;Qty;At\n1;00501;13/04/2024;1.234,50;1;2024-06-01 23:30\n"
    project = shop("{t: {}}", {"t1.csv": first})
    project.ok("run")
    project.write("inbox/t2.csv", "ZIP;orderid;day;sum;qty;new\n10115;2;03/04/2024;1.200;2,5;x\n")
    project.ok("run")
    assert project.rows(
        "raw", 'select order_id, zip, day, sum, qty, "at", new from t order by 1'
    ) == [
        (1, "00501", date(2024, 4, 13), Decimal("1234.5"), 1, datetime(2024, 6, 1, 23, 30), None),
        (2, "10115", date(2024, 4, 3), 1200, Decimal("2.5"), None, "x"),
    ]
    project.write("inbox/t3.csv", "order_id,qty\n3,1\n004,2\n")
    failed = project.cli("run")
    assert failed.exit_code == 1
    assert all(word in failed.output for word in ("t3.csv", "line 3", "004", "columns"))


@pytest.mark.slow
def test_names_that_are_nearly_alike_each_get_a_column(shop):
    header = "id,Column1,a,b,c,d,e,f,g,h,i,,Column1"
    project = shop("{}", {"t.csv": f"{header}\n{','.join(map(str, range(13)))}\n"})
    project.ok("run")
    values = "select * exclude (_file, _dlt_id, _dlt_load_id) from t"
    assert project.rows("raw", values) == [tuple(range(13))]


def test_a_broken_file_loads_nothing_and_is_tried_again(shop):
    project = shop("{t: {}}", {"t1.csv": "id,x\n1,a\n", "t2.csv": "id,x\n2,b\n3,c,d\n"})
    failed = project.cli("run")
    assert failed.exit_code == 1
    assert "t2.csv, line 3" in failed.output
    project.write("inbox/t2.csv", "id,x\n2,b\n3,c\n")
    project.ok("run")
    assert project.rows("raw", "select id from t order by 1") == [(1,), (2,), (3,)]


@pytest.mark.slow
def test_replace_reads_all_files_and_refuses_none(shop):
    project = shop("{t: {write_disposition: replace}}", {"t1.csv": "n\n1\n"})
    project.ok("run")
    project.write("inbox/t2.csv", "n\n2\n")
    project.ok("run")
    for path in (project.root / "inbox").iterdir():
        path.unlink()
    failed = project.cli("run")
    assert failed.exit_code == 1
    assert "no file" in failed.output
    assert project.rows("raw", "select n from t order by 1") == [(1,), (2,)]


@pytest.mark.slow
def test_history_and_cursors_lose_no_rows_to_a_changed_file(shop):
    tables = """{kept: {write_disposition: {disposition: merge, strategy: scd2}},
                 log: {incremental: {cursor_path: n}}}""".replace("\n", "")
    project = shop(tables, {"kept1.csv": "n\n1\n", "kept2.csv": "n\n2\n", "log.csv": "n\n1\n2\n"})
    project.ok("run")
    project.write("inbox/kept1.csv", "n\n3\n")
    project.write("inbox/log.csv", "n\n1\n2\n3\n")
    project.ok("run")
    current = project.rows("raw", "select n, _dlt_valid_to is null from kept order by n")
    assert current == [(1, False), (2, True), (3, True)]
    assert project.rows("raw", "select n from log order by n") == [(1,), (2,), (3,)]


MODEL = """
from decimal import Decimal
from pydantic import BaseModel, Field

class Order(BaseModel):
    order_id: int
    zip: str
    amount: Decimal = Field(gt=0)
    email: str
"""


@pytest.mark.slow
def test_models_hashes_and_rejects(shop):
    rows = ["1;10115;1,5", "2;10115;about 2", "3;10115;-1", "4;10115;1", "5;10115;1"]
    text = "Title\n\nOrder ID;ZIP;Amount;E-Mail;Phone\n" + "".join(
        f"{row};ann@example.com;5550199\n" for row in rows
    )
    settings = "{t: {validate: models.Order, hash: [email], drop: [phone]}}"
    project = shop(settings, {"t.csv": text})
    project.write("sources/models.py", MODEL)
    project.write(".dlt/secrets.toml", 'hash_key = "a long enough key"')
    project.ok("run")
    stored = project.rows("raw", "select order_id, zip, amount, _file from t order by 1")
    assert stored == [(n, "10115", Decimal(a), "t.csv") for n, a in [(1, "1.5"), (4, 1), (5, 1)]]
    errors = sorted(error for (error,) in project.rows("raw", "select error from _rejected"))
    assert ["t.csv" in e and f"{line}" in e for e, line in zip(errors, "56", strict=True)] == [1, 1]
    assert project.files_holding("ann@example.com") == project.files_holding("5550199") == []


@pytest.mark.slow
def test_a_contract_discards_the_row_that_does_not_fit(shop):
    project = shop("{t: {schema_contract: {data_type: discard_row}}}", {"t1.csv": "id,n\n1,5\n"})
    project.ok("run")
    project.write("inbox/t2.csv", 'id,n\n2,"1,000,000"\n3,many\n4,#DIV/0!\n')
    assert "#DIV/0!" in project.ok("run").output
    assert project.rows("raw", "select n from t order by id") == [(5,), (10**6,), (None,)]
    assert "t2.csv" in project.rows("raw", "select error from _rejected")[0][0]


@pytest.mark.slow
def test_parquet_keeps_its_types_unless_columns_say_otherwise(shop):
    project = shop("{t: {columns: {zip: {data_type: text}}}}", {"t0.csv": "ID,zip\n1,00501\n"})
    row = {"id": 2, "Zip": 10115, "sum": Decimal("0.10"), "tags": ["a"], "_dlt_id": "x"}
    pq.write_table(pa.Table.from_pylist([row]), project.root / "inbox/t1.parquet")
    project.ok("run")
    assert project.rows("raw", "select id, zip, sum from t order by 1") == [
        (1, "00501", None),
        (2, "10115", Decimal("0.10")),
    ]


def test_check_shows_a_parquet_type_that_dlt_lacks_as_text(shop):
    project = shop("{t: {}}", {"t0.csv": "id\n1\n"})
    pq.write_table(pa.table({"took": [timedelta(hours=1)]}), project.root / "inbox/t1.parquet")
    assert project.ok("source", "shop", "check", "--json").json[0]["columns"]["took"] == "text"


@pytest.mark.slow
def test_a_limited_run_leaves_the_rest_for_the_next(shop):
    project = shop("{t: {}}", {"t.csv": "n\n1\n2\n3\n"})
    project.ok("pipeline", "shop", "run", "--limit", "1")
    project.ok("run")
    assert project.rows("raw", "select n from t order by 1") == [(1,), (2,), (3,)]


def test_check_shows_what_would_be_read(shop):
    project = shop("{}", {"t.csv": "Report\n\nid;Sum\n1;2,5\n"})
    shown = project.ok("source", "shop", "check").stdout
    assert all(word in shown for word in ("t.csv", "utf-8", ";", "decimal", "2.5"))


@pytest.mark.slow
def test_a_rejected_json_record_names_its_line(shop):
    project = shop("{t: {primary_key: id}}", {"t.json": '[\n{"id": 1},\n{"id": 2},\n\n{"a": {}}]'})
    project.ok("run")
    assert "t.json, line 5" in project.rows("raw", "select error from _rejected")[0][0]


@pytest.mark.slow
def test_a_misspelt_folder_or_table_is_an_error_but_an_empty_inbox_is_not(shop):
    project = shop("{price: {}}", {})
    prices = project.write("inboxes/prices.csv", "n\n1\n")
    failed = project.cli("run")
    assert failed.exit_code == 1
    assert "inbox does not exist\nDid you mean 'inboxes'?" in failed.output
    prices.parent.rename(project.root / "inbox")
    failed = project.cli("run")
    assert failed.exit_code == 1
    assert "Did you mean 'prices.csv'?" in failed.output
    (project.root / "inbox/prices.csv").unlink()
    assert "no file" in project.ok("run").output


def test_files_load_by_age_but_a_series_by_its_numbers(tmp_path):
    names = ["x_2024-02.csv", "x_2024-01.csv", "jan.csv", "feb.csv"]
    fill(tmp_path, dict.fromkeys(names, "n"))
    for age, name in enumerate(names):
        os.utime(tmp_path / name, (age, age))
    order = [entry.name for entry in Place(str(tmp_path), None).entries(1)]
    assert order == ["x_2024-01.csv", "x_2024-02.csv", "jan.csv", "feb.csv"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8(tmp_path):
    found = read(tmp_path, "n\n1\n", os.fsdecode(b"M\xe4rz.csv"))
    assert found["rows"] == [{"n": 1, "_file": "M\\xe4rz.csv"}]


@pytest.mark.slow
def test_in_a_plain_dlt_script(tmp_path):
    destination = dlt.destinations.duckdb(str(tmp_path / "plain.duckdb"))
    pipeline = dlt.pipeline("plain", str(tmp_path / "work"), destination=destination)
    for text in ("n\n1\n", "n\n1\n2\n"):
        pipeline.run(files(fill(tmp_path / "inbox", {"t.csv": text})))
    assert pipeline.dataset()("select n from t order by 1").fetchall() == [(1,), (2,)]
