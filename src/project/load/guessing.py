"""Lets large files be read once, with types that are guessed and then proved."""

import logging
from collections.abc import Callable
from typing import TypeVar

from project.environment.failures import causes
from project.rows.arriving.file_orders import Guesses

T = TypeVar("T")


def guess_first(extract: Callable[[Guesses | None], T]) -> T:
    """Whatever fails while a guess is unproved is tried again without one."""
    guesses = Guesses()
    try:
        return extract(guesses)
    except Exception as error:
        is_stopped = any(isinstance(cause, KeyboardInterrupt) for cause in causes(error))
        if is_stopped or not guesses.unproved:
            raise
    logging.getLogger("project").info("reading the files again: later rows differ from the first")
    return extract(None)
