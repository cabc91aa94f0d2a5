"""The cursor values that `lag` reads again, in a table that is appended to."""

from collections.abc import Callable
from typing import Any

from dlt.extract.incremental import Incremental

from project.environment.patches.lag import apply_lag
from project.rows.cursor.known_rows import LAG_WINDOW
from project.rows.values.convert import comparable


class Window:
    def __init__(
        self, incremental: Incremental[Any], state: Any, highest: Callable[..., Any]
    ) -> None:
        self._incremental, self._highest = incremental, highest
        saved = state.get(LAG_WINDOW)
        # Rows that were loaded before there was a window are not known, so it cannot reach back.
        self.start = saved["start"] if saved else state["last_value"]
        self._old_top = comparable(state["last_value"]) if saved else None

    def clamp(self, wanted: Any) -> Any:
        """Where this run starts: at the rank `wanted`, unless the window starts later."""
        return wanted if wanted is None else self._highest(wanted, comparable(self.start))

    def may_hold(self, rank: Any) -> bool:
        """Whether earlier runs have reached this rank."""
        return self._old_top is not None and self._highest(self._old_top, rank) == self._old_top

    def move_to(self, last_value: Any) -> None:
        cursor = self._incremental
        kind = cursor.get_incremental_value_type()
        start = apply_lag(cursor.lag or 0, cursor.initial_value, last_value, self._highest, kind)
        if self.start in (None, "") or self.covers(start):
            self.start = start

    def covers(self, value: Any) -> bool:
        rank = comparable(value)
        return rank is not None and self._highest(rank, comparable(self.start)) == rank
