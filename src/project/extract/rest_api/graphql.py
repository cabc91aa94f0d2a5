"""GraphQL: a query as a request's body, its connections, and its way to say "not so fast"."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from requests import Response

from project.errors import RunError, UsageError
from project.extract.envelope import keys

THROTTLED = re.compile(rb'"(THROTTLED|RATE_LIMIT(ED)?)"')
COMMENT_OR_TEXT = re.compile(r'""".*?"""|"(?:\\.|[^"\\])*"|#[^\n]*', re.S)


def query_of(written: str, folder: Path) -> str:
    if "{" in written:
        return written
    try:
        return (folder / written).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        hint = "Give the file's path from the folder of dlt.yml, as sources/orders.graphql."
        raise UsageError(f"cannot read {written}: {cause}", hint) from None


def words_of(query: str) -> list[str]:
    """What the query asks for, whatever its layout and comments."""
    bare = COMMENT_OR_TEXT.sub(lambda found: "" if found[0][0] == "#" else found[0], query)
    return re.findall(r"\w+|[^\s,]", bare)


def paging_of(query: str) -> dict[str, Any]:
    """The settings under `paginator`. The first answer shows where its `endCursor` is."""
    code = COMMENT_OR_TEXT.sub("", query)
    if after := re.search(r"\bafter\s*:\s*\$(\w+)", code):
        return {"type": "auto", "cursor_body_path": f"variables.{after[1]}"}
    return {"type": "auto"}


def check_paging(query: str) -> None:
    """With no `pageInfo`, a first page looks like the whole list."""
    code = COMMENT_OR_TEXT.sub("", query)
    if re.search(r"\bfirst\s*:", code) and "hasNextPage" not in code:
        raise UsageError(
            "the query asks for the first rows of a list, and not whether there are more",
            "Give that list `after: $after` and `pageInfo { hasNextPage endCursor }`. To load "
            "only these rows, write paginator: single_page.",
        )


def path_of_rows(document: Any) -> list[str]:
    """The outermost connection's list, else the one field that the query asks for."""
    level = [(["data"], document["data"])] if "data" in keys(document) else []
    fields = keys(level[0][1]) if level else []
    while level:
        for path, part in level:
            for key in ("nodes", "edges"):
                if key in keys(part):
                    return [*path, key]
        level = [([*path, key], part[key]) for path, part in level for key in keys(part)]
    return ["data", *fields] if len(fields) == 1 else []


def nodes_of(rows: list[Any]) -> list[Any]:
    """An edge stands for its node, which gains any fields of the edge's own."""
    if not all(isinstance(row, dict) and isinstance(row.get("node"), dict) for row in rows):
        return rows
    return [
        {key: value for key, value in row.items() if key not in ("node", "cursor")} | row["node"]
        for row in rows
    ]


def is_throttled(response: Response) -> bool:
    if THROTTLED.search(response.content):
        with suppress(RunError, LookupError, TypeError):
            return bool(THROTTLED.search(str(response.json()["errors"]).replace("'", '"').encode()))
    return False


def seconds_to_refill(response: Response) -> float:
    """Where the answer has Shopify's account of the query's cost."""
    with suppress(RunError, LookupError, TypeError, ArithmeticError):
        cost = response.json()["extensions"]["cost"]
        bucket = cost["throttleStatus"]
        lacking = float(cost["requestedQueryCost"] - bucket["currentlyAvailable"])
        return lacking / float(bucket["restoreRate"])
    return 0
