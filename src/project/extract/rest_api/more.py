"""Whether a response says, anywhere beside its rows, that there are more of them."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from requests import Response

from project.extract.envelope import (
    ANY_NEXT,
    FIELD,
    FLAGS,
    NEXT,
    OTHER,
    PAGES,
    PAGING,
    TOKEN,
    TOTAL,
    has_id,
    keys,
    plain_name,
)
from project.extract.rest_api.paginators import SINGLE_PAGE, Paging
from project.extract.rest_api.paths import json_path

COUNT = re.compile(r"\d{1,18}")
# A position, or a time zone's offset.
NO_TOKEN = re.compile(r"[+-]?\d*|[+-]\d\d:\d\d")
ROW_RANGE = re.compile(r"(?!bytes).*/(\d+)")
LINK = re.compile(r"https?://|[/?]")


def beside(value: Any, rows: list[Any]) -> Any:
    """A copy of a document without its rows, whose fields say nothing about paging."""
    taken = {id(row) for row in rows if isinstance(row, dict | list)}

    def without(part: Any) -> Any:
        if isinstance(part, dict):
            kept = {key: without(item) for key, item in part.items() if id(item) not in taken}
            is_holder = len(kept) < len(part) or any(map(_is_holder, kept.values()))
            return _Holder(kept) if is_holder else kept
        if isinstance(part, list):
            items = [without(item) for item in part if id(item) not in taken]
            is_holder = part is rows or len(items) < len(part) or any(map(_is_holder, items))
            return _Holders(items) if is_holder else items
        return part

    return without(value)


class _Holder(dict[str, Any]):
    """An object that had rows somewhere inside."""


class _Holders(list[Any]):
    """A list that had rows somewhere inside."""


def _is_holder(value: object) -> bool:
    return isinstance(value, _Holder | _Holders)


def _has_rows_list(value: object) -> bool:
    parts = value.values() if isinstance(value, _Holder) else ()
    return isinstance(value, _Holders) or any(map(_has_rows_list, parts))


class Fact(NamedTuple):
    name: str
    value: object
    # On the way to the rows, in a part like `meta`, or in a header.
    is_near: bool
    # The keys that lead to it, unless a list is on the way.
    path: tuple[str, ...] = ()


class Signs:
    """`is_record` says that the endpoint is expected to give one record, with the rows in it."""

    def __init__(self, response: Response, rows: list[Any], is_record: bool = False) -> None:
        self.response, self.rows, self.is_record = response, rows, is_record

    @cached_property
    def facts(self) -> list[Fact]:
        headers = self.response.headers
        ranged = ROW_RANGE.fullmatch(headers.get("Content-Range", ""))
        return [
            *self._facts(beside(self.response.json(), self.rows), (), is_near=True),
            *(Fact(plain_name(name), value, True) for name, value in headers.items()),
            *([Fact("total", ranged[1], True)] if ranged else []),
        ]

    def flag(self) -> bool | None:
        """What a flag such as `has_more` says, if there is one."""
        said = {
            (fact.is_near, meanings.get(str(fact.value).lower()))
            for name, meanings in FLAGS.items()
            for fact in self._named(name)
        }
        # One that is far from the rows may be about something else, so its no settles nothing.
        ranked = [(True, True), (True, False), (False, True)]
        return next((more for is_near, more in ranked if (is_near, more) in said), None)

    def has_link(self) -> bool:
        """Whether a first page holds a link or a token that leads to a second."""
        return "next" in self.response.links or bool(self._links())

    def has_token(self) -> bool:
        return bool(self._tokens())

    def page_count(self) -> int | None:
        return self._number(self._named(PAGES))

    def total(self) -> int | None:
        """How many rows there are in all."""
        return self._number(self._named(TOTAL))

    def announced_total(self) -> int | None:
        """A total that is surely about the rows."""
        return self._number([fact for fact in self._named(TOTAL) if fact.is_near])

    def paging(self, is_graphql: bool = False) -> Paging:
        """The paging that is plain enough to follow unasked."""
        if is_graphql:
            ends = [fact.path for fact in self.facts if fact.name == "endcursor" and fact.path]
            return {"type": "cursor", "cursor_path": json_path(ends[0])} if ends else SINGLE_PAGE
        if "next" in self.response.links:
            return {"type": "header_link"}
        onward = [fact for fact in self._links() if fact.path and type(fact.value) in (str, int)]
        if link := next((fact for fact in onward if LINK.match(str(fact.value))), None):
            return {"type": "json_link", "next_url_path": json_path(link.path)}
        counts = [f for f in self._named(PAGES) if f.path and COUNT.fullmatch(str(f.value))]
        if count := next((fact for fact in counts if fact.name in ("totalpages", "pages")), None):
            return {"type": "page_number", "total_path": json_path(count.path)}
        if token := next((fact for fact in onward if fact.name.startswith("next")), None):
            return {"type": "cursor", "cursor_path": json_path(token.path)}
        return SINGLE_PAGE

    def likely_paging(self, page_size: int) -> Paging:
        """The paging to advise, where the user knows more than the response shows."""
        plain = self.paging()
        if plain["type"] not in ("single_page", "cursor"):
            return plain
        for fact in [*self._links(), *self._tokens()]:
            if fact.name == "nextpage" and COUNT.fullmatch(str(fact.value)):
                return {"type": "page_number", "base_page": 1, "total_path": None}
            if fact.path:
                return {
                    "type": "cursor",
                    "cursor_path": json_path(fact.path),
                    "cursor_param": "NAME",
                }
            if header := next((h for h in self.response.headers if plain_name(h) == fact.name), ""):
                return {"type": "header_cursor", "cursor_key": header, "cursor_param": "NAME"}
        if self.page_count():
            return {"type": "page_number", "base_page": 1, "total_path": None}
        return {"type": "offset", "limit": page_size}

    def _links(self) -> list[Fact]:
        return [
            fact
            for fact in self.facts
            if NEXT.fullmatch(fact.name)
            or (fact.is_near and not self.is_record and ANY_NEXT.fullmatch(fact.name))
            if fact.value and str(fact.value).lower() not in ("0", "-1", "null")
        ]

    def _tokens(self) -> list[Fact]:
        sent = unquote(f"{self.response.url} {self.response.request.body!r}")
        return [
            fact
            for fact in self._named(TOKEN)
            if isinstance(token := fact.value, str)
            and not (NO_TOKEN.fullmatch(token) or token in sent)
        ]

    def _named(self, name: re.Pattern[str]) -> list[Fact]:
        return [fact for fact in self.facts if name.fullmatch(fact.name)]

    def _number(self, facts: list[Fact]) -> int | None:
        """The largest of those near the rows, or else of the others."""
        counts = (fact for fact in facts if COUNT.fullmatch(str(fact.value)))
        return max(((f.is_near, int(str(f.value))) for f in counts), default=(False, None))[1]

    def _is_own_link(self, value: object) -> bool:
        """A record's `next` may lead to the next record, but not if it leads to this one's URL."""
        path, has_query, _ = value.partition("?") if isinstance(value, str) else ("", "", "")
        return bool(has_query) and (not path or path.endswith(urlsplit(self.response.url).path))

    def _facts(self, part: Any, path: tuple[str, ...], is_near: bool) -> Iterator[Fact]:
        name = path[-1] if path else ""
        describes = bool(PAGING.fullmatch(name)) or name == "link"
        if isinstance(part, list):
            for item in part:
                # Any other item is another record, or wraps one row, as an edge does its node.
                if _has_rows_list(item) or (not _is_holder(item) and (describes or not name)):
                    for fact in self._facts(item, (name or "meta",), is_near=False):
                        yield fact._replace(path=())
            return
        is_entity = has_id(part) and not describes
        if not keys(part) or (is_entity and name and not _is_holder(part)):
            return
        if "next" in (part.get("rel"), part.get("relation")):
            yield Fact("next", part.get("href", part.get("url", True)), is_near)
        is_record = is_entity and (self.is_record or not is_near)
        for key, value in part.items():
            is_field = (
                is_record and FIELD.fullmatch(plain_name(key)) and not self._is_own_link(value)
            )
            if not (is_field or isinstance(value, list) or _is_holder(value)):
                plain, at = _plain(value, (*path, key))
                yield Fact(plain_name(key), plain, is_near, at)
            is_usual = _is_holder(value) or bool(PAGING.fullmatch(key)) or key == "link"
            if is_usual or not (is_entity or OTHER.search(key)):
                yield from self._facts(value, (*path, key), is_near and is_usual)


def _plain(value: Any, path: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
    """What {"href": …} or {"value": …} stands for, and where that is."""
    if not isinstance(value, dict):
        return value, path
    key = next((key for key in ("href", "url", "value") if key in value), None)
    return (value[key], (*path, key)) if key else (any(value.values()) or None, path)
