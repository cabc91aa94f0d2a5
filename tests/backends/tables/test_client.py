"""Delta, Iceberg and plain files in a local folder."""

import random
import shutil
from textwrap import dedent

import dlt
import pytest
from support.backends import LOCAL, SOURCE, Shop

from project.backends.tables.changes import Change

pytestmark = pytest.mark.slow

DeltaTable = pytest.importorskip("deltalake", reason="needs the delta extra").DeltaTable
StaticTable = pytest.importorskip("pyiceberg.table", reason="needs the iceberg extra").StaticTable

MERGE = {"write_disposition": "merge", "primary_key": "id"}
CURSOR = {"incremental": {"cursor_path": "id"}}
FAMILY = """
    select p.id, p.v, t.value from {0} p full join {0}__tags t on t._dlt_parent_id = p._dlt_id
"""
FORMATS = ["delta", "iceberg"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fail_at(monkeypatch, table):
    commit = Change.commit

    def failing(change):
        if change.table.name == table:
            raise OSError("the line went dead")
        commit(change)

    monkeypatch.setattr(Change, "commit", failing)


def random_loads(root, kind):
    """dlt's own pipeline gets the rows as they are, with repeated keys."""
    generator, shop = random.Random(7), Shop(root, {"type": kind})
    hints = {
        "keyed": {"primary_key": ["id", "part"]},
        "scoped": {"primary_key": "id", "merge_key": "part"},
        "flagged": {"primary_key": "id", "columns": {"gone": {"hard_delete": True}}},
        "first": {
            "primary_key": "id",
            "write_disposition": {"disposition": "merge", "strategy": "insert-only"},
        },
    }

    for load in range(3):
        resources = []
        for name, own in hints.items():
            numbers = (
                generator.choices(range(8), k=6)
                if name != "first"
                else generator.sample(range(8), 4)
            )
            rows = [
                {
                    "id": number,
                    "part": generator.choice("abc"),
                    "v": load * 100 + at,
                    "gone": generator.random() < 0.3,
                    "tags": generator.sample("xyz", generator.randrange(load == 0, 3)),
                }
                for at, number in enumerate(numbers)
            ]
            columns = {"v": {"dedup_sort": "desc"}, **own.get("columns", {})}
            own = {"write_disposition": "merge", **own, "columns": columns}
            resources.append(dlt.resource([rows], name=name, **own))
        shop.api().pipeline("shop").run(resources)
    # On DuckDB, insert-only adds the nested rows of a parent that it skips.
    return shop.select(
        *map(FAMILY.format, ["keyed", "scoped", "flagged"]), "select id, v from first"
    )


@pytest.fixture(scope="module")
def merged_by_duckdb(tmp_path_factory):
    return random_loads(tmp_path_factory.mktemp("duckdb"), "duckdb")


@pytest.mark.parametrize("kind", LOCAL)
def test_random_merges_equal_those_of_a_database(kind, tmp_path, merged_by_duckdb):
    assert all(merged_by_duckdb)
    assert random_loads(tmp_path, kind) == merged_by_duckdb


@pytest.mark.parametrize("kind", LOCAL)
@pytest.mark.parametrize("is_lost", [False, True], ids=["resumed", "machine lost"])
def test_a_load_that_stops_between_tables_lands_once(kind, is_lost, tmp_path, monkeypatch):
    shop = Shop(tmp_path, {"type": kind}, {"events": CURSOR, "users": MERGE})
    first, second = ({"id": n, "v": n, "tags": [f"t{n}"]} for n in (1, 2))
    shop.load(events=[first], users=[first])
    shop.give(events=[first, second], users=[{**first, "v": 9, "tags": ["new"]}])
    with monkeypatch.context() as patch:
        fail_at(patch, "users")
        assert "the line went dead" in shop.cli("run").output
    assert len(shop.select("select id from events")) == 2
    if is_lost:
        shutil.rmtree(shop.root / "_data/dev/pipelines")

    shop.ok("run")

    assert shop.select(FAMILY.format("events"), FAMILY.format("users")) == [
        [(1, 1, "t1"), (2, 2, "t2")],
        [(1, 9, "new")],
    ]


@pytest.mark.parametrize("then", ["the first machine returns", "a bare dlt run"])
def test_a_load_whose_machine_was_away_lands_once(then, tmp_path, monkeypatch):
    shop = Shop(tmp_path, {"type": "delta"}, {"events": CURSOR, "users": MERGE})
    rows, folder = [{"id": 1}, {"id": 2}], tmp_path / "_data/dev/pipelines"
    shop.load(events=rows[:1], users=rows[:1])

    def break_off():
        with monkeypatch.context() as patch:
            fail_at(patch, "users")
            assert shop.give(events=rows, users=rows).cli("run").exit_code == 1

    break_off()
    folder.rename(tmp_path / "away")
    if then == "a bare dlt run":
        shop.api().pipeline("shop").run([{"id": 1}], table_name="others")
    else:
        break_off()  # On a second machine, half-way through taking the first one's rows back.
        shutil.rmtree(folder)
        (tmp_path / "away").rename(folder)

    shop.ok("run")
    assert shop.select("select id from events order by id") == [(1,), (2,)]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_failed_replace_or_refresh_leaves_the_old_rows(kind, tmp_path, monkeypatch):
    shop = Shop(tmp_path, {"type": kind}, {"rates": {"write_disposition": "replace"}})
    shop.load(rates=[{"id": 1}])
    fail_at(monkeypatch, "rates")

    for options in ([], ["--full-refresh"]):
        assert shop.give(rates=[{"id": 2}]).cli("pipeline", "shop", "run", *options).exit_code == 1
        assert shop.select("select id from rates") == [(1,)]
        shop.ok("pipeline", "shop", "drop-pending-packages", "--yes")


KILLER = """
import os, signal
from project.backends.tables.changes import Change

commit, left = Change.commit, int(os.environ.get("COMMITS", -1))

def dying(change):
    global left
    commit(change)
    if (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)

if left > 0:
    Change.commit = dying
"""


def test_a_first_run_killed_between_child_and_parent(tmp_path):
    files = {"sources/shop.py": KILLER + dedent(SOURCE)}
    shop = Shop(tmp_path, {"type": "iceberg"}, {"users": {**MERGE, **CURSOR}}, files)
    rows = [{"id": n, "v": n, "tags": [f"t{n}"]} for n in (1, 2)]
    killed = shop.give(users=rows[:1]).fork("run", env={"COMMITS": "1"})
    killed.communicate()
    assert killed.returncode == -9

    shop.load(users=rows)

    assert shop.select(FAMILY.format("users")) == [(1, 1, "t1"), (2, 2, "t2")]


def test_a_limited_run_and_a_backfill_double_nothing(tmp_path):
    shop = Shop(tmp_path, {"type": "delta"}, {"events": CURSOR})
    rows = [{"id": n, "v": n, "tags": [f"t{n}"]} for n in (1, 2, 3)]
    shop.load("--limit", "2", events=rows)
    shop.load(events=rows)
    shop.load("--from", "1", "--to", "3", events=rows)

    assert shop.select(FAMILY.format("events")) == [(n, n, f"t{n}") for n in (1, 2, 3)]


def test_staging_files_are_dlts_own(tmp_path):
    sections = {
        "destinations": {
            "stage": {"type": "filesystem"},
            "lake": {"type": "dummy", "completed_prob": 1},
        },
        "pipelines": {"shop": {"source": "shop", "destination": "lake", "staging": "stage"}},
    }
    Shop(tmp_path, None, {"users": MERGE}, **sections).load(users=[{"id": 1}])

    assert list(tmp_path.glob("_data/dev/local/stage/*/users/*"))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_partitioned_lake_made_by_plain_dlt_is_adopted(kind, tmp_path):
    columns = {"columns": {"v": {"partition": True}}}
    tables = {"users": {**MERGE, **columns}, "rates": {"write_disposition": "replace", **columns}}
    rows = [{"id": 1, "v": "a", "tags": ["x", "y"]}, {"id": 2, "v": "b", "tags": ["z"]}]
    lake = tmp_path / "lake"
    resources = [
        dlt.resource(rows, name=name, table_format=kind, **hints) for name, hints in tables.items()
    ]
    place = {"destination": dlt.destinations.filesystem(str(lake)), "dataset_name": "raw"}
    dlt.pipeline("shop", pipelines_dir=str(tmp_path / "dlt"), **place).run(resources)

    shop = Shop(tmp_path / "shop", {"type": kind, "bucket_url": str(lake)}, tables)
    new = [{"id": 1, "v": "c", "tags": ["w"]}]
    shop.load(users=new, rates=new)

    found = shop.select(FAMILY.format("users"), FAMILY.format("rates"))
    assert found == [[(1, "c", "w"), (2, "b", "z")], [(1, "c", "w")]]
    assert all(list((lake / "raw" / name).rglob("v=c")) for name in tables)


def test_delta_takes_a_load_in_one_version(tmp_path):
    shop = Shop(tmp_path, {"type": "delta"}, {"users": MERGE})
    shop.load(users=[{"id": 1, "Größe": 1}, {"id": 2, "Größe": 1}])
    shop.load(users=[{"id": 2, "Größe": 2}, {"id": 3, "Größe": 2}])

    table = DeltaTable(tmp_path / "_data/dev/local/lake/raw/users")
    assert (table.version(), table.count()) == (1, 3)


@pytest.mark.parametrize(
    "entry",
    [{"type": "delta"}, {"type": "iceberg"}, {"type": "iceberg", "credentials": "sqlite:///c.db"}],
    ids=["delta", "iceberg", "iceberg with a catalog"],
)
def test_a_copy_reads_and_writes_only_its_own_lake(entry, tmp_path):
    original = Shop(tmp_path / "original", entry, {"users": MERGE})
    original.load(users=[{"id": 1, "v": 1}], logs=[{"id": 1}])
    original.load(users=[{"id": 2, "v": 1}], logs=[{"id": 2}])
    shutil.copytree(original.root, tmp_path / "l'été 2")
    before, copy = contents(original.root), Shop(tmp_path / "l'été 2", entry, {"users": MERGE})

    copy.load(users=[{"id": 1, "v": 2}])
    assert contents(original.root) == before
    shutil.rmtree(original.root)

    found = copy.select("select id, v from users", "select id from logs")
    assert found == [[(1, 2), (2, 1)], [(1,), (2,)]]
    if entry["type"] == "iceberg":
        newest = max((copy.root / "_data/dev/local/lake/raw/users/metadata").glob("*.json"))
        assert StaticTable.from_metadata(str(newest)).scan().to_arrow().num_rows == 2


def test_plain_files_keep_their_layout_and_format(tmp_path):
    entry = {"type": "filesystem", "bucket_url": "out", "layout": "{table_name}.{load_id}.{ext}"}
    pipeline = {
        "source": "shop",
        "destination": "lake",
        "dataset_name": "raw",
        "loader_file_format": "csv",
    }
    tables = {"rates": {"write_disposition": "replace"}}
    shop = Shop(tmp_path / "l'été", entry, tables, pipelines={"shop": pipeline})
    for number in (1, 2):
        shop.load(rates=[{"id": number}], logs=[{"id": number}])

    names = [path.name for path in shop.root.glob("_data/dev/local/out/raw/*.csv*")]
    assert sorted(name.split(".")[0] for name in names) == ["logs", "logs", "rates"]
    assert shop.select("select id from rates", "select id from logs") == [[(2,)], [(1,), (2,)]]


@pytest.mark.parametrize("kind", LOCAL)
def test_dbt_builds_on_its_earlier_models(kind, tmp_path):
    models = {
        "seen": "{{ config(materialized='incremental') }} select max(id) as id from raw.events",
        "shape": "{{ config(schema='marts') }} select sum(id) as total, 1 as gone from raw.events",
    }
    files = {f"transformations/t/models/{name}.sql": sql for name, sql in models.items()}
    files["transformations/t/dbt_project.yml"] = "{name: t, profile: t}"
    steps = {"t": {"engine": "dbt", "inputs": ["raw"], "output": "out"}}
    entry = {"type": kind, "layout": "{schema_name}/{table_name}/{load_id}.{file_id}.{ext}"}
    shop = Shop(
        tmp_path / "l'été",
        entry if kind == "filesystem" else {"type": kind},
        files=files,
        transformations=steps,
    )
    shop.give(events=[{"id": 1}]).ok("run")
    shop.write(
        "transformations/t/models/shape.sql",
        """{{ config(schema='marts') }} select 'x' as total, uuid() as u, time '10:00' as t,
            [1] as l,
            {'a': 1} as s, null as n, '{}'::json as j, 1::ubigint as b, localtimestamp as naive""",
    )
    shop.give(events=[{"id": 2}]).ok("run")

    found = shop.select("from seen", "select total from out_marts.shape", dataset="out")
    assert found == [[(1,), (2,)], [("x",)]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"catalog_type": "glue"}, "open-source dlt does not offer"),
        ({"capabilities": {"register_tables": True}}, "Did you mean 'register_new_tables'?"),
        ({"table_root_layout": "{dataset_name}"}, "two tables in one folder"),
        ({"table_root_layout": "{table}"}, "cannot be filled in: 'table'"),
        ({"table_root_layout": "s3://a/{table_name}", "bucket_url": "b"}, "one kind of storage"),
        ({"bucket_ur": "lake"}, "Did you mean 'bucket_url'?"),
    ],
)
def test_iceberg_keys_that_cannot_work(keys, message, tmp_path):
    result = Shop(tmp_path, {"type": "iceberg", **keys}).cli("validate")
    assert result.exit_code == 2
    assert message in result.output


def test_a_dataset_whose_name_duckdb_keeps_loads_and_says_why_it_cannot_be_read(tmp_path):
    pipelines = {"shop": {"source": "shop", "destination": "lake", "dataset_name": "temp"}}
    shop = Shop(tmp_path, {"type": "filesystem"}, {"events": CURSOR}, pipelines=pipelines)
    shop.load(events=[{"id": 1}])
    again = shop.load("--json", events=[{"id": 1}, {"id": 2}]).json["steps"][0]
    assert again["tables"]["events"]["loaded"] == 1
    assert "DuckDB keeps that name" in shop.cli("dataset", "temp", "head", "events").stderr


@pytest.mark.parametrize("kind", LOCAL)
def test_metadata_tells_whether_a_table_has_rows(kind, tmp_path):
    flagged = {**MERGE, "columns": {"gone": {"hard_delete": True}}}
    shop = Shop(tmp_path, {"type": kind}, {"users": flagged})
    shop.load(users=[{"id": 1, "gone": False}], logs=[{"id": 1}])
    shop.load(users=[{"id": 1, "gone": True}])

    client = shop.api().pipeline("shop").destination_client()
    found = [client.table(name).has_rows for name in ("logs", "users", "absent")]
    assert found == [True, False, False]
