"""Where MySQL and MariaDB differ from each other, and from what their driver expects."""

import os

import pytest
from support.clients import open_store
from support.databases import Shop, only

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]

DOCUMENTS = ['"12"', "null", "1.10000000000000000001", '"null"', '"[1]"', "12", '""', "true", None]
DOCUMENTS += ['{"a":[1,2.5],"b":"é x"}']


@pytest.fixture
def shop(request):
    return Shop(request.param, request)


@pytest.mark.parametrize(
    ("shop", "settings"),
    [
        *[(kind, "") for kind in ("mysql", "postgres18", "sqlite", "duckdb")],
        *[(kind, "backend: sqlalchemy") for kind in ("mysql", "postgres18")],
    ],
    indirect=["shop"],
)
def test_json_is_the_same_whichever_way_its_row_comes(shop, settings):
    def add(start, cursor):
        for number, text in enumerate(DOCUMENTS, start):
            value = "null" if text is None else f"'{text}'"
            if shop.kind == "mysql" and text and text.startswith("1."):
                value = f"cast({text} as json)"  # From a text, MySQL would keep a double.
            shop.execute(f"insert into t values ({number}, {cursor}, {value})")

    shop.execute("create table t (id int primary key, u int, doc json)")
    add(0, 5)
    shop.declare(f"incremental: u, {settings}")
    shop.load()
    first = shop.rows("select doc from t order by id")
    add(100, 6)
    add(200, 1)  # Behind the cursor.
    shop.load()
    assert shop.rows("select doc from t order by id") == first * 3
    assert shop.kind == "sqlite" or first == [(text,) for text in DOCUMENTS]
    assert shop.differences() == {}


@only("mysql")
def test_vectors_and_the_largest_unsigned_numbers_load_on_every_run(shop):
    top = 2**64 - 1
    shop.execute(f"""
        create table t (id bigint unsigned primary key, u bigint unsigned, v vector(3));
        insert into t values ({top}, {top - 9}, string_to_vector('[1.2345678, -0.1, 3e10]')),
            (1, 1, null), ({top - 3}, 2, null);
        create table small (id bigint unsigned primary key, u bigint unsigned);
        insert into small values (1, 1), (2, 2)
    """)
    shop.declare("incremental: u, tables: {q: {query: 'select v from t where u > 5'}}")
    shop.load()
    shop.execute(f"""
        insert into t values ({top - 1}, {top}, string_to_vector('[0, 1, 2]')),
            ({top - 2}, 3, null);
        delete from t where id = {top - 3}; insert into small values ({top}, {top})
    """)
    shop.load()
    vectors = [(top - 1, "[0.0,1.0,2.0]"), (top, "[1.2345678,-0.1,30000000000.0]")]
    live = "select id, v from t where _deleted_at is null order by id"
    assert shop.rows(live) == [(1, None), (top - 2, None), *vectors]
    assert shop.rows("select v from q order by v") == [(v,) for _, v in vectors]
    assert shop.rows("select max(id) from small") == [(top,)]
    assert shop.differences() == {}


@only("mariadb")
def test_a_table_with_system_versioning_gives_its_current_rows(shop, recwarn):
    shop.execute("""
        create table plain (id int primary key, u int) with system versioning;
        create table spelled (id int primary key, u int,
            since timestamp(6) generated always as row start,
            until timestamp(6) generated always as row end,
            period for system_time (since, until)) with system versioning;
        insert into plain values (1, 1), (2, 2); insert into spelled (id, u) values (1, 1), (2, 2)
    """)
    shop.declare("incremental: u")
    shop.load()
    for table in ("plain", "spelled"):
        shop.execute(f"update {table} set u = 3 where id = 1; delete from {table} where id = 2")
    shop.load()
    for table in ("plain", "spelled"):
        assert shop.rows(f"select id, u from {table} where _deleted_at is null") == [(1, 3)]
    assert [str(w.message) for w in recwarn if w.category.__name__ == "SAWarning"] == []


@only("mysql")
def test_the_urls_ssl_mode_is_heeded(shop):
    shop.execute("create table t as select 1 as id")
    url = shop.url.replace("+pymysql", "")
    for option in ("ssl-mode=REQUIRED", "sslMode=preferred", "ssl_mode=DISABLED"):
        shop.url = f"{url}?{option}"
        shop.declare()
        assert shop.run("select id from t")[0] == [(1,)]
    os.environ.pop("SSL_CERT_FILE")
    for option, said in [
        ("ssl-mode=VERIFY_CA", "certificate verify failed"),
        ("ssl-mode=VERIFY_IDENTITY", "certificate verify failed"),
        ("ssl-mode=always", "Use one of: DISABLED"),
        ("conect_timeout=3", "Did you mean 'connect_timeout'?"),
    ]:
        shop.url = f"{url}?{option}"
        shop.declare()
        assert said in shop.stops()


@only("mariadb")
def test_required_tls_is_not_given_up_for_a_server_without_it(shop):
    shop.execute("create table t as select 1 as id")
    if shop.execute("select @@have_ssl") == [("YES",)]:
        pytest.skip("this MariaDB makes a certificate of its own")
    shop.url += "?ssl-mode=REQUIRED"
    shop.declare()
    assert "SSL is required" in shop.stops()


def test_a_destination_may_require_tls_and_primary_keys(tmp_path):
    tables = {
        "merged": {"primary_key": "id", "write_disposition": "merge"},
        "replaced": {"write_disposition": "replace"},
    }
    with open_store("mysql", tmp_path, tables) as store:
        strict = "ssl-mode=REQUIRED&init_command=set sql_require_primary_key%3Don"
        store.destination["credentials"] = f"{store.database.url.replace('+pymysql', '')}?{strict}"
        store.declare(tables)
        for size in (1, 2):
            rows = [{"id": 1, "size": size, "tags": [{"n": size}]}]
            assert "lacks" not in store.load(merged=rows, replaced=rows, appended=rows).output
        assert store.read("merged") == store.read("replaced") == [{"id": 1, "size": 2}]
        assert store.read("merged__tags") == [{"n": 2}]
        assert sorted(row["size"] for row in store.read("appended")) == [1, 2]
        assert store.rows(store.dataset, "select * from appended")[0][:2] == (1, 1)
