"""Saves a table from Python into a dataset, by the same path as any load."""

from collections.abc import Mapping
from typing import Any, cast

import dlt
from dlt.extract import DltSource

from project.environment.context import Context
from project.load.dlt_pipelines import writer
from project.load.pipeline import write
from project.outcome import Outcome
from project.rows.spec.options import TableOptions


def save(
    context: Context,
    outcome: Outcome,
    name: str,
    *,
    dataset: str,
    destination: str,
    table: str,
    data: object,
    hints: Mapping[str, object],
) -> None:
    pipeline = writer(context, name, dataset, destination)
    write(
        context,
        outcome,
        pipeline,
        lambda: _source(pipeline, table, data),
        {table: cast(TableOptions, hints)},
    )


def _source(pipeline: dlt.Pipeline, table: str, data: Any) -> DltSource:
    # A table that a pipeline loads keeps that pipeline's schema, which its contract applies to.
    schemas = pipeline.dataset().schemas
    owner = next((schema for schema in schemas if table in schema.tables), None)
    is_frame = hasattr(data, "columns") or isinstance(data, dict)
    resource = dlt.resource([data] if is_frame else data, name=table)
    return DltSource(owner or dlt.Schema("saved"), "saved", [resource])
