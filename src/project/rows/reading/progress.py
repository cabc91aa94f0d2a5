"""Tells how far a long reading has come."""

import logging
import time
from collections.abc import Iterable

from project.rows.reading.resource_reader import ResourceReader

# Records of this level are printed. Those of INFO only show on a terminal's status line.
PRINTED = logging.INFO + 5
STATUS_SECONDS, PRINT_SECONDS = 1, 60
MOST_NAMED = 3


class Progress:
    def __init__(self, label: str) -> None:
        self._label = label
        self._shown = self._printed = time.monotonic()
        self._counts: dict[str, int] = {}

    def tell(self, readers: Iterable[ResourceReader]) -> None:
        """Names the resources that have given rows since the last time."""
        if (now := time.monotonic()) < self._shown + STATUS_SECONDS:
            return
        self._shown, parts = now, []
        for reader in readers:
            name, rows = reader.resource.name, reader.rows_read
            is_telling = reader.resource.selected or reader.furthest is not None
            if is_telling and rows != self._counts.get(name, 0):
                reached = "" if reader.furthest is None else f", up to {reader.furthest}"
                parts.append(f"{name} {rows:,} rows{reached}")
            self._counts[name] = rows
        if parts:
            is_printed = now >= self._printed + PRINT_SECONDS
            self._printed = now if is_printed else self._printed
            text = "; ".join(parts[:MOST_NAMED] + ["…"] * (len(parts) > MOST_NAMED))
            level = PRINTED if is_printed else logging.INFO
            logging.getLogger("project").log(level, "%s: %s", self._label, text)
