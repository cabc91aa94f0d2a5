"""A dbt project's nodes, and which of them are out of date."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

from project.backends.draft import Relation
from project.transform.cache.store import LOADS
from project.transform.digest import Stamps, text_digest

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
    # A digest of its SQL, its settings and its macros.
    code: str
    # In lower case: the words of that SQL, those after a dot, and those in what hooks write to.
    words: list[str]
    qualified: list[str]
    hook_words: list[str]
    has_foreign_key: bool
    unique_key: list[str]
    tested_key: list[str]
    # Whether it calls `dlt_new_loads`, and whether `full_refresh` is anything but false.
    follows_loads: bool
    may_refresh: bool
    has_grants: bool
    # Whether a table's old rows may be read before it is replaced, as `this` or as a source.
    is_read_first: bool = False
    # The input tables that it names with no `source`.
    reads: list[Relation] = field(default_factory=list)

    @property
    def is_continued(self) -> bool:
        return self.is_read_first or self.materialized not in REBUILT

    @property
    def stamped(self) -> list[Relation]:
        """`_dlt_loads` grows with loads that change no row, so it counts only for who names it."""
        is_loads = self.kind == "source" and self.relation and self.relation.name.lower() == LOADS
        return [*self.reads, *([self.relation] if self.relation and not is_loads else [])]


Graph = dict[str, Node]


def in_order(nodes: Iterable[Node]) -> Graph:
    """Each node after its parents."""
    by_id = {node.id: node for node in nodes}
    for node in by_id.values():
        node.parents = [parent for parent in node.parents if parent in by_id]
    order = TopologicalSorter({id: node.parents for id, node in by_id.items()}).static_order()
    return {id: by_id[id] for id in order}


def keys(graph: Graph, stamps: Stamps) -> dict[str, str | None]:
    """For each node a text that changes with its code, its table, and all that comes before it."""
    found: dict[str, str | None] = {}
    for id, node in graph.items():
        parts = [node.code, *(stamps[relation.key] for relation in node.stamped)]
        parts += [found[parent] for parent in sorted(node.parents)]
        found[id] = None if None in parts else text_digest(parts)[:16]
    return found


def out_of_date(graph: Graph, stamps: Stamps, remembered: Mapping[str, str]) -> set[str]:
    """The selected nodes that are not as their last build left them, and what follows those."""
    affected: set[str] = set()
    stale: set[str] = set()
    for id, key in keys(graph, stamps).items():
        node = graph[id]
        differs = key is None or key != remembered.get(id)
        if (node.is_selected and differs) or affected.intersection(node.parents):
            affected.add(id)
            stale.update([id] if node.is_selected else [])
    return stale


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
