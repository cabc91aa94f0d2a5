"""A dbt project's nodes, and the ways between them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

from project.backends.draft import Relation
from project.outcome import Need

# These take nothing from what they made before.
REBUILT = ("table", "view", "materialized_view", "seed", "external", "test")


@dataclass
class Node:
    id: str
    name: str
    kind: str
    file: str
    is_selected: bool
    parents: list[str]
    relation: Relation | None
    materialized: str
    # A digest of its SQL and its settings.
    code: str
    unique_key: list[str]
    tested_key: list[str]
    # Whether `full_refresh` is anything but false.
    may_refresh: bool
    has_grants: bool
    # Whether `keeps_history` in its `meta` is anything but false.
    may_keep_history: bool = True
    # What it depends on besides its code and its parents, as far as is known.
    needs: list[Need] = field(default_factory=list)

    @property
    def is_continued(self) -> bool:
        return self.materialized not in REBUILT

    @property
    def reads(self) -> list[Relation]:
        """The tables that its SQL read with no `ref`."""
        return [Relation(*need[1:]) for need in self.needs if need[0] == "table"]


@dataclass
class Plan:
    """What dbt tells of a project, once it has parsed it."""

    nodes: list[Node] = field(default_factory=list)
    # By id, the needs that do not show in what a node does.
    fixed: dict[str, list[Need]] = field(default_factory=dict)
    # Digests of the settings and hooks that reach every node, and of each macro by its id.
    shared: str = ""
    macros: dict[str, str] = field(default_factory=dict)
    # The ids of the `on-run-start` and `on-run-end` hooks.
    starting: list[str] = field(default_factory=list)
    ending: list[str] = field(default_factory=list)
    # What parsing read: environment variables, and folders or files outside the project's.
    variables: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    dialect: str = ""
    database: str = ""


Graph = dict[str, Node]


def in_order(nodes: Iterable[Node]) -> Graph:
    """Each node after its parents."""
    by_id = {node.id: node for node in nodes}
    for node in by_id.values():
        node.parents = [parent for parent in node.parents if parent in by_id]
    order = TopologicalSorter({id: node.parents for id, node in by_id.items()}).static_order()
    return {id: by_id[id] for id in order}


def views_between(graph: Graph, ids: set[str]) -> set[str]:
    """The views through which one of these nodes reads another."""
    follows = set(ids)
    for id, node in graph.items():
        if node.materialized in ("view", "ephemeral") and follows.intersection(node.parents):
            follows.add(id)
    needed = set(ids)
    for id in reversed(graph):
        if id in needed:
            needed |= follows.intersection(graph[id].parents)
    return needed - ids


def live_marts(graph: Graph) -> list[str]:
    """The last models that are views all the way to a source. They change with every load."""
    live = {id for id, node in graph.items() if node.kind == "source"}
    for id, node in graph.items():
        is_view = node.materialized in ("view", "ephemeral")
        if is_view and (node.reads or live.intersection(node.parents)):
            live.add(id)
    read = {parent for node in graph.values() if node.kind == "model" for parent in node.parents}
    last = (node for id, node in graph.items() if id in live and id not in read)
    return [
        n.name for n in last if n.materialized == "view" and "staging" not in Path(n.file).parts
    ]


def ancestors(graph: Graph, id: str) -> list[Node]:
    found = {id}
    for each in reversed(graph):
        if each in found:
            found.update(graph[each].parents)
    return [node for each, node in graph.items() if each in found - {id}]
