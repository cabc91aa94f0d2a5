"""What publishing keeps, and what a reader or a kill finds while it goes on."""

import errno
import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest.mock import Mock

import duckdb
import pyarrow as pa
import pytest
from support import forks
from support.killed_publishing import kill_in_turn
from support.marts import MODELS, STATE, TABLE, marts
from support.servers import Database

from project.backends import backend
from project.backends.draft import Relation

pytestmark = pytest.mark.slow

DOUBLED = MODELS["orders"].replace("select *", "select id, amount * 2 as amount")


@contextmanager
def reading_throughout(shop):
    """Yields the states that a reader sees, who stays connected where a writer allows it."""
    seen, done = set(), threading.Event()

    def read(ask):
        while not done.wait(0.2):
            try:
                seen.add(ask(STATE)[0])
            except Exception as error:
                seen.add(repr(error))

    with ExitStack() as stack:
        if shop.entry["type"] == "postgres":
            ask = Database(shop.entry["credentials"]).execute
        else:
            lake = stack.enter_context(backend(shop.api().context, "lake").connect(read_only=True))

            def ask(sql):
                return lake.execute(sql).fetchall()

        (thread := threading.Thread(target=read, args=[ask])).start()
        try:
            yield seen
        finally:
            done.set()
            thread.join()
            seen.add(ask(STATE)[0])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the kills are made in forks")
@pytest.mark.parametrize(
    ("kind", "stride"), [("duckdb", 5), ("ducklake", 3), ("postgres", 8), ("ducklake-postgres", 9)]
)
def test_a_kill_or_a_reader_finds_the_old_marts_or_the_new(kind, stride, tmp_path):
    with marts(kind, tmp_path) as shop:
        shop.orders(_1=2, _2=3).ok("run")
        shop.edit("orders", DOUBLED)
        old, new = (5, 5, 1, 2, 2), (10, 10, 1, 2, 2)
        log = tmp_path / "states.jsonl"

        def preview_and_kill():
            shop.ok("preview")
            (killer := forks.start(kill_in_turn, shop.root, STATE, stride, log)).join()
            states = [tuple(json.loads(line)) for line in log.read_bytes().splitlines()]
            assert set(states[1:]) == {old, new} and states[-1] == new and killer.exitcode == 0

        if kind == "duckdb":  # Its file takes no reader beside a writer.
            preview_and_kill()
        else:
            with reading_throughout(shop) as seen:
                preview_and_kill()
            assert seen == {old, new}


def test_duckdb_keeps_what_others_made_and_publishes_what_hooks_write(tmp_path):
    project = """
        name: t
        profile: t
        on-run-start: ["create or replace macro twice(n) as n * 2", "create schema if not exists x"]
        on-run-end: ["insert into main.audit values (nextval('runs'))", "drop table if exists old"]
    """
    files = {
        "dbt_project.yml": project,
        "rate.csv": "rate\n3\n",
        "models/one.sql": TABLE + "select twice(1) as n",
        "models/rated.sql": "select n * rate as n from {{ ref('one') }}, 'rate.csv'",
        "models/log.sql": """{{ config(materialized='incremental') }}
            select n from {{ ref('one') }}""",
    }
    with marts("duckdb", tmp_path, files=files) as shop:
        shop.orders(_1=1).ok("run", "shop")
        shop.execute(
            "create table audit (run int primary key, next as (run + 1)); create sequence runs"
        )
        (file := Path(shop.entry["credentials"])).chmod(0o640)
        mode = file.stat().st_mode
        shop.ok("run", "t")
        assert file.stat().st_mode == mode and not Path(f"{file}.drafts").exists()
        shop.execute(
            "create view theirs as from marts.one; create index by_n on marts.log (n);"
            "create table old (n int); create table notes (n int); drop schema x"
        )
        shop.edit("one", TABLE + "select twice(2) as n")
        shop.ok("preview")
        assert shop.execute("select run, (from old) from audit") == [(1, None)]
        shop.execute("insert into notes values (9); create table later as select 8 as n")
        shop.ok("publish")
        assert shop.execute("from audit, notes, later") == [(1, 2, 9, 8), (2, 3, 9, 8)]
        assert shop.execute("select n, twice(n), nextval('runs') from theirs") == [(4, 8, 3)]
        assert shop.execute("select index_name from duckdb_indexes()") == [("by_n",)]
        assert shop.execute("use x; from duckdb_tables() where table_name = 'old'") == []
        assert shop.rows("marts", "from rated") == [(12,)]

        shop.edit("one", TABLE + "select 5 as n")
        shop.ok("preview")
        shop.execute("insert into audit values (100)")
        assert '"audit" was changed after the build began' in shop.cli("publish").stderr
        shop.execute("insert into marts.log values (7)")
        assert "the data has changed since the preview, in marts.log" in shop.cli("publish").stderr
        shop.edit("one", TABLE + "select 6 as n")
        assert "the code of transformation 't' has changed" in shop.cli("publish").stderr
        assert shop.execute("from marts.log") == [(2,), (4,), (7,)]


