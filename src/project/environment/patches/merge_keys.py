"""On every SQL destination, dlt joins a merge key's parts: (1, 23) is then (12, 3).

Test: `tests/backends/test_row_identity.py`.
"""

from collections.abc import Sequence

from dlt.destinations.sql_jobs import SqlMergeFollowupJob

_DLTS_CLAUSE = SqlMergeFollowupJob.gen_merge_key_present_clause


def key_is_staged(
    job: type[SqlMergeFollowupJob],
    key: Sequence[str],
    staged: str,
    source_filter: str | None = None,
) -> str | None:
    if len(key) < 2:
        return _DLTS_CLAUSE(key, staged, source_filter)
    rows = f"{staged} WHERE {source_filter}" if source_filter else staged
    if job.requires_temp_table_for_delete():  # It has no correlated subqueries.
        return f"({', '.join(key)}) IN (SELECT {', '.join(key)} FROM {rows})"
    # The changed table has no alias, so the staged parts take other names.
    parts = ", ".join(f"{name} AS _dlt_part_{n}" for n, name in enumerate(key))
    same = " AND ".join(f"_dlt_part_{n} = {name}" for n, name in enumerate(key))
    return f"EXISTS (SELECT 1 FROM (SELECT {parts} FROM {rows}) AS _dlt_keys WHERE {same})"
