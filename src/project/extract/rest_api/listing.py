"""The rows that one endpoint gives for one set of placeholder values."""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import urljoin

from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.client import PageData, raise_for_status
from dlt.sources.helpers.rest_client.paginators import BasePaginator, SinglePagePaginator
from dlt.sources.rest_api.config_setup import (
    create_auth,
    create_response_hooks,
    expand_placeholders,
)
from requests import Request, Response

from project.errors import RunError, suggest
from project.extract.envelope import keys
from project.extract.rest_api import formats, graphql, jobs
from project.extract.rest_api.origins import Trust, possible_keys
from project.extract.rest_api.paging import CheckedPaginator
from project.extract.rest_api.paths import fields_of, placeholders
from project.extract.rest_api.response import IN_MEMORY
from project.extract.rest_api.rows import RowFinder
from project.manifest.models import ReadingOptions
from project.rows.checks.cut_lists import CutList, cut_lists

Values = dict[str, Any]
REQUEST = ("path", "headers", "params", "json", "data")
# What an endpoint hands down to those under `job` and `nested`, and to a job's download alone.
OF_A_LOGIN = ("auth", "headers")
OF_THE_ROWS = ("format", "data_selector", "paginator", "nested", *ReadingOptions.__annotations__)


@dataclass
class Listing:
    """`table` has the settings of the resource's table."""

    name: str
    endpoint: dict[str, Any]
    client: dict[str, Any]
    table: dict[str, Any]
    _inner: dict[str, "Listing"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._format = self.endpoint.get("format", "json")
        self._paginator = self._checked_paginator()
        self._texts = set[str]()

    def __deepcopy__(self, memo: object) -> "Listing":
        return self

    def pages(self, values: Values, params: Values | None = None) -> Iterator[list[Any]]:
        """`params` are sent beside the endpoint's own."""
        if "job" in self.endpoint:
            yield from self._exported(values, params)
            return
        settings = self.table | self.endpoint
        is_file = self._format not in ("json", "grid")
        hooks = [self._parse_file] if is_file else []
        pages = self._send(values, params, deepcopy(self._paginator), hooks)
        if self._format == "grid":
            grid = [row for page in pages for row in page]
            yield from formats.rows_of_grid(self.name, grid, settings, self._texts)
            return
        for page in pages:
            if is_file and self._is_long(page.response):
                yield from formats.rows_of_answer(self.name, page.response, settings, self._texts)
                continue
            is_guessed = "graphql" in self.endpoint and "data_selector" not in self.endpoint
            rows = graphql.nodes_of(page) if is_guessed else page
            for cut in cut_lists(rows):
                self._complete(cut, values, page.response.url)
            yield rows

    def answer(self, values: Values, params: Values | None = None) -> Response | None:
        """One request, whose answer is no rows."""
        pages = self._send(values, params, _Unpaged(self._trust), [_allow_empty])
        return next((page.response for page in pages), None)

    def _send(
        self, values: Values, params: Values | None, paginator: BasePaginator, hooks: list[Any]
    ) -> Iterator[PageData[Any]]:
        sent = {key: self._filled(key, values) for key in REQUEST}
        sent["params"] = (sent["params"] or {}) | (params or {})
        actions = create_response_hooks(self.endpoint.get("response_actions"))
        return self._rest_client.paginate(
            method=self.endpoint.get("method", "GET"),
            paginator=paginator,
            data_selector="$",
            hooks={"response": [*(actions["response"] if actions else [raise_for_status]), *hooks]},
            **sent,
        )

    def _filled(self, key: str, values: Values) -> Any:
        written = self.endpoint.get(key)
        for name in placeholders(written) - values.keys():
            if name.startswith(("job.", "parent.")):
                raise RunError(
                    f"{self.name}: there is no {{{name}}} to fill in", suggest(name, values)
                )
        return expand_placeholders(written, values, preserve_value_type=key == "json")

    @cached_property
    def _rest_client(self) -> RESTClient:
        client, auth = self.client, self.endpoint.get("auth", self.client.get("auth"))
        return RESTClient(
            client["base_url"], client.get("headers"), create_auth(auth), session=client["session"]
        )

    def _checked_paginator(self) -> CheckedPaginator:
        endpoint, shared = self.endpoint, self.client.get("paginator") or {}
        if "graphql" in endpoint:
            shared = graphql.paging_of(endpoint["graphql"])
        own = endpoint.get("paginator") or {}
        # dlt's own choice for a path that ends in an id.
        may_be_record = isinstance(own, SinglePagePaginator)
        own = {"type": "auto"} | ({} if may_be_record else own)
        paging = own | shared if own["type"] == "auto" else own
        kind = "auto" if may_be_record and paging["type"] != "single_page" else paging["type"]
        rows = RowFinder(
            self.name, endpoint["path"], endpoint.get("data_selector"), kind, "graphql" in endpoint
        )
        return CheckedPaginator(paging, may_be_record, rows, lambda request: self._trust(request))

    def _trust(self, request: Request) -> None:
        """A path may name a server of its own. One that an answer names is not the user's."""
        endpoint, session = self.endpoint, self.client["session"]
        is_url = re.match(r"https?://[^/?#{]+([/?#]|$)", endpoint["path"], re.I)
        sent = [self.client.get("headers"), endpoint.get("headers"), endpoint.get("params")]
        home = is_url[0] if is_url else self.client["base_url"]
        session.trusts[request] = Trust(home, session.allowed, possible_keys(sent))

    def _parse_file(self, response: Any, **_: object) -> None:
        """The paginator then finds the rows as it would in JSON."""
        if response.is_redirect:
            return
        blocks = formats.rows_of_answer(
            self.name, response, self.table | self.endpoint, self._texts
        )
        rows = [] if self._is_long(response) else [row for block in blocks for row in block]
        response.parsed = response.content, rows

    def _is_long(self, response: Response) -> bool:
        """Whether it is a whole export, to be passed on a block at a time."""
        is_paged = self._paginator.written["type"] not in ("auto", "single_page")
        packing = 10 if response.content.startswith(formats.GZIP) else 1
        is_large = len(response.content) * packing > IN_MEMORY
        return is_large and not is_paged and "next" not in response.links

    def _exported(self, values: Values, params: Values | None) -> Iterator[list[Any]]:
        job = self.endpoint["job"]
        if (started := self.answer(values, params)) is None:
            return

        def poll(known: Values) -> Response | None:
            return self._below("poll", job["poll"]).answer(values | known)

        found = jobs.finished(self.name, job, started, poll if "poll" in job else None)
        download = self._below("download", job["download"], *OF_THE_ROWS, is_link=True)
        for each in jobs.downloads(job["download"]["path"], found) if found is not None else ():
            yield from download.pages(values | each)

    def _complete(self, cut: CutList, values: Values, url: str) -> None:
        """A list that cannot be followed is left for the load to refuse."""
        written, items = self.endpoint.get("nested", {}).get(cut.name), cut.part[cut.key]
        if isinstance(written, dict):
            inner = self._below(f"nested {cut.name}", written)
            found = inner.rows(values | fields_of(cut.parent, "parent"))
            is_bare = cut.key == "edges" and not all("node" in keys(row) for row in found)
            cut.part[cut.key] = [{"node": row} for row in found] if is_bare else found
        elif written == "ignore":
            _holder_of_sign(cut).pop(cut.sign[-1])
            return
        elif cut.link:
            rest = self._below(f"rest {cut.name}", {"path": "{link}"}, is_link=True)
            items += rest.rows({"link": urljoin(url, cut.link)})
        elif isinstance(own := cut.part.get("url"), str):
            whole = self._below(f"whole {cut.name}", {"path": "{link}"}, "paginator")
            found = whole.rows({"link": urljoin(url, own)})
            if len(found) <= len(items) or (items and _id(items[0]) not in map(_id, found)):
                return
            cut.part[cut.key] = found
        else:
            return
        _holder_of_sign(cut)[cut.sign[-1]] = None if cut.sign[-1] == "next" else False

    def overflow(self, values: Values) -> Iterator[list[Any]]:
        yield from self._below("overflow", self.endpoint["overflow"], "nested").pages(values)

    def rows(self, values: Values) -> list[Any]:
        return [row for page in self.pages(values) for row in page]

    def _below(
        self, role: str, written: dict[str, Any], *inherited: str, is_link: bool = False
    ) -> "Listing":
        """With `is_link`, the client's paginator does not apply."""
        if role not in self._inner:
            own = {k: self.endpoint[k] for k in (*OF_A_LOGIN, *inherited) if k in self.endpoint}
            if isinstance(own.get("paginator"), SinglePagePaginator):
                del own["paginator"]
            client = self.client | ({"paginator": None} if is_link else {})
            path = {"path": self.endpoint["path"] if "graphql" in self.endpoint else ""}
            name = self.name if role == "download" else f"{self.name} ({role.split()[-1]})"
            self._inner[role] = Listing(name, path | own | written, client, self.table)
        return self._inner[role]


class _Unpaged(SinglePagePaginator):
    def __init__(self, on_start: Callable[[Request], None]) -> None:
        super().__init__()
        self._on_start = on_start

    def init_request(self, request: Request) -> None:
        self._on_start(request)
        request.params = {key: value for key, value in request.params.items() if value != "None"}


def _allow_empty(response: Any, **_: object) -> None:
    if not response.content:
        response.parsed = response.content, {}


def _holder_of_sign(cut: CutList) -> dict[str, Any]:
    return cut.part[cut.sign[0]] if cut.sign[1:] else cut.part


def _id(item: Any) -> object:
    return item["id"] if "id" in keys(item) else item
