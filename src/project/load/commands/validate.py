"""What a run would say of tables and their writers, as far as dlt.yml alone can tell."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from project.environment.context import Context
from project.errors import ProjectError, UsageError
from project.extract import Outline
from project.extract.declaration import Declaration
from project.load.decide.whole_reads import doublings, needs_every_row
from project.load.decide.writers import clash
from project.rows.naming import table_name
from project.rows.reading.settings import Settings
from project.rows.spec.table import TableSpec, Writing


def table_mistakes(
    context: Context, outlines: Mapping[str, Outline], notes: list[str]
) -> Iterator[ProjectError]:
    """Gives the mistakes, and adds to `notes`."""
    specs: dict[str, list[TableSpec]] = {}
    for name, outline in outlines.items():
        if built := outline.built:
            source = built.source.clone()
            settings = Settings(source, built.tables, "a stand-in", built.origins)
            chosen = source.selected_resources.values()
            specs[name] = [settings.spec(each, table_name(str(each.table_name))) for each in chosen]
            yield from _partial_reads(Declaration(context, name), settings, specs[name], notes)
    yield from _clashes(context, specs)


def _partial_reads(
    declared: Declaration, settings: Settings, specs: list[TableSpec], notes: list[str]
) -> Iterator[ProjectError]:
    moving, whole = settings.resources_with_cursors, []
    for spec in specs:
        parents = [name for name in settings.feeds.above(spec.resource) if name in moving]
        if needs_every_row(spec, parents):
            whole.append(spec.resource)
            if spec.cursor or parents:
                notes.append(f"{declared.locate(spec, 'incremental')}: {spec.why_read_whole}")
    by_resource = {spec.resource: [spec] for spec in specs}
    for each in doublings(by_resource, settings.feeds, whole, moving, moving):
        yield UsageError(each.cause, each.hint, declared.locate(each.table, "name"))


def _clashes(context: Context, specs: dict[str, list[TableSpec]]) -> Iterator[ProjectError]:
    first: dict[tuple[str, str, str], tuple[str, TableSpec]] = {}
    for name, pipeline in context.manifest.pipelines.items():
        for spec in specs.get(pipeline.source, []):
            if pipeline.table_name:
                spec = replace(spec, table=table_name(pipeline.table_name))
            if isinstance(pipeline.write_disposition, str):
                spec = replace(spec, writing=Writing(pipeline.write_disposition))
            place = (pipeline.destination, pipeline.dataset_name, spec.table)
            other, theirs = first.setdefault(place, (name, spec))
            whole = [each.writing for each in (spec, theirs) if each.writing.loses == "table"]
            if other != name and whole:
                at = Declaration(context, pipeline.source).locate(spec, "write_disposition")
                yield clash(spec.table, name, f"pipeline '{other}'", whole[0], at)
