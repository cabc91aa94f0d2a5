"""PostgreSQL ties a view to its tables, so to change a table its views must be made anew."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from project.backends.access.postgres import Cursor
from project.errors import RunError

# The schemas in which dbt builds out of sight begin with this.
DRAFTS = "_project_draft_"
UNDEFINED_COLUMN = "42703"
KINDS = {"r": "table", "p": "table", "v": "view", "m": "materialized view", "f": "foreign table"}
# A relation's name, whatever the search path.
NAME = "format('%%s.%%I', c.relnamespace::regnamespace, c.relname)"
ROLE = "case {0} when 0 then 'public' else {0}::regrole::text end"
# `create or replace view` can make a cycle, hence the limit.
DEPENDENTS = """
    with recursive found(oid, depth) as (
        select oid, 0 from pg_class where oid = any(%s::oid[])
        union select ev_class, depth + 1
        from found join pg_depend on refobjid = found.oid and refclassid = 'pg_class'::regclass
        join pg_rewrite r on r.oid = objid and classid = 'pg_rewrite'::regclass
        where ev_class <> found.oid and rulename = '_RETURN' and depth < 1000
    )
    select oid from found group by oid having max(depth) > 0 order by max(depth), oid
"""
GRANTS = f"""
    select format('grant %%s %%s on %%s to %%s%%s', privilege_type, columns, %(name)s::text,
        {ROLE.format("grantee")}, case when is_grantable then ' with grant option' end)
    from (select relacl, '' from pg_class where oid = %(oid)s
        union all select attacl, format('(%%I)', attname) from pg_attribute
        where attrelid = %(oid)s and not attisdropped and attname in (select attname
            from pg_attribute where attrelid = %(like)s)) as lists(acl, columns), aclexplode(acl)
"""
POLICIES = """
    select format('alter table %%s enable row level security', %(name)s::text)
    from pg_class where oid = %(oid)s and relrowsecurity
    union all select format('alter table %%s force row level security', %(name)s::text)
    from pg_class where oid = %(oid)s and relforcerowsecurity
    union all select format('create policy %%I on %%s as %%s for %%s to %%s %%s %%s', policyname,
        %(name)s::text, permissive, cmd,
        (select string_agg(quote_ident(r), ',') from unnest(roles) r),
        'using (' || qual || ')', 'with check (' || with_check || ')')
    from pg_policies p join pg_class c on relname = tablename
    join pg_namespace n on n.oid = relnamespace and nspname = schemaname
    where c.oid = %(oid)s and (%(oid)s = %(like)s
        or policyname not in (select polname from pg_policy where polrelid = %(like)s))
"""
COMMENTS = """
    select format('comment on %%s %%s is %%L', case objsubid when 0 then %(kind)s else 'column' end,
        concat_ws('.', %(name)s::text, quote_ident(attname)), description)
    from pg_description left join pg_attribute on attrelid = objoid and attnum = objsubid
    where objoid = %(oid)s and classoid = 'pg_class'::regclass
"""
TRIMMINGS = f"""{COMMENTS}
    union all select pg_get_indexdef(indexrelid) from pg_index where indrelid = %(oid)s
    union all select pg_get_triggerdef(oid) from pg_trigger where tgrelid = %(oid)s
    union all select pg_get_ruledef(oid) from pg_rewrite
    where ev_class = %(oid)s and rulename <> '_RETURN'
