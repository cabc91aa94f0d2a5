"""Lets large files be read once, with types that are guessed and then proved."""

import logging
from collections.abc import Callable

from project.environment.failures import causes
from project.errors import RunError
from project.rows import Extraction, Policy
from project.rows.file_orders import Guesses
from project.rows.load import Load


class _Guessing(Policy):
    def __init__(self) -> None:
        self.guesses = Guesses()

    def prepare(self, load: Load) -> None:
        # A limited load stops before the rows that would prove its guess.
        load.files.guesses = None if load.files.is_limited else self.guesses

    def complete(self, load: Load) -> None:
        if self.guesses.unproved:  # As when a cursor with a `row_order` has passed its end.
            raise RunError("a table's files were not read to their end")


def guess_first(extract: Callable[[Policy], Extraction]) -> Extraction:
    """Whatever fails while a guess is unproved is tried again without one."""
    guessing = _Guessing()
    try:
        return extract(guessing)
    except Exception as error:
        is_stopped = any(isinstance(cause, KeyboardInterrupt) for cause in causes(error))
        if is_stopped or not guessing.guesses.unproved:
            raise
    logging.getLogger("project").info("reading the files again: later rows differ from the first")
    return extract(Policy())
