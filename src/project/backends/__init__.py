"""Whatever differs by destination: one module for each type, named for it.

This one imports late: dlt would take `history` most of a second, and dbt's process needs nothing.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from project.backends.discovery import class_of
from project.errors import ProjectError, UsageError

if TYPE_CHECKING:
    from project.backends.base import Backend
    from project.environment.context import Context
    from project.manifest import Manifest

# With no settings, these keep their data in the profile's own folder. Any other is asked.
LOCAL_BY_DEFAULT = ("duckdb", "ducklake", "filesystem", "delta", "iceberg")


def context_of(manifest: "Manifest", *, is_script: bool = False) -> "Context":
    """In a plain dlt script, no step of ours gets a destination ready first."""
    from project.environment.context import Context

    return Context(manifest, _prepared_settings if is_script else _settings)


def backend(context: "Context", name: str) -> "Backend":
    """The back end of the destination called `name`."""
    return context.once(_find, name)


def home_of(context: "Context", dataset: str) -> "Backend":
    """The back end on which `dataset` is read."""
    return backend(context, context.manifest.destination_of(dataset))


def destination_mistakes(context: "Context", name: str) -> list[ProjectError]:
    """What `validate` can tell about a destination with no secret and no connection."""
    try:
        return list(backend(context, name).mistakes())
    except UsageError as error:
        return [error]


def are_plainly_local(manifest: "Manifest") -> bool:
    """Whether it takes no back end to see that all the data is in the profile's own folder."""
    from project.environment.config import Settings

    settings = Settings(manifest, Path.home() / ".dlt")
    return all(
        entry.type in LOCAL_BY_DEFAULT and not settings.get("destination", name)
        for name, entry in manifest.destinations.items()
    )


def _find(context: "Context", name: str) -> "Backend":
    from project.backends.base import Backend
    from project.backends.declaration import Declaration

    declared = Declaration(context, name)
    return (class_of(declared.kind) or Backend)(declared)


def _settings(context: "Context", name: str) -> dict[str, object]:
    return backend(context, name).dlt_settings


def _prepared_settings(context: "Context", name: str) -> dict[str, object]:
    Path(context.local_dir).mkdir(parents=True, exist_ok=True)
    backend(context, name).prepare()
    return _settings(context, name)
