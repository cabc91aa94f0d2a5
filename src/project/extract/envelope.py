"""The names by which a JSON document speaks of itself: of an error, a total or a next page."""

import re
from typing import Any

ERROR = re.compile(r"err(ors?)?[_ -]?(message|msg|code|description)?|fault|exception", re.I)
REMARK = re.compile(r"(status_?)?(message|msg)|details?|reason|notes?|information", re.I)
STATUS = re.compile(r"(status_?)?code|status|success|ok", re.I)
PAGING = re.compile(r"\w*meta(data)?|_?links|pag(e|ing|ination)\w*|cursors?|info", re.I)
# Parts that count something other than the rows.
OTHER = re.compile(
    r"rate.?limit|quota|usage|cost|credits|_shards|facet|aggregations|^cursors$", re.I
)

# The names below are matched as `plain_name` spells them.
PREFIX = re.compile(r"^(x-|wp-|ms-|pagination-|@?odata\.|hydra:)+|[^a-z\d]")
HAS_MORE = re.compile(r"has(more|next)(pages?|results|items|data|records|rows)?|more")
# What each value of a flag says of there being more. Where a number may be a page, it says nothing.
FLAGS = {
    HAS_MORE: {**dict.fromkeys(("true", "1", "yes"), True), "false": False},
    re.compile(r"(is)?last(page)?|endofstream"): {"false": True, "true": False},
    re.compile(
        r"(is)?truncated|exceededtransferlimit|more\w*(available|results|records|collection)"
    ): {"true": True},
}
NEXT = re.compile(
    r"next((?!sync|js)\w*(page|cursor|token|ur[il]|link|href|offset|marker|key|id|batch|start))?"
    r"|nextresults?|nextpage\w+|continuation(token)?|lastevaluatedkey"
)
ANY_NEXT = re.compile(r"(next(?!sync|js)|continuation)\w*")  # Next.js names headers of its own.
# The last page may have one of these too, or repeat the one that asked for it.
TOKEN = re.compile(r"(end|after)?cursor|after|offset|pagetoken|marker|scrollid|continue")
PAGES = re.compile(r"lastpage|(total|num|nb|numberof)?pages|(total)?pagecount|totalpage")
TOTAL = re.compile(
    r"total(count|results?|items|records|entries|size|elements|rows|hits|itemcount|recordcount)?"
    r"|count|numfound|nbhits|numbermatched|resultsizeestimate"
)
# In a record, these are its fields.
FIELD = re.compile(rf"next|more|last|truncated|{TOKEN.pattern}|{PAGES.pattern}|{TOTAL.pattern}")
OF_A_RESPONSE = re.compile(
    r"warnings?|requestid|timestamp|perpage|offset|limit|(retry|next|prev|total)\w*"
    rf"|{HAS_MORE.pattern}|{TOTAL.pattern}"
)

FAILED = re.compile(r"error|fail(ed|ure)?|false|[45]\d\d")
NO_ERROR = ("0", "ok", "success", "none", "false")


def plain_name(key: str) -> str:
    """`X-Total-Count` and `total_count` are both `totalcount`."""
    return PREFIX.sub("", key.lower())


def keys(document: object) -> list[str]:
    return [str(key) for key in document] if isinstance(document, dict) else []


def has_id(document: object) -> bool:
    return "id" in map(str.lower, keys(document))


def is_envelope(key: str) -> bool:
    """Whether a key describes a response, not a record."""
    is_known = any(kind.fullmatch(key) for kind in (ERROR, REMARK, STATUS, PAGING))
    return is_known or bool(OF_A_RESPONSE.fullmatch(plain_name(key)))


def is_bare(document: object) -> bool:
    """Whether it has no key of a record, like {"message": "busy"}."""
    return all(map(is_envelope, keys(document)))


def reports_failure(document: Any) -> bool:
    for key in keys(document):
        if ERROR.fullmatch(key) or STATUS.fullmatch(key):
            value = document[key]
            said = str(value.get("code", value) if isinstance(value, dict) else value).lower()
            if FAILED.fullmatch(said) if STATUS.fullmatch(key) else value and said not in NO_ERROR:
                return True
    return False
