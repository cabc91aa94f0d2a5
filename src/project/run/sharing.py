"""Keeps the history on each destination that outlives the data folder, and reads it back.

A machine adds one text with all the runs worth keeping, and removes the texts that it had read.
So two that write at once need no lock: both texts stay, and the next run joins them.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from project.backends import backend
from project.environment.context import Context
from project.environment.failures import explain
from project.errors import ProjectError
from project.manifest import Manifest
from project.manifest.resolved import Step
from project.outcome import Outcome
from project.run.history import History
from project.run.history.health import writers
from project.run.history.shared import Entry, pack, unpack, worth_keeping
from project.run.history.store import erase

log = logging.getLogger("project")


class SharedHistory:
    """With `steps`, only the destinations that those write to are reached."""

    def __init__(self, context: Context, steps: Iterable[Step] | None = None) -> None:
        self.context, self.local = context, History(context.manifest)
        self.prefix = sha256(context.manifest.profile.encode()).hexdigest()[:12]
        self.written = _written(context.manifest)
        self.failures: dict[str, ProjectError] = {}
        # For each destination that has answered, its texts by name.
        self.found: dict[str, dict[str, list[Entry]]] = {}
        self.destinations = sorted(
            {
                destination
                for step in (self.written if steps is None else steps)
                for destination, _ in self.written.get(step, ())
            }
        )

    def fetch(self) -> None:
        """Add the runs of other machines to the local history."""
        for name in self.destinations:
            with self._reaching(name):
                home = backend(self.context, name)
                if self._is_in_data_folder(name) or not (shelf := home.shelf()):
                    continue
                texts = {key: unpack(text) for key, text in shelf.read(self.prefix).items()}
                self.found[name] = {key: runs for key, runs in texts.items() if runs is not None}
                ours = {d for each in self.written.values() for at, d in each if at == name}
                self.local.adopt([run for run in self._runs(name) if ours & set(run.datasets)])

    def send(self, change: Callable[[Outcome], None] | None = None) -> None:
        """After `fetch`. The stored copy of a run wins, so what was erased stays erased."""
        own = self.local.entries() if self.found else []
        for name, texts in self.found.items():
            parts = (self._part(run, name) for run in own)
            runs = worth_keeping([*(run for run in parts if run.steps), *self._runs(name)])
            for step in (step for run in runs for step in run.steps):
                if change:
                    change(step)
            with self._reaching(name):
                if shelf := runs and backend(self.context, name).shelf():
                    shelf.swap(list(texts), self.prefix + uuid4().hex, pack(runs))

    def warn(self, consequence: str) -> None:
        for name, error in self.failures.items():
            cause = error.message.partition("\n")[0]
            log.warning("The history on destination '%s' %s: %s", name, consequence, cause)

    def _runs(self, destination: str) -> list[Entry]:
        return [run for runs in self.found[destination].values() for run in runs]

    def _part(self, run: Entry, destination: str) -> Entry:
        """The steps that write there. Messages may quote rows, which belong nowhere else."""

        def datasets(step: Outcome) -> set[str]:
            return {
                d for at, d in self.written.get((step.kind, step.name), ()) if at == destination
            }

        written = sorted({dataset for step in run.steps for dataset in datasets(step)})
        return replace(run, steps=list(filter(datasets, run.steps)), datasets=tuple(written))

    def _is_in_data_folder(self, name: str) -> bool:
        home, project = backend(self.context, name), self.context.manifest.project
        folders = (project.data_dir, project.local_dir)
        return home.is_local and any(map(Path(home.location).is_relative_to, folders))

    @contextmanager
    def _reaching(self, name: str) -> Iterator[None]:
        try:
            with self.context.active():
                yield
        except Exception as error:  # Of any driver. The history is never worth a run.
            log.debug("the history on %s", name, exc_info=True)
            self.failures[name] = explain(error, self.context)


def record(context: Context, outcomes: Sequence[Outcome], command: str, typical: bool) -> None:
    shared = SharedHistory(context, [(step.kind, step.name) for step in outcomes])
    shared.fetch()
    shared.local.record(outcomes, command, typical)
    shared.send()
    # A failed step has already said what is wrong with its destination.
    if not any(step.error for step in outcomes):
        shared.warn("lacks this run")


def erase_messages(context: Context, destination: str) -> None:
    shared = SharedHistory(context)
    shared.fetch()
    shared.local.erase_messages()
    shared.send(erase)
    if failure := shared.failures.pop(destination, None):
        raise failure
    shared.warn("keeps its messages")


def _written(manifest: Manifest) -> dict[Step, list[tuple[str, str]]]:
    """For each step, the destinations and datasets that it writes."""
    found: dict[Step, list[tuple[str, str]]] = {}
    for dataset in manifest.homes:
        for step in writers(manifest, dataset):
            found.setdefault(step, []).append((manifest.destination_for(step, dataset), dataset))
    return found
