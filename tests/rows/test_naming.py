"""Names keep their letters, and stay as dlt writes them where that loses nothing."""

import dlt
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from project.errors import ProjectError, RunError
from project.rows.naming import Names, NamingConvention

ROW = {"Price $": 1, "Price €": 2, "名前": 3, "住所": 4, "Имя": 5, "Größe": 6}
NAMES = ["price_dollar", "price_euro", "名前", "住所", "имя", "größe"]


@pytest.mark.slow
def test_names_keep_their_letters_and_symbols(any_store):
    data = {"t": [{**ROW, "Размеры": [ROW], "Ü": ROW}], "売上": pa.Table.from_pylist([ROW])}
    key = {"write_disposition": "merge", "primary_key": ["Größe"]}
    any_store.load(data, t=key)
    any_store.load({"t": [{"Price $": 7, "Gro\u0308ße": 8}]}, t=key)

    assert any_store.tables() == {"t", "t__размеры", "売上"}
    for table in ("t__размеры", "売上"):
        assert any_store.sql(f"select {', '.join(NAMES)} from {table}") == [(1, 2, 3, 4, 5, 6)]
    assert set(any_store.types("t")) == {*NAMES, *(f"ü__{name}" for name in NAMES)}
    assert any_store.sql("select price_dollar, größe from t order by 1") == [(1, 6), (7, 8)]
    assert any_store.pipeline.dataset()["売上"].select("имя").fetchall() == [(5,)]


@pytest.mark.slow
def test_a_symbol_that_comes_later_gets_a_column_of_its_own(store):
    store.load({"t": [{"Margin $": 1, "userId": 1, "First Name": "a"}]})
    store.load({"t": [{"Margin %": 2, "user_id": 2}, {"Margin $": 3}]})
    assert list(store.types("t")) == ["marginx", "user_id", "first_name", "margin_percent"]
    found = store.sql("select marginx, margin_percent, user_id from t order by 1")
    assert found == [(1, None, 1), (3, None, None), (None, 2, 2)]
    assert store.pipeline.default_schema.naming.name() == "snake_case"


@pytest.mark.slow
@pytest.mark.parametrize(("first", "later", "name"), [("+", "-", "minus"), ("-", "+", "plus")])
def test_a_minus_is_told_from_a_plus(store, first, later, name):
    store.load({"t": [{f"temp{first}": 1, "temp": 0}]})
    store.load({"t": [{f"temp{later}": 2}]})
    found = store.sql(f"select temp, tempx, temp_{name} from t order by 1")
    assert found == [(0, 1, None), (None, None, 2)]


@pytest.mark.parametrize(
    ("item", "fields"),
    [
        ([{"userId": 1, "user_id": 2}], "'userId' and 'user_id'"),
        (pa.table({"userId": [1], "user_id": [2]}), "'userId' and 'user_id'"),
        ([{"a__b": 1, "a": {"b": 2}}], "'a__b' and 'b'"),
        ([{"Tags": [1], "tags": [2]}], "'Tags' and 'tags'"),
    ],
)
def test_two_values_for_one_column_stop_the_run(store, item, fields):
    with pytest.raises(RunError, match=f"table 't': the fields {fields} would both be stored"):
        store.load({"t": item})


MERGED = {"write_disposition": "merge", "primary_key": ["k"]}
VARIANTS = {"columns": {"x": {"data_type": "bigint"}}, "schema_contract": {"data_type": "evolve"}}


@pytest.mark.parametrize(
    ("data", "tables", "message"),
    [
        ({"t": [{"b": [1]}], "t__b": [{"w": 2}]}, {}, "both be stored as 't__b'"),
        ({"t": [{"b": [{"c": [1]}]}, {"b": {"c": [{"w": 2}]}}]}, {}, "both be stored as 't__b__c'"),
        ({"T": [{"k": 1}], "t": [{"k": 1}]}, {"T": MERGED, "t": MERGED}, "'T' and 't' would both"),
        ({"t": [{"x": "a", "x__v_text": "b"}]}, {"t": VARIANTS}, "'t': .* field 'x__v_text'"),
    ],
)
def test_a_name_that_we_make_up_never_overwrites_the_sources(store, data, tables, message):
    with pytest.raises(ProjectError, match=message):
        store.load(data, **tables)
    assert not store.pipeline.has_pending_data


