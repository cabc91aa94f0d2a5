"""The ways in which dlt lets a resource hand over rows."""

import gzip
import json
from dataclasses import dataclass

import dlt
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel, field_validator
from support.stores import Store, source_of

from project.errors import RunError


class Doubled(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def double(cls, n):
        return 2 * n


@dataclass
class Point:
    n: int


def test_rows_in_any_form(store, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"n": 2}\n', encoding="utf-8")

    async def later():
        yield {"n": 2}

    data = {
        "frame": pd.DataFrame({"n": [2]}),
        "batches": [pa.record_batch({"n": [2]})],
        "model": [Doubled(n=1)],
        "checked": [Doubled(n=1)],
        "dataclass": Point(2),
        "later": later,
        "imported": lambda: iter(
            [dlt.mark.with_file_import(str(tmp_path / "rows.jsonl"), "jsonl")]
        ),
    }
    threaded = dlt.resource((row for row in [{"n": 2}]), name="threaded").parallelize()
    store.load(source_of({**data, "bare": [2]}, threaded), checked={"validate": Doubled})
    for table in [*data, "threaded"]:
        assert store.sql(f"select n from {table}") == [(2,)], table
    assert store.sql("select value from bare") == [(2,)]


def test_tables_named_by_the_rows_get_their_own_settings(store):
    events = [{"kind": kind, "id": 1, "email": "a@b.c"} for kind in ("Push", "fork", "Push")]

    def marked():
        yield dlt.mark.with_table_name(events, "by_mark")
        hints = dlt.mark.make_hints(
            table_name="by_hint", write_disposition="merge", primary_key="id"
        )
        yield dlt.mark.with_hints(events, hints, create_table_variant=True)
        yield dlt.mark.with_hints([], dlt.mark.make_hints(columns={"at": {"data_type": "date"}}))
        yield dlt.mark.materialize_table_schema()

    dynamic = dlt.resource(events, name="events", table_name=lambda event: event["kind"])
    counts = store.load(
        source_of({"marked": marked}, dynamic),
        push={"write_disposition": "merge", "primary_key": ["id"]},
        events={"drop": ["email"]},
        by_mark={"drop": ["kind"]},
    ).tables

    loaded = {name: each.loaded for name, each in counts.items()}
    assert loaded == {"push": 1, "fork": 1, "by_mark": 3, "by_hint": 1, "marked": 0}
    assert set(store.types("push")) == set(store.types("fork")) == {"kind", "id"}
    assert set(store.types("by_mark")) == {"id", "email"}
    assert store.types("marked") == {"at": "DATE"}


def test_nested_hints_and_nested_tables_with_a_key_of_their_own(store):
    hints = {
        "lines": {"columns": {"price": {"data_type": "decimal"}}},
        "people": {"primary_key": "id", "write_disposition": "merge"},
    }
    rows = [{"lines": [{"price": 1}], "people": [{"id": 1, "n": n}]} for n in (1, 2)]
    store.load({"t": rows}, t={"nested_hints": hints})
    assert store.types("t__lines") == {"price": "DECIMAL(38,9)"}
    assert store.sql("select id, n from t__people") == [(1, 2)]


@pytest.mark.slow
def test_replacing_with_no_rows_empties_the_table_and_forgets_the_cursor(store):
    table = {"write_disposition": "replace", "incremental": {"cursor_path": "n"}}
    for rows in ([{"n": 5, "tags": [1]}], [], [{"n": 1, "tags": [1]}]):
        store.load({"t": rows}, t=table)
        assert store.sql("select n from t") == [(row["n"],) for row in rows]
        assert store.sql("select count(*) from t__tags") == [(len(rows),)]


@pytest.mark.slow
def test_limit_cuts_each_table_and_stops_the_source(store):
    def endless():
        while True:
            yield [{"n": 1}, {"n": 2}]

    hidden = dlt.resource(endless, name="hidden", selected=False)
    shown = dlt.resource(endless, name="shown")
    children = [
        dlt.transformer(lambda page: page * 2, data_from=parent, name=f"of_{parent.name}")
        for parent in (hidden, shown)
    ]
    source = source_of({"arrow": pa.table({"n": range(9)})}, hidden, shown, *children)
    store.load(source, limit=3)
    for table in ("arrow", "shown", "of_shown", "of_hidden"):
        assert store.sql(f"select count(*) from {table}") == [(3,)]


def test_dependent_resources_get_only_what_is_new_in_the_form_it_came_in(store):
    cursor = dlt.sources.incremental("n", 2)
    parent = dlt.resource([pd.DataFrame({"n": [1, 2]})], name="t", incremental=cursor)
    child = dlt.transformer(lambda frame: frame.assign(m=frame.n + 1), data_from=parent, name="c")
    store.load(source_of({}, child))
    assert store.sql("select n, m from c") == [(2, 3)]


def test_destinations_that_take_json_lines_still_get_them(tmp_path):
    received = []

    @dlt.destination(batch_size=10)
    def sink(items, table):
        received.extend(items)

    rows = [{"userId": 1, "raw": {"a": [1]}, "tags": ["x"]}]
    Store(tmp_path / "sink", sink()).load({"t": rows})
    assert received == rows

    bucket = dlt.destinations.filesystem(str(tmp_path / "bucket"))
    whole = {"columns": {"raw": {"data_type": "json"}}}
    table = {**whole, "nested_hints": {"tags": whole}}
    rows[0]["tags"] = [{"raw": {"a": [1]}}]
    Store(tmp_path / "files", bucket, name="files").load({"t": rows}, t=table)
    found = {path.parent.name: path for path in (tmp_path / "bucket").rglob("t*/*.jsonl.gz")}
    assert set(found) == {"t", "t__tags"}
    for path in found.values():
        with gzip.open(path) as lines:
            assert json.load(lines)["raw"] == {"a": [1]}


def test_keys_that_are_data_and_values_of_no_known_type_are_refused(store):
    with pytest.raises(RunError, match="more than 5,000 columns"):
        store.load({"t": [{"by_user": {f"user{n}": 1}} for n in range(5001)]})
    with pytest.raises(RunError, match="yielded a object, which no column can hold"):
        store.load({"t": [{"what": object()}]})
