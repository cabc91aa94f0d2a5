"""The part of a file that holds one table, and helpers for its text and its blocks of rows."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from project.errors import RunError
from project.files.listing.file import SEND_AGAIN, File
from project.rows.spec.preview import Dialect

Row = tuple[int, list[str]]  # Its line, and its cells.


@dataclass
class Part:
    """All of a file, a sheet, or a list in a JSON document.

    `read` gives its rows afresh: Arrow blocks that end in `_dlt_line`, or lists of dicts.
    """

    file: File
    read: Callable[["Part"], Iterator[Any]]
    name: str | None = None
    is_main: bool = True  # False for a sheet of notes.
    dialect: Dialect = field(default_factory=Dialect)
    marks: set[str] = field(default_factory=set)  # The decimal marks that its columns prove.

    def where(self, line: int | None = None) -> str:
        is_sheet = self.file.format == "Excel"
        sheet = f", sheet '{self.name}'" if is_sheet else ""
        return (
            self.file.name + sheet + (f", {'row' if is_sheet else 'line'} {line}" if line else "")
        )

    def error(self, cause: str, hint: str = SEND_AGAIN, line: int | None = None) -> RunError:
        return RunError(f"{self.where(line)}: {cause}", hint)

    def note(self, text: str, line: int | None = None) -> None:
        self.file.notes[f"{self.where(line)}: {text}"] = None


def setting(key: str, value: object) -> str:
    """For a message: a setting as it is written in dlt.yml, such as `skip_rows: [2, -1]`."""
    is_word = isinstance(value, str) and re.fullmatch(r"[a-z]\w*(\.\w+)*", value)
    return f"`{key}: {value if is_word else json.dumps(value, ensure_ascii=False)}`"


def composed(text: str) -> str:
    """With each letter and its accents as one character, as Windows writes them and a Mac may not.

    Plain NFC would also replace whole characters: 神 (U+FA19) by another, and a Greek question
    mark by a semicolon.
    """
    if unicodedata.is_normalized("NFC", text):
        return text
    kept = "".join(sign for sign in set(text) if not unicodedata.is_normalized("NFC", sign))
    pieces = re.split(f"([{kept}])", text) if kept else [text]
    pieces[::2] = [unicodedata.normalize("NFC", piece) for piece in pieces[::2]]
    return "".join(pieces)


def numbered(block: pa.Table, first: int) -> pa.Table:
    return block.append_column("_dlt_line", pa.arange(first, first + block.num_rows))


def gathered(blocks: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Each block has a fixed cost downstream, so small ones travel together."""
    held, room = [], size
    for block in blocks:
        held.append(block)
        if (room := room - block.get_total_buffer_size()) <= 0:
            yield pa.concat_tables(held).combine_chunks()
            held, room = [], size
    if held:
        yield pa.concat_tables(held).combine_chunks()


def rows_at(block: pa.Table, mask: pa.ChunkedArray) -> list[Row]:
    return rows_of(block.filter(mask)) if pc.any(mask).as_py() else []


def rows_of(block: pa.Table) -> list[Row]:
    rows = zip(*(column.to_pylist() for column in block.columns), strict=True)
    return [(line, [cell or "" for cell in cells]) for *cells, line in rows]
