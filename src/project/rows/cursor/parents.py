"""A cursor for each parent of a dependent resource, so that a new parent's old rows load too.

Each has a state of the usual form, inside that of the resource's cursor, which shows the furthest.
A table that was appended to under one cursor for all hands that one down: to the parents of the
next run, or to every later one too if the parents' own cursor hides some of them.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

from dlt.extract import DltResource
from dlt.extract.incremental import Incremental
from dlt.extract.state import resource_state

from project.environment.patches.resources import feeding_order
from project.rows.cursor.cursor import Cursor, start_of
from project.rows.cursor.field import rank_of
from project.rows.cursor.known_rows import AT_LAST_VALUE, OWN_DIGESTS
from project.rows.spec.resources import disposition_of

# Keys of the cursor's state. Under PARENTS, an empty state stands for the one under INHERITED.
PARENTS, INHERITED, ALL_INHERIT = "parents", "inherited", "all_inherit"


class OfParent(NamedTuple):
    """The `meta` of a dependent resource's rows. `key` is a digest that tells parents apart."""

    key: str


class ParentCursors:
    """The source asks one for each parent's start, and the reader another for the cursors."""

    def __init__(self, incremental: Incremental[Any], state: Any, resource: DltResource) -> None:
        self._incremental, self._state = incremental, state
        self._cursors: dict[str, tuple[Cursor | None, dict[str, Any]]] = {}
        self._above = feeding_order(resource)[1:]
        self._is_first_run = PARENTS not in state
        has_rows = state["last_value"] != incremental.initial_value or state[AT_LAST_VALUE]
        if self._is_first_run and has_rows and disposition_of(resource) == "append":
            state.pop(INHERITED, None)
            state.update({INHERITED: deepcopy(state), ALL_INHERIT: True})
        self._parents: dict[str, dict[str, Any]] = state.setdefault(PARENTS, {})

    def start(self, parent: OfParent) -> Any:
        """The value from which to ask for a parent's rows."""
        if self._state.get(ALL_INHERIT):
            if self._is_first_run or any(map(resource_state, self._above)):
                self._parents.setdefault(parent.key, {})
            else:
                del self._state[ALL_INHERIT]
        return start_of(self._incremental, self._state_of(parent))

    def cursor(self, parent: OfParent, make: Callable[[Any], Cursor | None]) -> Cursor | None:
        if parent.key not in self._cursors:
            state = deepcopy(self._state_of(parent))
            self._cursors[parent.key] = make(state), state
        return self._cursors[parent.key][0]

    @property
    def early_rows(self) -> int:
        return sum(cursor.early_rows for cursor, _ in self._cursors.values() if cursor)

    def save(self) -> None:
        for key, (cursor, state) in self._cursors.items():
            if cursor:
                cursor.save()
                self._parents[key] = state
        moved = [each for each in self._parents.values() if each.get("last_value") is not None]
        if moved:
            highest: Any = self._incremental.last_value_func
            top = highest(moved, key=lambda each: rank_of(each["last_value"]))
            self._state.pop(OWN_DIGESTS, None)
            shown = top.keys() & {"last_value", AT_LAST_VALUE, OWN_DIGESTS}
            self._state.update({key: deepcopy(top[key]) for key in sorted(shown)})

    def _state_of(self, parent: OfParent) -> dict[str, Any]:
        if own := self._parents.get(parent.key):
            return own
        if own is not None or self._state.get(ALL_INHERIT):
            return self._state[INHERITED]
        return {"last_value": self._incremental.initial_value, AT_LAST_VALUE: []}
