"""A run shows every reason to stop, and --accept-changes accepts those that were shown."""

import sqlite3
from contextlib import closing

import pytest
from support.lives import Life

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]

EMPTY = "table 'people' has 1 rows, and the source now shows none"
CURSORS = [f"table '{name}' would not equal a first load" for name in ("clicks", "views")]


def execute(life, script):
    with closing(sqlite3.connect(life.root / "app.db")) as database:
        database.executescript(script)


@pytest.fixture
def life(tmp_path):
    """Two appended tables whose cursors have just been edited, and a mirror."""
    tables = {name: {"incremental": "u"} for name in ("clicks", "views", "people")}
    source = {"type": "sql_database", "credentials": "sqlite:///app.db", "tables": tables}
    life = Life(tmp_path, source=source)
    for name in tables:
        key = "primary key" if name == "people" else ""
        execute(
            life, f"create table {name} (id int {key}, u int); insert into {name} values (1, 1)"
        )
    life.run()
    tables["clicks"]["incremental"] = tables["views"]["incremental"] = "id"
    return life


def live_people(life):
    return life.values(table="people where _deleted_at is null")


def test_every_reason_is_shown_at_once(life):
    execute(life, "delete from people")
    error = life.stops()
    assert all(reason in error for reason in [*CURSORS, EMPTY])
    life.run(None, "--accept-changes")
    assert live_people(life) == [] and life.values(table="clicks") == [1]


@pytest.mark.parametrize("has_stopped", [True, False])
def test_accepting_an_edit_does_not_accept_an_empty_source(life, has_stopped):
    if has_stopped:
        assert EMPTY not in life.stops()
    execute(life, "delete from people")
    error = life.stops(None, "--accept-changes")
    assert EMPTY in error and CURSORS[0] not in error
    assert live_people(life) == [1]
    life.run(None, "--accept-changes")
    assert live_people(life) == []


def test_what_is_accepted_unseen_is_named(life):
    notes = life.run(None, "--accept-changes")["notes"]
    assert "accepted: table 'clicks': its cursor was 'u', and is now 'id'" in notes
