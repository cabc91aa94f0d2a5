"""Room for Python's call stack.

Python keeps frames in blocks of 16 KB. A call that crosses into a new block maps it, and its return
unmaps it (python/cpython#142183). In the deep calls of dlt and dbt that is a tenth of the time.
"""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

# Just over 256 KB, so this frame gets a block of 512 KB, and leaves half of it to those it calls.
SLOTS = 2**15

P = ParamSpec("P")
T = TypeVar("T")


def roomy(function: Callable[P, T]) -> Callable[P, T]:
    def in_one_block(*arguments: P.args, **options: P.kwargs) -> T:
        return function(*arguments, **options)

    in_one_block.__code__ = in_one_block.__code__.replace(co_stacksize=SLOTS)
    return wraps(function)(in_one_block)
