"""The dlt source."""

import glob
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import chain, groupby, repeat
from operator import itemgetter
from typing import Any

import dlt
import pyarrow as pa
from dlt.common.schema import Schema
from dlt.common.schema.utils import get_dedup_sort_tuple
from dlt.extract import DltResource

from project.errors import RunError, UsageError
from project.files import formats
from project.files.listing import selection
from project.files.listing.changes import Changes
from project.files.listing.file import FORMATS, File, Settings, split_name
from project.files.listing.places import Entry, Place
from project.files.part import Part, gathered, setting
from project.files.table import FileTable
from project.rows.arriving.file_orders import FileOrders, Guesses
from project.rows.naming import Names
from project.rows.spec.resources import incremental_of, is_snapshot
from project.rows.spec.table import Writing
from project.rows.target.orders import Stop
from project.rows.values.batch import Batch

log = logging.getLogger("project.files")
BATCH_BYTES = 2**20
MAX_NOTES = 20


@dataclass
class Feed:
    """The files of one resource. Unless `is_named`, each sheet or list becomes a table."""

    name: str
    settings: Settings
    is_named: bool  # Whether it is one of the source's `tables`.
    place: Place
    entries: list[Entry]
    unclaimed: list[str] = field(default_factory=list)  # The files that no table takes.
    read: list[File] = field(default_factory=list)
    tables: dict[str, FileTable] = field(default_factory=dict)

    def open(self, entry: Entry) -> File:
        return File(self.place, entry, self.settings)

    def survey(
        self,
        schema: Schema,
        named: dict[str, str],
        settled: dict,
        files: list[File] | None = None,
        guesses: Guesses | None = None,
    ) -> Iterator[tuple[str, pa.Table | Batch]]:
        """Look through `files`, or all, and give the rows that are cast on a guess.

        `named` and `settled` are what earlier files decided.
        """
        self.tables, naming = {}, Names(schema)
        self.read = [self.open(entry) for entry in self.entries] if files is None else files
        for file in self.read:
            logging.getLogger("project").info(f"{self.name}: reading {file.name}")
            for name, part in self._parts(file, named):
                name = naming.table(name, schema.tables)
                if name not in self.tables:
                    self.tables[name] = FileTable(
                        name, file.settings, schema, settled.setdefault(name, {}), guesses
                    )
                yield from zip(repeat(name), self.tables[name].survey(part))
            if not file.size:
                log.warning(f"{file.name} is empty")

    def remaining(self) -> Iterator[tuple[str, pa.Table | Batch]]:
        for name, table in self.tables.items():
            yield from zip(repeat(name), table.batches())

    def _parts(self, file: File, named: dict[str, str]) -> Iterator[tuple[str, Part]]:
        if self.is_named:
            yield from ((self.name, part) for part in formats.parts_for(self.name, file))
            return
        parts = formats.all_parts(file)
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
    path: str,
    tables: Mapping[str, Settings] | None,
    credentials: Settings | None,
    options: Settings,
) -> list[Feed]:
    """`options` hold for each table that does not set them itself."""
    place = Place(path, credentials)
    settings = {name: {**options, **(own or {})} for name, own in (tables or {}).items()}
    entries = place.entries(selection.depth(settings.values() or [options]))
    if not tables:
        found = selection.by_file(entries, options)
        if not found:
            log.warning(f"There are no files to read in {path}")
        return [Feed(name, options, False, place, its) for name, its in sorted(found.items())]
    taken = {
        # A `sheet` or `records` of the whole source does not say which files are a table's.
        name: selection.matching(name, {"glob": options.get("glob"), **(own or {})}, entries, place)
        for name, own in tables.items()
    }
    claimed = {entry.name for its in taken.values() for entry in its}
    others = [e.name for e in entries if e.name not in claimed and split_name(e.name)[1] in FORMATS]
    return [Feed(name, settings[name], True, place, its, others) for name, its in taken.items()]


def listing(path: str, credentials: Settings | None) -> set[str]:
    return {entry.name for entry in Place(path, credentials).entries(selection.ANY_DEPTH)}


@dlt.source
def files(
    path: str,
    tables: dict[str, Any] | None = None,
    credentials: dict[str, Any] | None = None,
    in_project: bool = False,
    **options: Any,
) -> Iterable[DltResource]:
    """Tables from the CSV, Excel, JSON and Parquet files under `path`, a folder or a URL.

    `options`, such as `encoding`, hold for every table.

    A changed file replaces its own rows. `in_project`, the load deletes them. In a plain script
    every load is a merge on `_file`, which is slower and cannot clear a file that has become empty.
    """
    for feed in feeds(path, tables, credentials, options):
        key: Any = feed.settings.get("primary_key")
        disposition: Any = "merge" if key or not in_project else "append"
        resource = dlt.resource(
            _rows(feed, in_project),
            name=feed.name,
            primary_key=key,
            write_disposition=disposition,
        )
        yield resource if in_project else resource.apply_hints(merge_key="_file")


