"""The one way that rows take into a dataset: catch up, extract, commit."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, fields
from typing import TypeVar

import dlt
import tenacity
from dlt.common.exceptions import TerminalException
from dlt.common.pipeline import TRefreshMode
from dlt.extract import DltSource

from project import rows
from project.early_stop import early_stops
from project.environment.failures import causes
from project.errors import RunError, UsageError
from project.extract import Built
from project.load.guessing import guess_first
from project.load.packages import Packages
from project.load.partial_loads import PartialLoad
from project.load.schema_changes import changes, column_types
from project.load.turns import Overtaken, StepAside, Turn
from project.manifest.models import RunConfig
from project.outcome import Outcome, TableCounts
from project.rows.options import TableOptions

log = logging.getLogger("project")

T = TypeVar("T")


@dataclass
class Loader:
    """Makes loads with one locked pipeline, and adds what they did to the outcome."""

    packages: Packages
    outcome: Outcome
    dataset: str
    config: RunConfig = field(default_factory=RunConfig)
    # Given if the destination's lock is to be let go while the source is read.
    turn: Turn | None = None

    def __post_init__(self) -> None:
        self.context, self.pipeline = self.packages.context, self.packages.pipeline
        self.stored_rows = self.packages.committer.stored_rows
        self.label = self.outcome.name
        self.outcome.dataset, self.outcome.location = self.dataset, self.packages.backend.location

    def catch_up(self) -> None:
        """Finish what an earlier run left, and take the destination's state as the truth."""
        self._announce("reading the state")
        self._retrying("sync", self.packages.recover)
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
        source: Callable[[], Built],
        part: PartialLoad,
        refresh: TRefreshMode | None = None,
        policy: Callable[[], rows.Policy] = rows.Policy,
    ) -> None:
        before = column_types(self.pipeline)
        self._announce("extracting")
        try:
            extraction = self._in_turn(
                lambda *last: self._extract(source(), part, refresh, policy(), last)
            )
            self._commit()
        finally:
            self.packages.sweep()
        for each in () if self.packages.backend.is_draft else extraction.policies:
            each.published()
        for table, counts in extraction.tables.items():
            _add(self.outcome.tables.setdefault(table, TableCounts()), counts)
        self.outcome.notes = list(dict.fromkeys([*self.outcome.notes, *extraction.notes]))
        self.outcome.schema_changes += changes(before, column_types(self.pipeline))
        if part.stops:
            raise RunError("\n".join(part.stops))

    def drop(self, schema: str, resources: Sequence[str], policy: rows.Policy) -> None:
        """Drop these resources of a source, or all: a refresh in which nothing is read."""
        before = column_types(self.pipeline)
        settings = rows.Settings(DltSource(dlt.Schema(schema), schema, []))
        extraction = rows.extraction_of(
            settings,
            self.pipeline,
            stored_rows=self.stored_rows,
            policies=[policy],
            refreshed=resources,
        )
        self.pipeline.extract(
            extraction.source, refresh="drop_resources" if resources else "drop_sources"
        )
        self._commit()
        self.outcome.notes += extraction.notes
        self.outcome.schema_changes += changes(before, column_types(self.pipeline))

    def _in_turn(self, extract: Callable[..., rows.Extraction]) -> rows.Extraction:
        """Ends with the lock held. A load that was overtaken is read again, under the lock."""
        if turn := self.turn:
            aside = StepAside(turn)

            def attempt(guessing: rows.Policy) -> rows.Extraction:
                turn.take()
                return extract(guessing, aside)

            try:
                return self._retrying("extract", lambda: guess_first(attempt))
            except Exception as error:
                if not any(isinstance(cause, Overtaken) for cause in causes(error)):
                    raise
            self.outcome.notes.append("read twice: another run changed its tables meanwhile")
            self.catch_up()
        return self._retrying("extract", lambda: guess_first(extract))

    def _extract(
        self,
        built: Built,
        part: PartialLoad,
        refresh: TRefreshMode | None,
        policy: rows.Policy,
        last: Sequence[rows.Policy],
    ) -> rows.Extraction:
        source = built.source
        hash_key = self._hash_key(source.section, built.tables)
        settings = rows.Settings(source, built.tables, hash_key, built.origins)
        starts_anew = refresh or all(map(rows.replaces, source.selected_resources.values()))
        if part.left_out or not starts_anew:
            self.packages.refuse_after_unfinished_refresh(source.schema)
        part.narrow(source)
        declared = self.context.manifest.datasets.get(self.dataset)
        extraction = rows.extraction_of(
            settings,
            self.pipeline,
            contract=declared.contract if declared else None,
            limit=part.limit,
            stored_rows=self.stored_rows,
            policies=[part, policy, *built.policies(part.moves_cursors), *last],
        )
        # A refresh is all or nothing, so there a source that stops early fails the extraction.
        with nullcontext() if refresh else early_stops(part.stop):
            self.pipeline.extract(extraction.source, refresh=refresh)
        return extraction

    def _hash_key(self, source: str, tables: dict[str, TableOptions]) -> str | None:
        if not any(table.get("hash") for table in tables.values()):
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


def _add(total: TableCounts, counts: TableCounts) -> None:
    for name in (count.name for count in fields(counts) if count.name != "reject_reasons"):
        setattr(total, name, getattr(total, name) + getattr(counts, name))
    for reason, count in counts.reject_reasons.items():
        total.reject_reasons[reason] = total.reject_reasons.get(reason, 0) + count
