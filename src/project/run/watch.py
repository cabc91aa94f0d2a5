"""`watch`: on each save, build and test what it affects."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import watchfiles

from project.environment.context import Context
from project.errors import UsageError
from project.manifest import Manifest
from project.manifest.resolved import Step
from project.outcome import Outcome
from project.run.runner import in_turn, last_build, run_step
from project.run.waiting import Preview
from project.transform.dbt import packages
from project.transform.dbt.build import Options
from project.transform.digest import GENERATED
from project.transform.steps import transform
from project.transform.transformation import Transformation

# How long files must rest before a build, and how often dlt.yml is looked at.
REST_MILLISECONDS, GLANCE_MILLISECONDS = 20, 200


def saves(manifest: Manifest, steps: Sequence[Step]) -> Iterator[None]:
    """Yields at once, and after each save. It ends when dlt.yml changes."""
    paths = [manifest.transformation_path(name) for _, name in steps]
    generated = [manifest.project.data_dir, *(path / name for path in paths for name in GENERATED)]
    began, is_first = saved_at(manifest), True
    for changes in watchfiles.watch(
        *folders(manifest, steps),
        watch_filter=watchfiles.DefaultFilter(
            ignore_paths=[f"{path}{os.sep}" for path in generated]
        ),
        step=REST_MILLISECONDS,
        rust_timeout=GLANCE_MILLISECONDS,
        yield_on_timeout=True,
    ):
        if saved_at(manifest) != began:
            return
        if changes or is_first:  # Only now are saves noticed, also those made during a build.
            is_first = False
            yield


def folders(manifest: Manifest, steps: Sequence[Step]) -> set[Path]:
    paths = [manifest.transformation_path(name) for _, name in steps]
    paths += [package for path in paths for package in packages.local(path)]
    if found := {path if path.is_dir() else path.parent for path in paths if path.exists()}:
        return found
    raise UsageError("there is no transformation with code to watch", "See: project validate")


def saved_at(manifest: Manifest) -> int | None:
    with suppress(OSError):  # An editor may be replacing it.
        return Path(manifest.root, "dlt.yml").stat().st_mtime_ns
    return None


def rebuild(context: Context, steps: Sequence[Step]) -> Preview:
    """Builds and publishes what has changed. Returns how the tables differ from before."""
    done = Preview()

    def work(context: Context, outcome: Outcome, name: str) -> None:
        step, last = Transformation(context, name), last_build(context, name)
        options = Options(if_changed=True, writes_json=False)
        done.tables += transform(step, outcome, last, options, compares=True)

    done.steps = list(in_turn(context, steps, partial(run_step, context, work=work)))
    return done