def test_a_stored_list_keeps_its_table_from_a_later_resource(store):
    store.load({"t": [{"b": [1]}]})
    with pytest.raises(ProjectError, match="both be stored as 't__b'"):
        store.load({"t__b": [{"w": 2}]})
    assert store.sql("select value from t__b") == [(1,)]


def test_a_history_keeps_the_validity_columns_of_its_source(store):
    scd2 = {"write_disposition": {"disposition": "merge", "strategy": "scd2"}}
    store.load({"t": [{"_dlt_valid_from": "then"}]}, t=scd2)
    assert store.sql("select source_dlt_valid_from, _dlt_valid_to from t") == [("then", None)]


SCHEMA = dlt.Schema("names")
SCHEMA.naming.max_length = 63


@pytest.mark.slow
@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(st.text(st.sampled_from("aZ1_ -+.\"'€ßİǅ名\u0301\u200b²½ª·—"), max_size=40))
def test_every_name_fits_and_is_one_that_dlt_leaves_alone(key):
    names = Names(SCHEMA)
    for name in names.field(key, (), [key], [], {}), names.table(key, []):
        assert 0 < len(name.encode()) <= 63
        assert (names.plain if name.isascii() else names.naming).normalize_path(name) == name


@pytest.mark.slow
def test_a_configured_convention_wins(store, monkeypatch):
    monkeypatch.setenv("SCHEMA__NAMING", "direct")
    store.load({"t": [{"userId": 1, "user_id": 2, "Price €": 3}]})
    assert list(store.types("t")) == ["userId", "user_id", "Price €"]
    with pytest.raises(ProjectError, match="table 't': the columns 'userId' and 'UserID' differ"):
        store.load({"t": [{"UserID": 1}]})
    with pytest.raises(ProjectError, match="the tables 't' and 'T' differ only in case"):
        store.load({"T": [{"a": 1}]})
    assert not store.pipeline.has_pending_data


def test_long_names_are_cut_by_bytes_and_stay_apart():
    naming = NamingConvention(63)
    names = {naming.normalize_identifier("имя" * 20 + last + "имя" * 20) for last in "аб"}
    assert len(names) == 2
    assert all(len(name.encode()) <= 63 and naming.normalize_path(name) == name for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["delete-insert", "upsert", "scd2"])
def test_a_dataset_passes_between_a_plain_dlt_script_and_us(store, strategy):
    def source(*numbers):
        @dlt.source(name="shop")
        def shop():
            how = {"disposition": "merge", "strategy": strategy}
            rows = [{"id": n, "Größe": n, "Price $": n, "tags": [n]} for n in numbers]
            yield dlt.resource(rows, name="t", primary_key="id", write_disposition=how)
            yield dlt.resource(rows, name="log", incremental=dlt.sources.incremental("id"))

        return shop()

    store.pipeline.run(source(1, 2))
    store.load(source(1, 2, 3))
    store.pipeline.run(source(1, 2, 3, 4))

    expected = [(n, n, n) for n in (1, 2, 3, 4)]
    for table in ("t", "log"):
        joined = f"{table} join {table}__tags on _dlt_parent_id = {table}._dlt_id"
        assert store.sql(f"select gr_e, pricex, value from {joined} order by 1") == expected
        assert store.sql(f"select count(*) from {table}__tags") == [(4,)]


@pytest.mark.slow
def test_rows_may_name_their_resources_table_but_not_two_that_would_be_one(store):
    def rows(*names):
        return lambda: (yield from (dlt.mark.with_table_name({"a": 1}, name) for name in names))

    with pytest.raises(ProjectError, match="'OrderItems' and 'order_items' would both"):
        store.load({"shop": rows("OrderItems", "order_items")})
    store.load({"Events": rows("events")})
    assert store.sql("select a from events") == [(1,)]
