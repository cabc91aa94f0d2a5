"""Which files a run reads, and whose stored rows go, by the record of what was loaded."""

import hashlib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from project.files.listing.file import File
from project.files.listing.places import Entry, Place, oldest_first
from project.files.listing.selection import ANY_DEPTH


class Loaded(NamedTuple):
    """A file as it was loaded. `modified` is when its content last changed."""

    stamp: str | None
    digest: str
    modified: float | None = None
    size: int | None = None
    is_gone: bool = False


class Changes:
    """Compares the listing with the `record` of loaded files, and updates the record.

    `begun` has the digests of the files that a limited run loaded in part.
    """

    def __init__(
        self,
        record: dict[str, Any],
        place: Place,
        entries: list[Entry],
        open_file: Callable[[Entry], File],
        begun: dict[str, str],
    ) -> None:
        self._place, self._open, self._begun = place, open_file, begun
        self._entries = {entry.name: entry for entry in entries}
        self._record: dict[str, list] = record.setdefault("files", {})
        self._before = {name: Loaded(*kept) for name, kept in self._record.items()}
        self._loaded = set(self._before)
        self._before |= {name: Loaded(None, digest) for name, digest in begun.items()}
        self.files: dict[str, File] = {}  # Those to load.
        self.changed: list[str] = []
        self.moved: dict[str, str] = {}  # From the old name to the new.
        # From a file that has just gone to a new one of that name, in another folder and changed.
        self.doubtful: dict[str, str] = {}
        for entry in entries:
            self._look_at(entry)
        folder = _base(place.path.partition("?")[0].replace("\\", "/").rstrip("/"))
        self._follow_moves(record.get("folder", folder), folder)
        if self.files:
            record["folder"] = folder

    @property
    def order(self) -> list[str]:
        """Every file that was ever loaded, the one that wins a key last."""
        known = []
        for name, kept in self._record.items():
            now = self._entries[name].modified if name in self._entries else 0.0
            known.append(Entry(name, name, 0, Loaded(*kept).modified or now, None))
        return [entry.name for entry in oldest_first(known)]

    def to_read(self) -> list[File]:
        return [self.files[name] for name in self.order if name in self.files] if self.files else []

    def digests(self) -> dict[str, str]:
        return self._begun | {name: file.digest for name, file in self.files.items()}

    def read_again(self, names: Collection[str]) -> None:
        for name in (self._entries.keys() & names) - self.files.keys():
            self.files[name] = self._open(self._entries[name])
            self.changed.append(name)

    def read_all_again(self) -> None:
        """Also deletes the rows of files that are still there, but no longer match the table."""
        self.read_again(self._entries)
        if absent := self._record.keys() - self._entries.keys():
            for name in absent.intersection(entry.name for entry in self._place.entries(ANY_DEPTH)):
                del self._record[name]
                self.changed.append(name)

    def before_freed_keys(self) -> list[str]:
        """The files that load before one that has shrunk or moved.

        That one may have held a key of theirs, whose earlier row must then come back.
        """
        if self.moved:
            return self.order
        shrunk = {name for name in self.changed if not self._has_only_grown(name, name)}
        order = self.order if shrunk else []
        return order[: max((n for n, name in enumerate(order) if name in shrunk), default=0)]

    def skip_moved(self) -> None:
        """For a table whose rows cannot be deleted by their file: they keep its old name."""
        for old, new in self.moved.items():
            if new in self.files and self.files[new].digest == self._before[old].digest:
                del self.files[new]

    def _look_at(self, entry: Entry) -> None:
        old = self._before.get(entry.name)
        if old and old.stamp and old.stamp == entry.stamp and not old.is_gone:
            return
        file = self._open(entry)
        is_same = old is not None and old.digest == file.digest and entry.name not in self._begun
        modified = (old.modified if old and is_same else None) or entry.modified
        self._record[entry.name] = list(Loaded(entry.stamp, file.digest, modified, file.size))
        if not is_same:
            self.files[entry.name] = file
            self.changed += [entry.name] if old else []

    def _follow_moves(self, old_folder: str, folder: str) -> None:
        """A file that is gone has moved if another has its content, or is the same path."""
        holders: dict[str, str] = {}
        for name in sorted(self._entries, key=self.files.__contains__):
            first = holders.setdefault(self._record[name][1], name)
            if first != name and name in self.files and self.files[name].size:
                self.files[name].notes[f"{name} is a copy of {first}, and is loaded too"] = None
        fresh: dict[str, list[str]] = {}
        for name in self.files.keys() - self._loaded:
            fresh.setdefault(_base(name), []).append(name)
        for old in sorted(self._before.keys() - self._entries.keys()):
            alike = (
                name
                for name in sorted(fresh.get(_base(old), []))
                if (
                    old_folder != folder
                    and _is_one_path(f"/{old_folder}/{old}", f"/{folder}/{name}")
                )
                or self._has_only_grown(old, name)
            )
            if new := holders.get(self._before[old].digest) or next(alike, None):
                self.moved[old] = new
                self._record.pop(old, None)
                if new in self.files:
                    self.files[new].notes[f"{old} has moved to {new}"] = None
            elif not self._before[old].is_gone and old in self._record:
                self._record[old] = list(self._before[old]._replace(is_gone=True))
                for name in fresh.get(_base(old), []):
                    self.doubtful |= {old: name} if _is_one_path(f"/{old}", f"/{name}") else {}

    def _has_only_grown(self, name: str, now: str) -> bool:
        old, file = self._before[name], self.files.get(now)
        if not (file and old.size and old.size <= file.size) or file.format not in ("CSV", "JSON"):
            return False
        digest, left, block = hashlib.sha256(), old.size, b""
        with file.open() as stream:
            while left and (block := stream.read(min(left, 2**20))):
                digest.update(block)
                left -= len(block)
            ends_a_line = block.endswith(b"\n") or stream.read(1) in (b"\r", b"\n", b"")
        return ends_a_line and digest.hexdigest().startswith(old.digest)


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _is_one_path(one: str, other: str) -> bool:
    return one.endswith(other) or other.endswith(one)
