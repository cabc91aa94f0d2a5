"""Finds the rows in a response, and tells them from an error that came with status 200."""

import re
from typing import Any

import dlt
from dlt.common import jsonpath
from dlt.sources.helpers.rest_client.detector import RECORD_KEY_PATTERNS, find_all_lists
from requests import Response

from project.errors import RunError
from project.runtime.sources.rest_http import excerpt, place

ERROR = re.compile(r"err(ors?)?[_ -]?(message|msg|code|description)?|fault|exception", re.I)
REMARK = re.compile(r"(status_?)?(message|msg)|details?|reason|notes?|information", re.I)
# Keys that describe a response, not a record.
ENVELOPE = re.compile(
    rf"{ERROR.pattern}|{REMARK.pattern}|(status_?)?code|status|success|ok|warnings?|retry.*"
    r"|request_?id|timestamp|_?meta(data)?|_?links|pag(e|ing|ination)\w*|per_?page|offset|limit"
    r"|next\w*|prev\w*|cursors?|has_?more|total\w*|count",
    re.I,
)
TOTAL = re.compile(r"total_?(count|results|items|records|size|elements)?|count", re.I)
FAILED = ("error", "fail", "failed", "failure", "ko")


class RowFinder:
    def __init__(self, resource: str, selector: str | None) -> None:
        self.resource = resource
        self.selector = selector
        if selector:
            self.path = jsonpath.compile_path(selector)
            # `data[*].node` finds nothing in an empty list too, so `data` is what must be there.
            self.container = jsonpath.compile_path(re.split(r"\[|\.\*|\.\.", selector)[0] or "$")

    def __deepcopy__(self, memo: object) -> "RowFinder":
        return self

    def rows(self, response: Response) -> tuple[list[Any], bool]:
        """The rows, and whether they came as a list, which more pages may continue."""
        document = response.json()
        if response.status_code == 204:
            return [], False
        found = self._selected(response) if self.selector else self._detected(response)
        if found is not document and _reports_failure(document):
            raise self._refusal(response)
        if found is None or isinstance(found, list):
            if found and isinstance(found[0], dict) and not found[1:] and _is_bare_error(found[0]):
                raise self._refusal(response)
            return found or [], True
        # A record may well say `status: failed` of itself.
        if not isinstance(found, dict) or _is_bare_error(found) or self._is_error_record(found):
            raise self._refusal(response)
        return [found], False

    def _is_error_record(self, record: dict[str, Any]) -> bool:
        is_named = any(re.fullmatch(r"(?!request|trace).*id|name|key", key, re.I) for key in record)
        return _reports_failure(record) and not is_named

    def _selected(self, response: Response) -> Any:
        document = response.json()
        if not self.container.find(document):
            return self._absent(response, str(self.selector))
        values = [match.value for match in self.path.find(document)]
        return values[0] if len(values) == 1 else values

    def _detected(self, response: Response) -> Any:
        """The list is looked for where earlier pages and runs had it: an error has none there."""
        document = response.json()
        known = dlt.current.source_state().setdefault("rows_at", {})
        path = known.get(self.resource)
        if path is None:
            path = self._guess(document)
        if path is None:
            is_blank = (None in document.values() or announced_total(document) == 0) and all(
                value is None or ENVELOPE.fullmatch(key) for key, value in document.items()
            )
            return None if is_blank or not document else document
        found = document
        for key in path:
            if not isinstance(found, dict) or key not in found:
                return self._absent(response, ".".join(path))
            found = found[key]
        if found is not None and not isinstance(found, list):
            return self._absent(response, ".".join(path) or "the top")
        if found:
            known[self.resource] = list(path)
        return found

    def _guess(self, document: Any) -> tuple[str, ...] | None:
        if not isinstance(document, dict):
            return ()

        def rank(found: tuple[tuple[str, ...], list[Any]]) -> tuple[bool, ...]:
            key, has_rows = found[0][-1], any(isinstance(row, dict) for row in found[1][:1])
            return key == self.resource, key in RECORD_KEY_PATTERNS, has_rows

        lists = [
            found
            for found in find_all_lists(document, result=[])
            if rank(found)[0] or ERROR.fullmatch(found[0][0]) is None
            if any(rank(found)[:2]) or not ENVELOPE.fullmatch(found[0][0]) or rank(found)[2]
        ]
        return max(lists, key=rank)[0] if lists else None

    def _absent(self, response: Response, where: str) -> None:
        """Some APIs leave the list out when they count no rows."""
        document = response.json()
        if _reports_failure(document):
            raise self._refusal(response)
        if announced_total(document) != 0:
            # Only keys are shown: the values may be personal data.
            keys = ", ".join(list(document)[:10]) if isinstance(document, dict) else ""
            raise RunError(
                f"{self.resource}: {place(response.url)} answered with no list of rows at "
                f"'{where}'" + (f" (it has: {keys})" if keys else ""),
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
    if not isinstance(document, dict):
        return None
    counts = (value for key, value in document.items() if TOTAL.fullmatch(key))
    return max((count for count in counts if type(count) is int), default=None)


def _reports_failure(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    codes = [str(document.get(key)) for key in ("status", "code", "status_code", "statusCode")]
    return (
        any(ERROR.fullmatch(key) and value and value != "0" for key, value in document.items())
        or any(document.get(key) is False for key in ("ok", "success"))
        or any(code.lower() in FAILED or re.fullmatch(r"[45]\d\d", code) for code in codes)
    )


def _is_bare_error(record: dict[str, Any]) -> bool:
    """Nothing but a remark, as in {"message": "busy"}."""
    is_remark = _reports_failure(record) or any(REMARK.fullmatch(key) for key in record)
    return is_remark and all(ENVELOPE.fullmatch(key) for key in record)
