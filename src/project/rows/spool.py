"""Holds a load's columns until all of it is read, and its types and keys are known."""

import pickle
from collections.abc import Callable
from os import SEEK_END
from tempfile import SpooledTemporaryFile

import pyarrow as pa

from project.rows.pages import Values

MEMORY_BYTES = 16 * 2**20


class Spool(SpooledTemporaryFile[bytes]):
    """Spills into a file without a name, so that a killed run leaves nothing behind."""

    def __init__(self, folder: str) -> None:
        super().__init__(MEMORY_BYTES, dir=folder)

    def put(self, values: Values) -> Callable[[], Values]:
        """Keep `values`, and return the function that gives them back."""
        schema = None
        if isinstance(values, list):
            data = pickle.dumps(values)
        else:
            batch = pa.record_batch([values], ["values"])
            data, schema = batch.serialize(), batch.schema
        start, size = self.seek(0, SEEK_END), len(data)
        self.write(data)

        def get() -> Values:
            self.seek(start)
            if schema is None:
                return pickle.loads(self.read(size))
            return pa.ipc.read_record_batch(pa.py_buffer(self.read(size)), schema)[0]

        return get
