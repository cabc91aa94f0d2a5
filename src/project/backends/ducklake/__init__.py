"""DuckLake: a SQLite catalog beside a folder by default, or PostgreSQL and S3."""

from copy import copy
from functools import cached_property

from project.backends.connection import Connection
from project.backends.draft import Draft
from project.backends.ducklake import lake_access
from project.backends.ducklake.draft import InLake, LakeDraft
from project.backends.ducklake.lake import Lake
from project.backends.ducklake.snapshots import LakeSnapshots
from project.backends.shelf import Shelf
from project.backends.snapshots import Snapshots


class DuckLake(Lake):
    def draft(self, name: str) -> Draft:
        return (InLake if self.is_draft else LakeDraft)(self, name)

    def connection(self, dataset: str) -> Connection:
        return lake_access.connection(self, self.schema_name(dataset))

    def snapshots(self, dataset: str) -> Snapshots:
        return LakeSnapshots(self, dataset)

    def shelf(self) -> Shelf:
        return copy(self._shelf)  # Each gets a connection of its own.

    @cached_property
    def _shelf(self) -> Shelf:
        return lake_access.shelf(self)


BACKEND = DuckLake
