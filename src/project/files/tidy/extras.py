"""Finds the rows under a header that are not its data: totals, notes, or another table."""

import math
import re
from collections.abc import Collection
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc

from project.files.part import Row, rows_at, rows_of, setting
from project.files.tidy.doubts import LEAVE_OUT, LOAD, MOST_LISTED, Doubt
from project.files.tidy.header import filled, is_names, words_over_values
from project.files.types.shapes import kind_of, marks, shape_of
from project.rows.values.python import LINE

TOTAL = (
    r"(?i)^((grand |sub-?)?(totals?|sum|(zwischen)?summe|gesamt(summe|ergebnis)?|totaal|totale"
    r"|итого|合計|合计)([ :(].{0,30})?|.{1,30} total)$"
)
STATISTIC = re.compile(r"(?i)(average|avg|mean|median|min|max|count|durchschnitt|mittelwert)\W*")
SENTENCE = re.compile(": | .* ")
# A file with totals shows it at once. One with a firm named Total must not be summed for each row.
MOST_SUMMED = 3
NEAR = 12  # How many rows above and below show what a column holds.
MOST_GAPS = 50  # A file with more has an empty line after every row.
MOST_NOTES = 40


def notes(block: pa.Table, ragged: Collection[int]) -> list[int]:
    """The lines of the notes at the end. A `ragged` line has too few or too many fields."""
    rows = rows_of(block[max(len(block) - MOST_NOTES - NEAR, 0) :])
    start = len(rows)
    while start > 1 and rows[start - 1][0] in ragged and SENTENCE.search(rows[start - 1][1][0]):
        start -= 1
    return max(_thin_rows(block, rows), [line for line, _ in rows[start:]], key=len)


def _thin_rows(block: pa.Table, rows: list[Row]) -> list[int]:
    """The lines of the last `rows` that have too few values to be the table's."""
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
        is_sentence = len(cells) - first > 2 and column == first and SENTENCE.search(text)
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


def second_table(block: pa.Table, is_first: bool) -> Doubt | None:
    """A second table starts after an empty row, or where columns with no name begin to fill."""
    lines = block[LINE]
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
            advice = f"{setting('header_row', line)} to load that table"
            own = [line, *(other for other in lines[start:].to_pylist() if other != line)]
            return Doubt("looks like the header of a second table", own, (advice, LEAVE_OUT, LOAD))
    return None


def totals(block: pa.Table, is_last: bool, is_whole: bool) -> tuple[list[int], bool]:
    """The lines of totals, and whether that is certain, as it is for one last row that adds up.

    `is_last`: the block ends the table. `is_whole`: it starts the table too.
    """
    last_line = block[LINE][-1].as_py() if is_last else None
    starts = pc.coalesce(*block.columns[:-1]) if block[0].null_count else block[0]
    named = pc.invert(pc.ascii_is_decimal(starts))  # Spares a column of ids the pattern.
    named = pc.match_substring_regex(starts, TOTAL) if pc.any(named).as_py() else named
    suspects = pc.or_kleene(named, pc.equal(block[LINE], last_line)) if is_last else named
    first = next(n for n, column in enumerate(block.columns) if column.null_count < len(block))
    summed = 0
    for line, cells in rows_at(block, suspects):
        words, gaps, ends = _words(cells), _has_gaps(block, cells), line == last_line
        if (len(words) < 2 or (ends and gaps)) and words and re.match(TOTAL, words[0]):
            if ends and is_whole and _adds_up(block[:-1], cells):
                return [line], True
            summed += 1
            may_sum = ends or summed <= MOST_SUMMED
            is_total = gaps or (ends and not is_whole)
            is_total = is_total or (may_sum and _sums_a_run(block, named, line, cells))
        elif ends and not (words or cells[first]) and len(block) > 2:
            is_total = _adds_up(block[:-1], cells) if is_whole else block[first].null_count == 1
        else:
            is_total = False
        if is_total:
            return _with_other_totals(block, named, line), False
    return [], False


def _with_other_totals(block: pa.Table, named: pa.ChunkedArray, found: int) -> list[int]:
    """The total on the line `found`, and the others that the table is then likely to have.

    These are `named` like one, and sum the rows since the last total or come right after it.
    """
    lines, start, misses = [found], 0, 0
    for at in pc.indices_nonzero(named)[: 2 * MOST_LISTED].to_pylist():
        (line, cells), *below = rows_of(block[at : at + NEAR])
        is_total = line == found or 0 < start == at or _has_gaps(block, cells)
        if not (is_total or (misses < MOST_SUMMED and _adds_up(block[start:at], cells, 0.02))):
            misses += 1
            continue
        lines.append(line)
        start = at + 1
        while below and any(map(STATISTIC.fullmatch, _words(below[0][1]))):
            lines.append(below.pop(0)[0])
    return list(dict.fromkeys(lines))


def _words(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell and kind_of(cell) not in ("number", "missing")]


def _has_gaps(block: pa.Table, cells: list[str]) -> bool:
    """Whether a row lacks a value that most rows have."""
    return any(not cell and block[n].null_count * 2 < len(block) for n, cell in enumerate(cells))


def _sums_a_run(block: pa.Table, named: pa.ChunkedArray, line: int, cells: list[str]) -> bool:
    """Whether a row is, give or take rounding, the sum of the rows above it or of all others."""
    others = block.filter(pc.invert(named))
    above = others.filter(pc.less(others[LINE], line))
    return any(len(rows) > 1 and _adds_up(rows, cells, 0.02) for rows in (above, others))


def _adds_up(rows: pa.Table, cells: list[str], tolerance: float = 1e-4) -> bool:
    for column, cell in zip(rows.columns, cells, strict=False):
        for mark in marks(shape_of(cell)):
            values = [_roughly(value, mark) for value in column.to_pylist()]
            if any(values) and math.isclose(
                math.fsum(values), _roughly(cell, mark), rel_tol=tolerance
            ):
                return True
    return False


def _roughly(cell: str | None, mark: str) -> float:
    if not cell or mark not in marks(shape_of(cell)):
        return 0.0
    digits = re.sub(f"[^0-9{mark}]", "", cell).replace(",", ".")
    return float(digits or 0) * (-1 if re.search("[-−(]", cell) else 1)


def _follows_gap(rows: list[Row], at: int) -> bool:
    """Whether an empty line lies above the row. A line break inside a value is none."""
    line, cells = rows[at - 1]
    return at > 0 and rows[at][0] > line + 1 + len(re.findall("\r\n?|\n", "".join(cells)))


def _holds_values(cells: list[str]) -> bool:
    kinds = {kind_of(cell) for cell in cells if cell} - {"missing"}
    return bool(kinds) and "text" not in kinds
