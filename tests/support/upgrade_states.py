"""Pipelines that a release leaves in the middle of something, each with a state of its own."""

import json
import sqlite3
from contextlib import closing

import yaml
from support.projects import Folder
from support.releases import SECOND, no_commit, state_keys
from support.servers import Database

SOURCE = """
    import json
    from pathlib import Path

    import dlt

    def ticks(cursor=dlt.sources.incremental("n", initial_value=0)):
        with Path(__file__).with_name("asked.txt").open("a") as asked:
            print(cursor.start_value, file=asked)
        if cursor.start_value == 10 and Path(__file__).with_name("is_down").exists():
            raise ValueError("the source is down")
        yield [{"n": n} for n in range(0, 40, 5)]

    def stock(cursor=dlt.sources.incremental("day")):
        yield json.loads(Path(__file__).with_name("stock.json").read_text())
"""
APPEND = {"write_disposition": "append"}
KEYED = {"write_disposition": "merge", "primary_key": "id"}


def project_of(root, sources, pipelines):
    """`pipelines` gives each one's source. All load the dataset `raw`."""
    manifest = {
        "sources": sources,
        "pipelines": {
            name: {"source": source, "destination": "duckdb", "dataset_name": "raw"}
            for name, source in pipelines.items()
        },
    }
    return Folder(root, yaml.safe_dump(json.loads(json.dumps(manifest))))


def create(root, inbox="inbox"):
    """`inbox` is the name of the source that reads that folder."""

    def files(folder, table):
        return {"type": "files", "path": folder, "tables": {table: APPEND | {"glob": "*.csv"}}}

    def stock(**more):
        return {"type": "feed.stock", "tables": {"stock": KEYED}, **more}

    mirrored = {"accounts": KEYED | {"incremental": {"cursor_path": "day"}}}
    sources = {
        "ticks": {"type": "feed.ticks", "tables": {"ticks": APPEND}},
        inbox: files("inbox", "letters"),
        "drafts": files("drafts", "drafts"),
        "eu": files("eu", "sales"),
        "us": files("us", "sales"),
        "north": stock(),
        "south": stock(),
        "app": {"type": "sql_database", "credentials": "sqlite:///app.db", "tables": mirrored},
    }
    return project_of(root, sources, {("inbox" if n == inbox else n): n for n in sources})


def change_app(folder, script):
    with closing(sqlite3.connect(folder.root / "app.db")) as database:
        database.executescript(script)


def store(release, root):
    """Returns the keys of the state that it left."""
    folder = create(root)
    csv = {"inbox/a": [1], "inbox/b": [2], "drafts/a": [1, 2, 3], "eu/a": [1], "us/a": [2]}
    for name, numbers in csv.items():
        folder.write(f"{name}.csv", "".join(f"{line}\n" for line in ["n", *numbers]))
    folder.write("sources/feed.py", SOURCE)
    folder.write("sources/stock.json", json.dumps([{"id": 1, "day": 1}]))
    change_app(
        folder,
        "create table accounts (id integer primary key, day integer);"
        " insert into accounts values (1, 1), (2, 2), (3, 3), (4, 4)",
    )
    folder.ok("run", "inbox", "eu", "us", "north", "app", *["--jobs=1"] * (release == SECOND))
    folder.ok("pipeline", "south", "run", *["--accept-changes"] * (release == SECOND))
    folder.ok("pipeline", "drafts", "run", "--limit", 2)
    change_app(folder, "delete from accounts where id = 1")
    folder.ok("pipeline", "app", "run")
    outage = folder.write("sources/is_down", "")
    assert folder.cli("pipeline", "ticks", "run", "--from=0", "--to=30", "--chunk=10").exit_code
    outage.unlink()
    if release == SECOND:  # The first took a renamed source for a new one.
        create(root, inbox="post").ok("pipeline", "inbox", "run")
    return state_keys(folder)


def store_log(root, url):
    """A followed table with a marked row, and a pending load with one change more."""
    server = Database(url)
    source = {"type": "sql_database", "credentials": url, "changes": "log"}
    folder = project_of(root, {"app": source}, {"app": "app"})
    server.execute("create table t (id int primary key, v text)")
    server.execute("insert into t select n, 'first' from generate_series(1, 5) n")
    folder.ok("run")
    server.execute("delete from t where id = 1")
    folder.ok("run")
    server.execute("update t set v = 'pending' where id = 2; delete from t where id = 3")
    with no_commit(SECOND):
        assert folder.cli("run").exit_code == 1
    return state_keys(folder)
