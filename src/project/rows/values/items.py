"""The door: whatever a resource yields, as batches, and back again for dependent resources."""

import csv
import gzip
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import dlt
import pyarrow as pa
import pyarrow.parquet as pq
from dlt.common import json
from dlt.common.libs import is_pandas_frame, is_polars_frame
from dlt.common.storages import FileStorage
from pydantic import BaseModel

from project.rows.values.batch import Batch, ColumnBatch, DictBatch
from project.rows.values.python import BATCH_ROWS, Row, plain


class Dumped(dict[str, Any]):
    """The fields of a pydantic instance, which need not pass its own validators again."""

    def __init__(self, instance: BaseModel) -> None:
        super().__init__(instance.model_dump(by_alias=True))
        self.instance = instance


def as_yielded(row: Row) -> Any:
    return row.instance if isinstance(row, Dumped) else row


def batches(item: Any) -> Iterator[Batch]:
    items = item if isinstance(item, list) else [item]
    if not items:
        return
    if type(items[0]) is dict or not is_tabular(items[0]):
        yield DictBatch([r if type(r) is dict else _as_row(r) for r in items if r is not None])
        return
    for each in items:
        yield from [each] if isinstance(each, Batch) else map(ColumnBatch.of, _arrow(each))


def file_batches(path: str, file_format: str) -> Iterator[Batch]:
    """The rows of a file that a resource hands over with `dlt.mark.with_file_import`."""
    if file_format == "parquet":
        with pq.ParquetFile(path) as parquet:
            yield from map(ColumnBatch.of, parquet.iter_batches(BATCH_ROWS))
        return
    opener: Any = gzip.open if FileStorage.is_gzipped(path) else open
    with opener(path, "rt", encoding="utf-8", newline="") as lines:
        if file_format == "csv":
            rows = ({k: v or None for k, v in row.items()} for row in csv.DictReader(lines))
        else:
            rows = (json.loads(line) for line in lines if line.strip())
        while page := list(islice(rows, BATCH_ROWS)):
            yield DictBatch(page)


def shaped_like(item: Any, kept: Sequence[Batch]) -> Any:
    """What is left of an item, in the form that dependent resources expect of it."""
    first = item[0] if isinstance(item, list) else item
    if isinstance(first, Batch):
        return list(kept)
    if not kept[0].is_typed:
        return [as_yielded(row) for batch in kept for row in batch.rows()]
    tables = [batch.as_item() for batch in kept if batch.is_typed]
    table = pa.concat_tables(tables, promote_options="permissive")
    if is_pandas_frame(first):
        table = table.to_pandas()
    elif is_polars_frame(first):
        table = type(first)(table)
    return [table] if isinstance(item, list) else table


def _as_row(value: Any) -> Row:
    if isinstance(value, BaseModel):
        return Dumped(value)
    value = plain(value)
    return value if isinstance(value, dict) else {"value": value}


def is_tabular(item: Any) -> bool:
    arrow = isinstance(item, Batch | pa.Table | pa.RecordBatch | dlt.Relation)
    return arrow or is_pandas_frame(item) or is_polars_frame(item)


def _arrow(item: Any) -> Iterator[pa.RecordBatch]:
    if isinstance(item, dlt.Relation):
        for part in item.iter_arrow(BATCH_ROWS):
            yield from _arrow(part)
        return
    if is_pandas_frame(item):
        from dlt.common.libs.pandas import pandas_to_arrow

        item = pandas_to_arrow(item)
    table = item if isinstance(item, pa.Table) else pa.table(item)
    # An empty table has no batches, but still says what its columns are.
    yield from table.to_batches(BATCH_ROWS) or [pa.RecordBatch.from_pylist([], table.schema)]
