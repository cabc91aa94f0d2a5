"""Whatever a release had begun is carried on, and nothing is read again without need."""

import json
import shutil

import pytest
from support import upgrade_states
from support.databases import needs_the_log
from support.projects import Folder
from support.releases import FIRST, RELEASES, SECOND

pytestmark = pytest.mark.slow

KEYS = {
    FIRST: {"_backfill", "_loads_ahead_of_cursor"},
    SECOND: {"_backfill", "_loads_ahead_of_cursor", "_begun_files", "_database_tables"}
    | {"_former_names", "_shared_keys", "_shared_tables", "_tables"},
}


def read(folder, pipeline, *options):
    """How many rows of each table a run read."""
    [step] = folder.ok("pipeline", pipeline, "run", *options, "--json").json["steps"]
    return {name: counts["read"] for name, counts in step["tables"].items() if counts["read"]}


@pytest.mark.parametrize("release", RELEASES)
def test_every_kind_of_state_is_carried_on(stored_by, tmp_path, release):
    root = tmp_path / "shop"
    assert KEYS[release] <= set(stored_by(release, upgrade_states.store, release, root))
    folder = Folder(root)
    # So all of it must come from the destination.
    shutil.rmtree(root / "_data/dev/pipelines")

    def values(table, columns="n"):
        return folder.rows("raw", f"select {columns} from {table} order by all")

    (asked := root / "sources/asked.txt").unlink()
    read(folder, "ticks", "--from=0", "--to=30", "--chunk=10")
    assert asked.read_text(encoding="utf-8").split() == ["10", "20"]
    read(folder, "ticks")
    assert values("ticks") == [(n,) for n in range(0, 40, 5)]

    assert read(folder, "drafts") == {"drafts": 3}
    assert values("drafts") == [(1,), (2,), (3,)]

    folder.write("inbox/a.csv", "n\n10\n")
    assert read(folder, "inbox") == {"letters": 1}
    assert values("letters") == [(2,), (10,)]

    folder.write("eu/a.csv", "n\n10\n")
    read(folder, "eu", "--full-refresh")
    assert read(folder, "us") == {}
    assert values("sales") == [(2,), (10,)]

    for day, pipeline in [(2, "north"), (3, "south")][release == SECOND :]:
        folder.write("sources/stock.json", json.dumps([{"id": 1, "day": day}]))
        read(folder, pipeline)
    assert values("stock", "id, day") == [(1, 3)]

    first_mark = "select _deleted_at from accounts where id = 1"
    marked = folder.rows("raw", first_mark) if release == SECOND else None
    upgrade_states.change_app(
        folder, "delete from accounts where id = 2; insert into accounts values (5, 5)"
    )
    assert read(folder, "app") == {"accounts": 2}  # The cursor's last row, and the new one.
    assert values("accounts", "id, _deleted_at is null") == [(n, n > 2) for n in range(1, 6)]
    assert marked in (None, folder.rows("raw", first_mark))

    folder.ok("dataset", "raw", "drop", "--yes")
    assert "has no tables" in folder.cli("dataset", "raw", "row-counts").stderr


def test_a_followed_log_goes_on_with_no_new_snapshot(stored_by, tmp_path, postgres):
    needs_the_log(postgres)
    root, slots = tmp_path / "shop", "pg_replication_slots where database = current_database()"
    assert "_slot" in stored_by(SECOND, upgrade_states.store_log, root, postgres.url)
    folder, [slot] = Folder(root), postgres.execute(f"select slot_name from {slots}")
    rows = "select id, v, _deleted_at is null from t order by id"
    untouched = "select _dlt_load_id, _deleted_at from t where id in (1, 5) order by id"
    before = folder.rows("raw", untouched)

    postgres.execute("update t set v = 'later' where id = 4; insert into t values (6, 'new')")
    assert read(folder, "app") == {"t": 2}
    assert folder.rows("raw", rows) == [
        (1, "first", False),
        (2, "pending", True),
        (3, "first", False),
        (4, "later", True),
        (5, "first", True),
        (6, "new", True),
    ]
    assert folder.rows("raw", untouched) == before
    assert postgres.execute(f"select slot_name from {slots}") == [slot]
    folder.ok("pipeline", "app", "drop", "--yes")
    assert postgres.execute(f"select slot_name from {slots}") == []
