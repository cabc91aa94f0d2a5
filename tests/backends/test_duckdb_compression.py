import pytest
from support.databases import Shop

from project.backends.duckdb import engine


@pytest.mark.slow
def test_a_new_table_keeps_its_columns_and_tries_dictionaries_only_where_texts_repeat(
    request, monkeypatch
):
    monkeypatch.setattr(engine, "MANY_ROWS", 0)
    monkeypatch.setattr(engine, "VARIED", 1)
    shop = Shop("duckdb", request)
    shop.execute("""
        create table t (id int primary key, one text, two text);
        insert into t select n, 'a longer text', 'a longer text ' || n % 2 from range(9000) r(n)
    """)
    shop.declare("write_disposition: merge")
    for _ in range(2):
        shop.load()
    assert shop.rows("select count(*), count(distinct two) from t") == [(9000, 2)]
    required = "select column_name from (describe t) where \"null\" = 'NO' order by 1"
    assert shop.rows(required) == [("_dlt_id",), ("_dlt_load_id",), ("id",)]
    shop.load(full_refresh=True)
    used = "select column_name, compression from pragma_storage_info('raw.t')"
    assert {("one", "Dictionary"), ("two", "FSST")} <= set(shop.rows(used))
