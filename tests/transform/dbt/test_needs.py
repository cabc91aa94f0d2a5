import pytest

from project.transform.dbt.needs import of_sql, through_functions

A, B = ("table", "s", "a"), ("table", "s", "b")
UNKNOWN, CLOCK = ("unknown",), ("clock",)


def needs(sql, dialect):
    found = (need for need in of_sql(sql, dialect, "db") if need[0] != "function")
    return {UNKNOWN if need[0] == "unknown" else need for need in found}


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select 's.b' from db.S.A -- from s.b", {A}),
        ("with b as (select * from s.a), c as (select * from b) select * from c", {A}),
        ("with a as (select * from a) select * from a", {UNKNOWN}),
        ("with recursive r as (select 1 union all select * from r) select * from r", set()),
        ("(with x as (select 1) select * from x) union all select * from x", {UNKNOWN}),
        ("select (select max(n) from s.b) from s.a, generate_series(1, 2)", {A, B}),
        ("select * from far.s.a", {UNKNOWN}),
        ("select * from information_schema.tables", {UNKNOWN}),
        ("select * from s.rows_of(1)", {UNKNOWN}),
        ("select now(), current_date", {CLOCK, ("day",)}),
        ("select current_timestamp", {CLOCK}),
        ("select to_timestamp(1), age(x, y) from s.a", {A}),
        ("insert into s.a select now() from s.b;", {("write", "s", "a"), B}),
        ("delete from s.a where x < now()", {("write", "s", "a"), A, CLOCK}),
        ("drop table if exists s.a", {("write", "s", "a")}),
        ("truncate s.a", {("write",), A}),
        ("grant select on all tables in schema s to r; create index i on s.a (x); vacuum", set()),
        ("call s.refresh()", {UNKNOWN, ("write",)}),
        ("select from from", {UNKNOWN, ("write",)}),
    ],
)
def test_a_statement_needs_what_it_reads(sql, expected, dialect):
    assert needs(sql, dialect) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("from 'in/a.csv', read_parquet(['b*', 'c'])", {"in/a.csv", "b*", "c"}),
        ("from read_json_auto('a.json', sample_size = 1)", {"a.json"}),
        ("from read_csv('s3://key:secret@bucket/a.csv')", {"it reads a remote file"}),
        ("from read_csv(getvariable('path'))", {"it works out a file's name"}),
    ],
)
def test_duckdb_reads_files(sql, expected):
    assert {name for kind, name in of_sql(sql, "duckdb", "db") if kind != "function"} == expected


def test_a_function_of_the_users_needs_what_its_body_does():
    own = {"f": "select g(), f()", "g": "select n from s.a", "h": None}

    def followed(sql):
        return through_functions(of_sql(sql, "postgres", "db"), own, "postgres", "db")

    assert followed("select sum(s.f())") == [("function", "f"), ("function", "g"), A]
    assert followed("select h()") == [("function", "h"), ("unknown", "it calls h")]
