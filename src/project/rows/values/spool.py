"""Holds a load's columns until all of it is read, and its types and keys are known."""

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager
from os import SEEK_END
from tempfile import TemporaryFile
from threading import Lock
from weakref import finalize

import pyarrow as pa

from project.rows.values.python import Values

MEMORY_BYTES = 128 * 2**20


class Spool(AbstractContextManager["Spool"]):
    """What memory does not hold goes to a file with no name, which a kill cannot leave behind."""

    def __init__(self, folder: str) -> None:
        self._file = TemporaryFile(dir=folder)  # noqa: SIM115
        self._seeking = Lock()
        self._held: dict[int, bytes | pa.Buffer] = {}
        self._room = MEMORY_BYTES
        self.bytes_put = 0

    def __exit__(self, *_: object) -> None:
        self._held.clear()
        self._file.close()
        pa.default_memory_pool().release_unused()  # The destination needs it next.

    def put(self, values: Values) -> Callable[[], Values]:
        """Keep a copy of `values`, for as long as the function that gives them back is kept."""
        if isinstance(values, list):
            read = self._keep(pickle.dumps(values))
            return lambda: pickle.loads(read())
        batch = pa.record_batch([values], ["values"])
        read, schema = self._keep(batch.serialize()), batch.schema
        return lambda: pa.ipc.read_record_batch(pa.py_buffer(read()), schema)[0]

    def _keep(self, data: bytes | pa.Buffer) -> Callable[[], bytes | pa.Buffer]:
        size = len(data)
        self.bytes_put += size
        if size < self._room:
            self._room -= size
            self._held[key := self.bytes_put] = data

            def held() -> bytes | pa.Buffer:
                return self._held[key]

            finalize(held, self._free, key)
            return held
        with self._seeking:
            start = self._file.seek(0, SEEK_END)
            self._file.write(data)

        def read() -> pa.Buffer:
            buffer = pa.allocate_buffer(size)  # Arrow uses its memory again, and Python does not.
            with self._seeking:
                self._file.seek(start)
                self._file.readinto(buffer)
            return buffer

        return read

    def _free(self, key: int) -> None:
        self._room += len(self._held.pop(key, b""))
