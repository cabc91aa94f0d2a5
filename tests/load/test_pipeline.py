"""What a run does about the state, pending packages, refreshes, retries and traces."""

import pickle
import shutil
import sys
from functools import partial

import pytest
from support import forks, loads
from support.loads import Shop, batch, expected

destination = loads.destination


def leave_pending(shop, rows):
    """As a run that died before its load."""
    from project.extract import build

    shop.offer(rows)
    project = shop.api()
    with project.active():
        pipeline = project.pipeline("shop")
        pipeline.extract(build(project.context, "feed").source)
        pipeline.normalize()


@pytest.mark.slow
@pytest.mark.usefixtures("databases_stay_open")
def test_a_pending_package_is_finished_and_new_rows_load_too(tmp_path):
    shop = Shop(tmp_path, kinds="append")
    shop.load(batch(1))
    leave_pending(shop, batch(2))
    step = shop.load(batch(3, note="x"), "--json").json["steps"][0]
    assert shop.ids("appends") == [1, 2, 3]
    assert len(step["load_ids"]) == 2 and "left by an earlier run" in step["notes"][0]
    assert step["schema_changes"] == ["new column appends.note (text)"]
    assert shop.load(batch(3, note="x"), "--json").json["steps"][0]["load_ids"] == []


@pytest.fixture(scope="module")
def loaded_twice(tmp_path_factory):
    """Its folder also has the database as it was after the first load."""
    shop = Shop(tmp_path_factory.mktemp("twice"), kinds="append")
    shop.load(batch(1))
    shutil.copy(shop.root / "_data/dev/local/db.duckdb", shop.root / "earlier.duckdb")
    shop.load(batch(1, 2))
    return shop.root


@pytest.mark.slow
@pytest.mark.parametrize("pending", [False, True])
@pytest.mark.parametrize("event", ["folder lost", "deleted", "put back", "loaded elsewhere"])
def test_the_destinations_state_is_the_truth(tmp_path, loaded_twice, event, pending):
    shop = Shop(shutil.copytree(loaded_twice, tmp_path, dirs_exist_ok=True), kinds="append")
    database, folder = (tmp_path / "_data/dev" / name for name in ("local/db.duckdb", "pipelines"))
    if pending:
        leave_pending(shop, batch(1, 2, 3))
    if event == "folder lost":
        shutil.rmtree(folder)
    elif event == "deleted":
        database.unlink()
    elif event == "put back":
        shutil.copy(tmp_path / "earlier.duckdb", database)
    else:
        folder.rename(tmp_path / "ours")
        shop.load(batch(1, 2, 3, 4))
        shutil.rmtree(folder)
        (tmp_path / "ours").rename(folder)
    shop.load(batch(1, 2, 3, 4, 5))
    assert shop.ids("appends") == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_full_refresh_replaces_all_or_nothing(tmp_path, destination):
    shop = Shop(tmp_path, destination)
    shop.load(batch(1, 2, 3, old="x"))
    for ending in ("fail", "stop"):
        shop.fail([*batch(1), ending], "--full-refresh")
    assert shop.contents() == expected(batch(1, 2, 3))
    assert [path.name for path in tmp_path.glob("_data/dev/pipelines/shop/normalize/*/")] == [
        "extracted"
    ]
    shop.load(batch(1), "--full-refresh")
    assert shop.contents() == expected(batch(1))
    assert "old" not in shop.api().dataset("raw").table("merges").arrow().column_names
    shop.execute("create view report as select id from raw.appends")
    shop.load(batch(2), "--full-refresh", "--resources", "appends")
    assert (shop.ids("report"), shop.ids("merges")) == ([2], [1])


@pytest.mark.slow
@pytest.mark.usefixtures("databases_stay_open")
def test_an_early_stop_keeps_what_came_and_shrinks_nothing(tmp_path):
    shop = Shop(tmp_path, kinds="append replace_nested")
    shop.load(batch(1, 2, 3))
    result = shop.fail([*batch(4), "stop"])
    assert "the quota is spent" in result.stderr
    assert "replace_nesteds keeps its rows" in result.stdout
    assert (shop.ids("appends"), shop.ids("replace_nesteds")) == ([1, 2, 3, 4], [1, 2, 3])


