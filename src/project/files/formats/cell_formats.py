"""A second look at a sheet, for the cells whose number format or formula decides their value.

calamine tells neither. openpyxl and xlrd do, but take fifteen times as long, so they are asked
only about sheets that may have such cells.
"""

import re
import warnings
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from io import BytesIO, StringIO
from typing import Any, NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

UNCALCULATED, NO_DATE = "#UNCALCULATED!", "#NODATE!"
DAY = timedelta(days=1)
WINDOWS, MAC = datetime(1899, 12, 30), datetime(1904, 1, 1)


class Cell(NamedTuple):
    row: int  # From 0, as is the column.
    column: int
    number: float | None  # As it is stored: a moment is a count of days.
    code: str
    is_formula: bool = False
    epoch: datetime = WINDOWS


def repacked(content: bytes, for_openpyxl: bool = False) -> BytesIO:
    """The archive as Excel would write it. Each reader minds other liberties that programs take."""
    with ZipFile(BytesIO(content)) as old, ZipFile(packed := BytesIO(), "w") as new:
        for name, member in {
            member.filename.replace("\\", "/").lstrip("/"): member for member in old.infolist()
        }.items():
            data = old.read(member)
            if for_openpyxl:  # It knows neither the strict dialect nor a moved style sheet.
                data = re.sub(
                    rb"purl.oclc.org/ooxml/(\w+)", rb"schemas.openxmlformats.org/\1/2006", data
                )
                if re.fullmatch(r"([^/]+/)?styles\.xml", name, re.I):
                    name, data = "xl/styles.xml", _number_formats(data)
            new.writestr(name, data)
    packed.seek(0)
    return packed


def _number_formats(styles: bytes) -> bytes:
    """openpyxl refuses a workbook over one odd font or colour."""
    root = ElementTree.fromstring(styles)
    root[:] = [part for part in root if part.tag.endswith(("numFmts", "cellXfs"))]
    for style in root.iterfind("{*}cellXfs/*"):
        style.attrib, style[:] = {"numFmtId": style.get("numFmtId", "0")}, []
    return ElementTree.tostring(root)


def xlsx_cells(content: bytes, sheet: str, formulas: bool) -> Iterator[Cell]:
    """With `formulas`, a formula's cell has no number."""
    import openpyxl

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about what it could not write back.
        book: Any = openpyxl.load_workbook(
            repacked(content, for_openpyxl=True), True, data_only=not formulas, keep_links=False
        )
        book._date_formats = set()  # So that moments stay numbers.
        book[sheet].reset_dimensions()
        for row in book[sheet].iter_rows():
            for cell in row:
                if cell.value is not None:
                    number = cell.value if cell.data_type == "n" else None
                    place, is_formula = (cell.row - 1, cell.column - 1), cell.data_type == "f"
                    yield Cell(*place, number, cell.number_format, is_formula, book.epoch)


def xls_cells(content: bytes, sheet: str) -> Iterator[Cell]:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=content, formatting_info=True, ragged_rows=True, logfile=StringIO()
    )
    for row, cells in enumerate(book.sheet_by_name(sheet).get_rows()):
        for column, cell in enumerate(cells):
            if cell.ctype == xlrd.XL_CELL_DATE:
                code = book.format_map[book.xf_list[cell.xf_index].format_key].format_str or "d"
                yield Cell(row, column, cell.value, code, epoch=MAC if book.datemode else WINDOWS)


def shown(cell: Cell, value: object) -> object:
    """What Excel shows for a cell that calamine reads as `value`."""
    if cell.is_formula and value is None:
        return UNCALCULATED
    if cell.number is None:
        return value
    if not isinstance(value, float):
        return _moment(cell, cell.number)
    code = re.sub(r'[\\"]|;.*', "", cell.code)
    if not (re.fullmatch("0[-0 ]*0", code) and value.is_integer() and value >= 0):
        return value
    digits = iter(f"{int(value):0{code.count('0')}}")
    return "".join(next(digits) if sign == "0" else sign for sign in code) + "".join(digits)


def _moment(cell: Cell, days: float) -> date | time | timedelta | str:
    code = re.sub(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^]]*\]', "", cell.code.lower()).partition(";")[0]
    places = 3 if re.search(r"s\]?[.,]0", code) else 0
    span = timedelta(seconds=round(days * DAY.total_seconds(), places))
    is_clock = bool(re.search("[hs]", code)) and not re.search("[dy]", code)
    if "[" in code or (is_clock and days < 0):
        return span
    if is_clock and days < 366:  # Past that, it holds a real date too.
        return (datetime.min + span).time()
    if cell.epoch == WINDOWS and 0 <= span.days <= 60:
        # Excel counts from 0 January 1900, and takes that year for a leap year.
        if span.days in (0, 60):
            return (datetime.min + span).time() if span and not span.days else NO_DATE
        span += DAY
    if span < datetime.min - cell.epoch:
        return NO_DATE
    return cell.epoch + span if span % DAY else (cell.epoch + span).date()
