"""A source database loses a column or a table, or has two of nearly one name."""

import pytest
from support.databases import Shop, needs_the_log, only
from support.servers import unique_name

from project.rows.state.model import State

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]


@pytest.fixture
def shop(request):
    return Shop(request.param, request)


def create(shop, *tables, key="primary key"):
    for name in tables:
        shop.execute(f"""
            create table "{name}" (id int {key}, u int, price int, unused int);
            insert into "{name}" values (1, 1, 10, null), (2, 2, 20, null)
        """)


def health(shop):
    return shop.project.api().monitor.status()[0].status


@only("sqlite")
def test_the_values_of_a_column_that_has_gone_stay(shop, monkeypatch):
    monkeypatch.setattr("project.rows.package.local_files.EARLY_BYTES", 1)
    monkeypatch.setattr("project.rows.package.row_groups.BATCH_ROWS", 1)
    keyed = ["merged", "replaced", "appended"]
    create(shop, *keyed)
    create(shop, "keyless", key="")
    cursors = "merged: {incremental: u}, keyless: {incremental: u}"
    shop.declare(f"tables: {{{cursors}, appended: {{incremental: u, write_disposition: append}}}}")
    shop.load()
    for name in [*keyed, "keyless"]:
        shop.execute(f"alter table {name} rename price to cost; alter table {name} drop unused")
    assert "merged: the source no longer has the column 'price', 'unused'" in shop.load().notes
    for name in [*keyed, "keyless"]:
        shop.execute(f"insert into {name} values (3, 3, 30)")
    shop.execute("update merged set u = 4 where id = 1; update replaced set u = 4 where id = 1")
    assert not any("no longer" in note for note in shop.load().notes)
    for name in keyed:
        found = shop.rows(f"select id, price, cost from {name} order by id")
        assert found == [(1, 10, 10), (2, 20, 20), (3, None, 30)], name
    assert shop.rows("select id, price from keyless order by id") == [(1, 10), (2, 20), (3, None)]


@only("postgres")
def test_they_stay_in_a_table_that_follows_the_log(shop):
    needs_the_log(shop.server)
    shop.execute("""create table t (id int primary key, n numeric(9, 2), doc jsonb, at timestamptz);
        insert into t values (1, 1.25, '"12"', '2024-01-01Z'), (2, 2, '{"a": [1]}', null)""")
    project, values = shop.declare("changes: log"), 'select n, doc, "at"::text from t order by id'
    try:
        shop.load()
        before = shop.rows(values)
        for change in ("alter table t drop n, drop doc, drop at", "update t set id = id"):
            shop.execute(change)
            assert shop.load().tables["t"].loaded == 2
            assert shop.rows(values) == before
    finally:
        project.api().loads("load").drop()


@only("sqlite")
def test_values_that_no_key_could_keep_stop_the_run(shop):
    create(shop, "t", key="")
    shop.declare()
    shop.load()
    shop.execute("alter table t drop unused")
    shop.load()
    shop.execute("alter table t drop price")
    assert "its stored values cannot be kept" in shop.stops()
    assert shop.rows("select sum(price) from t") == [(30,)]
    shop.load(accept_changes=True)
    assert shop.rows("select sum(price) from t") == [(None,)]


@only("sqlite")
@pytest.mark.shares_database
def test_a_run_stops_for_what_a_model_reads_and_for_nothing_else(shop):
    create(shop, "summed", "counted", "gone", "unread")
    project = shop.declare(more="transformations: {marts: {inputs: raw, path: dbt}}")
    project.write("dbt/dbt_project.yml", b"name: marts\nprofile: marts\n")
    project.write(
        "dbt/models/total.sql",
        b"select sum(price) as total, (select count(id) from raw.counted) as n,"
        b" (select count(*) from raw.gone) as m from raw.summed",
    )
    shop.load()
    shop.execute("""alter table summed rename price to cost; alter table counted drop price;
        drop table gone; drop table unread""")
    said = " ".join(shop.stops().split())
    assert said.count("It is read by marts.total") == 2
    assert "'summed': the source no longer has the column 'price', so nothing" in said
    assert "table 'gone', so nothing" in said
    assert "table 'unread', so its copy" in said
    assert "counted" not in said
    assert not shop.load(accept_changes=True).missing
    assert shop.rows("select sum(price), sum(cost) from summed") == [(30, 30)]
    assert not shop.load().notes


