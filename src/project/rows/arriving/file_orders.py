"""What a load and the `files` source tell each other."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dlt.extract import DltResource

from project.errors import RunError
from project.rows.arriving.comparison import compare
from project.rows.arriving.table import ArrivingTable
from project.rows.target.orders import Stop
from project.rows.target.plan import Listed
from project.rows.target.target import Target
from project.rows.values.python import FILE


@dataclass
class Guesses:
    """Leave to send rows before all are seen. The loader gives it if it can read them again."""

    # The tables whose rows so far may be in the wrong types. Any error may then come of that.
    unproved: set[int] = field(default_factory=set)

    def require_proof(self) -> None:
        if self.unproved:  # As when a cursor with a `row_order` has passed its end.
            raise RunError("a table's files were not read to their end")


class FileOrders:
    def __init__(self, target: Target, guesses: Guesses | None) -> None:
        self._target, self.is_limited = target, target.orders.limit is not None
        # A limited load stops before the rows that would prove its guess.
        self.guesses = None if self.is_limited else guesses
        # Resources whose files are to be read again, changed or not.
        self.again = target.orders.files_again
        self.begun = target.state.begun_files
        # By table: the files whose rows are deleted, and those whose rows take their place.
        self._replaced: dict[str, set[str]] = {}
        self.successors: dict[str, list[str]] = {}
        self._order: dict[str, list[str]] = {}
        self._read: dict[str, set[str]] = {}

    def give_to(self, resource: DltResource) -> None:
        vars(resource)["file_orders"] = self

    @staticmethod
    def of(resource: DltResource) -> "FileOrders | None":
        """None in a plain dlt script."""
        return vars(resource).get("file_orders")

    def refreshes(self, resource: str) -> bool:
        """Whether stored tables of the resource go with this load."""
        before = self._target.before
        return any(before[name].get("resource") == resource for name in self._target.cleared)

    def stop(self, stop: Stop) -> None:
        self._target.stops.append(stop)

    def replace(self, tables: Iterable[str], old: list[str], new: list[str]) -> None:
        """The rows of the files `new` take the place of those of `old`."""
        for table in set(tables) - self._target.cleared:
            self._target.delete(table, FILE, old)
            self._replaced.setdefault(table, set()).update(old)
            self.successors.setdefault(table, []).extend(new)

    def rank(self, tables: Iterable[str], order: list[str], read: Iterable[str]) -> None:
        """`order` has every file that was ever loaded, the one that wins a key last."""
        for table in tables:
            self._order[table], self._read[table] = order, set(read)

    def replaced_in(self, table: str) -> set[str] | None:
        """None for a table that does not come from files."""
        return self._replaced.get(table, set()) if table in self._order else None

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
