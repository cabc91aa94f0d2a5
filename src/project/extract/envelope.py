"""What a JSON document says beside its rows: that it is an error, or how many there are."""

import re
from collections.abc import Iterator
from typing import Any

ERROR = re.compile(r"err(ors?)?[_ -]?(message|msg|code|description)?|fault|exception", re.I)
REMARK = re.compile(r"(status_?)?(message|msg)|details?|reason|notes?|information", re.I)
STATUS = re.compile(r"(status_?)?code|status|success|ok", re.I)
PAGING = re.compile(r"\w*meta(data)?|_?links|pag(e|ing|ination)\w*|cursors?|info", re.I)
TOTAL = re.compile(
    r"(x-(wp-)?)?total[_-]?(count|results|items|records|entries|size|elements)?"
    r"|count|resultSizeEstimate",
    re.I,
)
# Keys that describe a response, not a record.
ENVELOPE = re.compile(
    "|".join(kind.pattern for kind in (ERROR, REMARK, STATUS, PAGING, TOTAL))
    + r"|warnings?|retry.*|request_?id|timestamp|per_?page|offset|limit|(next|prev|total)\w*"
    r"|has_?more",
    re.I,
)
FAILED = re.compile(r"error|fail(ed|ure)?|false|[45]\d\d")
COUNT = re.compile(r"\d{1,18}")
NO_ERROR = ("0", "ok", "success", "none", "false")


def keys(document: object) -> list[str]:
    return [str(key) for key in document] if isinstance(document, dict) else []


def is_bare(document: object) -> bool:
    """Whether it has no key of a record, like {"message": "busy"}."""
    return all(map(ENVELOPE.fullmatch, keys(document)))


def reports_failure(document: Any) -> bool:
    for key in keys(document):
        if ERROR.fullmatch(key) or STATUS.fullmatch(key):
            value = document[key]
            said = str(value.get("code", value) if isinstance(value, dict) else value).lower()
            if FAILED.fullmatch(said) if STATUS.fullmatch(key) else value and said not in NO_ERROR:
                return True
    return False


def announced_total(document: Any) -> int | None:
    """How many rows there are in all."""
    return max(_totals(document), default=None)


def _totals(document: Any) -> Iterator[int]:
    """At the top, in a part like `meta`, or on the way to the rows."""
    for key in keys(document):
        value = document[key]
        if TOTAL.fullmatch(key):
            yield from [int(value)] if COUNT.fullmatch(str(value)) else []
        elif PAGING.fullmatch(key) or _holds_list(value):
            yield from _totals(value)


def _holds_list(value: object) -> bool:
    parts = value.values() if isinstance(value, dict) else ()
    return any(isinstance(part, list) or _holds_list(part) for part in parts)
