"""Reads CSV and its relatives into blocks of text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from io import StringIO
from itertools import chain, islice, pairwise
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from project.errors import UsageError
from project.files.listing.file import MAX_LINE, File
from project.files.part import Part, Row, composed, setting
from project.files.tidy.body import body, text_block
from project.files.tidy.doubts import LEAVE_OUT, PAD, Doubt
from project.files.tidy.header import HEAD_ROWS, Header, find_header, is_names
from project.rows.values.python import LINE

BLOCK = 2**19  # Small enough to stay in the processor's cache.
MAX_COLUMNS = 16_384
MAX_EMPTY_LINES = 1_100_000  # More than a sheet has rows.
NOTHING = re.compile(r'[\s,;|"]*')
NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
# R's `write.table` puts spaces between quoted names, and after each row's own name.
WRITE_TABLE = re.compile(r'"[^"]*"( "[^"]*")*\r?\n"[^"]*" [^\s,;|]')
ESCAPED_QUOTE = '\\"'
SET_ESCAPE = (
    f"{setting('escape', 'backslash')} if a quote inside a value is written {ESCAPED_QUOTE}"
)


def parts(file: File) -> list[Part]:
    if re.match(rb'(\[\s*)?\{\s*"', file.start):
        raise file.error("is JSON, not the CSV that its extension says")
    return [Part(file, _read)]


def _read(part: Part) -> Iterator[pa.Table]:
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    with part.file.text() as stream:
        reader = _Reader(part, stream)
        if header := find_header(part, reader.head, reader.is_quoted):
            yield from body(part, header, reader.blocks(header), reader.ragged)


class _Reader:
    def __init__(self, part: Part, stream: IO[str]) -> None:
        self.part, self.stream = part, stream
        self.line = 0  # The last one taken from the stream.
        self.taken: list[str] = []  # The lines of the row that is being read.
        self.ragged: dict[int, Doubt] = {}
        self.escapes = bool(part.file.settings.get("escape"))
        start = stream.tell()
        count = HEAD_ROWS + (part.file.settings.get("header_row") or 0)
        lines = self._first_lines(count)
        given = part.file.settings.get("delimiter")
        self.delimiter: str = NAMED.get(given or "", given) or _delimiter(lines, self.escapes)
        if len(self.delimiter) != 1 or self.delimiter in '"\r\n':
            hint = 'It takes one character, such as ";", or `tab`.'
            raise UsageError(f"`delimiter` cannot be {given!r}", hint)
        part.dialect.update({"encoding": part.file.encoding, "delimiter": self.delimiter})
        self.head = _head(lines, self.delimiter, self.escapes)
        self.is_quoted = all(text.startswith('"') for text in lines[:2])
        stream.seek(start)
        self.line = 0

    def _first_lines(self, count: int) -> list[str]:
        """Empty rows do not count, nor do comments on top."""
        lines, is_comment = [], True
        for text in self._lines(self.stream):
            lines.append(text)
            is_comment = is_comment and text.startswith("#") and self.line < 1000
            count -= not (is_comment or NOTHING.fullmatch(text))
            if not count:
                break
            if self.line > MAX_EMPTY_LINES:
                cause = f"has more than the limit of {MAX_EMPTY_LINES:,} empty lines"
                raise self.part.error(cause)
        while lines and NOTHING.fullmatch(lines[-1]):
            lines.pop()
        return lines

    def blocks(self, header: Header) -> Iterator[pa.Table]:
        """Arrow parses a block of whole rows whose quotes are all in their place. Any other block
        goes to Python's reader, which can name the line at fault and go past a ragged one."""
        if len(header.names) > MAX_COLUMNS:
            raise self.part.error(f"has more than the limit of {MAX_COLUMNS:,} columns")
        for _ in islice(self._lines(self.stream), header.last_line):
            pass
        rows = [cells for line, cells in self.head if line > header.last_line and any(cells)]
        width, self.header_line = len(header.names), header.last_line
        # A spare separator after a row could also be one inside a value that pushed an empty
        # last cell along, unless every row has it or the last cell is never empty.
        padded = bool(rows) and all(len(cells) > width for cells in rows)
        self.spare = padded or all(len(cells) < width or cells[width - 1] for cells in rows)
        yield text_block([], header.names)
        while text := self.stream.read(BLOCK):
            text = _tidy(text + self.stream.readline(MAX_LINE + 1))
            block = self._regular(text, header.names, padded)
            if block is None and text.count('"') % 2:
                text = _tidy(text + self._rest_of_value())
                block = self._regular(text, header.names, padded)
            yield block or self._irregular(text, header.names)

    def _rest_of_value(self) -> str:
        """The lines up to the one that closes an open quote, if that comes soon."""
        text = ""
        while len(text) < BLOCK and (line := self.stream.readline(MAX_LINE + 1)):
            text += line
            if line.count('"') % 2:
                break
        return text

    def _regular(self, text: str, names: list[str], padded: bool) -> pa.Table | None:
        data, has_quotes = text.encode(), '"' in text
        if not text.endswith("\n") or (self.escapes and "\\" in text):
            return None
        if has_quotes and not _is_well_quoted(data, self.delimiter):
            return None
        columns = list(map(str, range(len(names) + padded)))
        try:
            block = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=columns
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.delimiter, ignore_empty_lines=False, newlines_in_values=True
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(columns, pa.string()), check_utf8=False
                ),
            )
        except ValueError:
            return None
        breaks = list(map(_line_breaks, filter(_has_breaks, block.columns))) if has_quotes else []
        # In a tab-separated file, quotes on two lines may both be stray ones.
        if (breaks and self.delimiter == "\t") or (padded and any(block[-1].unique().to_pylist())):
            return None
        lines = pa.arange(self.line + 1, self.line + 1 + len(block))
        self.line += len(block)
        if breaks:
            more = reduce(pc.add, breaks)
            lines = pc.add(lines, pc.subtract(pc.cumulative_sum(more), more))
            self.line += pc.sum(more).as_py()
        return pa.table([*block.columns[: len(names)], lines], [*names, LINE])

    def _irregular(self, text: str, names: list[str]) -> pa.Table:
        block, width, rows = StringIO(text, newline=""), len(names), list[Row]()
        fewest = max((i + 1 for i, name in enumerate(names) if name), default=width)
        if self.part.file.settings.get("null_padding"):
            fewest = 0
        # The block's last row may go on in the stream.
        lines = chain(self._lines(block), self._lines(self.stream))
        reader = _csv(lines, self.delimiter, self.escapes)
        while block.tell() < len(text):
            line, self.taken = self.line + 1, []
            cells = self._next_row(reader, line)
            # In a tab-separated file, two stray quotes do not make one value of the rows between.
            if self.delimiter == "\t" and self.taken[1:] and width > 1:
                split = [taken.split("\t") for taken in self.taken]
                if all(len(each) == width for each in split):
                    rows += enumerate(split, line)
                    continue
            if len(cells) != width:
                spare = len(cells) > width and self.spare and not "".join(cells[width:]).strip()
                text_of_row = "".join(cells).strip()
                if text_of_row and not (spare or fewest <= len(cells) < width):
                    self.ragged[line] = self._ragged(line, cells, width)
                    if not "".join(cells[:width]).strip():
                        cells = [text_of_row]  # So that it is not taken for an empty row.
                cells = (cells + [""] * width)[:width]
            rows.append((line, cells))
        return text_block(rows, names)

    def _ragged(self, line: int, cells: list[str], width: int) -> Doubt:
        advice = [SET_ESCAPE] if self._may_be_escaped() else []
        is_first = [n for n, its in self.head if any(its) and n > self.header_line][:1] == [line]
        if is_first and len(cells) > 1 and is_names(cells) and not advice:
            widths = {len(its) for n, its in self.head if n >= line and any(its)}
            if len(widths) == 1 and self.head[-1][0] > line:
                advice.append(f"{setting('header_row', line)} if it holds the column names")
        if len(cells) < width:
            advice.append(PAD)
        elif width == 1 and self.delimiter != "\t":
            advice.append(f"{setting('delimiter', 'tab')} if the file has one column")
        fields = "1 field" if len(cells) == 1 else f"{len(cells)} fields"
        return Doubt(f"has {fields}, but the header has {width}", [line], (*advice, LEAVE_OUT))

    def _may_be_escaped(self) -> bool:
        return not self.escapes and any(ESCAPED_QUOTE in text for text in self.taken)

    def _next_row(self, reader: Iterator[list[str]], line: int) -> list[str]:
        try:
            return next(reader)
        except csv.Error as error:
            if "field limit" in str(error):
                cause = f"has a value longer than the limit of {MAX_LINE // 2**20} MB"
                raise self.part.error(f"{cause}, or an unclosed quote", line=line) from None
            cause = "a quoted value is not closed, or has a quote inside that is not doubled"
            if self._may_be_escaped():
                raise self.part.error(cause, f"Set the table's {SET_ESCAPE}.", line) from None
            if self.line == line and "expected after" in str(error):
                # Tab-separated exports rarely quote; hand-aligned ones pad after the quote.
                if self.delimiter == "\t":
                    return self.taken[-1].split("\t")
                tight = re.sub(f'" +(?={re.escape(self.delimiter)}|\\s*$)', '"', self.taken[-1])
                if tight != self.taken[-1]:
                    self.taken[-1] = tight
                    return self._next_row(_csv([tight], self.delimiter, self.escapes), line)
            raise self.part.error(cause, line=line) from None

    def _lines(self, stream: IO[str]) -> Iterator[str]:
        while text := stream.readline(MAX_LINE + 1):
            self.line += 1
            self.taken.append(text)
            if len(text) > MAX_LINE:
                cause = f"is longer than the limit of {MAX_LINE // 2**20} MB"
                raise self.part.error(cause, line=self.line)
            yield text


