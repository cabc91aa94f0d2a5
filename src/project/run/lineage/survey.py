"""Builds a profile's lineage from its stored tables and its transformations."""

from collections.abc import Iterable
from contextlib import suppress
from graphlib import TopologicalSorter

from dlt.common.schema.typing import TTableSchema

from project.backends import home_of
from project.backends.readers.base import Reader
from project.backends.readers.schemas import stored_schemas
from project.environment.context import Context
from project.errors import ProjectError
from project.extract import schema_name_of, table_settings
from project.rows.spec.models import walk
from project.rows.values.hints import FIELDS, with_ours
from project.run.lineage.graph import End, Lineage
from project.run.lineage.models import add_models
from project.transform.column_lineage import Place


def survey(
    context: Context, gone: Iterable[Place] = (), compiles: bool = False
) -> tuple[Lineage, dict[str, str]]:
    """The lineage, and why each dataset or transformation that it lacks could not be read.

    With `compiles`, it is that of the models as they are now, and not as they were last built.
    """
    manifest, graph, unread = context.manifest, Lineage(), {}
    for dataset in manifest.homes:
        try:
            with home_of(context, dataset).reader(dataset) as reader:
                _add_tables(graph, context, dataset, reader)
        except ProjectError as error:
            unread[f"dataset '{dataset}'"] = error.message
    for place in gone:
        if place.column and place.column not in graph.columns.setdefault(place.rows, []):
            graph.columns[place.rows].append(place.column)
    for kind, name in TopologicalSorter(manifest.graph()).static_order():
        if kind != "transformation":
            continue
        read = [t for t in graph.columns if t.dataset in map(str.lower, manifest.reads(name))]
        made = [t for t in graph.columns if t.dataset in map(str.lower, manifest.writes(name))]
        if manifest.transformations[name].engine != "dbt":
            _add_opaque(graph, read, made, f"transformation '{name}' is Python")
        elif read or made or not manifest.reads(name):
            try:
                add_models(graph, context, name, compiles)
            except ProjectError as error:
                unread[f"transformation '{name}'"] = error.message
                _add_opaque(graph, read, made, f"transformation '{name}' does not compile")
    graph.end_at_sources()
    return graph, unread


def _add_opaque(graph: Lineage, read: list[Place], made: list[Place], why: str) -> None:
    for table in (each for each in made if each not in graph.ends):
        graph.unclear.add(table)
        for parent in (each for each in read if each not in made):
            graph.children[parent].add(table)
        for column in ["", *graph.columns[table]]:
            graph.ends[table._replace(column=column)].add(End("unknown", why))


def _add_tables(graph: Lineage, context: Context, dataset: str, reader: Reader) -> None:
    tables = reader.tables()
    for table in (name for name in tables if not name.lower().startswith("_dlt_")):
        with suppress(ProjectError):  # A view whose table is gone.
            graph.columns[Place.of(dataset, table)] = [
                name.lower() for name in reader.columns(table).names
            ]
    writers = [each for each in context.manifest.pipelines.values() if each.dataset_name == dataset]
    schemas = stored_schemas(reader.records()) if writers else {}
    for pipeline in writers if schemas else ():
        for name, hints in schemas.get(schema_name_of(context, pipeline), {}).items():
            if (place := Place.of(dataset, name)) in graph.columns:
                aliases = _aliases(context, pipeline.source, hints.get("resource"))
                _add_fields(graph, place, pipeline.source, hints, aliases)


def _aliases(context: Context, source: str, resource: str | None) -> dict[str, str]:
    """A `validate` model may read a field under one name and give it under another."""
    with suppress(ProjectError):
        if model := table_settings(context, source).get(str(resource), {}).get("validate"):
            return {
                ".".join(f.output for f in path): ".".join(f.inputs[0] for f in path)
                for path in walk(model)
            }
    return {}


def _add_fields(
    graph: Lineage, table: Place, source: str, hints: TTableSchema, aliases: dict[str, str]
) -> None:
    origin = f"source {source}, {hints.get('resource') or table.table}"
    noted = with_ours(hints).get(FIELDS, {})
    fields = {column.lower(): field for column, field in noted.items()}
    graph.ends[table].add(End("source", origin))
    for column in graph.columns[table]:
        if field := fields.get(column) or fields.get(column.partition("__v_")[0]):
            end = End("field", f"{origin}: {aliases.get(field, field)}")
        elif column.startswith("_dlt_"):
            end = End("note", "added by the load")
        else:
            end = End("unknown", f"no load has yet seen its field in {origin}")
        graph.ends[table._replace(column=column)].add(end)