"""


class InTheWay(RunError):
    """A view or a policy keeps a table from changing, however often the change is tried."""


@dataclass
class View:
    oid: int
    kind: str
    name: str
    owner: str
    # Whether this role may make it anew as its owner's.
    is_ours: bool
    # What follows the name in `create`.
    body: str
    trimmings: list[str]
    grants: list[str]


def rows(cursor: Cursor, sql: str, values: object = None) -> list[tuple[Any, ...]]:
    cursor.execute(sql, values)
    return list(cursor.fetchall())


def statements(cursor: Cursor, sql: str, **values: object) -> list[str]:
    return [statement for (statement,) in rows(cursor, sql, values)]


def dependents(cursor: Cursor, oids: Sequence[int]) -> list[View]:
    """The views that read these relations, at any depth, each after those that it reads."""
    return [describe(cursor, oid) for (oid,) in rows(cursor, DEPENDENTS, [list(oids)])]


def describe(cursor: Cursor, oid: int) -> View:
    [(letter, name, owner, is_ours, options, query, is_filled)] = rows(
        cursor,
        f"select relkind, {NAME}, relowner::regrole::text, pg_has_role(relowner, 'usage'),"
        " 'with (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(oid), relispopulated"
        " from pg_class c where oid = %s",
        [oid],
    )
    body = f"{options or ''} as {query.rstrip(';')}{'' if is_filled else ' with no data'}"
    trimmings = statements(cursor, TRIMMINGS, oid=oid, name=name, kind=KINDS[letter])
    grants = statements(cursor, GRANTS, oid=oid, like=oid, name=name)
    return View(oid, KINDS[letter], name, owner, is_ours, body, trimmings, grants)


def drop(cursor: Cursor, views: Sequence[View]) -> None:
    for view in views:
        if not view.is_ours:
            raise InTheWay(
                f"{view.kind} {view.name} reads a table whose columns change, and only its owner,"
                f" {view.owner}, can make it anew",
                f"Have it dropped for one run, or make this role a member of {view.owner}.",
            )
    for view in reversed(views):
        cursor.execute(f"drop {view.kind} {view.name}")


def create(cursor: Cursor, view: View, cause: str = "") -> None:
    """As it was, with its owner and no grants but its own."""
    cursor.execute("savepoint view")
    try:
        cursor.execute(f"create {view.kind} {view.name} {view.body}")
        revoke_all(cursor, view.name)
        owner = f"alter {view.kind} {view.name} owner to {view.owner}"
        cursor.execute(";".join([owner, *view.trimmings, *view.grants, "release savepoint view"]))
    except cursor.connection.Error as error:
        cursor.execute("rollback to savepoint view")
        if not view.name.startswith(DRAFTS):  # A draft is out of date by now.
            raise InTheWay(
                f"{view.kind} {view.name} would break: {error.diag.message_primary}",
                f"{cause}Change or drop the view, and run again.",
            ) from None


def revoke_all(cursor: Cursor, name: str) -> None:
    for (role,) in rows(
        cursor,
        f"select distinct {ROLE.format('grantee')} from pg_class, aclexplode(relacl)"
        " where oid = %s::regclass and grantee <> relowner",
        [name],
    ):
        cursor.execute(f"revoke all on {name} from {role} cascade")


@contextmanager
def views_aside(cursor: Cursor, tables: Sequence[str]) -> Iterator[None]:
    """Inside the block, which is part of a transaction, no view depends on these tables.

    One that the block makes anew gets its grants and policies back.
    """
    oids = _oids(cursor, tables)
    access = {
        name: statements(cursor, f"({GRANTS}) union all ({POLICIES})", oid=oid, like=oid, name=name)
        for name, oid in oids.items()
    }
    views = dependents(cursor, list(oids.values()))
    drop(cursor, views)
    yield
    left = _oids(cursor, list(oids))
    for name, oid in left.items():
        if oid != oids[name]:
            _restore_access(cursor, name, access[name])
    gone = ", ".join(sorted(oids.keys() - left.keys()))
    cause = f"A drop, or a full refresh that brings it no rows, removes a table: here {gone}. "
    for view in views:
        create(cursor, view, cause if gone else "")


def _oids(cursor: Cursor, tables: Sequence[str]) -> dict[str, int]:
    found = "select name, to_regclass(name)::oid from unnest(%s::text[]) name"
    return {name: oid for name, oid in rows(cursor, found, [list(tables)]) if oid}


def _restore_access(cursor: Cursor, table: str, access: Sequence[str]) -> None:
    revoke_all(cursor, table)
    for statement in access:
        try:
            cursor.execute(f"savepoint access; {statement}; release savepoint access")
        except cursor.connection.Error as error:
            cursor.execute("rollback to savepoint access")
            # A grant on a column goes with that column.
            if not (statement.startswith("grant") and error.pgcode == UNDEFINED_COLUMN):
                raise InTheWay(
                    f"table {table} would lose a policy or a grant: {error.diag.message_primary}",
                    f"Change or drop it, and run again. It is: {statement}",
                ) from None
