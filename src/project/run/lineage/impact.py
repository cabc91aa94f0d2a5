"""Tells which marts a load's schema changes affect."""

import logging
import re
from collections.abc import Iterator, Sequence

from project.environment.context import Context
from project.outcome import Outcome
from project.rows.naming import NamingConvention
from project.transform.column_lineage import Place

# The lines of `schema_changes` after which a model may fail, or miss values.
BREAKING = re.compile(
    r"dropped table (?P<dropped>.+)|dropped column (?P<gone>.+)"
    r"|column (?P<changed>.+) (?:changed from|no longer came) .*"
    r"|new column (?P<varied>.+)__v_\w+ \(.*"
)
# A database says so even when it has no new rows.
GONE_FROM_DATABASE = re.compile(r"(.+): the source no longer has the column (.+)")
MOST_NAMED = 10
log = logging.getLogger("project")


def note_affected_marts(context: Context, outcomes: Sequence[Outcome]) -> None:
    """Add to each load's notes what its schema changes mean for the marts."""
    manifest = context.manifest
    read = {dataset for name in manifest.transformations for dataset in manifest.reads(name)}
    changes = [
        (outcome, place)
        for outcome in outcomes
        if outcome.kind == "pipeline" and outcome.dataset in read
        for place in dict.fromkeys(_changed(outcome))
    ]
    if not changes:
        return
    from project.run.lineage.survey import survey

    try:
        with context.active():
            graph, _ = survey(context, [place for _, place in changes])
    except Exception:  # The data is loaded by now, and that result stands.
        log.debug("the lineage cannot be told", exc_info=True)
        return
    for outcome, place in changes:
        if marts := graph.marts_fed_by(place):
            more = f" and {len(marts) - MOST_NAMED} more" if marts[MOST_NAMED:] else ""
            named = ", ".join(marts[:MOST_NAMED])
            outcome.notes.append(f"the change to {place} affects {named}{more}")


def _changed(load: Outcome) -> Iterator[Place]:
    for found in filter(None, map(BREAKING.fullmatch, load.schema_changes)):
        yield Place.of(str(load.dataset), *found[str(found.lastgroup)].split(".", 1))
    for found in filter(None, map(GONE_FROM_DATABASE.fullmatch, load.notes)):
        for field in re.findall("'(.+?)'", found[2]):
            yield Place.of(str(load.dataset), found[1], NamingConvention().normalize_path(field))