@pytest.mark.slow
@pytest.mark.parametrize("destination", ["duckdb", "postgres"], indirect=True)
@pytest.mark.usefixtures("databases_stay_open")
def test_a_limit_loses_doubles_and_shrinks_nothing(tmp_path, destination):
    shop = Shop(tmp_path, destination)
    shop.load(batch(5, 4, 3, 2, 1), "--limit", 2)
    assert shop.contents() == expected(batch(5, 4))
    shop.load(batch(5, 4, 3, 2, 1))
    assert shop.contents() == expected(batch(1, 2, 3, 4, 5))
    rows = batch(8, 7, 6, 5, 4, 3, 2, 1)
    for _ in range(2):
        shop.load(rows, "--limit", 1)
    assert (shop.ids("appends"), shop.ids("replaces")) == ([1, 2, 3, 4, 5, 8], [1, 2, 3, 4, 5])
    shop.load(rows)
    assert shop.contents() == expected(rows)
    assert "_loads_ahead" not in shop.ok("pipeline", "shop", "state").stdout


@pytest.mark.slow
@pytest.mark.usefixtures("databases_stay_open")
def test_a_limit_does_not_shrink_a_changed_files_rows(make_project):
    project = make_project(
        """
        sources:
          inbox: {type: files, path: inbox}
        pipelines:
          inbox: {source: inbox, destination: duckdb, dataset_name: raw}
        """,
        {"inbox/a.csv": "id\n1\n2\n3\n"},
    )
    for added, options, ids in [
        ("", ["--limit", 2], [1, 2]),
        ("", [], [1, 2, 3]),
        ("4\n", ["--limit", 1], [1, 2, 3]),
        ("4\n", [], [1, 2, 3, 4]),
    ]:
        if added:
            project.write("inbox/a.csv", f"id\n1\n2\n3\n{added}")
        project.ok("pipeline", "inbox", "run", *options)
        assert project.rows("raw", "select id from a order by 1") == [(id_,) for id_ in ids]


@pytest.mark.slow
@pytest.mark.usefixtures("databases_stay_open")
def test_arguments_of_dlts_run_apply(tmp_path):
    arguments = "write_disposition: merge, primary_key: id, loader_file_format: jsonl"
    shop = Shop(tmp_path, kinds="append", pipeline=f"{arguments}, table_name: all_rows")
    shop.load(batch(1, 2))
    shop.load(batch(2, u=3))
    assert shop.rows("raw", "select id, u from all_rows order by 1") == [(1, 1), (2, 3)]


FAMILY = """
import json
from pathlib import Path

import dlt

def rows():
    return json.loads(Path(__file__).with_name("rows.json").read_bytes())

@dlt.source
def source():
    @dlt.resource
    def parents(cursor=dlt.sources.incremental("id")):
        yield rows()

    @dlt.transformer(write_disposition="append")
    def copies(page):
        yield page

    plain = dlt.resource(rows(), name="plain", write_disposition="replace")
    return parents, parents | copies, plain, plain | copies.with_name("others")
"""


@pytest.mark.slow
@pytest.mark.usefixtures("databases_stay_open")
def test_choosing_a_dependent_resource_costs_its_parent_no_rows(tmp_path):
    shop = Shop(tmp_path)
    shop.write("sources/feed.py", FAMILY)
    shop.load(batch(1))
    shop.load(batch(1, 2), "--resources", "copies,others")
    assert shop.ids("parents") == shop.ids("copies") == [1, 2]
    assert (shop.ids("plain"), shop.ids("others")) == ([1], [1, 1, 2])
    shop.load(batch(3), "--resources", "others", "--full-refresh")
    assert shop.ids("plain") == shop.ids("others") == [3]


