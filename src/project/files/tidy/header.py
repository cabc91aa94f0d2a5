"""Finds the column names among the first rows of a CSV file or a sheet."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, zip_longest

from project.files.part import Part, Row
from project.files.types.shapes import NATIVE, kind_of

HEAD_ROWS = 60
UNIT = re.compile(
    r"[(\[].*[)\]]|[-=_]+|(in )?([%$€£¥#]|°[CF]|[kmc]?[gmlst]|k?wh?|lbs?|pcs|pieces|units?|each"
    r"|min|h|hours|days|years|eur|usd|gbp|chf|yyyy-mm-dd)",
    re.I,
)


@dataclass
class Header:
    names: list[str]
    last_line: int


def find_header(part: Part, head: list[Row]) -> Header | None:
    """None when the file holds nothing."""
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in head]
    skipped = part.file.settings.get("skip_rows") or ()
    rows = [row for row in rows if any(row[1]) and row[0] not in skipped]
    if not rows:
        return None
    line = part.file.settings.get("header_row")
    if line == 0:
        return Header([""] * len(rows[0][1]), 0)
    at = _search(part, rows) if line is None else _position(part, rows, line)
    part.dialect["header_row"] = line = rows[at][0]
    names = [
        re.sub("^_dlt_line$", "_dlt_line_2", name.removesuffix(NATIVE)) for name in rows[at][1]
    ]
    if at and rows[at - 1][0] == line - 1:
        names = _under_groups(rows[at - 1][1], names)
    if "skip_rows" not in part.file.settings and _has_units(part, names, rows[at + 1 :]):
        line = rows[at + 1][0]
    return Header(names, line)


def _position(part: Part, rows: list[Row], line: int) -> int:
    if line not in dict(rows):
        raise part.error("is empty, but `header_row` names it", "Correct `header_row`.", line)
    return list(dict(rows)).index(line)


def _search(part: Part, rows: list[Row]) -> int:
    # One ragged row must not set the table's width.
    width = sorted(filled(cells) for _, cells in rows)[-2:][0]
    if len(rows) == 2 and is_names(rows[1][1]) and len(rows[0][1]) == len(rows[1][1]):
        width = filled(rows[1][1])
    at = next((i for i in range(len(rows) - 1) if not _is_title(rows, i, width)), len(rows) - 1)
    full = next(i for i, (_, cells) in enumerate(rows) if filled(cells) >= width)
    if at < full < at + 9 and _tops_values(rows[full:]):
        at = full  # The rows above name groups of columns, or describe the export.
    if at and _is_data(rows[at:]) and len(rows[at - 1][1]) == len(rows[at][1]):
        at -= 1  # Not a title after all, but a header with many blank names.
    line = rows[at][0]
    if _is_data(rows[at:]) or (_is_doubtful(rows, at, width) and not _tops_values(rows[at:])):
        raise part.error(
            "cannot tell whether this row holds column names or data",
            "Set the table's `header_row` to the line of the names, or to 0 if there is none.",
            line,
        )
    if any(filled(above) > 1 for _, above in rows[:at]):
        part.note("taken as the header, and the rows above it left out (see `header_row`)", line)
    return at


def _is_doubtful(rows: list[Row], at: int, width: int) -> bool:
    """A title looks just like a header above ragged rows, or above one column with a gap."""
    if width == 1:
        return len(rows) > 2 and rows[1][0] > rows[0][0] + 1 and is_names(rows[1][1])
    return at == 1 and rows[1][0] == rows[0][0] + 1 and len(rows[0][1]) < len(rows[1][1])


def _is_title(rows: list[Row], at: int, width: int) -> bool:
    """A title, or one of the `Exported by: …` rows above a table."""
    (_, cells), below = rows[at], rows[at + 1 :]
    count = filled(cells)
    if count * 2 <= width or (count == 2 and cells[0].endswith(":") and cells[1][-1:] != ":"):
        return True
    # Or a short block, then an empty row, then a header that is at least as wide.
    gap = next((i for i, row in enumerate(below[:8]) if row[0] > rows[at + i][0] + 1), None)
    if gap is None or not is_names(below[gap][1]) or _tops_values(rows[at:]):
        return False
    if gap == 0 and count == 2 < filled(below[0][1]):
        return True
    widest = max(filled(cells) for _, cells in rows[at : at + gap + 1])
    return widest <= min(2, filled(below[gap][1])) and _tops_values(below[gap:])


def filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def is_names(cells: list[str]) -> bool:
    return all(kind_of(c) == "text" or re.fullmatch(r"(19|20)\d\d", c) for c in cells if c)


def _over_values(rows: list[Row]) -> list[str]:
    """The cells of the first row that have numbers or dates below them."""
    over = []
    for top, *below in zip_longest(*(cells for _, cells in rows[:12]), fillvalue=""):
        kinds = [kind_of(cell) for cell in below if cell]
        if kinds.count("text") * 4 < len(kinds) - kinds.count("missing"):
            over.append(top)
    return over


def _tops_values(rows: list[Row]) -> bool:
    return len(rows) > 1 and is_names(rows[0][1]) and bool(words_over_values(rows))


def words_over_values(rows: list[Row]) -> list[str]:
    return list(filter(_is_word, _over_values(rows)))


def _is_word(cell: str) -> bool:
    return bool(cell) and kind_of(cell) == "text"


def _is_data(rows: list[Row]) -> bool:
    """Whether the first row is like those below it. `region,2023,2024` is a header, and so
    are dates above numbers."""
    if is_names(rows[0][1]) or words_over_values(rows):
        return False
    pairs = zip(rows[0][1], rows[:2][-1][1], strict=False)
    return not any(kind_of(top) == "date" and kind_of(cell) == "number" for top, cell in pairs)


def _under_groups(above: list[str], names: list[str]) -> list[str]:
    """Tell repeated and blank names apart by a row of group names above them."""
    if len(above) != len(names) or filled(above) < 2 or above[0].endswith(":"):
        return names
    groups: Iterable[str] = accumulate(above, lambda left, cell: cell or left)
    return [
        f"{group} {name}".strip() if name and names.count(name) > 1 else name or top
        for top, group, name in zip(above, groups, names, strict=True)
    ]


def _has_units(part: Part, names: list[str], rows: list[Row]) -> bool:
    """Whether the first row under the header holds units: words where numbers belong."""
    if len(rows) < 2:
        return False
    line, cells = rows[0]
    unnamed = [cell for name, cell in zip(names, cells, strict=False) if cell and not name]
    has_years = any(map(str.isdecimal, unnamed)) and is_names(cells) and not is_names(rows[1][1])
    if not has_years and any(kind_of(cell) not in ("text", "missing") for cell in cells):
        return False
    words = words_over_values(rows)
    dashes = not "".join(cells).strip("-")
    if dashes or (words and all(UNIT.fullmatch(cell) for cell in cells if cell)):
        part.note("left out as a row of units", line)
        return True
    if has_years or len(words) > 1 or (words and ("" in cells or UNIT.fullmatch(words[0]))):
        raise part.error(
            "looks like a row of units or a second header row",
            f"Set the table's `skip_rows: [{line}]` to leave it out, `header_row: {line}` if it "
            "holds the column names, or `skip_rows: []` to load it as data.",
            line,
        )
    return False
