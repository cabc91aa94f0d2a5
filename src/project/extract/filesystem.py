"""`type: filesystem`, dlt's listing of files, and `filesystem.readers`, their content."""

import glob
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import dlt
from dlt.extract import DltSource, Incremental
from dlt.extract.exceptions import ResourceExtractionError

from project.errors import RunError
from project.extract import files, settings
from project.extract.declaration import Declaration, SourceType
from project.extract.hints import with_hints
from project.rows.arriving.file_orders import FileOrders
from project.rows.spec.resources import is_snapshot
from project.rows.values.convert import comparable

SHARED = {"bucket_url": str, "credentials": Any, "file_glob": str, "incremental": Any}
LISTING = {"files_per_page": int, "extract_content": bool, "fetch_file_info": bool}
LISTING |= {"kwargs": dict, "client_kwargs": dict}
READERS = ("read_csv", "read_jsonl", "read_parquet", "read_csv_duckdb")
BY_SUFFIX = {".jsonl": "read_jsonl", ".ndjson": "read_jsonl", ".json": "read_jsonl"}
BY_SUFFIX |= {".parquet": "read_parquet", ".csv": "read_csv", ".tsv": "read_csv"}


def check(declared: Declaration) -> tuple[str, ...]:
    _arguments(declared, declared.written)
    files.options(declared, declared.written)
    return ("filesystem",) if declared.type == "filesystem" else READERS


def build(declared: Declaration) -> DltSource:
    arguments = _arguments(declared, declared.arguments())
    declared.refuse_mistakes()
    if "bucket_url" not in arguments:
        raise declared.missing("bucket_url")
    url = arguments["bucket_url"] = files.located(declared, arguments["bucket_url"])
    cursor = arguments.pop("incremental", {})
    arguments.setdefault("file_glob", "*")
    if not _exists(declared, arguments):
        hint = "A relative path starts at dlt.yml. A pattern belongs in file_glob."
        raise declared.error(("bucket_url",), f"there is no folder {url}", hint)
    make = _listing if declared.type == "filesystem" else _readers
    return make(declared, arguments, cursor)


def _arguments(declared: Declaration, given: dict[str, Any]) -> dict[str, Any]:
    hints = SHARED | LISTING if declared.type == "filesystem" else SHARED
    options = set() if declared.type == "filesystem" else files.OPTIONS.keys() - {"glob"}
    declared.check_keys(declared.written, {*hints, *options})
    return with_hints(declared, declared.typed(given, hints))


def _found(declared: Declaration, arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    # Imported during a run, its resources count as stating no disposition in users' sources too.
    from dlt.sources.filesystem import filesystem

    url, pattern, prefix = arguments["bucket_url"], arguments["file_glob"], ""
    if "://" not in url:
        # dlt would read brackets in the folder's own path as a pattern, and find nothing.
        url, prefix = Path(url).anchor, Path(url).relative_to(Path(url).anchor).as_posix() + "/"
    place = {"bucket_url": url, "file_glob": glob.escape(prefix) + pattern}
    for item in filesystem.with_name("filesystem", declared.name)(**arguments | place):
        yield {**item, "relative_path": item["relative_path"].removeprefix(prefix)}


def _exists(declared: Declaration, arguments: dict[str, Any]) -> bool:
    if "://" not in arguments["bucket_url"]:
        return Path(arguments["bucket_url"]).is_dir()
    # A bucket has no folders, only names that start alike.
    probes = (arguments | {"file_glob": each, "extract_content": False} for each in ("*", "**"))
    try:
        return any(any(_found(declared, probe)) for probe in probes)
    except ResourceExtractionError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return False
        raise


def _listing(declared: Declaration, arguments: dict[str, Any], cursor: dict[str, Any]) -> DltSource:
    def listing() -> Iterator[dict[str, Any]]:
        item = None
        for item in _found(declared, arguments):
            yield item
        orders = FileOrders.of(dlt.current.resource())
        is_refresh = orders and orders.refreshes("filesystem")
        if item is None and (is_refresh or is_snapshot(dlt.current.resource())):
            raise RunError(
                f"no file in {arguments['bucket_url']} matches {arguments['file_glob']}",
                "The table would have been emptied; it is left as it was.",
            )

    resource = dlt.resource(listing, name="filesystem", primary_key="file_url")
    resource.apply_hints(incremental=Incremental(**cursor) if cursor else None)
    return declared.source_of([resource])


def _readers(declared: Declaration, arguments: dict[str, Any], cursor: dict[str, Any]) -> DltSource:
    """dlt's names for the tables, and the `files` source to fill them.

    dlt's own readers guess types from a sample and miss a file that arrives late. Each of them
    would also take every file, so only those with files of their format are selected.
    """
    pattern = arguments["file_glob"]
    names: dict[str, list[str]] = {reader: [] for reader in READERS}
    low, high = comparable(cursor.get("initial_value")), comparable(cursor.get("end_value"))
    for item in _found(declared, arguments):
        value = comparable(item.get(cursor.get("cursor_path", "")))
        if (low is None or value >= low) and (high is None or value < high):
            names[_reader_for(item["relative_path"])].append(glob.escape(item["relative_path"]))
    selected = [reader for reader in READERS if names[reader]] or [_reader_for(pattern)]
    names["read_csv_duckdb"] = names["read_csv"]
    written = settings.tables(declared)
    tables = {name: {"glob": names[name] or pattern, **written.get(name, {})} for name in names}
    source = files.read(declared, arguments["bucket_url"], tables, arguments.get("credentials"))
    source.resources.select(*selected)
    return source


def _reader_for(name: str) -> str:
    return BY_SUFFIX.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix, "read_csv")


TYPE = SourceType(("filesystem", "filesystem.readers"), build, check, files.deciding)
