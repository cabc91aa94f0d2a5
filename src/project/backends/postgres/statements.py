"""PostgreSQL's SQL as tokens: where a statement ends, and which names it has."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise

TOKEN = re.compile(
    r"""--[^\n\r]* | /\* | [eE]'(?:[^'\\]|\\.|'')*+' | '[^']*+' | (?:"[^"]*+")+
    | (\$(?:[^\W\d]\w*)?\$) .*? \1 | [\w][\w$]* | \S""",
    re.DOTALL | re.VERBOSE,
)
# What follows a name that `with` defines.
DEFINES_QUERY = r'"?\s*(\([^()]*\)\s*)?as\s*(not\s+)?(materialized\s*)?\('
COMMENT_EDGE = re.compile(r"/\*|\*/")


def _tokens(sql: str) -> Iterator[re.Match[str]]:
    """All but comments, which may be nested."""
    at = 0
    while token := TOKEN.search(sql, at):
        at = token.end()
        if token[0] == "/*":
            depth = 1
            while depth and (edge := COMMENT_EDGE.search(sql, at)):
                at, depth = edge.end(), depth + (1 if edge[0] == "/*" else -1)
            if depth:  # The server says what is wrong.
                yield token
                return
        elif not token[0].startswith("--"):
            yield token


def split(sql: str) -> list[str]:
    """The statements that are not empty, or the text if it has none."""
    if ";" not in sql.rstrip("; \n"):
        return [sql]
    found, start, last, brackets, blocks = [], 0, "", 0, 0
    for token in _tokens(sql):
        word = token[0].lower()
        if word == ";" and not brackets and not blocks:
            found += [sql[start : token.start()]] if last else []
            start, word = token.end(), ""
        brackets += (word == "(") - (word == ")")
        # A function's body may be `begin atomic … end`.
        if (last, word) == ("begin", "atomic") or (blocks and word in ("case", "end")):
            blocks += -1 if word == "end" else 1
        last = word
    return found + ([sql[start:]] if last else []) or [sql]


def verb(sql: str) -> str:
    first = next(_tokens(sql), None)
    return first[0].lower() if first else ""


def bare(word: str) -> str:
    """A name as the catalog stores it."""
    return word[1:-1].replace('""', '"') if word.startswith('"') else word.lower()


def names(sql: str) -> Iterator[list[re.Match[str]]]:
    """Every token but the dots, in groups of those that dots join."""
    group: list[re.Match[str]] = []
    is_joined = False
    for token in _tokens(sql):
        if token[0] != ".":
            if group and not is_joined:
                yield group
                group = []
            group.append(token)
        is_joined = token[0] == "."
    if group:
        yield group


def redirected(sql: str, views: Collection[str], schema: str) -> str:
    """`sql`, reading these views of the catalog in another schema. So does a `do` block's body."""
    if not re.search("information_schema|pg_", sql, re.IGNORECASE):
        return sql
    pieces, at, last, is_block = [], 0, "", verb(sql) == "do"
    for group in names(sql):
        words = [bare(token[0]) for token in group]
        start, end = group[0].span()
        if is_block and (tag := group[0][1]):
            start, end = start + len(tag), end - len(tag)
            pieces += [sql[at:start], redirected(sql[start:end], views, schema)]
            at = end
        elif (
            last in ("from", "join", ",")
            and ".".join(["pg_catalog", *words]) in views
            and not re.search(words[0] + DEFINES_QUERY, sql, re.IGNORECASE)
        ):
            pieces += [sql[at:start], f"{schema}."]
            at = start
        for token, name in zip(group, map(".".join, pairwise(words)), strict=False):
            if name in views:
                pieces += [sql[at : token.start()], schema]
                at = token.end()
        last = words[-1]
    return "".join([*pieces, sql[at:]])


def without_concurrently(sql: str) -> str | None:
    """Nobody reads a draft, so its indexes need not be made concurrently."""
    word = next((token for token in _tokens(sql) if token[0].lower() == "concurrently"), None)
    return word and sql[: word.start()] + sql[word.end() :]


def analysis(sql: str) -> str | None:
    """The part of a `vacuum analyze` that later models need for their plans."""
    tokens = list(_tokens(sql))
    words = [token[0].lower() for token in tokens]
    if words[0] != "vacuum" or "analyze" not in words:
        return None
    tables = tokens[words.index(")" if words[1] == "(" else "analyze") + 1 :]
    return f"analyze {sql[tables[0].start() :]}" if tables else None
