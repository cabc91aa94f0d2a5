"""What a dbt build must build, and what to remember of it. `running.py` runs it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from project.backends.draft import Draft, Relation
from project.backends.readers.base import Readers
from project.errors import UsageError
from project.outcome import Mark, Memory, Outcome
from project.transform.cache.store import BOOKKEEPING
from project.transform.dbt import graph as graphs
from project.transform.dbt.graph import Graph, Node
from project.transform.dbt.profile import read_yaml
from project.transform.dbt.project import DbtProject
from project.transform.dbt.taken_back import Sources
from project.transform.digest import ENV_VAR, Stamps, stamps_of, text_digest

# What dbt_project.yml says to every node, apart from the settings that dbt hands down.
SHARED_SETTINGS = ("vars", "flags", "dispatch", "quoting")


@dataclass(frozen=True)
class Options:
    if_changed: bool = False
    select: Sequence[str] = ()
    full_refresh: bool = False
    # Writing dbt's manifest.json and run_results.json takes longer than a small model.
    writes_json: bool = True


@dataclass
class Build:
    """Plain data, so that a preview can keep it until `publish`."""

    graph: Graph
    # The published tables as they were before the build, and the inputs' names.
    stamps: Stamps
    inputs: list[Relation]
    last: Memory
    is_partial: bool
    epoch: str | None = None
    ids: set[str] = field(default_factory=set)
    afresh: set[str] = field(default_factory=set)
    marks: dict[str, dict[str, Mark]] = field(default_factory=dict)
    last_hooks: list[str] = field(default_factory=list)
    drops: list[str] = field(default_factory=list)

    @property
    def models(self) -> list[Node]:
        """The nodes to build that are tables or views."""
        return [node for id, node in self.graph.items() if id in self.ids and node.relation]

    @property
    def relations(self) -> list[Relation]:
        return [node.relation for node in self.models if node.relation]

    @property
    def watched(self) -> Memory:
        """The tables and the project's own views whose stamps count."""
        views = {n.relation for n in self.graph.values() if n.materialized == "view" and n.relation}
        tables = {relation for node in self.graph.values() for relation in node.stamped}
        return Memory(tables=sorted(tables - views), views=sorted(views))


def parse(project: DbtProject, code: dict[str, object], select: Sequence[str]) -> Graph:
    """The project's nodes. Each one's `code` takes in the files and variables that it names."""
    listing = ["ls", "--output", "json", "--output-keys", "unique_id", "--no-write-json"]
    selectors = [f"--select={selector}" for selector in select]
    found = project.run_quietly([*listing, *selectors], plan=True)["graph"]
    graph = graphs.in_order(TypeAdapter(list[Node]).validate_python(found))
    if select and not any(node.is_selected for node in graph.values()):
        raise UsageError(
            f"--select {' '.join(select)} matches nothing in transformation '{project.name}'",
            f"See what there is with: project transformation {project.name} dbt -- ls",
        )
    settings = read_yaml(project.folder / "dbt_project.yml")
    shared = [code[""], code.get("profiles.yml"), *map(settings.get, SHARED_SETTINGS)]
    shared += [code.get(f"${name}") for name in ENV_VAR.findall(str(shared))]
    files = {Path(node.file) for node in graph.values()}
    others = {
        name: set(re.findall(r"\w+", str(Path(name).with_suffix("")).lower()))
        for name in code
        if name
        and Path(name) not in files
        and Path(name).suffix not in (".sql", ".yml", ".yaml", ".md")
    }
    for node in graph.values():
        named = [code[name] for name, words in others.items() if not words.isdisjoint(node.words)]
        rows = code.get(str(Path(node.file))) if node.kind == "seed" else None
        node.code = text_digest([node.code, *shared, *named, rows])
        if node.kind == "unit_test":  # dbt runs it only as a part of building its model.
            for model in map(graph.__getitem__, node.parents):
                model.code = text_digest([model.code, node.code])
    return graph


