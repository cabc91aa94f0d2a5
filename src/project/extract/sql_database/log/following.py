"""`changes: log`: which tables follow PostgreSQL's log, and how far each has come.

The log only says which keys to read, and every row comes from the load's snapshot. So a change
that is read twice does no harm, and any doubt is settled by reading the table whole.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import sqlalchemy as sa
from dlt.extract.state import reset_resource_state, resource_state

from project.extract.sql_database.log import pgoutput
from project.extract.sql_database.log.publication import IDENTITY, VIRTUAL, Publication
from project.extract.sql_database.log.slot import Slot
from project.extract.sql_database.reading.postgres import (
    NO_TIMEOUTS,
    Spelled,
    array_of,
    local_settings,
)
from project.extract.sql_database.reading.table import SourceTable
from project.rows.naming import fold
from project.rows.spec.fingerprint import fingerprint
from project.rows.spec.table import TableSpec
from project.rows.values.items import batches

# In a resource's state: its position in the log, and the shape that its table had there.
LOG = "log"
# While nothing changes, a new position is not worth a load until this much log has gone by.
IDLE_BYTES = 2**20
# Each table with its partitions and heirs. The shape changes with whatever can change rows
# without a word in the log: a rewrite, a partition, a column, a label, the publication. That
# one's `xmin` tells of options that were changed, even if they were changed back.
PARTS = f"""
with recursive tree(root, id) as (
    select name, to_regclass(name)::oid from unnest(%s::text[]) name
    union select root, inhrelid from tree join pg_inherits on inhparent = id
)
select root, id::bigint, id::regclass::text, relkind = 'r' and relpersistence = 'p',
    columns, generated,
    (select json_object_agg(attname, format_type(atttypid, atttypmod)) from pg_attribute
     where attrelid = id and attnum > 0 and not attisdropped),
    concat_ws(' ', id, relfilenode, relnatts, relreplident,
        (select concat_ws(' ', coalesce(%s, p.xmin::text), r.oid) from pg_publication p
         left join pg_publication_rel r on p.oid = prpubid and prrelid = id where pubname = %s),
        (select string_agg(enumlabel, ' ' order by e.oid) from pg_enum e
         join pg_attribute on atttypid = enumtypid where attrelid = id))
