"""Values are stored exactly, in one column, or the run stops."""

from datetime import UTC, date, datetime
from decimal import Decimal

import dlt
import pyarrow as pa
import pytest
from support.stores import Store, source_of

from project.errors import RunError
from project.rows.values.convert import convert

LONG = 123456789012345678901234
FINE = Decimal("0.123456789012")
NOON = datetime(2024, 6, 1, 12, tzinfo=UTC)
# What comes first, what comes later, and what must be read back.
WIDENING = {
    "fraction": (10, 10.5, [10, 10.5]),
    "money": (10, Decimal("10.50"), [10, Decimal("10.5")]),
    "places": (Decimal("1.5"), FINE, [Decimal("1.5"), FINE]),
    "long": (10, LONG, [10, LONG]),
    "digits": (10, "11", [10, 11]),
    "day": (date(2024, 6, 1), NOON, [NOON.replace(hour=0), NOON]),
}
ONLY_NEW = {
    "beyond_double": (2**53 + 1, 0.5, [2**53 + 1, Decimal("0.5")]),
    "float_then_long": (0.25, LONG, [Decimal("0.25"), LONG]),
    "float_then_fine": (
        0.25,
        Decimal("0.1234567890123456789"),
        [0.25, Decimal("0.1234567890123456789")],
    ),
    "zeros": (10, "007", ["10", "007"]),
    "not_a_time": ("2024-06-01T12:00+02:00", "soon", ["2024-06-01T12:00+02:00", "soon"]),
    "year": ("2024-06-01T12:00Z", "2024", ["2024-06-01T12:00Z", "2024"]),
    "flag": (True, 5, ["True", "5"]),
    "huge": (1, 10**45, ["1", str(10**45)]),
    "half_emoji": ("ok", "cut \ud83d", ["ok", "cut \ufffd"]),
    "nan": ("ok", float("nan"), ["ok", None]),
}


def row(cases, which):
    return {"n": which, **{name: case[which] for name, case in cases.items()}}


def read(store, table, cases):
    names = ", ".join(f'"{name}"' for name in cases)
    columns = zip(*store.sql(f"select {names} from {table} order by n"), strict=True)
    return dict(zip(cases, map(list, columns), strict=True))


@pytest.mark.parametrize("chunk_rows", [1, 100])
def test_a_new_column_takes_the_type_that_holds_all_its_values(store, chunk_rows, monkeypatch):
    monkeypatch.setattr("project.rows.arriving.table.CHUNK_ROWS", chunk_rows)
    cases = WIDENING | ONLY_NEW
    store.load({"t": [row(cases, 0), row(cases, 1)]})
    assert read(store, "t", cases) == {name: case[2] for name, case in cases.items()}
    assert set(store.types("t")) == {"n", *cases}


@pytest.mark.slow
def test_a_stored_column_is_widened(any_store):
    small = pa.table({"n": [0], "v": pa.array([1], pa.int8()), "d": [Decimal("1.5")]})
    large = pa.table({"n": [1], "v": [2**40], "d": [Decimal("1234.567")]})
    for which, arrow in enumerate([small, large]):
        item = row(WIDENING, which)
        any_store.load({"t": [{**item, "lines": [item]}], "arrow": arrow})
    expected = {name: case[2] for name, case in WIDENING.items()}
    assert read(any_store, "t", WIDENING) == read(any_store, "t__lines", WIDENING) == expected
    assert any_store.sql("select sum(v), sum(d) from arrow") == [(2**40 + 1, Decimal("1236.067"))]


@pytest.mark.slow
def test_a_value_that_fits_no_wider_type_stops_the_run_and_names_the_fix(any_store):
    any_store.load({"t": [{"amount": 10}]})
    for item in ([{"amount": "n/a"}], pa.table({"amount": ["n/a"]})):
        with pytest.raises(RunError, match=r"'t': column 'amount' is bigint(.|\n)*data_type: text"):
            any_store.load({"t": item})
    any_store.load({"t": [{"amount": "n/a"}]}, t={"columns": {"amount": {"data_type": "text"}}})
    assert any_store.sql("select amount from t order by 1") == [("10",), ("n/a",)]


def test_a_destination_that_cannot_widen_stops_the_run(tmp_path):
    store = Store(tmp_path, can_widen=False)
    store.load({"t": [{"amount": 10}]})
    with pytest.raises(RunError, match=r"cannot hold the double value '10.5'(.|\n)*--full-refresh"):
        store.load({"t": [{"amount": 10.5}]})


