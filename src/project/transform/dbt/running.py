"""Runs the nodes that were chosen, in a draft."""

import logging
import re
from collections.abc import Set
from pathlib import Path

from project.backends.draft import Draft, Relation, Writes
from project.backends.readers.base import python_rows
from project.errors import ProjectError, RunError
from project.masking import mask
from project.outcome import Outcome
from project.transform.dbt import memory
from project.transform.dbt.build import Build, Options
from project.transform.dbt.graph import Node
from project.transform.dbt.project import FAILED, MOST_FAILURES_SHOWN, DbtProject, Ran
from project.transform.transformation import Transformation

ROWS_SHOWN, LONGEST_VALUE_SHOWN = 3, 60
# These store no rows.
LIVE = ("view", "ephemeral")

log = logging.getLogger("project")


def prepare(build: Build, draft: Draft) -> dict[str, str]:
    """Ready the draft. Returns the nodes that are in another schema there, with that schema."""
    models = [(node, node.relation) for node in build.models if node.relation]
    moved = draft.prepare(
        Writes(
            relations=build.relations,
            continued=[
                r for node, r in models if node.is_continued and node.id not in build.afresh
            ],
            schemas={node.relation.schema for node in build.graph.values() if node.relation},
            granted=[relation for node, relation in models if node.has_grants],
        )
    )
    return {id: moved[node.relation] for id, node in build.graph.items() if node.relation in moved}


def run(
    build: Build,
    project: DbtProject,
    schemas: dict[str, str],
    options: Options,
    holds_drops: bool = False,
    threads: int | None = None,
) -> list[Ran]:
    orders = {"ids": sorted(build.ids), "afresh": sorted(build.afresh), "schemas": schemas}
    arguments = ["build", *(["--full-refresh"] if options.full_refresh else [])]
    if threads:
        arguments += ["--threads", str(threads)]
    if not options.writes_json:
        arguments.append("--no-write-json")
        (project.work_dir / "target/manifest.json").unlink(missing_ok=True)
    ended = project.run_quietly(
        arguments, build=orders, widens=sorted(build.loaded), holds_drops=holds_drops
    )
    nodes = ended.get("nodes", [])
    memory.learn(build, ended.get("traces", {}), project.folder)
    build.drops = [sql for sql in ended.get("drops", []) if mask(sql) == sql]
    hooks = [node["sql"] for node in nodes if node["sql"] and "-on-run-end-" in node["name"]]
    build.last_hooks = [sql for sql in hooks if mask(sql) == sql]  # A preview saves them.
    return nodes


def always_published(step: Transformation, project: DbtProject, outcome: Outcome) -> set[str]:
    """The nodes that `always_publish` selects, by dbt's ids."""
    if not (selector := step.entry.always_publish):
        return set()
    try:
        ids = project.selected_by(selector)
    except RunError as error:
        raise step.context.manifest.error(
            ("transformations", step.name, "always_publish"),
            f"dbt cannot use the selector '{selector}': {error.message}",
            "Write it as for dbt's --select, such as tag:monitoring.",
        ) from None
    if not ids:
        outcome.notes.append(f"always_publish: {selector} matches nothing")
    return ids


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
        is_wanted, reads_held = id in always or node.kind == "test", bool(held & {*node.parents})
        # A hook may have written to a table that was not built.
        if (
            is_wanted
            and node.relation
            and node.kind != "source"
            and (id in made or not may_be_view)
        ):
            chosen.append(node)
            as_tables.update([node.relation] if may_be_view and reads_held else [])
        elif node.kind == "source":
            held.update([id] if holds_loads else [])
        elif (node.relation and id in made) or (node.materialized in LIVE and reads_held):
            held.add(id)
    if chosen:
        draft.publish_part([node.relation for node in chosen if node.relation], as_tables)
    return chosen


def name_real_schemas(
    build: Build, project: DbtProject, schemas: dict[str, str], outcome: Outcome
) -> None:
    """Lineage reads what dbt wrote, and must not find a draft's schemas there."""
    real = {hidden: r.schema for id, hidden in schemas.items() if (r := build.graph[id].relation)}
    if not real:
        return

    def renamed(text: str) -> str:
        return re.sub("|".join(real), lambda found: real[found[0]], text)

    for node in outcome.nodes:
        node.depends_on = [renamed(parent) for parent in node.depends_on]
    target = project.work_dir / "target"
    models = {Path(node.file).name for node in build.graph.values() if node.kind == "model"}
    compiled = (path for path in target.glob("compiled/**/*.sql") if path.name in models)
    for path in filter(Path.is_file, [target / "manifest.json", *compiled]):
        path.write_text(renamed(path.read_text("utf-8")), encoding="utf-8")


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
