"""Removing a profile's working files."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

from project.backends import backend
from project.environment.context import Context
from project.environment.locks import GATE, pipeline_lock, profile_lock
from project.errors import UsageError
from project.load.commands import repair
from project.load.dlt_pipelines import build_pipeline
from project.manifest import Manifest
from project.manifest.loading import resolve

# What runs put in a data folder. One that is not named for its profile may hold the user's too.
OURS = (
    "pipelines",
    "local",
    "locks",
    "stops",
    "dbt_scratch",
    "connectors",
    "history.*",
    "report.html",
)


def clean(context: Context, discard_pending: bool) -> Path:
    manifest = context.manifest
    folder = manifest.project.data_dir
    refuse_unsafe(manifest)
    if not folder.exists():
        return folder
    with context.active(), profile_lock(context):
        if not discard_pending and (pending := repair.pending(context)):
            raise UsageError(
                f"pipeline {', '.join(map(repr, pending))} has a load that is not finished",
                "Run it to finish the load, or add --yes to discard it.",
            )
        built = [*(quote(name, safe="") for name in manifest.transformations), "preview.*.json"]
        ours = [*OURS, *(f"transformations/{name}" for name in built)]
        patterns = ["*"] if folder.name == manifest.profile else ours
        for path in [path for pattern in patterns for path in folder.glob(pattern)]:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path.name != GATE:
                path.unlink()
    return folder


def refuse_unsafe(manifest: Manifest) -> None:
    folder = manifest.project.data_dir.resolve()
    precious = {
        "the project": [manifest.root, manifest.project.project_dir],
        "the home folder": [Path.home()],
        "the code of a transformation": [
            *map(manifest.transformation_path, manifest.transformations)
        ],
    }
    for profile in set(manifest.profiles) - {manifest.profile}:
        other = resolve(manifest.root, manifest.document, profile).manifest.project
        precious[f"the data of profile '{profile}'"] = [other.data_dir, other.local_dir]
    for what, paths in precious.items():
        if any(path.resolve().is_relative_to(folder) for path in paths):
            raise manifest.error(
                ("project", "data_dir"),
                f"refusing to clean {folder}: it is, or contains, {what}",
                "Give each profile a folder of its own, as {project_dir}/_data/{current_profile}.",
            )


@contextmanager
def forget_loads(context: Context, dataset: str, destination: str) -> Iterator[list[str]]:
    """Keep the dataset's writers out, and have them start again from the destination's state.

    Gives their names.
    """
    pipelines = [
        name
        for name, entity in context.manifest.pipelines.items()
        if (entity.dataset_name, entity.destination) == (dataset, destination)
    ]
    with ExitStack() as locks:
        for name in pipelines:
            stored_as = context.manifest.pipelines[name].pipeline_name or name
            locks.enter_context(pipeline_lock(context, stored_as))
        locks.enter_context(backend(context, destination).lock())
        yield pipelines
        # Only now, so that a refusal keeps the pending loads. After a crash, a run would see that
        # its state is not the destination's.
        for name in pipelines:
            shutil.rmtree(build_pipeline(context, name).working_dir)
