"""Which nodes cannot be proved to be as their last build left them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from project.outcome import Need
from project.transform.dbt.graph import Graph, Node
from project.transform.dbt.stamps import ABSENT, Stamps, key
from project.transform.digest import text_digest

# Beside the nodes' ids, for the hooks of a whole run.
START, END = "on-run-start", "on-run-end"
Hooks = Mapping[str, list[Need]]


def own(node: Node) -> list[Need]:
    """The relation that it makes."""
    if not node.relation or node.kind == "source":
        return []
    return [("view" if node.materialized == "view" else "table", *node.relation)]


def reads(needs: Iterable[Need]) -> list[str]:
    return [key(need) for need in needs if need[0] in ("table", "relation")]


def writes(needs: Iterable[Need]) -> list[str]:
    return [key(("table", *need[1:])) for need in needs if need[0] == "write" and need[1:]]


def keys(graph: Graph, hooks: Hooks, stamps: Stamps) -> dict[str, str | None]:
    """For each node a text that changes with its code, its table, and all that it needs."""

    def stamped(needs: Iterable[Need]) -> Iterator[str | None]:
        for need in (need for need in needs if need[0] != "write"):
            stamp = stamps.get(key(need))
            # What was read and is not listed is somewhere else.
            yield None if stamp == ABSENT and need[0] != "relation" else stamp

    def digest(parts: list[str | None]) -> str | None:
        return None if None in parts else text_digest(parts)[:16]

    def of(id: str) -> str | None:
        if id not in found:
            node, found[id] = graph[id], None  # What reads itself through a view has no key.
            before = {*node.parents, *(views[name] for name in reads(node.needs) if name in views)}
            parts = [node.code, *shared, *stamped([*own(node), *node.needs])]
            found[id] = digest([*parts, *map(of, sorted(before))])
        return found[id]

    views = {key(need): id for id, n in graph.items() for need in own(n) if need[0] == "view"}
    code = [need for name in (START, END) for need in hooks.get(name, ())]
    shared = list(stamped(need for need in code if need[0] in ("macro", "variable")))
    found = {name: digest(list(stamped(hooks.get(name, ())))) for name in (START, END)}
    return found | {id: of(id) for id in graph}


def out_of_date(
    graph: Graph, hooks: Hooks, stamps: Stamps, remembered: Mapping[str, str]
) -> set[str]:
    """The selected nodes whose keys differ, and those that follow them or read what they write."""
    selected = [id for id, node in graph.items() if node.is_selected]
    now = keys(graph, hooks, stamps)
    differing = {id for id, found in now.items() if not found or found != remembered.get(id)}
    followers: dict[str, list[str]] = defaultdict(list)
    for id, node in graph.items():
        for before in [*node.parents, *reads(node.needs)]:
            followers[before].append(id)
        followers[id] += [*map(key, own(node)), *writes(node.needs)]
    starting = hooks.get(START, [])
    followers[START] = list(graph) if ("write",) in starting else writes(starting)
    waiting = [id for id in (START, *selected) if id in differing]
    affected = set(waiting)
    for id in waiting:
        waiting += (new := set(followers[id]) - affected)
        affected |= new
    # dbt runs hooks only with a node, and nothing follows the last one.
    return affected.intersection(selected) or set(selected[-1:] if differing & {START, END} else ())
