import json
import random
import threading
import time
from base64 import b64encode
from decimal import Decimal

import pytest
from support.api import Reply
from support.servers import closed_port
from support.sources import failure, mistakes, read

from project.extract.rest_api.response import exact_number

pytestmark = pytest.mark.usefixtures("databases_stay_open")

ROWS = [{"id": number} for number in range(250)]
SECRET = "s3cr3t-Zq81"


def by_offset(cap, **about):
    def page(request):
        start = request.number("offset")
        return {"data": ROWS[start : start + min(cap, request.number("limit", cap))], **about}

    return page


def by_number(first, below_first=None, **about):
    def page(request):
        number = request.number("page", first) - first
        start = max(number, 0) * 50
        is_empty = number < 0 and below_first == "empty"
        return {"data": [] if is_empty else ROWS[start : start + 50], **about}

    return page


def by_link(spell):
    def page(request):
        start = int(request.query.get("cursor", 0))
        return spell(ROWS[start : start + 100], start + 100 if start < 200 else None)

    return page


def clamped(request):
    start = min(request.number("page") - 1, 4) * 50
    return {"data": ROWS[start : start + 50], "total": 250}


def filtered(request):
    """Cuts the page first, and then leaves out the rows that are not to be seen."""
    stored, start = (
        [each for row in ROWS for each in [None] * (row["id"] % 4 == 1) + [row]],
        request.number("offset"),
    )
    return {"data": list(filter(None, stored[start : start + 100]))}


def linked(total):
    return by_link(
        lambda rows, at: {"data": rows, "next": at and f"/items?cursor={at}", "total": total(at)}
    )


PAGED = {
    "filtered after the cut": ("{type: offset, limit: 100}", filtered),
    "links, and rows that come meanwhile": ("json_link", linked(lambda at: 250 if at else 260)),
    "detected, total off": ("{type: auto, total_path: null}", linked(lambda _: 900)),
    "links, total off": ("{type: json_link, total_path: null}", linked(lambda _: 900)),
    "capped offset": ("{type: offset, limit: 100}", by_offset(50, total=250)),
    "capped offset, no total": ("{type: offset, limit: 100}", by_offset(50)),
    "offset, total off": ("{type: offset, limit: 7, total_path: null}", by_offset(99, total=1)),
    "pages from 0": ("page_number", by_number(0, total=5)),
    "pages from 1": ("page_number", by_number(1, total=5)),
    "page 0 is empty": ("page_number", by_number(1, "empty")),
    "total counts rows": ("{type: page_number, base_page: 1}", by_number(1, total=250)),
    "last page for ever": ("{type: page_number, base_page: 1}", clamped),
    "detected pages": ("auto", by_number(1, total_pages=5)),
    "detected cursor": ("auto", by_link(lambda rows, at: {"data": rows, "next_cursor": at})),
    "detected link": (
        "auto",
        by_link(lambda rows, at: {"results": rows, "next": f"/items?cursor={at}" if at else ""}),
    ),
    "header link": (
        "header_link",
        by_link(
            lambda r, at: Reply(r, headers={"Link": f"<?cursor={at}>; rel=next"} if at else {})
        ),
    ),
    "header cursor": (
        "header_cursor",
        by_link(lambda rows, at: Reply(rows, headers={"next": at or ""})),
    ),
    "list left out at the end": (
        "{type: offset, limit: 250}",
        lambda request: {} if request.number("offset") else {"data": ROWS},
    ),
    "token for the next run": ("json_link", {"items": ROWS, "nextSyncToken": "a"}),
    "cursor on the last page": ("json_link", {"data": ROWS, "next_id": 7, "has_more": False}),
    "lists beside the rows": ("auto", {"errors": [], "facets": [], "people": ROWS}),
}


@pytest.mark.parametrize("case", PAGED)
def test_paging_gives_every_row_once(rest, api, case):
    paginator, api.routes["items"] = PAGED[case]
    assert read(rest(f"{{paginator: {paginator}}}")) == {"items": ROWS}


