"""Replaces the output datasets' tables with the cache's."""

from collections.abc import Iterator
from functools import partial

import dlt
import duckdb
import pyarrow as pa
from dlt.common.pipeline import TRefreshMode
from dlt.extract import DltResource, DltSource

from project.backends.readers.base import BATCH_ROWS, never_empty
from project.backends.readers.duckdb import limit_memory
from project.environment.context import Context
from project.errors import RunError, UsageError, suggest
from project.load.dlt_pipelines import writer
from project.load.pipeline import write
from project.outcome import Outcome
from project.sql import identifier
from project.transform.cache.store import INPUTS, Store, TableName

# A table hint that keeps, in the destination, which columns and types were last flushed.
SHAPE = "x-cache-columns"


def flush(
    context: Context, outcome: Outcome, name: str, made: list[TableName] | None = None
) -> list[TableName]:
    """`made` is what a transformation has just built. Returns each (dataset, table) written."""
    store = Store(context, name)
    if not store.path.exists():
        raise RunError(f"cache '{name}' is empty", f"Run: project cache {name} populate")
    written = []
    with store.connect() as connection:
        for dataset, tables in _plan(store, store.tables(connection), made).items():
            pipeline = writer(context, f"cache_{name}_{dataset}", dataset)
            resources = [_resource(connection, table, there) for there, table in tables.items()]
            source = DltSource(dlt.Schema("cache"), "cache", resources)
            is_bound = context.manifest.datasets[dataset].contract not in (None, "evolve")
            refresh = None if is_bound else partial(_refresh, pipeline, resources)
            outcome.dataset = dataset
            write(context, outcome, pipeline, source, refresh=refresh)
            written += [(dataset, source.schema.naming.normalize_tables_path(t)) for t in tables]
    return written


def _plan(
    store: Store, tables: list[TableName], made: list[TableName] | None
) -> dict[str, dict[str, TableName]]:
    """For each dataset, the tables to write and the cache's tables that they are copied from."""
    inputs = [table for table in tables if table[0] == INPUTS]
    stored = [table for table in tables if table[0] != INPUTS]
    results = stored if made is None else made
    is_shared = made is not None and len(store.transformations) > 1
    plan: dict[str, dict[str, TableName]] = {}
    for binding in store.entry.outputs:
        for here, there in (binding.tables or {name: name for _, name in results}).items():
            found = _named(here, results) or _named(here, inputs)
            if is_shared and not _named(here, results) and (_named(here, stored) or not found):
                continue  # It is another transformation's to flush.
            if not found:
                raise RunError(
                    f"cache '{store.name}' has no table '{here}' to write to '{binding.dataset}'",
                    suggest(here, (name for _, name in results)) or "Run its transformation first.",
                )
            if len(found) > 1 or there in plan.get(binding.dataset, {}):
                raise UsageError(
                    f"cache '{store.name}' has several tables for {binding.dataset}.{there}",
                    f"Rename one. If one is left over, run: project cache {store.name} drop",
                )
            plan.setdefault(binding.dataset, {})[there] = found[0]
    return plan


def _named(name: str, tables: list[TableName]) -> list[TableName]:
    return [table for table in tables if table[1].casefold() == name.casefold()]


def _resource(connection: duckdb.DuckDBPyConnection, table: TableName, name: str) -> DltResource:
    columns = [row[:2] for row in connection.execute(f"describe {identifier(*table)}").fetchall()]
    listed = ", ".join(
        # dlt has no type for intervals.
        f"{identifier(column)}{'::text' if kind == 'INTERVAL' else ''} as {identifier(column)}"
        for column, kind in columns
    )

    def batches() -> Iterator[pa.RecordBatch]:
        # A connection has one open result, and dlt may read resources in turns.
        with connection.cursor() as cursor:
            limit_memory(cursor, len(columns))
            cursor.execute(f"select {listed} from {identifier(*table)}")
            # An empty table is still created, or emptied.
            yield from never_empty(cursor.to_arrow_reader(BATCH_ROWS))

    shape = "\n".join(f"{column} {kind}" for column, kind in columns)
    resource = dlt.resource(batches, name=name, write_disposition="replace")
    return resource.apply_hints(additional_table_hints={SHAPE: shape})


def _refresh(pipeline: dlt.Pipeline, resources: list[DltResource]) -> TRefreshMode | None:
    """Tables are made anew, losing their grants, only if a column has gone or changed type."""
    if not pipeline.default_schema_name:
        return None
    stored = pipeline.default_schema.data_tables()
    before = {table.get("resource"): str(table.get(SHAPE, "")) for table in stored}
    for resource in resources:
        now = str(resource.compute_table_schema().get(SHAPE))
        if not set(before.get(resource.name, "").splitlines()) <= set(now.splitlines()):
            return "drop_resources"
    return None
