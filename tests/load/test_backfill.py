"""A backfill loads its range once, resumes, and leaves a regular run's cursor alone."""

import json
import random
import re
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from urllib.parse import parse_qsl, urlsplit

import pytest
from support import loads
from support.loads import Shop, batch

from project import UsageError
from project.load.commands.backfill import boundaries, spell_like

pytestmark = pytest.mark.usefixtures("databases_stay_open")

destination = loads.destination


@pytest.mark.slow
def test_no_order_of_backfills_and_runs_doubles_a_row(tmp_path, destination):
    shop = Shop(tmp_path, destination, kinds="append_nested merge replace")
    shop.load(batch(1, 3))
    rows = batch(1, 2, 3, 4, 5, 6) + batch(7, u=5)
    for options in (["--chunk", 2], []):
        rows[1]["corrected"] = len(options)
        shop.load(rows, "--from", 2, "--to", 6, *options)
        assert shop.ids("append_nesteds") == shop.ids("merges") == [1, 2, 3, 4, 5, 7]
    assert shop.ids("replaces") == [1, 3]
    cursors = shop.ok("pipeline", "shop", "info", "--json").json["cursors"]
    assert cursors == {"append_nesteds.u": 3, "merges.u": 3}
    shop.load(rows)
    assert shop.ids("append_nesteds") == shop.ids("merges") == [1, 2, 3, 4, 5, 6, 7]
    assert shop.rows("raw", "select count(*) from append_nesteds__tags") == [(14,)]


@pytest.mark.slow
def test_a_backfill_deletes_no_rows_that_it_does_not_bring(make_project):
    project = make_project(
        """
        sources:
          east: {type: feed.source, kinds: append}
          west: {type: feed.source, kinds: append}
          grouped: {type: feed.source, kinds: merge, tables: {merges: {merge_key: day}}}
          aligned: {type: feed.source, kinds: merge, tables: {merges: {merge_key: u}}}
        pipelines:
          east: {source: east, destination: duckdb, dataset_name: raw}
          west: {source: west, destination: duckdb, dataset_name: raw}
          grouped: {source: grouped, destination: duckdb}
          aligned: {source: aligned, destination: duckdb}
        """,
        {"sources/feed.py": loads.SOURCE, "sources/rows.json": json.dumps(batch(1, day=1))},
    )
    names = ("east", "west", "aligned", "grouped")
    runs = [project.cli("pipeline", name, "run", "--from", 1, "--to", 2) for name in names]
    assert [run.exit_code for run in runs] == [0, 0, 0, 2]
    assert "would delete their rows outside the range" in runs[-1].stderr
    assert project.rows("raw", "select count(*) from appends") == [(2,)]


@pytest.fixture
def api():
    """Serves an event for each day from `since` to `until`, and refuses the days in `broken`."""

    class Days(BaseHTTPRequestHandler):
        def do_GET(self):
            query = dict(parse_qsl(urlsplit(self.path).query))
            server.asked.append(query["since"])
            days = [f"2024-01-0{day}T00:00:00Z" for day in range(1, 7)]
            found = [day for day in days if query["since"] <= day <= query.get("until", "3")]
            self.send_response(400 if query["since"] in server.broken else 200)
            self.end_headers()
            self.wfile.write(json.dumps([{"at": day} for day in found]).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Days) as server:
        server.asked, server.broken = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_rest_backfill_resumes_at_the_chunk_that_failed(make_project, api):
    project = make_project(f"""
        sources:
          days:
            type: rest_api
            client: {{base_url: "http://127.0.0.1:{api.server_port}"}}
            resources:
              - name: events
                endpoint:
                  path: events
                  incremental:
                    cursor_path: at
                    initial_value: "2024-01-04T00:00:00Z"
                    start_param: since
                    end_param: until
        pipelines:
          days: {{source: days, destination: duckdb, dataset_name: raw}}
        """)
    command = [
        "pipeline",
        "days",
        "run",
        "--from",
        "2024-01-01",
        "--to",
        "2024-01-06",
        "--chunk",
        "2d",
    ]
    days = 'select day("at") from events order by 1'
    api.broken.append("2024-01-03T00:00:00Z")
    failed = project.cli(*command)
    assert failed.exit_code == 1 and "resumes" in failed.stdout
    assert project.rows("raw", days) == [(1,), (2,)]
    api.broken.clear()
    api.asked.clear()
    project.ok(*command)
    project.ok("run")
    assert [since[8:10] for since in api.asked] == ["03", "05", "04"]
    assert project.rows("raw", days) == [(day,) for day in range(1, 7)]


