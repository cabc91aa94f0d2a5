"""Which steps each step runs after: those that dlt.yml names, and those whose data it reads."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from project.backends.access import places
from project.environment.config import Settings
from project.manifest import Manifest
from project.manifest.resolved import Step
from project.run.graph import reachable


def step_graph(manifest: Manifest) -> dict[Step, set[Step]]:
    """A source may read what its own rows go into. Such a loop is cut at a read that was only
    seen, and that pipeline reads what the run before left."""
    graph = manifest.graph()
    position = {step: number for number, step in enumerate(graph)}

    def is_backwards(edge: tuple[Step, Step]) -> bool:
        reader, writer = edge
        return writer[0] == "pipeline" and position[writer] > position[reader]

    for reader, writer in sorted(_seen_reads(manifest), key=is_backwards):
        if reader != writer and reader not in reachable(graph, {writer}):
            graph[reader].add(writer)
    return graph


def _seen_reads(manifest: Manifest) -> Iterator[tuple[Step, Step]]:
    """Each pipeline with a step that writes where its source reads."""
    settings = Settings(manifest, Path.home() / ".dlt")
    stored_at = cache(partial(places.of_destination, settings))
    writers: dict[tuple[str, str], list[Step]] = {}
    for step in manifest.graph():
        for dataset in manifest.outputs(step):
            if step[0] == "pipeline" or dataset in manifest.homes:
                place = manifest.destination_for(step, dataset), _folded(dataset)
                writers.setdefault(place, []).append(step)
    known = {dataset for _, dataset in writers}
    for name, pipeline in manifest.pipelines.items():
        read = places.of_source(settings, pipeline.source)
        if not (read.databases or read.folders):
            continue
        schemas = set()
        for own in read.databases:
            if any(own.is_same(db) for at, _ in writers for db in stored_at(at).databases):
                schemas |= {*_schemas(settings, pipeline.source, own)}
        for (destination, dataset), steps in writers.items():
            # dbt puts a model with a schema of its own into `<dataset>_<schema>`.
            is_dbt = any(kind == "transformation" for kind, _ in steps)
            custom = {s for s in schemas - known if is_dbt and s.startswith(f"{dataset}_")}
            if any(read.reach(stored_at(destination), s, schemas) for s in (dataset, *custom)):
                yield from ((("pipeline", name), step) for step in steps)


def _schemas(settings: Settings, source: str, database: places.Database) -> Iterator[str]:
    """Its own, those that single tables have, and those that its queries name."""
    given: dict[str, Any] = settings.get("sources", source) or {}
    yield str(given.get("schema") or database.default_schema).lower()
    for section in given.values():
        if isinstance(section, dict) and section.get("schema"):
            yield str(section["schema"]).lower()
    for table in settings.manifest.sources[source].tables.values():
        for sql in filter(None, (table.get("query"), table.get("where"))):
            import sqlglot

            with suppress(sqlglot.errors.SqlglotError):  # The database may know more SQL.
                found = sqlglot.parse_one(sql, read=database.dialect).find_all(sqlglot.exp.Table)
                yield from (each.db.lower() for each in found if each.db)


def _folded(dataset: str) -> str:
    """The schema's name as dlt makes it: `Shop-Raw` and `shopRaw` become `shop_raw`."""
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W+", "_", dataset).lower()
