"""Cuts PostgreSQL's SQL into statements, by the rules of its own `psql`.

sqlparse takes `begin; …` for one statement, and a tenth of a build's time.
"""

import re
from collections.abc import Iterator

TOKEN = re.compile(
    r"""--[^\n\r]* | /\* | [eE]'(?:[^'\\]|\\.|'')*+' | '[^']*+' | "[^"]*+"
    | (\$(?:[^\W\d]\w*)?\$) .*? \1 | [\w][\w$]* | \S""",
    re.DOTALL | re.VERBOSE,
)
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


def changes_rows(sql: str) -> bool:
    first = next(_tokens(sql), None)
    return bool(first and first[0].lower() in ("insert", "update", "delete", "merge"))


def without_concurrently(sql: str) -> str | None:
    """Nobody reads a draft, so its indexes need not be made concurrently."""
    word = next((token for token in _tokens(sql) if token[0].lower() == "concurrently"), None)
    return word and sql[: word.start()] + sql[word.end() :]
