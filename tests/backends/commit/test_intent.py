"""A load that is no transaction can be undone from any point, on any machine."""

import json
import os
import shutil
import sqlite3
from contextlib import closing, contextmanager
from itertools import count
from unittest.mock import patch

import dlt
import pyarrow as pa
import pytest
import sqlalchemy as sa
from dlt.common.destination.exceptions import DestinationTerminalException
from dlt.pipeline.exceptions import PipelineStepFailed
from support import backends
from support.clients import open_store

from project.backends import context_of
from project.backends.commit.file_by_file import FileByFile
from project.backends.commit.journal import SqlJournal
from project.backends.commit.undo_log import UndoLog
from project.backends.sqlalchemy.client import Client, InsertJob
from project.backends.tables.client import WholeFiles
from project.backends.tables.journal import FileJournal
from project.load.packages import Packages
from project.load.pipeline import opened
from project.manifest import load_manifest

pytestmark = pytest.mark.slow

LAKES, DATABASES = ["filesystem", "delta", "iceberg"], ["sqlite", "mariadb"]
MERGE = {"write_disposition": "merge", "primary_key": "id"}
TABLES = {
    "events": {"write_disposition": "append", "incremental": {"cursor_path": "id"}},
    "users": MERGE,
    "plans": {"write_disposition": {"disposition": "merge", "strategy": "scd2"}},
    "rates": {"write_disposition": "replace"},
}
NAMES = [*TABLES, "events__tags", "users__tags", "users__tags__parts", "plans__tags"]


class Dead(DestinationTerminalException):
    pass


def row(number, value):
    return {"id": number, "v": value, "tags": [{"tag": f"{number}{value}"}]}


def offer(**values):
    """`_1="a"` is the row with id 1."""
    rows = [row(int(key[1:]), value) for key, value in values.items()]
    return {
        "events": rows,
        "plans": rows,
        "users": [{**r, "tags": [{**r["tags"][0], "parts": [r["v"]]}]} for r in rows],
        "rates": [{"id": r["id"], "v": r["v"]} for r in rows],
    }


def snapshot(store, names=NAMES):
    """Every stored value. A column that a load has added may stay, with nulls."""
    return {
        name: sorted(
            sorted((key, str(value)) for key, value in each.items() if value is not None)
            for each in store.read(name, own=True)
        )
        for name in names
    }


def values(store, table):
    return sorted((each["id"], each["v"]) for each in store.read(table))


def lose_machine(store):
    shutil.rmtree(store.root / "_data/dev/pipelines")


@contextmanager
def dying(kind, point):
    """The destination takes `point` writes and no more. Gives the list of those asked for."""
    writes = []

    def write(name):
        writes.append(name)
        if len(writes) > point:
            raise Dead(name)

    def statement(connection, cursor, sql, *_):
        if sql.split()[0].upper() in ("INSERT", "DELETE", "UPDATE", "CREATE", "DROP", "ALTER"):
            write(sql)

    def watch(owner, name):
        usual = getattr(owner, name)

        def method(self, *arguments, **options):
            write(f"{name} {getattr(self, 'name', arguments)}")
            return usual(self, *arguments, **options)

        patcher.setattr(owner, name, method)

    with pytest.MonkeyPatch.context() as patcher:
        patcher.setenv("LOAD__WORKERS", "1")
        for name in ("write_text", "put_file", "cp_file", "rm_file"):
            watch(WholeFiles, name)
        if kind in ("delta", "iceberg"):
            table = getattr(pytest.importorskip(f"project.backends.tables.{kind}"), kind.title())
            watch(table, "commit")
            watch(table, "restore")
        sa.event.listen(sa.Engine, "before_cursor_execute", statement)
        try:
            yield writes
        except (Dead, PipelineStepFailed):
            if len(writes) <= point:
                raise
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", statement)


def abandon(store, *options, **batch):
    """A load that has changed every table, and has not stored its cursors."""
    with (
        patch.object(SqlJournal, "end", side_effect=Dead("dead")),
        patch("dlt.destinations.impl.filesystem.filesystem.FilesystemClient.complete_load") as end,
    ):
        end.side_effect = Dead("dead")
        assert "dead" in store.run(*options, **batch).stderr


@contextmanager
def packages_of(store):
    context = context_of(load_manifest(store.root))
    with context.active(), opened(context, "shop") as packages:
        yield packages


def recover(store):
    with packages_of(store) as packages:
        packages.recover()


