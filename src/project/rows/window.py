"""With `lag`, rows are read again. For a table that is appended to, this knows which it has."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from dlt.extract.incremental import Incremental

from project.environment.patches.lag import apply_lag
from project.rows.convert import comparable
from project.rows.values import Values, as_list

# In the cursor's state: where the window starts, and the value and digest of each row in it.
LAG_WINDOW = "lag_window"


class Window:
    def __init__(
        self, incremental: Incremental[Any], state: Any, highest: Callable[..., Any]
    ) -> None:
        self._incremental, self._state, self._highest = incremental, state, highest
        saved: Any = self._state.get(LAG_WINDOW)
        # Rows that were loaded before there was a window are not known, so it cannot reach back.
        self._start = saved["start"] if saved else self._state["last_value"]
        self._old_top = comparable(self._state["last_value"]) if saved else None
        self._rows = list(saved["rows"]) if saved else []
        self._known = Counter(digest for _, digest in self._rows)

    @staticmethod
    def forget(state: Any) -> None:
        """A run without the window loads rows that it would not know of."""
        state.pop(LAG_WINDOW, None)

    def start(self, wanted: Any) -> Any:
        """Where this run starts: at the rank `wanted`, unless the window starts later."""
        return wanted if wanted is None else self._highest(wanted, comparable(self._start))

    def may_hold(self, rank: Any) -> bool:
        return self._old_top is not None and self._highest(self._old_top, rank) == self._old_top

    def take(self, digest: str) -> bool:
        """Whether an earlier run loaded this row. Of equal rows, each counts once."""
        self._known[digest] -= 1
        return self._known[digest] >= 0

    def move_to(self, last_value: Any) -> None:
        cursor = self._incremental
        kind = cursor.get_incremental_value_type()
        start = apply_lag(cursor.lag or 0, cursor.initial_value, last_value, self._highest, kind)
        if self._start in (None, "") or self._covers(start):
            self._start = start

    def positions(self, ranks: Values) -> list[int]:
        return [n for n, rank in enumerate(as_list(ranks)) if self._covers(rank)]

    def add(self, values: Values, digests: list[str]) -> None:
        self._rows += map(list, zip(as_list(values), digests, strict=True))

    def save(self) -> None:
        rows = [row for row in self._rows if self._covers(row[0])]
        self._state[LAG_WINDOW] = {"start": self._start, "rows": rows}

    def _covers(self, value: Any) -> bool:
        rank = comparable(value)
        return rank is not None and self._highest(rank, comparable(self._start)) == rank
