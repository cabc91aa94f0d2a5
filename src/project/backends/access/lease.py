"""A lock in an S3 bucket, which holds across machines."""

import logging
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from dlt.common.storages import FilesystemConfiguration

from project.backends.access.buckets import call, impatient, status_of, unreachable
from project.backends.declaration import Declaration
from project.environment.locks import Busy
from project.errors import RunError

LEASE_SECONDS = 60
NO_VERSION = f'"{"0" * 32}"'
CONDITION = re.compile(r"conditional|precondition|if-?(none-?)?match", re.I)


def _place(data_dir: Path) -> str:
    """Names this data folder. Its file lock is taken first, so its own lease is a dead run's."""
    token = data_dir / "locks" / "token"  # Hosted runners share names and paths.
    if not token.exists():
        token.write_text(uuid.uuid4().hex, encoding="utf-8")
    return uuid.uuid5(
        uuid.NAMESPACE_URL, f"{socket.gethostname()} {token} {token.read_bytes()!r}"
    ).hex


class Found(NamedTuple):
    """The lease as it lies in the bucket."""

    version: str
    age: float
    about: dict[str, str]


class Lease:
    """An object that its holder keeps rewriting, and that others may take once it is stale."""

    def __init__(self, declared: Declaration, storage: FilesystemConfiguration) -> None:
        url = urlsplit(storage.bucket_url)
        self.declared, self.what, self.s3 = declared, declared.what, impatient(storage)
        self.object = {"Bucket": url.netloc, "Key": f"{url.path.rstrip('/')}/.lock".lstrip("/")}
        self.place, self.run = _place(declared.data_dir), uuid.uuid4().hex
        self._renewing = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[Self]:
        self.declared.wait(lambda: self._claim(self._check_free))
        done = threading.Event()
        renewal = threading.Thread(target=self._renew, args=[done], daemon=True)
        renewal.start()
        try:
            self._try_conditions()
            yield self
        finally:
            done.set()
            renewal.join()
            with suppress(RunError):  # If the server is gone, the lease runs out.
                own = self._check_own(self._read())
                self._call("delete_object", IfMatch=own.version)

    def confirm(self) -> None:
        """Renew the lease, unless another run has taken it since."""
        with self._renewing:
            self._claim(self._check_own)

    def _claim(self, check: Callable[[Found | None], object]) -> None:
        """Read, check, and write if nothing has changed meanwhile.

        After a refused write, the next reading tells why: another run came first, or our own
        write went through and its answer was lost. If neither, the store refuses them all.
        """
        for _ in range(3):
            check(found := self._read())
            if self._write({"IfMatch": found.version} if found else {"IfNoneMatch": "*"}):
                return
        raise self._unsupported("it answers that their condition fails when it holds")

    def _check_free(self, found: Found | None) -> None:
        if found and found.age < LEASE_SECONDS and found.about.get("place") != self.place:
            raise Busy(f"{self.what}, in use by {found.about.get('holder')}")

    def _check_own(self, found: Found | None) -> Found:
        if not found or found.about.get("run") != self.run:
            message = f"this run stalled, and another has taken over {self.what}"
            raise RunError(message, "Run again.")
        return found

    def _try_conditions(self) -> None:
        """Two writes that must be refused, and one that must not."""
        with self._renewing:
            is_ignored = self._write({"IfNoneMatch": "*"}) or self._write({"IfMatch": NO_VERSION})
        self.confirm()
        if is_ignored:
            logging.getLogger("project").warning(
                "The S3 store of %s ignores conditional writes, so two machines that start in the "
                "same instant may both write to it. Run it from one machine at a time.",
                self.what,
            )

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(LEASE_SECONDS / 6):
            with suppress(RunError):  # There are five more tries before the lease runs out.
                self.confirm()

    def _read(self) -> Found | None:
        if not (head := self._call("head_object")):
            return None
        now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"])
        about = {key.lower(): value for key, value in head["Metadata"].items()}
        return Found(head["ETag"], (now - head["LastModified"]).total_seconds(), about)

    def _write(self, condition: dict[str, str]) -> bool:
        holder = f"process {os.getpid()} on {socket.gethostname()}".encode("ascii", "replace")
        about = {"holder": holder.decode(), "place": self.place, "run": self.run}
        body = b"%s at %f" % (holder, time.time())
        return bool(self._call("put_object", **condition, Body=body, Metadata=about))

    def _call(self, operation: str, **arguments: object) -> dict[str, Any] | None:
        """The answer, or None if the object is not there or not as the condition says."""
        try:
            return call(self.s3, operation, **self.object, **arguments)
        except Exception as error:  # botocore and aiohttp have no base class in common.
            status = status_of(error)
            if status in (404, 409, 412):
                return None
            if status == 501 or (status and CONDITION.search(str(error))):
                raise self._unsupported(f"it answers {status}") from None
            if isinstance(error, PermissionError):
                raise RunError(f"{self.what} may not write to its bucket: {error}") from None
            raise unreachable(self.what, error) from None

    def _unsupported(self, sign: str) -> RunError:
        return RunError(
            f"{self.what} cannot be locked: its S3 store refuses conditional writes ({sign})",
            "Upgrade the store, or choose one that takes If-None-Match and If-Match on a PUT.",
        )
