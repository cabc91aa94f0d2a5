"""`changes: log`, on a PostgreSQL whose wal_level is `logical`."""

from struct import pack

import pytest
from support.databases import Shop, needs_the_log
from support.servers import unique_name

from project.errors import RunError
from project.extract.sql_database.log import pgoutput
from project.extract.sql_database.log.slot import Slot
from project.load.packages import Packages

LIVE = "select id, v from {} where _deleted_at is null order by id"
SLOTS = "from pg_replication_slots where database = current_database()"


@pytest.fixture(params=["postgres", "postgres18"])
def shop(request):
    made = Shop(request.param, request)
    needs_the_log(made.server)
    made.execute(
        "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')"
    )
    return made


def position(shop):
    return shop.execute(f"select confirmed_flush_lsn - '0/0' {SLOTS}")[0][0]


@pytest.mark.slow
def test_every_kind_of_change_follows_the_snapshot(shop):
    shop.execute("""
        create table "Odd %" (k text, at timestamptz, raw bytea, large text, n int,
            twice int generated always as (n * 2) stored, primary key (at, k, raw));
        alter table "Odd %" alter large set storage external;
        insert into "Odd %" select k, '2024-01-01 10:00+02', '\\x00ff', repeat('x', 9000), 1
            from unnest(array['a"\\,é', 'NULL', 'b']) k;
        create table emptied as select * from t; alter table emptied add primary key (id);
        create table parts (id int primary key, v text) partition by range (id);
        create table low partition of parts for values from (0) to (10);
        create table high partition of parts for values from (10) to (20);
        insert into parts values (1, 'a'), (11, 'b');
        create table keyless (n int); insert into keyless values (1);
        create table prices (until date primary key, n int); insert into prices values ('infinity');
        create table paths (steps int[] primary key); insert into paths values ('{1}');
        create type spot as (x int, y text); create table spots (at spot primary key);
        insert into spots values ((1, 'a b')), ((2, null))
    """)
    tables = "table_names: [t, Odd %, emptied, parts, low, keyless, prices, paths, spots]"
    tables += ", tables: {Odd %: {table_name: odd}}"
    project = shop.declare(f"changes: log, {tables}")
    assert "ALTER TABLE keyless ADD PRIMARY KEY" in "".join(shop.load().notes)
    start = position(shop)

    shop.execute("""
        insert into t values (3, 'c'), (4, 'gone'); update t set id = 5 where id = 1;
        delete from t where id = 4; update keyless set n = 2; truncate emptied;
        update "Odd %" set n = 2 where k like 'a%'; delete from "Odd %" where k = 'NULL';
        update parts set id = 12 where id = 1; update prices set n = 1;
        update paths set steps = '{1,2}'; update spots set at.x = 3 where (at).x = 2
    """)
    counts = shop.load().tables
    assert {name: (table.read, table.deleted) for name, table in counts.items()} == {
        **{"t": (2, 1), "odd": (1, 1), "emptied": (0, 2), "parts": (1, 1), "keyless": (1, 0)},
        **{"low": (0, 1), "prices": (1, 0), "paths": (1, 1), "spots": (1, 1)},
    }
    assert shop.rows(LIVE.format("t")) == [(2, "b"), (3, "c"), (5, "a")]
    odd = "select k, length(large), twice from odd where _deleted_at is null order by k"
    assert shop.rows(odd) == [('a"\\,é', 9000, 4), ("b", 9000, 2)]
    assert position(shop) > start

    # None of these is in the log.
    shop.execute("""
        alter table parts detach partition high; insert into parts values (2, 'c');
        alter table t add n int default 7; alter table "Odd %" alter large type text using 'y'
    """)
    [(name,)] = shop.execute("select pubname from pg_publication")
    shop.execute(f"alter publication {name} drop table prices; update prices set n = 2")
    shop.execute(f"alter publication {name} add table prices")
    shop.load(resources=["t"])  # The others' snapshots are still due after it.
    shop.load()
    assert shop.rows(LIVE.format("parts")) == [(2, "c")]
    assert shop.differences() == {}

    [slot] = [check for check in project.ok("status", "--json").json if check["kind"] == "slot"]
    assert "holds back" in slot["detail"]
    shop.declare().ok("pipeline", "load", "drop", "--yes")
    assert shop.execute(f"select pubname from pg_publication union select slot_name {SLOTS}") == []


