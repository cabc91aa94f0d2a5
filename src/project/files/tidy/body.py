"""Cleans the rows under a header: padding, empty rows, repeated headers and totals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from project.files.part import Part, Row, gathered, rows_at
from project.files.tidy import extras
from project.files.tidy.doubts import MOST_LISTED, Doubt, doubted_lines, question
from project.files.tidy.header import Header
from project.rows.values.python import LINE, whole

BLOCK_BYTES = 12 * 2**20
LEAST_ROWS = 100  # The last block must have enough of them to tell notes from data.
NO_BYTES = pa.scalar(0, pa.int32())


def text_block(rows: Sequence[Row], names: Sequence[str]) -> pa.Table:
    """Each row must have a cell for each name."""
    columns = zip(*(cells for _, cells in rows), strict=True) if rows else [()] * len(names)
    lines = pa.array([line for line, _ in rows], pa.int64())
    return pa.table([*(pa.array(c, pa.string()) for c in columns), lines], [*names, LINE])


def body(
    part: Part, header: Header, blocks: Iterable[pa.Table], ragged: Mapping[int, Doubt]
) -> Iterator[pa.Table]:
    """`ragged` gains the lines with too few or too many fields, as `blocks` are read.

    After a doubt the rest is only searched, so that one error can settle the whole file.
    """
    skipped = part.file.settings.get("skip_rows")
    left_out = [*header.left_out, *(line for line in skipped or () if line > 0)]
    doubts = list(header.doubts)
    trimmed = map(_trimmed, gathered(blocks, BLOCK_BYTES))
    for number, (block, is_last) in enumerate(_with_last(trimmed)):
        lines = block[LINE]
        if skipped:
            left_out += [lines[n].as_py() for n in skipped if is_last and -len(lines) <= n < 0]
            block = _without(block, left_out)
        block = _without(block, _repeated_headers(part, block))
        second, others = None, list[Doubt]()
        if skipped is None and block.num_rows and block.num_columns > 2:
            if second := extras.second_table(block, number == 0):
                block = _without(block, second.lines)
                doubts.append(second)
            totals, others = _totals_and_notes(part, block, number == 0, is_last, ragged)
            block = _without(block, totals)
            left_out += totals
        if ragged:
            found = ragged.keys() & set(block[LINE].to_pylist())
            doubts += [ragged[line] for line in sorted(found - doubted_lines(others))]
        doubts += others
        if not doubts:
            yield block
        elif is_last or second or len(doubted_lines(doubts)) > MOST_LISTED:
            raise question(part, doubts, ragged, left_out, lines.to_pylist() if is_last else None)


def _totals_and_notes(
    part: Part, block: pa.Table, is_first: bool, is_last: bool, ragged: Mapping[int, Doubt]
) -> tuple[list[int], list[Doubt]]:
    """The lines to leave out, and those to ask about."""
    notes = extras.notes(block, ragged) if is_last else []
    totals, is_certain = extras.totals(block[: len(block) - len(notes)], is_last, is_first)
    doubts = [Doubt("looks like a footnote, not data", notes)] if notes else []
    if is_certain:
        part.note("left out as a totals row", totals[0])
        return totals, doubts
    if totals:
        doubts.insert(0, Doubt("looks like a totals row, not data", totals))
    return [], doubts


def _with_last(blocks: Iterator[pa.Table]) -> Iterator[tuple[pa.Table, bool]]:
    held = next(blocks)
    for block in blocks:
        if block.num_rows < LEAST_ROWS and held.nbytes < 2**25:
            held = pa.concat_tables([held, block]).combine_chunks()
        else:
            yield held, False
            held = block
    yield held, True


def _trimmed(block: pa.Table) -> pa.Table:
    columns = []
    for column in block.columns[:-1]:
        column = whole(column)
        column = pc.utf8_trim_whitespace(column) if _may_have_spaces(column) else column
        is_empty = pc.equal(pc.binary_length(column), NO_BYTES)
        columns.append(pc.if_else(is_empty, None, column) if is_empty.true_count else column)
    block = pa.table([*columns, block[LINE]], block.column_names)
    if all(column.null_count for column in columns):
        return block.filter(reduce(pc.or_, map(pc.is_valid, columns)))
    return block


def _may_have_spaces(column: pa.Array) -> bool:
    """Spares a column of numbers the trimming. As signed bytes, all but ASCII is below 0."""
    text = column.buffers()[2] or pa.py_buffer(b"")
    lowest = pc.min(pa.Array.from_buffers(pa.int8(), len(text), [None, text])).as_py()
    return lowest is not None and lowest <= ord(" ")


def _without(block: pa.Table, lines: list[int]) -> pa.Table:
    return block.filter(pc.invert(pc.is_in(block[LINE], pa.array(lines)))) if lines else block


def _repeated_headers(part: Part, block: pa.Table) -> list[int]:
    """Exports that were joined end to end bring their headers along."""
    names = block.column_names[:-1]
    at = next((n for n, name in enumerate(names) if name), 0)
    rows = rows_at(block, pc.equal(block[at], names[at])) if len(names) > 1 else []
    lines = [line for line, cells in rows if cells == names]
    if lines:
        part.note("left out, as it repeats the header", lines[0])
    return lines
