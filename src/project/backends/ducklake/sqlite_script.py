"""A script that changes a SQLite catalog, or copies it to a branch and back. It reads JSON.

It runs in a process of its own: a second copy of SQLite would take the locks of DuckDB's copy.
"""

import json
import sqlite3
import sys

SCHEDULED = "ducklake_files_scheduled_for_deletion"


def execute(catalog: sqlite3.Connection, statements: list[str]) -> None:
    catalog.executescript(";".join(statements))


def head(catalog: sqlite3.Connection, queries: list[str]) -> str:
    return repr([catalog.execute(query).fetchall() for query in queries])


def fork(catalog: sqlite3.Connection, branch: str, token: str, queries: list[str]) -> None:
    copy = sqlite3.connect(branch)
    catalog.backup(copy)
    copy.executescript(
        f"begin; delete from {SCHEDULED}; create table project_spared as select * from {SCHEDULED};"
        f"create trigger project_spares before insert on {SCHEDULED} begin insert into"
        " project_spared values (new.data_file_id, new.path, new.path_is_relative,"
        " new.schedule_start); select raise(ignore); end;"
        "create table project_fork (token varchar, head varchar, snapshot bigint)"
    )
    copy.execute(
        "insert into project_fork select ?, ?, max(snapshot_id) from ducklake_snapshot",
        [token, head(copy, queries)],
    )
    copy.commit()
    copy.close()


def publish(catalog: sqlite3.Connection, branch: str, now: str, queries: list[str]) -> bool:
    catalog.execute("attach ? as branch", [branch])
    catalog.execute("begin immediate")
    [(forked, snapshot)] = catalog.execute("select head, snapshot from branch.project_fork")
    if head(catalog, queries) != forked:
        return False
    listing = (
        "select name, sql from {}.sqlite_master where type = 'table' and name glob 'ducklake_*'"
    )
    old, new = (dict(catalog.execute(listing.format(side))) for side in ("main", "branch"))
    for name in sorted({*old, *new} - {SCHEDULED}):
        table = '"{}"'.format(name.replace('"', '""'))
        if old.get(name) != new.get(name):
            catalog.execute(f"drop table if exists main.{table}")
            catalog.execute(new.get(name, ""))
        if name in new:
            catalog.execute(f"delete from main.{table}")
            catalog.execute(f"insert into main.{table} select * from branch.{table}")
    catalog.execute(f"insert into main.{SCHEDULED} select * from branch.project_spared")
    catalog.execute(
        "update main.ducklake_snapshot set snapshot_time = ? where snapshot_id > ?", [now, snapshot]
    )
    catalog.commit()
    return True


def origin(catalog: sqlite3.Connection) -> object:
    return catalog.execute("select token, snapshot, head from project_fork").fetchone()


def main() -> None:
    command, file, *arguments = json.load(sys.stdin)
    try:
        catalog = sqlite3.connect(file, timeout=30, isolation_level=None)
        print(json.dumps(globals()[command](catalog, *arguments)))
        catalog.close()
    except sqlite3.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
