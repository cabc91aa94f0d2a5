"""Reading a server leaves it as it was, and a server that fails ends the run in good order.

SOURCE_SEEDS=5 tries more generated tables.
"""

import os
import re
import time
from dataclasses import dataclass
from itertools import product
from random import Random

import pytest
from support.api import serve
from support.databases import MYSQL, POSTGRES, Shop, needs_the_log, only

from project.extract.sql_database.reading.table import SourceTable

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("SOURCE_SEEDS", "1")))
LOG, CURSOR = "changes: log", "incremental: u"
KEYS = {
    "plain": ", primary key (id)",
    "generated": ", primary key (id, twice)",
    "deferred": ", primary key (id) deferrable",
    "none": "",
}
IDENTITIES = ("default", "full", "nothing", "index")
LAYOUTS = ("alone", "partitioned", "inherited")


@pytest.fixture
def shop(request):
    made = Shop(request.param, request)
    if made.kind in POSTGRES:
        needs_the_log(made.server)
    return made


@dataclass
class Table:
    name: str
    key: str
    identity: str
    generated: str
    layout: str

    @property
    def parts(self):
        """Those that hold rows."""
        child = f"{self.name}_child"
        return {"alone": [self.name], "partitioned": [child]}.get(self.layout, [self.name, child])

    def create(self):
        columns = "id int not null, u int not null"
        columns += ", twice int generated always as (id * 2) stored" * (self.key == "generated")
        if self.generated:
            columns += f", more int generated always as (u + 1) {self.generated}"
        yield f"create table {self.name} ({columns}{KEYS[self.key]})" + (
            " partition by range (id)" if self.layout == "partitioned" else ""
        )
        if self.layout == "partitioned":
            bounds = "for values from (0) to (900)"
            yield f"create table {self.name}_child partition of {self.name} {bounds}"
        if self.layout == "inherited":
            yield f"create table {self.name}_child ({KEYS[self.key][2:]}) inherits ({self.name})"
        for part in self.parts:
            yield f"create unique index {part}_id on {part} (id)"
            named = f"using index {part}_id" if self.identity == "index" else self.identity
            yield f"alter table {part} replica identity {named}"

    def write(self, round_):
        """Inserts, updates and deletes, in each part. Ids and cursor values only grow."""
        for at, part in enumerate(self.parts):
            first = round_ * 20 + at * 10
            rows = ", ".join(f"({first + n}, {round_})" for n in range(3))
            yield f"insert into {part} (id, u) values {rows}"
            yield f"update {part} set id = id + 5, u = {round_} where id = {first - 20}"
            yield f"delete from {part} where id = {first - 19}"


def generated_tables(chance, kind):
    """Each pair of a key and an identity with each kind of column, and a layout by chance."""
    columns = ["", "stored", *["virtual"] * (kind != "postgres")]
    for number, (key, identity) in enumerate(product(KEYS, IDENTITIES)):
        for generated in columns if identity == "full" else [chance.choice(columns)]:
            yield Table(f"t{number}{generated}", key, identity, generated, chance.choice(LAYOUTS))


def run_as_advised(shop):
    """Runs what a stop tells the administrator to. Returns whether there was any."""
    result = shop.project.cli("run")
    advice = re.findall(r"^\s+(ALTER .*;)$", result.stderr, re.M) if result.exit_code else []
    assert advice or not result.exit_code, result.output
    for statement in advice:
        shop.execute(statement)
    return bool(advice)


def assert_equal(shop, tables):
    marks = "select table_name from information_schema.columns where column_name = '_deleted_at'"
    marking = {name for (name,) in shop.rows(marks)}
    select = {t.name: f"select '{t.name}', id, u from {t.name}" for t in tables}
    live = [sql + " where _deleted_at is null" * (name in marking) for name, sql in select.items()]
    assert sorted(shop.rows(" union all ".join(live))) == sorted(
        shop.execute(" union all ".join(select.values()))
    )


