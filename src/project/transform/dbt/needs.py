"""What a dbt node's result depends on besides its own code, from what it did when it last ran.

A need is a kind and its names:

    table SCHEMA NAME     it read these rows
    relation SCHEMA NAME  it asked dbt about this relation, which may be absent
    file PATTERN, folder PATH, variable NAME, macro ID, function NAME
    project               it read `graph`, so every node counts
    clock, day            it read the time, or only the date
    write [SCHEMA NAME]   a statement of its own changed this table, or may have changed any
    unknown WHY           no change can be ruled out
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from sqlglot import exp
from sqlglot.dialects import Dialect
from sqlglot.tokens import TokenType

from project.outcome import Need
from project.transform.dbt.tracing import Trace

# How the statements begin that neither read nor change rows. sqlglot parses only some of them.
NO_ROWS = re.compile(
    r"(grant|revoke|analy[sz]e|vacuum|comment|begin|commit|end|checkpoint|reset|install|load"
    r"|attach|detach|alter (default|role)|create (or replace )?(unique |persistent )?"
    r"(schema|extension|type|index|sequence|policy|role|secret|function|procedure))\b"
)
# Table functions whose rows come from their arguments alone, and those that read files.
PURE = re.compile(
    r"range|generate_\w+|unnest|explode|flatten|repeat|jsonb?_\w+|regexp_\w+|\w+_to_table"
)
READS_FILES = re.compile(r"read_(csv|json|ndjson|parquet|xlsx|text|blob)\w*|parquet_scan")
CLOCKS = (exp.CurrentTimestamp, exp.CurrentTime, exp.CurrentDatetime, exp.Localtimestamp)
CLOCK_NAMES = re.compile(
    r"now|age|getdate|sysdate|timeofday|\w+_timestamp|(get_)?current_\w*time\w*"
)
NO_CLOCKS = re.compile(r"(to|make|from|parse|format|try_to)_\w+")
CHANGES = (exp.Insert, exp.Create, exp.Update, exp.Delete, exp.Merge, exp.Alter, exp.Drop)

# It warns of each statement that it keeps as text.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


def unknown(why: str) -> Need:
    return ("unknown", why)


def of_trace(trace: Trace, dialect: str, database: str) -> set[Need]:
    found = {(*need,) for need in trace.needs}
    found |= {_stored("relation", database, *parts) for parts in trace.look_ups}
    return found.union(*(of_sql(sql, dialect, database) for sql in trace.statements))


def of_sql(sql: str, dialect: str, database: str) -> set[Need]:
    try:
        return set(_of_script(sql, dialect, database))
    except Exception:  # sqlglot's errors on SQL that it does not know are of every kind.
        return {unknown("its SQL cannot be parsed"), ("write",)}


def through_functions(
    needs: Iterable[Need], own: Mapping[str, str | None], dialect: str, database: str
) -> list[Need]:
    """With what the user's `own` functions read, and without the database's built-in ones."""
    waiting, found = list(needs), set[Need]()
    for need in waiting:
        if need in found or (need[0] == "function" and need[1] not in own):
            continue
        found.add(need)
        if need[0] == "function":
            body = own[need[1]]
            waiting += of_sql(body, dialect, database) if body else [unknown(f"it calls {need[1]}")]
    return sorted(found)


def _of_script(sql: str, dialect: str, database: str) -> Iterator[Need]:
    language = Dialect.get_or_raise(dialect)
    parts = groupby(language.tokenize(sql), lambda token: token.token_type == TokenType.SEMICOLON)
    for tokens in (list(tokens) for is_end, tokens in parts if not is_end):
        if NO_ROWS.match(" ".join(token.text.lower() for token in tokens[:5])):
            continue
        [statement] = language.parser().parse(tokens, sql)
        if not statement or isinstance(statement, exp.Command):
            yield from [unknown(f"it runs `{tokens[0].text.lower()}`"), ("write",)]
        else:
            yield from _of_statement(statement, sql, language, database)


def _of_statement(
    statement: exp.Expr, sql: str, language: Dialect, database: str
) -> Iterator[Need]:
    changes = list(statement.find_all(*CHANGES))
    targets = {id(table): change for change in changes if (table := _target(change))}
    is_query = isinstance(statement, exp.Query | exp.Values | exp.Pivot)
    for node in statement.walk():
        if isinstance(node, exp.Func):
            # The time in an insert is a log's, and decides no row.
            yield from _of_function(node, sql, not isinstance(statement, exp.Insert))
        if not isinstance(node, exp.Table) or _is_cte(node):
            continue
        if not isinstance(node.this, exp.Identifier):
            yield from _of_table_function(node.this, sql)
            continue
        if not node.db and re.search(r"[./]", node.name):
            yield _file(node.name)
            continue
        for part in node.parts:
            language.normalize_identifier(part)
        need = _stored("table", database, node.catalog, node.db, node.name)
        change = targets.get(id(node))
        if change and change.args.get("kind") in (None, "TABLE", "VIEW"):
            yield ("write", node.db, node.name)
        elif change or not (is_query or changes):  # As a macro, `truncate` and `set variable` do.
            yield ("write",)
        if not isinstance(change, exp.Insert | exp.Create | exp.Drop):
            yield need


def _target(change: exp.Expr) -> exp.Table | None:
    named = change.this or next(iter(change.args.get("tables") or ()), None)
    return named.find(exp.Table) if isinstance(named, exp.Expr) else None


def _stored(kind: str, default: str, database: str, schema: str, name: str) -> Need:
    if not schema:
        return unknown(f"it reads {name} with no schema")
    if database and database.casefold() != default.casefold():
        return unknown(f"it reads the database {database}")
    if schema.casefold() in ("information_schema", "pg_catalog"):
        return unknown(f"it reads {schema}")
    return (kind, schema, name)


def _is_cte(table: exp.Table) -> bool:
    """A CTE is seen by the query that has it, by later CTEs and, if recursive, by itself."""
    if table.db:
        return False
    inner: exp.Expr = table
    while outer := inner.parent:
        ctes = outer.args.get("with_")
        seen = ctes.expressions if isinstance(ctes, exp.With) and ctes is not inner else []
        if isinstance(outer, exp.With):
            seen = outer.expressions[: None if outer.recursive else inner.index]
        if any(cte.alias.casefold() == table.name.casefold() for cte in seen):
            return True
        inner = outer
    return False


def _of_function(function: exp.Func, sql: str, heeds_clock: bool) -> Iterator[Need]:
    if name := _name(function, sql):
        yield ("function", name)
    is_clock = CLOCK_NAMES.fullmatch(name) and not NO_CLOCKS.fullmatch(name)
    takes_two = len(function.expressions) > 1  # As `age(a, b)` does.
    if heeds_clock and isinstance(function, exp.CurrentDate):
        yield ("day",)
    elif heeds_clock and (isinstance(function, CLOCKS) or (is_clock and not takes_two)):
        yield ("clock",)


def _of_table_function(function: exp.Expr, sql: str) -> Iterator[Need]:
    name = _name(function, sql)
    if READS_FILES.fullmatch(name):
        named = function.this if isinstance(function.this, exp.Expr) else function.expressions[0]
        for path in named.expressions if isinstance(named, exp.Array) else [named]:
            yield _file(path.name) if path.is_string else unknown("it works out a file's name")
    elif not PURE.fullmatch(name):
        yield unknown(f"it reads from {name or 'a function'}(…)")


def _file(pattern: str) -> Need:
    # A URL may hold a secret, and needs are stored.
    return unknown("it reads a remote file") if "://" in pattern else ("file", pattern)


def _name(function: exp.Expr, sql: str) -> str:
    """As it is written: sqlglot has one class for several databases' functions."""
    if isinstance(function, exp.Anonymous):
        return function.name.lower()
    at = function.meta
    return sql[at["start"] : at["end"] + 1].strip('"').lower() if "start" in at else ""
