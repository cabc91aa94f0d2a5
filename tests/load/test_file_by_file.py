"""SQLite stands for the SQL destinations on which dlt commits file by file."""

import shutil

import pytest
from dlt.common.destination.exceptions import DestinationTerminalException
from dlt.destinations.impl.sqlalchemy.sqlalchemy_job_client import SqlalchemyJobClient
from dlt.load import Load
from support.loads import Shop, batch

from project.backends.commit.journal import SqlJournal
from project.backends.sqlalchemy.client import InsertJob


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("LOAD__WORKERS", "1")
    lite = f"{{type: sqlalchemy, credentials: 'sqlite:///{(tmp_path / 'lite.db').as_posix()}'}}"
    return Shop(tmp_path / "shop", lite, "append_nested")


def break_off(shop, monkeypatch, rows, *options, at=None, without=None):
    """A load that fails at the table `at`, or else once all its tables are in but `without`."""
    insert = InsertJob.run

    def refuse(*_):
        raise DestinationTerminalException("refused")

    def run(job):
        if job.load_table_name != without:
            (refuse if job.load_table_name == at else insert)(job)

    with monkeypatch.context() as patch:
        patch.setattr(SqlalchemyJobClient, "complete_load", refuse)
        patch.setattr(InsertJob, "run", run)
        shop.fail(rows, *options)


def stored(shop):
    (tags,) = shop.rows("raw", "select count(*) from append_nesteds__tags")
    return shop.ids("append_nesteds"), tags[0]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["dropped", "lost", "kept"])
@pytest.mark.parametrize(
    ("where", "left"),
    [
        ({"at": "append_nesteds"}, ([1], 2)),
        ({"at": "append_nesteds__tags"}, ([1, 2], 2)),
        ({"without": "_dlt_pipeline_state"}, ([1, 2], 4)),
    ],
    ids=["parents", "nested", "state"],
)
def test_a_half_loaded_package_doubles_nothing(shop, monkeypatch, way, where, left):
    shop.load(batch(1))
    break_off(shop, monkeypatch, batch(1, 2), **where)
    assert stored(shop) == left
    if way == "dropped":
        shop.ok("pipeline", "shop", "drop-pending-packages", "--yes")
        assert stored(shop) == ([1], 2)
    elif way == "lost":
        shutil.rmtree(shop.root / "_data/dev/pipelines")

    shop.load(batch(1, 2, 3))
    assert stored(shop) == ([1, 2, 3], 6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["append", "merge", "replace"])
def test_a_kill_between_an_insert_and_dlts_note_of_it_doubles_nothing(shop, monkeypatch, kind):
    """Runs end as a kill leaves them: before the nested rows' insert, and after each insert."""
    table, insert, go_on = f"{kind}_nesteds", InsertJob.run, Load.create_followup_jobs
    text = (shop.root / "dlt.yml").read_text(encoding="utf-8")
    shop.write("dlt.yml", text.replace("append_nested", f"{kind}_nested"))
    kills, killed = {table: ["after"], f"{table}__tags": ["before", "after"]}, []

    def run(job):
        when = kills.get(job.load_table_name) and kills[job.load_table_name].pop(0)
        if when != "before":
            insert(job)
        if when:
            killed.append(job)

    def die(loader, load_id, state, job, schema):
        if job in killed:
            package = loader.load_storage.normalized_packages
            package.clear_pending_transition(load_id, job.file_name())
            raise KeyboardInterrupt
        return go_on(loader, load_id, state, job, schema)

    shop.offer(batch(1, 2))
    with monkeypatch.context() as patch:
        patch.setattr(InsertJob, "run", run)
        patch.setattr(Load, "create_followup_jobs", die)
        assert [shop.cli("pipeline", "shop", "run").exit_code for _ in range(3)] == [130] * 3
    shop.offer(["fail"])  # The pending load is finished, and no new one hides what it did.
    assert "finished load" in shop.cli("pipeline", "shop", "run").stdout
    assert shop.ids(table) == [1, 2]
    assert shop.rows("raw", f"select count(*) from {table}__tags") == [(4,)]


@pytest.mark.slow
def test_nested_rows_go_that_a_release_loaded_before_their_parents(shop, monkeypatch):
    shop.load(batch(1))
    break_off(shop, monkeypatch, batch(1, 2), without="append_nesteds")
    shop.execute("drop table raw._dlt_loading")
    shutil.rmtree(shop.root / "_data/dev/pipelines")
    assert stored(shop) == ([1], 4)

    shop.load(batch(1, 2))
    assert stored(shop) == ([1, 2], 4)


@pytest.mark.slow
def test_rows_stay_whose_loads_were_pruned(shop):
    for last in (1, 2, 3):
        shop.load(batch(last))
    shop.execute(
        "delete from raw._dlt_loads where load_id < (select max(load_id) from raw._dlt_loads)"
    )
    shop.load(batch(4))
    assert stored(shop) == ([1, 2, 3, 4], 8)


