"""How far a resource with no parent is read, together with all that it feeds: its *family*."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

import pyarrow.compute as pc

from project.errors import RunError
from project.rows.cursor.field import column_ranks, rank_of
from project.rows.cursor.known_rows import AT_LAST_VALUE, EARLY_ROWS, LAG_WINDOW, save_at_last_value
from project.rows.state.model import State
from project.rows.values.python import Values, as_list

# In a cursor's state, until a run reads to the end: that state before the first checkpoint.
BEFORE_CHECKPOINTS = "before_checkpoints"


class Bookmark:
    """For a source whose own state never runs ahead of its rows, as a connector's.

    `names` begins with the resource that feeds the others. `state` changes as they are read.
    """

    def __init__(self, names: list[str], state: State) -> None:
        self.names, self._state = names, state
        self._start: dict[str, dict[str, Any]] = {}
        self.has_ended = False

    def begin(self) -> None:
        self._start = {name: deepcopy(self._state.of_resource(name)) for name in self.names}

    def reach(self) -> None:
        """Every row that was given so far has passed through the whole family."""

    def is_under_way(self) -> bool:
        """Whether the source is past what earlier loads have read."""
        return True

    def has_moved(self) -> bool:
        """Whether the next load would start further on."""
        return any(self._state.of_resource(name) != self._start[name] for name in self.names)

    def save(self) -> bool:
        """Once the cursors are saved: make the state say the bookmark. False if it cannot."""
        return self.has_moved()

    def describe(self) -> str:
        return "the connector's last state"


class CursorBookmark(Bookmark):
    """A cursor value up to which every row is read. Later rows are loaded too, and come again."""

    def __init__(
        self, names: list[str], state: State, path: str, initial: Any, is_sorted: bool
    ) -> None:
        super().__init__(names, state)
        self._path, self._is_sorted = path, is_sorted
        self._first = unused_cursor(initial)
        # The highest value that was given, the highest whose rows are all given, and the highest
        # whose rows the dependent resources are done with.
        self._top = self._given = self._value = None
        self._top_rank: Any = None
        # Under `keyset`, no row may come that is lower.
        self._floor: Any = None
        self.disorder: RunError | None = None

    def begin(self) -> None:
        super().begin()
        self._first = self._start[self.names[0]].get("incremental", {}).get(self._path, self._first)

    def see(self, values: Values) -> None:
        """Those of a batch, before the cursor leaves any out."""
        try:
            for value in _telling(values):
                if (rank := rank_of(value)) is None or rank == self._top_rank:
                    continue
                if self._top_rank is None or rank > self._top_rank:
                    # More rows may follow with the same value, until a higher one has come.
                    self._given = self._top if self._is_sorted else self._given
                    self._top, self._top_rank = value, rank
                elif self._is_sorted or (self._floor is not None and rank < self._floor):
                    self.disorder = self.disorder or self._out_of_order(value)
        except TypeError:  # A model may reject the row. If not, the cursor has a message.
            return

    def end_window(self, end: Any, is_sorted: bool = False) -> None:
        """A row that was changed while it was read may lie far past the window."""
        self._floor = rank_of(end) if is_sorted else None
        with suppress(TypeError):  # There has been no value yet.
            self._given = min(self._top, end, key=rank_of)

    def reach(self) -> None:
        if self.disorder:
            raise self.disorder
        self._value = self._given

    def is_under_way(self) -> bool:
        return self._is_new(self._top)

    def has_moved(self) -> bool:
        """Nothing says how far a state that a resource keeps by hand has come."""
        return self._is_new(self._value) and all(
            _by_hand(self._state.of_resource(name)) == _by_hand(self._start[name])
            for name in self.names
        )

    def save(self) -> bool:
        cursors, before = self._state.cursors(self.names[0]), self._first.get(BEFORE_CHECKPOINTS)
        if self.disorder:
            if before:
                self._restore({**before})
            return bool(before)
        saved = cursors.get(self._path, {})
        if not self._is_new(saved.get("last_value")):
            return False
        if self.has_ended:
            saved.pop(BEFORE_CHECKPOINTS, None)
            return True
        if not self.has_moved():
            return False
        # Rejected rows and early ones do not move a cursor.
        value = saved["last_value"] = min(self._value, saved["last_value"], key=rank_of)
        save_at_last_value(saved, [])
        saved.pop(EARLY_ROWS, None)
        saved |= {key: self._first[key] for key in self._first.keys() & {EARLY_ROWS}}
        if window := saved.get(LAG_WINDOW):
            window["start"] = min(value, window["start"], key=rank_of)
        self._restore(saved | {BEFORE_CHECKPOINTS: before or self._first})
        return True

    def describe(self) -> str:
        return f"{self.names[0]}.{self._path} = {self._state.last_value(self.names[0], self._path)}"

    def _restore(self, cursor: dict[str, Any]) -> None:
        """A dependent resource's cursor would pass over rows of the parents that are to come."""
        resources = self._state.source["resources"]
        for name, start in self._start.items():
            resources.pop(name, None)
            resources.update({name: start} if start else {})
        resources.setdefault(self.names[0], {}).setdefault("incremental", {})[self._path] = cursor

    def _is_new(self, value: Any) -> bool:
        rank, first = rank_of(value), rank_of(self._first["last_value"])
        try:
            return rank is not None and (first is None or rank > first)
        except TypeError:
            return False

    def _out_of_order(self, value: Any) -> RunError:
        key, said = ("row_order", "row_order: asc") if self._is_sorted else ("keyset", "keyset")
        return RunError(
            f"resource '{self.names[0]}' has `{said}`, but gave '{self._path}' {value} "
            f"after {self._top}, so a checkpoint would pass over rows",
            f"Have the source sort by the cursor, or take `{key}` out. The next run reads "
            "all that these runs have read again.",
        )


def unused_cursor(initial: Any) -> dict[str, Any]:
    """A cursor's state as dlt begins it."""
    ends = dict.fromkeys(("initial_value", "start_value", "last_value"), initial)
    return ends | {AT_LAST_VALUE: []}


def _by_hand(state: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key != "incremental"}


def _telling(values: Values) -> list[Any]:
    """Of a sorted Arrow column, its first value and its two highest say all."""
    ranks = column_ranks(values)
    if isinstance(ranks, list) or ranks.null_count or len(ranks) < 3:
        return as_list(values)
    if not pc.all(pc.less_equal(ranks[:-1], ranks[1:])).as_py():
        return as_list(values)
    below_top = max(0, pc.index(ranks, ranks[-1]).as_py() - 1)
    return [values[position].as_py() for position in (0, below_top, len(values) - 1)]