def test_equal_rows_without_an_id_stay_on_both_sides_of_a_page_break(rest, api):
    rows = [{"user_id": n // 2} for n in range(8)]
    api.routes["items"] = lambda request: rows[request.number("offset") :][:3]
    assert read(rest("{paginator: {type: offset, limit: 100}}")) == {"items": rows}


def test_equal_rows_stay_on_both_sides_of_full_pages(rest, api):
    rows = [{"id": n} for n in (1, 2, 7, 7, 8)]
    api.routes["items"] = lambda request: rows[request.number("offset") :][:3]
    assert read(rest("{paginator: {type: offset, limit: 3}}")) == {"items": rows}


def cycle(request):
    return {"data": [{"id": random.random()}], "next": f"/items?at={1 - request.number('at')}"}


BADLY_PAGED = {
    "same cursor": (
        "{type: cursor, cursor_path: next}",
        lambda _: {"data": [{"id": random.random()}], "next": "a"},
        "already read",
    ),
    "cycle of links": ("json_link", cycle, "already read"),
    "new cursor, same page": (
        "{type: cursor, cursor_path: next}",
        lambda _: {"data": ROWS, "next": str(random.random())},
        "same page again",
    ),
    "offset ignored": ("{type: offset, limit: 50}", {"data": ROWS[:50]}, "same page again"),
    "page ignored": ("page_number", {"data": ROWS[:50]}, "same page again"),
    "ends early": ("{type: offset, limit: 100}", by_offset(100, total=900), "total of 900"),
    "links end early": ("json_link", linked(lambda _: 900), "total of 900"),
    "paging not detected": ("auto", by_offset(50, total=250), "more than the 50 rows"),
    "has more": ("auto", {"data": ROWS, "has_more": True}, "more than the 250 rows"),
    "total in meta": ("auto", {"data": ROWS[:9], "meta": {"total": 250}}, "more than the"),
    "total in a header": ("auto", Reply(ROWS[:9], headers={"X-Total-Count": 250}), "more than"),
    "odata": ("json_link", {"value": ROWS, "@odata.nextLink": "/b"}, "more than the"),
    "token named offset": ("auto", {"records": ROWS, "offset": "itr7"}, "more than the"),
    "last page": ("auto", {"data": ROWS, "last_page": 2}, "more than the"),
    "graphql": ("auto", {"a": {"nodes": ROWS, "pageInfo": {"hasNextPage": True}}}, "more than"),
    "link elsewhere": ("json_link", {"data": ROWS, "paging": {"next": "/b"}}, "more than the"),
}


@pytest.mark.parametrize("case", BADLY_PAGED)
def test_paging_that_would_lose_rows_or_never_end_fails(rest, api, case):
    paginator, api.routes["items"], said = BADLY_PAGED[case]
    error = failure(rest(f"{{paginator: {paginator}}}"))
    assert said in str(error)
    assert error.exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize("endpoint", ["{}", "{data_selector: data}", "{data_selector: 'data[*]'}"])
def test_an_error_with_status_200_is_not_rows_and_an_empty_list_is_no_error(rest, api, endpoint):
    project = rest(endpoint)
    for api.routes["items"] in [
        {"error": "busy"},
        {"message": "try again"},
        {"message": "busy", "details": []},
        {"message": "busy", "details": [{"until": "noon"}]},
        Reply({"job": 7}, 202),
        {"status": "maintenance"},
        {"errors": [{"message": "denied"}], "data": None},
        {"status": "error", "data": []},
        {"success": False, "data": [{"id": 1}]},
        [{"errorCode": "LIMIT", "message": "busy"}],
        "busy",
        Reply(b"<html>Sign in</html>", headers={"Content-Type": "text/html"}),
        Reply(b'{"data": [{"id": 1}, '),
        Reply(b""),
    ]:
        assert failure(project).exit_code == 1
    for api.routes["items"] in [
        {"data": []},
        {"data": None},
        {"data": [], "error": None, "errors": [], "errmsg": "ok"},
        {"total": 0},
        Reply(b"", 204),
    ]:
        assert read(project) == {"items": []}


def test_records_may_speak_of_failure_themselves(rest, api):
    job = {"id": 1, "status": "failed", "error": "out of memory"}
    api.routes |= {"jobs": [job], "jobs/1": job, "me": {"login": "ann", "next_visit": "soon"}}
    project = rest(resources="jobs, me, {name: job, endpoint: 'jobs/{resources.jobs.id}'}")
    assert read(project) == {"jobs": [job], "job": [job], "me": [api.routes["me"]]}


def test_a_parents_value_stays_text_in_a_path(rest, api):
    api.routes["tags"] = [{"name": "c#"}, {"name": "why?"}, {"name": "a/b"}]
    for path in ("c%23", "why%3F", "a/b"):
        api.routes[f"tags/{path}/posts"] = lambda got: [{"tag": got.query["tag"]}]
    name = "{resources.tags.name}"
    endpoint = f"{{path: 'tags/{name}/posts', params: {{tag: '{name}'}}}}"
    posts = read(rest(resources=f"tags, {{name: posts, endpoint: {endpoint}}}"))["posts"]
    assert sorted(post["tag"] for post in posts) == ["a/b", "c#", "why?"]


def test_a_list_of_one_is_still_rows(rest, api):
    line = {"message": "disk full", "timestamp": 1}
    api.routes |= {"log": [line], "ids": {"ids": [7]}}
    project = rest(resources="log, {name: ids, endpoint: {data_selector: 'ids[*]'}}")
    assert read(project) == {"log": [line], "ids": [7]}


@pytest.mark.slow
@pytest.mark.parametrize("endpoint", ["{}", "{data_selector: $}"])
def test_replace_keeps_the_old_rows_whatever_the_error_looks_like(rest, api, endpoint):
    project = rest(endpoint, source="resource_defaults: {write_disposition: replace}")
    api.routes["items"] = ROWS[:3]
    project.ok("run")
    for api.routes["items"] in [{"error": "busy"}, {"queued": True}]:
        assert project.cli("run").exit_code == 1
        assert project.rows("raw", "select count(*) from items") == [(3,)]


@pytest.mark.slow
@pytest.mark.parametrize("error", [{"queued": True}, {}, {"id": 7, "title": "Down", "until": 1}])
def test_replace_keeps_the_old_rows_when_no_state_tells_of_the_list(rest, api, error):
    project = rest(source="resource_defaults: {write_disposition: replace}")
    api.routes["items"] = ROWS[:3]
    project.ok("run")
    api.routes["items"] = error
    assert project.cli("pipeline", "load", "run", "--full-refresh").exit_code == 1
    assert project.rows("raw", "select count(*) from items") == [(3,)]


def test_an_object_is_no_row_where_a_list_is_declared_or_was_selected(rest, api):
    api.routes["items"] = {"queued": True}
    assert "no list of rows" in str(failure(rest(client="paginator: json_link")))
    api.routes["items"] = lambda got: {"data": {"id": 1} if got.query else ROWS, "next": "?p=2"}
    paged = rest("{data_selector: data, paginator: json_link}")
    assert "no list of rows" in str(failure(paged))
    api.routes["items"] = {"data": {"queued": True}}
    assert "no list of rows" in str(failure(rest("{data_selector: 'data[*]'}")))


@pytest.mark.slow
def test_each_parent_may_have_a_record_of_its_own_shape_or_none(rest, api):
    shares = [{"C": 3}, {}, {"Go": 1}]
    api.routes |= {"repos": ROWS[:3], **{f"repos/{n}/code": shares[n] for n in range(3)}}
    project = rest(
        resources="repos, {name: code, endpoint: 'repos/{resources.repos.id}/code'}",
        source="resource_defaults: {write_disposition: replace}",
    )
    for _ in range(2):
        project.ok("run")
        assert project.rows("raw", "select sum(c), sum(go) from code") == [(3, 1)]


@pytest.mark.slow
def test_a_single_record_is_one_row_on_every_run_and_no_error_replaces_it(rest, api):
    project = rest(source="tables: {items: {write_disposition: replace, drop: [a, b, c]}}")
    record = {"id": 1, "count": 0, "place": {"city": "Oslo"}, "a": 1, "b": 2, "c": 3}
    for api.routes["items"] in [record | {"tags": []}, record | {"tags": ["a"]}, {"queued": 1}]:
        assert project.cli("run").exit_code == ("queued" in api.routes["items"])
        assert project.rows("raw", "select id, place__city from items") == [(1, "Oslo")]


def test_a_selector_may_match_several_lists_or_one_of_errors(rest, api):
    api.routes["items"] = {"teams": [{"people": ROWS[:1]}, {"people": ROWS[1:3]}]}
    assert read(rest("{data_selector: 'teams[*].people'}")) == {"items": ROWS[:3]}
    api.routes["items"] = {"errors": ROWS[:2]}
    assert read(rest("{data_selector: errors}")) == {"items": ROWS[:2]}


@pytest.mark.slow
def test_numbers_and_text_load_as_they_were_sent(rest, api):
    body = """\ufeff[{"big": 123456789012345678901234, "fine": 0.12345678901234567891, "to": "Zoë"},
                     {"big": 1, "fine": 0.5}]"""
    api.routes["items"] = Reply(body.encode(), headers={"Content-Type": "text/plain"})
    project = rest()
    project.ok("run")
    assert project.rows("raw", 'select big, fine, "to" from items order by big') == [
        (1, Decimal("0.5"), None),
        (123456789012345678901234, Decimal("0.12345678901234567891"), "Zoë"),
    ]


def test_no_json_number_changes_its_value():
    dice = random.Random(1)
    for _ in range(2000):
        digits = [dice.randrange(10 ** dice.randint(1, 18)) for _ in range(2)]
        text = "{}.{}".format(*digits)
        assert Decimal(str(exact_number(text))) == Decimal(text)
    assert type(exact_number("0.30000000000000004")) is type(exact_number("1e-7")) is float
    assert [exact_number("1e400"), exact_number("1E-400")] == [Decimal("1e400"), Decimal("1e-400")]


@pytest.mark.parametrize(
    ("auth", "key", "header", "sent"),
    [
        ("auth: {token: null}", "AUTH__TOKEN", "Authorization", f"Bearer {SECRET}"),
        ("", "AUTH__TOKEN", "Authorization", f"Bearer {SECRET}"),
        ("auth: {type: api_key, name: X-Key}", "AUTH__API_KEY", "X-Key", SECRET),
        (
            "headers: {X-Client-Id: null, X-Version: 2}",
            "HEADERS__X_CLIENT_ID",
            "X-Client-Id",
            SECRET,
        ),
        (
            "auth: {type: http_basic, username: ann}",
            "AUTH__PASSWORD",
            "Authorization",
            f"Basic {b64encode(f'ann:{SECRET}'.encode()).decode()}",
        ),
    ],
)
def test_a_secret_joins_the_client_in_the_manifest(rest, api, monkeypatch, auth, key, header, sent):
    api.routes["items"] = []
    project = rest(client=auth)
    assert mistakes(project) == ""
    if auth:
        assert f"SOURCES__IT__CLIENT__{key}" in str(failure(project))
    monkeypatch.setenv(f"SOURCES__IT__CLIENT__{key}", f"{SECRET}\n")
    read(project)
    assert api.requests[0].headers[header] == sent


def test_oauth_gets_a_token_that_no_error_shows(rest, api):
    api.routes["token"] = {"access_token": SECRET}
    api.routes["items"] = lambda request: Reply({"bad": request.headers["Authorization"]}, 401)
    auth = f"type: oauth2_client_credentials, access_token_url: '{api.url}/token', client_id: me"
    secrets = {".dlt/secrets.toml": '[sources.it.credentials]\nclient_secret = "hush-hush"'}
    said = str(failure(rest(client=f"auth: {{{auth}}}", files=secrets)))
    assert b"client_secret=hush-hush" in api.requests[0].body
    assert 'answered 401 Unauthorized: {"bad": "Bearer ***"}' in said


@pytest.mark.parametrize("is_up", [True, False])
def test_a_key_in_the_query_stays_out_of_errors_and_files(rest, api, is_up):
    api.routes["items"] = lambda request: Reply({"unknown": request.query["appid"]}, 403)
    url = api.url if is_up else f"http://127.0.0.1:{closed_port()}"
    project = rest(f"{{params: {{appid: {SECRET}}}}}", url=url)
    result = project.cli("run")
    assert result.exit_code == 1
    assert f"{url}/items" in result.output
    assert SECRET not in result.output
    assert project.files_holding(SECRET) == []


@pytest.mark.parametrize("written", [SECRET, f'"{SECRET}\\nmore"'])
def test_a_key_in_a_header_of_any_name_stays_out_of_errors(rest, api, written):
    api.routes["items"] = lambda request: Reply({"unknown": request.headers["X-Shop"]}, 403)
    assert SECRET not in str(failure(rest(client=f"headers: {{X-Shop: {written}}}")))


def test_a_key_in_the_body_stays_out_of_errors(rest, api):
    api.routes["items"] = lambda request: Reply(request.body, 400)
    said = str(failure(rest(f"{{method: POST, json: {{shop: {SECRET}}}}}")))
    assert '{"shop": "***"}' in said


def test_one_variable_may_hold_the_whole_auth(rest, api, monkeypatch):
    api.routes["items"] = []
    monkeypatch.setenv("SOURCES__IT__CLIENT__AUTH", json.dumps({"token": SECRET}))
    read(rest())
    assert api.requests[0].headers["Authorization"] == f"Bearer {SECRET}"


def test_a_null_parameter_of_one_endpoint_is_a_secret_or_is_left_out(rest, api, monkeypatch):
    api.routes["items"] = []
    monkeypatch.setenv("SOURCES__IT__CREDENTIALS__APPID", SECRET)
    read(rest("{params: {appid: null, unused: null, draft: false, label: None}}"))
    assert api.requests[0].query == {"appid": SECRET, "draft": "false", "label": "None"}


def test_a_key_in_the_path_is_masked(rest, api):
    said = str(failure(rest(url=f"{api.url}/v1/9f8e7d6c5b4a39281706f5e4")))
    assert f"{api.url}/v1/***/items answered 404" in said


@pytest.mark.slow
def test_incremental_parameters_and_dependent_resources(rest, api):
    posts = [{"id": 1, "at": 10}, {"id": 2, "at": 20}]
    api.routes["posts"] = lambda got: [post for post in posts if post["at"] >= got.number("since")]
    api.routes |= {f"posts/{n}/likes": [{"by": f"fan {n}"}] for n in (1, 3)}
    project = rest(
        resources="""
            {name: posts, endpoint: {
                params: {since: "{incremental.start_value}"}, incremental: {cursor_path: at}}},
            {name: likes, include_from_parent: id, endpoint: {
                path: "posts/{resources.posts.id}/likes",
                response_actions: [{status_code: 404, action: ignore}]}}"""
    )
    project.ok("run")
    posts.append({"id": 3, "at": 30})
    project.ok("run")
    assert [got.query for got in api.requests if got.path == "posts"] == [{}, {"since": "20"}]
    assert project.rows("raw", "select id from posts order by 1") == [(1,), (2,), (3,)]
    assert project.rows("raw", "select _posts_id from likes order by 1") == [(1,), (3,)]


CURSOR = "incremental: {cursor_path: id, initial_value: 0}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "source"),
    [
        ("", f"tables: {{items: {{{CURSOR}}}}}"),
        ("table_name: Items,", f"tables: {{items: {{{CURSOR}}}}}"),
        ("", f"with_args: {{{CURSOR}}}"),
    ],
)
def test_a_cursor_may_be_written_wherever_a_hint_may(rest, api, own, source):
    endpoint = "{params: {since: '{incremental.start_value}'}}"
    project = rest(resources=f"{{name: items, {own} endpoint: {endpoint}}}", source=source)
    for api.routes["items"] in (ROWS[:2], ROWS[:3]):
        project.ok("run")
    assert [got.query for got in api.requests] == [{"since": "0"}, {"since": "1"}]
    assert project.rows("raw", "select id from items order by 1") == [(0,), (1,), (2,)]


def test_a_hidden_field_in_a_path_stays_out_of_errors(rest, api):
    api.routes["people"] = [{"id": 1, "email": "ann@example.com"}]
    project = rest(
        resources="people, {name: orders, endpoint: 'by/{resources.people.email}/orders'}",
        source="tables: {people: {drop: email}}",
    )
    assert "/by/***/orders answered 404" in project.cli("run").stderr
    assert project.files_holding("ann@example.com") == []


@pytest.mark.slow
def test_a_dependent_cursor_starts_at_the_same_place_for_every_parent(rest, api):
    def posts(request):
        number = request.number("page", 1)
        time.sleep(0.05)  # The likes of one page arrive before the next page does.
        return {"data": [{"id": number}], "next": f"/posts?page={number + 1}" * (number < 3)}

    api.routes["posts"] = posts
    for n in (1, 2, 3):
        api.routes[f"posts/{n}/likes"] = lambda got, n=n: [{"at": 9 - n}][got.number("s") > 9 - n :]
    project = rest(
        resources="""posts, {name: likes, endpoint: {path: "posts/{resources.posts.id}/likes",
            incremental: {cursor_path: at, start_param: s, initial_value: 0}}}"""
    )
    project.ok("run")
    assert project.rows("raw", 'select "at" from likes order by 1') == [(6,), (7,), (8,)]


def test_functions_are_named_as_text_and_bodies_are_paged(rest, api):
    def search(request):
        start = json.loads(request.body)["page"]["from"]
        return {"data": ROWS[:6][start : start + 2]}

    api.routes["items"] = search
    project = rest(
        resources="""{name: items, processing_steps: [{filter: steps.is_even}], endpoint: {
            method: post, json: {q: all},
            paginator: {type: offset, limit: 2, offset_body_path: page.from}}}""",
        files={"sources/steps.py": "def is_even(row): return row['id'] % 2 == 0"},
    )
    assert read(project) == {"items": ROWS[:6:2]}


def test_endpoints_are_read_side_by_side_on_few_connections(rest, api):
    together = threading.Barrier(4, timeout=30)
    names = [f"e{number}" for number in range(12)]
    api.routes |= dict.fromkeys(names, lambda _: [{"place": together.wait()}])
    assert all(len(rows) == 1 for rows in read(rest(resources=", ".join(names))).values())
    assert len(api.connections) <= 5


@pytest.mark.slow
def test_after_a_429_every_endpoint_waits(rest, api):
    together, refused, later = threading.Barrier(3, timeout=30), [], []

    def limited(_):
        if refused:
            later.append(time.monotonic())
            return ROWS[:1]
        together.wait()
        refused.append(time.monotonic())
        return Reply({}, 429, {"Retry-After": 1})

    api.routes |= dict.fromkeys("abc", limited)
    assert read(rest(resources="a, b, c")) == dict.fromkeys("abc", ROWS[:1])
    assert len(later) == 3
    assert min(later) >= min(refused) + 1


@pytest.mark.parametrize(
    ("reply", "requests"),
    [(Reply({}, 429), 3), (Reply({}, 429, {"Retry-After": 86400}), 1), (Reply({}, 503), 3)],
)
def test_retries_end(rest, api, reply, requests):
    api.routes["items"] = reply
    assert f"answered {reply.status}" in str(failure(rest()))
    assert len(api.requests) == requests


@pytest.mark.slow
def test_a_signal_ends_a_run_that_waits_to_retry_or_for_an_answer(rest, api):
    ended = threading.Event()
    api.handle_error = lambda *_: None  # By the time it answers, nobody listens.
    api.routes |= {f"s{status}": Reply({}, status, {"Retry-After": 250}) for status in (429, 503)}
    api.routes["silent"] = lambda _: ended.wait() and []
    patient = {"RUNTIME__REQUEST_TIMEOUT": "250"}
    runs = [rest(resources=path).fork("run", env=patient) for path in api.routes]
    try:
        while len(api.requests) < len(runs) and all(run.poll() is None for run in runs):
            time.sleep(0.05)
        for run in runs:
            run.terminate()
        assert ["interrupted" in run.communicate(timeout=100)[1] for run in runs] == [True] * 3
    finally:
        for run in runs:
            run.kill()
        ended.set()


@pytest.mark.slow
def test_limit_stops_endpoints_that_run_in_threads(rest, api):
    api.routes |= dict.fromkeys("abc", by_offset(5, total=250))
    project = rest(resources="a, b, c", client="paginator: {type: offset, limit: 5}")
    project.ok("pipeline", "load", "run", "--limit", "7")
    assert project.rows("raw", "select count(*) from b") == [(7,)]
    assert len(api.requests) < 20


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"client": "paginater: auto"}, "Did you mean 'paginator'?"),
        ({"client": "paginator: ofset"}, "Did you mean 'offset'?"),
        ({"client": "paginator: offset"}, "needs a 'limit'"),
        ({"client": "paginator: {type: offset, limit: 1, totalpath: n}"}, "mean 'total_path'?"),
        ({"client": "auth: {type: barer, token: abcd}"}, "Did you mean 'bearer'?"),
        ({"client": "auth: {token: abcd…}"}, "no header can hold"),
        ({"client": "auth: {type: api_key, api_key: abcd, location: cookie}"}, "Cookie: null"),
        ({"endpoint": "{params: {filter: {state: open}}}"}, "filter[a]"),
        ({"client": "auth: {tokn: abcd}"}, "Did you mean 'token'?"),
        ({"endpoint": "{data_selecter: a}"}, "Did you mean 'data_selector'?"),
        ({"endpoint": "{incremental: {cursor: a}}"}, "Did you mean 'cursor_path'?"),
        ({"endpoint": "{params: {a: {type: incremental, cursor_pth: a}}}"}, "mean 'cursor_path'?"),
        ({"endpoint": "{method: FETCH}"}, "Choose from: GET, POST"),
        ({"endpoint": "'a/{resources.gone.id}'"}, "gone"),
        ({"resources": "{name: a, write_disposition: marge}"}, "Did you mean 'merge'?"),
        ({"resources": "{name: a, path: b}"}, "belongs under endpoint"),
        ({"endpoint": "{incremental: {cursor_path: a, initial_value: 31/01/2024}}"}, "as text"),
        ({"resources": "{endpoint: a}"}, "'name' is missing"),
        ({"source": "resource_default: {}"}, "Did you mean 'resource_defaults'?"),
        ({"source": "tables: {item: {drop: id}}"}, "Did you mean 'items'?"),
        ({"url": "example.com"}, "must start with https://"),
    ],
)
def test_a_mistake_at_any_depth_is_found_with_no_request(rest, api, written, said):
    project = rest(**written)
    for report in (mistakes(project), str(failure(project))):
        assert report.startswith("dlt.yml:")
        assert said in report
    assert api.requests == []
