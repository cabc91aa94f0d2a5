"""Puts a second core to work: Arrow and DuckDB let go of Python's lock while they compute."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def ahead(items: Iterable[T]) -> Generator[T, None, None]:
    """The same items, each made in another thread while the one before it is in use."""
    source = iter(items)
    with ThreadPoolExecutor(1, "ahead") as thread:
        coming = thread.submit(list, islice(source, 1))
        while made := coming.result():
            coming = thread.submit(list, islice(source, 1))
            yield made.pop()