from tree join pg_class c on c.oid = id, {IDENTITY} where relkind <> 'p' order by c.oid
"""


@dataclass(frozen=True)
class Part:
    root: str
    id: int
    name: str
    is_logged: bool
    # The columns by which the log names an old row. None stands for all.
    identity: list[str] | None
    # The kinds of generated columns among those, where the server minds them.
    generated: str
    types: dict[str, str]
    shape: str


class Log:
    def __init__(
        self,
        slot: Slot,
        tables: Mapping[str, SourceTable],
        specs: Mapping[str, TableSpec],
        notes: list[str],
    ) -> None:
        self._slot, self._tables, self._specs, self._notes = slot, tables, specs, notes
        self.followed: dict[str, list[Part]] = {}
        self._changes: dict[str, pgoutput.Changes] = {}
        self._end = self._stored_position = 0

    @property
    def truncated(self) -> set[str]:
        return {name for name, changes in self._changes.items() if changes.is_truncated}

    def set_up(self, selected: Collection[str]) -> None:
        """Before the snapshot: from here on, the log has every change of the followed tables."""
        slot, publication = self._slot, Publication(self._slot)
        slot.check_server()
        if refused := publication.unblock():
            cause = "the database refuses to update tables that its publication lists"
            raise slot.lacks(cause, "\n".join(refused))
        if former := publication.take_generated_columns():
            self._keep_positions(former)
        found, unfit = self._parts(), []
        for name, parts in found.items():
            key = set(self._key(name))
            if not (
                key and parts and all(p.is_logged and VIRTUAL not in p.generated for p in parts)
            ):
                continue
            if lacking := [p for p in parts if p.identity is not None and key - set(p.identity)]:
                unfit += [part.name for part in lacking]
            else:
                self.followed[name] = parts
        published = {part.name: part.generated for ps in self.followed.values() for part in ps}
        publication.list_only(published)
        publication.check(published)
        if unfit:
            raise slot.lacks(
                f"it would not name the deleted rows of {', '.join(unfit)} by their key",
                "\n".join(f"ALTER TABLE {name} REPLICA IDENTITY FULL;" for name in unfit),
            )
        state = slot.state()
        is_new = not state or state.is_lost
        if is_new:
            slot.make()
        self.followed = {
            name: parts for name, parts in self._parts().items() if name in self.followed
        }
        for name in self._tables:
            kept = resource_state(name).get(LOG)
            if name not in self.followed:
                self._leave_out(name, found.get(name, []), name in selected)
            elif kept and is_new:
                self._start_over(name, "its slot was gone")
            elif kept and name in selected and kept["shape"] != _shape(self.followed[name]):
                self._changes[name] = pgoutput.Changes(self._key(name), kept["position"])
                self._start_over(name, "it was truncated, altered, repartitioned or republished")
        starting = [n for n in selected if n in self.followed and LOG not in resource_state(n)]
        if starting and not is_new:
            slot.await_writers([part.id for name in starting for part in self.followed[name]])
        # The state is the destination's, so what it has passed is published.
        self._stored_position = self._lowest_position()
        self.release()

    def read(self, selected: Collection[str]) -> None:
        """After the snapshot has begun."""
        names = [name for name in selected if name in self.followed]
        if not names:
            return
        taken = sa.cast(sa.func.txid_current_snapshot(), sa.Text).label("taken")
        database = self._tables[names[0]].database
        with database.explaining():
            # The log would pile up behind a run that a role's timeout ends every time.
            found = database.first(local_settings(NO_TIMEOUTS).add_columns(taken))
        snapshot = pgoutput.Snapshot.of(found[-1])
        end = self._slot.flush()
        by_id: dict[int, list[pgoutput.Changes]] = {}
        for name in names:
            since = resource_state(name).get(LOG, {}).get("position", end)
            self._changes.setdefault(name, pgoutput.Changes(self._key(name), since))
            for part in self.followed[name]:
                by_id.setdefault(part.id, []).append(self._changes[name])
        self._end = pgoutput.collect(self._slot.messages(end), by_id, snapshot) or end
        state = self._slot.state()
        for name in (name for name in names if LOG in resource_state(name)):
            changes = self._changes[name]
            if not state or not state.confirmed <= changes.since <= end:
                self._start_over(name, "the log no longer reaches back to its stored rows")
            elif changes.is_unknown:
                reset_resource_state(name)
            else:
                self._tables[name].is_skipped = True

    def is_unchanged(self, name: str) -> bool:
        return self._tables[name].is_skipped and not self._changes[name].keys

    def changed_keys(self, name: str) -> Iterator[dict[str, pa.Array]]:
        """As the table's own reader would give them: the server reads its spelling back."""
        table, changes = self._tables[name], self._changes[name]
        if not changes.keys:
            return
        types, unpacked = self.followed[name][0].types, []
        for field, values in zip(changes.key, zip(*changes.keys, strict=True), strict=True):
            listed = sa.literal(array_of(map(bytes.decode, values)), Spelled())
            typed = sa.func.unnest(sa.cast(listed, Spelled(f"{types[field]}[]")))
            unpacked.append(sa.type_coerce(typed, table.rows.c[field].type).label(field))
        keys = sa.select(*unpacked).subquery()
        # All of them first, since the connection streams one result at a time.
        for page in list(table.pages(sa.select(keys), list(keys.c))):
            for batch in batches(page):
                yield {field: pa.array(values) for field, values in batch.columns()}

    def save(self) -> None:
        names = [name for name in self._changes if name in self.followed and self._end]
        is_idle = all(
            self.is_unchanged(name) and self._end - self._changes[name].since < IDLE_BYTES
            for name in names
        )
        for name in () if is_idle else names:
            resource_state(name)[LOG] = {
                "position": self._end,
                "shape": _shape(self.followed[name]),
            }
        self._stored_position = self._lowest_position() if self.followed else self._slot.flush()

    def release(self) -> None:
        """Let the server forget the log that every table has passed."""
        if self._stored_position:
            self._slot.advance(self._stored_position)

    def _lowest_position(self) -> int:
        kept = (resource_state(name).get(LOG) for name in self.followed)
        return min((each["position"] for each in kept if each), default=0)

    def _keep_positions(self, former_xmin: str) -> None:
        """This run has changed the publication's options, in a way that hides no change."""
        # In this order, so that a change of a table between the two queries shows.
        now, before = self._parts(), self._parts(former_xmin)
        for name, parts in before.items():
            if (kept := resource_state(name).get(LOG)) and kept["shape"] == _shape(parts):
                kept["shape"] = _shape(now[name])

    def _parts(self, publications_xmin: str | None = None) -> dict[str, list[Part]]:
        quote = self._slot.database.engine.dialect.identifier_preparer.format_table
        names = {
            quote(table.reflected).replace("%%", "%"): name
            for name, table in self._tables.items()
            if table.rows is table.reflected and not table.has_own_select
        }
        found: dict[str, list[Part]] = {name: [] for name in names.values()}
        with self._slot.connected() as run:
            for row in run(PARTS, list(names), publications_xmin, self._slot.name):
                found[names[row[0]]].append(Part(*row))
        return found

    def _key(self, name: str) -> list[str]:
        """Empty unless the table is merged on columns of its own."""
        writing = self._specs[name].writing
        # The server cannot be asked for a list of arrays, nor Arrow for distinct documents.
        plain = (c for c in self._tables[name].rows.c if not isinstance(c.type, sa.ARRAY | sa.JSON))
        fields = {fold(column.name): column.name for column in plain}
        is_merged = writing.strategy in ("delete-insert", "upsert") and not writing.loses
        is_own = set(writing.primary_key) <= fields.keys()
        return [fields[part] for part in writing.primary_key] if is_merged and is_own else []

    def _start_over(self, name: str, cause: str) -> None:
        reset_resource_state(name)
        self._notes.append(f"{self._specs[name].table} takes a new snapshot: {cause}")

    def _leave_out(self, name: str, parts: list[Part], is_selected: bool) -> None:
        resource_state(name).pop(LOG, None)
        spec, cause = self._specs[name], "it is no ordinary table that is merged on a key"
        if parts and parts[0].is_logged and not spec.writing.primary_key:
            cause = f"it has no key; run: ALTER TABLE {parts[0].root} ADD PRIMARY KEY (…)"
        elif any(VIRTUAL in part.generated for part in parts):
            cause = (
                "its replica identity has a virtual column, so publishing would stop its updates"
            )
        if is_selected:
            how = "by its cursor" if spec.cursor else "whole"
            self._notes.append(f"{spec.table} is read {how}, and not from the log: {cause}")


def _shape(parts: list[Part]) -> str:
    return fingerprint([[part.shape, part.types] for part in parts])
