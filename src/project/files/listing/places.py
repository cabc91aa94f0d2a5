"""Finds the files in a folder, a bucket or a server, and tells whether they have changed."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from dlt.common.exceptions import MissingDependencyException
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from project.errors import ProjectError, RunError, missing_extra
from project.files.listing.remote import EXTRAS, connect

# A file is read more than once; one up to this size is downloaded only once.
KEPT_BYTES = 64 * 2**20
MODIFIED = ("mtime", "LastModified", "last_modified", "updated")
VERSION = ("size", "ETag", "etag", "created", *MODIFIED)


@dataclass
class Entry:
    """`name` is relative to the place. `stamp` changes with the content; None if it may not."""

    name: str
    path: str
    size: int
    modified: float
    stamp: str | None


class Place:
    def __init__(self, path: str, credentials: Mapping[str, Any] | None) -> None:
        self.path = re.sub("(?<=://)([^/:@]*):[^/]*@", r"\1@", path)  # Without a password.
        self._delta_logs: dict[str, str] = {}  # By the prefix of their table's files.
        self._kept: tuple[str, bytes] = ("", b"")
        with self._reaching():
            self._fs, root = _filesystem(path, credentials or {})
            # msgraphfs puts a path into its URLs as it is, `#` and all.
            self._escape: Any = quote if "msgd" in self._fs.protocol else str
            self._root = self._escape(root)
            self._info = self._fs.info(self._root)
        self.is_file = self._info["type"] == "file"

    def entries(self, depth: int) -> list[Entry]:
        """The visible files, in the order in which they load."""
        if self.is_file:
            return [_entry(self._info["name"].rpartition("/")[2], self._root, self._info)]
        with self._reaching():
            return oldest_first(list(self._walk(self._root, "", depth)))

    def open(self, entry: Entry) -> IO[bytes]:
        for prefix in [p for p in self._delta_logs if entry.name.startswith(p)]:
            self._refuse_stale_files(self._delta_logs[prefix], prefix)
            del self._delta_logs[prefix]
        if entry.size > KEPT_BYTES:
            return self._fs.open(entry.path, "rb")
        if self._kept[0] != entry.path:
            self._kept = entry.path, self._fs.cat_file(entry.path)
        return BytesIO(self._kept[1])

    def _refuse_stale_files(self, log: str, prefix: str) -> None:
        """A Delta table keeps the files of rows that were updated or deleted."""
        commits = (name for name in self._fs.ls(log, detail=False) if name.endswith(".json"))
        paths = (f"{log}/{name.rpartition('/')[2]}" for name in commits)
        if any(b'"remove":' in self._fs.cat_file(path) for path in paths):
            raise RunError(
                f"{prefix or self.path} is a Delta table, and its files hold deleted rows too",
                "Read it in a Python source, with the deltalake package.",
            )

    def _walk(self, folder: str, prefix: str, depth: int) -> Iterator[Entry]:
        # fsspec's own walk passes over a folder that it cannot read.
        found = {i["name"].rpartition("/")[2]: i for i in self._fs.ls(folder, detail=True)}
        is_partitioned = "=" in prefix or any(
            "=" in name and info["type"] == "directory" for name, info in found.items()
        )
        for name, info in found.items():
            path = f"{folder.rstrip('/')}/{self._escape(name)}"
            if name == "_delta_log":
                self._delta_logs[prefix] = path
            # `_SUCCESS`, `_metadata` and the like are their writer's own.
            is_aside = name.startswith("_") and (is_partitioned or "." not in name)
            is_aside = (is_aside and "=" not in name) or name.endswith("_$folder$")
            if not name or name.startswith((".", "~$")) or is_aside:
                continue
            if info["type"] == "link" or info.get("islink"):
                info = self._fs.info(path)
            if info["type"] == "file":
                yield _entry(prefix + name, path, info)
            elif depth > 1 and ("=" in name or not name.startswith("_")):
                yield from self._walk(path, f"{prefix}{name}/", depth - 1)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except ProjectError:
            raise
        except (ImportError, MissingDependencyException) as error:
            scheme = self.path.partition("://")[0]
            raise missing_extra(f"{scheme}://", EXTRAS[scheme]) from error
        except FileNotFoundError as error:
            missing = Path(error.filename or "")
            beside = [path.name for path in missing.parent.glob("*")] if error.filename else []
            near = get_close_matches(missing.name, beside, 1)
            raise RunError(
                f"{error.filename or self.path} does not exist",
                f"Did you mean '{near[0]}'?"
                if near
                else "`path` names a folder or one file; a pattern belongs in a table's `glob`.",
            ) from error
        except Exception as error:  # Each fsspec client has a family of errors of its own.
            raise RunError(
                f"cannot list {self.path}: {error}", "Check `path` and the source's `credentials`."
            ) from error


def _filesystem(path: str, credentials: Mapping[str, Any]) -> tuple[AbstractFileSystem, str]:
    if "://" in path and not path.startswith("file://"):
        return connect(path, credentials)
    return LocalFileSystem(), Path(path.removeprefix("file://")).absolute().as_posix()


def _entry(name: str, path: str, info: Mapping[str, Any]) -> Entry:
    when = next((info[key] for key in MODIFIED if info.get(key)), 0.0)
    when = datetime.fromisoformat(when) if isinstance(when, str) else when
    modified = when.timestamp() if isinstance(when, datetime) else when
    stamp = " ".join(str(info[key]) for key in VERSION if info.get(key))
    # Where the clock counts whole seconds, a file just written can change again unnoticed.
    fresh = modified % 1 == 0 and abs(time.time() - modified) < 3 and "ETag" not in info
    # An old zip archive can leave names that are not UTF-8.
    name = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return Entry(name, path, info["size"], modified, None if fresh else stamp)


def oldest_first(entries: list[Entry]) -> list[Entry]:
    """By age, but a numbered series by its numbers: copying a folder shuffles the ages."""
    parts = {entry.name: re.split(r"(\d+)", entry.name.casefold()) for entry in entries}
    series = {name: "".join(split[::2]).partition(".")[0] for name, split in parts.items()}
    ages = {series[e.name]: e.modified for e in sorted(entries, key=lambda e: e.modified)}

    def position(entry: Entry) -> tuple[float, str, list[int], str]:
        numbers = [int(number) for number in parts[entry.name][1::2]]
        return ages[series[entry.name]], series[entry.name], numbers, entry.name

    return sorted(entries, key=position)
