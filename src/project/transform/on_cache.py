"""A transformation on a cache: copy in, build, and flush if all went well."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache

from project.backends.draft import Draft, Relation
from project.backends.readers.base import Reader, Readers
from project.backends.readers.duckdb import readers_on
from project.errors import UsageError
from project.outcome import Memory, Outcome
from project.transform.arrow import run_functions
from project.transform.cache.populate import populate
from project.transform.cache.store import LOADS, MIRRORS, Store, TableName
from project.transform.dbt import build as builds
from project.transform.dbt import process, running, stamps
from project.transform.dbt.build import Options
from project.transform.digest import any_digest, table_digest, text_digest
from project.transform.transformation import Transformation

log = logging.getLogger("project")

Digests = Mapping[TableName, str | None]


class InCache(Draft):
    """The cache is out of sight as it is."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def published(self) -> AbstractContextManager[Readers]:
        return self._reading()

    @contextmanager
    def _reading(self) -> Iterator[Readers]:
        with self.store.connect() as connection:
            yield readers_on(connection)


def run_on_cache(
    step: Transformation, outcome: Outcome, last: Outcome | None, options: Options
) -> None:
    assert step.cache
    store, context, code = step.cache, step.context, step.code()
    memory = last.memory if last and last.memory else Memory()
    if options.select and step.entry.engine != "dbt":
        raise UsageError(f"transformation '{step.name}' is Python, and --select is dbt's")
    is_plain = options.if_changed and not (options.select or options.full_refresh)
    if is_plain and last and last.fingerprint and not step.touched.exists():
        now = _combine(step, _inputs(step, store), code, memory)
        if now == last.fingerprint:
            outcome.status, outcome.fingerprint = "unchanged", now
            outcome.memory = replace(memory, earlier=[])
            outcome.dataset, outcome.location = last.dataset, last.location
            return
    from project.transform.cache.flush import flush  # With it comes all that loading needs.

    step.touched.touch()
    copied = Outcome("cache", store.name)
    inputs = populate(context, copied, store.name)
    rows = sum(counts.loaded for counts in copied.tables.values())
    outcome.notes.append(f"cache {store.name}: {rows} rows copied in")
    try:
        if step.entry.engine == "arrow":
            made = run_functions(context, outcome, store, step.path)
        else:
            made, memory = _build(step, store, code, outcome, memory, options)
    finally:
        store.name_origins(outcome.nodes)
    written = flush(context, outcome, store.name, made)
    outcome.memory = Memory(tables=written, needs=memory.needs, marks=memory.marks)
    outcome.fingerprint = None if options.select else _combine(step, inputs, code, outcome.memory)
    step.touched.unlink()


def _build(
    step: Transformation,
    store: Store,
    code: dict[str, object],
    outcome: Outcome,
    memory: Memory,
    options: Options,
) -> tuple[list[TableName], Memory]:
    """Returns the project's tables and views."""
    place = InCache(store)
    with process.worker() as worker:
        project = replace(step.dbt_project(), worker=worker)
        build = builds.parse(project, code, memory, options)
        graph = build.graph
        build.ids = {id for id, node in graph.items() if node.is_selected}
        with store.connect() as connection, ExitStack() as stack:
            mirrors = {(*view,): origin for *view, origin in connection.execute(MIRRORS).fetchall()}
            readers = readers_on(connection)
            there = cache(lambda name: stack.enter_context(step.backend(name).reader(name)))

            def origin(source: Relation) -> tuple[Reader, str]:
                dataset, _, table = mirrors.get(source, "").partition(".")
                return (there(dataset), table) if table else (readers(source.schema), source.name)

            build.inputs = [Relation(*view) for view in mirrors]
            builds.choose_continued(build, project, readers, options, outcome, origin)
            present = store.tables(connection)
        nodes = running.run(build, project, options) if build.ids else []
    if failure := project.tell(outcome, nodes):
        running.show_failed_rows(outcome, nodes, place, project)
        raise failure
    models = [n.relation for n in graph.values() if n.kind not in ("source", "test") and n.relation]
    made: list[TableName] = [
        each for each in models if each in build.relations or (options.select and each in present)
    ]
    needs = {id: node.needs for id, node in graph.items() if node.needs} | build.needs
    return made, replace(memory, needs=needs, marks=memory.marks | build.marks)


def _inputs(step: Transformation, store: Store) -> Digests:
    """A digest of each table that the transformation may read, as it is now."""
    log.info("%s: looking at its inputs", step.name)
    found: dict[TableName, str | None] = {}
    for dataset in step.context.manifest.reads(step.name):
        try:
            with step.backend(dataset).reader(dataset) as reader:
                tables = store.wanted(dataset, reader)
                found |= {(dataset, table): any_digest(reader, table) for table in tables}
        except Exception:  # Counts as changed. If it is wrong for the run too, that says why.
            log.debug("dataset %s cannot be digested", dataset, exc_info=True)
            found[dataset, ""] = None
    return found


def _combine(
    step: Transformation, inputs: Digests, code: dict[str, object], memory: Memory
) -> str | None:
    written = list(memory.tables)
    needs = [need for each in memory.needs.values() for need in each]
    beyond = stamps.outside(needs, step.path, {})
    # A transformation may write into a dataset that it reads.
    read = {
        key: d
        for key, d in inputs.items()
        if key not in written and _counts(key[1], step, code, memory)
    }
    outputs = []
    for dataset in sorted({dataset for dataset, _ in written}):
        with step.backend(dataset).reader(dataset) as reader:
            found = {table.casefold(): table for table in reader.tables()}
            stored = [found.get(table.casefold()) for at, table in written if at == dataset]
            outputs += [table and [table_digest(reader, table)] for table in stored]
    if None in (*read.values(), *beyond.values()) or any(need[0] == "unknown" for need in needs):
        return None
    return text_digest([sorted(read.items()), sorted(beyond.items()), code, outputs])


def _counts(table: str, step: Transformation, code: dict[str, object], memory: Memory) -> bool:
    """`_dlt_loads` is always copied, and grows with loads that change no row.

    So it counts only if the cache or a Python function names it, or a dbt node has read it.
    """
    named = code.values() if step.entry.engine != "dbt" else [code[""]]
    read = (need[-1] for needs in memory.needs.values() for need in needs if need[0] == "table")
    return table.casefold() != LOADS or LOADS in read or LOADS in str([*named])
