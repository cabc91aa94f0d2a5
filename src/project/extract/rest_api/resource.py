"""An endpoint as a dlt resource: which parents and which ranges of its cursor it is asked for."""

import hashlib
from collections.abc import Callable, Iterator
from datetime import date
from functools import partial
from types import SimpleNamespace
from typing import Any

import dlt
from dlt.extract import DltResource
from dlt.extract.incremental import Incremental
from dlt.extract.items import DataItemWithMeta
from dlt.sources.rest_api.config_setup import (
    build_parent_record,
    collect_resolved_values,
    convert_incremental_values,
    setup_incremental_object,
)
from dlt.sources.rest_api.typing import ResolvedParam

from project.errors import RunError, UsageError
from project.extract.rest_api.changes import Watched
from project.extract.rest_api.keyset import by_keyset, with_checkpoints
from project.extract.rest_api.listing import REQUEST, Values
from project.extract.rest_api.paths import placeholders
from project.extract.rest_api.search import searched
from project.rows.cursor.parents import PARENTS, OfParent, ParentCursors
from project.rows.cursor.steps import Repeats, WindowEnd, up_to, windows

NO_HINTS = ("endpoint", "include_from_parent", "processing_steps", "parallelized")
STARTS = {"incremental.start_value", "incremental.last_value"}


