"""Counts the stored rows that a load deletes or retires.

A row with a key is deleted when no arriving row has that key. Without keys, rows are not told
apart: the count is by how many the table, the file or the group shrinks.
"""

from project.rows.arriving.comparison import Comparison, compare
from project.rows.arriving.file_orders import FileOrders
from project.rows.arriving.table import ArrivingTable
from project.rows.spec.table import Writing
from project.rows.target.plan import Listed
from project.rows.values.python import FILE


def count_removals(table: ArrivingTable, files: FileOrders) -> None:
    target, layout = table.target, table.layout
    if not (stored := target.stored_columns(table.name)):
        return
    key, writing = layout.having("primary_key"), Writing.of(layout.hints)
    is_refreshed = table.name in target.cleared
    is_keyed = bool(key) and set(key) <= set(stored)
    if table.strategy == "scd2" and not is_refreshed:
        table.counts.retired = _retired(table)
    elif (is_refreshed or writing.loses == "table") and not is_keyed:
        loads, own = (
            target.stored.count_by(table.name, target.own.load_id),
            target.own_rows(table.name),
        )
        total = sum(loads[load] for load in own.values) if own else loads.total()
        table.counts.deleted += max(0, total - sum(table.sizes))
    else:
        is_whole = is_refreshed or writing.loses == "table"
        table.counts.deleted += _deleted(table, key if is_keyed else [], is_whole, files)


def count_live(table: ArrivingTable) -> int:
    """How many of the rows that are loaded are no tombstones of a `hard_delete` column."""
    flags = table.layout.having("hard_delete")
    with compare(table, flags) as rows:
        live = rows.column(f"select number from arriving where {_is_live(rows, table, flags)}")
    return len(live) if table.winners is None else table.winners.take(live).true_count


def _is_live(rows: Comparison, table: ArrivingTable, flags: list[str]) -> str:
    return " and ".join(_is_unset(rows, table, flag) for flag in flags) or "true"


def _deleted(table: ArrivingTable, key: list[str], is_whole: bool, files: FileOrders) -> int:
    merges = table.disposition == "merge" and bool(table.sizes)
    group = table.layout.having("merge_key") if merges else []
    flags = table.layout.having("hard_delete") if merges else []
    replaced = sorted(files.replaced_in(table.name) or ())
    if not (is_whole or group or flags or replaced):
        return 0
    with compare(table, [*key, *group, *flags, *[FILE] * bool(replaced)]) as rows:
        of_files = Listed(FILE, replaced) if replaced else None
        rows.fetch(table.target.own_rows(table.name) or (None if group or flags else of_files))
        live = _is_live(rows, table, flags)
        scopes = ["true"] * is_whole
        scopes += [_arrives(rows, columns) for columns in (group, key if flags else []) if columns]
        if replaced:
            rows.add("replaced", [{FILE: replaced}])
            scopes.append(_arrives(rows, [FILE], "replaced"))
        going = f"stored where ({' or '.join(scopes)})"
        if key:
            return rows.count(f"{going} and not {_arrives(rows, key, condition=live)}")
        if replaced and not group:
            rows.add("successors", [{FILE: files.successors[table.name] or [""]}])
            live = f"{rows.name(FILE)} in (select {rows.name(FILE)} from successors)"
        elif group:
            live += f" and exists (from stored where {rows.same(group)})"
        return max(0, rows.count(going) - rows.count(f"arriving where {live}"))


def _retired(table: ArrivingTable) -> int:
    version, end = table.layout.having("x-row-version"), table.layout.having("x-valid-to")
    group = table.layout.having("merge_key")
    with compare(table, [*version, *end, *group]) as rows:
        rows.fetch(table.target.own_rows(table.name))
        in_scope = _arrives(rows, group) if group else "true"
        return rows.count(
            f"stored where {rows.name(end[0])} is not distinct from ?"
            f" and {in_scope} and not {_arrives(rows, version)}",
            table.layout.open_end(end[0]),
        )


def _arrives(
    rows: Comparison, columns: list[str], among: str = "arriving", condition: str = "true"
) -> str:
    return f"exists (from {among} where {rows.same(columns, among)} and {condition})"


def _is_unset(rows: Comparison, table: ArrivingTable, flag: str) -> str:
    column = table.layout.columns.get(flag)
    is_switch = column and column.type["data_type"] == "bool"
    return f"arriving.{rows.name(flag)} is {'not true' if is_switch else 'null'}"
