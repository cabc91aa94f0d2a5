"""A DuckLake's past: which snapshot each run left.

Every function takes a connection whose current database is the lake.
"""

from datetime import datetime

from duckdb import DuckDBPyConnection as Connection

from project.backends.ducklake.lake_catalog import Catalog
from project.backends.snapshots import Entry

# Snapshots belong to the whole lake, and dbt makes many in one run. This table says which one
# ended a run on which dataset. It is outside the datasets, so a restore leaves it whole.
RUNS = "_project_runs"
# These gain a row with every load.
BOOKKEEPING = [RUNS, "_dlt_loads", "_dlt_pipeline_state", "_dlt_version"]
UNRECORDED = "an unfinished run, or another program"
# The id in `inserted_into_table:7,dropped_view:9`. Compaction has other words.
CHANGE = r"(?:^|,)(?:inlined_)?(?:insert|delete|alter|drop)\w*:(\d+)"


def exists(connection: Connection) -> bool:
    return connection.execute("select current_database()").fetchall() != [("memory",)]


def snapshot_times(connection: Connection) -> dict[int, datetime]:
    """Every snapshot that has not expired, oldest first."""
    if not exists(connection):
        return {}
    sql = "select snapshot_id, snapshot_time from ducklake_snapshots(current_database()) order by 1"
    return dict(connection.execute(sql).fetchall())


def note_run(
    connection: Connection, catalog: Catalog, schema: str, step: str, began: datetime
) -> None:
    """Lists the present state, and first whatever was written before the step and is not listed."""
    connection.begin()
    connection.execute(
        f"create table if not exists main.{RUNS} (dataset text, step text, snapshot bigint)"
    )
    [(listed, current)] = connection.execute(
        "select max(snapshot), (from ducklake_current_snapshot(current_database()))"
        f" from main.{RUNS} where dataset = ?",
        [schema],
    ).fetchall()
    missed = _last_change(connection, catalog, schema, listed, began)
    rows = [(UNRECORDED, missed)] if missed and missed != current else []
    for row in [*rows, (step, current)]:
        connection.execute(f"insert into main.{RUNS} values (?, ?, ?)", [schema, *row])
    connection.commit()
    catalog.inline(connection, BOOKKEEPING)


def runs(connection: Connection, catalog: Catalog, schema: str) -> list[Entry]:
    if not (times := snapshot_times(connection)):
        return []
    noted = []
    if _has_runs(connection):
        sql = f"select snapshot, step from main.{RUNS} where dataset = ? order by 1"
        noted = connection.execute(sql, [schema]).fetchall()
    if missed := _last_change(connection, catalog, schema, noted[-1][0] if noted else None):
        noted.append((missed, UNRECORDED))
    return [
        Entry(snapshot=snapshot, time=times[snapshot], after=step)
        for snapshot, step in noted
        if snapshot in times
    ]


def relist(connection: Connection, expiring: list[int], current: int) -> None:
    """A dataset whose last entry is about to expire is listed again, as it is now."""
    if _has_runs(connection):
        connection.execute(
            f"insert into main.{RUNS} select dataset, 'maintain', ? from main.{RUNS}"
            " where dataset in (select schema_name from duckdb_schemas()"
            " where database_name = current_database())"
            " group by dataset having max(snapshot) in ?",
            [current, expiring],
        )


def versions(connection: Connection, catalog: Catalog, schema: str) -> dict[str, str]:
    """For each table a hash of its files and columns, which tells a change with no scan."""
    if not exists(connection):
        return {}
    live = catalog.live
    inlined = r"unnest(regexp_extract_all(changes_made, '(?:^|,)inlined_\w+:(\d+)', 1))::bigint"
    found = connection.execute(
        f"with parts as (select table_id, path as part from {live('data_file')}"
        f" union all select table_id, path from {live('delete_file')}"
        f" union all select table_id, concat(column_id, column_name, column_type)"
        f" from {live('column')}"
        f" union all select id, max(snapshot_id)::text from (select {inlined} as id, snapshot_id"
        f" from {catalog.table('snapshot_changes')}) group by id)"
        " select table_name, md5(concat(table_uuid, string_agg(part, ',' order by part)))"
        f" from parts join {live('table')} using (table_id) join {live('schema')} using (schema_id)"
        " where schema_name = ? group by table_name, table_uuid",
        [schema],
    )
    return dict(found.fetchall())


def changed_since(connection: Connection, catalog: Catalog, snapshot: int) -> set[tuple[str, str]]:
    """The tables and views that were made, written, altered or dropped, as (schema, name)."""
    members = " union all ".join(
        f"select {kind}_id as id, {kind}_name as name, schema_id, begin_snapshot as began,"
        f" end_snapshot as ended from {catalog.table(kind)}"
        for kind in ("table", "view")
    )
    found = connection.execute(
        f"select schema_name, name from ({members})"
        f" join {catalog.table('schema')} using (schema_id)"
        " where began > $after or ended > $after or (ended is null and id::text in"
        f" (select unnest(regexp_extract_all(changes_made, '{CHANGE}', 1))"
        f" from {catalog.table('snapshot_changes')} where snapshot_id > $after))",
        {"after": snapshot},
    )
    return set(found.fetchall())


def _has_runs(connection: Connection) -> bool:
    sql = (
        "from duckdb_tables()"
        " where database_name = current_database() and schema_name = 'main' and table_name = ?"
    )
    return bool(connection.execute(sql, [RUNS]).fetchall())


def _last_change(
    connection: Connection,
    catalog: Catalog,
    schema: str,
    after: int | None,
    before: datetime | None = None,
) -> int | None:
    """The last snapshot between the two that changed a table or a view of `schema`."""
    members = " union all ".join(
        f"select {kind}_id as id, begin_snapshot, schema_id from {catalog.table(kind)}"
        for kind in ("table", "view")
    )
    changed = f"regexp_extract_all(changes_made, '{CHANGE}', 1)"
    [(found,)] = connection.execute(
        f"with members as (from ({members}) where schema_id in"
        f" (select schema_id from {catalog.table('schema')} where schema_name = $schema))"
        f" select max(snapshot_id) from {catalog.table('snapshot')}"
        f" join {catalog.table('snapshot_changes')} using (snapshot_id)"
        " where snapshot_id > $after and coalesce(snapshot_time::timestamptz < $before, true)"
        " and (snapshot_id in (select begin_snapshot from members)"
        f" or list_has_any({changed}, (select list(id::text) from members)))",
        {"schema": schema, "after": after or 0, "before": before},
    ).fetchall()
    return None if found is None else int(found)