@pytest.mark.parametrize("seed", SEEDS)
@only("postgres", "pgbouncer")
def test_the_application_can_write_after_every_run_and_the_tables_are_equal(shop, seed):
    chance = Random(seed)
    tables = list(generated_tables(chance, shop.kind))
    shop.execute(";".join(statement for table in tables for statement in table.create()))
    shop.declare(f"{LOG}, table_names: [{', '.join(table.name for table in tables)}]")

    def write(round_):
        shop.execute(";".join(statement for table in tables for statement in table.write(round_)))
        assert shop.kind != "pgbouncer" or shop.server.leftovers() == []

    write(0)
    for round_ in range(1, 4):
        if round_ == 3:
            shop.execute(";".join(later_change(table, chance, shop.kind) for table in tables))
        if run_as_advised(shop):
            write(round_ + 10)
            assert not run_as_advised(shop)
        assert_equal(shop, tables)
        write(round_)
    assert not run_as_advised(shop)
    assert_equal(shop, tables)
    assert shop.execute("select count(*) > 9 from pg_publication_rel") == [(True,)]

    keyed = [table.name for table in tables if table.key != "none"]
    shop.execute(";".join(f"alter table {name} drop constraint {name}_pkey" for name in keyed))
    assert "--full-refresh" in shop.stops()  # Replacing them would lose their deleted rows.
    write(4)
    shop.load(full_refresh=True)
    assert_equal(shop, tables)
    write(5)


def later_change(table, chance, kind):
    """What an application does to a table that is followed already."""
    name, added = table.name, "add later int generated always as (u * 3)"
    changes = [f"alter table {name} {added} stored"]
    changes += [f"alter table {name} {added} virtual"] * (kind != "postgres")
    changes += [f"alter table {table.parts[0]} replica identity {to}" for to in ("full", "nothing")]
    if table.layout == "partitioned":
        changes += 3 * [
            f"""create table {name}_new (like {name} including generated);
            insert into {name}_new (id, u) values (901, 0);
            alter table {name} attach partition {name}_new for values from (900) to (999)"""
        ]
    return chance.choice(changes)


@only("postgres18")
@pytest.mark.parametrize("settings", ["", "table_names: [t, gone]"])
def test_a_table_that_has_lost_its_key_leaves_the_publication_even_if_the_run_stops(shop, settings):
    shop.execute("create table t (id int primary key); insert into t values (1), (2)")
    shop.execute("create table gone (id int primary key)")
    shop.declare(f"{LOG}, {settings}").ok("run")
    shop.execute("alter table t drop constraint t_pkey; drop table gone")
    result = shop.project.cli("run")
    assert result.exit_code or not settings
    shop.execute("update t set id = id + 10; delete from t where id = 11")


@only("postgres18")
def test_a_publication_without_generated_columns_gets_them_and_its_tables_carry_on(
    shop, monkeypatch
):
    shop.execute("""
        create table t (id int primary key, u int); alter table t replica identity full;
        insert into t values (1, 1), (2, 2)
    """)
    shop.declare(LOG)
    with monkeypatch.context() as patch:
        none = "publish_generated_columns = none"
        patch.setattr("project.extract.sql_database.log.publication.WITH_GENERATED", none)
        shop.load()
    shop.execute("update t set u = 3 where id = 1")
    assert shop.run("select u from t order by id") == ([(3,), (2,)], 1)
    shop.execute("alter table t add n int generated always as (u) stored; update t set u = 4")


@only("postgres18")
@pytest.mark.parametrize("settings", [LOG, CURSOR])
def test_rows_of_a_table_and_its_heir_never_replace_each_other(shop, settings):
    shop.execute("""
        create table pay (id int primary key, u int);
        create table "Heir" (primary key (id)) inherits (pay);
        insert into pay values (1, 1); insert into "Heir" values (2, 2)
    """)
    shop.declare(settings).ok("run")
    shop.execute('insert into "Heir" values (1, 3)')
    assert "pay" in shop.differences()
    advice = re.search(r"set: (tables: .*)", shop.stops())[1]
    shop.declare(f"{settings}, {advice}").ok("run")
    assert shop.rows("select id, u from pay where _deleted_at is null") == [(1, 1)]
    assert shop.rows("select id, u from heir order by id") == [(1, 3), (2, 2)]


@only("sqlite")
def test_verify_misses_the_rows_that_a_declared_key_has_merged(shop):
    shop.execute("create table t (id int, u int); insert into t values (1, 1), (1, 2), (2, 2)")
    shop.execute("create table latest as select * from t")
    latest = "tables: {latest: {columns: {u: {dedup_sort: desc}}}}"
    shop.declare(f"primary_key: id, write_disposition: merge, {latest}").ok("run")
    verdicts = shop.project.api().loads("load").verify()
    assert {v.table: (v.source_rows, v.stored_rows, v.differs) for v in verdicts} == {
        "t": (3, 2, True),
        "latest": (2, 2, False),
    }


@only("pgbouncer")
@pytest.mark.parametrize("settings", [CURSOR, f"{LOG}, backend: sqlalchemy"])
def test_no_setting_stays_in_a_poolers_sessions(shop, settings, monkeypatch):
    shop.execute("create table t (id int primary key, u int); insert into t values (1, 1)")
    project = shop.declare(f"{settings}, tables: {{q: {{query: select * from t}}}}")
    for command in ("run", "run", "pipeline load verify", "status", "pipeline load drop --yes"):
        project.ok(*command.split())
        assert shop.server.leftovers() == []


