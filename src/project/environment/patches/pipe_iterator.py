"""dlt sleeps once more after a pipe's last item, three times a load.

Test: `test_a_load_does_not_sleep`.
"""

from dlt.extract.items import ResolvablePipeItem
from dlt.extract.pipe_iterator import PipeIterator

_dlts_own = PipeIterator._get_source_item


def end_pipes_at_once() -> None:
    PipeIterator._get_source_item = _next_item  # type: ignore[method-assign]


def _next_item(self: PipeIterator) -> ResolvablePipeItem:
    item = _dlts_own(self)
    if item is None and not self._sources and self._futures_pool.empty:
        raise StopIteration
    return item
