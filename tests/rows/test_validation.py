"""`validate`, `_rejected` and `max_rejected`."""

from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID

import dlt
import pyarrow as pa
import pytest
from pydantic import AwareDatetime, BaseModel, Field, HttpUrl, field_validator
from pydantic_core import PydanticCustomError
from support.stores import Store, source_of

from project.errors import RunError


class Colour(Enum):
    RED = "red"


class Line(BaseModel):
    sku: str
    note: str | None = None


class Customer(BaseModel):
    name: str | None = None
    since: date | None = None


class Order(BaseModel):
    order_id: int
    amount: Decimal = Field(Decimal(0), ge=0)
    title: str = "untitled"
    weight: int | float | None = None
    paid_at: AwareDatetime | None = None
    link: HttpUrl | None = None
    token: UUID | None = None
    colour: Colour | None = None
    customer: Customer | None = None
    lines: list[Line] = []
    tags: list[str] = []

    @field_validator("title")
    @classmethod
    def is_not_removed(cls, title):
        if title == "[Removed]":
            raise ValueError("the order was removed")
        return title


ORDERS = {"validate": Order}
GOOD = [{"order_id": 1, "title": "pens"}, {"order_id": "2"}]


@pytest.mark.slow
def test_bad_rows_land_in_rejected_in_the_same_load_and_only_once(any_store):
    bad = [{"order_id": 3, "amount": -5}, {"order_id": 4, "title": "[Removed]"}]
    for run in range(2):
        counts = any_store.load({"t": bad + GOOD}, t=ORDERS).tables["t"]
        assert (counts.read, counts.loaded, counts.rejected) == (4, 2, 2)
        assert any_store.rejects("t") == [
            ("amount: Input should be greater than or equal to 0", bad[0]),
            ("title: Value error, the order was removed", bad[1]),
        ]
        if run == 0:
            load_ids = "select distinct _dlt_load_id from "
            assert any_store.sql(load_ids + "_rejected") == any_store.sql(load_ids + "t")
    assert list(any_store.types("_rejected")) == ["table_name", "error", "record"]


@pytest.mark.slow
def test_a_models_columns_exist_even_without_values(any_store):
    any_store.load({"t": GOOD, "empty": []}, t=ORDERS, empty=ORDERS)
    for table in ("t", "empty"):
        assert any_store.types(table) == {
            "order_id": "BIGINT",
            "amount": "DECIMAL(38,9)",
            "title": "VARCHAR",
            "weight": "DOUBLE",
            "paid_at": "TIMESTAMP WITH TIME ZONE",
            "link": "VARCHAR",
            "token": "VARCHAR",
            "colour": "VARCHAR",
            "customer__name": "VARCHAR",
            "customer__since": "DATE",
        }
        assert any_store.types(f"{table}__lines") == {"sku": "VARCHAR", "note": "VARCHAR"}
        assert any_store.types(f"{table}__tags") == {"value": "VARCHAR"}


@pytest.mark.slow
def test_what_is_stored_is_what_the_model_made_and_other_fields_are_named(any_store):
    row = {
        "order_id": "1",
        "amount": "0.123456789012",
        "title": "2024-01-01T00:00:00Z",
        "link": "https://example.com/a",
        "colour": "red",
        "coupon": "x",
        "lines": [{"sku": "a", "size": 1}],
    }
    notes = any_store.load({"t": [row]}, t=ORDERS).notes
    found = any_store.sql("select order_id, amount, title, link, colour from t")
    assert found == [(1, Decimal(row["amount"]), row["title"], row["link"], "red")]
    assert notes == ["t: not stored, since Order has no such field: coupon, lines.size"]