def test_duckdb_keeps_writers_out_of_a_build_and_takes_in_a_killed_writers_log(tmp_path):
    def another_program(code):
        opening = f"import duckdb, os; c = duckdb.connect({str(home.path)!r}); "
        return subprocess.run([sys.executable, "-c", opening + code], capture_output=True)

    with marts("duckdb", tmp_path) as shop:
        home = backend(shop.api().context, "lake")
        home.path.parent.mkdir(exist_ok=True)
        another_program("c.execute('create table logged as select 1 as n'); os._exit(0)")
        assert Path(f"{home.path}.wal").stat().st_size
        (draft := home.draft("build")).begin("token")
        with draft.published(), duckdb.connect(draft.file) as dbt:
            dbt.execute("create table built as from logged")
        assert another_program("c.execute('drop table logged')").returncode
        draft.publish()
        assert shop.execute("from logged, built") == [(1, 1)]


@pytest.mark.parametrize("way", ["swap", "link", "mounted", "moved", "part"])
def test_duckdb_publishes_every_kind_of_object_in_each_way(way, tmp_path, monkeypatch):
    before = """create schema s; create type s.mood as enum ('ok'); create sequence s.ids;
        create table s.log (id int default nextval('s.ids'), mood s.mood); create schema gone;
        create table s.parent (id int primary key); create table s."Was A Table" (n int);
        create table s.child (id int references s.parent (id)); create table gone.t (n int)"""
    built = """insert into s.log (mood) values ('ok'); comment on column s.log.id is 'noted';
        insert into s.parent values (1); insert into s.child values (1); drop schema gone cascade;
        drop table s."Was A Table"; create macro s.rows(n := 2) as table from range(n);
        create view s."was a table" as select count(*) as n from s.rows()"""
    with marts("duckdb", tmp_path) as shop:
        home = backend(shop.api().context, "lake")
        home.path.parent.mkdir(exist_ok=True)
        if way == "link":
            duckdb.connect(tmp_path / "db.duckdb").close()
            home.path.symlink_to(tmp_path / "db.duckdb")
        shop.execute(before)
        with closing(home.draft("preview")) as draft:
            draft.begin("token")
        with duckdb.connect(draft.file) as dbt:
            dbt.execute(built)
        if way == "moved":
            shop.execute("create table s.theirs (n int)")
        if way == "mounted":
            monkeypatch.setattr(Path, "replace", Mock(side_effect=OSError(errno.EBUSY, "busy")))
        draft.publish_part([Relation("s", "LOG")], set()) if way == "part" else draft.publish()
        assert shop.execute("insert into s.log (mood) values ('ok') returning id") == [(2,)]
        noted = "select table_name from duckdb_columns() where comment = 'noted'"
        assert shop.execute(noted) == [("log",)] and home.path.is_symlink() == (way == "link")
        rest = shop.execute(
            """select (from s.child), (from s."was a table"),
            count(*) filter (schema_name = 'gone'), count(*) filter (table_name = 'theirs')
            from duckdb_tables()"""
        )
        assert rest == [(None, None, 1, 0) if way == "part" else (1, 2, 0, way == "moved")]


