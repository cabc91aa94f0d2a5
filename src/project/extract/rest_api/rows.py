"""Finds the rows in a response, and tells them from an error that came with status 200."""

import re
from itertools import chain
from typing import Any
from zlib import crc32

import dlt
from dlt.common import jsonpath
from dlt.sources.helpers.rest_client.detector import RECORD_KEY_PATTERNS, find_all_lists
from requests import Response

from project.errors import RunError
from project.extract.envelope import ERROR, REMARK, is_bare, is_envelope, keys, reports_failure
from project.extract.rest_api import graphql
from project.extract.rest_api.more import Signs
from project.extract.rest_api.paginators import SINGLE_PAGE, to_write
from project.extract.rest_api.paths import json_path
from project.extract.rest_api.response import CutShort, excerpt, place
from project.rows.naming import fold
from project.rows.spec.resources import is_snapshot

IDENTITY = re.compile(r"(?!request|trace|correlation|incident)(\w+_)?(uu)?id|name|key", re.I)
ABSENT = object()


class RowFinder:
    """Where an endpoint once had a list, later pages and runs must have one: an error has none."""

    def __init__(
        self, resource: str, path: str, selector: str | None, paging: str, is_graphql: bool = False
    ) -> None:
        """`paging` is the type of the endpoint's paginator."""
        self.resource, self.selector, self.paging = resource, selector, paging
        self.is_graphql = is_graphql
        # The path may hold a key, and this goes into the state.
        self.endpoint = f"{resource} {crc32(f'{path} {selector}'.encode()):x}"
        # `data[*].node` finds nothing in an empty list too, so `data` is what must be there.
        container, *self.wildcards = re.split(r"\[(?!['\"])|\.[*.]", selector or "$")
        self.container, self.path = map(jsonpath.compile_path, (container or "$", selector or "$"))

    def __deepcopy__(self, memo: object) -> "RowFinder":
        return self

    def rows(self, response: Response) -> tuple[list[Any], bool]:
        """The rows, and whether they came as a list, which more pages may continue."""
        if response.status_code == 204:
            return [], False
        document, known = response.json(), dlt.current.source_state().setdefault("rows_at", {})
        was_list = self.endpoint in known
        path = [] if self.selector else known[self.endpoint] if was_list else self._locate(document)
        found = self._find(document, path)
        if self._is_error(document, found):
            raise self._refusal(response, document)
        if isinstance(found, list):
            if found or not path:
                known[self.endpoint] = path
            return found, True
        is_absent = found is ABSENT or (was_list and found is document)
        if found is None or ((is_absent or found is document) and _is_empty(response, is_absent)):
            return [], True
        is_pending = response.status_code == 202 and self.paging != "single_page"
        if was_list or is_pending or not self._is_record(found):
            # Only keys are shown: the values may be personal data.
            where = self.selector or ".".join(path) or "$"
            raise self._error(
                response,
                f"no list of rows at '{where}'; its keys are {keys(document)[:10]}",
                self._advice(document, found, was_list),
            )
        self._check_fields(response, found)
        return [found], False

    def list_in(self, records: list[Any]) -> tuple[str | None, list[Any]]:
        """The list of objects that a single record holds, and the selector that would read it."""
        found: Any = records[0] if records else None
        for key in (path := self._guess(found)):
            found = found[key]
        if not path or not any(map(keys, found[:1])):
            return None, []
        start = "" if self.selector in (None, "$") else f"{self.selector}."
        return start + json_path(path), found

    def _advice(self, document: Any, found: Any, was_list: bool) -> str:
        hints = ["Run again later."]
        if (path := json_path(self._guess(document))) and path != self.selector:
            hints.append(f"If the rows are at '{path}', {to_write(data_selector=path)}")
        if was_list:
            hints.append("If the endpoint has changed for good: project pipeline NAME drop")
        elif keys(document):
            selector = self.selector if self.selector and keys(found) else "$"
            advice = to_write(data_selector=selector, paginator=SINGLE_PAGE)
            hints.append(f"If this is its one record, {advice}")
        return "\n".join(hints)

    def _locate(self, document: Any) -> list[str]:
        return (self.is_graphql and graphql.path_of_rows(document)) or self._guess(document)

    def _guess(self, document: Any) -> list[str]:
        """The path of the likeliest list; an empty one if the document has none."""
        ranks: dict[tuple[str, ...], tuple[bool, ...]] = {}
        for path, found in find_all_lists(document, result=[]) if keys(document) else []:
            is_named, has_objects = path[-1] == self.resource, any(map(keys, found[:1]))
            is_usual = path[-1] in (*RECORD_KEY_PATTERNS, "result", "value")
            # `details` beside a `message` explain it, and `tags` beside an `id` are a field.
            explains = REMARK.fullmatch(path[0]) and "message" in document and not is_usual
            is_field = "id" in document and not (is_usual or has_objects)
            if is_named or not (ERROR.fullmatch(path[0]) or explains or is_field):
                ranks[path] = is_named, is_usual, has_objects, not is_envelope(path[-1])
        return [*max(ranks, key=ranks.__getitem__)] if ranks else []

    def _find(self, document: Any, path: list[str]) -> Any:
        for key in path:
            document = document[key] if key in keys(document) else ABSENT
        containers = self.container.find(document)
        # To jsonpath, `[*]` of an object is that object.
        wants_list = self.wildcards[:1] and self.wildcards[0].startswith("*]")
        if not containers or (wants_list and keys(containers[0].value)):
            return ABSENT
        values = [match.value for match in self.path.find(document)]
        if len(values) == 1 and (not self.wildcards or isinstance(values[0], list | None)):
            return values[0]
        is_nested = all(type(each) is list and all(map(keys, each)) for each in values)
        return list(chain(*values)) if is_nested else values

    def _is_error(self, document: Any, found: Any) -> bool:
        if isinstance(document, list):
            return len(document) == 1 and reports_failure(document[0]) and is_bare(document[0])
        # A record that was asked for by its path may well say `status: failed` of itself.
        is_record = self.selector and found and any(map(IDENTITY.fullmatch, keys(document)))
        rest = {k: document[k] for k in keys(document) if not found or document[k] is not found}
        if reports_failure(rest) and not is_record:
            return True
        said = {key: found[key] for key in keys(found) if found[key] is not None}
        return is_bare(said) and (reports_failure(said) or any(map(REMARK.fullmatch, said)))

    def _is_record(self, found: Any) -> bool:
        """Whether an object, where a list is more usual, is the endpoint's one record."""
        if not isinstance(found, dict) or (is_bare(found) and not self.selector):
            return False
        is_rich = any(map(IDENTITY.fullmatch, found)) or find_all_lists(found, result=[])
        return bool(is_rich) or self.paging in ("auto", "single_page")

    def _check_fields(self, response: Response, record: dict[str, Any]) -> None:
        """An object may replace a table only if it is like the last one, or like the table."""
        if dlt.current.resource().is_transformer:
            return
        seen, columns = dlt.current.source_state().setdefault("fields", {}), _replaced_columns()
        fields = [fold(key) for key, value in record.items() if not isinstance(value, list | None)]
        usual = seen.get(self.endpoint, columns)
        if columns and fields and 2 * sum(field in usual for field in fields) <= len(fields):
            raise self._error(
                response,
                f"one object unlike the stored rows; its keys are {keys(record)[:10]}",
                "Run again later. If the endpoint has changed: project pipeline NAME drop",
            )
        seen[self.endpoint] = fields

    def _refusal(self, response: Response, document: Any) -> RunError:
        if isinstance(document, dict):  # Its other keys may hold personal data.
            document = {key: document[key] for key in document if is_envelope(key)}
        return self._error(
            response,
            f"an error in place of rows{excerpt(response, str(document or ''))}",
            "Run again later. To take such an answer as no rows, list it in response_actions; "
            "with `action: retry`, it is asked for again.",
            CutShort,
        )

    def _error(
        self, response: Response, what: str, hint: str, kind: type[RunError] = RunError
    ) -> RunError:
        answered = f"{place(response.url)} answered {response.status_code}"
        return kind(f"{self.resource}: {answered} with {what}", hint)


def _is_empty(response: Response, is_absent: bool) -> bool:
    """Some APIs leave an empty list out, or make it null."""
    if not isinstance(document := response.json(), dict):
        return False
    if document.keys() <= {"kind", "etag"}:
        return not _replaced_columns()
    counts_none = Signs(response, []).announced_total() == 0
    present = {key: value for key, value in document.items() if value is not None}
    return counts_none if is_absent else is_bare(present) and (counts_none or present != document)


def _replaced_columns() -> set[str]:
    """The stored columns of the table that this response alone would replace."""
    resource, pipeline = dlt.current.resource(), dlt.current.pipeline()
    if resource.is_transformer or not is_snapshot(resource):
        return set()
    return {
        fold(column.partition("__")[0])
        for name in pipeline.schema_names
        for table in pipeline.schemas[name].data_tables(seen_data_only=True)
        if table.get("resource") == resource.name
        for column in table["columns"]
    }
