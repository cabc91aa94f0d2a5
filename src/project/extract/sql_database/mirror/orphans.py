"""Keeps the stored values of *orphans*, the columns that the source no longer has.

A row that arrives takes the place of a stored one, so it is given that row's values first.
"""

from project.extract.sql_database.mirror.copies import Copy
from project.rows.arriving.comparison import compare


def keep_values(copy: Copy, orphans: list[str]) -> list[str]:
    """Call it once all rows are in. Returns those of the columns that are still orphans."""
    columns, table = copy.layout.columns, copy.table
    fed = copy.fields.keys()
    orphans = [name for name in orphans if name in columns and name not in fed]
    if not (orphans and table.sizes and copy.is_stored and (identity := _identity(copy))):
        return orphans
    with compare(table, [*identity, *orphans, *copy.bookkeeping]) as rows:
        leading = f"select distinct {rows.name(copy.key[0])} from arriving" if copy.key else None
        copy.fetch(rows, rows.column(leading) if leading else None)
        # Rows that cannot be told apart are paired off. Of a merge's, any may win.
        nth = f"row_number() over (partition by {', '.join(map(rows.name, identity))})"
        arriving_nth = "1" if table.disposition == "merge" else nth
        values = (f"coalesce(stored.{c}, arriving.{c}) as {c}" for c in map(rows.name, orphans))
        rows.column(
            f"create table kept as select number, {', '.join(values)}"
            f" from (select *, {arriving_nth} as nth from arriving) arriving"
            f" left join (select *, {nth} as nth from stored) stored"
            f" on {rows.same(identity)} and stored.nth = arriving.nth order by number"
        )
        start = 0
        for chunk, size in enumerate(table.sizes):
            for name in orphans:
                select = f"select {rows.name(name)} from kept where number >= ? and number < ?"
                found = rows.column(f"{select} order by number", start, start + size)
                array = columns[name].convert(columns[name].of_stored(found))[0]
                columns[name].carried[chunk] = copy.target.spool.put(array)
            start += size
    return orphans


def _identity(copy: Copy) -> list[str]:
    """The columns in which a row equals the stored one that it replaces. Empty if it does not."""
    if copy.table.disposition != "append":
        return [] if copy.table.strategy in ("scd2", "insert-only") else copy.key
    if not copy.cursor or copy.key:
        return copy.compared if copy.cursor else []
    columns, stored = copy.layout.columns, copy.target.stored_columns(copy.table.name)
    # A database may give JSON back in another spelling.
    return [n for n in copy.fields if n in stored and columns[n].type["data_type"] != "json"]
