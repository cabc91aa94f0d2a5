"""`type: files`: gives the files source its folder, credentials and tables."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dlt.extract import DltResource, DltSource

from project.extract import settings
from project.extract.declaration import Declaration, SourceType
from project.extract.hints import HINTS, as_on_a_table
from project.extract.origins import mapping

ARGUMENTS = {"path": str, "credentials": dict}
OPTIONS = dict.fromkeys(settings.FILES_ONLY, Any)


def check(declared: Declaration) -> None:
    declared.check_keys(declared.written, ARGUMENTS | OPTIONS)
    declared.typed(declared.written, ARGUMENTS)
    options(declared, declared.written)
    declared.expect("path", "Name a folder, a file or a URL: path: inbox")


def build(declared: Declaration) -> DltSource:
    path, credentials = place(declared)
    return read(declared, path, settings.tables(declared), credentials)


def place(declared: Declaration) -> tuple[str, dict[str, Any] | None]:
    check(declared)
    arguments = declared.typed(declared.arguments(), ARGUMENTS)
    declared.refuse_mistakes()
    if "path" not in arguments:
        raise declared.missing("path")
    return located(declared, arguments["path"]), arguments.get("credentials")


def options(declared: Declaration, given: Mapping[str, Any]) -> dict[str, Any]:
    """The reading options that are set for the whole source."""
    found = {}
    for key, value in declared.typed(given, OPTIONS).items():
        with declared.noting(key):
            found[key] = as_on_a_table(declared, value, key)
    return found


def located(declared: Declaration, path: str) -> str:
    """A URL, or an absolute path; dlt would look for a relative one in `local_dir`."""
    if "://" in path:
        return path
    return str((declared.context.manifest.root / Path(path).expanduser()).resolve())


def read(
    declared: Declaration,
    path: str,
    tables: Mapping[str, Mapping[str, object]],
    credentials: dict[str, Any] | None,
) -> DltSource:
    from project.files import files
    from project.files.source import listing

    declared.session.is_harmless = True
    declared.list_files = partial(listing, path, credentials)

    # The reader picks types and dispositions by the hints, so it must see those for all tables.
    hints = {k: v for k, v in settings.with_args(declared).items() if k in HINTS}
    tables = {name: {**hints, **table} for name, table in tables.items()}
    shared = options(declared, declared.arguments())
    declared.refuse_mistakes()
    named = files.clone(name=declared.schema_name, section=declared.name)
    return named(path, tables or None, credentials, in_project=True, **shared)


def deciding(entry: dict[str, Any], resource: DltResource, _: DltSource) -> dict[str, Any]:
    table = mapping(mapping(entry.get("tables")).get(resource.name))
    found = {key: entry.get(key) if table.get(key) is None else table[key] for key in OPTIONS}
    return found | {"file_glob": entry.get("file_glob")}


TYPE = SourceType(("files",), build, check, deciding)
