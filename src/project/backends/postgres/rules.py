"""What hooks give to a draft's tables besides rows: constraints, defaults, triggers, sequences."""

from collections.abc import Callable, Sequence

from project.backends.access.postgres import Cursor
from project.backends.draft import Overtaken
from project.backends.postgres.dependents import GRANTS, NAME, rows, statements
from project.errors import RunError
from project.sql import identifier

# Each one's rank, its definition with no name of its own, and how to put it on a table.
RULES = """
    select case contype when 'f' then 3 else 2 end, replace(body, ' NOT VALID', ''),
        format('alter table %%1$s drop constraint if exists %%2$I; alter table %%1$s'
            ' add constraint %%2$I %%3$s', %(name)s::text, conname, body)
    from pg_constraint, pg_get_constraintdef(oid) as body
    where conrelid = %(oid)s and contype in ('c', 'f', 'p', 'u', 'x') and conparentid = 0
    union all select 4, body, format('drop trigger if exists %%I on %%s; %%s', tgname,
        %(name)s::text, body)
    from pg_trigger, pg_get_triggerdef(oid) as body where tgrelid = %(oid)s and not tgisinternal
    union all select 1, body, format('alter table %%s %%s', %(name)s::text, body)
    from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum), unnest(array[
        case when attnotnull then 'not null' end,
        case when attgenerated = '' then 'default ' || pg_get_expr(adbin, adrelid) end]) as rule,
        format('alter %%I set %%s', attname, rule) as body
    where attrelid = %(oid)s and attnum > 0 and not attisdropped and rule is not null
    -- A new table's serial column counts with a sequence that goes with the draft.
    and not exists (select from pg_class s where s.oid = to_regclass(pg_get_serial_sequence(
        attrelid::regclass::text, attname)) and rule <> 'not null')
"""
# The constraints that the draft has in another form.
REDEFINED = """
    select format('alter table %%s drop constraint %%I', %(name)s::text, old.conname)
    from pg_constraint old join pg_constraint new using (conname, contype)
    where old.conrelid = %(old)s and new.conrelid = %(oid)s and contype = 'c'
    and pg_get_expr(old.conbin, old.conrelid) <> pg_get_expr(new.conbin, new.conrelid)
"""
FOREIGN_KEYS = f"""
    select conrelid, confrelid, format('alter table %%s drop constraint if exists %%I', {NAME},
        conname), format('add constraint %%I %%s', conname, pg_get_constraintdef(k.oid))
    from pg_constraint k join pg_class c on c.oid = conrelid
    where contype = 'f' and conparentid = 0 and pg_has_role(relowner, 'usage')
    and (confrelid = any(%(staying)s::oid[])
        or conrelid = any(%(staying)s::oid[]) and confrelid = any(%(going)s::oid[]))
"""
CASCADING = """
    select conname, conrelid::regclass::text from pg_constraint
    where confrelid = %s::regclass and confdeltype in ('c', 'n', 'd')
"""
# Those that belong to no column.
SEQUENCES = """
    select relname, c.oid, format('as %%s increment %%s minvalue %%s maxvalue %%s start %%s %%s',
        seqtypid::regtype, seqincrement, seqmin, seqmax, seqstart,
        case when seqcycle then 'cycle' end)
    from pg_sequence join pg_class c on c.oid = seqrelid
    where relnamespace = %s::regnamespace and pg_has_role(relowner, 'usage')
    and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid
        and deptype in ('a', 'i'))
"""
POSITION = "select last_value, is_called from {}"


def missing(
    cursor: Cursor, name: str, oid: int, old_oid: int, real: Callable[[str], str]
) -> list[tuple[int, str]]:
    """How to give table `old_oid` the rules of `oid`, under their real names, each with its rank.

    For a table that has moved, the two are one, and a rule that still names the draft is missing.
    """
    has = {body for _, body, _ in rows(cursor, RULES, {"name": name, "oid": old_oid})}
    wanted = rows(cursor, RULES, {"name": name, "oid": oid})
    return [(rank, real(sql)) for rank, body, sql in wanted if real(body) not in has]


def put_foreign_keys_aside(cursor: Cursor, staying: Sequence[int], going: list[int]) -> list[str]:
    """Tables take their rows in turn, and a changed row is deleted first, which may cascade.

    Returns how to make the keys again, but for those that go with a table.
    """
    keys = rows(cursor, FOREIGN_KEYS, {"staying": list(staying), "going": going})
    for _, _, drop, _ in keys:
        cursor.execute(drop)
    return [f"{drop}, {add}" for *tables, drop, add in keys if {*tables}.isdisjoint(going)]


def refuse_cascade(cursor: Cursor, table: str) -> None:
    """A key that could not be put aside has passed a delete on to another role's rows."""
    for key, other in rows(cursor, CASCADING, [table]):
        raise RunError(
            f"nothing was published: rows of {table} have changed, and the foreign key {key}"
            f" would delete or alter rows of {other}",
            "Drop that key, or make this role a member of the one that owns its table.",
        )


def copy_sequences(cursor: Cursor, schema: str, hidden: str) -> dict[str, str]:
    """So that a hook's goes on counting in the draft. Returns where each stands."""
    copied = {}
    for name, _, settings in rows(cursor, SEQUENCES, [identifier(schema)]):
        real, copy = identifier(schema, name), identifier(hidden, name)
        cursor.execute(f"create sequence {copy} {settings}")
        copied[real] = _count_on(cursor, copy, real)
    return copied


def publish_sequences(cursor: Cursor, schema: str, hidden: str, copied: dict[str, str]) -> None:
    for name, oid, settings in rows(cursor, SEQUENCES, [hidden]):
        real, copy = identifier(schema, name), identifier(hidden, name)
        if real not in copied:
            cursor.execute(f"alter sequence {copy} set schema {identifier(schema)}")
            continue
        for grant in statements(cursor, GRANTS, oid=oid, like=oid, name=real):
            cursor.execute(grant)
        if _position(cursor, copy) != copied[real]:
            # This also keeps others from counting, and lets a rollback undo `setval`.
            cursor.execute(f"alter sequence {real} {settings}")
            if _position(cursor, real) != copied[real]:
                raise Overtaken(f"sequence {real}")
            _count_on(cursor, real, copy)


def _position(cursor: Cursor, sequence: str) -> str:
    return str(rows(cursor, POSITION.format(sequence)))


def _count_on(cursor: Cursor, sequence: str, source: str) -> str:
    [position] = rows(cursor, POSITION.format(source))
    cursor.execute("select setval(%s, %s, %s)", [sequence, *position])
    return str([position])