def _rows(feed: Feed, in_project: bool) -> Any:
    def rows() -> Iterator[Any]:
        schema, resource = dlt.current.source_schema(), dlt.current.resource()
        record, orders = dlt.current.resource_state(), FileOrders.of(resource)
        # These take each load for the whole table, so every file is read every time.
        is_whole = is_snapshot(resource)
        is_refresh = bool(orders and orders.refreshes(resource.name))
        _check_matches(feed, is_whole or is_refresh, is_first=not record.get("files"))
        named, state = record.setdefault("tables", {}), dlt.current.source_state()
        own = Names(schema).table(feed.name, schema.tables)
        names = (str(resource.table_name), *named.values())
        stored = {Names(schema).table(name, schema.tables) for name in names}
        settled = state.setdefault("settled", {})
        for name in {own, *stored} if is_refresh else ():
            settled.pop(name, None)
        if is_whole:
            record.pop("files", None)
        changes = Changes(
            record,
            feed.place,
            feed.entries,
            feed.open,
            orders.begun.pop(feed.name, {}) if orders else {},
        )
        # With a cursor, a file's older rows would not come back after their deletion.
        if orders and not is_whole and not incremental_of(resource):
            _order(orders, resource, changes, stored)
            if orders.is_limited:
                orders.begun[feed.name] = changes.digests()
        elif not is_whole:
            changes.skip_moved()
        guesses = orders.guesses if orders and in_project else None
        guessed = feed.survey(schema, named, settled, changes.to_read(), guesses)
        for name, batches in groupby(chain(guessed, feed.remaining()), itemgetter(0)):
            for item in _joined(map(itemgetter(1), batches)):
                # In Python, the user's own steps may come next, and they expect dlt's forms.
                item = item.as_item() if isinstance(item, Batch) and not in_project else item
                yield item if name == own else dlt.mark.with_table_name(item, name)
        for note in feed.notes():
            log.warning(note)

    return rows


def _order(orders: FileOrders, resource: DltResource, changes: Changes, tables: set[str]) -> None:
    """Have the table end up as if all the files were loaded at once."""
    hints = resource.compute_table_schema()
    writing = Writing.of(hints)
    for old, new in changes.doubtful.items():
        subject = f"{old} is gone, and {new} is new, with other content"
        error = UsageError(
            f"{subject}. If it is the same file, its old rows would stay, so nothing was loaded",
            "If so, run with --full-refresh. To keep the rows of both, run with --accept-changes.",
        )
        orders.stop(Stop(subject, error))
    if resource.name in orders.again:
        changes.read_all_again()
    elif changes.files and (writing.loses or (writing.strategy and get_dedup_sort_tuple(hints))):
        changes.read_again(changes.order)  # Any file may have rows of a group, or a key's best.
    elif writing.strategy:
        changes.read_again(changes.before_freed_keys())
    successors = [*changes.changed, *changes.moved.values()]
    orders.replace(tables, [*changes.changed, *changes.moved], successors)
    orders.rank(tables, changes.order, changes.files)


def _check_matches(feed: Feed, is_whole: bool, is_first: bool) -> None:
    """An empty inbox is normal, unless it would empty the table or a name seems misspelt."""
    if any(entry.size for entry in feed.entries) or (feed.entries and not is_whole):
        return
    wanted = str(feed.settings.get("glob") or f"{feed.name}*.*")
    cause = f"table '{feed.name}': no file with content in {feed.place.path} matches {wanted}"
    if is_first and (near := get_close_matches(wanted, feed.unclaimed, 1, 0.55)):
        pattern = setting("glob", glob.escape(near[0]))
        raise RunError(cause, f"Did you mean '{near[0]}'? Then set the table's {pattern}.")
    if is_whole:
        raise RunError(cause, "Its rows stay as they are. Check `path` and the table's `glob`.")
    log.warning(cause + (f"; not read: {', '.join(feed.unclaimed[:5])}" if feed.unclaimed else ""))


def _joined(batches: Iterator[pa.Table | Batch]) -> Iterator[pa.Table | Batch]:
    for schema, alike in groupby(batches, lambda batch: getattr(batch, "schema", None)):
        if schema is None:
            yield from alike
        else:
            yield from gathered(alike, BATCH_BYTES)
