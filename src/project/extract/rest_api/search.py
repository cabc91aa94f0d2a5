"""A search that stops at so many results starts again from the last value that it gave."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dlt.extract.incremental import Incremental

from project.errors import RunError
from project.extract.rest_api.response import CutShort
from project.rows.cursor.field import CursorField, rank_of
from project.rows.values.batch import DictBatch
from project.rows.values.python import as_list

# So many rising values are no accident. With `row_order: asc`, two will do.
PROOF_OF_ORDER = 20


def searched(
    pages_from: Callable[[Any], Iterable[list[Any]]],
    start: Any,
    cursor: Incremental[Any],
    max_results: int | None,
) -> Iterator[list[Any]]:
    """All pages from `start` on, with no row twice."""
    progress = _Progress(cursor, is_sorted_by_user=bool(max_results))
    while True:
        count = 0
        try:
            for page in pages_from(start):
                yield progress.new(page)
                if max_results and (count := count + len(page)) >= max_results:
                    raise CutShort(f"{cursor.resource_name}: the search gave {count:,} results")
            else:
                return
        except CutShort as error:
            if not progress.is_past(start):
                if progress.top is not None or count:
                    error.hint = "\n".join(filter(None, [error.hint, progress.advice]))
                raise
        start = progress.rewind()


@dataclass
class _Tie:
    """The rows that share a cursor value."""

    rank: Any
    value: Any
    rows: Counter[int] = field(default_factory=Counter)


class _Progress:
    def __init__(self, cursor: Incremental[Any], is_sorted_by_user: bool) -> None:
        self._cursor, self._field = cursor, CursorField(cursor, hides_values=True)
        self._rises = cursor.last_value_func is max and cursor.row_order != "desc"
        self._doubt = 2 if cursor.row_order == "asc" or is_sorted_by_user else PROOF_OF_ORDER
        self._last: deque[_Tie] = deque(maxlen=2)
        # After a new start: its value, and the rows from there on that were given before.
        self._start: Any = None
        self._given = Counter[int]()
        self._includes_start = False

    @property
    def top(self) -> Any:
        return self._last[-1].rank if self._last else None

    @property
    def is_sorted(self) -> bool:
        return self._rises and self._doubt <= 0

    @property
    def advice(self) -> str:
        path = self._cursor.cursor_path
        if self.is_sorted:
            return f"If the search has a limit, more rows than that share one '{path}'. Narrow it."
        return (
            f"If the search has a limit, have it sort by '{path}', oldest first, and write "
            "row_order: asc under incremental. Or give the cursor a `step`."
        )

    def new(self, page: list[Any]) -> list[Any]:
        if not self._rises:
            return page
        if not all(isinstance(row, dict) for row in page):
            self._rises = False
            return page
        values = as_list(self._field.values(DictBatch(page))) if page else []
        new = [row for row, value in zip(page, values, strict=True) if self._is_new(row, value)]
        if not self._rises and self._start is not None:
            raise RunError(
                f"{self._cursor.resource_name}: the search was started again from its last "
                f"'{self._cursor.cursor_path}', but is not sorted by it, so rows may be missing",
                "Have it sort by that field, oldest first. Or give the cursor a `step`.",
            )
        return new

    def is_past(self, start: Any) -> bool:
        """Whether a new start would be further on than this one."""
        return self.is_sorted and self._ties()[0].rank != rank_of(start)

    def _ties(self) -> list[_Tie]:
        """From the value before the last, unless the server has given the rows at its start."""
        return list(self._last)[-1:] if self._includes_start else list(self._last)

    def rewind(self) -> Any:
        ties = self._ties()
        self._start, self._given = ties[0].rank, sum((tie.rows for tie in ties), Counter())
        return ties[0].value

    def _is_new(self, row: dict[str, Any], value: Any) -> bool:
        rank, mark = rank_of(value), hash(repr(row))
        try:
            self._includes_start |= self._start is not None and rank == self._start
            if self._start is not None and rank < self._start:
                return False
            if self._given[mark] > 0:
                self._given[mark] -= 1
                return False
            if self._last and rank < self.top:
                self._rises = False
            elif not self._last or rank > self.top:
                self._last.append(_Tie(rank, value))
                self._doubt -= 1
        except TypeError:  # A row with no value has no place in the order.
            self._rises = False
        if self._rises:
            self._last[-1].rows[mark] += 1
        return True