@pytest.mark.slow
def test_a_transaction_that_spans_a_run_and_a_failed_commit_lose_nothing(shop, monkeypatch):
    shop.declare("changes: log").ok("run")
    with shop.connect() as slow:
        slow.cursor().execute("begin; update t set v = 'slow' where id = 1")
        shop.execute("insert into t values (3, 'c')")
        flush = Slot.flush
        with monkeypatch.context() as patch:
            # It commits after the snapshot was taken, and before the log is read.
            patch.setattr(Slot, "flush", lambda s: slow.cursor().execute("commit") or flush(s))
            shop.load()
    assert shop.rows(LIVE.format("t")) == [(1, "a"), (2, "b"), (3, "c")]

    shop.execute("set synchronous_commit = off; delete from t where id = 2")
    start = position(shop)
    with monkeypatch.context() as patch, pytest.raises(RunError):
        patch.setattr(Packages, "load", lambda _: 1 / 0)
        shop.load()
    assert position(shop) == start
    shop.project.ok("pipeline", "load", "drop-pending-packages", "--yes")
    assert shop.load().tables["t"].read == 1
    assert shop.rows(LIVE.format("t")) == [(1, "slow"), (3, "c")]


@pytest.mark.slow
def test_a_table_is_not_followed_while_an_earlier_transaction_writes_to_it(shop):
    shop.execute("create table later (id int primary key, v text)")
    # The first waits for its new slot, and the second for its place in the publication.
    for table, names in [("t", "t"), ("later", "[t, later]")]:
        shop.declare(f"changes: log, table_names: {names}", more="project: {lock_timeout: 1}")
        with shop.connect() as slow:
            slow.cursor().execute(f"begin; insert into {table} values (9, 'slow')")
            assert "a transaction has been writing" in shop.stops()
            slow.cursor().execute("commit")
        shop.load()
        assert (9, "slow") in shop.rows(LIVE.format(table))


@pytest.mark.slow
def test_a_restore_or_a_lost_slot_takes_a_new_snapshot(shop):
    shop.destination = "ducklake"
    project = shop.declare("changes: log")
    shop.load()
    lake = project.api().dataset("raw").lake
    first = lake.snapshots()[-1]["snapshot"]
    shop.execute("delete from t where id = 1")
    start = position(shop)
    project.ok("run", "--atomic")
    assert position(shop) == start  # It moves only to what is known to be published.
    shop.load()
    lake.restore(first)
    assert "takes a new snapshot" in "".join(shop.load().notes)
    assert shop.rows(LIVE.format("t")) == [(2, "b")]

    shop.execute(f"select pg_drop_replication_slot(slot_name) {SLOTS}")
    shop.execute("update t set id = 3")
    assert "its slot was gone" in "".join(shop.load().notes)
    assert shop.rows(LIVE.format("t")) == [(3, "b")]

    [(name,)] = shop.execute("select pubname from pg_publication")
    shop.execute(f"drop publication {name}")
    shop.execute("update t set v = 'c'")
    shop.execute(f"create publication {name} for table t")
    if shop.kind == "postgres":  # Version 18 passes over that stretch of the log.
        assert "its publication was missing" in shop.stops()
    shop.load()
    assert shop.rows(LIVE.format("t")) == [(3, "c")]

    alter = f"alter publication {name}"
    shop.execute(f"{alter} set (publish = 'insert'); {alter} set table t (id) where (id > 9)")
    mends = shop.stops().partition("administrator run:")[2].splitlines()
    shop.execute("".join(line for line in mends if "ALTER PUBLICATION" in line))
    shop.load()
    shop.execute(f"{alter} set (publish = 'insert'); update t set v = 'd'")
    shop.execute(f"{alter} set (publish = 'insert, update, delete, truncate')")
    shop.load()
    assert shop.rows(LIVE.format("t")) == [(3, "d")]

    shop.execute("alter table t drop constraint t_pkey")
    shop.load(full_refresh=True)
    shop.execute("update t set id = 4")  # Refused while it is published.

    shop.declare()
    shop.load(full_refresh=True)
    assert shop.execute(f"select {SLOTS}") == []