@pytest.mark.parametrize("kind", ["duckdb", "ducklake", "delta"])
def test_dbt_finds_the_real_names_and_what_its_hooks_left(kind, tmp_path):
    clean_up = """{% if execute %}{% set known = graph.nodes.values()|map(attribute='alias')|list %}
        {% for (t,) in run_query("LISTING") if t not in known %}drop table marts.{{ t }};
        {% endfor %}{% endif %} select 1"""
    listing = "select table_name from information_schema.tables where table_schema = 'marts'"
    hooks = [
        "create schema if not exists audit",
        "create table if not exists audit.runs (n int)",
        "insert into audit.runs select count(*) + 1 from audit.runs",
        "drop table marts.scratch",
        clean_up.replace("LISTING", listing),
    ]
    files = {
        "dbt_project.yml": json.dumps({"name": "t", "profile": "t", "on-run-end": hooks}),
        "seeds/rates.csv": "rate\n3\n",
        "models/sources.yml": "sources: [{name: marts, tables: [{name: rates}]}]",
        "models/scratch.sql": TABLE + "select 1 as n",
        "models/obsolete.sql": TABLE + "select 1 as n",
        "models/early.sql": TABLE
        + """{% set rates = adapter.get_relation(target.database, 'marts', 'rates') %}
        select count(*) as n from {{ source('marts', 'rates') if rates else 'range(0)' }}""",
        "models/seen.sql": """{{ config(materialized='table', enabled=flags.WHICH == 'build') }}
        select sum(amount) as n, '{{ target.path | replace("'", "") }}' as path,
        (select count(*) from information_schema.tables where table_name = 'orders') as listed
        from raw.orders""",
    }
    with marts(kind, tmp_path, files=files) as shop:
        shop.orders(_1=11).ok("run")
        (shop.root / "transformations/t/models/obsolete.sql").unlink()
        shop.edit("scratch", TABLE + "select 2 as n")
        shop.edit("early", files["models/early.sql"] + " where true")
        shop.ok("preview")
        assert shop.select(
            "select o.n, r.n as run from obsolete o, audit.runs r", dataset="marts"
        ) == [(1, 1)]
        shop.ok("publish")
        tables, runs, early, [(n, path, listed)] = shop.select(
            listing, "from audit.runs", "from early", "from seen", dataset="marts"
        )
        assert tables == [("early",), ("rates",), ("seen",)]
        assert (runs, early, n, listed) == ([(1,), (2,)], [(1,)], 11, 1)
        assert kind != "duckdb" or path == shop.entry["credentials"].replace("'", "")


@pytest.mark.parametrize(
    ("kind", "flags"), [("duckdb", []), ("ducklake", []), ("ducklake", ["--atomic"]), ("delta", [])]
)
def test_a_failed_run_publishes_stored_failures_and_what_always_publish_selects(
    kind, flags, tmp_path
):
    negative = "select id, amount from {{ ref('orders') }} where amount < 0"
    hook = "insert into {{ ref('log') }} select {{ results | length }}"
    files = {
        "dbt_project.yml": json.dumps({"name": "t", "profile": "t", "on-run-end": [hook]}),
        "models/sources.yml": "sources: [{name: raw, tables: [{name: orders}]}]",
        "models/orders.sql": TABLE + "select id, amount from {{ source('raw', 'orders') }}",
        "models/apart.sql": "{{ config(materialized='table', schema='apart') }} select 1 as n",
        "models/watch/log.sql": "{{ config(materialized='incremental') }} select 0 as n limit 0",
        "models/watch/runs.sql": "select count(*) as n from {{ ref('log') }}",
        "tests/stored.sql": "{{ config(store_failures=true) }}" + negative,
        "tests/shown.sql": "{{ config(store_failures_as='view') }}" + negative,
    }
    entry = {"inputs": ["raw"], "output": "marts", "always_publish": "path:models/watch"}
    kept = """select stored.id, shown.id as viewed, n{}
        from marts_dbt_test__audit.stored, marts_dbt_test__audit.shown, marts.runs"""
    with marts(kind, tmp_path, files=files, transformations={"t": entry}) as shop:
        failed = shop.orders(_1=-1).cli("run", *flags, "--json")
        assert failed.json["steps"][1]["notes"] == []
        assert set(failed.json["steps"][1]["held_back"]) == {"orders", "apart"}
        assert shop.select(kept.format(""), dataset="marts") == [(1, 1, 1)]
        schemas = """select schema_name from information_schema.schemata
            where schema_name in ('marts_apart', 'marts_dbt_test__audit')"""
        assert shop.select(schemas, dataset="marts") == [("marts_dbt_test__audit",)]
        assert "-1" in shop.ok("transformation", "t", "query", "from orders").stdout

        shop.orders(_1=1).ok("run", *flags)
        assert shop.orders(_2=-1).cli("run", *flags).exit_code == 1
        assert shop.cli("preview").exit_code == (0 if flags else 1)
        assert shop.select(kept.format(", (select sum(id) from orders)"), dataset="marts") == [
            (2, 2, 3, 1)
        ]


