"""Cleans the rows under a header: padding, empty rows, repeated headers and totals."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from project.files.header import Row
from project.files.part import Part, gathered, whole
from project.files.shapes import kind_of, marks, shape_of

TOTAL = (
    r"(?i)^((grand |sub-?)?(totals?|sum|summe|gesamt|gesamtsumme|totaal|totale|итого|合計|合计)"
    r"([ :(].{0,30})?|.{1,30} total)$"
)
BLOCK_BYTES = 12 * 2**20


def text_block(rows: Sequence[Row], names: Sequence[str]) -> pa.Table:
    """Each row must have a cell for each name."""
    columns = zip(*(cells for _, cells in rows), strict=True) if rows else [()] * len(names)
    lines = pa.array([line for line, _ in rows], pa.int64())
    return pa.table([*(pa.array(c, pa.string()) for c in columns), lines], [*names, "_line"])


def body(part: Part, blocks: Iterable[pa.Table], ragged: Mapping[int, str]) -> Iterator[pa.Table]:
    """`ragged` says what is wrong with some lines; it is an error unless they are left out."""
    skipped = part.file.settings.get("skip_rows")
    trimmed = map(_trimmed, gathered(blocks, BLOCK_BYTES))
    for number, (block, is_last) in enumerate(_with_last(trimmed)):
        if skipped:
            ends = [n for n in skipped if is_last and -block.num_rows <= n < 0]
            block = _without(block, [*skipped, *(block["_line"][n].as_py() for n in ends)])
        if ragged and (bad := ragged.keys() & set(block["_line"].to_pylist())):
            hint = "Mend the file, or set the table's `delimiter`, `header_row` or `skip_rows`."
            raise part.error(ragged[min(bad)], hint, min(bad))
        block = _without(block, _repeated_headers(part, block))
        if skipped is None and block.num_rows and block.num_columns > 2:
            block = _without(block, _totals(part, block, is_last, is_whole=number == 0))
        yield block


def _with_last(blocks: Iterator[pa.Table]) -> Iterator[tuple[pa.Table, bool]]:
    held = next(blocks)
    for block in blocks:
        if block.num_rows < 100 and held.nbytes < 2**25:
            held = pa.concat_tables([held, block]).combine_chunks()
        else:
            yield held, False
            held = block
    yield held, True


def _trimmed(block: pa.Table) -> pa.Table:
    columns = []
    for column in block.columns[:-1]:
        column = pc.utf8_trim_whitespace(whole(column))
        is_empty = pc.equal(pc.binary_length(column), 0)
        columns.append(pc.if_else(is_empty, None, column) if is_empty.true_count else column)
    block = pa.table([*columns, block["_line"]], block.column_names)
    if all(column.null_count for column in columns):
        return block.filter(reduce(pc.or_, map(pc.is_valid, columns)))
    return block


def _without(block: pa.Table, lines: list[int]) -> pa.Table:
    return block.filter(pc.invert(pc.is_in(block["_line"], pa.array(lines)))) if lines else block


def _rows_at(block: pa.Table, mask: pa.ChunkedArray) -> list[Row]:
    if not pc.any(mask).as_py():
        return []
    rows = zip(*(column.to_pylist() for column in block.filter(mask).columns), strict=True)
    return [(line, [cell or "" for cell in cells]) for *cells, line in rows]


def _repeated_headers(part: Part, block: pa.Table) -> list[int]:
    """Exports that were joined end to end bring their headers along."""
    names = block.column_names[:-1]
    rows = _rows_at(block, pc.equal(block[0], names[0])) if len(names) > 1 else []
    lines = [line for line, cells in rows if cells == names]
    if lines:
        part.note("left out, as it repeats the header", lines[0])
    return lines


def _totals(part: Part, block: pa.Table, is_last: bool, is_whole: bool) -> list[int]:
    """A last row that adds up is left out. Any other that looks like a total is asked about."""
    last_line = block["_line"][-1].as_py() if is_last else None
    suspects = pc.invert(pc.ascii_is_decimal(block[0]))
    if pc.any(suspects).as_py():
        suspects = pc.match_substring_regex(block[0], TOTAL)
    if is_last:
        suspects = pc.or_kleene(suspects, pc.equal(block["_line"], last_line))
    for line, cells in _rows_at(block, suspects):
        words = [cell for cell in cells if cell and kind_of(cell) not in ("number", "missing")]
        gaps = any(not c and block[i].null_count * 2 < len(block) for i, c in enumerate(cells))
        ends = line == last_line
        alone = len(words) < 2 or (ends and gaps)
        labelled = alone and any(re.match(TOTAL, word) for word in words[:1])
        adds_up = ends and is_whole and (labelled or not (words or cells[0]))
        adds_up = adds_up and _adds_up(block, cells)
        if adds_up and labelled:
            part.note("left out as a totals row", line)
            return [line]
        is_footnote = ends and len(cells) > 2 and not any(cells[1:]) and cells[0].count(" ") > 1
        unlabelled = adds_up and len(block) > 2
        if unlabelled or is_footnote or (labelled and (gaps or (ends and not is_whole))):
            raise part.error(
                f"looks like a {'footnote' if is_footnote else 'totals row'}, not data",
                f"Set the table's `skip_rows: [{-1 if ends else line}]` to leave it out, or "
                "`skip_rows: []` to load it.",
                line,
            )
    return []


def _adds_up(block: pa.Table, cells: list[str]) -> bool:
    for column, cell in zip(block.columns, cells, strict=False):
        for mark in marks(shape_of(cell)):
            *above, total = (_roughly(value, mark) for value in column.to_pylist())
            if total and math.isclose(math.fsum(above), total, rel_tol=1e-4):
                return True
    return False


def _roughly(cell: str | None, mark: str) -> float:
    if not cell or mark not in marks(shape_of(cell)):
        return 0.0
    digits = re.sub(f"[^0-9{mark}]", "", cell).replace(",", ".")
    return float(digits or 0) * (-1 if re.search("[-−(]", cell) else 1)