@only("postgres18")
@pytest.mark.parametrize("settings", [LOG, f"{LOG}, backend: sqlalchemy"])
def test_a_roles_timeouts_do_not_hold_the_log_back(shop, settings, monkeypatch):
    shop.execute("""
        create table t (id int primary key); insert into t values (1);
        create table busy (id int)
    """)
    shop.declare(f"{settings}, table_names: t").ok("run")
    shop.execute("insert into busy select generate_series(1, 800000); insert into t values (2)")
    alter = f"alter database {shop.url.rpartition('/')[2]} set"
    shop.execute(f"""
        {alter} statement_timeout = '250ms'; {alter} transaction_timeout = '2s';
        {alter} idle_in_transaction_session_timeout = '1s'
    """)
    pages = SourceTable.pages
    monkeypatch.setattr(SourceTable, "pages", lambda *a: time.sleep(1.1) or pages(*a))
    assert shop.run("select id from t order by id")[0] == [(1,), (2,)]
    held = "select pg_current_wal_lsn() - confirmed_flush_lsn from pg_replication_slots"
    assert shop.execute(f"{held} where database = current_database()")[0][0] < 800000 * 50


@pytest.mark.parametrize(
    ("shop", "settings", "rows"),
    [
        *[(kind, "", 1) for kind in ("postgres18", "mysql")],
        *[(kind, "backend: sqlalchemy", 20_000) for kind in ("postgres18", "mysql")],
        ("pgbouncer", LOG, 1),
    ],
    indirect=["shop"],
)
def test_a_lost_connection_fails_the_run_and_calls_the_webhook(shop, settings, rows):
    """A model ends it at the first row: in a large table's scan, or after a small one's."""
    digits = " union all ".join(f"select {n} as n" for n in range(150))
    shop.execute(f"""
        create table a (id int primary key, filler text); create table b (id int primary key);
        insert into a select x.n * 150 + y.n, repeat('x', 1500) from ({digits}) x, ({digits}) y
        limit {rows}; insert into b values (1)
    """)
    shop.project.write(
        "sources/models.py",
        """
        import os, urllib.request
        import pydantic

        class Row(pydantic.BaseModel):
            id: int

            def model_post_init(self, _):
                if address := os.environ.pop("CUT", None):
                    urllib.request.urlopen(address).read()
        """,
    )
    with serve() as api:
        api.routes.update(cut=lambda _: end_connections(shop), hook={})
        tables = "tables: {a: {validate: models.Row}, b: {validate: models.Row}}"
        hook = f"project: {{on_failure: '{api.url}/hook'}}"
        project = shop.declare(f"chunk_size: 100, {tables}, {settings}", more=hook)
        with project.fork("run", env={"CUT": f"{api.url}/cut"}) as process:
            said = process.communicate()[1]
        paths = [request.path for request in api.requests]
    assert "Traceback" not in said
    assert (process.returncode, paths) == (1, ["cut", "hook"]), said
    assert re.search("source 'it' cannot be read: table .*(connection|gone away|eof)", said, re.I)


@only("postgres18")
@pytest.mark.parametrize(
    ("event", "said"),
    [
        ("pg_terminate_backend(pg_backend_pid())", "terminating connection"),
        ("pg_sleep(60)", "statement timeout"),
    ],
)
def test_a_scan_that_the_server_ends_loads_nothing(shop, event, said):
    shop.execute(f"""
        create view v as select n, case when n = 9000 then {event}::text end as event
        from generate_series(1, 10000) n;
        alter database {shop.url.rpartition("/")[2]} set statement_timeout = '2s'
    """)
    with shop.declare("table_names: v, chunk_size: 2048").fork("run") as process:
        output = process.communicate()[1]
    assert (process.returncode, said in output) == (1, True), output
    assert shop.project.cli("dataset", "raw", "head", "v").exit_code


def end_connections(shop):
    """Those to the test's own database."""
    if shop.kind in MYSQL:
        others = "from information_schema.processlist where db = database()"
        found = shop.execute(f"select id {others} and id <> connection_id()")
        return shop.execute(";".join(f"kill {number}" for (number,) in found))
    return shop.execute("""
        select pg_terminate_backend(pid, 5000) from pg_stat_activity
        where datname = current_database() and pid <> pg_backend_pid() and state <> 'idle'
    """)