@pytest.mark.slow
def test_what_the_server_lacks_comes_with_its_statement(shop):
    role, admin = unique_name(), shop.server
    admin.execute(f"""
        create table late (id int primary key deferrable); insert into late values (1);
        create role {role} login password 'pw-of-a-test'; grant select on t, late to {role}
    """)
    shop.url = f"postgresql://{role}:pw-of-a-test@{shop.url.partition('@')[2]}"
    project, statements = shop.declare("changes: log"), []
    try:
        while (result := project.cli("run")).exit_code and len(statements) < 5:
            statements.append(
                result.stderr.partition("administrator run:")[2].split("\n")[1].strip()
            )
            admin.execute(statements[-1])
            is_read_only = len(statements) > 1  # Refused in one way, and then in the other.
            admin.execute(f"alter role {role} set default_transaction_read_only = {is_read_only}")
            admin.execute("update late set id = id + 1")  # Never refused for a publication's sake.
        assert [" ".join(statement.split()[:2]) for statement in statements] == [
            *("ALTER ROLE", "CREATE PUBLICATION", "ALTER TABLE", "ALTER PUBLICATION")
        ]
        admin.execute("update late set id = 9")
        shop.load()
        assert shop.rows("select id from late where _deleted_at is null") == [(9,)]
    finally:
        admin.execute(f"drop owned by {role}; drop role {role}")


@pytest.mark.slow
def test_a_server_without_logical_decoding_gets_the_statement(request):
    shop = Shop("postgres", request)
    shop.execute("create table t (id int primary key)")
    if shop.execute("show wal_level") == [("logical",)]:
        # The setting needs a restart, so this database's own function answers for it.
        shop.execute(f"""
            create function public.current_setting(text) returns text language sql as $$
                select case $1 when 'wal_level' then 'replica'
                else pg_catalog.current_setting($1) end
            $$;
            alter database {shop.url.rpartition("/")[2]} set search_path = public, pg_catalog
        """)
    shop.declare("changes: log")
    assert "ALTER SYSTEM SET wal_level = logical;" in shop.stops()
    assert shop.execute("select from pg_publication") == []


def test_only_postgres_has_a_log(request):
    shop = Shop("sqlite", request)
    shop.execute("create table t (id int)")
    shop.declare("changes: log")
    assert "only for PostgreSQL" in shop.stops()


def test_keys_are_found_across_the_wrap_of_transaction_ids():
    def row(mark, *values):
        parts = (v if v in (b"u", b"n") else b"t" + pack(">I", len(v)) + v for v in values)
        return mark + pack(">H", len(values)) + b"".join(parts)

    def begin(position, transaction):
        return b"B" + pack(">QQI", position, 0, transaction)

    table = pack(">I", 7)
    columns = b"".join(b"\0" + name + b"\0" + bytes(8) for name in (b"v", b"id"))
    messages = [
        *(begin(5, 2**32 - 3), b"R" + table + b"s\0t\0d" + pack(">H", 2) + columns),
        b"I" + table + row(b"N", b"", b"before"),
        *(begin(10, 2**32 - 2), b"U" + table + row(b"K", b"n", b"large") + row(b"N", b"x", b"u")),
        *(begin(20, 2**32 - 1), b"D" + table + row(b"K", b"n", b"running")),
        *(begin(30, 3), b"U" + table + row(b"K", b"n", b"old") + row(b"N", b"u", b"new")),
        *(begin(40, 5), b"T" + pack(">IB", 1, 0) + table),
    ]
    changes = pgoutput.Changes(["id"], since=10)
    snapshot = pgoutput.Snapshot.of(f"{2**32 - 1}:{2**32 + 5}:{2**32 - 1}")
    assert pgoutput.collect(messages, {7: [changes]}, snapshot) == 20
    assert (changes.keys, changes.is_truncated) == ({(b"large",), (b"old",), (b"new",)}, False)
