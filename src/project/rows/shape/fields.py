"""What a table's rows call their fields, and which of them never had a value."""

import json
import re
from collections.abc import Callable, Collection, Iterator

from project.rows.values.hints import ABSENT, FIELDS, TableHints

MOST_NAMED = 10


class Fields:
    def __init__(self) -> None:
        # The source's key for each path of stored names.
        self.keys: dict[tuple[str, ...], str] = {}
        # Columns that a page had only nulls for, and those that a page had a value for.
        self.empty: set[str] = set()
        self.filled: set[str] = set()

    def record(self, table: TableHints, join: Callable[..., str], columns: Collection[str]) -> None:
        seen, before = self._origins(join, columns), table.get(FIELDS, {})
        table[FIELDS] = seen | before
        # The fields of an object that is null are not gone.
        nulls = tuple(f"{name}__" for name in self.empty)
        gone = {name for name in before.keys() - seen if not name.startswith(("_", *nulls))}
        if gone and seen:
            table[ABSENT] = sorted({*table.get(ABSENT, ()), *gone})

    def _origins(self, join: Callable[..., str], columns: Collection[str]) -> dict[str, str]:
        """`source__name` gives `source.name`."""
        return {
            name: ".".join(self.keys.get(path[: at + 1], path[at]) for at in range(len(path)))
            for path in self.keys
            if (name := join(*path)) in columns
        }

    def notes(self, table: str, columns: Collection[str], tables: Collection[str]) -> Iterator[str]:
        """A column with no value has no type, so it is not created, and SQL that names it fails."""
        parents = {name[: cut.start()] for name in columns for cut in re.finditer("__", name)}
        names = sorted(self.empty - self.filled - parents - set(columns))
        if names := [name for name in names if f"{table}__{name}" not in tables]:
            yield untyped(table, names)


def untyped(table: str, columns: list[str]) -> str:
    shown, more = columns[:MOST_NAMED], len(columns[MOST_NAMED:])
    hints = ", ".join(f"{_key(name)}: {{data_type: text}}" for name in shown)
    return (
        f"{table}: not stored, being null in every row: {', '.join(shown)}"
        + (f" and {more} more" if more else "")
        + f". Give a type under `tables`: {_key(table)}: {{columns: {{{hints}}}}}"
    )


def _key(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
