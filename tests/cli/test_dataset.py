import pytest
from support.projects import shop

ROWS = [{"id": 1, "name": 'a,"b"\n\x1b[31m[bold]'}, {"id": 2, "name": None}, {"id": None}]
SELECT = "select id, name from items order by id"


@pytest.fixture(scope="module", params=["duckdb", "ducklake"])
def folder(request, tmp_path_factory):
    folder = shop(tmp_path_factory.mktemp("shop"), request.param, rows=ROWS)
    folder.write("sources/feed.py", f"def items():\n    yield {ROWS!r}")
    folder.ok("run")
    return folder


def test_query_prints_a_table_json_or_csv(folder):
    assert folder.ok("dataset", "raw", "query", SELECT, "--json").json == ROWS[:2]
    assert folder.ok("dataset", "raw", "query", SELECT, "--format", "csv").stdout.startswith(
        'id,name\n1,"a,""b""\n'
    )
    assert folder.ok("dataset", "raw", "query", SELECT).stdout.splitlines()[2:] == [
        ' 1  a,"b"\\n\\x1b[31m[bold]',
        " 2",
    ]


def test_a_table_shows_decimals_without_the_zeros_they_share(folder):
    sql = "select unnest([1234.5, 2.25, null])::decimal(38, 9) as price"
    assert folder.ok("dataset", "raw", "query", sql).stdout.split()[2:] == ["1234.50", "2.25"]


def test_json_keeps_decimals_exact_and_times_in_utc(folder):
    sql = "select 0.12345678901234567891 d, timestamptz '2024-06-01 12:00:00+02' t, 'nan'::double n"
    printed = folder.ok("dataset", "raw", "query", sql, "--json").stdout
    assert '"d": 0.12345678901234567891' in printed
    assert '"t": "2024-06-01T10:00:00+00:00"' in printed
    assert '"n": null' in printed


@pytest.mark.parametrize(
    "sql",
    [
        "delete from items",
        "select 1; drop table items",
        "copy items to 'out.csv'",
        "attach 'other.duckdb'",
        "explain analyze copy items to 'out.csv'",
    ],
)
def test_query_cannot_write(folder, sql):
    assert folder.cli("dataset", "raw", "query", sql).exit_code == 2
    assert folder.rows("raw", "select count(*) from items") == [(2,)]
    assert sorted(path.name for path in folder.root.iterdir()) == ["_data", "dlt.yml", "sources"]


def test_head_counts_info_and_rejected(folder):
    assert len(folder.ok("dataset", "raw", "head", "items", "-n", "1", "--json").json) == 1
    assert folder.ok("dataset", "raw", "row-counts", "--json").json == [
        {"table_name": "_rejected", "row_count": 1},
        {"table_name": "items", "row_count": 2},
    ]
    assert folder.ok("dataset", "raw", "info", "--json").json["tables"]["items"]["id"] == "int64"
    [rejected] = folder.ok("dataset", "raw", "rejected", "--json").json
    assert rejected["table_name"] == "items"


@pytest.mark.parametrize("destination", ["duckdb", "ducklake"])
def test_drop_asks_and_the_next_run_loads_everything_again(tmp_path, destination):
    folder = shop(tmp_path, destination)
    assert "project run" in folder.cli("dataset", "raw", "row-counts").stderr
    folder.ok("run")
    assert folder.cli("dataset", "raw", "drop", input="n\n").exit_code == 2
    folder.ok("dataset", "raw", "drop", "--yes")
    assert "has no tables" in folder.cli("dataset", "raw", "head", "items").stderr
    folder.ok("run")
    assert folder.rows("raw", "select name from items") == [("pen",)]
