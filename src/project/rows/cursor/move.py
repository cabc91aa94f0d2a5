"""Moves a cursor past rows once their table has accepted them, which may be many batches later."""

from collections.abc import Collection
from dataclasses import dataclass

from project.rows.cursor.cursor import Cursor
from project.rows.values.batch import Batch, DictBatch
from project.rows.values.python import Values, as_list, take


@dataclass
class CursorMove:
    """`batch` is as the source gave it. Its rows wait in the table from number `start` on."""

    cursor: Cursor
    batch: Batch
    ranks: Values
    start: int = 0

    def absorb(self, other: "CursorMove") -> bool:
        """Take over the rows that follow these, since a source may yield them one at a time."""
        follows = other.cursor is self.cursor and other.start == self.start + len(self.batch)
        if not (follows and type(self.batch) is DictBatch and type(other.batch) is DictBatch):
            return False
        self.batch.extend(other.batch)
        self.ranks += as_list(other.ranks)
        return True

    def settle(self, refused: Collection[int]) -> None:
        batch, ranks = self.batch, self.ranks
        if refused:
            accepted = [n for n in range(len(batch)) if self.start + n not in refused]
            batch, ranks = batch.take(accepted), take(ranks, accepted)
        self.cursor.advance(batch, ranks)
