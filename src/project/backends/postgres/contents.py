"""Compares and copies the rows of two PostgreSQL tables that have the same columns."""

from project.backends.postgres.catalog import Cursor, rows, value
from project.errors import RunError

# The target's stored columns, each with how to read it. A draft has its own copy of a type.
COLUMNS = """
    select quote_ident(attname), 's.' || quote_ident(attname) || case when t.atttypid = s.atttypid
        then '' else '::text::' || format_type(t.atttypid, t.atttypmod) end,
        t.attnum = any(conkey), t.attidentity <> 'a'
    from pg_attribute t join pg_attribute s using (attname)
    left join pg_constraint on conrelid = t.attrelid and contype = 'p'
    where t.attrelid = %s::regclass and s.attrelid = %s::regclass and t.attnum > 0
    and not t.attisdropped and t.attgenerated = '' order by t.attnum
"""
CASCADING = """
    select conname, (pg_identify_object('pg_class'::regclass, conrelid, 0)).identity
    from pg_constraint where confrelid = %s::regclass and confdeltype in ('c', 'n', 'd')
"""
ROW = "sha256(convert_to(({}.*)::text, 'UTF8'))"


def digest(cursor: Cursor, table: str) -> str:
    """The same in any session, whatever its settings."""
    cursor.execute(
        "savepoint digest; set local timezone = 'UTC'; set local datestyle = 'ISO';"
        "set local intervalstyle = 'postgres'; set local extra_float_digits = 1"
    )
    sql = f"select count(*), sum(hashtextextended((t.*)::text, 0)) from only {table} t"
    found = rows(cursor, sql)
    cursor.execute("rollback to digest; release digest")
    return str(found)


def position(cursor: Cursor, sequence: str) -> str:
    """Where a sequence stands, as the last arguments of `setval`."""
    return str(value(cursor, f"select last_value || ', ' || is_called from {sequence}"))


def insertion(cursor: Cursor, target: str, source: str) -> str:
    """The statement that copies all rows. In it the source is `s`."""
    columns = rows(cursor, COLUMNS, [target, source])
    names, values = (", ".join(column[at] for column in columns) for at in (0, 1))
    listed = f"({names}) overriding system value" if names else ""
    return f"insert into {target} {listed} select {values} from only {source} s"


def refill(cursor: Cursor, target: str, source: str) -> None:
    """Give `target` the rows of `source`. Only those that differ are written."""
    old, new = ROW.format("t"), ROW.format("s")
    columns = rows(cursor, COLUMNS, [target, source])
    same = " and ".join(f"t.{name} = {read}" for name, read, is_key, _ in columns if is_key)
    if same:
        stale = f"not exists (select from only {source} s where {same})"
        fresh = f"not exists (select from only {target} t where {same})"
    else:
        cursor.execute(
            "create temp table differing as select hash from"
            f" (select {old} as hash, -1 as n from only {target} t"
            f" union all select {new}, 1 from only {source} s)"
            " as both_sides group by hash having sum(n) <> 0; analyze pg_temp.differing"
        )
        stale, fresh = (f"{row} in (table pg_temp.differing)" for row in (old, new))
    # A statement that would change no row is left out, since this role may lack its privilege.
    if value(cursor, f"select true from only {target} t where {stale} limit 1"):
        _refuse_cascade(cursor, target)
        cursor.execute(f"delete from only {target} t where {stale}")
    changed = f"only {source} s where {same} and {old} <> {new}"
    if same and value(cursor, f"select true from only {target} t, {changed} limit 1"):
        values = ", ".join(f"{name} = {read}" for name, read, _, is_free in columns if is_free)
        cursor.execute(f"update only {target} t set {values} from {changed}")
    if value(cursor, f"select true from only {source} s where {fresh} limit 1"):
        cursor.execute(f"{insertion(cursor, target, source)} where {fresh}")
    if not same:
        cursor.execute("drop table pg_temp.differing")


def clear(cursor: Cursor, table: str) -> None:
    _refuse_cascade(cursor, table)
    cursor.execute(f"truncate {table}")


def _refuse_cascade(cursor: Cursor, table: str) -> None:
    """The keys that this role could put aside are gone by now."""
    for key, other in rows(cursor, CASCADING, [table]):
        raise RunError(
            f"nothing was published: rows of {table} go, and the foreign key {key}"
            f" would delete or alter rows of {other}",
            "Drop that key, or make this role a member of the one that owns its table.",
        )