@pytest.mark.slow
def test_rows_of_a_file_are_validated_and_a_reject_names_its_line(store):
    class Visit(BaseModel, extra="forbid"):
        visit_id: int = Field(gt=0)
        seen: datetime

    seen = datetime(2024, 6, 1, 23, 30)
    columns = {"Visit ID": [1, -2, 3, 4], "seen": [seen] * 4, "_file": ["a.csv"] * 4}
    table = pa.table(
        {**columns, "_dlt_line": [2, 3, 4, 5], "_dlt_error": [None, None, "torn", None]}
    )
    store.load({"t": table}, t={"validate": Visit})
    assert store.sql("select visit_id, seen, _file from t") == [(n, seen, "a.csv") for n in (1, 4)]
    assert list(store.types("t")) == ["visit_id", "seen", "_file"]
    assert [error for error, _ in store.rejects("t")] == [
        "a.csv, line 3: visit_id: Input should be greater than 0",
        "a.csv, line 4: torn",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "allowed"), [(None, 2), (0, 0), (3, 3), ("40%", 1)])
def test_past_max_rejected_nothing_is_written(store, limit, allowed):
    table = {**ORDERS, "max_rejected": limit, "incremental": {"cursor_path": "order_id"}}
    good = [{"order_id": 1}, {"order_id": 2}]
    bad = [{"order_id": 9, "amount": -n} for n in range(1, allowed + 2)]
    with pytest.raises(RunError, match=r"were rejected(.|\n)*× amount: (.|\n)*max_rejected"):
        store.load({"t": good + bad, "other": good}, t=table)
    store.load({"t": good + bad[:allowed], "other": good}, t=table)
    assert store.sql("select count(*) from t") == store.sql("select count(*) from other") == [(2,)]
    assert len(store.rejects("t")) == allowed


@pytest.mark.slow
def test_rejects_that_are_served_again_fail_only_a_table_that_would_be_emptied(store):
    bad = [{"order_id": 3, "amount": -5}]
    store.load({"t": GOOD + bad}, t=ORDERS)
    assert store.load({"t": bad}, t=ORDERS).tables["t"].rejected == 1
    with pytest.raises(RunError, match="1 of 1 rows were rejected"):
        store.load({"t": bad}, t={**ORDERS, "write_disposition": "replace"})


def test_rows_that_dlts_own_validator_would_discard_are_rejected(store):
    rows = [{"sku": "a"}, {"sku": "b"}, {"sku": None}]
    contract = {"data_type": "discard_row"}
    store.load(source_of({}, dlt.resource(rows, name="t", columns=Line, schema_contract=contract)))
    assert store.rejects("t") == [("sku: Input should be a valid string", {"sku": None})]


@pytest.mark.slow
def test_a_refresh_clears_its_own_rejects_and_keeps_those_of_other_pipelines(tmp_path):
    rows = [*GOOD, {"order_id": None}]
    Store(tmp_path, name="other").load(source_of({"theirs": rows}).clone("other"), theirs=ORDERS)
    store = Store(tmp_path)
    store.load({"t": rows}, t=ORDERS)
    query = "select table_name, error, record, _dlt_load_id from _rejected"
    theirs = store.sql(f"{query} where table_name = 'theirs'")
    store.load({"t": GOOD}, t=ORDERS, refresh="drop_sources")
    assert store.sql(query) == theirs != []


def test_a_routine_reject_counts_only_toward_a_limit_that_is_set(store):
    class Live(BaseModel):
        title: str

        @field_validator("title")
        @classmethod
        def discard(cls, _):
            raise PydanticCustomError("discard", "a placeholder")

    with pytest.raises(RunError, match="1 of 1 rows were rejected"):
        store.load({"t": [{"title": ""}]}, t={"validate": Live, "max_rejected": 0})
    store.load({"t": [{"title": ""}]}, t={"validate": Live})
    assert store.rejects("t") == [("discarded: title: a placeholder", {"title": ""})]


@pytest.mark.slow
def test_a_models_dict_is_a_json_column_even_while_it_is_null(store):
    class Item(BaseModel):
        id: int
        labels: dict[str, int] | None = None

    for row in ({"id": 1}, {"id": 2, "labels": {"a": 1}}):
        store.load({"t": [row]}, t={"validate": Item})
        assert store.types("t") == {"id": "BIGINT", "labels": "JSON"}
    assert store.sql("select labels from t order by id") == [(None,), ('{"a":1}',)]
