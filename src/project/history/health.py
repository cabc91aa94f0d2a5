"""Whether each step last worked, and each dataset is as fresh as it should be."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from humanize import naturaldelta, precisedelta

from project.history.store import History
from project.manifest import Manifest


@dataclass
class Check:
    kind: str
    name: str
    status: Literal["ok", "failed", "stale", "never run"]
    last_run: datetime | None = None
    detail: str = ""

    @property
    def is_problem(self) -> bool:
        return self.status in ("failed", "stale")


def check_health(history: History) -> list[Check]:
    manifest = history.manifest
    caches = [("cache", name) for name in manifest.caches]
    steps = [_step(history, kind, name) for kind, name in [*manifest.graph(), *caches]]
    datasets = [
        _dataset(history, name, dataset.freshness)
        for name, dataset in manifest.datasets.items()
        if dataset.freshness is not None
    ]
    # A cache that only its transformation uses has no runs of its own.
    return [check for check in steps if check.kind != "cache" or check.last_run] + datasets


def _step(history: History, kind: str, name: str) -> Check:
    last = history.last(kind, name, "ok", "unchanged", "failed")
    if not last:
        return Check(kind, name, "never run")
    status: Literal["ok", "failed"] = "failed" if last.status == "failed" else "ok"
    return Check(kind, name, status, last.started_at, last.error or "")


def _dataset(history: History, name: str, limit: timedelta) -> Check:
    runs = [history.last(*step, "ok", "unchanged") for step in _writers(history.manifest, name)]
    ends = [run.started_at + timedelta(seconds=run.seconds) for run in runs if run]
    allowed = f"freshness is {precisedelta(limit)}"
    if not ends:
        return Check("dataset", name, "stale", None, f"never loaded; {allowed}")
    age = datetime.now(UTC) - max(ends)
    detail = f"loaded {naturaldelta(age)} ago; {allowed}"
    return Check("dataset", name, "stale" if age > limit else "ok", max(ends), detail)


def _writers(manifest: Manifest, dataset: str) -> list[tuple[str, str]]:
    return [
        ("pipeline", f"save_{dataset}"),  # Tables saved from Python are recorded under this name.
        *(("pipeline", n) for n, p in manifest.pipelines.items() if p.dataset_name == dataset),
        *(("transformation", n) for n in manifest.transformations if dataset in manifest.writes(n)),
        *(
            ("cache", name)
            for name, cache in manifest.caches.items()
            if any(output.dataset == dataset for output in cache.outputs)
        ),
    ]
