"""One file's bytes and text."""

import gzip
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import TextIOWrapper
from typing import IO, Any, cast

from project.errors import ProjectError, RunError, UsageError
from project.files.listing.code_pages import KEY, Ambiguous, CodePages
from project.files.listing.places import Entry, Place

MAX_LINE = 16 * 2**20
MAX_UNPACKED = 50 * 2**30
MAX_PACKING = 500  # Real data packs 5 to 100 times.
MAX_IN_MEMORY = 2**30
FORMATS = {
    **dict.fromkeys(("csv", "tsv", "txt", "tab", "psv", "dat"), "CSV"),
    **dict.fromkeys(("xlsx", "xlsm", "xls"), "Excel"),
    **dict.fromkeys(("json", "jsonl", "ndjson"), "JSON"),
    "parquet": "Parquet",
}
SIGNATURES = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1\x15": "Parquet",
    b"\x1f\x8b": "packed with gzip",
    b"\0\0\0\0": "zero bytes",
    b"%PDF": "a PDF",
    b"\x89PNG": "an image",
    b"<!": "HTML",
    b"<html": "HTML",
    b"<?xml": "XML",
}
ASCII = bytes(range(128))
SEND_AGAIN = "Mend or replace the file; the next run tries it again."
Settings = Mapping[str, Any]


def split_name(name: str) -> tuple[str, str]:
    """`2024/Orders.CSV.gz` gives `2024/Orders` and `csv`."""
    stem, _, extension = (name[:-3] if name.lower().endswith(".gz") else name).rpartition(".")
    return stem, extension.lower()


class File:
    def __init__(
        self, place: Place, entry: Entry, settings: Settings, pages: CodePages | None = None
    ) -> None:
        self._pages = pages or CodePages({})
        self.name, self.size, self.settings = entry.name, entry.size, settings
        self.extension = split_name(entry.name)[1]
        self.format = FORMATS[self.extension]
        self._open = lambda: place.open(entry)
        self._sample = b""
        self.start = b""
        self.encoding: str = settings.get("encoding") or ""
        self.notes: dict[str, None] = {}
        self.digest = self._scan()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The unpacked bytes."""
        with self.reading(), self._open() as stream:
            packed = self.name.lower().endswith(".gz")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if packed else stream

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever goes wrong in the block names the file."""
        try:
            yield
        except ProjectError:
            raise
        except Exception as error:  # Each client and each parser has a family of its own.
            cause = "it is cut short" if isinstance(error, EOFError) else error
            raise self.error(f"cannot be read as {self.format}: {cause}") from error

    @contextmanager
    def text(self) -> Iterator[TextIOWrapper]:
        self.refuse_other_formats()
        self.encoding = self.encoding or self._name_encoding()
        self._sample = b""
        with self.open() as stream:
            try:
                text = TextIOWrapper(stream, self.encoding, newline="")
            except LookupError:
                raise UsageError(
                    f"there is no encoding named '{self.encoding}'", "Try utf-8 or cp1252."
                ) from None
            try:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            except UnicodeError:
                stream.seek(0)
                lines = enumerate(TextIOWrapper(stream, self.encoding, "replace"), 1)
                raise self.error(
                    f"is not valid {self.encoding}",
                    "Set the table's `encoding`, or save the file as UTF-8.",
                    next((number for number, line in lines if "\ufffd" in line), None),
                ) from None

    def refuse_other_formats(self, *own: bytes) -> None:
        for signature, kind in SIGNATURES.items():
            if signature not in own and self.start.lower().startswith(signature.lower()):
                raise self.error(f"is {kind}, not the {self.format} that its extension says")

    def refuse_over(self, size: int, limit: int) -> None:
        if size > limit:
            raise self.error(
                f"unpacks to more than the limit of {limit // 2**20:,} MB", "Split the file."
            )

    def error(self, cause: str, hint: str = SEND_AGAIN, line: int | None = None) -> RunError:
        return RunError(f"{self.name}{f', line {line}' if line else ''}: {cause}", hint)

    def _scan(self) -> str:
        """Take the digest, and from the whole file the lines that can tell its encoding."""
        digest, size = hashlib.sha256(), 0
        limit = min(MAX_UNPACKED, max(self.size * MAX_PACKING, 2**27))
        is_text = self.format in ("CSV", "JSON")
        with self.open() as stream:
            while block := stream.read(2**20):
                self.start = self.start or block[:64].lstrip()
                digest.update(block)
                size += len(block)
                self.refuse_over(size, max(limit, self.size))
                if is_text:
                    self._sample += _telling_lines(block, self._sample)
        self.size = size
        return digest.hexdigest()[:24]

    def _name_encoding(self) -> str:
        try:
            encoding = self._pages.name(self._sample)
        except Ambiguous as readings:
            raise self.error(
                f"is not UTF-8, and its code page is not clear: it has {readings}",
                "Set the table's `encoding` to the one that reads right, or save it as UTF-8.",
            ) from None
        if not encoding.startswith("utf"):
            words = re.findall(r"\w*[^\0-~]\w*", self._sample.decode(encoding, "replace"))
            shown = ", ".join(list(dict.fromkeys(words))[:5])[:80]
            note = f"{self.name}: read as {encoding} ({shown}); if that is wrong, set `encoding`"
            self.notes[note] = None
        return encoding


def code_pages(
    record: dict[str, Any], place: Place, entries: list[Entry], memory: dict[str, Any] | None = None
) -> CodePages:
    """What a table has settled. Ask before the files in its `record` are updated.

    dlt clears the record of a table that is replaced; its `memory` stays.
    """
    memory = record if memory is None else memory
    stamps = {name: its[0] for name, its in record.get("files", {}).items()}
    if KEY in memory or not (stamps or "headers" in memory):
        return CodePages(memory)

    def loaded() -> Iterator[bytes]:
        for entry in entries:
            is_text = FORMATS[split_name(entry.name)[1]] in ("CSV", "JSON")
            if is_text and (entry.name in stamps or not stamps):
                stamp = None if entry.name.lower().endswith(".gz") else stamps.get(entry.name)
                # A stamp starts with the file's size. What came after was not loaded.
                size = int(float(stamp.split()[0])) if stamp else MAX_LINE
                with File(place, entry, {}).open() as stream:
                    yield _telling_lines(stream.read(min(size, MAX_LINE)), b"")

    pages = CodePages(memory, loaded)
    if not stamps:  # This load reads every file, so it leaves nothing to learn later.
        memory[KEY] = ""
    return pages


def _telling_lines(block: bytes, sample: bytes) -> bytes:
    """The lines of a block that add to a sample. To a large one, only a new letter does."""
    if not _is_telling(block):
        return b""
    if len(sample) < 2**16:
        first, *lines = block.splitlines(True)
        return b"".join([first, *filter(_is_telling, lines)])
    new = map(block.index, set(block.translate(None, ASCII + sample)))
    starts = {block.rfind(b"\n", 0, at) + 1 for at in new} - {0}  # The first line is cut.
    return b"".join(b"\n" + block[at : max(block.find(b"\n", at), at)] for at in sorted(starts))


def _is_telling(content: bytes) -> bool:
    return not content.isascii() or b"\0" in content
