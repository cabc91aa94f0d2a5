"""Tells whether a load's file is in its table, where a run died before dlt had noted that."""

import json
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import cast

import pyarrow.parquet as pq
from dlt.common.destination.client import WithStagingDataset
from dlt.common.schema.typing import C_DLT_ID, C_DLT_LOAD_ID
from dlt.common.storages import FileStorage
from dlt.common.storages.load_storage import ParsedLoadJobFileName
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.backends.commit.stored import SqlRows
from project.rows.plan import Listed
from project.rows.stored import Abilities
from project.rows.values import as_list


def is_inserted(client: SqlJobClientBase, load_id: str, file: Path) -> bool:
    """Whether the table that the file goes to has each of its rows' ids."""
    job = ParsedLoadJobFileName.parse(file.name)
    row_id, of_load = map(client.schema.naming.normalize_path, (C_DLT_ID, C_DLT_LOAD_ID))
    if not (missing := _ids(file, job.file_format, row_id)):
        return False
    # A source may bring ids of its own, which an earlier load has stored too.
    is_marked = of_load in client.schema.get_table_columns(job.table_name)
    only = Listed(of_load, [load_id]) if is_marked else None
    with ExitStack() as stack:
        staging = cast(WithStagingDataset, client)  # As each of dlt's SQL clients is.
        if staging.should_load_data_to_staging_dataset(job.table_name):
            stack.enter_context(staging.with_staging_dataset())
        stored = stack.enter_context(closing(SqlRows(Abilities(), client, nullcontext)))
        for (ids,) in stored.scan(job.table_name, [row_id], only):
            missing.difference_update(as_list(ids))
    return not missing


def _ids(file: Path, file_format: str, row_id: str) -> set[object]:
    """Empty for a format that has no rows, or whose rows are SQL."""
    if file_format == "parquet":
        with pq.ParquetFile(file) as rows:
            return {each for column in rows.read([row_id]).columns for each in column.to_pylist()}
    if file_format == "jsonl":
        with FileStorage.open_zipsafe_ro(str(file), "rb") as lines:
            return {json.loads(line).get(row_id) for line in lines if line.strip()}
    return set()
