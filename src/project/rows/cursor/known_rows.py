"""The loaded rows that a source will give again, by their digests.

A cursor keeps three such lists in its state: the rows at its last value or with none, those within
`lag`, and those dated in the future.
"""

from collections.abc import Iterable, Iterator, Sized
from itertools import chain
from operator import itemgetter
from typing import Any

from project.rows.cursor.identity import Mark
from project.rows.state.migration import earlier_digests
from project.rows.values.keys import digest_of
from project.rows.values.python import LINE

# Keys of a cursor's state. The first is dlt's; the second gives our digest for each of dlt's.
AT_LAST_VALUE, OWN_DIGESTS = "unique_hashes", "own_hashes"
EARLY_ROWS, LAG_WINDOW = "early_rows", "lag_window"
# A longer list moves to a table.
MOST_IN_STATE = 10_000

# A label and a digest. The label is the row's cursor value, or at the last value dlt's digest.
Entry = list[Any]


class KnownRows:
    """One list, during one load."""

    def __init__(self, stored: Iterable[Entry] = ()) -> None:
        # By digest: the labels of the stored rows that have not come again so far.
        self._awaited: dict[str, list[Any]] = {}
        for label, digest in stored:
            self._awaited.setdefault(digest, []).append(label)
        self._lengths = set(map(len, self._awaited))
        self._taken: set[str] = set()
        # The stored rows that have come again, under today's digests.
        self.met: list[Entry] = []
        self._added: dict[object, Entry] = {}

    @classmethod
    def at_last_value(cls, state: Any) -> "KnownRows":
        own = dict(state.get(OWN_DIGESTS, ()))
        return cls([dlts, own.get(dlts, dlts)] for dlts in state[AT_LAST_VALUE])

    @property
    def unmet(self) -> list[Entry]:
        return [[label, digest] for digest, labels in self._awaited.items() for label in labels]

    @property
    def added(self) -> list[Entry]:
        return list(self._added.values())

    @property
    def count_added(self) -> int:
        return len(self._added)

    def take(self, mark: Mark, is_unique: bool = False) -> bool:
        """Whether an earlier run loaded this row. A stored row stands for one of several equal
        ones, or for all of them if the table holds such a row only once."""
        if is_unique and mark.digest in self._taken:
            return True
        for digest in chain([mark.digest], earlier_digests(mark.given, self._lengths)):
            if labels := self._awaited.get(digest):
                self.met.append([labels.pop(), mark.digest])
                self._taken.add(mark.digest)
                return True
        return False

    def add(self, label: Any, digest: str, key: str | None = None) -> None:
        """It takes the place of a row that was added with the same key."""
        self._added[key or len(self._added)] = [label, digest]

    def add_at_last_value(self, mark: Mark, is_for_dlt: bool) -> None:
        """With `is_for_dlt`, a plain dlt script that takes the pipeline over knows it too."""
        label, given = mark.digest, mark.given
        if is_for_dlt and not is_long(self._added):
            is_row = isinstance(given, dict)
            label = digest_of({k: v for k, v in given.items() if k != LINE} if is_row else given)
        self.add(label, mark.digest, mark.key)

    def forget_added(self) -> None:
        self._added.clear()


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    """So that the same rows leave the state as it was."""
    return sorted(entries, key=itemgetter(1))


def save_at_last_value(state: Any, entries: list[Entry]) -> None:
    if is_long(entries):  # dlt does not read the table that they move to.
        entries = [[digest, digest] for _, digest in entries]
    state[AT_LAST_VALUE] = sorted(dlts for dlts, _ in entries)
    state.pop(OWN_DIGESTS, None)
    if own := {dlts: digest for dlts, digest in entries if dlts != digest}:
        state[OWN_DIGESTS] = sorted(map(list, own.items()))


def is_long(entries: Sized) -> bool:
    return len(entries) > MOST_IN_STATE


def lists_of(state: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each list of a cursor's state: its key, and the mapping that holds it."""
    yield AT_LAST_VALUE, state
    yield EARLY_ROWS, state
    yield "rows", state.get(LAG_WINDOW, {})
