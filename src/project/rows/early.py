"""Rows dated in the future. They load, but a cursor that followed them would pass over every row
until then, so it stays behind and knows them by their digests."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from project.rows.convert import comparable
from project.unix_time import NAMED_LIKE_A_TIME, unit_of

# In the cursor's state: the value and the digest of each such row.
EARLY_ROWS = "early_rows"
# More than any two time zones are apart.
MARGIN = timedelta(days=2)


def horizon(cursor_path: str, sample: Any) -> Any:
    """The last rank that is not in the future, if ranks like `sample` are times."""
    if isinstance(sample, datetime):
        return datetime.now(UTC) + MARGIN
    if NAMED_LIKE_A_TIME.search(cursor_path) and (unit := unit_of(sample)):
        return int(time.time() + MARGIN.total_seconds()) * unit
    return None


class EarlyRows:
    """With `merges`, a row that has changed and changed back must not be taken for stored."""

    def __init__(self, state: Any, start: Any, merges: bool) -> None:
        self._state = state
        stored = state.get(EARLY_ROWS, [])
        stored = [row for row in stored if start is None or comparable(row[0]) >= start]
        self.ranks = {comparable(value) for value, _ in stored}
        self._known = Counter(digest for _, digest in stored)
        self._rows, self._merges = [] if merges else stored, merges

    def take(self, value: Any, digest: str) -> bool:
        """Whether an earlier run loaded this row. Of equal rows, each counts once."""
        self._known[digest] -= 1
        if self._known[digest] >= 0 and self._merges:
            self.add(value, digest)
        return self._known[digest] >= 0

    def add(self, value: Any, digest: str) -> None:
        self._rows.append([value, digest])

    def save(self, most: int | None) -> None:
        self._state.pop(EARLY_ROWS, None)
        if self._rows and len(self._rows) <= (most or len(self._rows)):
            self._state[EARLY_ROWS] = sorted(self._rows, key=lambda row: row[1])
