"""Tells totals from data."""

import math
import re

import pyarrow as pa
import pyarrow.compute as pc

from project.errors import RunError
from project.files.part import Part, rows_at
from project.files.types.shapes import kind_of, marks, shape_of

TOTAL = (
    r"(?i)^((grand |sub-?)?(totals?|sum|(zwischen)?summe|gesamt(summe|ergebnis)?|totaal|totale"
    r"|итого|合計|合计)([ :(].{0,30})?|.{1,30} total)$"
)
# A file with totals shows it at once. One with a firm named Total must not be summed for each row.
MOST_SUMMED = 3


def totals(part: Part, block: pa.Table, is_last: bool, is_whole: bool, notes: int) -> list[int]:
    """A last row that adds up is left out. Any other that looks like a total is asked about.

    `notes` counts the rows of notes under the block.
    """
    last_line = block["_dlt_line"][-1].as_py() if is_last else None
    starts = pc.coalesce(*block.columns[:-1]) if block[0].null_count else block[0]
    named = pc.invert(pc.ascii_is_decimal(starts))  # Spares a column of ids the pattern.
    named = pc.match_substring_regex(starts, TOTAL) if pc.any(named).as_py() else named
    suspects = pc.or_kleene(named, pc.equal(block["_dlt_line"], last_line)) if is_last else named
    first = next(n for n, column in enumerate(block.columns) if column.null_count < len(block))
    summed = 0
    for line, cells in rows_at(block, suspects):
        words = [cell for cell in cells if cell and kind_of(cell) not in ("number", "missing")]
        gaps = any(not c and block[i].null_count * 2 < len(block) for i, c in enumerate(cells))
        ends = line == last_line
        if (len(words) < 2 or (ends and gaps)) and words and re.match(TOTAL, words[0]):
            if ends and is_whole and _adds_up(block[:-1], cells):
                part.note("left out as a totals row", line)
                return [line]
            summed += 1
            may_sum = ends or summed <= MOST_SUMMED
            is_total = gaps or (ends and not is_whole)
            is_total = is_total or (may_sum and _sums_a_run(block, named, line, cells))
        elif ends and not (words or cells[first]) and len(block) > 2:
            is_total = _adds_up(block[:-1], cells) if is_whole else block[first].null_count == 1
        else:
            is_total = False
        if is_total:
            raise not_data(part, "totals row", line, [] if ends else [line], ends + notes)
    return []


def not_data(part: Part, what: str, line: int, lines: list[int], last_rows: int) -> RunError:
    return part.error(
        f"looks like a {what}, not data",
        f"Set the table's `skip_rows: {[*lines, *range(-last_rows, 0)]}` to leave it out, or "
        "`skip_rows: []` to load it.",
        line,
    )


def _sums_a_run(block: pa.Table, named: pa.ChunkedArray, line: int, cells: list[str]) -> bool:
    """Whether a row is, give or take rounding, the sum of the rows above it or of all others."""
    others = block.filter(pc.invert(named))
    above = others.filter(pc.less(others["_dlt_line"], line))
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
