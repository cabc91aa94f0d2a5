"""What a build leaves for the next run, so that it can tell what has changed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from project.backends.draft import Draft, Relation
from project.backends.readers.base import Readers
from project.outcome import Memory, Need, Outcome
from project.transform.cache.store import LOADS
from project.transform.dbt import needs as needing
from project.transform.dbt import obsolete, staleness
from project.transform.dbt import stamps as stamping
from project.transform.dbt.build import Build, Options
from project.transform.dbt.origins import calls_new_loads
from project.transform.dbt.staleness import END, START, own, reads, writes
from project.transform.dbt.stamps import ANY_SCHEMA, TIMES, Stamps, key
from project.transform.dbt.tracing import Trace
from project.transform.digest import text_digest


def recall(memory: Memory, epoch: str | None, options: Options) -> Stamps:
    """The stamps that still hold."""
    is_same = epoch and epoch == memory.epoch and memory.needs
    times = {} if options.heeds_clock else memory.stamps
    return (memory.seen if is_same else {}) | {name: times[name] for name in TIMES if name in times}


def is_as_left(
    draft: Draft, folder: Path, code: dict[str, object], last: Outcome, stamps: Stamps
) -> bool:
    """Whether nothing has changed since `last`, which takes no dbt to tell.

    It adds what it reads to `stamps`, so that no table is scanned twice.
    """
    if not last.memory or not str(last.fingerprint).startswith(text_digest([code])[:16]):
        return False
    needs = _watched(last.memory)
    stamps |= stamping.outside(needs, folder, stamps)
    if any(key(need) not in stamps for need in needs):
        with draft.published() as readers:
            stamps |= stamping.in_destination(draft, readers, needs, stamps)
    return _fingerprint(code, last.memory, stamps) == last.fingerprint


def learn(build: Build, traces: Mapping[str, Mapping[str, Any]], folder: Path) -> None:
    """Give the nodes that have run the needs that they showed."""
    plan, graph = build.plan, build.graph
    ran = {id: Trace(**traces.get(id, {})) for id in build.ids}
    for id, trace in ran.items():
        node = graph[id]
        found = needing.of_trace(trace, plan.dialect, plan.database)
        # A parent's key covers its table. `_dlt_loads` grows with loads that change no row.
        covered = {key(need) for each in (id, *node.parents) for need in own(graph[each])}
        if calls_new_loads(found):
            covered |= {name for name in reads(found) if name.endswith(f".{LOADS}")}
        fixed = plan.fixed.get(id, [])
        node.needs = sorted({need for need in found if key(need) not in covered}.union(fixed))
    for name, ids in ((START, plan.starting), (END, plan.ending)):
        hooks = [Trace(**traces.get(id, {})) for id in ids]
        found = set[Need]().union(
            *(needing.of_trace(h, plan.dialect, plan.database) for h in hooks)
        )
        build.needs[name] = sorted(need for need in found if need[0] not in TIMES)
    written = dict.fromkeys(writes(build.needs[END]), float("inf"))
    for id, trace in ran.items():
        for name in [*map(key, own(graph[id])), *writes(graph[id].needs)]:
            written[name] = max(written.get(name, 0), trace.ended)
    for id, trace in ran.items():
        others = set(reads(graph[id].needs)).difference(writes(graph[id].needs))
        if trace.began and (late := [n for n in others if written.get(n, 0) > trace.began]):
            build.read_early[id] = late
    build.stamps |= stamping.outside(build.watched, folder, build.stamps)


def remember(
    draft: Draft, built: Collection[tuple[Build, dict[str, object], Outcome]], before: str | None
) -> None:
    """Put in the outcomes of published builds what the next run needs.

    `before` is the destination's epoch before they were published.
    """
    epoch = draft.epoch()
    sent = [need for build, *_ in built if build.ids for need in _of_those_run(build)]
    written = {relation.key for build, *_ in built for relation in build.relations}
    written.update(writes(sent))
    has_written_more = any(need[0] in ("write", "unknown") for need in sent)
    with draft.published() as readers:
        for build, code, outcome in built:
            _follow_functions(build, readers)
            # A table first met in this build keeps no stamp: it may have changed meanwhile.
            needs = [n for n in build.watched if key(n) in written or n[0] == "function"]
            stamps = build.stamps | stamping.in_destination(draft, readers, needs, {})
            outcome.memory = memory = _memory(build, stamps)
            if epoch and build.epoch == before and not has_written_more:
                memory.epoch, memory.seen = epoch, _at_rest(memory, stamps, draft, readers)
            stale = staleness.out_of_date(build.graph, build.needs, stamps, memory.nodes)
            is_whole = not build.is_partial and not stale
            outcome.fingerprint = _fingerprint(code, memory, stamps) if is_whole else None


def has_moved(draft: Draft, build: Build) -> list[str]:
    """The tables that are not as they were when the build began."""
    if build.epoch and build.epoch == draft.epoch():
        return []
    needs = [*build.watched, *build.sources, *(("table", *table) for table in build.inputs)]
    stamped = [need for need in needs if key(need) in build.stamps and need[0] != "present"]
    with draft.published() as readers:
        now = stamping.in_destination(draft, readers, stamped, {})
    return [name for name, stamp in now.items() if stamp != build.stamps[name]]


def _of_those_run(build: Build) -> list[Need]:
    of_nodes = [need for id in build.ids for need in build.graph[id].needs]
    return [*of_nodes, *build.needs.get(START, ()), *build.needs.get(END, ())]


def _follow_functions(build: Build, readers: Readers) -> None:
    functions = cache(lambda: readers(ANY_SCHEMA).functions())

    def followed(needs: list[Need]) -> list[Need]:
        if all(need[0] != "function" for need in needs):
            return needs
        plan = build.plan
        return needing.through_functions(needs, functions(), plan.dialect, plan.database)

    for node in map(build.graph.__getitem__, build.ids):
        node.needs = followed(node.needs)
    if build.ids:
        build.needs = {name: followed(needs) for name, needs in build.needs.items()}


def _memory(build: Build, stamps: Stamps) -> Memory:
    graph, last = build.graph, build.last
    keys = staleness.keys(graph, build.needs, stamps)
    ran = build.ids | {START, END} if build.ids else set()
    nodes = {id: found for id, found in last.nodes.items() if id in keys.keys() - ran}
    for id, names in build.read_early.items():
        if any(stamps.get(name) != build.stamps.get(name) for name in names):
            keys[id] = None
    # A preview of an earlier release has no plan, and has not learnt what its nodes need.
    nodes |= {id: found for id in ran - build.behind if (found := keys[id]) and build.plan.dialect}
    marked = {n.relation.key for n in build.models if n.id in build.marks and n.relation}
    spared = {(node.kind, node.name) for id, node in graph.items() if id not in build.ids}
    earlier = [replace(n, message="") for n in last.earlier if (n.kind, n.name) in spared]
    relations = [need for node in graph.values() for need in own(node)]
    return Memory(
        tables=sorted(Relation(*names) for kind, *names in relations if kind == "table"),
        views=sorted(Relation(*names) for kind, *names in relations if kind == "view"),
        made=obsolete.made(build),
        nodes=nodes,
        needs={id: node.needs for id, node in graph.items() if node.needs} | build.needs,
        marks={id: each for id, each in last.marks.items() if id in graph} | build.marks,
        stamps=last.stamps | {name: stamps[name] for name in (*marked, *TIMES) if name in stamps},
        earlier=earlier if build.ids else [],
    )


def _at_rest(memory: Memory, stamps: Stamps, draft: Draft, readers: Readers) -> Stamps:
    """The stamps that hold until the destination is written to. A view's rows may not."""
    views = cache(lambda schema: {name.casefold() for name in draft.views(readers(schema))})
    stored = [need for need in _watched(memory) if need[0] in stamping.STORED]
    own_views = {key(need) for need in stored if need[0] == "view"}
    seen = {key(need): stamps[key(need)] for need in stored if key(need) in stamps}
    for kind, *names in stored:
        is_read = kind in ("table", "relation") and Relation(*names).key not in own_views
        if is_read and names[1].casefold() in views(names[0]):
            seen.pop(Relation(*names).key, None)
    return seen


def _watched(memory: Memory) -> set[Need]:
    """But for macros and the graph, which are in the files."""
    needs = {("table", *table) for table in memory.tables} | {("view", *v) for v in memory.views}
    every = needs.union(*memory.needs.values())
    return {need for need in every if need[0] not in ("macro", "project", "write")}


def _fingerprint(code: dict[str, object], memory: Memory, stamps: Stamps) -> str | None:
    found = sorted({key(need): stamps.get(key(need)) for need in _watched(memory)}.items())
    if any(stamp is None for _, stamp in found):
        return None
    return text_digest([code])[:16] + text_digest(found)[:32]
