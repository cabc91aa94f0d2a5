"""SQL that runs in a PostgreSQL draft must leave what it leaves in place, once it is published."""

from contextlib import ExitStack, closing, contextmanager

import pytest
from support.marts import Marts
from support.servers import new_database, unique_name

from project.backends import backend
from project.backends.draft import Relation, Writes
from project.backends.postgres import catalog

pytestmark = pytest.mark.slow

SERVERS = ["postgres", "postgres18"]
BEFORE = """
    create extension citext; create extension pg_trgm;
    create schema raw; create table raw.orders as select generate_series(1, 4) as n;
    create schema audit;
    create table audit.log (id serial primary key, what text);
    create table audit.runs (id int generated always as identity, what text);
    insert into audit.log (what) values ('old'); insert into audit.runs (what) values ('old');
    create schema marts; grant usage on schema marts to pg_monitor, pg_read_all_stats;
    alter default privileges in schema marts grant select on tables to pg_monitor;
    create type marts.mood as enum ('sad', 'glad');
    create domain marts.small as int check (value < 99);
    create sequence marts.keys start 5;
    create function marts.twice(n int) returns int language sql immutable as 'select n * 2';
    create function marts.gone() returns int language sql as 'select 1';
    create aggregate marts.total(int) (sfunc = int4pl, stype = int);
    create function marts.up() returns trigger language plpgsql as $$ begin
        new.n = new.n + 10; insert into audit.log (what) values ('up'); return new; end $$;
    create table marts.events (n int primary key, mood marts.mood, old text, size marts.small,
        double int generated always as (marts.twice(n)) stored, constraint low check (n < 50));
    insert into marts.events (n, mood) values (1, 'sad'), (2, 'glad');
    create trigger up before insert on marts.events for each row execute function marts.up();
    create table marts.notes (n int references marts.events on delete cascade, "Te'xt %" text);
    insert into marts.notes values (1, 'a'), (2, 'b'), (2, 'b');
    create table marts.parts (n int primary key) partition by range (n);
    create table marts.low partition of marts.parts for values from (0) to (10);
    create table audit.high partition of marts.parts for values from (10) to (20);
    insert into marts.parts values (1), (11);
    create table marts.obsolete as select 7 as n; create table marts.moving as select 8 as n;
    create table marts.emptied as select 9 as n; create table marts.unread as select 3 as n;
    create table marts.wide as select 1 as n, 2 as m;
    create view marts.glad as select n from marts.events where mood = 'glad';
    create materialized view marts.stale as select count(*) as n from marts.notes;
    create materialized view marts.fresh as select count(*) as n from marts.notes;
    create unique index on marts.fresh (n);
    insert into marts.notes values (1, 'c');
    create schema bi; create view bi.counted as select count(*) as n from marts.notes;
    create table public.people (name citext unique); insert into public.people values ('Ann');
    create index on public.people using gin ((name::text) gin_trgm_ops);
    create view public.ann as select * from public.people where name = 'ann';
"""
# Each text is sent by itself, on one connection, as dbt sends a model and then its hooks.
SCRIPTS = {
    "reading": [
        "do $$ begin perform 1 / count(*) from marts.unread; end $$",
        "create table marts.kinds as select table_name::text, table_type::text"
        " from information_schema.tables where table_schema = 'marts'",
        "create table marts.joined as select g.n, marts.twice(s.n::int), 'glad'::marts.mood m"
        " from marts.glad g, marts.stale s, raw.orders",
        "create table marts.summed as select marts.total(n), nextval('marts.keys')"
        " from marts.parts",
        "create view marts.over as select * from marts.joined join marts.events using (n)",
        "create materialized view marts.kept as select n from marts.over",
        "commit",
    ],
    "writing": [
        "create table marts.model as select n from raw.orders",
        "insert into audit.log (what) values ('first; not the last')",
        "insert into audit.runs (what) values ('run')",
        "alter table marts.events drop constraint low, add constraint low check (n < 90)",
        "insert into marts.events (n, mood) values (60, 'glad')",
        "update marts.events set old = 'x' where n = 2; delete from marts.events where n = 1",
        "insert into marts.parts values (2), (12)",
        "commit",
        "create table marts.seen as select n from bi.counted",
        "truncate marts.emptied; drop table marts.obsolete; alter table marts.moving rename to b",
        "refresh materialized view concurrently marts.fresh",
        "create table marts.counts as select n from marts.fresh",
        "begin; insert into marts.model values (5); commit; insert into marts.model values (6);",
        "begin",
        "drop table marts.unread",
        "rollback",
        "create index concurrently by_n on marts.model (n)",
        "vacuum analyze marts.model",
        "begin; set constraints all immediate; delete from marts.low; commit",
    ],
    "defining": [
        "create or replace function marts.twice(n int) returns int language sql immutable"
        " begin atomic select case when true then n + n end; end",
        "drop function marts.gone(); create function marts.third(int) returns int return $1 / 3",
        "create or replace aggregate marts.total(int) (sfunc = int4pl, stype = int, initcond = 1)",
        "create operator marts.// (function = int4div, leftarg = int, rightarg = int)",
        "alter type marts.mood add value 'fine' before 'glad'; create type marts.pair as (a int)",
        "commit",
        "update marts.events set mood = 'fine'",
        "alter table marts.events drop old, add third int generated always as (n / 3) stored",
        "alter table marts.wide alter n type numeric using n + 0.5",
        "alter table marts.wide rename m to k",
        "create table marts.made (id serial primary key, p marts.pair, n int references"
        " marts.events, t int default marts.third(9), i int generated always as identity)",
        "insert into marts.made (n) values (1); create index on marts.made (marts.third(n))",
        "create table marts.plain (id serial, i int generated by default as identity)",
        "insert into marts.plain default values",
        "create statistics marts.s on id, i from marts.plain",
        "comment on table marts.unread is 'it''s'; comment on column marts.glad.n is 'n'",
        "create or replace view marts.glad as select n from marts.events where mood = 'fine'",
        "grant select on all tables in schema marts to pg_read_all_stats",
        "revoke usage on schema marts from pg_monitor; revoke all on marts.wide from pg_monitor",
        "alter table marts.unread enable row level security",
        "create policy few on marts.unread using (n < 2)",
    ],
    "other schemas": [
        'create schema "New one"; create table "New one".t as select 1 as n',
        "create view marts.stg as select n from raw.orders",
        "commit",
        "do $$ begin create type bi.kind as enum ('a'); exception when others then end $$",
        "grant select on audit.log to pg_monitor",
        "delete from raw.orders where n = 1",
        "create table marts.rest as select * from marts.stg",
        "drop schema bi cascade",
        "create table public.found as select name, public.similarity(name, 'An'),"
        " 'B'::public.citext as b, show_limit() from ann where name = 'ANN'",
        "insert into people values ('Bo'); create view public.named as table public.found",
    ],
}
ROWS = "select (t.*)::text from only {} t order by 1"