def _tidy(text: str) -> str:
    """Exports that were joined end to end each bring a byte order mark."""
    if "\ufeff" in text:
        text = text.replace("\n\ufeff", "\n").removeprefix("\ufeff")
    return composed(text)


def _is_well_quoted(data: bytes, delimiter: str) -> bool:
    """Arrow would read `"Big" Joe` as `Big Joe`, so quotes must open and close values in turn.

    A doubled one closes the value and opens it again.
    """
    text = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
    is_quote = pc.equal(text, pa.scalar(ord('"'), pa.uint8()))
    before, after = (
        found.buffers()[1].to_pybytes()[: len(found)]
        for found in (text[:-1].filter(is_quote[1:]), text[1:].filter(is_quote[:-1]))
    )
    outside = before[data.startswith(b'"') :: 2] + after[1::2]
    return len(after) % 2 == 0 and not outside.translate(None, f'"\r\n{delimiter}'.encode())


def _has_breaks(column: pa.ChunkedArray) -> bool:
    texts = (bytes(chunk.buffers()[2] or b"") for chunk in column.chunks)
    return any(b"\n" in text or b"\r" in text for text in texts)


def _line_breaks(column: pa.ChunkedArray) -> pa.ChunkedArray:
    counts = (pc.count_substring(column, mark) for mark in ("\n", "\r", "\r\n"))
    return pc.subtract(pc.add(next(counts), next(counts)), next(counts))


