from datetime import UTC, datetime
from decimal import Decimal

import pytest
from support.backends import Shop

from project.backends.readers.base import BATCH_ROWS

pytestmark = pytest.mark.slow

VALUES = {
    "1.50::numeric * 3": Decimal("4.50"),
    "12345678901234567890123::numeric(30, 0)": Decimal("12345678901234567890123"),
    "0.1::float8": 0.1,
    "'-Infinity'::numeric": float("-inf"),
    "'{\"a\": [1]}'::jsonb": '{"a": [1]}',
    "array[1, null]": [1, None],
    "'\\x00ff'::bytea": b"\x00\xff",
    "'00000000-0000-0000-0000-000000000001'::uuid": "00000000-0000-0000-0000-000000000001",
    "'2024-06-01 23:30'::timestamp": datetime(2024, 6, 1, 23, 30),
    "'2024-06-01 23:30+02'::timestamptz": datetime(2024, 6, 1, 21, 30, tzinfo=UTC),
    "interval '36 hours'": (0, 1, 12 * 3600 * 10**9),
    "'10.0.0.1'::inet": "10.0.0.1",
    "'100%'": "100%",
}


def test_queries_keep_values_exact_and_cannot_write(postgres, tmp_path):
    postgres.execute("create schema raw; create table raw.t (n serial)")
    shop = Shop(tmp_path, {"type": "postgres", "credentials": postgres.url})

    assert shop.rows("raw", f"select {', '.join(VALUES)}") == [tuple(VALUES.values())]

    late_fraction = f"select greatest(n, 0.125) from generate_series({BATCH_ROWS}, 0, -1) as n"
    assert shop.rows("raw", late_fraction)[-1] == (Decimal("0.125"),)

    inexact = "select 1 / 3.0 as n union all select 'NaN'"
    assert "cast(n as varchar)" in shop.cli("dataset", "raw", "query", inexact).stderr

    refused = shop.cli("dataset", "raw", "query", "select nextval('t_n_seq')")
    assert "read-only transaction" in refused.stderr
