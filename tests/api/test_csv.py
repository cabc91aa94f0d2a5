"""CSV is spelled a column at a time, and must be what Python's own writer makes of the values."""

import csv
import io
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from project.api.export.delimited import write_csv
from project.api.export.text import plain
from project.errors import RunError

MOMENTS = [datetime(1, 1, 1), datetime(2024, 2, 29, 1, 2, 3, 40), datetime(9999, 12, 31, 23), None]
ROWS = {
    "n": [-1, 0, 2**62, None],
    "exact": [Decimal(text) for text in ("-1.500000000", "0E-9", "1E-9", "12345.000000001")],
    "real": [1e-7, 1e22, float("nan"), None],
    "flag": [True, False, None, True],
    "day": [date(1, 1, 1), date(999, 1, 2), date(9999, 12, 31), None],
    "moment": MOMENTS,
    "instant": [moment and moment.replace(tzinfo=UTC) for moment in MOMENTS],
    "clock": [time(), time(1, 2, 3, 4), None, None],
    'a "name", long': ['say "hi"', "a,b", "two\nlines", "é"],
    "odd": ["", " x", "=1", None],
    "bytes": [b"\0\xff", b"", None, None],
    "list": [[1, 2], [], None, None],
    "none": pa.nulls(4, pa.date32()),
}


@pytest.mark.parametrize("names", [list(ROWS), ["odd"]])
def test_every_type_is_spelled_as_python_spells_it(names):
    table, ours, pythons = (
        pa.table({name: ROWS[name] for name in names}),
        io.StringIO(),
        io.StringIO(),
    )
    assert write_csv(ours.write, table.to_batches(3), raw=True) == 4
    rows = ([None if v is None else plain(v) for v in row.values()] for row in table.to_pylist())
    csv.writer(pythons, lineterminator="\n").writerows([names, *rows])
    assert ours.getvalue() == pythons.getvalue()


def test_a_year_past_9999_is_refused_by_its_column():
    rows = pa.record_batch({"due": pa.array([0, 3_000_000], pa.date32())})
    with pytest.raises(RunError, match="column 'due' has a date outside"):
        write_csv(print, [rows], raw=False)
