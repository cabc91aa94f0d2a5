"""Doing what a message about paging says gives every row."""

import re

import pytest
import yaml
from support.api import Reply
from support.sources import failure, read

ROWS = [{"id": number} for number in range(46)]
CHILD = "lists/{resources.lists.id}"


def pages(spell, parameter="at", size=10, first=0, step=1):
    """`spell` makes an answer of a page's rows and the next page's place, which is None at last."""

    def page(request):
        start = max(request.number(parameter, first) - first, 0) * step
        return spell(ROWS[start : start + size], start + size if start + size < 46 else None)

    return page


def numbered(spell, parameter="page"):
    return pages(lambda rows, _: spell(rows), parameter, first=1, step=10)


def link(at):
    return at and f"?at={at}"


def clamped(request):
    return ROWS[min(request.number("page") - 1, 4) * 10 :][:10]


def endless(request):
    at = request.number("at")
    return {"data": ROWS[at : at + 10], "next": link(at + 10)}


def odata(rows, at):
    return {"value": rows, "@odata.count": 46} | ({"@odata.nextLink": link(at)} if at else {})


def loads(rest, endpoint, client=""):
    resources = ["lists", {"name": "items", "endpoint": {"path": "items"} | endpoint}]
    listed = yaml.safe_dump(resources, default_flow_style=True, width=9999).strip()[1:-1]
    return rest(resources=listed, client=client and f"paginator: {client}")


def advice_in(error, parameter=None):
    """Each set of lines that the message says to write."""
    blocks = re.findall(r"under its endpoint:\n((?:    .*\n?)+)", error.hint)
    return [yaml.safe_load(block.replace("NAME", parameter or "NAME")) for block in blocks]


@pytest.fixture
def served(api):
    def serve(route):
        api.routes |= {"lists": [{"id": 1}], "items": route, "lists/1": route}

    return serve


LINKED = pages(lambda rows, at: {"data": rows, "next": link(at)})
LINKED_IN_HEADER = pages(
    lambda rows, at: Reply(rows, headers={"Link": f"<?at={at}>; rel=next"} if at else {})
)
SHORT = pages(lambda rows, at: {"data": rows, "next": link(at), "total": 900})
BY_OFFSET = pages(lambda rows, _: {"data": rows, "total": 46}, "offset")
OFFSET = {"type": "offset", "limit": 10}
# The endpoint's paginator, the API, what the message says, and the parameter that the API knows.
STOPS = {
    "link repeats": (
        "json_link",
        pages(lambda rows, at: {"data": rows, "next": link(at or 40)}),
        "points back",
    ),
    "detected link repeats": (
        "auto",
        pages(lambda rows, at: {"data": rows, "next_page": link(at or 40)}),
        "points back",
    ),
    "header link repeats": (
        "header_link",
        pages(lambda rows, at: Reply(rows, headers={"Link": f"<?at={at or 40}>; rel=next"})),
        "points back",
    ),
    "cursor repeats on an empty page": (
        {"type": "cursor", "cursor_path": "next", "cursor_param": "at"},
        pages(lambda rows, at: {"data": rows, "next": at or 46}),
        "points back",
    ),
    "last page for ever": ({"type": "page_number", "base_page": 1}, clamped, "same page again"),
    "pages from 1": (
        {"type": "page_number", "base_page": 0},
        numbered(lambda rows: rows),
        "same page again",
    ),
    "page parameter": ("page_number", numbered(lambda rows: rows, "p"), "same page again", "p"),
    "offset parameter": (OFFSET, pages(lambda rows, _: rows, "skip"), "same page again", "skip"),
    "cursor parameter": (
        "auto",
        pages(lambda rows, at: {"data": rows, "next_token": at}, "token"),
        "points back|same page again",
        "token",
    ),
    "empty pages for ever": ("json_link", endless, "empty pages in a row"),
    "links end before the total": ("json_link", SHORT, "ran out"),
    "detected links end before it": ("auto", SHORT, "ran out"),
    "offsets end before it": (
        OFFSET,
        pages(lambda rows, _: {"data": rows, "total": 900}, "offset"),
        "ran out",
    ),
    "detected pages end before it": (
        "auto",
        numbered(lambda rows: {"data": rows, "total_pages": 90}),
        "ran out",
    ),
    "total is missing": (OFFSET | {"total_path": "sum"}, BY_OFFSET, "cannot be paged"),
    "flag is missing": (OFFSET | {"has_more_path": "more"}, BY_OFFSET, "cannot be paged"),
    "total is too low": (
        OFFSET,
        pages(lambda rows, at: {"data": rows, "total": 20, "has_more": bool(at)}, "offset"),
        "was not found",
    ),
    "always more": (
        OFFSET,
        pages(lambda rows, _: {"data": rows, "has_more": True}, "offset"),
        "was not found",
    ),
    "link elsewhere": (
        "json_link",
        pages(lambda rows, at: {"data": rows, "paging": {"next": link(at)}}),
        "was not found",
    ),
    "link in a key with dots": ("json_link", pages(odata), "was not found"),
    "link in an object": (
        "json_link",
        pages(lambda rows, at: {"data": rows, "next": at and {"href": link(at)}}),
        "no valid link",
    ),
    "only a total": ("auto", BY_OFFSET, "was not found"),
    "only a last page": (
        "auto",
        numbered(lambda rows: {"data": rows, "last_page": 5}),
        "was not found",
    ),
    "only a token": (
        "auto",
        lambda got: pages(lambda rows, at: {"data": rows, "marker": at and f"0_{at}"}, "m")(got),
        "was not found",
        "m",
    ),
    "token in a header": (
        "auto",
        pages(lambda rows, at: Reply(rows, headers={"X-Next-Cursor": at or ""}), "c"),
        "was not found",
        "c",
    ),
}


