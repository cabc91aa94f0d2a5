"""Holds a load's columns until all of it is read, and its types and keys are known."""

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager
from os import SEEK_END
from tempfile import TemporaryFile

import pyarrow as pa

from project.rows.pages import Values

MEMORY_BYTES = 128 * 2**20


class Spool(AbstractContextManager["Spool"]):
    """What memory does not hold goes to a file with no name, which a kill cannot leave behind."""

    def __init__(self, folder: str) -> None:
        self._file = TemporaryFile(dir=folder)  # noqa: SIM115
        self._held: list[bytes | pa.Buffer] = []
        self._room = MEMORY_BYTES

    def __exit__(self, *_: object) -> None:
        self._held.clear()
        self._file.close()
        pa.default_memory_pool().release_unused()  # The destination needs it next.

    def put(self, values: Values) -> Callable[[], Values]:
        """Keep a copy of `values`, and return the function that gives them back."""
        if isinstance(values, list):
            read = self._keep(pickle.dumps(values))
            return lambda: pickle.loads(read())
        batch = pa.record_batch([values], ["values"])
        read, schema = self._keep(batch.serialize()), batch.schema
        return lambda: pa.ipc.read_record_batch(pa.py_buffer(read()), schema)[0]

    def _keep(self, data: bytes | pa.Buffer) -> Callable[[], bytes]:
        size, number = len(data), len(self._held)
        self._room -= size
        if self._room > 0:
            self._held.append(data)
            return lambda: self._held[number]
        start = self._file.seek(0, SEEK_END)
        self._file.write(data)

        def read() -> bytes:
            self._file.seek(start)
            return self._file.read(size)

        return read
