"""Runs the nodes that were chosen, in a draft."""

import logging
from collections.abc import Set

from project.backends.draft import Draft, Relation, Writes
from project.backends.readers.base import python_rows
from project.errors import ProjectError
from project.outcome import Outcome
from project.transform.dbt import memory
from project.transform.dbt.build import Build, Options
from project.transform.dbt.graph import Node
from project.transform.dbt.project import FAILED, MOST_FAILURES_SHOWN, DbtProject, Ran

ROWS_SHOWN, LONGEST_VALUE_SHOWN = 3, 60
# These store no rows.
LIVE = ("view", "ephemeral")

log = logging.getLogger("project")


def prepare(build: Build, draft: Draft) -> None:
    granted = [node.relation for node in build.models if node.relation and node.has_grants]
    schemas = {node.relation.schema for node in build.graph.values() if node.relation}
    draft.prepare(Writes(build.relations, schemas, granted))


def run(
    build: Build,
    project: DbtProject,
    options: Options,
    threads: int | None = None,
    renews_seeds: bool = False,
) -> list[Ran]:
    orders = {"ids": sorted(build.ids), "afresh": sorted(build.afresh)}
    arguments = ["build", *(["--full-refresh"] if options.full_refresh else [])]
    if threads:
        arguments += ["--threads", str(threads)]
    if not options.writes_json:
        arguments.append("--no-write-json")
        (project.work_dir / "target/manifest.json").unlink(missing_ok=True)
    seeds = _renewable_seeds(build) if renews_seeds else []
    ended = project.run_quietly(arguments, build=orders, widens=sorted(build.loaded), seeds=seeds)
    memory.learn(build, ended.get("traces", {}), project.folder)
    return ended.get("nodes", [])


def _renewable_seeds(build: Build) -> list[str]:
    """A view that reads a seed as a source may be built first, and would be dropped with it."""
    graph = build.graph
    parents = (graph[id] for n in graph.values() if n.materialized in LIVE for id in n.parents)
    viewed = {node.relation for node in parents if node.kind == "source"}
    seeds = (node for node in build.models if node.kind == "seed" and node.may_refresh)
    return [node.id for node in seeds if node.relation not in viewed]


def publish_anyway(
    build: Build, always: Set[str], nodes: list[Ran], draft: Draft, holds_loads: bool
) -> list[Node]:
    """After a failure, publish the tables of `store_failures` and the nodes in `always`.

    Returns those. A view among them that reads what is held back is published as its rows.
    """
    made = {node["id"] for node in nodes if node["status"] in ("success", "pass", "warn", "fail")}
    chosen: list[Node] = []
    held: set[str] = set()
    as_tables: set[Relation] = set()
    for id, node in build.graph.items():
        may_be_view = node.materialized in ("view", "test")
        reads_held = not held.isdisjoint(node.parents)
        is_wanted = node.kind == "test" or (id in always and node.kind != "source")
        # A hook may have written to a table that was not built.
        if is_wanted and node.relation and (id in made or not may_be_view):
            chosen.append(node)
            as_tables.update([node.relation] if may_be_view and reads_held else [])
        elif node.kind == "source":
            held.update([id] if holds_loads else [])
        elif (node.relation and id in made) or (node.materialized in LIVE and reads_held):
            held.add(id)
    if chosen:
        draft.publish_part([node.relation for node in chosen if node.relation], as_tables)
    return chosen


def show_failed_rows(outcome: Outcome, nodes: list[Ran], draft: Draft, project: DbtProject) -> None:
    """They go in the nodes' messages, and not in the error, which alerts carry elsewhere."""
    failed = [
        pair for pair in zip(nodes, outcome.nodes, strict=True) if pair[0]["status"] in FAILED
    ]
    for ran, result in failed:
        result.sql_file = ran["file"] and str(project.folder / ran["file"])
    tests = [
        (ran["sql"], result) for ran, result in failed if ran["status"] == "fail" and ran["sql"]
    ]
    if not tests:
        return
    with draft.drafted() as readers:
        for sql, result in tests[:MOST_FAILURES_SHOWN]:
            try:
                reader = readers(project.target.schema)
                reader.find_files_in([project.folder])
                rows = reader.query(
                    f"select * from (\n{sql}\n) failing limit {ROWS_SHOWN}"
                ).read_all()
                for row in python_rows(rows):
                    cells = zip(rows.column_names, row, strict=True)
                    result.message += "\n" + ", ".join(f"{name}={_short(v)}" for name, v in cells)
            except ProjectError:  # It may need a plugin or a setting of dbt's own session.
                log.debug("the rows of %s cannot be read", result.name, exc_info=True)


def _short(value: object) -> str:
    text = "null" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= LONGEST_VALUE_SHOWN else f"{text[:LONGEST_VALUE_SHOWN]}…"