@pytest.mark.parametrize("kind", ["duckdb", "ducklake", "delta"])
def test_in_place_holds_nothing_back(kind, tmp_path):
    entry = {"inputs": ["raw"], "output": "marts", "in_place": True}
    with marts(kind, tmp_path, transformations={"t": entry}) as shop:
        failed = shop.orders(_1=-1).cli("run")
        assert failed.exit_code == 1 and "held back" not in failed.stdout
        assert shop.select("from orders", dataset="marts") == [(1, -1)]
        assert "`in_place`" in shop.cli("preview").stderr


def test_a_wrong_always_publish_is_named_before_anything_is_built(tmp_path):
    entry = {"output": "marts", "inputs": ["raw"], "always_publish": "tga:monitoring"}
    with marts("duckdb", tmp_path, transformations={"t": entry}) as shop:
        error = shop.cli("run", "t").stderr
        assert "dlt.yml:" in error and "cannot use the selector 'tga:monitoring'" in error


def test_files_keep_another_programs_write_to_a_hooks_table(tmp_path):
    hooks = ["create table if not exists marts.log (n int)", "insert into marts.log values (1)"]
    files = {"dbt_project.yml": json.dumps({"name": "t", "profile": "t", "on-run-end": hooks})}
    with marts("delta", tmp_path, files=files | {"models/one.sql": "select 1 as n"}) as shop:
        from deltalake import write_deltalake

        shop.ok("run", "t")
        shop.edit("one", "select 2 as n")
        shop.ok("preview")
        row = pa.table({"n": pa.array([7], pa.int32())})
        write_deltalake(Path(shop.entry["bucket_url"], "marts/log"), row, mode="append")
        assert '"log" was changed after the build began' in shop.cli("publish").stderr
        assert shop.select("select log.n, one.n as one from log, one", dataset="marts") == [
            (1, 1),
            (7, 1),
        ]


@pytest.mark.parametrize("kind", ["ducklake", "ducklake-postgres", "ducklake-duckdb"])
def test_a_lake_keeps_another_programs_write_and_a_previews_files(kind, tmp_path):
    erasing = [
        "call ducklake_expire_snapshots('ducklake', older_than => now())",
        "call ducklake_cleanup_old_files('ducklake', cleanup_all => true)",
    ]
    files = {
        "dbt_project.yml": "{name: t, profile: t}",
        "models/one.sql": TABLE + "select sum(amount) as n from ducklake.raw.orders",
        "models/seen.sql": "select * from {{ ref('one') }}",
        "seeds/rates.csv": "rate\n1\n",
    }
    with marts(kind, tmp_path, files=files) as shop:
        shop.orders(_1=1).ok("run")
        shop.edit("one", TABLE + "select 2 as n")
        shop.write("transformations/t/seeds/rates.csv", "rate\n1.5\n")
        if kind != "ducklake-duckdb":
            hooks = {"name": "t", "profile": "t", "on-run-end": erasing}
            shop.write("transformations/t/dbt_project.yml", json.dumps(hooks))
        shop.ok("preview")
        shop.execute("create table theirs as select 7 as n")
        shop.ok("dataset", "raw", "maintain", "--older-than", "0s", "--yes")
        assert shop.execute("from marts.seen") == [(1,)]
        shop.ok("publish")
        assert shop.execute("from marts.seen, theirs, marts.rates") == [(2, 7, 1.5)]


def test_a_lake_that_moved_on_takes_new_schemas_and_refuses_a_new_macro(tmp_path):
    hooks = ["create schema if not exists spare", "create or replace macro fee() as 1"]
    settings = json.dumps({"name": "t", "profile": "t", "on-run-start": hooks})
    own = {"type": "duckdb", "settings": {"search_path": "raw,main"}}
    files = {
        "dbt_project.yml": settings,
        "profiles.yml": json.dumps({"t": {"outputs": {"dev": own}}}),
        "models/one.sql": TABLE + "select amount + fee() as n from orders",
    }
    with marts("ducklake", tmp_path, files=files) as shop:
        shop.orders(_1=1).ok("run")
        shop.execute("drop schema spare")
        shop.edit("one", files["models/one.sql"].replace("+", "+ 2 *"))
        shop.ok("preview")
        shop.execute("create table theirs (n int)")
        shop.ok("publish")
        assert shop.execute("use spare; from marts.one") == [(3,)]

        shop.write("transformations/t/dbt_project.yml", settings.replace("as 1", "as 2"))
        shop.ok("preview")
        shop.execute("insert into theirs values (1)")
        assert "was changed after the build began" in shop.cli("publish").stderr
        assert shop.execute("select n, raw.fee() from marts.one") == [(3, 1)]
