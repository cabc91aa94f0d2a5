"""Paging that neither skips rows, repeats them, stops short, nor goes on for ever."""

import re
from collections.abc import Callable
from typing import Any

import dlt
from dlt.common import jsonpath
from dlt.sources.helpers.rest_client.paginators import (
    BasePaginator,
    BaseReferencePaginator,
    HeaderCursorPaginator,
    OffsetPaginator,
    PageNumberPaginator,
    RangePaginator,
)
from requests import Request, Response

from project.errors import RunError
from project.extract.envelope import has_id
from project.extract.rest_api.more import Signs
from project.extract.rest_api.paginators import (
    COUNTING,
    PARAMETERS,
    SINGLE_PAGE,
    Paging,
    make_paginator,
    to_write,
    with_other_parameter,
    without,
)
from project.extract.rest_api.response import CutShort, place
from project.extract.rest_api.rows import RowFinder

MOST_EMPTY_PAGES = 1000
# With one of these, it is the user who says where paging ends.
OWN_ENDS = {"maximum_page", "maximum_offset", "has_more_path"}


class CheckedPaginator(BasePaginator):
    """Stands before one of dlt's paginators, or detects one, and sees each page before it loads.

    `written` holds the settings that the user gave; only the others are corrected. With
    `may_be_record`, the path ends in an id, and is paged only if it answers with a list.
    `on_start` is told of each first request.
    """

    def __init__(
        self,
        written: Paging,
        may_be_record: bool,
        rows: RowFinder,
        on_start: Callable[[Request], None],
    ) -> None:
        super().__init__()
        self.written = written
        self.declared = make_paginator(written)
        self.may_be_record = may_be_record
        self.finder = rows
        self.on_start = on_start

    def init_request(self, request: Request) -> None:
        self.on_start(request)
        # The settings in force, and their paginator. The first answer may choose both.
        self.paging, self.paginator = self.written, self.declared
        self.is_done = self.is_record = False
        self.pages = self.count = self.empty_pages = 0
        self.contents: set[int] = set()
        self.first_total = 0
        self.last_rows: list[str] = []
        # dlt spells a cursor that has no value yet as "None".
        request.params = {key: value for key, value in request.params.items() if value != "None"}
        if self.paginator:
            self.paginator.init_request(Request() if self.may_be_record else request)
        self.requests = {_identity(request)}

    @property
    def has_next_page(self) -> bool:
        return not self.is_done

    def update_state(self, response: Response, data: list[Any] | None = None) -> None:
        assert data is not None
        rows, is_list = self.finder.rows(response)
        # One object that holds a list may be a page of it.
        self.held_at, listed = (None, rows) if is_list else self.finder.list_in(rows)
        self.pages += 1
        if self.pages == 1:
            expects_one = self.may_be_record or not is_list
            self.is_record = expects_one and has_id(
                response.json() if is_list else rows and rows[0]
            )
        self.signs = Signs(response, listed, self.is_record)
        if self.pages == 1:
            self._choose(is_list)
        content = hash(repr(rows))
        is_repeat = content in self.contents
        self.contents |= {content} if rows else set()
        if response.status_code == 204:
            self.is_done = True
        elif self._starts_at_one(response, rows, is_repeat):
            rows = []
        elif is_repeat:
            self._check_repeated_page()
            rows, self.is_done = [], True
        else:
            self._advance(response, listed or rows)
            if self.is_done and (is_list or listed):
                self._check_end(listed)
                if self.pages > 1 and self.paging["type"] not in COUNTING:
                    self._check_count()
            rows = self._without_overlap(rows)
        data[:] = rows  # dlt goes on to load this very list.

    def update_request(self, request: Request) -> None:
        if self.is_done or not self.paginator:
            return
        try:
            self.paginator.update_request(request)
        except (ValueError, TypeError, AttributeError):
            raise self._error("has no valid link to its next page", self._other_paging()) from None
        if not request.url:
            self.is_done = True  # An empty link ends the pages, as null does.
        elif _identity(request) in self.requests:
            self._end_at_repeat("points back to a page that was already read")
        self.requests.add(_identity(request))

    def _choose(self, is_list: bool) -> None:
        if (self.may_be_record or not self.declared) and (self.is_record or not is_list):
            self.paging = SINGLE_PAGE
        elif not self.declared:
            self.paging = self.written | self.signs.paging("cursor_body_path" in self.written)
        else:
            return
        self.paginator = make_paginator(self.paging)

    def _advance(self, response: Response, rows: list[Any]) -> None:
        paginator = self.paginator
        assert paginator
        self.count += len(rows)
        if self.pages == 1:
            self.first_total = self.signs.announced_total() or 0
        self.empty_pages = 0 if rows else self.empty_pages + 1
        if self.empty_pages > MOST_EMPTY_PAGES:
            raise self._error(f"sent {MOST_EMPTY_PAGES} empty pages in a row", self._end_at_empty())
        if isinstance(paginator, OffsetPaginator):
            # A server may cap the page size below `limit`.
            paginator.value_step = len(rows) or paginator.limit
        if isinstance(paginator, RangePaginator):
            self._check_total(paginator, response, rows)
        try:
            paginator.update_state(response, rows)
        except ValueError as error:
            # dlt quotes the whole response, personal data included.
            cause = re.split(r",? got `", str(error))[0]
            paging = without(self.paging, "has_more_path", "stop_after_empty_page")
            hint = f"To page without it, {to_write(paginator=paging | {'total_path': None})}"
            raise self._error(f"cannot be paged: {cause}", hint) from None
        self.is_done = not self._leads_on(paginator)
        self.is_done |= not rows and bool(self.written.get("stop_after_empty_page"))

    def _leads_on(self, paginator: BasePaginator) -> bool:
        if not isinstance(paginator, BaseReferencePaginator):
            return paginator.has_next_page
        headers = self.signs.response.headers
        if isinstance(paginator, HeaderCursorPaginator) and not headers.get(paginator.cursor_key):
            return False
        # The last page of an export says so, and keeps a link at which to look again later.
        is_last = "has_more_path" not in self.written and self.signs.flag() is False
        return paginator.has_next_page and not is_last

    def _without_overlap(self, rows: list[Any]) -> list[Any]:
        """If a page was short because the server filtered it, the next starts too early."""
        if not isinstance(self.paginator, OffsetPaginator) or not rows:
            return rows
        is_short = len(rows) < self.paginator.limit
        if not is_short and not self.last_rows:
            return rows
        before, texts = self.last_rows, list(map(repr, rows))
        self.last_rows = texts if is_short else []
        # Without an id, two equal rows may be two events.
        if texts[0] not in before or not has_id(rows[0]):
            return rows
        tail = before[before.index(texts[0]) :]
        if texts[: len(tail)] != tail:
            return rows
        note = (
            f"{self.finder.resource}: rows that ended one page and began the next are loaded once"
        )
        dlt.current.resource_metrics().setdefault("notes", []).append(note)
        return rows[len(tail) :]

    def _starts_at_one(self, response: Response, rows: list[Any], is_repeat: bool) -> bool:
        """dlt counts pages from 0. Where they start at 1, page 0 is empty or is page 1."""
        paginator = self.paginator
        if not isinstance(paginator, PageNumberPaginator) or paginator.base_index:
            return False
        if self.written.keys() & {"base_page", "page"}:
            return False
        if self.pages == 1 and not rows and self.signs.announced_total() != 0:
            paginator.base_index = paginator.current_value = 1
        elif self.pages == 2 and is_repeat:
            paginator.base_index = 1
            paginator.update_state(response, rows)
            self.is_done = not paginator.has_next_page
        return bool(paginator.base_index)

    def _check_repeated_page(self) -> None:
        """Some servers answer a page past the end with the last one."""
        signs, what = self.signs, "sent the same page again"
        is_first = len(self.contents) == 1
        if self.count == signs.announced_total():
            return
        # On a path that ends in an id, the client's paginator was only a try.
        is_try = self.may_be_record and is_first and self.paging["type"] in COUNTING
        if is_try and (signs.flag() or signs.has_token() or self._has_second_page()):
            raise self._stops_short(self._other_paging())
        if is_try:
            return
        if not is_first or self.paging["type"] not in PARAMETERS:
            self._end_at_repeat(what)
        elif self.paging.get("page", self.paging.get("base_page")) == 0:
            paging = without(self.paging, "page") | {"base_page": 1}
            raise self._error(what, f"If its pages start at 1, {to_write(paginator=paging)}")
        elif self.written.get("stop_at_repeat"):
            self._check_count()
        else:
            raise self._error(
                what,
                "It may not know the parameter that asked for the next page. If so, "
                f"{to_write(paginator=with_other_parameter(self.paging))}\n"
                f"If it has only one page, {to_write(paginator=SINGLE_PAGE)}",
            )

    def _end_at_repeat(self, what: str) -> None:
        if not self.written.get("stop_at_repeat"):
            advice = to_write(paginator=self.paging | {"stop_at_repeat": True})
            raise self._error(what, f"If that is how this API ends, {advice}")
        self.is_done = True
        self._check_count()

    def _check_total(self, paginator: RangePaginator, response: Response, rows: list[Any]) -> None:
        path = paginator.total_path
        totals = jsonpath.find_values(path, response.json()) if path else []
        if not totals and "total_path" not in self.written and paginator.stop_after_empty_page:
            paginator.total_path = None  # dlt's default names a key that this API lacks.
        if rows or not totals or not str(totals[0]).isdecimal() or "page" in self.written:
            return
        # The total may count rows or pages.
        reached = max(self.count, paginator.current_value - paginator.base_index)
        if paginator.stop_after_empty_page and self.count and reached < int(totals[0]):
            raise self._ran_out(totals[0])

    def _check_end(self, rows: list[Any]) -> None:
        """A paginator that does not fit the API ends after one page, with no complaint."""
        written, kind = self.written, self.paging["type"]
        is_own_end = not rows and written.get("stop_after_empty_page")
        is_own_end = is_own_end or written.get("type") == "single_page"
        if is_own_end or (written.keys() & OWN_ENDS and kind != "single_page"):
            return
        more = self.signs.flag()
        if more is None and rows and self.pages == 1:
            more = not (kind in COUNTING and self.declared) and self._has_second_page()
        if not more:
            return
        if kind in COUNTING and rows:
            hint = (
                f"If its total is wrong, {to_write(paginator=self.paging | {'total_path': None})}"
            )
        elif not rows:
            hint = self._end_at_empty()
        elif self.pages > 1:
            hint = "Run again later, or narrow the query."
        else:
            hint = self._other_paging()
        raise self._stops_short(hint)

    def _has_second_page(self) -> bool:
        signs = self.signs
        if signs.has_link() or self._client_leads_on():
            return True
        if self.is_record and self.held_at:
            return False  # Its numbers may count anything.
        total = signs.total()
        is_short = (total or 0) > self.count and "total_path" not in self.written
        is_unpaged = total is None and self.paging["type"] == "single_page"
        return is_short or (signs.page_count() or 0) > 1 or (is_unpaged and signs.has_token())

    def _client_leads_on(self) -> bool:
        """Whether the client's paginator, which a single object is read without, finds a link."""
        if self.paginator is self.declared or not isinstance(self.declared, BaseReferencePaginator):
            return False
        paginator = make_paginator(without(self.written, "has_more_path"))
        assert paginator
        paginator.update_state(self.signs.response, [None])
        request = Request(url=self.signs.response.url)
        if not self._leads_on(paginator):
            return False
        try:
            paginator.update_request(request)
        except (ValueError, TypeError, AttributeError):
            return False
        return bool(request.url)

    def _check_count(self) -> None:
        """Rows may come or go meanwhile, so the first page and the last must both announce more."""
        total = min(self.first_total, self.signs.announced_total() or 0)
        is_own = self.written.keys() & {*OWN_ENDS, "total_path"}
        if self.count < total and not (is_own or "resultSizeEstimate" in self.signs.response.text):
            raise self._ran_out(total)

    def _other_paging(self) -> str:
        """Advice for a first page whose paging the paginator in force does not fit."""
        is_unused = self.declared and self.paginator is not self.declared
        fits = is_unused and (self.written["type"] in COUNTING or self._client_leads_on())
        paging = self.written if fits else self.signs.likely_paging(self.count)
        selector = {"data_selector": self.held_at} if self.held_at else {}
        return (
            f"To read all its pages, {to_write(**selector, paginator=paging)}\n"
            f"To load only this one, {to_write(paginator=SINGLE_PAGE)}"
        )

    def _end_at_empty(self) -> str:
        paging = self.paging | {"stop_after_empty_page": True}
        return f"If an empty page is its last, {to_write(paginator=paging)}"

    def _stops_short(self, hint: str) -> RunError:
        what = f"has more than the {self.count} rows that were read"
        return self._error(f"{what}, and its next page was not found", hint, CutShort)

    def _ran_out(self, total: object) -> RunError:
        advice = to_write(paginator=self.paging | {"total_path": None})
        return self._error(
            f"announced a total of {total}, but ran out after {self.count} rows",
            f"Narrow the query. If its total is not to be trusted, {advice}",
            CutShort,
        )

    def _error(self, what: str, hint: str, kind: type[RunError] = RunError) -> RunError:
        return kind(f"{self.finder.resource}: {place(self.signs.response.url)} {what}", hint)


def _identity(request: Request) -> int:
    return hash(repr([request.url, request.params or None, request.json]))