@pytest.mark.slow
def test_a_sql_backfill_loads_only_its_range(make_project, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        database.execute("create table orders (id integer primary key, placed timestamp)")
        database.execute("create table notes (id integer)")
        database.execute("insert into notes values (1)")
        rows = [(day, f"2024-01-0{day} 12:00:00.000000") for day in range(1, 6)]
        database.executemany("insert into orders values (?, ?)", rows)
    project = make_project(f"""
        sources:
          shop:
            type: sql_database
            credentials: sqlite:///{tmp_path.as_posix()}/shop.db
            tables: {{orders: {{incremental: {{cursor_path: placed}}}}}}
        pipelines:
          shop: {{source: shop, destination: duckdb, dataset_name: raw}}
        """)
    done = project.ok(
        *["pipeline", "shop", "run", "--from", "2024-01-02", "--to", "2024-01-04", "--json"]
    )
    assert list(done.json["steps"][0]["tables"]) == ["orders"]
    assert project.rows("raw", "select id from orders order by 1") == [(2,), (3,)]
    project.ok("run")
    assert project.rows("raw", "select id from orders order by 1") == [(n,) for n in range(1, 6)]


@pytest.mark.parametrize(
    ("kinds", "options", "message"),
    [
        ("append", "--from 1", "needs --from and --to"),
        ("append", "--from 2 --to 1", "is not before"),
        ("append", "--from 1 --to 2024-01-01", "both be numbers"),
        ("append", "--from yesterday --to 3", "neither a number nor a time"),
        ("append", "--from 1 --to 3 --chunk 1d", "not a positive number"),
        ("append", "--from 2024-01-01 --to 2024-02-01 --chunk 0d", "not a length of time"),
        ("append", "--from 0 --to 1000000 --chunk 1", "over 100,000 loads"),
        ("append", "--from 1 --to 3 --limit 1", "neither --limit"),
        ("append", "--limit 1 --full-refresh", "would shrink"),
        ("append", "--resources apends", "Did you mean 'appends'?"),
        ("replace", "--from 1 --to 3", "nothing to backfill"),
    ],
)
def test_a_wrong_request_is_refused(tmp_path, kinds, options, message):
    shop = Shop(tmp_path, kinds=kinds)
    shop.offer(batch(1))
    result = shop.cli("pipeline", "shop", "run", *options.split())
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.slow
def test_a_destination_that_would_double_appended_rows_refuses(tmp_path):
    shop = Shop(tmp_path, "{type: sqlalchemy, credentials: 'sqlite:///lite.db'}", kinds="append")
    shop.offer(batch(1, 2))
    for options in ("--from 1 --to 3", "--limit 1"):
        result = shop.cli("pipeline", "shop", "run", *options.split())
        assert result.exit_code == 2 and "primary_key" in result.stderr
    shop.load(batch(1, 2))
    assert shop.execute("select id from raw.appends order by 1") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("sample", "spelt"),
    [
        (None, "2024-03-01"),
        ("2020-01-01", "2024-03-01"),
        ("2020-01-01T10:00:00.5Z", "2024-03-01T00:00:00Z"),
        ("2020-01-01T10:00:00+02:00", "2024-03-01T00:00:00+00:00"),
        ("2020-01-01 10:00:00", "2024-03-01 00:00:00"),
        (date(2020, 1, 1), date(2024, 3, 1)),
        (datetime(2020, 1, 1), datetime(2024, 3, 1)),
        (datetime(2020, 1, 1, tzinfo=UTC), datetime(2024, 3, 1, tzinfo=UTC)),
        (1_600_000_000, 1_709_251_200),
        (1_600_000_000_000, 1_709_251_200_000),
        (1_600_000_000_000_000, 1_709_251_200_000_000),
        (1_600_000_000_000_000_000, 1_709_251_200_000_000_000),
        (315_532_800_000, 1_709_251_200_000),
        (1_600_000_000.5, 1_709_251_200.0),
        ("1600000000", "1709251200"),
        ("1600000000000000", "1709251200000000"),
    ],
)
def test_a_boundary_is_spelt_as_the_source_spells_its_cursor(sample, spelt):
    assert spell_like(sample, boundaries("2024-03-01", "2025-01-01", None)[0], "at") == spelt


