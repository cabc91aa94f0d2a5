"""The databases and folders that settings name, told with no connection and without dlt."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from project.environment.config import Settings

THIS_MACHINE = ("", "localhost", "127.0.0.1", "::1")
USUAL_PORTS = ("5432", "3306")
IN_A_FILE = ("sqlite", "duckdb")
# sqlglot's name for each driver's SQL, and the schema that it reads unless one is named.
DIALECTS = {
    "postgres": ("postgres", "public"),
    "postgresql": ("postgres", "public"),
    "mysql": ("mysql", ""),
    "mariadb": ("mysql", ""),
    "sqlite": ("sqlite", "main"),
    "duckdb": ("duckdb", "main"),
}


@dataclass(frozen=True)
class Database:
    """`server` is empty for a file, whose path is then the `name`."""

    driver: str
    server: str
    name: str

    @property
    def dialect(self) -> str | None:
        return DIALECTS[self.driver][0] if self.driver in DIALECTS else None

    @property
    def default_schema(self) -> str:
        return DIALECTS.get(self.driver, ("", ""))[1] or self.name

    def is_same(self, other: "Database") -> bool:
        """To MySQL, a database is only a schema."""
        is_whole_server = self.dialect == other.dialect == "mysql"
        return self.server == other.server and (is_whole_server or self.name == other.name)

    def of_dataset(self, schema: str) -> "Database":
        """dlt keeps a SQLite dataset other than `main` in a file beside the database's."""
        if self.driver != "sqlite":
            return self
        file = Path(self.name)
        return Database(self.driver, "", str(file.with_stem(f"{file.stem}__{schema}")))


@dataclass(frozen=True)
class Places:
    databases: list[Database]
    folders: list[PurePosixPath]

    def meet(self, other: "Places") -> bool:
        """Whether they share a database, or a folder of one lies in a folder of the other."""
        files = [PurePosixPath(each.name) for each in self.databases if not each.server]
        return any(a.is_same(b) for a in self.databases for b in other.databases) or any(
            a.is_relative_to(b) or b.is_relative_to(a)
            for a in [*self.folders, *files]
            for b in other.folders
        )

    def reach(self, written: "Places", dataset: str, schemas: set[str]) -> bool:
        """Whether reading `schemas` here reads `dataset`, which is stored at `written`."""
        is_named = any(fnmatch(dataset, pattern.lower()) for pattern in schemas)
        return any(
            (is_named and own.is_same(theirs))
            or (theirs.driver == "sqlite" and own.is_same(theirs.of_dataset(dataset)))
            for own in self.databases
            for theirs in written.databases
        ) or any(
            _lists(own, theirs / dataset) for own in self.folders for theirs in written.folders
        )


def of_source(settings: Settings, name: str) -> Places:
    root, given = settings.manifest.root, settings.get("sources", name) or {}
    layers = [value for _, value in settings.candidates("sources", name, "credentials")]
    paths = [given.get(key) for key in ("path", "bucket_url")]
    folders = [folder(path, root) for path in paths if isinstance(path, str)]
    return Places([*_database(layers or [given.get("credentials")], root)], folders)


def of_destination(settings: Settings, name: str) -> Places:
    """Those that its settings name, and those that a destination of this name has by default."""
    home, given = settings.manifest.project.local_dir, settings.get("destination", name) or {}
    layers = [value for _, value in settings.candidates("destination", name, "credentials")]
    databases = [*_database(layers or [f"{name}.duckdb"], home)]
    urls = [*_bucket_urls(given)] or [name, f"{name}.files"]
    return Places(databases, [folder(url, home) for url in urls])


def folder(path: str, start: Path) -> PurePosixPath:
    """A path made absolute, or a URL without its user."""
    if url := re.fullmatch(r"(?!file:)(\w+)://(?:[^/]*@)?([^?]*).*", path):
        return PurePosixPath(f"{url[1]}:", url[2])
    local = unquote(path.removeprefix("file://")) if path.startswith("file://") else path
    return PurePosixPath((start / Path(local).expanduser()).resolve().as_posix())


def _lists(read: PurePosixPath, written: PurePosixPath) -> bool:
    """A listing passes over folders such as `_data`."""
    if written.is_relative_to(read):
        return not any(part.startswith(("_", ".")) for part in written.relative_to(read).parts)
    return read.is_relative_to(written)


def _bucket_urls(settings: object) -> Iterator[str]:
    for key, value in settings.items() if isinstance(settings, Mapping) else ():
        if key in ("bucket_url", "storage") and isinstance(value, str):
            yield value
        yield from _bucket_urls(value)


def _database(strongest_first: list[Any], start: Path) -> Iterator[Database]:
    """A stronger layer may add one part, such as the password, to a weaker one's URL."""
    parts: dict[str, Any] = {}
    for layer in reversed(strongest_first):
        if isinstance(layer, Mapping):
            parts |= {key: value for key, value in layer.items() if value is not None}
        elif layer:
            parts = _parts(str(layer).strip())
    driver, name = (
        str(parts.get("drivername", "")).partition("+")[0],
        str(parts.get("database", "")),
    )
    if driver in IN_A_FILE or (name and not driver and "host" not in parts):
        yield Database(driver, "", str(folder(name, start)))
    elif name or "host" in parts:
        host, port = str(parts.get("host") or "").lower(), str(parts.get("port") or "")
        host, port = "localhost" if host in THIS_MACHINE else host, port * (port not in USUAL_PORTS)
        yield Database(driver, f"{host}:{port}", name)


def _parts(text: str) -> dict[str, Any]:
    driver, is_url, rest = text.partition("://")
    if not is_url or driver.partition("+")[0] in IN_A_FILE:
        path = rest[1:].partition("?")[0] if is_url else text
        return {"drivername": driver if is_url else "", "database": path}
    with suppress(ValueError):  # The step that uses it says what is wrong.
        url = urlsplit(f"//{rest.rpartition('@')[2]}")
        database = unquote(url.path[1:])
        return {"drivername": driver, "host": url.hostname, "port": url.port, "database": database}
    return {}
