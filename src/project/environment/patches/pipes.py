"""What dlt's iterator over resources keeps to itself. Test: `tests/load/test_checkpoints.py`."""

from collections.abc import Callable, Iterator
from typing import Any

from dlt.extract.pipe_iterator import PipeIterator


def wrap_heads(items: PipeIterator, wrap: Callable[[str, Iterator[Any]], Iterator[Any]]) -> None:
    """Before the first item: replace the generator of each resource that has no parent."""
    items._sources[:] = [
        each._replace(item=wrap(each.pipe.name, each.item)) for each in items._sources
    ]


def at_work(items: PipeIterator) -> tuple[list[str], list[str]]:
    """The resource of each generator that has not ended, and of each call in another thread."""
    calls = items._futures_pool.futures.values()
    return [each.pipe.name for each in items._sources], [each.pipe.name for each in calls]
