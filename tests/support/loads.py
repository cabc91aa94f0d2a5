"""A project whose source reads its rows from a file, with a table of each kind."""

import json
import os
import signal
import sys
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
from support.projects import Folder
from support.servers import new_database

SOURCE = """
import json
from pathlib import Path

import dlt

from project import stop_early

def feed(nested):
    for row in json.loads((Path(__file__).parent / "rows.json").read_text(encoding="utf-8")):
        if row == "fail":
            raise ConnectionError("the feed broke")
        if row == "stop":
            return stop_early("the quota is spent")
        yield {key: value for key, value in row.items() if nested or key != "tags"}

def table(name):
    kind, _, nested = name.partition("_")

    def whole():
        yield from feed(nested)

    def new(cursor=dlt.sources.incremental("u", initial_value=0)):
        yield from feed(nested)

    return dlt.resource(
        whole if kind == "replace" else new,
        name=name + "s",
        write_disposition=kind,
        primary_key="id" if kind == "merge" else None,
    )

@dlt.source
def source(kinds: str = "append merge replace append_nested merge_nested replace_nested"):
    return [table(name) for name in kinds.split()]
"""


def batch(*ids, u=None, **more):
    """Rows whose cursor `u` is their id, unless it is given."""
    return [
        {"id": id_, "u": u or id_, "tags": [f"{id_}/{u or id_}/{n}" for n in range(2)], **more}
        for id_ in ids
    ]


class Shop(Folder):
    """Pipeline `shop` loads the tables `appends`, `merge_nesteds`… into the dataset `raw`."""

    def __init__(self, root, destination="{type: duckdb}", kinds=None, pipeline="", more=""):
        arguments = f", kinds: {kinds}" if kinds else ""
        manifest = (
            f"sources:\n  feed: {{type: feed.source{arguments}}}\n"
            f"destinations:\n  db: {destination}\n"
            "pipelines:\n"
            f"  shop: {{source: feed, destination: db, dataset_name: raw, {pipeline}}}\n{more}"
        )
        super().__init__(root, manifest, {"sources/feed.py": SOURCE})

    def offer(self, rows):
        self.write("sources/rows.json", json.dumps(rows))

    def load(self, rows, *options):
        self.offer(rows)
        return self.ok("pipeline", "shop", "run", *options)

    def fail(self, rows, *options):
        self.offer(rows)
        result = self.cli("pipeline", "shop", "run", *options)
        assert result.exit_code == 1, result.output
        return result

    def ids(self, table):
        return [id_ for (id_,) in self.rows("raw", f"select id from {table} order by id")]

    def execute(self, *statements):
        with self.api().pipeline("shop").sql_client() as client:
            return [client.execute_sql(statement) for statement in statements][-1]

    def contents(self):
        """Every row and every nested row of all six tables. An orphan shows with no id."""
        selects = []
        for kind in ("append", "merge", "replace"):
            root = f"{kind}_nesteds"
            selects += [
                f"select '{kind}s', id, u, '' from {kind}s",
                f"select '{root}', id, u, value from {root} p"
                f" full join {root}__tags c on c._dlt_parent_id = p._dlt_id",
            ]
        return sorted(self.rows("raw", " union all ".join(selects)), key=str)


def expected(rows):
    """What `Shop.contents` gives once `rows`, all that the feed ever held, are loaded."""
    latest = list({row["id"]: row for row in rows}.values())
    found = []
    for kind, kept in {"append": rows, "merge": latest, "replace": rows}.items():
        found += [(f"{kind}s", row["id"], row["u"], "") for row in kept]
        found += [(f"{kind}_nesteds", r["id"], r["u"], tag) for r in kept for tag in r["tags"]]
    return sorted(found, key=str)


@pytest.fixture(params=["duckdb", "ducklake", "postgres"])
def destination(request):
    with ExitStack() as stack:
        if request.param == "postgres":
            yield f"{{type: postgres, credentials: '{stack.enter_context(new_database()).url}'}}"
        else:
            yield f"{{type: {request.param}}}"


def run_until(root, point, log, number=signal.SIGKILL):
    """In a process of its own: run the pipeline, and signal itself at its `point`-th write.

    The writes are SQL statements that change rows, commits, and the renames and removals by which
    dlt moves a package on. Each is named in the file `log` just before it happens.
    """
    from dlt.destinations.impl.duckdb.sql_client import DuckDbSqlClient

    from project.cli import app

    clients, seen = [DuckDbSqlClient], []
    if find_spec("psycopg2"):
        from dlt.destinations.impl.postgres.sql_client import Psycopg2SqlClient

        clients.append(Psycopg2SqlClient)

    def reach(name):
        seen.append(name)
        print(name, file=names, flush=True)
        if len(seen) - 1 == point:
            os.kill(os.getpid(), number)

    def watch_files(event, arguments):
        if event in ("os.rename", "os.remove", "os.rmdir", "shutil.rmtree"):
            path = str(arguments[event == "os.rename"])
            if "pipelines" in path or not path.startswith(os.sep):
                reach(f"{event} {path.partition('pipelines')[2] or path}")

    for client in clients:

        def execute_sql(self, sql, *args, execute=client.execute_sql):
            if (verb := str(sql).split()[0]) in ("INSERT", "DELETE", "CREATE", "ALTER", "DROP"):
                reach(verb)
            return execute(self, sql, *args)

        def commit_transaction(self, commit=client.commit_transaction):
            reach("COMMIT")
            commit(self)
            reach("committed")

        client.execute_sql, client.commit_transaction = execute_sql, commit_transaction

    os.chdir(root)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("w", encoding="utf-8") as names, log.with_suffix(".out").open("w") as output:
        sys.stdout = sys.stderr = output
        sys.addaudithook(watch_files)
        try:
            app(["pipeline", "shop", "run"])
        except SystemExit as end:
            output.flush()
            os._exit(end.code)
