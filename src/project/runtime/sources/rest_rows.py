"""Finds the rows in a response, and tells them from an error that came with status 200."""

import re
from typing import Any
from zlib import crc32

import dlt
from dlt.common import jsonpath
from dlt.sources.helpers.rest_client.detector import RECORD_KEY_PATTERNS, find_all_lists
from requests import Response

from project.errors import RunError
from project.runtime.sources.rest_http import excerpt, place

ERROR = re.compile(r"err(ors?)?[_ -]?(message|msg|code|description)?|fault|exception", re.I)
REMARK = re.compile(r"(status_?)?(message|msg)|details?|reason|notes?|information", re.I)
STATUS = re.compile(r"(status_?)?code|status|success|ok", re.I)
# Keys that describe a response, not a record.
ENVELOPE = re.compile(
    rf"{ERROR.pattern}|{REMARK.pattern}|{STATUS.pattern}|warnings?|retry.*"
    r"|request_?id|timestamp|_?meta(data)?|_?links|pag(e|ing|ination)\w*|per_?page|offset|limit"
    r"|next\w*|prev\w*|cursors?|has_?more|total\w*|count",
    re.I,
)
TOTAL = re.compile(r"total_?(count|results|items|records|size|elements)?|count", re.I)
FAILED = re.compile(r"error|fail(ed|ure)?|false|[45]\d\d")
NO_ERROR = ("0", "ok", "success", "none", "false")
IDENTITY = re.compile(r"(?!request|trace|correlation)(\w+_)?(uu)?id|name|key", re.I)


class RowFinder:
    def __init__(self, resource: str, path: str, selector: str | None) -> None:
        self.resource, self.selector = resource, selector
        # The path may hold a key, and this goes into the state.
        self.endpoint = f"{resource} {crc32(path.encode()):x}"
        if selector:
            # `data[*].node` finds nothing in an empty list too, so `data` is what must be there.
            container, *self.wildcards = re.split(r"\[(?!['\"])|\.[*.]", selector)
            self.container, self.path = map(jsonpath.compile_path, (container or "$", selector))

    def __deepcopy__(self, memo: object) -> "RowFinder":
        return self

    def rows(self, response: Response) -> tuple[list[Any], bool]:
        """The rows, and whether they came as a list, which more pages may continue."""
        if response.status_code == 204:
            return [], False
        document = response.json()
        find = self._detected if self.selector in (None, "$") else self._selected
        found = find(response)
        if self._is_error(document, found):
            raise self._refusal(response)
        return ([found], False) if isinstance(found, dict) else (found or [], True)

    def _is_error(self, document: Any, found: Any) -> bool:
        if isinstance(document, list):
            return len(document) == 1 and _reports_failure(document[0]) and _is_bare(document[0])
        # A record that was asked for by its path may well say `status: failed` of itself.
        is_record = self.selector and found and any(map(IDENTITY.fullmatch, _keys(document)))
        if _reports_failure(document) and not is_record:
            return True
        if isinstance(found, dict):
            is_remark = _reports_failure(found) or any(map(REMARK.fullmatch, found))
            return _is_bare(found) and (is_remark or not self.selector)
        return not isinstance(found, list | None)

    def _selected(self, response: Response) -> Any:
        document = response.json()
        if not self.container.find(document):
            return self._absent(response, str(self.selector))
        values = [match.value for match in self.path.find(document)]
        is_one = len(values) == 1 and (not self.wildcards or isinstance(values[0], list))
        return values[0] if is_one else values

    def _detected(self, response: Response) -> Any:
        """The list is looked for where earlier pages and runs had it: an error has none there."""
        found = document = response.json()
        known = dlt.current.source_state().setdefault("rows_at", {})
        path = known.get(self.endpoint)
        if self.selector and path != []:
            path = None if isinstance(document, dict) else ()
        elif path is None:
            path = self._guess(document)
        if path is None:
            present = {key: value for key, value in document.items() if value is not None}
            says_none = present != document or announced_total(document) == 0 or not document
            is_empty = says_none and _is_bare(present) and not any(map(REMARK.fullmatch, present))
            return None if is_empty else document
        for key in path:
            found = found[key] if key in _keys(found) else False
        if not isinstance(found, list | None):
            return self._absent(response, ".".join(path) or "$")
        if found:
            known[self.endpoint] = list(path)
        return found

    def _guess(self, document: Any) -> tuple[str, ...] | None:
        if not isinstance(document, dict):
            return ()

        def rank(found: tuple[tuple[str, ...], list[Any]]) -> tuple[bool, ...]:
            key, has_objects = found[0][-1], any(isinstance(row, dict) for row in found[1][:1])
            is_plain = not ENVELOPE.fullmatch(key)
            return key == self.resource, key in RECORD_KEY_PATTERNS, has_objects, is_plain

        every = find_all_lists(document, result=[])
        lists = [found for found in every if rank(found)[0] or not ERROR.fullmatch(found[0][0])]
        return max(lists, key=rank)[0] if lists else None

    def _absent(self, response: Response, where: str) -> None:
        """Some APIs leave the list out when they count no rows."""
        document = response.json()
        if announced_total(document) != 0 and not _reports_failure(document):
            # Only keys are shown: the values may be personal data.
            raise RunError(
                f"{self.resource}: {place(response.url)} answered with no list of rows at "
                f"'{where}'; its keys are {_keys(document)[:10]}",
                "If the rows are elsewhere, say where with data_selector.",
            )

    def _refusal(self, response: Response) -> RunError:
        document = response.json()
        if isinstance(document, dict):
            document = {key: value for key, value in document.items() if ENVELOPE.fullmatch(key)}
        said = excerpt(response, str(document)) if document else ""
        return RunError(
            f"{self.resource}: {place(response.url)} answered {response.status_code} with an "
            f"error in place of rows{said}",
            "Run again later. To take such an answer as no rows, list it under response_actions.",
        )


def announced_total(document: Any) -> int | None:
    """How many rows a response says there are in all."""
    counts = (document[key] for key in _keys(document) if TOTAL.fullmatch(key))
    return max((count for count in counts if type(count) is int), default=None)


def _keys(document: Any) -> list[str]:
    return list(document) if isinstance(document, dict) else []


def _reports_failure(document: Any) -> bool:
    for key in _keys(document):
        value = document[key]
        said = str(value.get("code", value) if isinstance(value, dict) else value).lower()
        if (ERROR.fullmatch(key) and value and said not in NO_ERROR) or (
            STATUS.fullmatch(key) and FAILED.fullmatch(said)
        ):
            return True
    return False


def _is_bare(document: Any) -> bool:
    """Whether it has no key of a record, like {"message": "busy"}."""
    return all(map(ENVELOPE.fullmatch, _keys(document)))
