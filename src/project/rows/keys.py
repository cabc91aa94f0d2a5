"""Row ids, and which rows give way to a later one with the same key."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from dlt.common import json
from dlt.common.normalizers.json.helpers import get_row_hash
from dlt.common.utils import uniq_id_base64

from project.rows.pages import BATCH_ROWS, LINE, Row


def random_ids(size: int) -> pa.Array:
    """One random prefix and a counter: as unique as dlt's ids, and far cheaper to store."""
    counter = _counter()[:size] if size <= BATCH_ROWS else pa.arange(0, size).cast(pa.string())
    return pc.binary_join_element_wise(uniq_id_base64(8), counter, "")


@cache
def _counter() -> pa.Array:
    return pa.arange(0, BATCH_ROWS).cast(pa.string())


def hashed_ids(rows: Iterable[Row]) -> pa.Array:
    """The ids by which `upsert` and `scd2` know a row again: the same that dlt computes."""
    as_extracted = (json.loadb(json.typed_dumpb({**row, LINE: None})) for row in rows)
    return pa.array([get_row_hash(_without_line(row)) for row in as_extracted], pa.string())


def _without_line(row: Any) -> Row:
    del row[LINE]
    return row


def superseded(keys: pa.RecordBatchReader, order: str, folder: str) -> pa.Array:
    """The numbers of the rows that lose. `keys` has the key's parts, then `rank` and `number`."""
    parts = ", ".join(keys.schema.names[:-2])
    limits = {"memory_limit": "200MB", "temp_directory": folder, "threads": 1}
    with duckdb.connect(config=limits) as database:  # type: ignore[arg-type]
        database.register("keys", keys)
        losers = database.sql(
            f"select number from keys qualify row_number() over "
            f"(partition by {parts} order by rank {order} nulls last, number desc) > 1"
        )
        return losers.to_arrow_table()[0].combine_chunks()
