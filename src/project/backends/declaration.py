"""All that a back end is told of the project: its own settings, and where its files may lie."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from dlt.common.destination import AnyDestination

from project.environment import locks
from project.environment.context import Context
from project.environment.modules import import_object
from project.environment.patches.working_folder import (
    WorkingFolder,
)
from project.errors import UsageError

T = TypeVar("T")


class Declaration:
    """One entry under `destinations`."""

    def __init__(self, context: Context, name: str) -> None:
        manifest, entry = context.manifest, context.manifest.destinations[name]
        self._context = context
        self.name, self.what = name, f"destination '{name}'"
        self.kind = entry.type.removeprefix("dlt.destinations.")
        # The keys that dlt.yml gives it, and its `dbt:` block there.
        self.written_keys, self.written_dbt = list(entry.arguments), entry.dbt
        # Every dataset of the project, and those that may live here.
        self.all_datasets = list(manifest.datasets)
        self.datasets = [key for key, each in manifest.datasets.items() if name in each.destination]
        self.root = manifest.root
        self.data_dir, self.local_dir = manifest.project.data_dir, manifest.project.local_dir

    def arguments(self) -> dict[str, Any]:
        """From every layer. Values from the environment are text."""
        return self._context.arguments("destination", self.name)

    def error(self, key: str, problem: str, hint: str | None) -> UsageError:
        keys = ("destinations", self.name, key)
        return self._context.manifest.error(keys, f"{self.what} {problem}", hint)

    def missing(self, *keys: str) -> UsageError:
        return self._context.missing_secret(keys[-1], "destination", self.name, *keys[:-1])

    def active(self) -> AbstractContextManager[None]:
        """Inside the block, dlt finds this project's settings."""
        return self._context.active()

    def hold(self, lock_file: Path) -> AbstractContextManager[None]:
        return locks.hold(self._context, lock_file, self.what)

    def wait(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` while it raises `Busy`, for the project's `lock_timeout` at most."""
        return locks.wait(self._context, attempt)

    def own_types(self) -> list[str]:
        return [path.stem for path in self._context.modules.folder.glob("destinations/[!_]*.py")]

    def own_function(self) -> Callable[..., AnyDestination]:
        """What the type stands for in `destinations/`."""
        reference = self.kind if "." in self.kind else f"{self.kind}.{self.kind}"
        return import_object(self._context, reference, "destinations")

    def latest_of(self, dataset: str) -> str | None:
        """With `dev_mode`, every run loads into a new dataset; readers follow the last one."""
        for name, entity in self._context.manifest.pipelines.items():
            if entity.dev_mode and entity.dataset_name == dataset:
                folder = self.data_dir / "pipelines" / (entity.pipeline_name or name)
                if latest := WorkingFolder(folder).dataset_name():
                    return latest
        return None

    def stray_sections(self) -> Iterator[UsageError]:
        settings, declared = self._context.settings, self._context.manifest.destinations
        for layer in settings.own_files:
            sections = layer.data.get("destination", {})
            by_type = self.kind in sections and self.kind not in declared
            if by_type and not any(
                settings.get("destination", self.name, key) for key in sections[self.kind]
            ):
                yield UsageError(
                    f"[destination.{self.kind}] in {layer.name} does not reach '{self.name}'",
                    f"Sections go by name, not by type: write [destination.{self.name}].",
                )
