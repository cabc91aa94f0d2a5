"""Makes dlt's merges tell rows apart by their values, and not by how those are spelled."""

from collections.abc import Iterator
from typing import cast

from dlt.common.data_writers.escape import format_datetime_literal
from dlt.common.destination import PreparedTableSchema
from dlt.common.schema import utils
from dlt.destinations.sql_jobs import SqlMergeFollowupJob

from project.backends.commit.chain import Chain, as_stated, data_columns, having, hinted, name_of
from project.environment.patches.sql_clients import SqlClient


def is_known_by_content(table: PreparedTableSchema) -> bool:
    """Whether a row's id, or that of its root, is the hash by which scd2 knows it again."""
    is_own = [name.lower() for name in having(table, "x-row-version")[:1]] == ["_dlt_id"]
    return table.get("x-merge-strategy") == "scd2" and (is_own or "parent" in table)


def content_columns(table: PreparedTableSchema) -> list[str]:
    times = utils.get_validity_column_names(as_stated(table))
    return [name for name in data_columns(table) if name not in times]


def is_current(sql: SqlClient, root: PreparedTableSchema) -> str:
    """The condition on an scd2 table, with `{row}` before its column."""
    end, caps = hinted(sql, root, "x-valid-to"), sql.capabilities
    if not (mark := utils.get_active_record_timestamp(as_stated(root))):
        return f"{{row}}{end} IS NULL"
    spell = caps.get("format_datetime_literal") or format_datetime_literal
    return f"{{row}}{end} = {spell(mark, caps.timestamp_precision)}"


def declare_unique(root: PreparedTableSchema) -> None:
    """Spares dlt's merge the search for repeated keys."""
    cast(dict[str, object], root)["x-stage-data-deduplicated"] = True


def align_ids(chain: Chain, sql: SqlClient) -> Iterator[str]:
    """Statements to run before a merge that goes by ids.

    An id is a hash of values as the source gave them, so 5 and 5.0 have different ones.
    `versions.py` does the same for an scd2 table with nested tables.
    """
    strategy = chain[0].get("x-merge-strategy")
    if len(chain) == 1 and is_known_by_content(chain[0]) and content_columns(chain[0]):
        yield _take_stored_ids(chain[0], sql)
    elif len(chain) > 1 and strategy in ("upsert", "cdc", "insert-only"):
        yield from _delete_namesakes(chain, sql, keeps_stored=strategy == "insert-only")


def _take_stored_ids(table: PreparedTableSchema, sql: SqlClient) -> str:
    """A staged row that equals a current one in every column gets that row's id."""
    stored, staged = sql.get_qualified_table_names(name_of(table))
    row_id = hinted(sql, table, "x-row-version")
    columns = ", ".join(map(sql.escape_column_name, content_columns(table)))
    current = f"{stored} WHERE {is_current(sql, table).replace('{row}', '')}"
    # A window takes nulls as equal, and unlike such a join is never quadratic.
    return f"""
        UPDATE {staged} SET {row_id} = _dlt_pairs._dlt_match FROM (
            SELECT _dlt_new, MAX(_dlt_old) OVER (PARTITION BY {columns}) AS _dlt_match FROM (
                SELECT NULL AS _dlt_new, {row_id} AS _dlt_old, {columns}
                FROM (SELECT * FROM {current}) AS c
                WHERE NOT EXISTS (SELECT 1 FROM {staged} AS s WHERE s.{row_id} = c.{row_id})
                UNION ALL
                SELECT {row_id}, NULL, {columns} FROM {staged} AS s WHERE NOT EXISTS (
                    SELECT 1 FROM (SELECT * FROM {current}) AS c WHERE s.{row_id} = c.{row_id}
                )
            ) AS _dlt_unmatched
        ) AS _dlt_pairs WHERE {row_id} = _dlt_new AND _dlt_match IS NOT NULL
    """


def _delete_namesakes(chain: Chain, sql: SqlClient, keeps_stored: bool) -> Iterator[str]:
    """Of a stored and a staged row with one key and two ids, one goes with its nested rows."""
    root, side = chain[0], int(keeps_stored)
    stored, staged = sql.get_qualified_table_names(name_of(root))
    if source_filter := SqlMergeFollowupJob.get_merge_conditions(root, sql)[0]:
        staged = f"(SELECT * FROM {staged} WHERE {source_filter})"
    row_id = hinted(sql, root, "row_key")
    key = map(sql.escape_column_name, having(root, "primary_key"))
    same = " AND ".join([*(f"d.{name} = s.{name}" for name in key), f"d.{row_id} <> s.{row_id}"])
    losers = f"SELECT {'ds'[side]}.{row_id} FROM {stored} AS d JOIN {staged} AS s ON {same}"
    for table in reversed(chain):
        link = row_id if table is root else hinted(sql, table, "root_key")
        name = sql.get_qualified_table_names(name_of(table))[side]
        yield f"DELETE FROM {name} WHERE {link} IN ({losers})"
