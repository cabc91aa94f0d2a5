"""A cache, from Python."""

from dataclasses import dataclass

from project.api.session import Session
from project.outcome import Outcome
from project.transform.cache.flush import flush
from project.transform.cache.populate import populate
from project.transform.cache.store import CacheInfo, Store


@dataclass(frozen=True)
class Cache:
    project: Session
    name: str

    def __post_init__(self) -> None:
        self.project.manifest.entity("cache", self.name)

    def populate(self, *, check: bool = True) -> Outcome:
        """Bring the inputs up to date."""
        return self.project.run_step("cache", self.name, populate, verb="populate", check=check)

    def flush(self, *, check: bool = True) -> Outcome:
        """Replace the output tables with the cache's."""
        return self.project.run_step("cache", self.name, flush, verb="flush", check=check)

    def info(self) -> CacheInfo:
        with self.project.active():
            return Store(self.project.context, self.name).info()

    def drop(self) -> None:
        with self.project.active():
            Store(self.project.context, self.name).drop()