@pytest.mark.slow
def test_a_first_load_whose_machine_was_lost_doubles_nothing(shop, monkeypatch):
    break_off(shop, monkeypatch, batch(1))
    shutil.rmtree(shop.root / "_data/dev/pipelines")
    shop.load(batch(1, 2))
    assert stored(shop) == ([1, 2], 4)


@pytest.mark.slow
def test_a_package_that_another_machine_took_back_is_not_finished(shop, monkeypatch, tmp_path):
    shop.load(batch(1))
    break_off(shop, monkeypatch, batch(1, 2))
    folder = shop.root / "_data/dev/pipelines"
    folder.rename(tmp_path / "first machine")
    break_off(shop, monkeypatch, batch(1, 2), at="append_nesteds__tags")
    shutil.rmtree(folder)
    (tmp_path / "first machine").rename(folder)

    shop.load(batch(1, 2))
    assert stored(shop) == ([1, 2], 4)


@pytest.mark.slow
def test_a_load_that_another_machine_undoes_while_it_runs_does_not_end(shop, monkeypatch):
    shop.load(batch(1))
    confirm = SqlJournal.confirm

    def overtaken(journal, intent):
        journal.settle()
        confirm(journal, intent)

    with monkeypatch.context() as patch:
        patch.setattr(SqlJournal, "confirm", overtaken)
        assert "has undone this load" in shop.fail(batch(1, 2)).stderr
    shop.load(batch(1, 2))
    assert stored(shop) == ([1, 2], 4)


@pytest.mark.slow
def test_a_load_that_went_on_after_its_undo_takes_its_rows_back_and_is_not_retried(
    shop, monkeypatch
):
    shop.load(batch(1))
    text = (shop.root / "dlt.yml").read_text(encoding="utf-8")
    retries = "run_config: {retry_policy: {type: fixed, min: 0}, retry_pipeline_steps: [load]}"
    shop.write("dlt.yml", text.replace("dataset_name: raw", f"dataset_name: raw, {retries}"))
    announce, undone = SqlJournal.announce, []

    def overtaken(journal, intent, tables):
        announce(journal, intent, tables)
        if not undone:
            undone.append(journal.settle())

    with monkeypatch.context() as patch:
        patch.setattr(SqlJournal, "announce", overtaken)
        assert "has undone this load" in shop.fail(batch(1, 2)).stderr
    assert stored(shop) == ([1], 2)


@pytest.mark.slow
def test_a_load_that_ends_as_another_machine_comes_to_undo_it_stays_whole(shop, monkeypatch):
    shop.load(batch(1))
    with monkeypatch.context() as patch:
        patch.setattr(SqlJournal, "finish", lambda journal, intent: None)
        shop.load(batch(1, 2))
    with monkeypatch.context() as patch:
        patch.setattr(SqlJournal, "has_ended", lambda *_: False)  # A moment before the end.
        shop.load([])
    assert stored(shop) == ([1, 2], 4)


@pytest.mark.slow
def test_an_undo_that_began_before_the_end_of_a_load_is_carried_through(shop, monkeypatch):
    shop.load(batch(1))
    end = SqlJournal.end

    def overtaken(journal, intent, record):
        def late():
            with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
                patch.setattr(SqlJournal, "_forget", lambda *_: 1 / 0)
                journal.settle()
            record()

        end(journal, intent, late)

    with monkeypatch.context() as patch:
        patch.setattr(SqlJournal, "end", overtaken)
        assert "has undone this load" in shop.fail(batch(1, 2)).stderr
    shop.load([])
    assert stored(shop) == ([1, 2], 4)
    assert shop.rows("raw", "select count(*) - count(distinct load_id) from _dlt_loads") == [(0,)]


@pytest.mark.slow
def test_tables_are_replaced_through_staging_and_changed_files_reloaded(make_project):
    project = make_project(
        """
        sources:
          inbox:
            type: files
            path: inbox
            tables: {a: {glob: "a*.csv"}, b: {glob: b.csv, write_disposition: replace}}
        destinations:
          lite: {type: sqlalchemy, credentials: "sqlite:///lite.db"}
        pipelines:
          inbox: {source: inbox, destination: lite, dataset_name: raw}
        """,
        {"inbox/a1.csv": "id\n1\n2\n", "inbox/a2.csv": "id\n3\n", "inbox/b.csv": "id\n1\n"},
    )
    project.ok("run")
    project.write("inbox/a1.csv", "id\n2\n4\n5\n")
    project.ok("run")
    with project.api().pipeline("inbox").sql_client() as client:
        assert client.execute_sql("select id from raw.a order by id") == [(2,), (3,), (4,), (5,)]
    assert list(project.root.rglob("*raw_staging*"))
