"""Replaces the output datasets' tables with the cache's."""

from collections.abc import Iterator
from functools import partial

import dlt
import duckdb
import pyarrow as pa
from dlt.common.pipeline import TRefreshMode
from dlt.extract import DltResource, DltSource

from project.errors import RunError, UsageError, suggest
from project.outcome import Outcome
from project.runtime.backends.reader import BATCH_ROWS
from project.runtime.context import Context
from project.runtime.pipelines import writer
from project.steps.cache.store import INPUTS, Store, identifier
from project.steps.load import write

# A table hint that keeps, in the destination, which columns and types were last flushed.
SHAPE = "x-cache-columns"

Table = tuple[str, str]


def flush(
    context: Context, outcome: Outcome, name: str, made: list[Table] | None = None
) -> list[Table]:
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
    store: Store, tables: list[Table], made: list[Table] | None
) -> dict[str, dict[str, Table]]:
    """For each dataset, the tables to write and the cache's tables that they are copied from."""
    inputs = [table for table in tables if table[0] == INPUTS]
    results = [table for table in tables if table[0] != INPUTS] if made is None else made
    users = [t for t in store.context.manifest.transformations.values() if t.cache == store.name]
    plan: dict[str, dict[str, Table]] = {}
    for binding in store.entry.outputs:
        for here, there in (binding.tables or {name: name for _, name in results}).items():
            found = _named(here, results) or _named(here, inputs)
            if made is not None and len(users) > 1 and not _named(here, made):
                continue  # Another transformation on this cache may make it.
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


def _named(name: str, tables: list[Table]) -> list[Table]:
    return [table for table in tables if table[1].casefold() == name.casefold()]


def _resource(connection: duckdb.DuckDBPyConnection, table: Table, name: str) -> DltResource:
    def batches() -> Iterator[pa.RecordBatch]:
        # dlt reads its resources in turns, and a connection has one open result.
        with connection.cursor() as cursor:
            rows = cursor.execute(f"from {identifier(*table)}").to_arrow_reader(BATCH_ROWS)
            # An empty table is still created, or emptied.
            yield next(iter(rows), pa.RecordBatch.from_pylist([], rows.schema))
            yield from rows

    columns = connection.execute(f"describe {identifier(*table)}").fetchall()
    shape = "\n".join(f"{column} {kind}" for column, kind, *_ in columns)
    resource = dlt.resource(batches, name=name, write_disposition="replace")
    return resource.apply_hints(additional_table_hints={SHAPE: shape, "x-keeps-load-id": True})


def _refresh(pipeline: dlt.Pipeline, resources: list[DltResource]) -> TRefreshMode | None:
    """Tables are made anew, losing their grants, only if a column has gone or changed type."""
    stored = pipeline.default_schema.data_tables() if pipeline.default_schema_name else []
    before = {table.get("resource"): str(table.get(SHAPE, "")) for table in stored}
    for resource in resources:
        now = str(resource.compute_table_schema().get(SHAPE))
        if not set(before.get(resource.name, "").splitlines()) <= set(now.splitlines()):
            return "drop_resources"
    return None
