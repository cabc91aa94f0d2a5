"""GraphQL, export jobs, files, retries, capped searches and nested lists, with no Python."""

import gzip
import io
import json
from datetime import date
from decimal import Decimal
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.api import Reply, serve
from support.sheets import xlsx
from support.sources import failure, mistakes, read

from project.extract import outline
from project.extract.rest_api import listing

ORDERS = """
    # The newest { are last.
    query($after: String, $since: String) {
      orders(first: 2, after: $after, query: $since) {
        edges { cursor node { id lines(first: 1) { nodes { id } pageInfo { hasNextPage } } } }
        pageInfo { hasNextPage endCursor }
      }
    }
"""
LINES = """query($id: ID!, $at: String) { order(id: $id) {
    lines(first: 2, after: $at) { nodes { id } pageInfo { hasNextPage endCursor } } } }"""
THROTTLED = {
    "errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}],
    "extensions": {
        "cost": {
            "requestedQueryCost": 10,
            "throttleStatus": {"currentlyAvailable": 5, "restoreRate": 100.0},
        }
    },
}


def connection(items, after, size=2, edges=False):
    start = int(after or 0)
    some = items[start : start + size]
    listed = {"edges": [{"cursor": "c", "node": i} for i in some]} if edges else {"nodes": some}
    more = {"hasNextPage": start + size < len(items), "endCursor": str(start + size)}
    return listed | {"pageInfo": more}


def ids(rows):
    return [row["id"] for row in rows]


def test_graphql_is_paged_waited_for_and_its_nested_lists_are_followed(rest, api):
    lines, calls = [{"id": n} for n in range(5)], count()

    def answer(request):
        sent = json.loads(request.body)
        variables = sent["variables"]
        if next(calls) % 3 == 1:
            return THROTTLED
        if "id" in variables:
            found = connection(lines[: variables["id"]], variables.get("at"))
            return {"data": {"order": {"lines": found}}}
        assert variables["since"] == "id:>=0" and "orders(first: 2" in sent["query"]
        orders = [{"id": n, "lines": connection(lines[:n], None, 1)} for n in range(1, 6)]
        return {"data": {"orders": connection(orders, variables.get("after"), edges=True)}}

    api.routes = {"": answer}
    project = rest(
        """{graphql: orders.graphql, variables: {since: "id:>={incremental.start_value}"},
            incremental: {cursor_path: id, initial_value: 0},
            nested: {lines: {graphql: lines.graphql, variables: {id: "{parent.id}"}}}}""".replace(
            "\n", ""
        ),
        client="paginator: {type: offset, limit: 9}",
        files={"orders.graphql": ORDERS, "lines.graphql": LINES},
    )

    rows = read(project)["items"]

    assert {row["id"]: ids(row["lines"]["nodes"]) for row in rows} == {
        n: list(range(n)) for n in range(1, 6)
    }
    assert not any(row["lines"]["pageInfo"]["hasNextPage"] for row in rows)

    def origin(query):
        project.write("orders.graphql", query)
        return outline(project.api().context, "it").built.origins["items"].settings

    assert origin(ORDERS) == origin(ORDERS.replace("# The", "\n\n# A"))
    assert origin(ORDERS) != origin(ORDERS.replace("node { id", "node { id name"))


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (THROTTLED, "The rate limit did not lift"),
        ({"errors": [{"message": "no field"}], "data": {"a": {"nodes": [{"id": 1}]}}}, "no field"),
        ({"data": {"a": connection([{"id": 1}] * 3, None)}}, "has more than the 2 rows"),
    ],
)
def test_a_graphql_answer_that_is_not_whole_fails(rest, api, answer, said):
    api.routes = {"": answer}
    query = "{ a(first: 2) { nodes { id } pageInfo { hasNextPage endCursor } } }"
    assert said in str(failure(rest(f"{{graphql: '{query}'}}")))


def test_an_error_inside_a_200_is_asked_for_again(rest, api):
    answers = iter([{"error": "try later"}, {"error": "try later"}, [{"id": 1, "is": "THROTTLED"}]])
    api.routes = {"items": lambda _: next(answers)}
    project = rest("{response_actions: [{content: try later, action: retry}]}")

    assert ids(read(project)["items"]) == [1]
    api.routes = {"items": {"error": "try later"}}
    assert "try later" in str(failure(project))
    assert len(api.requests) == 6


