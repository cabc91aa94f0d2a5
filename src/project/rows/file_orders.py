"""What a load and the `files` source tell each other."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar

from project.rows.comparison import compare
from project.rows.plan import Listed
from project.rows.table import ArrivingTable
from project.rows.target import Target
from project.rows.values import FILE


@dataclass
class Guesses:
    """Leave to send rows before all are seen. The loader gives it if it can read them again."""

    # The tables whose rows so far may be in the wrong types. Any error may then come of that.
    unproved: set[int] = field(default_factory=set)


class FileOrders:
    # That of the load whose source is being read. A source may run in one of dlt's threads.
    current: ClassVar["FileOrders | None"] = None

    def __init__(self, target: Target, is_limited: bool) -> None:
        self._target, self.is_limited = target, is_limited
        self.guesses: Guesses | None = None
        self.accepts = False
        # Resources whose files are to be read again, changed or not.
        self.again: set[str] = set()
        # By table: the files whose rows take the place of deleted ones, and every file's rank.
        self.successors: dict[str, list[str]] = {}
        self._order: dict[str, list[str]] = {}
        self._read: dict[str, set[str]] = {}

    @contextmanager
    def taken(self) -> Iterator[None]:
        outer, FileOrders.current = FileOrders.current, self
        try:
            yield
        finally:
            FileOrders.current = outer

    def refreshes(self, resource: str) -> bool:
        """Whether stored tables of the resource go with this load."""
        before = self._target.before
        return any(before[name].get("resource") == resource for name in self._target.refreshed)

    def replace(self, tables: Iterable[str], old: list[str], new: list[str]) -> None:
        """The rows of the files `new` take the place of those of `old`."""
        for table in set(tables) - self._target.refreshed:
            self._target.plan.delete(table, FILE, old)
            self.successors.setdefault(table, []).extend(new)

    def rank(self, tables: Iterable[str], order: list[str], read: Iterable[str]) -> None:
        """`order` has every file that was ever loaded, the one that wins a key last."""
        for table in tables:
            self._order[table], self._read[table] = order, set(read)

    def replaced_in(self, table: str) -> set[str] | None:
        """None for a table that does not come from files."""
        if table not in self._order:
            return None
        listed = self._target.plan.deleted_rows.get(table)
        return set(listed.values if listed else ())

    def yield_to_later_files(self, table: ArrivingTable) -> None:
        """A row does not take the place of one from a later file, whichever was loaded first."""
        order, read = self._order.get(table.name, []), self._read.get(table.name, set())
        key, gone = (
            table.layout.having("primary_key"),
            read | (self.replaced_in(table.name) or read),
        )
        first = next((n for n, name in enumerate(order) if name in read), len(order))
        later = [name for name in order[first:] if name not in gone]
        if not (later and key and table.sizes) or table.disposition != "merge" or table.has_cursor:
            return
        with compare(table, [*key, FILE]) as rows:
            rows.fetch(Listed(FILE, later))
            rows.add("files", [{FILE: order}])
            file = rows.name(FILE)
            table.outranked = rows.column(
                f"select distinct number from arriving join stored on {rows.same(key)}"
                f" join files old on old.{file} = stored.{file}"
                f" join files new on new.{file} = arriving.{file} where old.rowid > new.rowid"
            )
