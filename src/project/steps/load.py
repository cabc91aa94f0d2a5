"""The one way that rows take into a dataset: lock, catch up, guard, extract, commit."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import dlt
import tenacity
from dlt.common.exceptions import TerminalException
from dlt.common.pipeline import TRefreshMode
from dlt.extract import DltSource
from dlt.extract.extract import data_to_sources

from project import rows
from project.commit import is_atomic
from project.errors import RunError, UsageError, suggest
from project.manifest.models import RunConfig
from project.outcome import Outcome, TableCounts
from project.partial import early_stops
from project.runtime.backends import backend
from project.runtime.context import Context
from project.runtime.failures import causes
from project.runtime.locks import pipeline_lock
from project.runtime.pipelines import build_pipeline, writer
from project.runtime.sources import build_source, table_settings
from project.steps.load_packages import Packages
from project.steps.load_partial import Coverage
from project.steps.load_trace import trace_source

log = logging.getLogger("project")

T = TypeVar("T")


def load(
    context: Context,
    outcome: Outcome,
    name: str,
    *,
    resources: Sequence[str] | None = None,
    limit: int | None = None,
    full_refresh: bool = False,
) -> None:
    if full_refresh and limit is not None:
        raise UsageError("--limit with --full-refresh would shrink the tables", "Leave one out.")
    refresh = "drop_sources" if full_refresh else context.manifest.pipelines[name].refresh
    if resources and refresh == "drop_sources":
        refresh = "drop_resources"
    with loading(context, outcome, name) as loader:
        loader.run(
            lambda: pipeline_source(context, loader.pipeline, name, resources),
            Coverage(limit),
            refresh if limit is None else None,
        )


def write(
    context: Context,
    outcome: Outcome,
    pipeline: dlt.Pipeline,
    source: DltSource | Callable[[], DltSource],
    tables: dict[str, dict[str, Any]] | None = None,
    refresh: TRefreshMode | Callable[[], TRefreshMode | None] | None = None,
) -> None:
    """Load through a pipeline that dlt.yml does not declare. A failure leaves nothing pending.

    A function for `source` or `refresh` is called once the pipeline has the destination's state.
    """
    with locked(context, pipeline):
        dataset = outcome.dataset or pipeline.dataset_name
        loader = Loader(Packages(context, pipeline), outcome, dataset, tables or {})
        loader.catch_up()
        made = source if isinstance(source, DltSource) else source()
        loader.run(lambda: made, Coverage(), refresh() if callable(refresh) else refresh)


@contextmanager
def locked(context: Context, pipeline: dlt.Pipeline) -> Iterator[None]:
    destination = backend(context, pipeline.destination.destination_name)
    with pipeline_lock(context, pipeline.pipeline_name), destination.lock():
        yield


@contextmanager
def opened(context: Context, name: str) -> Iterator[Packages]:
    """A declared pipeline under its lock: even making the object writes to its folder."""
    entity = context.manifest.pipelines[name]
    with pipeline_lock(context, entity.pipeline_name or name):
        pipeline = build_pipeline(context, name)
        pipeline.refresh = None  # Each run decides for itself.
        if entity.credentials:
            pipeline.destination.config_params["credentials"] = entity.credentials
        yield Packages(context, pipeline, name)


@contextmanager
def loading(context: Context, outcome: Outcome, name: str) -> Iterator["Loader"]:
    entity = context.manifest.pipelines[name]
    outcome.dataset = entity.dataset_name
    with opened(context, name) as packages, locked(context, packages.pipeline):
        tables = table_settings(context, entity.source)
        loader = Loader(packages, outcome, entity.dataset_name, tables, entity.run_config)
        loader.catch_up()
        try:
            yield loader
        finally:
            if entity.run_config.store_trace_info:
                _store_trace(context, outcome, name, loader.pipeline)


def pipeline_source(
    context: Context, pipeline: dlt.Pipeline, name: str, resources: Sequence[str] | None
) -> DltSource:
    """The source with the arguments of `pipeline.run` applied, so that the guard sees them."""
    entity = context.manifest.pipelines[name]
    source = build_source(context, entity.source)
    for resource in resources or ():
        if resource not in source.resources:
            raise UsageError(
                f"source '{entity.source}' has no resource '{resource}'",
                suggest(resource, source.resources),
            )
    if resources:
        source.resources.select(*resources)
    arguments = entity.run_arguments
    arguments.pop("credentials", None)
    if schema := arguments.get("schema"):
        named = isinstance(schema, str)
        arguments["schema"] = dlt.Schema(schema) if named else dlt.Schema.from_dict(schema)
    return data_to_sources(source, pipeline, **arguments)[0] if arguments else source


@dataclass
class Loader:
    """Makes loads with one locked pipeline, and adds what they did to the outcome."""

    packages: Packages
    outcome: Outcome
    dataset: str
    tables: dict[str, dict[str, Any]]
    config: RunConfig = field(default_factory=lambda: RunConfig.model_validate({}))

    def __post_init__(self) -> None:
        self.context, self.pipeline = self.packages.context, self.packages.pipeline
        destination = backend(self.context, self.pipeline.destination.destination_name)
        self.label = self.outcome.name
        self.outcome.dataset, self.outcome.location = self.dataset, destination.location

    def catch_up(self) -> None:
        """Finish what an earlier run left, and take the destination's state as the truth."""
        self._announce("reading the state")
        if self._retrying("sync", self.packages.can_finish):
            self._announce("finishing an earlier load")
            finished = self._commit()
            self.outcome.notes += [
                f"finished load {id_}, left by an earlier run" for id_ in finished
            ]
        if left := self.packages.pending():
            self.outcome.notes.append(f"dropped pending load {left[0]}: the cursors have moved")
        self._retrying("sync", lambda: self.packages.sync(self.config.run_from_clean_folder))

    def run(
        self,
        source: Callable[[], DltSource],
        coverage: Coverage,
        refresh: TRefreshMode | None = None,
    ) -> None:
        before = _columns(self.pipeline)
        self._announce("extracting")
        try:
            guarded = self._retrying("extract", lambda: self._extract(source(), coverage, refresh))
            self._commit()
        finally:
            self.packages.sweep()
        for table, counts in guarded.tables.items():
            if table not in coverage.kept:
                _add(self.outcome.tables.setdefault(table, TableCounts()), counts)
        self.outcome.notes = list(
            dict.fromkeys([*self.outcome.notes, *guarded.notes, *coverage.notes])
        )
        self.outcome.schema_changes += _changes(before, _columns(self.pipeline))
        if coverage.stops:
            raise RunError("\n".join(coverage.stops))

    def _extract(self, source: DltSource, coverage: Coverage, refresh: TRefreshMode | None) -> Any:
        declared = self.context.manifest.datasets.get(self.dataset)
        guarded = rows.guard(
            source,
            self.pipeline,
            tables=self.tables,
            contract=declared.contract if declared else None,
            hash_key=self._hash_key(source.section),
            limit=coverage.limit,
            can_widen=is_atomic(self.pipeline.destination),
        )
        coverage.narrow(source)
        guarded.finish = lambda: coverage.amend(source, self.pipeline)
        # A refresh is all or nothing, so there a source that stops early fails the extraction.
        with _few_collections(), nullcontext([]) if refresh else early_stops() as coverage.stops:
            self.pipeline.extract(guarded.source, refresh=refresh)
        return guarded

    def _hash_key(self, source: str) -> Any:
        if not any(table.get("hash") for table in self.tables.values()):
            return None
        if not (key := self.context.value("hash_key", "sources", source)):
            raise self.context.missing_secret("hash_key", "sources", source)
        return str(key)

    def _commit(self) -> list[str]:
        with self.packages.failing_cleanly("normalize"):
            self._announce("normalizing")
            self._retrying("normalize", self.packages.normalize)
        with self.packages.failing_cleanly("load"):
            self._announce("loading")
            loaded = self._retrying("load", self.packages.load)
        self.outcome.load_ids += loaded
        return loaded

    def _announce(self, doing: str) -> None:
        log.info("%s: %s", self.label, doing)

    def _retrying(self, step: str, work: Callable[[], T]) -> T:
        """Steps are retried one by one: to start over after a load would read rows twice."""
        policy = self.config.retry_policy
        if policy.type == "none" or step not in self.config.retry_pipeline_steps:
            return work()
        backoff = tenacity.wait_exponential(policy.multiplier, min=policy.min, max=policy.max)
        return tenacity.Retrying(
            stop=tenacity.stop_after_attempt(policy.max_attempts),
            wait=backoff if policy.type == "backoff" else tenacity.wait_fixed(policy.min),
            retry=tenacity.retry_if_exception(_may_pass),
            before_sleep=lambda _: log.warning(
                "%s: %s failed, trying again", self.outcome.name, step
            ),
            reraise=True,
        )(work)


