"""Cleans the rows under a header: padding, empty rows, repeated headers and totals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from project.files.part import Part, Row, gathered, rows_at
from project.files.tidy.extras import notes, refuse_second_table
from project.files.tidy.totals import not_data, totals
from project.rows.values import whole

BLOCK_BYTES = 12 * 2**20
LEAST_ROWS = 100  # The last block must have enough of them to tell notes from data.
NO_BYTES = pa.scalar(0, pa.int32())


def text_block(rows: Sequence[Row], names: Sequence[str]) -> pa.Table:
    """Each row must have a cell for each name."""
    columns = zip(*(cells for _, cells in rows), strict=True) if rows else [()] * len(names)
    lines = pa.array([line for line, _ in rows], pa.int64())
    return pa.table([*(pa.array(c, pa.string()) for c in columns), lines], [*names, "_dlt_line"])


def body(part: Part, blocks: Iterable[pa.Table], ragged: Mapping[int, str]) -> Iterator[pa.Table]:
    """`ragged` says what is wrong with some lines; it is an error unless they are left out."""
    skipped = part.file.settings.get("skip_rows")
    trimmed = map(_trimmed, gathered(blocks, BLOCK_BYTES))
    for number, (block, is_last) in enumerate(_with_last(trimmed)):
        if skipped:
            ends = [n for n in skipped if is_last and -block.num_rows <= n < 0]
            block = _without(block, [*skipped, *(block["_dlt_line"][n].as_py() for n in ends)])
        if ragged and (bad := ragged.keys() & set(block["_dlt_line"].to_pylist())):
            hint = "Mend the file, or set the table's `delimiter`, `header_row` or `skip_rows`."
            raise part.error(ragged[min(bad)], hint, min(bad))
        block = _without(block, _repeated_headers(part, block))
        if skipped is None and block.num_rows and block.num_columns > 2:
            block = _table_alone(part, block, number == 0, is_last)
        yield block


def _table_alone(part: Part, block: pa.Table, is_first: bool, is_last: bool) -> pa.Table:
    """Any `skip_rows` ends this search, so the one that an error offers must cover all it found."""
    refuse_second_table(part, block, is_first)
    remarks = notes(block) if is_last else []
    summed = totals(part, block[: len(block) - len(remarks)], is_last, is_first, len(remarks))
    if remarks:
        raise not_data(part, "footnote", remarks[0], [], len(summed) + len(remarks))
    return _without(block, summed)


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
    block = pa.table([*columns, block["_dlt_line"]], block.column_names)
    if all(column.null_count for column in columns):
        return block.filter(reduce(pc.or_, map(pc.is_valid, columns)))
    return block


def _may_have_spaces(column: pa.Array) -> bool:
    """One look at its bytes spares a column of numbers a copy. Signed, all but ASCII is below 0."""
    text = column.buffers()[2] or pa.py_buffer(b"")
    lowest = pc.min(pa.Array.from_buffers(pa.int8(), len(text), [None, text])).as_py()
    return lowest is not None and lowest <= ord(" ")


def _without(block: pa.Table, lines: list[int]) -> pa.Table:
    return (
        block.filter(pc.invert(pc.is_in(block["_dlt_line"], pa.array(lines)))) if lines else block
    )


def _repeated_headers(part: Part, block: pa.Table) -> list[int]:
    """Exports that were joined end to end bring their headers along."""
    names = block.column_names[:-1]
    at = next((n for n, name in enumerate(names) if name), 0)
    rows = rows_at(block, pc.equal(block[at], names[at])) if len(names) > 1 else []
    lines = [line for line, cells in rows if cells == names]
    if lines:
        part.note("left out, as it repeats the header", lines[0])
    return lines
