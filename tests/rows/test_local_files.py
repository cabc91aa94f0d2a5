"""A large table is written while it is read, and written again if later rows call for that."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from project.errors import RunError
from project.rows.package import parquet_files


@pytest.fixture(autouse=True)
def every_table_is_large(monkeypatch):
    monkeypatch.setattr("project.rows.package.local_files.EARLY_BYTES", 1)
    monkeypatch.setattr("project.rows.package.row_groups.BATCH_ROWS", 4)
    monkeypatch.setattr("project.rows.arriving.table.CHUNK_ROWS", 3)


def pages(*last, form=list):
    def rows():
        for start in range(0, 15, 3):
            page = range(start, start + 3)
            yield form([{"id": n, "v": n, "day": date(2024, 1, n + 1), "l": [n]} for n in page])
        yield from map(form, last)

    return rows


@pytest.mark.slow
def test_later_rows_reach_those_that_were_written(store):
    arrow = pa.Table.from_pylist
    store.load(
        {
            "plain": pages(form=arrow),
            "wider": pages([{"id": 15, "v": Decimal("0.5")}], form=arrow),
            "texts": pages([{"id": 15, "day": "soon", "more": 1}]),
            "keyed": pages([{"id": 1, "v": -1, "l": [-1]}]),
            "unique": pages([{"id": -1, "v": 0}]),
        },
        keyed={"primary_key": "id", "write_disposition": "merge"},
        unique={"primary_key": "id", "write_disposition": "merge"},
    )
    usual = [(n, n) for n in range(15)]
    assert store.sql("select id, v from plain") == usual
    assert store.sql("select id, v from wider") == [*usual, (15, Decimal("0.5"))]
    assert store.sql("select day, more from texts where id in (0, 14, 15)") == [
        ("2024-01-01", None),
        ("2024-01-15", None),
        ("soon", 1),
    ]
    assert store.sql('select id, v from "unique"') == [*usual, (-1, 0)]
    joined = "select id, v, value from keyed k join keyed__l l on l._dlt_parent_id = k._dlt_id"
    assert sorted(store.sql(joined)) == [(n, v, v) for n, v in (dict(usual) | {1: -1}).items()]
    assert store.sql("select count(*) from keyed__l") == [(15,)]


def test_rows_are_written_early_unless_they_hide_fields_and_go_with_a_failure(store, monkeypatch):
    written, write = set(), parquet_files.ParquetFiles.write

    def watched(files, rows):
        written.update(rows.column_names)
        write(files, rows)

    def failing():
        yield from pages()()
        raise RunError("the feed broke")

    monkeypatch.setattr(parquet_files.ParquetFiles, "write", watched)
    with pytest.raises(RunError, match="the feed broke"):
        store.load({"t": failing}, t={"hash": ["v"]})
    assert not written
    with pytest.raises(RunError, match="the feed broke"):
        store.load({"t": failing}, t={"max_rejected": 1})
    assert "day" in written
    assert not list(store.folder.rglob("*.parquet"))