def test_a_table_of_another_pipeline_is_not_rounded_into(tmp_path):
    naive = datetime(2024, 6, 1, 23, 30)
    Store(tmp_path, name="first").load({"t": pa.table({"amount": [10], "seen": [naive]})})
    second = Store(tmp_path, name="second")
    source = source_of({"t": pa.table({"amount": [10.5], "seen": [naive]})}).clone("second")
    with pytest.raises(RunError, match="new column 'more'"):
        second.load({"t": [{"amount": 11, "more": 1}]}, contract="freeze")
    second.load(source)
    assert second.sql("select amount, seen from t order by 1") == [(10, naive), (10.5, naive)]


def test_a_declared_type_wins(store):
    columns = {
        "zip": {"data_type": "bigint"},
        "price": {"data_type": "decimal", "precision": 10, "scale": 2},
        "at": {"data_type": "timestamp"},
        "raw": {"data_type": "json"},
        "empty": {"data_type": "date"},
    }
    given = {"zip": "007", "price": 0.1 + 0.2, "at": 1717243200, "raw": {"n": [LONG]}}
    store.load({"t": [given]}, t={"columns": columns})
    found = store.sql('select zip, price, "at", raw, empty from t')
    assert found == [(7, Decimal("0.30"), NOON, f'{{"n":[{LONG}]}}', None)]
    with pytest.raises(RunError, match=r"'price' is decimal\(10,2\)"):
        store.load({"t": [{"price": Decimal("1.005")}]}, t={"columns": columns})


@pytest.mark.slow
def test_a_type_that_the_source_declares_still_widens(store):
    for amount in (10, 10.5, 1):
        columns = {"amount": {"data_type": "bigint"}}
        resource = dlt.resource([{"amount": amount}], name="t", columns=columns)
        assert store.load(source_of({}, resource)).notes == []
    assert store.sql("select sum(amount) from t") == [(21.5,)]


def test_arrow_types_are_kept(store):
    wall_clock = datetime(2024, 6, 1, 23, 30)
    table = pa.table(
        {
            "naive": [wall_clock],
            "nanos": pa.array([1717243200_000000001], pa.timestamp("ns", "Europe/Berlin")),
            "unsigned": pa.array([2**64 - 1], pa.uint64()),
            "category": pa.array(["a"]).dictionary_encode(),
            "large": pa.array(["b"], pa.large_string()),
            "struct": [{"a": [1, 2]}],
            "nothing": pa.nulls(1),
            "typed_null": pa.array([None], pa.int64()),
        }
    )
    store.load({"t": table})
    found = store.sql("select * exclude (_dlt_id, _dlt_load_id) from t")
    assert found == [(wall_clock, NOON, 2**64 - 1, "a", "b", '{"a":[1,2]}', None)]
    (load_id,) = store.sql("select load_id from _dlt_loads")
    assert store.sql("select _dlt_load_id from t where _dlt_id is not null") == [load_id]


def test_times_without_a_zone_stay_as_a_file_has_them_at_any_depth(store):
    text, naive = "2024-06-01T23:30:00", datetime(2024, 6, 1, 23, 30)
    row = {"_file": "a.json", "declared": naive, "o": {"seen": text}, "visits": [text]}
    store.load({"t": [row]}, t={"columns": {"declared": {"data_type": "timestamp"}}})
    assert store.sql("select declared, o__seen, value from t, t__visits") == [(naive,) * 3]


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("other", ["2024-01-01 00:30:00.5+02:00", "2024-01-01T10:00", "soon"])
def test_times_with_a_zone_fit_a_column_without_one_as_they_do_one_by_one(other, declared):
    texts, naive = ["2024-06-01T23:00:00Z", None, other], ("timestamp", pa.timestamp("us"))
    assert convert(pa.array(texts), *naive, declared) == convert(texts, *naive, declared)


@pytest.mark.parametrize("form", [list, pa.array])
def test_a_document_stays_one_though_no_double_holds_its_number(form):
    documents = ['{"a": 1e400, "b": "\\u00e9 123"}', f"[{'9' * 400}]"]
    texts = ["1e400", "[1e400", "[007, 1e400]", "[NaN]"]
    stored, misfits = convert(form(documents + texts), "json", pa.string(), False)
    assert (stored.to_pylist(), misfits) == (documents + [f'"{text}"' for text in texts], [])