FLAKY = """
from pathlib import Path

def rows():
    calls = Path(__file__).with_name("calls")
    calls.write_bytes(calls.read_bytes() + b".")
    yield {"id": 1}
    if len(calls.read_bytes()) < 3:
        raise ConnectionError("not yet")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "exit_code", "calls"), [("[extract]", 0, 3), ("[load]", 1, 1)])
@pytest.mark.usefixtures("databases_stay_open")
def test_run_config_retries_the_named_steps(make_project, steps, exit_code, calls):
    project = make_project(
        f"""
        pipelines:
          My-Feed:
            source: flaky
            destination: duckdb
            dataset_name: raw
            run_config:
              retry_policy: {{type: fixed, max_attempts: 3, min: 0}}
              retry_pipeline_steps: {steps}
              run_from_clean_folder: true
              store_trace_info: true
        sources:
          flaky: {{type: flaky.rows}}
        """,
        {"sources/flaky.py": FLAKY, "sources/calls": ""},
    )
    assert project.cli("run").exit_code == exit_code
    assert len((project.root / "sources/calls").read_bytes()) == calls
    errors = project.rows("raw", "select count(error) from my_feed_trace")
    assert errors == [(min(calls, 2),)]
    if not exit_code:
        assert project.rows("raw", "select id from rows") == [(1,)]


LEAKY = """
import dlt

@dlt.resource
def people(code: str = dlt.config.value, cursor=dlt.sources.incremental("u")):
    yield {"u": 1, "email": "ada@example.com"}
    if code.endswith("source"):
        raise ConnectionError(f"refused: {code}")
"""
SINK = """
import dlt
from dlt.common.destination.exceptions import DestinationTerminalException

def sink(items, table):
    raise DestinationTerminalException("refused: " + dlt.secrets["sources.people.code"])
"""


@pytest.mark.parametrize("secret", ["s3cr3t-in-the-source", "s3cr3t-in-the-sink"])
def test_no_file_of_dlts_holds_a_secret_or_a_dropped_value(make_project, secret):
    project = make_project(
        """
        sources:
          people: {type: leaky.people, tables: {people: {drop: [email]}}}
        destinations:
          sink: {type: sink}
        pipelines:
          people: {source: people, destination: sink}
        """,
        {
            "sources/leaky.py": LEAKY,
            "destinations/sink.py": SINK,
            ".dlt/secrets.toml": f"[sources.people]\ncode = '{secret}'",
        },
    )
    assert "refused: ***" in project.cli("run").stderr
    assert project.files_holding(secret) + project.files_holding("ada@example.com") == []
    trace = pickle.loads((project.root / "_data/dev/pipelines/people/trace.pickle").read_bytes())
    assert "refused: ***" in trace.steps[-1].step_exception
    assert "refused: ***" in project.ok("pipeline", "people", "trace", "--json").json[-1]["error"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the size of files")
@pytest.mark.parametrize("kilobytes", [1, 60])
def test_a_disk_that_takes_no_more_loses_nothing(tmp_path, kilobytes):
    """Small files fail dlt's first write; larger ones fail only the database's."""
    import resource

    shop = Shop(tmp_path)
    shop.load(batch(1))
    rows = batch(*range(1, 400))
    shop.offer(rows)
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (kilobytes * 1024,) * 2)
    run = forks.Command(shop.root, ["pipeline", "shop", "run"], {}, first=limit)
    error = run.communicate()[1]
    assert run.returncode == 1 and "too large" in error and "Traceback" not in error
    assert shop.contents() == expected(batch(1))
    shop.load(rows)
    assert shop.contents() == expected(rows)


@pytest.mark.usefixtures("databases_stay_open")
def test_choosing_a_dependent_resource_moves_no_hand_written_cursor(make_project):
    code = """
        import dlt

        @dlt.source
        def source():
            @dlt.resource
            def parents():
                state = dlt.current.resource_state()
                yield [{"id": n} for n in range(state.get("next", 1), 3)]
                state["next"] = 3

            return parents, parents | dlt.transformer(lambda page: page, name="copies")
    """
    manifest = "pipelines: {shop: {source: shop.source, destination: duckdb, dataset_name: raw}}"
    folder = make_project(manifest, {"sources/shop.py": code})
    refused = folder.cli("pipeline", "shop", "run", "--resources", "copies")
    assert "Add parents to --resources" in refused.stderr
    folder.ok("run")
    assert folder.api().dataset("raw").row_counts() == {"copies": 2, "parents": 2}
