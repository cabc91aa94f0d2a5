"""Reads the sheets of an Excel workbook into blocks of text."""

import re
import unicodedata
from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache
from io import BytesIO
from itertools import chain, islice
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from project.files.body import body, text_block
from project.files.content import MAX_IN_MEMORY, File
from project.files.header import HEAD_ROWS, find_header
from project.files.part import Part, Row
from project.files.shapes import NATIVE

MAX_CELLS = 30_000_000
ZIP, OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
CELL = rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"'
Position = tuple[int, int]  # Row and column, from 0.


def parts(file: File) -> list[Part]:
    file.refuse_other_formats(ZIP, OLE)
    if not file.start.startswith((ZIP, OLE)):
        raise file.error("is not an Excel workbook, though its extension says so")
    file.refuse_over(file.size, MAX_IN_MEMORY)
    found = [
        Part(file, _read, sheet.name, is_main=sheet.visible == SheetVisibleEnum.Visible)
        for sheet in _opened(file)[0].sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    ]
    if len(found) == 1 or file.settings.get("sheet"):
        return found
    return [part for part in found if part.is_main and _weigh(part)]


def _weigh(part: Part) -> bool:
    """Whether a sheet holds anything. One with a single column may be only a note."""
    width = max((sum(map(bool, cells)) for _, cells in _rows(part)), default=0)
    part.is_main = width > 1
    return width > 0


@lru_cache(maxsize=1)
def _opened(file: File) -> tuple[CalamineWorkbook, ZipFile | None]:
    with file.open() as stream:
        content = stream.read()
        if archive := ZipFile(BytesIO(content)) if content.startswith(ZIP) else None:
            file.refuse_over(sum(member.file_size for member in archive.infolist()), MAX_IN_MEMORY)
        try:
            return CalamineWorkbook.from_filelike(BytesIO(content)), archive
        except CalamineError:
            # calamine gives one message for every file that it cannot open.
            if "EncryptedPackage".encode("utf-16-le") in content:
                raise file.error("is protected by a password", "Save a copy without one.") from None
            raise file.error("is damaged, cut short or protected by a password") from None


def _read(part: Part) -> Iterator[pa.Table]:
    rows = _rows(part)
    head = list(islice(rows, HEAD_ROWS + (part.file.settings.get("header_row") or 0)))
    if header := find_header(part, head):
        data = (row for row in chain(head, rows) if row[0] > header.last_line)
        chunks = chain([[]], iter(lambda: list(islice(data, 50_000)), []))
        yield from body(part, (text_block(chunk, header.names) for chunk in chunks), {})


def _rows(part: Part) -> Iterator[Row]:
    with part.file.reading():
        book, archive = _opened(part.file)
        uncalculated, padded = _from_xml(part, archive) if archive else ([], {})
        sheet = book.get_sheet_by_name(str(part.name), load_merged_cells=True)
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (row, column), code in padded.items():
        if isinstance(value := rows[row][column], float) and value.is_integer():
            digits = iter(f"{int(value):0{code.count('0')}}")
            shown = "".join(next(digits) if sign == "0" else sign for sign in code)
            rows[row][column] = shown + "".join(digits)
    for row, column in uncalculated:
        if row < len(rows) and column < len(rows[row]):
            rows[row][column] = "#UNCALCULATED!"
    # A label merged down several rows belongs to each. An amount would be counted twice.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for cells in rows[top + 1 : bottom + 1]:
            if left < len(cells) and any(cells) and not isinstance(rows[top][left], float):
                cells[left] = rows[top][left]
    return ((line, list(map(_text, cells))) for line, cells in enumerate(rows, 1))


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell)
    if isinstance(cell, float):
        # Excel shows 15 digits; the rest is the noise of binary fractions.
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else f"{cell:.15g}{NATIVE}"
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(cell, CellError):
        return cell.value
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def _from_xml(part: Part, archive: ZipFile) -> tuple[list[Position], dict[Position, str]]:
    """What calamine does not tell: formulas with no saved result, and numbers shown with
    leading zeros. It also fills the sheet's whole rectangle, so that is measured first."""

    def elements(member: str, path: str) -> list[dict[str, str]]:
        if member not in archive.namelist():
            return []
        found = ElementTree.fromstring(archive.read(member)).iterfind(path)
        return [{key.rpartition("}")[2]: value for key, value in e.items()} for e in found]

    links = {e["Id"]: e["Target"] for e in elements("xl/_rels/workbook.xml.rels", "*")}
    ids = {e["name"]: e["id"] for e in elements("xl/workbook.xml", "{*}sheets/*")}
    xml = archive.read("xl/" + links[ids[str(part.name)]].removeprefix("/xl/"))
    _refuse_huge(part, xml)
    codes = {e["numFmtId"]: e["formatCode"] for e in elements("xl/styles.xml", "{*}numFmts/*")}
    padded: dict[Position, str] = {}
    for index, style in enumerate(elements("xl/styles.xml", "{*}cellXfs/*")):
        code = re.sub(r'[\\"]|;.*', "", codes.get(style.get("numFmtId", ""), ""))
        if re.fullmatch("0[-0 ]*0", code):
            cells = _find(rb'[^>]* s="%d"[^>/]*><v>[^<]' % index, xml)
            padded |= dict.fromkeys(cells, code)
    no_result = rb'(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
    return _find(no_result, xml) if b"</f>" in xml else [], padded


def _refuse_huge(part: Part, xml: bytes) -> None:
    end = max(xml.rfind(b"</c>"), xml.rfind(b":c>"), 0)
    last = _find(b"", xml[max(xml.rfind(b'c r="', 0, end) - 10, 0) : end])
    far = set(re.findall(rb'c r="([A-Z]{2,3})\d+"[^>/]*>', xml))
    if last and (last[-1][0] + 1) * max(map(_column, far), default=26) > MAX_CELLS:
        raise part.error(
            f"spans more than the limit of {MAX_CELLS:,} cells",
            "Delete any stray cell far from the table, or save the sheet as CSV.",
        )


def _find(pattern: bytes, xml: bytes) -> list[Position]:
    return [(int(row) - 1, _column(name) - 1) for name, row in re.findall(CELL + pattern, xml)]


def _column(name: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(name)))
