"""Which files make up which table."""

import logging
import re
from collections.abc import Iterable

from fsspec.utils import glob_translate

from project.files.listing import partitions
from project.files.listing.file import FORMATS, Settings, split_name
from project.files.listing.places import Entry, Place
from project.rows.naming import table_name

log = logging.getLogger("project.files")
ANY_DEPTH = 32


def as_names(value: object) -> list[str]:
    """YAML makes a number of a sheet named 2024."""
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item]


def depth(tables: Iterable[Settings]) -> int:
    """How many levels of folders the tables can reach."""
    globs = [glob for settings in tables for glob in as_names(settings.get("glob")) or ["**"]]
    return max((ANY_DEPTH if "**" in g else g.count("/") + 1 for g in globs), default=ANY_DEPTH)


def by_file(entries: list[Entry], options: Settings) -> dict[str, list[Entry]]:
    """With no `tables`, a file's name is its table's. A .txt is more often a note than data."""
    tables: dict[str, list[Entry]] = {}
    if globs := as_names(options.get("glob")):
        entries = _globbed(globs, entries)
    else:
        entries = _readable(entries, FORMATS.keys() - {"txt", "dat"})
    for entry in entries:
        root = entry.path.split("/")[: -entry.name.count("/") - 1]
        stem = partitions.table_stem(split_name(entry.name)[0], "".join(root[-1:]))
        stem = stem.replace("/", "_").lstrip("_")
        tables.setdefault(table_name(stem or "file"), []).append(entry)
    return tables


def matching(name: str, settings: Settings, entries: list[Entry], place: Place) -> list[Entry]:
    if globs := as_names(settings.get("glob")):
        return _globbed(globs, entries)
    # `orders` takes orders.csv, orders_2024-01.csv and all in orders/, but not orders_items.csv.
    pattern = re.compile(rf"(.*/)?{re.escape(bare(name))}(\d*|(parquet|csv|json)?/.*)")
    named = [e for e in entries if place.is_file or pattern.fullmatch(bare(split_name(e.name)[0]))]
    kind = "Excel" if settings.get("sheet") else "JSON" if settings.get("records") else None
    by_kind = [e for e in entries if kind and FORMATS.get(split_name(e.name)[1]) == kind]
    return _readable(named or by_kind, FORMATS)


def _globbed(globs: list[str], entries: list[Entry]) -> list[Entry]:
    patterns = (glob_translate(glob.replace("\\", "/").removeprefix("./")) for glob in globs)
    pattern = re.compile("|".join(patterns), re.I)
    return _readable([entry for entry in entries if pattern.match(entry.name)], FORMATS)


def bare(name: str) -> str:
    return re.sub(r"[^\w/]|_", "", name.casefold())


def _readable(entries: list[Entry], extensions: Iterable[str]) -> list[Entry]:
    known = set(extensions)
    if others := [entry.name for entry in entries if split_name(entry.name)[1] not in known]:
        more = f" and {len(others) - 5:,} more" if len(others) > 5 else ""
        log.warning(f"Not CSV, Excel, JSON or Parquet, so not read: {', '.join(others[:5])}{more}")
    return [entry for entry in entries if split_name(entry.name)[1] in known]
