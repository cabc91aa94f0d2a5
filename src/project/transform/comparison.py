"""Compares a draft's tables with the published ones. Both are read into one DuckDB."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa

from project import duck
from project.backends.draft import Draft, Relation
from project.backends.readers.base import Readers
from project.errors import ProjectError
from project.masking import mask
from project.sql import identifier
from project.transform.dbt.build import Build
from project.transform.dbt.graph import Node
from project.transform.difference import Difference, Example
from project.transform.transformation import Transformation

EXAMPLES = 3
LONGEST_VALUE = 200
NUMBER = re.compile(r"\w*INT|U?INTEGER|DECIMAL\(.*\)|DOUBLE|FLOAT")


def differences(step: Transformation, draft: Draft, build: Build) -> list[Difference]:
    datasets = {step.home.schema_name(name): name for name in step.home.declared.datasets}
    found = []
    with (
        TemporaryDirectory(dir=step.work_dir) as spill,
        duck.scratch(temp_directory=spill) as connection,
        draft.published() as old,
        draft.drafted() as new,
    ):
        connection.execute("set TimeZone = 'UTC'")
        for node in build.models:
            assert node.relation
            if node.kind == "test":
                continue
            schema, name = node.relation
            found.append(difference := Difference(datasets.get(schema, schema), name))
            try:
                fetch = partial(_fetch, connection, node.relation, step.path)
                try:
                    after, before = fetch("new", new), fetch("old", old)
                except _NotDecimal:
                    after, before = fetch("new", new, True), fetch("old", old, True)
                if after is not None:
                    _compare(connection, difference, before, after, node)
            except (ProjectError, duckdb.Error, pa.ArrowException) as error:
                difference.error = mask(str(error).splitlines()[0])
    return found


class _NotDecimal(Exception):
    """A decimal column may have a NaN or an infinity, so both sides are compared as text."""


def _fetch(
    connection: duckdb.DuckDBPyConnection,
    of: Relation,
    folder: Path,
    side: str,
    readers: Readers,
    as_text: bool = False,
) -> dict[str, str] | None:
    """Copies the rows to the table `side`, and returns their types. None if there is no table."""
    reader = readers(of.schema)
    if not (name := reader.find(of.name)):
        return None
    reader.find_files_in([folder])
    columns = reader.columns(name)
    # PostgreSQL's bare `numeric` gets its scale from the values, which may change alone.
    decimals = {
        field.name: f"DECIMAL({field.type.precision},{field.type.scale})"
        for field in columns
        if pa.types.is_decimal(field.type)
    }
    texts = list(decimals) if as_text else []
    listed = [
        f"cast({quoted} as varchar) as {quoted}" if column in texts else quoted
        for column, quoted in zip(columns.names, map(reader.quote, columns.names), strict=True)
    ]
    try:
        rows = reader.query(
            f"select {', '.join(listed) if texts else '*'} from {reader.qualified(name)}"
        )
        connection.register("incoming", rows.__arrow_c_stream__())
        connection.execute(f"create or replace table {side} as from incoming")
    except (duckdb.Error, pa.ArrowException) as error:
        if decimals and not as_text:
            raise _NotDecimal from error
        raise
    for column in map(identifier, texts):  # 1.50 equals 1.5.
        trimmed = f"rtrim(rtrim({column}, '0'), '.')"
        connection.execute(f"update {side} set {column} = {trimmed} where {column} like '%.%'")
    types = {row[0]: row[1] for row in connection.execute(f"describe {side}").fetchall()}
    if any(types.get(column) == "DOUBLE" for column in decimals):
        raise _NotDecimal
    return types | decimals


def _compare(
    connection: duckdb.DuckDBPyConnection,
    found: Difference,
    before: dict[str, str] | None,
    after: dict[str, str],
    node: Node,
) -> None:
    def ask(sql: str) -> list[tuple[Any, ...]]:
        return connection.execute(sql).fetchall()

    def sample(side: str, columns: list[str], rows: str) -> list[dict[str, str | None]]:
        texts = ", ".join(_text(f"{side}.{identifier(name)}") for name in columns)
        found = ask(f"select {texts} from {rows} order by all limit {EXAMPLES}")
        return [dict(zip(columns, map(_masked, row), strict=True)) for row in found]

    [(found.rows,)] = ask("select count(*) from new")
    if before is None:
        found.is_new, found.added, found.columns_added = True, found.rows, list(after)
        found.examples = [Example(None, row) for row in sample("new", list(after), "new")]
        return
    shared = [name for name in after if name in before]
    found.columns_added = [name for name in after if name not in before]
    found.columns_removed = [name for name in before if name not in after]
    found.columns_retyped = {n: [before[n], after[n]] for n in shared if before[n] != after[n]}
    if not shared:
        [(found.removed,)], found.added = ask("select count(*) from old"), found.rows
        return
    # What is left of each side, once the rows that both have are taken away.
    listed = ", ".join(_comparable(name, before[name], after[name]) for name in shared)
    for rest, side, other in (("gone", "old", "new"), ("come", "new", "old")):
        ask(
            f"create or replace table {rest} as"
            f" select {listed} from {side} except all select {listed} from {other}"
        )
    found.key = next(_keys(connection, node, shared), [])
    same = " and ".join(
        f"gone.{k} is not distinct from come.{k}" for k in map(identifier, found.key)
    )
    removed, added = (
        f"gone anti join come on {same or False}",
        f"come anti join gone on {same or False}",
    )
    changed = f"gone join come on {same or False}"
    found.added, found.removed, found.changed = (
        ask(f"select count(*) from {rows}")[0][0] for rows in (added, removed, changed)
    )
    if found.changed:
        order = ", ".join(f"gone.{identifier(name)}" for name in found.key)
        texts = [
            _text(f"{side}.{identifier(name)}") for side in ("gone", "come") for name in shared
        ]
        differs = [f"gone.{n} is distinct from come.{n}" for n in map(identifier, shared)]
        for row in ask(
            f"select {', '.join(texts + differs)} from {changed} order by {order} limit {EXAMPLES}"
        ):
            width = len(shared)
            shown = [
                at for at, name in enumerate(shared) if name in found.key or row[2 * width + at]
            ]
            old, new = (
                {shared[at]: _masked(row[at + start]) for at in shown} for start in (0, width)
            )
            found.examples.append(Example(old, new))
    if found.removed:
        found.examples += [Example(row, None) for row in sample("gone", shared, removed)]
    if found.added:
        found.examples += [Example(None, row) for row in sample("come", shared, added)]


def _keys(
    connection: duckdb.DuckDBPyConnection, node: Node, shared: list[str]
) -> Iterator[list[str]]:
    """Those that the project states and that tell the differing rows apart."""
    names = {name.casefold(): name for name in shared}
    for stated in (node.unique_key, node.tested_key):
        key = [names.get(name.strip('"').casefold(), "") for name in stated]
        if key and all(key):
            repeats = f"group by {', '.join(map(identifier, key))} having count(*) > 1"
            sql = f"select 1 from gone {repeats} union all select 1 from come {repeats} limit 1"
            if not connection.execute(sql).fetchall():
                yield key


def _comparable(name: str, before: str, after: str) -> str:
    """6 equals 6.0. Other values whose type has changed are compared as text."""
    are_numbers = NUMBER.fullmatch(before) and NUMBER.fullmatch(after)
    column = identifier(name)
    return column if before == after or are_numbers else f"{column}::varchar as {column}"


def _text(column: str) -> str:
    """Decimals are stored with many places: 1.500000000 shows as 1.50."""
    short = rf"regexp_replace({column}::varchar, '(\.\d\d+?)0+$', '\1')"
    return f"if(regexp_full_match(typeof({column}), 'DECIMAL.*\\)'), {short}, {column}::varchar)"


def _masked(text: str | None) -> str | None:
    return text and mask(text)[:LONGEST_VALUE]
