"""Rows as CSV, spelled a column at a time."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from project.api.export.text import plain
from project.backends.readers.base import python_rows

# What a spreadsheet would run: text that starts with one of these, unless it is only a number.
FORMULA = re.compile(r"(?![-+](\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\Z)(\s*[-+=@－＋＝＠]|[\t\r\n])")
TEXT = pa.large_string()


def write_csv(write: Callable[[str], object], batches: Iterable[pa.RecordBatch], raw: bool) -> int:
    """With the names on top. Returns the number of rows. `raw` leaves formulas as they are."""
    count = None
    for batch in batches:
        if count is None:
            names = batch.schema.names
            write(_lines(pa.record_batch([[name] for name in names], names), raw))
        write(_lines(batch, raw))
        count = (count or 0) + len(batch)
    return count or 0


def _lines(batch: pa.RecordBatch, raw: bool) -> str:
    cells = [_cells(batch.select([n]), raw).fill_null("") for n in range(batch.num_columns)]
    lines = pc.binary_join_element_wise(*cells, pa.scalar(",", TEXT)).to_pylist()
    return "".join(f"{line}\n" if line else '""\n' for line in lines)


def _cells(column: pa.RecordBatch, raw: bool) -> pa.Array:
    values = column[0]
    if (spelled := _as_python_spells(column)) is not None:
        return spelled
    is_text = values.type in (pa.string(), TEXT)
    # No formula starts with a letter or a digit.
    if is_text and (raw or not pc.match_substring_regex(values, r"^[^\pL\pN]").true_count):
        texts = values.cast(TEXT)
    else:
        texts = pa.array([_cell(value, raw) for (value,) in python_rows(column)], TEXT)
    quote = pa.scalar('"', TEXT)
    if not (needs_quotes := pc.match_substring_regex(texts, '[,"\r\n]')).true_count:
        return texts
    doubled = pc.replace_substring(texts, '"', '""')
    quoted = pc.binary_join_element_wise(quote, doubled, quote, pa.scalar("", TEXT))
    return pc.if_else(needs_quotes, quoted, texts)


def _cell(value: object, raw: bool) -> str | None:
    if value is None:
        return None
    text = plain(value)
    is_number = isinstance(value, int | float | Decimal)
    return f"'{text}" if not (raw or is_number) and FORMULA.match(text) else text


def _as_python_spells(column: pa.RecordBatch) -> pa.Array | None:
    """For the usual types that need no quotes, Arrow is ten times as fast."""
    values, kind = column[0], column[0].type
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return values.cast(TEXT)
    if kind == pa.bool_():
        return pc.if_else(values, "True", "False").cast(TEXT)
    if kind not in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        return None
    # The ends raise the error for a year that is out of range.
    python_rows(pa.record_batch([pa.array(pc.min_max(values).values(), kind)], column.schema.names))
    if kind == pa.date32():
        return values.cast(TEXT)
    texts = pc.binary_replace_slice(values.view(pa.timestamp("us")).cast(TEXT), 10, 11, "T")
    texts = pc.replace_substring(texts, ".000000", "")
    return pc.binary_replace_slice(texts, 26, 26, "+00:00") if kind.tz else texts
