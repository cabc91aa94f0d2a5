"""The dlt source, and its record of the files that it has loaded."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import groupby
from typing import Any

import dlt
from dlt.common.schema import Schema
from dlt.extract import DltResource

from project.errors import RunError
from project.files import selection
from project.files.content import FORMATS, File, Settings, split_name
from project.files.part import Part, gathered
from project.files.places import Entry, Place
from project.files.table import Batch, Table
from project.rows import incremental_of
from project.rows.naming import Names

log = logging.getLogger("project.files")
BATCH_BYTES = 2**20
MAX_NOTES = 20


@dataclass
class Feed:
    """The files of one resource. With no `settings`, each sheet or list becomes a table."""

    name: str
    settings: Settings | None
    place: Place
    entries: list[Entry]
    unclaimed: list[str] = field(default_factory=list)  # The files that no table takes.
    read: list[File] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)

    def survey(self, schema: Schema, record: dict[str, Any], settled: dict) -> dict[str, Table]:
        """Look through the files that `record` does not hold as they are now, and add them."""
        tables: dict[str, Table] = {}
        naming = Names(schema)
        files, named = record.setdefault("files", {}), record.setdefault("tables", {})
        for entry in self.entries:
            stamp, digest = files.get(entry.name, (None, None))
            if stamp and stamp == entry.stamp:
                continue
            logging.getLogger("project").info(f"{self.name}: reading {entry.name}")
            file = File(self.place, entry, self.settings or {})
            files[entry.name] = [entry.stamp, file.digest]
            if digest == file.digest:
                continue
            self.changed += [entry.name] if digest else []
            for name, part in self._parts(file, named):
                name = naming.table(name, schema.tables)
                if name not in tables:
                    tables[name] = Table(name, file.settings, schema, settled.setdefault(name, {}))
                tables[name].survey(part)
            self.read.append(file)
            if not file.size:
                log.warning(f"{file.name} is empty")
        return tables

    def _parts(self, file: File, named: dict[str, str]) -> Iterator[tuple[str, Part]]:
        if self.settings is not None:
            yield from ((self.name, part) for part in selection.parts_for(self.name, file))
            return
        parts = selection.all_parts(file)
        main = [part for part in parts if part.is_main] or parts
        for part in parts:
            # `named` keeps a sheet in its table when the workbook gains another.
            name = self.name if len(main) == 1 and part is main[0] else f"{self.name}_{part.name}"
            yield named.setdefault(part.name or "", name), part

    def notes(self) -> list[str]:
        notes = [note for file in self.read for note in file.notes]
        more = f"{self.name}: {len(notes) - MAX_NOTES:,} more notes like these"
        return notes if len(notes) <= MAX_NOTES else [*notes[:MAX_NOTES], more]


def feeds(
    path: str, tables: Mapping[str, Settings] | None, credentials: Settings | None
) -> list[Feed]:
    place = Place(path, credentials)
    entries = place.entries(selection.depth(settings or {} for settings in (tables or {}).values()))
    if not tables:
        found = selection.by_file(entries)
        if not found:
            log.warning(f"There are no files to read in {path}")
        return [Feed(name, None, place, its) for name, its in sorted(found.items())]
    taken = {
        n: selection.matching(n, its or {}, entries, place.is_file) for n, its in tables.items()
    }
    claimed = {entry.name for its in taken.values() for entry in its}
    others = [e.name for e in entries if e.name not in claimed and split_name(e.name)[1] in FORMATS]
    return [Feed(name, tables[name] or {}, place, its, others) for name, its in taken.items()]


@dlt.source
def files(
    path: str,
    tables: dict[str, Any] | None = None,
    credentials: dict[str, Any] | None = None,
    deletes_rows: bool = False,
) -> Iterable[DltResource]:
    """Tables from the CSV, Excel, JSON and Parquet files under `path`, a folder or a URL.

    A changed file replaces its own rows. With `deletes_rows`, the destination is trusted to
    delete those that the load package lists; without it, every load is a merge on `_file`,
    which is slower and cannot clear the rows of a file that has become empty.
    """
    for feed in feeds(path, tables, credentials):
        key: Any = (feed.settings or {}).get("primary_key")
        disposition: Any = "merge" if key or not deletes_rows else "append"
        resource = dlt.resource(
            _rows(feed),
            name=feed.name,
            primary_key=key,
            write_disposition=disposition,
        )
        yield resource if deletes_rows else resource.apply_hints(merge_key="_file")


def _rows(feed: Feed) -> Any:
    def rows() -> Iterator[Any]:
        schema, resource = dlt.current.source_schema(), dlt.current.resource()
        # These take each load for the whole table, so every file is read every time.
        is_snapshot = bool(re.search("replace|scd2|cdc", str(resource.write_disposition)))
        record = dlt.current.resource_state()
        _check_matches(feed, is_snapshot, is_first=not record.get("files"))
        if is_snapshot:
            record.pop("files", None)
        feed.read, feed.changed = [], []
        tables = feed.survey(schema, record, dlt.current.source_state().setdefault("settled", {}))
        own, *stored = (
            Names(schema).table(name, schema.tables)
            for name in (feed.name, str(resource.table_name), *record["tables"].values())
        )
        # A cursor would keep a changed file's older rows from coming back.
        if feed.changed and not incremental_of(resource):
            _delete_rows(set(stored), feed.changed)
        for name, table in tables.items():
            for batch in _joined(table.batches()):
                yield batch if name == own else dlt.mark.with_table_name(batch, name)
        for note in feed.notes():
            log.warning(note)

    return rows


def _delete_rows(tables: set[str], files: list[str]) -> None:
    package: Any = dlt.current.load_package_state()["state"]
    for table in tables:
        order = {"column": "_file", "values": []}
        package.setdefault("deleted_rows", {}).setdefault(table, order)["values"] += files


def _check_matches(feed: Feed, is_snapshot: bool, is_first: bool) -> None:
    """An empty inbox is normal, unless it would empty the table or a name seems misspelt."""
    if any(entry.size for entry in feed.entries) or (feed.entries and not is_snapshot):
        return
    wanted = str((feed.settings or {}).get("glob") or f"{feed.name}*.*")
    cause = f"table '{feed.name}': no file with content in {feed.place.path} matches {wanted}"
    if is_first and (near := get_close_matches(wanted, feed.unclaimed, 1, 0.55)):
        raise RunError(cause, f"Did you mean '{near[0]}'? Set the table's `glob` to match it.")
    if is_snapshot:
        raise RunError(cause, "Its rows stay as they are. Check `path` and the table's `glob`.")
    log.warning(cause + (f"; not read: {', '.join(feed.unclaimed[:5])}" if feed.unclaimed else ""))


def _joined(batches: Iterator[Batch]) -> Iterator[Batch]:
    for schema, alike in groupby(batches, lambda batch: getattr(batch, "schema", None)):
        if schema is None:
            yield from alike
        else:
            yield from gathered(alike, BATCH_BYTES)