def choose(
    build: Build,
    draft: Draft,
    readers: Readers,
    options: Options,
    drafted: Iterable[Relation],
    outcome: Outcome,
) -> None:
    """Complete the stamps, and decide what to build.

    `drafted` are the relations that earlier transformations have built in the same draft.
    """
    graph, last = build.graph, build.last
    for node in graph.values():
        node.reads = _undeclared(node, build.inputs)
    selected = {id for id, node in graph.items() if node.is_selected}
    is_picky = options.if_changed and not options.full_refresh
    # What is replaced whatever it holds need not be read.
    replaced = [graph[id] for id in selected if not (is_picky or graph[id].is_continued)]
    known: Stamps = {node.relation.key: "replaced" for node in replaced if node.relation}
    build.stamps = stamps_of(draft, readers, build.watched, known | build.stamps)
    stamps = build.stamps | dict.fromkeys(relation.key for relation in drafted)
    build.ids = graphs.out_of_date(graph, stamps, last.nodes) if is_picky else selected
    if any(graph[id].has_foreign_key for id in build.ids):
        build.ids = selected  # A key cannot point from a draft to a published table.
    build.ids |= graphs.views_between(graph, build.ids)
    choose_afresh(build, Sources(graph, readers), options, outcome)


def choose_afresh(build: Build, sources: Sources, options: Options, outcome: Outcome) -> None:
    for node in build.models:
        if node.materialized != "incremental":
            continue
        if options.full_refresh and node.may_refresh:
            build.afresh.add(node.id)
        elif node.follows_loads and _has_lost_rows(node, build, sources):
            if sources.keeps_history(node):
                outcome.notes.append(f"{node.name} keeps rows that its source has taken back")
            else:
                build.afresh.add(node.id)
                outcome.notes.append(f"{node.name} is built afresh: its source took rows back")
        if node.follows_loads:
            build.marks[node.id] = sources.marks(node)


def _has_lost_rows(node: Node, build: Build, sources: Sources) -> bool:
    assert node.relation
    marks, key = build.last.marks.get(node.id, {}), node.relation.key
    is_as_built = bool(marks) and build.stamps.get(key) == build.last.stamps.get(key)
    return sources.lost_rows(node, marks, is_as_built)


def _undeclared(node: Node, inputs: list[Relation]) -> list[Relation]:
    """The inputs that a node names in plain SQL. A model that names nothing may read any."""
    rows = [table for table in inputs if not table.name.lower().startswith(BOOKKEEPING)]
    named = [t for t in inputs if t.name.lower() in (node.qualified if t in rows else node.words)]
    is_open = node.kind == "model" and not node.parents and "from" in node.words
    return named or (rows if is_open else [])


def remember(build: Build, stamps: Stamps, epoch: str | None) -> tuple[Memory, bool]:
    """`stamps` are those after the build. Also returns whether every node is up to date."""
    keys = graphs.keys(build.graph, stamps)
    nodes = {
        id: key for id, key in build.last.nodes.items() if id in build.graph.keys() - build.ids
    }
    nodes |= {id: key for id in build.ids if (key := keys[id])}
    marks = {id: each for id, each in build.last.marks.items() if id in build.graph} | build.marks
    marked = {node.relation.key for node in build.models if node.id in marks and node.relation}
    left = build.last.stamps | {key: stamps[key] for key in marked}
    spared = {(node.kind, node.name) for id, node in build.graph.items() if id not in build.ids}
    earlier = [replace(n, message="") for n in build.last.earlier if (n.kind, n.name) in spared]
    memory = replace(build.watched, nodes=nodes, marks=marks, stamps=left)
    memory.epoch, memory.seen = epoch, stamps if epoch else {}
    is_whole = not build.is_partial and not graphs.out_of_date(build.graph, stamps, nodes)
    return replace(memory, earlier=earlier if build.ids else []), is_whole
