"""What a PostgreSQL schema holds, as the statements that make it again."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

if TYPE_CHECKING:
    import psycopg2.extensions

Cursor: TypeAlias = "psycopg2.extensions.cursor"

VIEWS = ("view", "materialized view")
RELATIONS = ("table", "foreign table", *VIEWS)
ROUTINES = ("function", "procedure", "aggregate")
# The kinds of `Part`, in the order in which they can be made.
TOPICS = (
    *("not null", "default", "identity", "parent", "check", "key", "index", "foreign key"),
    *("trigger", "rule", "policy", "grant", "setting", "owner", "tie"),
)
# With no search path, PostgreSQL spells out every name in a definition.
PLAIN_TEXT = "set local search_path = ''; set local timezone = 'UTC'; set local jit = off"
ITEMS = Path(__file__).with_suffix(".sql").read_text("utf-8")


class Column(NamedTuple):
    number: int
    name: str
    type: str
    generated: str


class Part(NamedTuple):
    """Something that is added to an item once it exists, such as an index or a grant."""

    topic: str
    make: str
    undo: str
    # The table that a key or a partition points to, a grant's column, or the owner.
    other: str


@dataclass
class Item:
    """A schema, or a relation, function, type or the like in one. Names are quoted and whole."""

    oid: int
    catalog: int
    kind: str
    name: str
    # Whether this role has its owner's rights.
    is_ours: bool
    # None for what we cannot make, such as an operator or an extension's function.
    create: str | None
    query: str | None
    # The names of what must exist first.
    needs: list[str]
    columns: list[Column]
    labels: list[str]
    parts: list[Part]
    is_security_definer: bool

    @classmethod
    def load(cls, text: str) -> Self:
        item = cls(**json.loads(text))
        item.columns = [Column(*column) for column in item.columns]
        item.parts = [Part(*part) for part in item.parts]
        return item

    def dump(self) -> str:
        return json.dumps(vars(self))

    def parts_of(self, *topics: str) -> list[Part]:
        return [part for part in self.parts if part.topic in topics]


def rows(cursor: Cursor, sql: str, values: object = None) -> list[tuple[Any, ...]]:
    cursor.execute(sql, values)
    return list(cursor.fetchall())


def value(cursor: Cursor, sql: str, *values: object) -> Any:  # noqa: ANN401
    """The first cell of a query's result, or None."""
    found = rows(cursor, sql, values or None)
    return found[0][0] if found else None


def describe(
    cursor: Cursor, schemas: Iterable[str] = (), relations: Iterable[str] = ()
) -> dict[str, Item]:
    """By name. It leaves no lock and no setting behind."""
    cursor.execute(f"savepoint describing; {PLAIN_TEXT}")
    names = ", ".join(f'"{field.name}"' for field in fields(Item))
    sql = f"select to_json(item)::text from ({ITEMS}) as item({names})"
    found = rows(cursor, sql, {"schemas": list(schemas), "relations": list(relations)})
    cursor.execute("rollback to describing; release describing")
    return {item.name: item for item in (Item.load(text) for (text,) in found)}


def in_order(items: Iterable[Item]) -> list[Item]:
    """Each after those that it needs. `create or replace view` can make a cycle."""
    waiting, ordered = {item.name: item for item in items}, []

    def add(name: str) -> None:
        if item := waiting.pop(name, None):
            for needed in item.needs:
                add(needed)
            ordered.append(item)

    for name in list(waiting):
        add(name)
    return ordered


def make_parts(parts: Iterable[Part], execute: Callable[[str], object]) -> None:
    for part in sorted(parts, key=lambda part: TOPICS.index(part.topic)):
        execute(part.make)


def undo_parts(parts: Iterable[Part], execute: Callable[[str], object]) -> None:
    for part in sorted(parts, key=lambda part: -TOPICS.index(part.topic)):
        if part.undo:
            execute(part.undo)


def give_parts(
    items: Mapping[str, Item], wanted: Mapping[str, list[Part]], execute: Callable[[str], object]
) -> None:
    """Leave each item that `wanted` names with those parts and no others."""
    pairs = [(items[name].parts, parts) for name, parts in wanted.items() if name in items]
    undo_parts((part for has, parts in pairs for part in has if part not in parts), execute)
    make_parts((part for has, parts in pairs for part in parts if part not in has), execute)


@contextmanager
def savepoint(cursor: Cursor) -> Iterator[None]:
    """An error undoes the block, and the transaction goes on."""
    cursor.execute("savepoint attempt")
    try:
        yield
    except Exception:
        cursor.execute("rollback to attempt; release attempt")
        raise
    cursor.execute("release attempt")


def attempt(cursor: Cursor, sql: str) -> bool:
    """Whether the server took the statement."""
    try:
        cursor.execute(f"savepoint attempt; {sql}\n; release attempt")
    except cursor.connection.DatabaseError as error:
        if isinstance(error, cursor.connection.OperationalError):  # A lock, a limit or an outage.
            raise
        cursor.execute("rollback to attempt; release attempt")
        return False
    return True
