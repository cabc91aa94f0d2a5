"""A lock in an S3 bucket, which holds across machines."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from dlt.common.storages import FilesystemConfiguration

from project.errors import RunError
from project.runtime.locks import Busy, wait
from project.runtime.stores.buckets import impatient

if TYPE_CHECKING:
    from project.runtime.context import Context

LEASE_SECONDS = 60


def _place(context: "Context") -> str:
    """Names this data folder. Its file lock is taken first, so its own lease is a dead run's."""
    token = Path(context.data_dir, "locks", "token")  # Hosted runners share names and paths.
    if not token.exists():
        token.write_text(uuid.uuid4().hex, encoding="utf-8")
    return uuid.uuid5(
        uuid.NAMESPACE_URL, f"{socket.gethostname()} {token} {token.read_bytes()!r}"
    ).hex


class Lease:
    """An object that its holder keeps rewriting, and that others may take once it is stale."""

    def __init__(self, context: "Context", storage: FilesystemConfiguration, what: str) -> None:
        url = urlsplit(storage.bucket_url)
        self.context, self.what, self.s3 = context, what, impatient(storage)
        self.object = {"Bucket": url.netloc, "Key": f"{url.path.rstrip('/')}/.lock".lstrip("/")}
        self.place = _place(context)
        self.version = ""
        self._renewing = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[Self]:
        wait(self.context, self._take)
        done = threading.Event()
        renewal = threading.Thread(target=self._renew, args=[done], daemon=True)
        renewal.start()
        try:
            yield self
        finally:
            done.set()
            renewal.join()
            with suppress(Exception):  # If the server is gone, the lease runs out.
                self.s3.call_s3("delete_object", **self.object, IfMatch=self.version)

    def confirm(self) -> None:
        """Renew the lease, unless another run has taken it since."""
        try:
            with self._renewing:
                self._write(IfMatch=self.version)
        except OSError as error:
            if not isinstance(error, FileNotFoundError) and not _is_conflict(error):
                raise
            raise RunError(
                f"this run stalled, and another has taken over {self.what}", "Run again."
            ) from None

    def _take(self) -> None:
        try:
            found = self.s3.call_s3("head_object", **self.object)
            now = parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"])
            about = {key.lower(): value for key, value in found["Metadata"].items()}
            is_fresh = (now - found["LastModified"]).total_seconds() < LEASE_SECONDS
            if is_fresh and about.get("place") != self.place:
                raise Busy(f"{self.what}, in use by {about.get('holder')}")
            condition = {"IfMatch": found["ETag"]}
        except FileNotFoundError:
            condition = {"IfNoneMatch": "*"}
        try:
            self._write(**condition)
        except PermissionError as error:
            raise RunError(f"{self.what} may not write to its bucket: {error}") from None
        except OSError as error:
            if not _is_conflict(error):
                raise
            raise Busy(f"{self.what}, in use by another machine") from None

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(LEASE_SECONDS / 6):
            with suppress(Exception):  # There are five more tries before the lease runs out.
                self.confirm()

    def _write(self, **condition: str) -> None:
        holder = f"process {os.getpid()} on {socket.gethostname()}"
        about = {"holder": holder.encode("ascii", "replace").decode(), "place": self.place}
        body = f"{holder} at {time.time()}".encode()
        written = self.s3.call_s3(
            "put_object", **self.object, **condition, Body=body, Metadata=about
        )
        self.version = written["ETag"]


def _is_conflict(error: OSError) -> bool:
    return any(code in str(error.__cause__) for code in ("Precondition", "Conditional"))
