"""Fills in the template. Everything is escaped and masked on its way in."""

from base64 import b64encode
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from project.masking import mask
from project.outcome import Outcome, TableCounts
from project.run import waiting
from project.run.history import History
from project.run.history.health import check_health
from project.run.lineage.graph import Lineage
from project.run.order import step_graph
from project.run.report.lineage import Rejects, ShownTable, Tables, trace
from project.run.report.ways import stops
from project.transform.column_lineage import Place

RUNS_SHOWN = 40


def render(
    history: History,
    tables: Tables,
    rejects: list[Rejects],
    unread: dict[str, str],
    columns: Lineage,
) -> str:
    """`unread` says, for each dataset or view that could not be read, why."""
    manifest, runs = history.manifest, history.runs(RUNS_SHOWN)
    # A step that seldom runs may have dropped out of the recent runs.
    latest = [history.last(*step, "ok", "failed") for step in manifest.graph()]
    good = [history.last_success(*step) for step in manifest.graph()]
    latest = [_completed(step, before) for step, before in zip(latest, good, strict=True)]
    recent = [step for run in runs for step in run.steps]
    boxes = trace(manifest, tables, [step for step in [*latest, *recent, *good] if step])
    loads: dict[ShownTable, list[tuple[Outcome, TableCounts]]] = {}
    for step in reversed(recent):
        for name, counts in step.tables.items():
            if table := tables.get((str(step.dataset).lower(), name.lower())):
                loads.setdefault(table, []).append((step, counts))
    ways, positions = stops(columns)
    environment = Environment(
        loader=PackageLoader("project.run.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: mask(value) if type(value) is str else value,
    )
    environment.filters["number"] = "{:,}".format
    environment.filters["counted"] = lambda n, noun: f"{n:,} {noun}{'' if n == 1 else 's'}"
    environment.filters["time"] = "{:%Y-%m-%d %H:%M} UTC".format
    script = environment.get_template("page.js").render()
    return environment.get_template("page.html").render(
        # The page's policy lets this one script run, and nothing be fetched.
        script=Markup(script),
        script_hash=Markup(b64encode(sha256(script.encode()).digest()).decode()),
        manifest=manifest,
        now=datetime.now(UTC),
        checks=check_health(history),
        after=step_graph(manifest),
        runs=runs,
        tables=list(tables.values()),
        ids={table: f"t{number}" for number, table in enumerate([*tables.values(), *boxes])},
        stops=ways,
        stop_of=lambda t, column="": positions.get(Place.of(t.dataset, t.name, column)),
        boxes=boxes,
        drawn=set(boxes),
        loads=loads,
        tests=[n for step in latest if step for n in step.nodes if n.kind.endswith("test")],
        preview=waiting.load(manifest),
        rejects=rejects,
        unread=unread,
    )


def _completed(step: Outcome | None, last_success: Outcome | None) -> Outcome | None:
    """A run may build a part of a dbt project. The other nodes stand as they were."""
    if not step or not last_success:
        return step
    nodes = {(node.kind, node.name): node for node in [*last_success.all_nodes, *step.nodes]}
    return replace(step, nodes=list(nodes.values()))