def test_files_and_grids_are_typed_by_the_readers_of_files(rest, api):
    text = "id;zip;day;price\n1;01234;31.01.2024;1,50\n2;99999;01.02.2024;2,25\n"
    pq.write_table(pa.table({"id": [1], "zip": ["01234"]}), parquet := io.BytesIO())
    more = {"Link": f'<{api.url}/paged?page=2>; rel="next"'}
    api.routes = {
        "csv": Reply(text.encode("utf-8-sig")),
        "packed": Reply(gzip.compress(text.encode())),
        "latin": Reply(
            b"id,name\n1,Zo\xeb\n", headers={"Content-Type": "text/csv; charset=cp1252"}
        ),
        "lines": Reply(b'{"id": 1, "tags": ["a"]}\n{"id": 2}\n'),
        "paged": lambda r: (
            Reply(b"id,a\n2,1e3\n3,1.5\n") if r.query else Reply(b"id,a\n1,x\n", headers=more)
        ),
        "xlsx": Reply(xlsx(Sheet1=[["id", "zip"], [1, "01234"]])),
        "parquet": Reply(parquet.getvalue()),
        "grid": {"range": "A1:C3", "values": [["id", "note", "ok"], [1, 'a,"b"\nc', True], ["2"]]},
        "empty": Reply(b"id,name\n"),
    }
    formats = dict.fromkeys(api.routes, "csv") | {"lines": "jsonl"}
    formats |= {name: name for name in ("grid", "xlsx", "parquet")}
    resources = ", ".join(f"{{name: {n}, endpoint: {{format: {f}}}}}" for n, f in formats.items())

    found = read(rest(resources=resources))

    assert found["csv"] == found["packed"]
    assert found["csv"] == [
        {"id": 1, "zip": "01234", "day": date(2024, 1, 31), "price": Decimal("1.50")},
        {"id": 2, "zip": "99999", "day": date(2024, 2, 1), "price": Decimal("2.25")},
    ]
    assert found["latin"] == [{"id": 1, "name": "Zoë"}]
    assert (ids(found["lines"]), found["lines"][0]["tags"]) == ([1, 2], ["a"])
    assert [row["a"] for row in found["paged"]] == ["x", "1e3", "1.5"]
    assert found["xlsx"] == found["parquet"] == [{"id": 1, "zip": "01234"}]
    assert found["grid"] == [
        {"id": 1, "note": 'a,"b"\nc', "ok": True},
        {"id": 2, "note": None, "ok": None},
    ]
    assert found["empty"] == []


@pytest.mark.parametrize(
    ("kind", "body", "said"),
    [
        ("csv", b'{"error": "busy"}', "is JSON"),
        ("csv", b"<html>Sign in</html>", "is HTML"),
        ("jsonl", b'{"error": "busy"}\n', "an error in place of rows"),
        ("json", b"id\n1\n", "format: csv"),
        ("grid", b'[{"id": 1}]', "lists of cells"),
    ],
)
def test_an_answer_of_another_format_fails(rest, api, kind, body, said):
    api.routes = {"items": Reply(body)}
    assert said in str(failure(rest(f"{{format: {kind}}}")))


JOB = (
    "{path: exports, method: POST, json: {of: all}, format: csv, job: {poll: 'exports/{job.id}', "
    "status_path: state.name, done: ready, download: '{job.files.url}', interval: 0.01, %s}}"
)


def test_an_export_job_is_started_polled_and_downloaded(rest, api, monkeypatch):
    monkeypatch.setattr(listing, "IN_MEMORY", 12)  # The first file counts as a long one.
    with serve({"a": Reply(b"id,x\n1,a\n2,b\n"), "b": Reply(b"id,x\n3,c\n")}) as store:
        files = [{"url": f"{store.url}/{name}?sig=1"} for name in "ab"]
        waiting = [Reply(b"", 202), {"state": {"name": "running"}}, Reply({}, 503)]
        polls = iter([*waiting, {"state": {"name": "READY"}, "files": files}])
        api.routes = {"exports": Reply({"id": 7}, 202), "exports/7": lambda _: next(polls)}
        project = rest(JOB % "", client="auth: {token: s3cr3t-Zq81}")

        assert ids(read(project)["items"]) == [1, 2, 3]

    assert [request.method for request in api.requests] == ["POST", *["GET"] * 4]
    assert all(request.headers["Authorization"] for request in api.requests)
    assert not any(request.headers["Authorization"] for request in store.requests)
    api.routes["exports/7"] = {"state": {"name": "ready"}, "files": {"url": None}}
    assert read(project)["items"] == []


