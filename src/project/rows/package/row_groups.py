"""A table's spooled chunks as finished rows, in groups of the size that destinations like."""

from collections.abc import Iterator

import pyarrow as pa

from project.rows.arriving.table import ArrivingTable
from project.rows.values.keys import random_ids
from project.rows.values.python import BATCH_ROWS

MAX_GROUP_BYTES = 64 * 2**20


class RowGroups:
    """With dlt's own columns, and in the types that the table has when this is made."""

    def __init__(self, table: ArrivingTable) -> None:
        self._table, self.columns = table, table.all_columns()
        hints = table.layout.hints["columns"]
        self.schema = pa.schema(
            pa.field(name, column.arrow_type(), hints[name].get("nullable", True))
            for name, column in self.columns.items()
        )
        self.types = {name: column.type for name, column in self.columns.items()}
        # How many of the table's have been taken, and how many rows came of them.
        self.chunks = self.rows = 0
        self._start = 0
        self._waiting: list[pa.RecordBatch] = []

    def full(self, winners: pa.Array | None = None) -> Iterator[pa.Table]:
        """Takes the chunks that have come since the last call."""
        rows, size = sum(map(len, self._waiting)), sum(batch.nbytes for batch in self._waiting)
        while self.chunks < len(self._table.sizes):
            self._waiting.append(batch := self._take_chunk(winners))
            rows, size = rows + len(batch), size + batch.nbytes
            while rows >= BATCH_ROWS or size > MAX_GROUP_BYTES:
                waiting = pa.Table.from_batches(self._waiting)
                rest = waiting[BATCH_ROWS:]
                self._waiting = rest.to_batches() if len(rest) else []
                rows, size = len(rest), rest.nbytes
                yield waiting[:BATCH_ROWS]

    def rest(self) -> Iterator[pa.Table]:
        """The rows that fill no group. A table that has none at all still gives its columns."""
        waiting, self._waiting = self._waiting, []
        if waiting or not self._table.sizes:
            yield pa.Table.from_batches(waiting, self.schema)

    def _take_chunk(self, winners: pa.Array | None) -> pa.RecordBatch:
        table, chunk, own = self._table, self.chunks, self._table.target.own
        size, this_load = table.sizes[chunk], pa.scalar(table.target.load_id)
        arrays = {}
        for name, column in self.columns.items():
            if name == own.load_id and chunk not in column.parts:
                arrays[name] = pa.repeat(this_load, size)
            elif name == own.load_id:
                arrays[name] = column.read(chunk, size).fill_null(this_load)
            elif name == own.id and chunk not in column.parts:
                arrays[name] = random_ids(size)
            else:
                arrays[name] = column.read(chunk, size)
        batch = pa.record_batch(list(arrays.values()), self.schema)
        if winners is not None:
            batch = batch.filter(winners.take(table.root_numbers(chunk, self._start)))
        self.chunks, self._start, self.rows = chunk + 1, self._start + size, self.rows + len(batch)
        return batch