@pytest.mark.parametrize("options", [[], ["--full-refresh"]], ids=["load", "refresh"])
@pytest.mark.parametrize("kind", LAKES + DATABASES)
def test_a_load_that_dies_at_any_write_is_undone_and_then_lands_once(kind, options, tmp_path):
    """The undo dies once too. EVERY_WRITE=1 takes every point, and not a sample."""
    step = 1 if os.environ.get("EVERY_WRITE") else 4 if kind in LAKES else 13
    with open_store(kind, tmp_path, TABLES) as store:
        store.load(**offer(_1="a", _2="a", _3="a"))
        store.load(**offer(_1="b", _2="a", _3="a"))
        before = snapshot(store)
        batch = offer(_1="a", _2="c", _4="c") | {"fresh": [{"id": 1, "v": "c"}]}
        batch["users"][0]["added"] = 1
        with patch.object(Packages, "load", side_effect=Dead("dead")):
            assert store.run(*options, **batch).exit_code == 1

        changed = 0
        with packages_of(store) as packages:
            for point in count(0, step):
                with dying(kind, point) as writes:
                    packages.load()
                if not packages.pending() or packages.committer.journal().has_ended(
                    *packages.pending()
                ):
                    break
                with dying(kind, point // step * 3 % 23) as undone:
                    packages.recover()
                changed += len(undone) > 2
                packages.recover()
                assert snapshot(store) == before, (writes[point], undone[-1:])
        assert changed

        assert store.run(**batch | {"fresh": []}).exit_code == 0
        kept = [] if options else [(3, "a")]
        assert values(store, "users") == sorted([(1, "a"), (2, "c"), (4, "c"), *kept])
        assert values(store, "events") == sorted(
            [(1, "a"), (2, "c" if options else "a"), (4, "c"), *kept]
        )
        assert values(store, "rates") == [(1, "a"), (2, "c"), (4, "c")]
        assert values(store, "fresh") == [(1, "c")]
        for name in ("users", "events", "users__tags"):
            below = f"{name}__{'parts' if '__' in name else 'tags'}"
            ids = sorted(each["_dlt_id"] for each in store.read(name, own=True))
            assert sorted(each["_dlt_parent_id"] for each in store.read(below, own=True)) == ids
        assert len(store.read("plans")) == (3 if options else 7)


@pytest.mark.parametrize("kind", LAKES + DATABASES)
def test_another_machine_keeps_nothing_that_only_the_abandoned_load_saw(kind, tmp_path):
    with open_store(kind, tmp_path, TABLES) as store:
        abandon(store, **offer(_9="x"))
        lose_machine(store)
        store.load(**offer(_1="a", _2="a"))
        for options in ([], ["--full-refresh"]):
            abandon(store, *options, **offer(_1="x", _3="x"))
            assert (3, "x") in values(store, "users")
            lose_machine(store)

        store.load(**offer(_2="a", _4="a"))

        for name in ("events", "users", "plans"):
            assert values(store, name) == [(1, "a"), (2, "a"), (4, "a")], name
            assert sorted(each["tag"] for each in store.read(f"{name}__tags")) == ["1a", "2a", "4a"]
        assert values(store, "rates") == [(2, "a"), (4, "a")]
        assert not list(store.place.rglob("_dlt_loading/*/*"))


@pytest.mark.parametrize("kind", LAKES + DATABASES)
def test_the_rows_of_a_changed_file_come_back(kind, tmp_path):
    with open_store(kind, tmp_path, {"t": {"glob": "*.csv"}}, type="files", path="inbox") as store:
        if kind == "filesystem":
            store.declare(
                {"t": {"glob": "*.csv", "file_format": "parquet"}}, type="files", path="inbox"
            )
        store.write("inbox/a.csv", "id,v\n1,a\n")
        store.write("inbox/b.csv", "id,v\n2,a\n")
        store.load()
        store.write("inbox/a.csv", "id,v\n1,changed\n")
        abandon(store)
        assert values(store, "t") == [(1, "changed"), (2, "a")]
        lose_machine(store)
        (store.root / "inbox/a.csv").unlink()

        store.load()

        assert values(store, "t") == [(1, "a"), (2, "a")]


@pytest.mark.parametrize(
    ("kind", "strategy"),
    [*((kind, "delete-insert") for kind in LAKES + DATABASES), *((k, "upsert") for k in LAKES)],
)
def test_what_another_pipeline_has_written_since_stays(kind, strategy, tmp_path):
    merge = {**MERGE, "write_disposition": {"disposition": "merge", "strategy": strategy}}
    with open_store(kind, tmp_path, {**TABLES, "users": merge}) as store:
        store.load(**offer(_1="a", _2="a", _3="a"))
        batch = offer(_1="x", _2="x", _4="x")
        abandon(store, **batch)
        theirs = offer(_2="t", _5="t")
        text = (store.root / "dlt.yml").read_text(encoding="utf-8")
        store.write(
            "dlt.yml", text.replace("source: shop", "source: shop\n    pipeline_name: other")
        )
        other = store.api().pipeline("shop")
        other.run(theirs["users"], table_name="users", **merge)
        other.run(theirs["events"], table_name="events")
        store.write("dlt.yml", text)

        recover(store)

        def assert_has(name, rows):
            assert values(store, name) == rows
            parents = {each["_dlt_id"]: each for each in store.read(name, own=True)}
            tags = [
                (parents[t["_dlt_parent_id"]], t) for t in store.read(f"{name}__tags", own=True)
            ]
            assert sorted((p["id"], t["tag"][1:]) for p, t in tags) == rows

        assert_has("users", [(1, "a"), (2, "t"), (3, "a"), (5, "t")])
        assert sorted(each["value"] for each in store.read("users__tags__parts")) == list("aatt")
        assert_has("events", [(1, "a"), (2, "a"), (2, "t"), (3, "a"), (5, "t")])
        with packages_of(store) as packages:
            packages.load()
        assert_has("users", [(1, "x"), (2, "x"), (3, "a"), (4, "x"), (5, "t")])


def execute(store, statement):
    with closing(sqlite3.connect(store.place / "db__raw.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def copies(store):
    return execute(store, "select name from sqlite_master where name like '%dlt_undo%'")


def test_an_undo_takes_its_own_nested_rows_and_no_others(tmp_path, monkeypatch):
    """The orphan stands for a row whose parent another writer has yet to send."""
    monkeypatch.setenv("LOAD__WORKERS", "4")
    insert = InsertJob.run

    def refuse_parents(job):
        if job.load_table_name == "events":
            raise Dead("dead")
        insert(job)

    with open_store("sqlite", tmp_path, {"events": TABLES["events"]}) as store:
        store.load(events=[row(1, "a")])
        columns = "tag, _dlt_parent_id, _dlt_list_idx, _dlt_id"
        execute(store, f"insert into events__tags ({columns}) values ('theirs', 'p', 0, 'c')")
        with patch.object(InsertJob, "run", refuse_parents):
            assert store.run(events=[row(2, "a")]).exit_code == 1

        store.load(events=[])

        assert sorted(each["tag"] for each in store.read("events__tags")) == ["1a", "2a", "theirs"]


def test_a_failed_refresh_gives_back_a_column_that_a_person_added(tmp_path):
    with open_store("sqlite", tmp_path, {"users": MERGE}) as store:
        store.load(users=[row(1, "a")])
        execute(store, "alter table users add column remark text")
        execute(store, "update users set remark = 'kept'")
        before = snapshot(store, ["users", "users__tags"])
        migrate = Client.update_stored_schema

        def refuse(client, only_tables=None, *arguments, **options):
            if "users" in only_tables:
                raise Dead("dead")
            return migrate(client, only_tables, *arguments, **options)

        with patch.object(Client, "update_stored_schema", refuse):
            assert store.run("--full-refresh", users=[row(2, "b")]).exit_code == 1
        assert not execute(store, "select 1 from sqlite_master where name = 'users'")

        store.ok("pipeline", "shop", "drop-pending-packages", "--yes")

        assert snapshot(store, ["users", "users__tags"]) == before
        assert copies(store) == []


def test_no_copy_outlives_a_load_that_died_while_it_made_them(tmp_path):
    with open_store("sqlite", tmp_path, TABLES) as store:
        store.load(**offer(_1="a"))
        before, save = snapshot(store), UndoLog.save_table

        def die(log, table, *arguments):
            if table == "users":
                raise Dead("dead")
            save(log, table, *arguments)

        with patch.object(UndoLog, "save_table", die):
            assert store.run("--full-refresh", **offer(_2="b")).exit_code == 1
        assert copies(store)
        lose_machine(store)

        recover(store)

        assert (copies(store), snapshot(store)) == ([], before)


def test_no_file_that_a_refresh_put_aside_outlives_it(tmp_path):
    with open_store("filesystem", tmp_path, {"users": MERGE}) as store:
        store.load(users=[{"id": 1, "v": "private"}])
        clear = FileJournal._clear_folder

        def die(journal):
            if journal.fs.exists(journal.folder):
                raise Dead("dead")
            clear(journal)

        with patch.object(FileJournal, "_clear_folder", die):
            assert store.run("--full-refresh", users=[{"id": 1, "v": "***"}]).exit_code == 1
        assert list(store.place.rglob("_dlt_loading/*/*"))

        recover(store)

        assert not list(store.place.rglob("_dlt_loading/*/*"))
        assert values(store, "users") == [(1, "***")]


def test_a_merge_with_a_scope_copies_only_that(tmp_path):
    database = dlt.destinations.duckdb(str(tmp_path / "db.duckdb"))
    pipeline = dlt.pipeline("shop", tmp_path, destination=database, dataset_name="raw")
    committer = FileByFile(pipeline)
    scoped = {"disposition": "merge", "destination_scope": "v = 'new'"}

    def load(*rows):
        flat = [{"id": each["id"], "v": each["v"]} for each in rows]
        tables = {"flat": flat, "nested": list(rows)}
        pipeline.extract(
            [dlt.resource(r, name=n, write_disposition=scoped) for n, r in tables.items()]
        )
        pipeline.normalize()
        committer.apply()

    def stored(names):
        with pipeline.sql_client() as sql:
            return [sorted(sql.execute_sql(f"from {name}")) for name in names]

    load(row(1, "old"), row(2, "old"), row(3, "new"))
    before = stored(names := ["flat", "nested", "nested__tags"])
    with patch.object(SqlJournal, "end", side_effect=Dead()), pytest.raises(PipelineStepFailed):
        load(row(4, "new"))
    [tables] = stored(["(show tables)"])
    assert [len(rows) for rows in stored(n for (n,) in tables if "undo" in n)] == [1, 1, 1]

    committer.recover()
    assert stored(names) == before


def test_a_bare_run_knows_a_version_by_its_values(tmp_path):
    with open_store("sqlite", tmp_path) as store:
        pipeline = store.api().pipeline("shop")
        for rows in ([{"id": 1, "v": 0.5}, {"id": 2, "v": 5}], [{"id": 2, "v": 5.0}]):
            pipeline.run(rows, table_name="plans", **TABLES["plans"])

        assert values(store, "plans") == [(1, 0.5), (2, 5)]


def test_what_another_program_did_to_a_delta_table_stays(tmp_path):
    with open_store("delta", tmp_path, {"users": MERGE}) as store:
        from deltalake import write_deltalake

        store.load(users=[{"id": n, "v": "a"} for n in (1, 2, 3)])
        abandon(store, users=[{"id": 1, "v": "x"}, {"id": 4, "v": "x"}])
        store.native("users").delete("id = 2")
        theirs = {"id": [5], "v": ["t"], "_dlt_id": ["t"], "_dlt_load_id": ["t"]}
        write_deltalake(store.native("users"), pa.table(theirs), mode="append")
        store.native("users").optimize.compact()
        lose_machine(store)

        store.load(users=[])

        assert values(store, "users") == [(1, "a"), (3, "a"), (5, "t")]


def test_with_its_earlier_version_vacuumed_a_merged_table_loses_no_key(tmp_path):
    with open_store("delta", tmp_path, {"users": MERGE, "events": TABLES["events"]}) as store:
        store.load(users=[{"id": 1, "v": "a"}], events=[{"id": 1, "v": "a"}])
        abandon(store, users=[{"id": 1, "v": "x"}], events=[{"id": 2, "v": "x"}])
        for name in ("users", "events"):
            store.native(name).optimize.compact()
            store.native(name).vacuum(0, dry_run=False, enforce_retention_duration=False)
        lose_machine(store)

        assert "'users' has no version from before" in store.load(users=[], events=[]).stderr

        assert (values(store, "users"), values(store, "events")) == ([(1, "x")], [(1, "a")])


def test_a_load_that_stored_its_cursors_is_finished_by_another_machine(tmp_path):
    with open_store("filesystem", tmp_path, {"events": TABLES["events"]}) as store:
        store.load(**offer(_1="a"))
        dead = "dlt.destinations.impl.filesystem.filesystem.FilesystemClient._store_load"
        with patch(dead, side_effect=Dead("dead")):
            assert store.run("--full-refresh", events=[{"id": 2, "v": "b"}]).exit_code == 1
        lose_machine(store)

        recover(store)

        assert values(store, "events") == [(2, "b")]
        assert store.read("events__tags") == store.read("users") == []
        loads = [path.name for path in store.folder("_dlt_loads").iterdir()]
        assert any(store.read("events", own=True)[0]["_dlt_load_id"] in name for name in loads)


def test_files_of_inserts_and_merge_statements_as_the_warehouses_take_them(tmp_path):
    """dlt's own DuckDB client has the DDL and the merges that theirs inherit."""
    database = dlt.destinations.duckdb(str(tmp_path / "db.duckdb"))
    pipeline = dlt.pipeline("shop", tmp_path, destination=database, dataset_name="raw")
    committer = FileByFile(pipeline)
    upsert = {**MERGE, "write_disposition": {"disposition": "merge", "strategy": "upsert"}}
    hints = {"events": {}, "users": upsert, "plans": TABLES["plans"], "rates": TABLES["rates"]}

    def extract(batch):
        tables = [dlt.resource(batch[name], name=name, **hints[name]) for name in hints]
        pipeline.extract(tables, loader_file_format="insert_values")
        pipeline.normalize()

    def stored():
        with pipeline.sql_client() as sql:
            return {name: sorted(map(repr, sql.execute_sql(f"from {name}"))) for name in NAMES}

    extract(offer(_1="a", _2="a"))
    committer.apply()
    before = stored()
    extract(offer(_1="b", _3="b"))
    with patch.object(SqlJournal, "end", side_effect=Dead()), pytest.raises(PipelineStepFailed):
        committer.apply()
    loaded = stored()
    assert all(loaded[name] != before[name] for name in NAMES)

    committer.recover()
    assert stored() == before
    committer.apply()
    assert stored() == loaded


@pytest.mark.parametrize("kind", ["delta-s3", "iceberg-rest"])
def test_a_load_into_a_bucket_is_undone(kind, tmp_path):
    with backends.destination(kind, tmp_path) as entry:
        shop = backends.Shop(tmp_path, entry, {"users": MERGE})
        shop.run = lambda **batch: shop.give(**batch).cli("run")
        shop.load(users=[{"id": 1, "v": "a"}])
        abandon(shop, users=[{"id": 1, "v": "x"}, {"id": 2, "v": "x"}])
        lose_machine(shop)
        recover(shop)
        assert shop.select("select id, v from users") == [(1, "a")]


def as_a_release_left_it(store, roots):
    """Releases noted no way back in a lake, and nothing at all in a database."""
    if store.kind == "sqlite":
        with store.api().pipeline("shop").sql_client() as client:
            client.drop_tables("_dlt_loading")
        return
    notes = store.folder("_dlt_loading")
    load_id = json.loads((notes / "shop.json").read_bytes())["load_id"]
    shutil.rmtree(notes)
    store.write(notes / "shop.json", json.dumps({"load_id": load_id, "roots": roots}))


@pytest.mark.parametrize("is_lost", [False, True], ids=["pending", "machine lost"])
@pytest.mark.parametrize("kind", ["filesystem", "delta", "sqlite"])
def test_a_load_that_a_release_left_half_done_lands_once(kind, is_lost, tmp_path):
    with open_store(kind, tmp_path, {"events": TABLES["events"], "users": MERGE}) as store:
        first, second = offer(_1="a"), offer(_1="b", _2="b")
        second["events"][0] = first["events"][0]
        store.load(events=first["events"], users=first["users"])
        abandon(store, events=second["events"], users=second["users"])
        as_a_release_left_it(store, {"events": True, "users": False})
        if is_lost:
            lose_machine(store)

        store.load(events=second["events"], users=second["users"] if is_lost else [])

        assert values(store, "events") == [(1, "a"), (2, "b")]
        assert values(store, "users") == [(1, "b"), (2, "b")]
        assert len(store.read("events__tags")) == len(store.read("users__tags__parts")) == 2


@pytest.mark.parametrize("kind", ["delta", "sqlite"])
def test_a_refresh_that_a_release_abandoned_must_be_repeated(kind, tmp_path):
    with open_store(kind, tmp_path, {"events": TABLES["events"]}) as store:
        store.load(events=[{"id": 1, "v": "a"}])
        versions = list(store.place.glob("raw/_dlt_version/*"))
        rows = [{"id": 1, "v": "a"}, {"id": 2, "v": "a", "added": 1}]
        abandon(store, "--full-refresh", events=rows)
        as_a_release_left_it(store, {"events": False})
        for file in versions:
            file.unlink()
        lose_machine(store)

        assert "run --full-refresh" in store.run(events=rows).stderr
        store.load("--full-refresh", events=rows)
        store.load(events=rows)
        assert values(store, "events") == [(1, "a"), (2, "a")]