@pytest.mark.parametrize("sample", [0, 0.0, "0", -1, 5000, 20240131, "20240131", 20240131120000])
def test_a_time_is_refused_for_numbers_of_no_known_unit(sample):
    with pytest.raises(UsageError, match="which unit of time"):
        spell_like(sample, boundaries("2024-03-01", "2025-01-01", None)[0], "at")


UNIX_TIMES = """
import dlt

@dlt.source
def source(first: int = 0):
    def table(unit):
        def rows(cursor=dlt.sources.incremental("created", first * unit)):
            # 10 are in January 2025.
            yield [{"created": (1735689600 + day * 86400) * unit} for day in (-1, *range(10), 31)]

        return dlt.resource(rows, name=f"by{unit}")

    return [table(1000**n) for n in range(4)]
"""


@pytest.mark.slow
def test_a_range_of_unix_times_is_in_the_cursors_own_unit(make_project):
    project = make_project(
        """
        sources:
          known: {type: times.source, first: 1600000000}
          zero: {type: times.source}
        pipelines:
          known: {source: known, destination: duckdb, dataset_name: known}
          zero: {source: zero, destination: duckdb, dataset_name: zero}
        """,
        {"sources/times.py": UNIX_TIMES},
    )
    january = ["--from", "2025-01-01", "--to", "2025-02-01"]
    project.ok("pipeline", "known", "run", *january)
    for unit in (1, 10**3, 10**6, 10**9):
        assert project.rows("known", f"select count(*) from by{unit}") == [(10,)]
    mixed = project.cli("pipeline", "known", "run", "--from", 1735689600, "--to", 1738368000)
    assert mixed.exit_code == 2 and "counts milliseconds since 1970" in mixed.stderr

    unknown = project.cli("pipeline", "zero", "run", *january)
    assert unknown.exit_code == 2
    start = int(re.search(r"(\d+) in milliseconds", unknown.stderr)[1])
    numbers = ["--from", start, "--to", start + 31 * 86_400_000, "--chunk", "3w"]
    project.ok("pipeline", "zero", "run", "--resources", "by1000", *numbers)
    assert project.rows("zero", "select count(*) from by1000") == [(10,)]


def test_a_chunk_of_time_divides_unix_times_of_any_unit():
    for unit in (1, 10**3, 10**6, 10**9):
        months = [int(datetime(2024, n, 1, tzinfo=UTC).timestamp()) * unit for n in (1, 2, 3, 4)]
        assert boundaries(str(months[0]), str(months[-1]), "1mo") == months


def test_a_cursor_of_another_kind_is_refused():
    for sample, ends in [("2020-01-01", ("1", "2")), ("01/02/2020", ("2024-01-01", "2025-01-01"))]:
        with pytest.raises(UsageError, match=f"has values like {sample}"):
            spell_like(sample, boundaries(*ends, None)[0], "at")


def test_chunks_cover_each_day_of_the_range_once():
    generator = random.Random(7)
    for _ in range(50):
        start = date(2024, 1, 1) + timedelta(generator.randrange(400))
        days = [start + timedelta(n) for n in range(generator.randrange(2, 70))]
        chunk = generator.choice(["7h", "1d", "3d", "2w", "1mo"])
        ends = [
            spell_like(start, end, "at") for end in boundaries(str(start), str(days[-1]), chunk)
        ]
        assert [day for low, high in pairwise(ends) for day in days if low <= day < high] == days[
            :-1
        ]
