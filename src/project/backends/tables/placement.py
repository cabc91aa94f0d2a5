"""Where an Iceberg table's files lie, if a layout puts them outside their dataset's folder."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from dlt.common.destination import PreparedTableSchema
from dlt.common.schema.typing import TTableFormat
from dlt.destinations.impl.filesystem.filesystem import FilesystemClient
from fsspec.core import strip_protocol

from project.backends.tables.table import Load, StoredTable, WithTables
from project.errors import RunError

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

# In the table's usual folder. With it, the table is still found after the layout has changed.
POINTER = "location"


@dataclass(frozen=True)
class Placement:
    layout: str | None = None
    placeholders: Mapping[str, object] = field(default_factory=dict)
    # Whether a table that lies in storage, and that the catalog lacks, is added to it.
    registers: bool = True

    def planned(self, dataset: str, table: str) -> str:
        tag = sha256(f"{dataset}.{table}".encode()).hexdigest()[:8]
        names = {"dataset_name": dataset, "table_name": table, "location_tag": tag}
        return str(self.layout).format_map({**self.placeholders, **names}).rstrip("/")


class CatalogClient(WithTables):
    """dlt's client, with what dlt.yml says of a catalog and of its tables' places."""

    @abstractmethod
    def placement(self) -> Placement: ...

    @cached_property
    @abstractmethod
    def catalog(self) -> "Catalog": ...

    def get_open_table_catalog(
        self, table_format: TTableFormat, catalog_name: str | None = None
    ) -> "Catalog":
        properties = self.config.iceberg_namespace_properties or {}
        self.catalog.create_namespace_if_not_exists(self.dataset_name, properties)
        return self.catalog


class Placed(StoredTable):
    """A table stays where it was first put, whatever the layout says later."""

    client: CatalogClient

    def __init__(
        self, client: CatalogClient, hints: PreparedTableSchema, load: Load | None = None
    ) -> None:
        super().__init__(client, hints, load)
        self.placement = client.placement()
        self.usual, self.unclaimed = self.folder, ""
        try:
            place = self.fs.read_text(f"{self.usual}/{POINTER}", encoding="utf-8")
        except FileNotFoundError:
            if not self.placement.layout or self.name.startswith("_dlt"):
                return
            place = self.placement.planned(client.dataset_name, self.name)
            if _folder(client, place) == self.usual or self.fs.find(self.usual):
                return
            self.unclaimed = place = self.listed_at() or place
        self.folder = self.location = _folder(client, place)
        if not client.is_local_filesystem:
            self.location = client.make_remote_url(self.folder)

    @abstractmethod
    def listed_at(self) -> str | None:
        """Where the catalog has it, since another program may have made it."""

    def claim(self, is_found: bool = False) -> None:
        """Before the table is written, or its files are added to the catalog."""
        if is_found and not self.placement.registers:
            raise RunError(
                f"table '{self.name}' lies in {self.location}, and the catalog does not list it",
                "To add it there, set `register_new_tables: true`. Else move its files away.",
            )
        if self.unclaimed:
            self.fs.write_text(f"{self.usual}/{POINTER}", self.unclaimed, encoding="utf-8")
            self.unclaimed = ""

    def drop(self) -> None:
        super().drop()
        if self.folder != self.usual and self.fs.exists(self.usual):
            self.fs.rm(self.usual, recursive=True)


def moved(file: Path, root: Path) -> Path:
    """A table's file in the lake at `root`, which may be a copy of the one that wrote the path."""
    found = re.fullmatch(r"(.*)/((?:metadata|data)/.*)", file.as_posix())
    if not found or file.is_relative_to(root):
        return file
    parts = Path(found[1]).parts
    folders = (root.joinpath(*parts[start:]) for start in range(1, len(parts)))
    return next((each / found[2] for each in folders if (each / "metadata").is_dir()), file)


def _folder(client: FilesystemClient, place: str) -> str:
    if "://" in place:
        return str(strip_protocol(place))
    return str(client.pathlib.normpath(client.pathlib.join(client.bucket_path, place)))
