"""SQL that runs in a PostgreSQL draft must leave what it leaves in place, once it is published."""

import json
from contextlib import ExitStack, closing, contextmanager

import pytest
from support.marts import FILES, Marts, marts
from support.servers import Database, new_database, unique_name

from project.backends import backend
from project.backends.draft import Overtaken, Relation, Writes
from project.backends.postgres import catalog
from project.errors import RunError

pytestmark = pytest.mark.slow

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
    create table marts.codes (n int primary key); insert into marts.codes values (3), (4);
    alter table marts.unread add foreign key (n) references marts.codes;
    create function marts.most() returns int return (select max(n) from marts.codes);
    create type marts.size as enum ('s', 'm');
    create function marts.least() returns marts.size return 's'::marts.size;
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
        "create table marts.listed as select table_schema::text, count(*)"
        " from information_schema.tables join pg_catalog.pg_namespace on nspname = table_schema,"
        " pg_tables where pg_tables.tablename = table_name group by 1",
        "create view marts.own as with pg_views as (select 1 as n) select n, count(*)"
        " from pg_views, information_schema.tables where table_schema = 'raw' group by 1",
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
        "begin; insert into marts.model values (5); commit; insert into marts.model values (6);",
        ("insert into marts.notes values (2, %s)", ["5%; commit; it's"]),
        ("begin; insert into marts.model values (%s); commit; update marts.b set n = %s", [7, 1]),
        "refresh materialized view concurrently marts.fresh",
        "create table marts.counts as select n from marts.fresh",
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
    "cleaning up": [
        "create view bi.old as table marts.obsolete; commit",
        """do $body$ declare each record; begin
        for each in select * from pg_tables where tablename in ('obsolete', 'notes') loop
            execute format('drop table %I.%I cascade', each.schemaname, each.tablename);
        end loop; end $body$""",
        "drop table marts.events cascade; drop type marts.mood; create type marts.mood as (n int)",
        "drop sequence marts.keys; drop aggregate marts.total(int); drop table audit.high",
    ],
    "making the same again": [
        "drop table marts.codes cascade; create table marts.codes as select 3 as n",
        "alter table marts.codes add primary key (n)",
        "alter table marts.unread add foreign key (n) references marts.codes",
        "create function marts.most() returns int return (select max(n) from marts.codes)",
        "drop type marts.size cascade; create type marts.size as enum ('s', 'l')",
        "create function marts.least() returns marts.size return 's'::marts.size; commit",
    ],
    "other schemas": [
        'create schema "New one"; create table "New one".t as select 1 as n',
        "create view marts.stg as select n from raw.orders",
        "commit",
        "do $$ begin create type bi.kind as enum ('a'); exception when others then end $$",
        "grant select (what) on audit.log to pg_monitor",
        "delete from raw.orders where n = 1",
        "create table marts.rest as select * from marts.stg",
        "drop schema bi cascade",
        "grant create on schema marts to pg_monitor; set role pg_monitor",
        "create table marts.whose as select current_user::text, count(*) from pg_tables"
        " where schemaname = 'marts'",
        "begin; insert into marts.whose values (current_user); commit; reset role",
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
            cursor.execute(*text) if isinstance(text, tuple) else cursor.execute(text)
        return cursor.fetchall() if cursor.description else None


def draft_of(url, folder, *built, name="build"):
    shop = Marts(folder, {"type": "postgres", "credentials": url})
    draft = backend(shop.api().context, "lake").draft(name)
    draft.begin("token")
    draft.prepare(Writes([Relation("marts", each) for each in built or ["model"]]))
    return draft


@contextmanager
def ordinary_role(*databases, grants=()):
    """Yields its name, and a function that gives its address for a database."""
    role = unique_name()
    databases[0].execute(
        f"create role {role} login password 'a-password'; alter role {role} set lock_timeout = '5s'"
    )
    try:
        for database in databases:
            for grant in grants:
                database.execute(grant.format(role=role, database=database.url.rpartition("/")[2]))
        yield role, lambda each: f"postgresql://{role}:a-password@{each.url.partition('@')[2]}"
    finally:
        for database in databases:
            database.execute(f"reassign owned by {role} to current_user; drop owned by {role}")
        databases[0].execute(f"drop role {role}")


@contextmanager
def reading_all(url):
    import psycopg2

    with closing(psycopg2.connect(url)) as connection:
        for name, (kind, *_) in state(url).items():
            if kind in catalog.RELATIONS:
                connection.cursor().execute(f"select from {name}")
        yield


OWNER = "alter database {database} owner to {role}"
MEMBER = "grant pg_monitor to {role}"


@pytest.mark.parametrize("server", ["postgres", "postgres18"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_draft_shows_nothing_and_then_leaves_what_the_same_sql_leaves_in_place(
    server, script, tmp_path, monkeypatch
):
    monkeypatch.setattr("project.backends.postgres.draft.MOST_TABLES_AT_ONCE", 4)
    with ExitStack() as stack:
        plain, ours = (stack.enter_context(new_database(server)) for _ in range(2))
        role, url = stack.enter_context(ordinary_role(plain, ours, grants=[OWNER, MEMBER]))
        for database in (plain, ours):
            database.execute(f"set role {role}; {BEFORE}")
        before = state(ours.url)
        send(url(plain), SCRIPTS[script])
        # Any lock that would keep a reader waiting now waits for this one, and times out.
        with reading_all(ours.url):
            send(url(ours), SCRIPTS[script], draft := draft_of(url(ours), tmp_path))
        assert not (found := differences(state(ours.url), before)), found
        draft.publish()
        assert not (found := differences(state(ours.url), after := state(plain.url))), found
        assert after != before
        assert ours.execute("select from pg_namespace where nspname ~ '_project'") == []


def test_a_write_of_another_program_is_never_erased(postgres, tmp_path):
    postgres.execute(
        "create schema marts; create table marts.log as select 1 as n; create sequence marts.keys"
    )
    for ours, theirs, what in (
        ("insert into marts.log values (2)", "insert into marts.log values (3)", "table marts.log"),
        ("table marts.log; drop table marts.log", "insert into marts.log values (4)", "marts.log"),
        ("create table marts.new ()", "create table marts.new as select 5", "table marts.new"),
        ("select nextval('marts.keys')", "select setval('marts.keys', 7)", "sequence marts.keys"),
    ):
        send(postgres.url, [ours, "commit"], draft := draft_of(postgres.url, tmp_path))
        postgres.execute(theirs)
        with pytest.raises(Overtaken, match=what):
            draft.publish()
    copying = ["create table marts.model as table marts.log", "create index on marts.log (n)"]
    send(postgres.url, [*copying, "commit"], draft := draft_of(postgres.url, tmp_path))
    postgres.execute("insert into marts.log values (6); grant select on marts.log to pg_monitor")
    draft.publish()
    kept = "set role pg_monitor; select has_table_privilege(oid, 'select'), relhasindex"
    assert postgres.execute(f"{kept} from pg_class where relname = 'log'") == [(True, True)]
    assert postgres.execute("table marts.log") == [(1,), (3,), (4,), (6,)]
    assert postgres.execute("select *, nextval('marts.keys') from marts.new") == [(5, 8)]


def test_views_and_policies_outlive_a_column_that_dbt_retypes(postgres, tmp_path):
    postgres.execute(
        "create schema marts; create table marts.log as select generate_series(1, 3) as n;"
        "create view marts.theirs with (security_invoker) as table marts.log;"
        "grant usage on schema marts to pg_monitor; grant select on marts.log, marts.theirs to"
        " pg_monitor; alter table marts.log enable row level security;"
        "create policy few on marts.log using (n < 2)"
    )
    retyping = """table marts.theirs; alter table marts.log add wide numeric;
        update marts.log set wide = n + 0.5; alter table marts.log drop n cascade;
        alter table marts.log rename wide to n; commit"""
    send(postgres.url, [retyping], draft := draft_of(postgres.url, tmp_path, "log"))
    draft.publish()
    assert postgres.execute("set role pg_monitor; table marts.theirs") == [(1.5,)]


def test_a_hook_installs_extensions_that_the_build_then_uses(postgres, tmp_path):
    postgres.execute("create extension pg_buffercache")
    texts = [
        "create table public.first as select count(*) > 0 as ok from pg_buffercache",
        "create schema more; create extension citext schema more; create extension unaccent",
        "create table public.second as select public.unaccent('é')::more.citext as e; commit",
    ]
    send(postgres.url, texts, draft := draft_of(postgres.url, tmp_path))
    assert postgres.execute("select to_regclass('first')") == [(None,)]
    draft.publish()
    found = postgres.execute("select ok, e operator(more.=) 'E' from first, second")
    assert found == [(True, True)]


def test_a_role_that_cannot_hide_a_build_is_told_its_two_choices(postgres, tmp_path):
    postgres.execute(
        "create schema marts; create schema audit; create table audit.log (n int);"
        "grant all on schema marts, audit to public; grant all on audit.log to public"
    )
    with ordinary_role(postgres) as (role, url):
        for _ in range(2):
            with pytest.raises(RunError, match="in_place: true") as raised:
                draft_of(url(postgres), tmp_path)
            postgres.execute(raised.value.hint.removeprefix("Run: ").split(",")[0].split("\n")[0])
        draft = draft_of(url(postgres), tmp_path)
        for sql, cause in (
            ("insert into audit.log values (1)", f"alter schema audit owner to {role}"),
            ("do $$ begin commit; end $$", "cannot commit"),
        ):
            with pytest.raises(Exception, match=f"(?s){cause}.*in_place: true"):
                send(url(postgres), ["commit", sql], draft)
        assert postgres.execute("table audit.log") == []


def test_another_roles_tables_take_a_hooks_rows_and_keep_their_own_rules(postgres, tmp_path):
    grants = ["grant create on database {database} to {role}", "create schema marts"]
    with ordinary_role(postgres, grants=[*grants, "alter schema marts owner to {role}"]) as found:
        role, url = found[0], found[1](postgres)
        postgres.execute(
            "create table marts.theirs (id serial primary key, n int); create table secret (n int);"
            "insert into secret values (4); create view marts.told as table secret;"
            "create function up() returns trigger language plpgsql as"
            " 'begin new.n = new.n + (select n + 6 from shown); return new; end';"
            "create view shown as table secret; grant select on shown to public;"
            "create table changes (tag text); create function log() returns event_trigger"
            " security definer language plpgsql as 'begin insert into public.changes select tg_tag;"
            " end'; create event trigger log on ddl_command_end execute function log();"
            "create trigger up before insert on marts.theirs for each row execute function up();"
            f"grant select, insert on marts.theirs, marts.told to {role};"
            f"grant usage on marts.theirs_id_seq to {role}; set role {role};"
            "create table marts.log (id int primary key, n int);"
            "insert into marts.log values (1, 1); reset role; create table notes as select 1 as id;"
            "alter table notes add foreign key (id) references marts.log on delete cascade"
        )

        def publish(sql):
            send(url, [sql, "commit"], draft := draft_of(url, tmp_path))
            draft.publish()

        publish("insert into marts.theirs (n) table marts.told; update marts.log set n = 5")
        with pytest.raises(RunError, match=r"would delete or alter rows of public\.notes"):
            publish("delete from marts.log")
        found = postgres.execute("select * from marts.theirs, marts.log, notes")
        assert found == [(1, 14, 1, 5, 1)]


def test_two_drafts_keep_apart_and_one_publishes_a_part_through_a_pooler(pgbouncer, tmp_path):
    url, table = pgbouncer.url, "drop table marts.model; create table marts.model as select {} as n"
    pgbouncer.execute(
        "create schema marts; grant usage on schema marts to public;"
        "alter default privileges in schema marts grant select on tables to public;"
        "create table marts.model as select 1 as n; create table marts.log as select 1 as n"
    )
    send(url, [table.format(2), "commit"], preview := draft_of(url, tmp_path, name="preview"))
    failures = "create schema audit; create view audit.failures as table marts.model"
    logging = "insert into marts.log table marts.model; create table audit.made (id serial)"
    send(url, [table.format(3), failures, logging, "commit"], failed := draft_of(url, tmp_path))
    readable = pgbouncer.execute(
        "select schemaname, tablename from pg_tables where schemaname !~ '^(pg_|information)'"
        " and has_schema_privilege('pg_monitor', schemaname, 'usage') and has_table_privilege("
        " 'pg_monitor', format('%I.%I', schemaname, tablename), 'select') order by 2"
    )
    assert readable == [("marts", "log"), ("marts", "model")]

    part = [Relation("audit", "failures"), Relation("audit", "made"), Relation("marts", "log")]
    failed.publish_part([*part, Relation("marts", "absent")], {part[0]})
    everything = "select * from marts.model, audit.failures, marts.log order by 3"
    assert pgbouncer.execute(everything) == [(1, 3, 1), (1, 3, 3)]
    assert pgbouncer.execute("insert into audit.made default values returning id") == [(1,)]
    for draft, n in ((preview, 2), (failed, 3)):
        with draft.drafted() as readers:
            found = readers("marts").query("select model.n from model, marts.log").read_all()
            assert found[0].to_pylist() == [n, n]
    preview.publish()
    assert pgbouncer.execute(everything) == [(2, 3, 1), (2, 3, 3)]
    assert pgbouncer.leftovers() == []


def test_a_draft_of_the_last_release_is_cleared_away(postgres, tmp_path):
    shop = Marts(tmp_path, {"type": "postgres", "credentials": postgres.url})
    draft = backend(shop.api().context, "lake").draft("preview")
    postgres.execute(
        f"""create schema {draft.home}; comment on schema {draft.home} is '{{"token": "t"}}';
        create schema {draft.home}_0a; create table {draft.home}_0a.orders ()"""
    )
    assert draft.token() is None
    assert postgres.execute("select from pg_namespace where nspname ~ '_project'") == []


def test_a_rebuild_keeps_grants_policies_and_views_and_widens_under_them(tmp_path):
    owner, reader = unique_name(), unique_name()
    late = {"name": "t", "profile": "t"}
    late["on-run-end"] = [
        f"grant select on all tables in schema {{{{ target.schema }}}} to {reader}"
    ]
    files = FILES | {
        "dbt_project.yml": json.dumps(late),
        "tests/early.sql": "select * from {{ ref('stg') }} where amount = 13",
    }
    with marts("postgres", tmp_path, files=files) as shop:
        admin = Database(shop.entry["credentials"])
        database = admin.url.rpartition("/")[2]
        admin.execute(f"create role {reader}; create role {owner} login password 'a-password'")
        try:
            admin.execute(f"grant create on database {database} to {owner}")
            url = f"postgresql://{owner}:a-password@{admin.url.partition('@')[2]}"
            manifest = (shop.root / "dlt.yml").read_text("utf-8")
            shop.write("dlt.yml", manifest.replace(admin.url, url))

            def as_reader(sql):
                return admin.execute(f"set role {reader}; {sql}")

            shop.orders(_1=2, _2=6).ok("run")
            admin.execute(
                f"grant usage on schema marts, marts_sums to {reader};"
                f"grant select on marts_sums.total to {reader};"
                "alter table marts_sums.total enable row level security;"
                "create policy small on marts_sums.total using (amount < 8.75);"
                "create view public.theirs as select id from marts.shown"
            )
            assert as_reader("select count(*) from marts.orders") == [(2,)]

            assert shop.orders(_3=13).cli("run").exit_code == 1
            assert shop.state() == (8, 8, 1, 2, 2)
            shop.execute("delete from raw.orders where id = 3")
            shop.orders(_2=6.5).ok("run", "shop")
            assert shop.execute("select max(amount) from marts.stg") == [(6.5,)]

            blocked = shop.cli("run", "t")
            assert "public.theirs" in blocked.stderr and shop.state() == (8, 8, 1, 2, 2)
            admin.execute(f"alter view public.theirs owner to {owner}")
            admin.execute(f"grant create on schema public to {owner}")
            admin.execute(f"grant select on public.theirs to {reader}")
            shop.ok("run", "t")
            assert as_reader("select amount from marts_sums.total") == [(8.5,)]
            assert as_reader("select count(*) from public.theirs") == [(2,)]

            admin.execute("create view public.board as select * from marts.orders")
            shop.orders(_2=7).ok("run")
            assert as_reader("select amount from marts_sums.total") == []
            assert admin.execute("select sum(amount) from public.board") == [(9,)]
            drafts = "select nspname from pg_namespace where nspname ~ '^_project_draft'"
            assert admin.execute(drafts) == []
        finally:
            admin.execute(f"drop owned by {owner}, {reader} cascade; drop role {owner}, {reader}")


def test_dbt_builds_in_public_beside_its_sources_and_an_extension(tmp_path):
    stored = "{{ config(materialized='materialized_view', indexes=[{'columns': ['n']}]) }}"
    files = {
        "dbt_project.yml": "{name: t, profile: t}",
        "models/properties.yml": """
            sources: [{name: raw, schema: public, tables: [{name: orders}]}]
            models:
              - name: keys
                config: {materialized: table, contract: {enforced: true}}
                columns: [{name: id, data_type: bigint, constraints: [{type: primary_key}]}]
              - name: names
                config: {materialized: table, contract: {enforced: true}}
                columns:
                  - {name: name, data_type: text, data_tests: [not_null]}
                  - name: id
                    data_type: bigint
                    constraints: [{type: foreign_key, to: ref('keys'), to_columns: [id]}]
        """,
        "models/keys.sql": "select id from {{ source('raw', 'orders') }}",
        "models/names.sql": "select public.unaccent('é') as name, id from {{ ref('keys') }}",
        "models/loaded.sql": stored + "select sum(amount) as n from {{ source('raw', 'orders') }}",
        "models/counted.sql": stored + "select count(*) as n from {{ ref('names') }}",
    }
    sections = {
        "pipelines": {"shop": {"source": "shop", "destination": "lake", "dataset_name": "public"}},
        "transformations": {"t": {"output": "public", "after": ["shop"]}},
    }
    with marts("postgres", tmp_path, files=files, **sections) as shop:
        found = "select min(name), loaded.n, counted.n from names, loaded, counted group by 2, 3"
        shop.execute("create extension unaccent")
        shop.orders(_1=2).ok("run")
        shop.edit("counted", stored + "select count(*) * 10 as n from {{ ref('names') }}")
        shop.orders(_2=3).ok("run")
        assert shop.execute(found) == [("e", 5, 20)]
        shop.edit("names", "select unaccent('à') as name, id from {{ ref('keys') }} limit 1")
        shop.ok("preview")
        assert shop.execute(found) == [("e", 5, 20)]
        shop.ok("publish")
        assert shop.execute(found) == [("a", 5, 10)]
        with pytest.raises(Exception, match="foreign key"):
            shop.execute("insert into names values ('x', 3)")