def state(url):
    """All that the published schemas hold, with no OID in it."""
    import psycopg2

    with closing(psycopg2.connect(url)) as connection:
        cursor, found = connection.cursor(), {}
        names = "select nspname from pg_namespace where nspname !~ '^(pg_|_project|information)'"
        for name, item in catalog.describe(cursor, sum(catalog.rows(cursor, names), ())).items():
            found[name] = [item.kind, item.create, sorted(part.make for part in item.parts)]
            if item.kind in catalog.RELATIONS:
                found[name].append(catalog.rows(cursor, ROWS.format(name)))
            elif item.kind == "sequence":
                found[name].append(catalog.rows(cursor, f"select last_value from {name}"))
        return found


def differences(*states):
    both = {name: [each.get(name) for each in states] for state in states for name in state}
    return "\n".join(f"{name}:\n{a}\n{b}" for name, (a, b) in both.items() if a != b)


def send(url, texts, draft=None):
    import psycopg2

    from project.backends.postgres.driver import around_dbt

    with ExitStack() as stack:
        if draft:
            stack.enter_context(around_dbt(draft.home))
        cursor = stack.enter_context(closing(psycopg2.connect(url))).cursor()
        for text in texts:
            cursor.execute(text)
        return cursor.fetchall() if cursor.description else None


def draft_of(url, folder, *built, name="build"):
    shop = Marts(folder, {"type": "postgres", "credentials": url})
    draft = backend(shop.api().context, "lake").draft(name)
    draft.begin("token")
    draft.prepare(Writes([Relation("marts", each) for each in built or ["model"]]))
    return draft


@contextmanager
def ordinary_role(database, *grants):
    """Yields its name and its address."""
    role = unique_name()
    database.execute(f"create role {role} login password 'a-password'")
    try:
        for grant in grants:
            database.execute(grant.format(role=role, database=database.url.rpartition("/")[2]))
        yield role, f"postgresql://{role}:a-password@{database.url.partition('@')[2]}"
    finally:
        database.execute(f"drop owned by {role} cascade; drop role {role}")


OWNER = "alter database {database} owner to {role}"


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_draft_shows_nothing_and_then_leaves_what_the_same_sql_leaves_in_place(
    server, script, tmp_path
):
    with new_database(server) as plain, new_database(server) as ours:
        plain.execute(BEFORE), ours.execute(BEFORE)
        before = state(ours.url)
        send(plain.url, SCRIPTS[script])
        send(ours.url, SCRIPTS[script], draft := draft_of(ours.url, tmp_path))
        assert not (found := differences(state(ours.url), before)), found
        draft.publish()
        assert not (found := differences(state(ours.url), after := state(plain.url))), found
        assert after != before
        assert ours.execute("select from pg_namespace where nspname ~ '_project'") == []