def _may_pass(error: BaseException) -> bool:
    lasting = (TerminalException, UsageError, KeyboardInterrupt)
    return not any(isinstance(cause, lasting) for cause in causes(error))


def _store_trace(context: Context, outcome: Outcome, name: str, traced: dlt.Pipeline) -> None:
    entity = context.manifest.pipelines[name]
    target = context.manifest.pipelines.get(str(entity.run_config.store_trace_info), entity)
    try:
        pipeline = writer(context, f"{name}_trace", target.dataset_name, target.destination)
        with locked(context, pipeline):
            packages = Packages(context, pipeline)
            packages.sync()
            pipeline.extract(trace_source(name, traced))
            packages.normalize()
            packages.load()
    except Exception as error:
        outcome.notes.append(f"the trace was not stored: {[*causes(error)][-1]}")


@contextmanager
def _few_collections() -> Iterator[None]:
    """Rows are many small objects without cycles, so searching them often is wasted time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _add(total: TableCounts, counts: TableCounts) -> None:
    for name in (count.name for count in fields(counts) if count.name != "reject_reasons"):
        setattr(total, name, getattr(total, name) + getattr(counts, name))
    for reason, count in counts.reject_reasons.items():
        total.reject_reasons[reason] = total.reject_reasons.get(reason, 0) + count


def _columns(pipeline: dlt.Pipeline) -> dict[str, dict[str, str]]:
    return {
        table["name"]: {
            name: column["data_type"]
            for name, column in schema.get_table_columns(table["name"]).items()
        }
        for schema in (pipeline.schemas[name] for name in pipeline.schema_names)
        for table in schema.data_tables(seen_data_only=True)
    }


def _changes(before: dict[str, dict[str, str]], after: dict[str, dict[str, str]]) -> Iterator[str]:
    yield from (f"dropped table {table}" for table in before if table not in after)
    for table, columns in after.items():
        if table not in before:
            yield f"new table {table}"
            continue
        yield from (
            f"dropped column {table}.{name}" for name in before[table] if name not in columns
        )
        for name, kind in columns.items():
            if name not in before[table]:
                yield f"new column {table}.{name} ({kind})"
            elif before[table][name] != kind:
                yield f"column {table}.{name} changed from {before[table][name]} to {kind}"