def _csv(lines: Iterable[str], delimiter: str, escapes: bool, strict: bool = True) -> Any:
    if escapes:
        # Python would drop the backslash of `C:\temp` too, so one that escapes nothing is doubled.
        plain = re.compile(rf'(\\[\\"\r\n{re.escape(delimiter)}])|\\')
        lines = (plain.sub(lambda found: found[1] or "\\\\", line) for line in lines)
    escape = "\\" if escapes else None
    return csv.reader(
        lines, delimiter=delimiter, escapechar=escape, skipinitialspace=True, strict=strict
    )


def _head(lines: list[str], delimiter: str, escapes: bool) -> list[Row]:
    """Each row with its last line. A `sep=;` line and `#` comments on top are not rows."""
    first = next((i for i, line in enumerate(lines) if not re.match('"?sep=|#', line)), 0)
    if first and lines[first - 1][0] == "#":
        first -= lines[first - 1].count(delimiter) == lines[first].count(delimiter)  # `#,name`
    reader = _csv(map(composed, lines[first:]), delimiter, escapes, strict=False)
    rows: list[Row] = []
    with suppress(csv.Error):  # A value past the limit is reported when its row is read.
        rows.extend((first + reader.line_num, cells) for cells in reader)
    return rows


def _delimiter(lines: list[str], escapes: bool) -> str:
    if lines and (declared := re.match('"?sep=(.)', lines[0])):
        return declared[1]
    if WRITE_TABLE.match("".join(lines[:2])):
        return " "

    def agreement(delimiter: str) -> int:
        rows = _head(lines, delimiter, escapes)
        # A row counts once for each of its lines, or the wrong separator would find more rows.
        spans = [1, *(line - before for (before, _), (line, _) in pairwise(rows))]
        widths = [
            len(cells)
            for (_, cells), span in zip(rows, spans, strict=False)
            for _ in range(span if "".join(cells).strip() else 0)
        ]
        split = Counter(width for width in widths if width > 1)
        if not split or (widths[0] == min(widths[-2:]) == 1 and split.total() * 2 < len(widths)):
            return 0
        return split.total() + max(split.values())

    # A tie goes to the separator that is less likely to be part of a value.
    best = max("\t;|,", key=agreement)
    return best if agreement(best) else ","