def test_an_export_goes_on_from_its_cursor_and_keeps_the_tables_settings(rest, api):
    text = b"id,at,zip,mail\n1,2024-01-01T10:00:00Z,12345,a@example.com\n"
    api.routes = {"items": {"url": f"{api.url}/file"}, "file": lambda _: Reply(text)}
    project = rest(
        "{method: POST, json: {since: '{incremental.start_value}'}, format: csv, job: {download: "
        "'{job.url}'}, incremental: {cursor_path: at, initial_value: '2020-01-01T00:00:00Z'}}",
        source="tables: {items: {columns: {zip: {data_type: text}}, drop: mail}}",
    )

    project.ok("run")
    text += b"2,2024-01-02T10:00:00Z,01234,b@example.com\n"
    project.ok("run")

    assert project.rows("raw", "select id, zip from items order by 1") == [
        (1, "12345"),
        (2, "01234"),
    ]
    asked = [json.loads(request.body)["since"] for request in api.requests if request.body]
    assert asked == ["2020-01-01T00:00:00Z", "2024-01-01T10:00:00Z"]
    assert not project.files_holding("a@example.com")


@pytest.mark.parametrize(
    ("status", "said"),
    [
        ({"state": {"name": "failed"}, "message": "disk full"}, "'failed': {'message': 'disk full"),
        ({"state": {"name": "queued"}}, "still 'queued' after 0.05 s"),
        ({"phase": "ready"}, "its keys are ['phase']"),
        ({"state": {"name": "ready"}, "files": {"uri": "x"}}, "there is no {job.files.url}"),
    ],
)
def test_a_job_that_gives_no_file_fails(rest, api, status, said):
    api.routes = {"exports": {"id": 7}, "exports/7": status}
    assert said in str(failure(rest(JOB % "timeout: 0.05")))


def search(rows, how, cap=90, is_exclusive=False):
    """Gives at most `cap` results: it then refuses, stops short of its total, or just ends."""

    def answer(request):
        since, offset = request.number("since", -1), request.number("after")
        found = [row for row in rows if row["at"] >= since + is_exclusive]
        if offset >= cap:
            return Reply({"message": "result window is too large"}, 400)
        last = len(found) if how == "refuses" else min(len(found), cap)
        page = {"results": found[offset : offset + 10]}
        page |= {"total": len(found)} if how == "counts" else {}
        return page | ({"next": offset + 10} if offset + 10 < last else {})

    return answer


def searching(name, more="", cursor=""):
    return (
        f"{{name: {name}, endpoint: {{params: {{since: '{{incremental.start_value}}'}}, {more} "
        f"incremental: {{cursor_path: at, initial_value: -1, {cursor}}}, "
        "paginator: {type: cursor, cursor_path: next, cursor_param: after}}}"
    )


