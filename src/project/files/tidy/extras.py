"""Tells a table from what stands under it: notes, or another table."""

import re
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc

from project.files.part import Part, Row, rows_of
from project.files.tidy.header import filled, is_names, words_over_values
from project.files.tidy.totals import TOTAL
from project.files.types.shapes import kind_of

NEAR = 12  # So many rows on either side tell what a column holds.
MOST_GAPS = 50  # A file with more has an empty line after every row.
MOST_NOTES = 40


def notes(block: pa.Table) -> list[int]:
    """The lines at the end that are too thin to be the table's."""
    rows = rows_of(block[max(len(block) - MOST_NOTES - NEAR, 0) :])
    usual = median(filled(cells) for _, cells in rows_of(block[: min(NEAR, len(block) // 2 + 1)]))
    usual = max(usual, filled(rows_of(block[:1])[0][1]))
    start = len(rows)
    while start > 1 and filled(rows[start - 1][1]) <= max(1, usual / 2):
        start -= 1
    table = [cells for _, cells in rows[:start]]
    first = next(n for n, column in enumerate(zip(*table, strict=True)) if any(column))
    is_spaced = start > 2 and all(_follows_gap(rows, at) for at in range(1, start))
    for at in range(start, len(rows)):
        cells = rows[at][1]
        is_set_off = usual > 1 and _follows_gap(rows, at) and not is_spaced
        column, text = next((n, cell) for n, cell in enumerate(cells) if cell)
        is_lone = filled(cells) == 1 and kind_of(text) == "text"
        is_sentence = len(cells) - first > 2 and column == first and re.search(": | .* ", text)
        is_astray = usual > 1 and (
            _holds_values([row[column] for row in table])
            or (column != first and all(row[first] for row in table) and usual > 2)
        )
        is_total = at == start and filled(cells) > 1 and re.match(TOTAL, text)
        if (is_set_off and not is_total) or (is_lone and (is_sentence or is_astray)):
            while at > start and filled(rows[at - 1][1]) == 1 and is_names(rows[at - 1][1]):
                at -= 1
            return [line for line, _ in rows[at:]]
    return []


def refuse_second_table(part: Part, block: pa.Table, is_first: bool) -> None:
    """One starts after an empty row, or where the columns that have no name begin to fill."""
    lines = block["_dlt_line"]
    gaps = pc.indices_nonzero(pc.greater(pc.subtract(lines[1:], lines[:-1]), 1))
    unnamed = [block[n] for n, name in enumerate(block.column_names) if is_first and not name]
    widenings = {pc.index(column.is_valid(), True).as_py() for column in unnamed} - {-1, 0}
    for start in sorted({gap + 1 for gap in gaps[:MOST_GAPS].to_pylist()} | widenings):
        above, below = rows_of(block[max(start - NEAR, 0) : start]), rows_of(block[start:][:NEAR])
        # Its title may come first.
        at = next((n for n, (_, cells) in enumerate(below[:4]) if filled(cells) > 1), None)
        if at is None or not below[at + 1 :] or not is_names(below[at][1]):
            continue
        line, cells = below[at]
        is_wider, tops_values = start + at in widenings, bool(words_over_values(below[at:]))
        if _follows_gap([above[-1], below[0]], 1):
            is_unbroken = below[-1][0] - below[0][0] < len(below)
            is_short = is_first and start + 1 < len(below) and is_unbroken
            is_short = is_short and start <= min(below[0][0] - above[-1][0] - 1, 2)
            is_unlike = filled(cells) > 2 and words_over_values([below[at], *above])
            is_header = is_wider or tops_values or is_short or is_unlike
        else:
            is_header = is_wider and (tops_values or all(filled(row) == 1 for _, row in above))
        if is_header:
            raise part.error(
                "looks like the header of a second table",
                f"Set the table's `header_row: {line}` to load that one. `skip_rows` leaves out "
                "the lines that it lists; `skip_rows: []` loads them all as one table.",
                line,
            )


def _follows_gap(rows: list[Row], at: int) -> bool:
    """A value with line breaks in a CSV file takes several lines too."""
    line, cells = rows[at - 1]
    return at > 0 and rows[at][0] > line + 1 + len(re.findall("\r\n?|\n", "".join(cells)))


def _holds_values(cells: list[str]) -> bool:
    kinds = {kind_of(cell) for cell in cells if cell} - {"missing"}
    return bool(kinds) and "text" not in kinds