@only("sqlite")
def test_a_table_that_has_gone_is_named_until_that_is_settled(shop):
    create(shop, "stays", "accepted", "dropped")
    shop.execute("create view seen as select * from stays")
    shop.declare("include_views: true, tables: {asked: {query: 'select id from stays'}}")
    shop.load()
    project = shop.declare()
    assert [note.split()[0] for note in shop.load().notes] == ["asked", "seen"]
    shop.execute("drop table accepted")
    for options in ({}, {"resources": ["stays"]}):
        outcome = shop.load(**options)
        assert outcome.missing == ["accepted"]
        assert "no longer shows table 'accepted'" in "".join(outcome.notes)
    assert project.cli("status").exit_code == 1
    verified = project.cli("pipeline", "load", "verify")
    assert (verified.exit_code, "drop accepted" in verified.output) == (1, True)
    shop.load(accept_changes=True)
    assert (health(shop), shop.differences()) == ("ok", {})
    assert shop.rows("select count(*) from accepted") == [(2,)]

    shop.execute("drop table dropped")
    assert (shop.load().missing, health(shop)) == (["dropped"], "missing")
    project.ok("pipeline", "load", "drop", "dropped", "--yes")
    assert (health(shop), shop.load().notes, health(shop)) == ("ok", [], "ok")


@only("postgres")
def test_a_table_that_may_no_longer_be_read_is_one_that_has_gone(shop):
    role, admin = unique_name(), shop.server
    create(shop, "a", "b", "never")
    admin.execute(f"create role {role} login password 'a-test'; grant select on a, b to {role}")
    shop.url = f"postgresql://{role}:a-test@{shop.url.partition('@')[2]}"
    try:
        shop.declare()
        assert "does not let the account read table 'never'" in shop.stops()
        shop.load(accept_changes=True)
        admin.execute(f"revoke select on b from {role}; insert into b values (3)")
        assert (shop.load().missing, health(shop)) == (["b"], "missing")
        admin.execute(f"grant select on b to {role}")
        assert (shop.load().tables["b"].loaded, health(shop)) == (3, "ok")
    finally:
        admin.execute(f"drop owned by {role}; drop role {role}")


@only("sqlite")
def test_two_tables_of_one_stored_name_stop_the_run_until_they_are_named(shop):
    create(shop, "OrderItems", "order_items")
    shop.declare()
    assert "'OrderItems' and 'order_items' would both" in shop.stops("--resources", "OrderItems")
    shop.declare("tables: {OrderItems: {table_name: old, where: id = 1}}")
    assert {name: t.loaded for name, t in shop.load().tables.items()} == {
        "old": 1,
        "order_items": 2,
    }
    shop.declare("tables: {OrderItems: {table_name: items}, order_items: {table_name: items}}")
    assert shop.load(full_refresh=True).tables["items"].loaded == 4


def test_a_record_of_format_2_has_its_types_once():
    columns = {"a": "INTEGER", "b": "NullType"}
    declared = [["b", None], ["a", "INT"]]
    stored = {"t": {"columns": columns, "declared": declared}, "limited": {"columns": columns}}
    mirrors = State.of({"_database_tables": stored}).mirrors
    assert mirrors["t"].columns == [("b", "NullType"), ("a", "INT")]
    assert mirrors["limited"].columns == [("a", None), ("b", None)]


@only("sqlite")
def test_a_column_that_comes_back_has_the_sources_values_again(shop):
    create(shop, "t")
    shop.declare()
    for change in ("select 1", "alter table t drop price", "alter table t add price int default 7"):
        shop.execute(change)
        shop.load()
    assert shop.rows("select price from t") == [(7,), (7,)]


@only("postgres")
def test_a_row_with_no_key_is_appended_once_while_its_numbers_widen(shop):
    shop.execute("create table t (u int, n numeric)")
    shop.declare("incremental: {cursor_path: u}")
    for rows in ("(1, 1.50)", "(1, 0.1234567890123), (2, 1e15)", "(2, 7)", "(3, 7)"):
        shop.execute(f"insert into t values {rows}")
        shop.load()
    assert shop.rows("select u from t order by u") == [(1,), (1,), (2,), (2,), (3,)]