def test_a_capped_search_starts_again_from_the_cursor(rest, api):
    rows = [{"id": n, "at": n // 4} for n in range(301)]
    ties = [{"id": n, "at": n // 55} for n in range(220)]
    api.routes = {
        "refuses": search(rows, "refuses"),
        "exclusive": search(rows, "refuses", is_exclusive=True),
        "counts": search(rows, "counts", 110),
        "ends": search(rows, "ends"),
        "ties": search(ties, "refuses"),
    }
    resources = [*map(searching, ["refuses", "exclusive", "counts"])]
    resources += [searching("ends", "max_results: 90,"), searching("ties", "", "row_order: asc")]

    found = read(rest(resources=", ".join(resources)))

    assert found == dict.fromkeys(api.routes, rows) | {"ties": ties}


def test_each_search_of_a_repeat_starts_again_by_itself(rest, api):
    rows = {"new": [{"id": n, "at": n} for n in range(150)], "old": [{"id": -1, "at": 0}]}
    api.routes = {"items": lambda request: search(rows[request.query["kind"]], "refuses")(request)}
    repeat = "repeat: {kind: [new, old]},"
    assert read(rest(resources=searching("items", repeat)))["items"] == rows["new"] + rows["old"]
    sorted_ = searching("items", repeat, "row_order: asc")
    assert "`repeat` starts its rows over" in mistakes(rest(resources=sorted_))


@pytest.mark.parametrize(
    ("at", "said"),
    [(lambda n: n * 37 % 200, "have it sort by 'at'"), (lambda n: min(n, 30), "share one 'at'")],
)
def test_a_search_that_cannot_start_again_fails(rest, api, at, said):
    api.routes = {"items": search([{"id": n, "at": at(n)} for n in range(200)], "refuses")}
    error = str(failure(rest(resources=searching("items"))))
    assert "result window is too large" in error and said in error


def test_a_search_that_turns_out_unsorted_after_a_new_start_fails(rest, api):
    rows = [{"id": n, "at": 95 if n == 120 else n} for n in range(150)]
    api.routes = {"items": search(rows, "refuses")}
    assert "is not sorted by it" in str(failure(rest(resources=searching("items"))))


def test_a_nested_list_that_has_more_is_followed_or_stops_the_run(rest, api):
    lines = [{"id": n} for n in range(25)]

    def page(request):
        start = request.number("after", -1) + 1
        return {"data": lines[start : start + 10], "has_more": start + 10 < len(lines)}

    def row(**says):
        return {"data": [{"id": 1, "lines": {"data": lines[:10], **says}}], "has_more": False}

    api.routes = {
        "lines/1": page,
        "rest": {"data": lines[10:]},
        "own": row(has_more=True, url="/lines/1"),
        "linked": row(paging={"next": {"link": f"{api.url}/rest?after=9"}}),
        **dict.fromkeys(["written", "ignored", "dropped", "cut"], row(has_more=True)),
    }
    client = (
        "paginator: {type: cursor, cursor_path: 'data[-1].id', cursor_param: after, "
        "has_more_path: has_more}"
    )
    resources = (
        "own, linked, {name: written, endpoint: {nested: {lines: 'lines/{parent.id}'}}}, "
        "{name: ignored, endpoint: {nested: {lines: ignore}}}, dropped"
    )
    tables = "tables: {dropped: {drop: [lines.has_more]}}"
    project = rest(resources=resources, client=client, source=tables)

    project.ok("run")

    sizes = {"own": 25, "linked": 25, "written": 25, "ignored": 10, "dropped": 10}
    for name, size in sizes.items():
        stored = project.rows("raw", f"select id from {name}__lines__data order by 1")
        assert stored == [(n,) for n in range(size)], name
    failed = rest(resources="cut", client=client).cli("run")
    assert failed.exit_code == 1 and "only the first 10 of its 'lines'" in failed.output


def test_a_python_source_with_a_cut_list_stops_the_run(make_project):
    project = make_project(
        "sources: {it: {type: it.orders}}\npipelines: {p: {source: it, destination: duckdb}}",
        {
            "sources/it.py": """
                def orders():
                    yield {"id": 1, "has_more": True, "tags": [], "a": {"next": "x", "b": []}}
                    yield {"id": 2, "items": {"nodes": [1], "pageInfo": {"hasNextPage": True}}}
            """
        },
    )
    assert "drop: [items.pageInfo]" in project.cli("run").output


def test_mistakes_in_the_keys_are_found_with_no_network(rest):
    wrong = {
        "{graphql: none.graphql}": "cannot read none.graphql",
        "{graphql: '{ a(first: 9) { nodes { id } } }'}": "not whether there are more",
        "{format: xml}": "format: Input should be",
        "{job: {poll: a, download: b}}": "'done' is missing",
        "{job: {download: b, timeout: soon}}": "timeout",
        "{job: {download: b, pol: a}}": "Did you mean 'poll'",
        "{max_results: 0}": "greater than 0",
        "{incremental: {cursor_path: at, step: 30}}": "step 30 is not a length of time",
        "{incremental: {cursor_path: at, step: 1d}}": "grows from an `initial_value`",
        "{incremental: {cursor_path: at, step: 1d, initial_value: 2024-01-01}}": "window's ends",
    }
    for endpoint, said in wrong.items():
        assert said in mistakes(rest(endpoint)), endpoint