@pytest.mark.parametrize("case", STOPS)
def test_the_first_advice_gives_every_row(rest, served, monkeypatch, case):
    monkeypatch.setattr("project.extract.rest_api.paging.MOST_EMPTY_PAGES", 3)
    paginator, route, said, *parameter = STOPS[case]
    served(route)
    error = failure(loads(rest, {"paginator": paginator}))
    assert re.search(said, error.message)
    assert read(loads(rest, advice_in(error, *parameter)[0]))["items"] == ROWS


@pytest.mark.parametrize("paginator", ["auto", OFFSET])
def test_the_advice_for_one_page_gives_that_page(rest, served, paginator):
    served({"data": ROWS, "total": 900})
    error = failure(loads(rest, {"paginator": paginator}))
    assert read(loads(rest, advice_in(error)[1]))["items"] == ROWS


def test_the_advice_for_an_offset_with_no_limit(rest, served):
    served(BY_OFFSET)
    error = failure(loads(rest, {"paginator": "offset"}))
    added = yaml.safe_load(re.search(r"limit: \d+", str(error))[0])
    assert read(loads(rest, {"paginator": {"type": "offset", **added}}))["items"] == ROWS


@pytest.mark.parametrize(
    ("endpoint", "answer", "rows"),
    [
        ({}, Reply({"id": 7, "state": "done"}, 202), [{"id": 7, "state": "done"}]),
        ({"data_selector": "job"}, Reply({"job": {"id": 7}}, 202), [{"id": 7}]),
        ({"paginator": "json_link"}, {"queued": 3}, [{"queued": 3}]),
        ({"paginator": "single_page"}, {"count": 3}, [{"count": 3}]),
        ({"data_selector": "data"}, {"d": {"my rows": ROWS}}, ROWS),
    ],
)
def test_the_advice_for_an_answer_with_no_list(rest, served, endpoint, answer, rows):
    served(answer)
    error = failure(loads(rest, endpoint))
    assert read(loads(rest, endpoint | advice_in(error)[0]))["items"] == rows


EXPORT = pages(lambda rows, at: {"data": rows, "next": link(at or 45), "end_of_stream": not at})


@pytest.mark.parametrize(
    ("paginator", "route"),
    [
        ("json_link", EXPORT),
        ("auto", EXPORT),
        ("auto", pages(odata)),
        ({"type": "json_link", "next_url_path": "@odata.nextLink"}, pages(odata)),
    ],
)
def test_an_export_and_odata_need_no_advice(rest, served, paginator, route):
    served(route)
    assert read(loads(rest, {"paginator": paginator}))["items"] == ROWS


def test_an_end_at_a_repeat_or_at_a_flag_is_still_held_to_the_total(rest, served):
    served(pages(lambda rows, at: {"data": rows, "next": link(10), "total": 46}))
    paginator = {"type": "json_link", "stop_at_repeat": True}
    assert "ran out after 20" in str(failure(loads(rest, {"paginator": paginator})))
    served(pages(lambda rows, at: {"data": rows, "next": link(at), "total": 46, "more": at == 10}))
    assert "ran out after 20" in str(failure(loads(rest, {})))


@pytest.mark.parametrize(
    ("client", "selector", "route"),
    [
        ("json_link", "data", LINKED),
        ("", "data", LINKED),
        ("{type: offset, limit: 20}", "$", pages(lambda rows, _: rows, "offset")),
        ("page_number", "$", numbered(lambda rows: rows)),
        ("{type: offset, limit: 20}", "$", ROWS),
        ("page_number", "$", ROWS),
    ],
)
def test_a_list_at_a_path_that_ends_in_an_id_is_paged(rest, api, served, client, selector, route):
    served(route)
    api.routes["lists"] = {"data": [{"id": 1}], "total": 1}
    assert read(loads(rest, {"path": CHILD, "data_selector": selector}, client))["items"] == ROWS


@pytest.mark.parametrize(
    ("client", "route"),
    [
        ("json_link", LINKED),
        ("", LINKED),
        ("{type: offset, limit: 10}", BY_OFFSET),
        ("{type: offset, limit: 10}", LINKED_IN_HEADER),
        ("", pages(lambda rows, at: {"id": 1, "people": rows, "next": link(at)})),
        ("", pages(lambda rows, at: {"id": 1, "tracks": {"items": rows, "next": link(at)}})),
        (
            "{type: json_link, next_url_path: onward}",
            pages(lambda rows, at: {"id": 1, "people": rows, "onward": link(at)}),
        ),
    ],
)
def test_one_page_of_a_list_there_stops(rest, api, served, client, route):
    served(route)
    api.routes["lists"] = {"data": [{"id": 1}], "total": 1}
    error = failure(loads(rest, {"path": CHILD}, client))
    assert "more than the 10 rows" in error.message
    assert read(loads(rest, {"path": CHILD} | advice_in(error)[0], client))["items"] == ROWS


@pytest.mark.parametrize("client", ["json_link", "{type: offset, limit: 10}", ""])
def test_a_record_there_is_asked_for_once_and_loads_whole(rest, api, served, client):
    record = {"id": 1, "total": 900, "next": 2, "info": {"pages": 300}, "authors": ROWS[:2]}
    served(record)
    api.routes["lists"] = {"data": [{"id": 1}], "total": 1}
    assert read(loads(rest, {"path": CHILD}, client))["items"] == [record]
    assert [request.query for request in api.requests if request.path == "lists/1"] == [{}]
