"""Makes a seed anew when its file no longer fits its table. This runs in dbt's process.

dbt only empties the table and fills it again, and would store 1.5 as 2 in an integer column.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch


def install(stack: ExitStack, ids: set[str]) -> None:
    """`ids` are the seeds that may be made anew."""
    from dbt.task.seed import SeedRunner

    usual = SeedRunner.execute

    def execute(runner: Any, seed: Any, manifest: Any) -> object:
        if seed.unique_id in ids and not _fits(runner.adapter, seed):
            seed.config.full_refresh = True
        return usual(runner, seed, manifest)

    stack.enter_context(patch.object(SeedRunner, "execute", execute))


def _fits(adapter: Any, seed: Any) -> bool:
    from dbt_common.clients.agate_helper import from_csv

    if not (table := adapter.get_relation(seed.database, seed.schema, seed.alias)):
        return True
    given, path = seed.config.column_types, Path(seed.root_path, seed.original_file_path)
    try:
        file = from_csv(str(path), text_columns=given, delimiter=seed.config.delimiter)
    except ValueError:  # dbt says what is wrong with it.
        return True
    stored = adapter.get_column_schema_from_query(f"select * from {table} where false")
    if [column.name.lower() for column in stored] != [name.lower() for name in file.column_names]:
        return False
    kinds = [given.get(n) or adapter.convert_type(file, i) for i, n in enumerate(file.column_names)]
    # The database tells which names mean one type.
    casts = ", ".join(f"cast(null as {kind})" for kind in ["text", "integer", "float8", *kinds])
    described = adapter.get_column_schema_from_query(f"select {casts}")
    text, integer, double, *wanted = (column.dtype for column in described)
    for column, old, new in zip(file.columns, stored, wanted, strict=False):
        is_wider = old.dtype == text or (old.dtype, new) == (double, integer)
        is_held = is_wider or not column.values_without_nulls()
        if old.dtype != new and (column.name in given or not is_held):
            return False
    return True
