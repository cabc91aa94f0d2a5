"""Windows of time, on any source, and a cursor for each parent."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from support.sources import failure

from project.extract.rest_api import resource

START = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=25)
PYTHON = """
    import json
    from pathlib import Path

    import dlt


    def events(cursor=dlt.sources.incremental("at")):
        here = Path(__file__).parent
        with (here / "asked.txt").open("a") as asked:
            print(cursor.start_value, cursor.end_value, file=asked)
        for row in json.loads((here / "rows.json").read_text()):
            if cursor.start_value <= row["at"] <= cursor.end_value:
                yield row
"""


def day(number):
    return f"{START + timedelta(days=number):%Y-%m-%dT%H:%M:%SZ}"


def stored(project, table, dataset="raw"):
    return [n for (n,) in project.rows(dataset, f"select id from {table} order by id")]


def test_an_api_is_read_window_by_window_and_no_boundary_row_is_lost_or_doubled(rest, api):
    rows = [{"id": n, "at": day(n)} for n in range(22)]

    def between(is_inside):
        return lambda r: [x for x in rows[::-1] if is_inside(r.query["a"], x["at"], r.query["b"])]

    def unix(text):
        return datetime.fromisoformat(text).timestamp() * 1000

    api.routes = {
        "closed": between(lambda a, at, b: a <= at <= b),
        "late": between(lambda a, at, b: a < at <= b or at == day(0) == a),
        "millis": between(lambda a, at, b: int(a) <= unix(at) < int(b)),
        "parents": [{"id": 1}],
        "of/1/events": between(lambda a, at, b: a <= at <= b),
    }
    cursor = f"cursor_path: at, initial_value: '{day(0)}', step: 10d"
    named = f"{cursor}, start_param: a, end_param: b"
    filled = "params: {a: '{incremental.start_value}', b: '{incremental.end_value}'}"
    project = rest(
        resources=f"{{name: closed, endpoint: {{incremental: {{{named}}}}}}}, "
        f"{{name: late, endpoint: {{{filled}}}}}, "
        f"{{name: millis, endpoint: {{incremental: {{{named}, convert: milliseconds}}}}}}, "
        "{name: parents, selected: false}, "
        "{name: events, endpoint: {path: 'of/{resources.parents.id}/events', "
        f"incremental: {{{named}}}}}}}",
        source=f"tables: {{late: {{incremental: {{{cursor}}}}}}}",
    )

    project.ok("run")
    rows.append({"id": 22, "at": day(24)})
    project.ok("run")

    for table in ("closed", "late", "millis", "events"):
        assert stored(project, table) == list(range(23)), table
    asked = [request.query for request in api.requests if request.path == "closed"]
    assert [query["a"] for query in asked] == [day(0), day(10), day(20), day(21)]
    assert [query["b"] for query in asked[:2]] == [day(10), day(20)]
    assert all(day(25) < query["b"] <= day(26) for query in asked[2:])


def test_a_row_edited_during_a_run_takes_the_cursor_past_no_other_edit(rest, api, monkeypatch):
    """The run begins on day 20. Row 1 is edited after it is picked, and row 2 before that."""
    picked = {1: day(5), 2: day(21)}
    rows = [{"id": 1, "at": day(22)}, {"id": 2, "at": day(21)}]
    api.routes = {
        "items": lambda r: [x for x in rows if r.query["a"] <= picked[x["id"]] < r.query["b"]]
    }
    cursor = f"cursor_path: at, initial_value: '{day(0)}', step: 10d, start_param: a, end_param: b"
    project = rest(f"{{incremental: {{{cursor}}}}}")
    with monkeypatch.context() as patch:
        patch.setattr(resource, "windows", lambda *_: [(day(0), day(10)), (day(10), day(20))])
        project.ok("run")
    picked[1] = day(22)
    project.ok("run")
    assert stored(project, "items") == [1, 2]


def test_a_function_and_a_database_are_read_window_by_window(make_project):
    cursor = f"{{cursor_path: at, initial_value: '{day(0)}', step: 10d}}"
    project = make_project(
        f"""
        sources:
          code:
            type: it.events
            tables: {{events: {{incremental: {cursor}, parallelized: true}}}}
          db:
            type: sql_database
            credentials: sqlite:///app.db
            with_args: {{incremental: {cursor}}}
        pipelines:
          code: {{source: code, destination: duckdb, dataset_name: code}}
          db: {{source: db, destination: duckdb, dataset_name: db}}
        """,
        {"sources/it.py": PYTHON},
    )

    def run_with(numbers):
        rows = ",".join(f'{{"id": {n}, "at": "{day(n)}"}}' for n in range(max(numbers) + 1))
        project.write("sources/rows.json", f"[{rows}]")
        with closing(sqlite3.connect(project.root / "app.db")) as db, db:
            db.execute("create table if not exists events (id integer, at text)")
            db.executemany("insert into events values (?, ?)", [(n, day(n)) for n in numbers])
        project.ok("run")

    run_with(range(22))
    run_with([22, 23, 40])

    assert stored(project, "events", "code") == list(range(26))
    assert stored(project, "events", "db") == [*range(24), 40]
    asked = (project.root / "sources/asked.txt").read_text().splitlines()
    assert [line.split()[0] for line in asked] == [day(0), day(10), day(20), day(21)]


def test_a_function_that_takes_no_cursor_cannot_have_a_step(make_project):
    cursor = "{cursor_path: at, initial_value: 2024-01-01, step: 1mo}"
    project = make_project(
        f"sources: {{it: {{type: it.rows, with_args: {{incremental: {cursor}}}}}}}",
        {"sources/it.py": "def rows():\n    return []"},
    )
    error = failure(project)
    assert error.location and "'rows' cannot be read by `step`" in error.message


def repositories(api, issues):
    def of(name):
        return lambda request: [
            {"id": n, "at": n} for n in issues[name] if n >= request.number("since")
        ]

    api.routes = {"repos": [{"name": name} for name in issues]}
    api.routes |= {f"repos/{name}/issues": of(name) for name in issues}
    api.requests.clear()


def issues_resource(name, hints="", cursor=""):
    return (
        f"{{name: {name}, {hints} endpoint: {{path: 'repos/{{resources.repos.name}}/issues', "
        f"incremental: {{cursor_path: at, initial_value: 0, start_param: since, {cursor}}}}}}}"
    )


@pytest.mark.parametrize("was_shared", [False, True])
def test_each_parent_has_a_cursor_of_its_own(rest, api, was_shared):
    def project_with(cursor=""):
        merged = "primary_key: id, write_disposition: merge, parallelized: false,"
        resources = [
            issues_resource("added", "", cursor),
            issues_resource("merged", merged, cursor),
        ]
        return rest(resources=f"{{name: repos, selected: false}}, {', '.join(resources)}")

    project = project_with("per_parent: false" * was_shared)
    repositories(api, {"a": [10, 90], "b": [20], "empty": []})
    project.ok("run")
    project.write(
        "dlt.yml", (project.root / "dlt.yml").read_text().replace("per_parent: false", "")
    )
    repositories(api, {"a": [10, 90, 91], "b": [20], "empty": []})
    project.ok("run")
    repositories(api, {"a": [10, 90, 91], "b": [20, 95], "empty": [96], "new": [1, 2]})
    project.ok("run")
    repositories(api, {"a": [10, 90, 91, 92], "b": [20, 95], "empty": [96], "new": [1, 2, 3]})
    project.ok("run")

    for table in ("added", "merged"):
        assert stored(project, table) == [1, 2, 3, 10, 20, 90, 91, 92, 95, 96], table
    asked = {(r.path.split("/")[1], r.number("since")) for r in api.requests if r.query}
    assert asked == {("a", 91), ("b", 95), ("empty", 96), ("new", 2)}
