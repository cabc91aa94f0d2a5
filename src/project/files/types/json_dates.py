"""JSON has types of its own, but none for dates: its top-level texts are surveyed for those."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from project.files.types.column import TEXT, Column
from project.files.types.survey import Survey
from project.rows.values.batch import Batch
from project.rows.values.python import Values, as_list

LONGEST = 64  # No date needs more characters.


def text_columns(batch: Batch) -> Iterator[tuple[str, pa.Array]]:
    for name, values in batch.columns():
        if name and _has_text(values):
            yield name, _texts(values)


def with_dates(values: Values, column: Column, survey: Survey) -> Values:
    """A text that does not fit stays, for the table's contract to judge."""
    if not _has_text(values):
        return values
    moments, misfits = column.cast(_texts(values), survey)
    if misfits is None and not isinstance(values, list):
        return moments
    stays = [False] * len(values) if misfits is None else misfits.to_pylist()
    return [
        moment if isinstance(value, str) and not stay else value
        for value, moment, stay in zip(as_list(values), as_list(moments), stays, strict=True)
    ]


def _has_text(values: Values) -> bool:
    if isinstance(values, list):
        return str in set(map(type, values))
    return values.type == TEXT and values.null_count < len(values)


def _texts(values: Values) -> pa.Array:
    """Null for an empty text, and for any other kind of value."""
    if isinstance(values, list):
        texts = [value[:LONGEST] if type(value) is str else None for value in values]
        return pa.array([text.encode(errors="replace") if text else None for text in texts], TEXT)
    lengths = pc.binary_length(values)
    shortest, longest = pc.min_max(lengths).as_py().values()
    if longest > LONGEST:
        values = pc.utf8_slice_codeunits(values, 0, LONGEST)
    return values if shortest else pc.if_else(pc.equal(lengths, 0), None, values)
