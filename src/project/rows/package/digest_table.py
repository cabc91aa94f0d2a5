"""Keeps a cursor's long lists of digests in a table, so that the state stays small.

A cursor that appends must know every row at its last value, which may be a whole day's. dlt stores
the state anew with each load; the table gains only the digests that are new.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import dlt
import pyarrow as pa
from dlt.common import json
from dlt.common.utils import uniq_id

from project.errors import RunError
from project.rows.arriving.table import ArrivingTable, Reject
from project.rows.cursor.known_rows import is_long, lists_of
from project.rows.package import package
from project.rows.package.local_files import LocalFiles
from project.rows.target.plan import Listed
from project.rows.target.target import Target
from project.rows.values.batch import ColumnBatch
from project.rows.values.python import as_list

NAME = "_dlt_cursor_rows"
MOST_PARTS = 50
# Beside an emptied list in the state: the parts of the table that hold it, with their sizes.
KEPT = "{}_kept"
Parts = dict[str, int]
# A list's resource, cursor and key.
Place = tuple[str, str, str]


class DigestTable:
    def __init__(self, target: Target, reject: Reject) -> None:
        self._target, self._reject = target, reject
        self._owner = f"{target.pipeline.pipeline_name}/{target.schema.name}/"
        self._recalled: dict[Place, tuple[Parts, Counter[str]]] = {}
        self._table: ArrivingTable | None = None

    def recall(self, resources: Collection[str]) -> None:
        """Put the lists of these resources back into the state, for their cursors to read."""
        for place, holder in _lists():
            resource, _, key = place
            if resource in resources and (parts := holder.pop(KEPT.format(key), None)):
                found = self._target.stored.scan(NAME, ["entry"], Listed("part", list(parts)))
                entries = [entry for (batch,) in found for entry in as_list(batch)]
                if len(entries) != sum(parts.values()):
                    raise RunError(
                        f"table '{NAME}' has lost rows by which the cursor of '{resource}' knows "
                        "what it has loaded, so rows would be added twice",
                        "Put them back, or run once with --full-refresh.",
                    )
                holder[key] = [json.typed_loads(e) if e[0] == "[" else e for e in entries]
                self._recalled[place] = parts, Counter(entries)

    def put_away(self, local_files: LocalFiles) -> None:
        """Once nothing else changes the state."""
        target = self._target
        if not target.stored.can_delete(NAME):
            return
        # Those that this load began with stay for one more run, since it may yet be taken back.
        needed = {part for parts, _ in self._recalled.values() for part in parts}
        for place, holder in _lists():
            key = place[2]
            if is_long(holder.get(key, ())):
                holder[key], holder[KEPT.format(key)] = [], self._keep(place, holder[key])
            needed.update(holder.get(KEPT.format(key), ()))
        if NAME in target.before and not target.cleared:
            stored = target.stored.count_by(NAME, "part").keys() - needed
            target.delete(NAME, "part", sorted(p for p in stored if p.startswith(self._owner)))
        if self._table:
            package.write(self._table, local_files)

    def _keep(self, place: Place, rows: list[Any]) -> Parts:
        entries = Counter(row if isinstance(row, str) else json.typed_dumps(row) for row in rows)
        parts, stored = self._recalled.get(place, ({}, Counter()))
        if not stored <= entries or len(parts) >= MOST_PARTS:
            parts, stored = {}, Counter()
        if not (new := list((entries - stored).elements())):
            return parts
        part = self._owner + uniq_id(8)
        if not self._table:
            self._table = ArrivingTable.for_bookkeeping(
                NAME, ["part", "entry"], self._target, self._reject
            )
        columns = {"part": pa.repeat(part, len(new)), "entry": pa.array(new)}
        self._table.add(ColumnBatch(columns.items(), len(new)))
        return {**parts, part: len(new)}


def _lists() -> Iterator[tuple[Place, dict[str, Any]]]:
    """Each list of digests in the source's state, with the mapping that holds it."""
    for resource, state in dlt.current.source_state().get("resources", {}).items():
        cursors = state.get("incremental")
        for path, cursor in cursors.items() if isinstance(cursors, dict) else ():
            yield from (((resource, path, key), holder) for key, holder in lists_of(cursor))
