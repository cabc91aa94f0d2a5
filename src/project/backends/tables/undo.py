"""Takes a load out of a table and its nested tables, in a lake of files."""

import logging

import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.schema.typing import C_DLT_LOAD_ID

from project.backends.commit.chain import Chain, having
from project.backends.commit.intent import Intent
from project.backends.tables.changes import Change, plan
from project.backends.tables.plain import Plain
from project.backends.tables.table import (
    History,
    Load,
    StoredTable,
    Version,
    WithTables,
    conform,
    matching,
    stream,
)


def undo_chain(client: WithTables, load: Load, chain: Chain, intent: Intent) -> None:
    tables = [client.table_as(hints, load) for hints in chain]
    found = [t.history(intent.before[t.name]) if t.name in intent.before else None for t in tables]
    histories = [history for history in found if history]
    is_replaced = tables[0].name in intent.replaced
    client.confirm_lock()
    if len(histories) < len(tables):
        _without_versions(tables, load, is_replaced)
    elif not any(history.has_others for history in histories) or (
        is_replaced and intent.before[tables[0].name] is not None
    ):
        for table, history in zip(tables, histories, strict=True):
            mark = intent.before[table.name]
            if history.after != history.before or (mark is None and table.schema):
                table.restore(mark)
    elif any(history.after != history.before for history in histories):
        _row_by_row(list(map(Images, tables, histories)))


class Images:
    """A table before the load, just after it, and now."""

    def __init__(self, table: StoredTable, history: History) -> None:
        self.table, self.history = table, history
        self.schema = table.schema or pa.schema([])
        self.doomed: pa.Table | None = None
        self.returning = self.schema.empty_table()

    def hinted(self, *hints: str) -> list[str]:
        names = (name for hint in hints for name in having(self.table.hints, hint))
        return [name for name in dict.fromkeys(names) if name in self.schema.names]

    def at(self, version: Version, columns: list[str]) -> pa.Table:
        part = pa.schema(map(self.schema.field, columns))
        return (
            part.empty_table()
            if version is None
            else conform(self.table.at(version, columns), part)
        )

    def three(self, columns: list[str]) -> tuple[pa.Table, pa.Table, pa.Table]:
        history = self.history
        before, after, now = (
            self.at(v, columns) for v in (history.before, history.after, history.now)
        )
        return before, after, now

    def bring_back(self, keys: pa.Table) -> None:
        if len(keys):
            rows = self.at(self.history.before, self.schema.names)
            self.returning = rows.filter(matching(rows, keys))


def _row_by_row(chain: list[Images]) -> None:
    """Others have written since, so the load's changes are reversed in a commit of their own."""
    root, hints = chain[0], chain[0].table.hints
    is_merge = hints["write_disposition"] == "merge"
    live: dict[str, pa.ChunkedArray] = {}
    theirs: dict[str, pa.ChunkedArray] = {}
    changed: dict[str, pa.ChunkedArray] = {}
    for each in chain:
        name, row_id = each.table.name, each.hinted("row_key")
        if not each.schema.names:
            live[name] = theirs[name] = changed[name] = pa.chunked_array([], pa.string())
            continue
        if each is root:
            identity = root.hinted(
                "row_key", "primary_key", "merge_key", "x-valid-from", "x-valid-to"
            )
            identity += [C_DLT_LOAD_ID] if C_DLT_LOAD_ID in root.schema.names else []
            before, after, now = root.three(identity)
            written = _except(after, before)
            gone, others = (
                now.filter(matching(now, written)),
                _except(_except(now, before), written),
            )
            back = _except(_except(before, after), now)
            key = root.hinted("primary_key") or root.hinted("merge_key")
            if is_merge and key and hints.get("x-merge-strategy") != "scd2":
                back = _except(back, others.select(key))
            root.doomed, staying = gone, _except(now, gone)
            root.bring_back(back)
        else:
            # Nested rows go and come with their parents. An id may outlast a change of content.
            parent, link = str(each.table.hints["parent"]), each.hinted("parent_key")
            before, after, now = each.three(each.schema.names if is_merge else [*row_id, *link])
            parts = (rows[link[0]] for rows in (_except(after, before), _except(before, after)))
            parents = pa.table({link[0]: _joined(changed[parent], *parts)})
            parents = parents.filter(pc.invert(pc.is_in(parents[0], theirs[parent])))
            gone = now.filter(matching(now, parents))
            others = now.filter(pc.is_in(now[link[0]], theirs[parent]))
            each.doomed, staying = gone.select(link), now.filter(pc.invert(matching(now, parents)))
            each.bring_back(parents.filter(pc.is_in(parents[0], live[parent])))
        if row_id:
            back_ids = each.returning[row_id[0]]
            live[name] = _joined(staying[row_id[0]], back_ids)
            theirs[name] = _joined(others[row_id[0]])
            changed[name] = _joined(gone[row_id[0]], back_ids)
    # Parents come last, so that after a kill the same is worked out for what is left.
    for each in reversed(chain):
        doomed = each.doomed
        doomed = doomed.group_by(doomed.column_names).aggregate([]) if doomed else None
        if doomed or each.returning:
            each.table.outside_the_load().commit(stream(each.schema, [each.returning]), doomed)
    for each in chain:
        if isinstance(each.table, Plain):
            each.table.disown()


def _without_versions(tables: list[StoredTable], load: Load, is_replaced: bool) -> None:
    """The earlier rows are not to be had, so merged rows stay until their keys come again."""
    root = tables[0]
    is_appended = root.hints["write_disposition"] == "append" and not is_replaced
    if not is_appended:
        logging.getLogger("project").warning(
            "Table '%s' has no version from before load %s, and keeps that load's rows",
            *(root.name, load.id),
        )
    if isinstance(root, Plain):
        if is_appended or not (is_replaced or root.files_of_load):
            for table in reversed(tables):
                assert isinstance(table, Plain)
                table.remove(table.files_of_load)
        return
    chain = [Change(table.outside_the_load(), []) for table in tables]
    is_marked = is_appended and C_DLT_LOAD_ID in chain[0].stored_types
    rules = [[pa.table({C_DLT_LOAD_ID: [load.id]})]] if is_marked else []
    plan(chain, rules, None, prune=len(chain) > 1)
    for change in reversed(chain):
        change.commit()


def _except(rows: pa.Table, others: pa.Table) -> pa.Table:
    return rows.filter(pc.invert(matching(rows, others)))


def _joined(*ids: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([c for each in ids for c in each.cast(pa.string()).chunks], pa.string())
