"""Ends a reading at the families' bookmarks: when time is up, on a failure and on a signal."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

from dlt.extract.pipe_iterator import PipeIterator

from project.environment.patches.pipes import at_work, wrap_heads
from project.rows.reading.bookmarks import Bookmark, CursorBookmark
from project.rows.state.model import State

# So often a parent waits for the calls that its dependent resources have in other threads.
DRAIN_SECONDS = 1.0


class Checkpoints:
    """Of one load. Without bookmarks it does nothing.

    `may_end` says whether the tables that a family has filled so far can take a part of its rows.
    With `is_by_choice`, also whether no work would be thrown away.
    """

    def __init__(
        self,
        state: State,
        bookmarks: list[Bookmark],
        seconds: float,
        may_end: Callable[[Bookmark, bool], bool],
    ) -> None:
        self.bookmarks = {each.names[0]: each for each in bookmarks}
        self._state, self._seconds, self._may_end = state, seconds, may_end
        self._shared: dict[str, Any] = {}
        # Whether the source has more, and what has ended the reading if it was not the time.
        self.is_cut = False
        self.failure: BaseException | None = None
        # Whether an item is half in its table.
        self.is_taking = False
        self._is_signalled = False

    def begin(self) -> None:
        """With the state as the source will find it."""
        self._shared = deepcopy(self._state.beside_resources()) if self.bookmarks else {}
        for each in self.bookmarks.values():
            each.begin()

    def of_cursor(self, resource: str) -> CursorBookmark | None:
        found = self.bookmarks.get(resource)
        return found if isinstance(found, CursorBookmark) else None

    def pace(self, items: PipeIterator) -> None:
        def paced(name: str, head: Iterator[Any]) -> Iterator[Any]:
            bookmark = self.bookmarks.get(name)
            return self._paced(bookmark, head, items) if bookmark else head

        if self.bookmarks:
            wrap_heads(items, paced)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Keeps a failure of the source, or a signal, for after the commit."""
        with ExitStack() as handlers:
            is_main = threading.current_thread() is threading.main_thread()
            for number in (signal.SIGINT, signal.SIGTERM) if self.bookmarks and is_main else ():
                if signal.getsignal(number) is signal.default_int_handler:
                    handlers.callback(signal.signal, number, signal.signal(number, self._on_signal))
            try:
                yield
            except (Exception, KeyboardInterrupt) as error:
                if self.is_taking or not self.bookmarks:
                    raise
                self.is_cut, self.failure = True, error

    def taken(self) -> None:
        self.is_taking = False
        if self._is_signalled:
            raise KeyboardInterrupt

    def save(self) -> list[Bookmark]:
        """Once the cursors are saved. Returns the bookmarks that the state now has."""
        if self._state.beside_resources() != self._shared:
            return []
        return [
            each for each in self.bookmarks.values() if self._may_end(each, False) and each.save()
        ]

    def _on_signal(self, *_: object) -> None:
        if self._is_signalled or not self.is_taking:
            raise KeyboardInterrupt
        self._is_signalled = True

    def _paced(self, bookmark: Bookmark, head: Iterator[Any], items: PipeIterator) -> Iterator[Any]:
        """Asks for the next item once the family is done with the last. None means: not yet."""
        began = drained = time.monotonic()
        due, has_more = math.inf, True
        try:
            while True:
                now = time.monotonic()
                if due == math.inf and bookmark.is_under_way():
                    # A source may give old rows first. New ones get at least as much time.
                    due = now + max(self._seconds, now - began)
                generators, calls = (
                    [name for name in names if name in bookmark.names] for names in at_work(items)
                )
                if len(generators) > 1 or calls:
                    is_own = (generators + calls).count(bookmark.names[0]) > 1
                    is_overdue = now - drained > min(DRAIN_SECONDS, self._seconds)
                    if is_own or is_overdue or not (calls and has_more):
                        yield None
                        continue
                else:
                    bookmark.reach()
                    drained, bookmark.has_ended = now, not has_more
                    if not has_more or (now >= due and self._cuts(bookmark)):
                        return
                try:
                    item = next(head)
                except StopIteration:
                    has_more = False
                else:
                    yield item
        finally:
            if close := getattr(head, "close", None):
                close()

    def _cuts(self, bookmark: Bookmark) -> bool:
        is_ready = bookmark.has_moved() and self._state.beside_resources() == self._shared
        is_ready = is_ready and self._may_end(bookmark, True)
        self.is_cut |= is_ready
        return is_ready
