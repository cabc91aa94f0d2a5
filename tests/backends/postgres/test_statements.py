import random

from project.backends.postgres.statements import analysis, split, without_concurrently

WHOLE = [
    "select ';', 'it''s;', \"a;\"\"b\"",
    r"select e'\';', '\', E'\\'",
    "select 1 -- ; '\n",
    "/* ; /* ' */ ; */ select a$b$, $1",
    "do $x$ begin perform $$;$$; end $x$",
    "create rule r as on insert to t do (select 1; select 2)",
    "create function f() returns int begin atomic select case when a then 1 end; select 2; end",
    "begin",
    "end",
]


def test_statements_come_back_whole_in_any_order():
    chance = random.Random(0)
    for _ in range(200):
        chosen = chance.choices(WHOLE, k=chance.randint(2, 6))
        between = chance.choice([";", ";;", "; /* nothing */ ;"])
        assert split(between.join(chosen) + chance.choice(["", ";", "; -- done"])) == chosen


def test_only_the_keyword_concurrently_goes():
    assert without_concurrently("/* concurrently */ drop index CONCURRENTLY i").endswith("x  i")
    assert without_concurrently('vacuum "concurrently"') is None


def test_a_vacuum_leaves_its_analysis():
    assert analysis("vacuum (full, analyze) a.b (n)") == "analyze a.b (n)"
    assert analysis("VACUUM verbose ANALYZE a, b") == "analyze a, b"
    assert analysis("vacuum a") is analysis("vacuum analyze") is None