class EndpointResource:
    """`parent_key` names the fields that tell parents apart, if not those of the request."""

    def __init__(
        self,
        entry: dict[str, Any],
        listing: Watched,
        resolved: list[ResolvedParam],
        step: str | None,
        parent_key: list[str] | None,
    ) -> None:
        self._entry, self._listing, self._resolved = entry, listing, resolved
        self._parent_key = parent_key
        endpoint = listing.endpoint
        written, params = dict(endpoint.get("incremental") or {}), endpoint.get("params", {})
        self.step = step or written.get("step")
        self.has_windows = bool(self.step or endpoint.get("keyset"))
        self._is_per_parent = written.get("per_parent", True) and parent_key != []
        dlts: Any = {k: v for k, v in written.items() if k not in ("step", "per_parent")}
        self._cursor, self._names, self._convert = setup_incremental_object(params, dlts)
        endpoint["params"] = {k: v for k, v in params.items() if not isinstance(v, dict)}
        sent = placeholders([endpoint.get(key) for key in REQUEST])
        self._sends_start = bool(self._names and (self._names.start or sent & STARTS))
        sends_end = self._names and (self._names.end or "incremental.end_value" in sent)
        if self.step and not (self._sends_start and sends_end):
            raise UsageError(
                f"'{entry['name']}' has a `step`, and its request does not send a window's ends",
                "Send {incremental.start_value} and {incremental.end_value}, or name a "
                "start_param and an end_param.",
            )
        if endpoint.get("repeat") and self._cursor is not None and self._cursor.row_order:
            raise UsageError(
                f"'{entry['name']}' has `row_order`, but `repeat` starts its rows over",
                "Take `row_order` out, or write a resource for each value, with one `table_name`.",
            )
        if entry.get("include_from_parent") and not resolved:
            raise UsageError(f"'{entry['name']}' has `include_from_parent`, but no parent")
        self._starts: ParentCursors | None = None

    def resource(self, parent: DltResource | None) -> DltResource:
        def rows(cursor: Incremental[Any] | None) -> Iterator[Any]:
            yield from self._pages({}, cursor, cursor.start_value if cursor is not None else None)

        def rows_of(parents: list[Any], cursor: Incremental[Any] | None) -> Iterator[Any]:
            for each in parents if isinstance(parents, list) else [parents]:
                yield from self._of_parent(each, cursor)

        hints = {key: value for key, value in self._entry.items() if key not in NO_HINTS}
        hints |= {} if parent is None else {"data_from": parent}
        function: Any = rows if parent is None else rows_of
        resource: DltResource = dlt.resource(function, **hints)(cursor=self._cursor)
        for step in self._entry.get("processing_steps", ()):
            for kind in (kind for kind in ("filter", "map", "yield_map") if kind in step):
                getattr(resource, f"add_{kind}")(step[kind])
        if self._entry["parallelized"] and parent is None:
            resource.parallelize()
        return resource

    def _of_parent(self, parent: dict[str, Any], cursor: Incremental[Any] | None) -> Iterator[Any]:
        values = collect_resolved_values(parent, self._resolved, None, None)
        name = self._resolved[0].resolve_config["resource"]
        inherited = build_parent_record(parent, name, self._entry.get("include_from_parent"))
        meta, start = None, cursor.start_value if cursor is not None else None
        named = {name: values[name] for name in sorted(values) if not name.startswith("escaped.")}
        if cursor is not None and (starts := self._parent_cursors(cursor)):
            key = map(parent.get, self._parent_key) if self._parent_key else named.values()
            meta = OfParent(hashlib.sha256(repr(list(map(str, key))).encode()).hexdigest()[:16])
            start = starts.start(meta)

        def pages() -> Iterator[list[Any]]:
            for page in self._pages(values, cursor, start):
                rows = [row | inherited for row in page] if inherited else page
                self._listing.note_parent(named, rows)
                yield rows

        if self._entry["parallelized"]:
            yield lambda: DataItemWithMeta(meta, [row for page in pages() for row in page])
        else:
            yield from (DataItemWithMeta(meta, page) for page in pages())

    def _parent_cursors(self, cursor: Incremental[Any]) -> ParentCursors | None:
        if cursor.end_value is not None or cursor.last_value_func not in (max, min):
            return None
        if not self._is_per_parent:
            cursor.get_state().pop(PARENTS, None)  # type: ignore[misc]
        elif not self._starts:
            self._starts = ParentCursors(cursor, cursor.get_state(), dlt.current.resource())
        return self._starts

    def _pages(self, values: Values, cursor: Incremental[Any] | None, start: Any) -> Iterator[Any]:
        if cursor is None:
            yield from self._range(values, None, None, None)
        elif not self.step:
            yield from self._range(values, cursor, start, cursor.end_value)
        else:
            repeats, spans = Repeats(), windows(cursor, start, self.step)
            for low, high in spans:
                repeats.next_request()
                for page in self._range(values, cursor, low, high):
                    yield repeats.without(up_to(spans[-1][1], page, cursor))
                if not self._resolved:
                    yield DataItemWithMeta(WindowEnd(high), [])

    def _range(
        self, values: Values, cursor: Incremental[Any] | None, low: Any, high: Any
    ) -> Iterator[Any]:
        most, count = self._listing.endpoint.get("max_results"), 0
        if cursor is not None and self._sends_start and "job" not in self._listing.endpoint:
            choices = self._listing.choices()
            for choice in choices:  # Each is a search of its own, and says nothing of the others.
                pages_from = partial(self._request, values, cursor, high, choice)
                for item in self._searched(pages_from, values, low, cursor, most):
                    if not isinstance(item, WindowEnd):
                        yield item
                    elif not (self.step or self._resolved or choices[1:]):
                        yield DataItemWithMeta(item, [])
            return
        for page in self._request(values, cursor, high, None, low):
            if most and (count := count + len(page)) >= most:
                raise RunError(
                    f"{self._entry['name']}: the search gave {count:,} results, and may have more",
                    "Give it a cursor, and send {incremental.start_value}.",
                )
            yield page

    def _searched(
        self,
        pages_from: Callable[[Any], Iterator[list[Any]]],
        values: Values,
        low: Any,
        cursor: Incremental[Any],
        most: int | None,
    ) -> Iterator[list[Any] | WindowEnd]:
        keyset = self._listing.endpoint.get("keyset")
        if keyset and keyset != "checkpoints":
            has_list = "overflow" in self._listing.endpoint
            whole = self._listing.overflow(values) if has_list else None
            return by_keyset(pages_from, low, cursor, most, whole)
        pages = searched(pages_from, low, cursor, most)
        return with_checkpoints(pages, low, cursor) if keyset else pages

    def _request(
        self,
        values: Values,
        cursor: Incremental[Any] | None,
        high: Any,
        choice: Values | None,
        low: Any,
    ) -> Iterator[list[Any]]:
        if cursor is None:
            return self._listing.pages(values)
        span: Any = SimpleNamespace(
            initial_value=cursor.initial_value, start_value=low, last_value=low, end_value=high
        )
        spell: Callable[[Any], Any] = self._convert or self._spelt
        names = (self._names.start, self._names.end) if self._names else (None, None)
        params = {name: spell(end) for name, end in zip(names, (low, high), strict=True) if name}
        ends = convert_incremental_values(span, spell)
        return self._listing.pages(values | {"incremental": span} | ends, params | (choice or {}))

    def _spelt(self, value: Any) -> Any:
        """The readers of files make times of what was ISO text."""
        is_typed = isinstance(value, date) and "format" in self._listing.endpoint
        return value.isoformat().replace("+00:00", "Z") if is_typed else value
