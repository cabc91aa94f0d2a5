"""Puts a draft's relations in the place of the real ones, inside one transaction.

A table moves to its real schema. Where the real one must stay the same object, since dbt only adds
to it or another role's view reads it, it takes the draft's rows instead.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import sqlparse

from project.backends.access.postgres import Cursor
from project.backends.draft import Overtaken
from project.backends.postgres import dependents, rules
from project.backends.postgres.dependents import GRANTS, KINDS, POLICIES, ROLE, rows, statements
from project.errors import RunError
from project.sql import identifier

# Shorter than PostgreSQL's `deadlock_timeout`, so that we give way, and no reader is cancelled.
PATIENCE = "set local lock_timeout = '300ms'"
GRANTING = re.compile(
    r"(?>\s|--[^\n]*|/\*.*?\*/)*(grant|revoke|alter\s+default\s+privileges)\b",
    re.IGNORECASE | re.DOTALL,
)
COLUMNS = """
    select quote_ident(attname), format_type(atttypid, atttypmod) from pg_attribute
    where attrelid = %s and attnum > 0 and not attisdropped order by attnum
"""
DEFAULT_GRANTS = f"""
    select format('grant %%s on %%s to %%s', privilege_type, %(name)s::text,
        {ROLE.format("grantee")})
    from pg_default_acl, aclexplode(defaclacl) where defaclobjtype = 'r'
    and defaclnamespace = %(schema)s::regnamespace and pg_get_userbyid(defaclrole) = current_user
"""
# What the build gave to a schema of the draft.
IN_SCHEMA = f"""
    select format('grant %%s on schema %%s to %%s', privilege_type, nspname,
        {ROLE.format("grantee")})
    from pg_namespace, aclexplode(nspacl) where nspname = %(schema)s and grantee <> nspowner
    union all select pg_get_functiondef(oid) from pg_proc
    where pronamespace = %(schema)s::regnamespace and prokind in ('f', 'p')
"""
# A type or function that would take a part of a table with it.
STRANDED = """
    select pg_describe_object(d.classid, d.objid, 0) from pg_depend d
    where d.refclassid = 'pg_namespace'::regclass and d.refobjid = %(schema)s::regnamespace
    and d.classid <> 'pg_class'::regclass and exists (select from pg_depend
        where (refclassid, refobjid) = (d.classid, d.objid) and deptype = 'n'
        and not (refclassid = 'pg_proc'::regclass
            and classid = any('{pg_rewrite, pg_trigger, pg_constraint}'::regclass[])))
"""
# Indexes are told apart by what they hold, since a copy's have other names.
NEW_INDEXES = """
    select distinct on (indisunique, body) format('create %%s index if not exists %%I on %%s%%s',
        case when indisunique then 'unique' end, relname, %(name)s::text, body)
    from pg_index join pg_class c on c.oid = indexrelid,
        substring(pg_get_indexdef(indexrelid), ' USING .*') as body
    where indrelid = %(oid)s and indexrelid not in (select conindid from pg_constraint
        where contype <> 'f') and (indisunique, body) not in (
        select indisunique, substring(pg_get_indexdef(indexrelid), ' USING .*')
        from pg_index where indrelid = %(old)s)
"""
OLD_POLICIES = """
    select format('drop policy if exists %%I on %%s', polname, %(name)s::text)
    from pg_policy where polrelid = %(oid)s
"""
# The tables with a policy that looks rows up in one of these relations.
GUARDED = f"""
    select distinct c.oid, {dependents.NAME} from pg_depend join pg_policy p on p.oid = objid
    join pg_class c on c.oid = polrelid where classid = 'pg_policy'::regclass
    and refclassid = 'pg_class'::regclass and refobjid = any(%s::oid[]) and refobjid <> polrelid
"""


class Notes(TypedDict):
    token: str
    # Each real schema with the one that stands in for it.
    schemas: dict[str, str]
    relations: list[tuple[str, str]]
    # The digests of the tables that were copied in, and where the sequences stood.
    copied: dict[str, str]
    granted: list[str]
    # The statements of clean-up hooks.
    drops: list[str]


@dataclass
class Change:
    schema: str
    real: str
    draft: str
    kind: str
    oid: int
    old_kind: str | None
    old_oid: int | None
    stays: bool = False


def digest(cursor: Cursor, table: str) -> str:
    sql = f"select count(*), sum(hashtextextended((t.*)::text, 0)) from {table} t"
    return str(rows(cursor, sql))


class Publishing:
    def __init__(self, cursor: Cursor, notes: Notes) -> None:
        self.cursor, self.notes = cursor, notes

    def run(self, last_hooks: Sequence[str]) -> None:
        cursor = self.cursor
        cursor.execute(PATIENCE)
        self._publish_schemas()
        changes = self._changes()
        for change in changes:
            change.stays = self._stays(change)
            if change.real in self.notes["copied"]:
                self._check_untouched(change)
        going = [change for change in changes if change.old_oid and not change.stays]
        replaced = {change.old_oid for change in changes}
        drafted = {change.oid: change for change in changes}
        readers = dependents.dependents(cursor, [change.old_oid or 0 for change in going])
        kept = [view for view in readers if view.oid not in replaced and view.oid not in drafted]
        grants = [grant for change in changes for grant in self._grants(change)]
        views = self._in_order(changes, kept)

        trimmings: list[str] = []
        tables = [change for change in changes if change.kind == "table"]
        staying = {change.old_oid or 0: change for change in tables if change.stays}
        keys = rules.put_foreign_keys_aside(cursor, [*staying], [c.old_oid or 0 for c in going])
        # Before most locks that would keep a reader waiting.
        for change in staying.values():
            self._refill(change)
            trimmings += self._trimmings(change)
        policies = self._put_policies_aside(going, readers)
        dependents.drop(cursor, readers)
        for change in going:
            cursor.execute(f"drop {change.old_kind} if exists {change.real} cascade")
        for change in tables:
            if not change.stays:
                cursor.execute(f"alter table {change.draft} set schema {change.schema}")
        for view in views:
            if view.oid in drafted and drafted[view.oid].stays:
                cursor.execute(
                    ";".join([f"create or replace view {view.name} {view.body}", *view.trimmings])
                )
            else:
                dependents.create(cursor, view)
        for change in changes:
            if change.stays and change.real in self.notes["granted"]:
                dependents.revoke_all(cursor, change.real)
        # A hook's `grant … on all tables` came too early for the new ones.
        late = [statement for hook in last_hooks for statement in sqlparse.split(hook)]
        for statement in [*policies, *trimmings, *keys]:
            cursor.execute(self._real(statement))
        ruled = [(c.real, c.oid, (c.stays and c.old_oid) or c.oid) for c in tables]
        ranked = [rule for each in ruled for rule in rules.missing(cursor, *each, self._real)]
        cursor.execute("reset search_path")
        added = [statement for _, statement in sorted(ranked)]
        for statement in [*added, *grants, *filter(GRANTING.match, late)]:
            cursor.execute(self._real(statement))
        for statement in self.notes["drops"]:
            cursor.execute(statement)

    def _publish_schemas(self) -> None:
        """To a hook, `this.schema` and `schemas` are the draft's, which are dropped at the end."""
        self.cursor.execute("set local check_function_bodies = off")  # Tables come later.
        for schema, hidden in self.notes["schemas"].items():
            if stranded := statements(self.cursor, STRANDED, schema=hidden):
                raise RunError(
                    f"nothing was published: {self._real(stranded[0])} was made in a schema that"
                    " lasts for one build",
                    "Name its schema with `target.schema` or in plain SQL, not with `this`.",
                )
            for statement in statements(self.cursor, IN_SCHEMA, schema=hidden):
                self.cursor.execute(self._real(statement))
            rules.publish_sequences(self.cursor, schema, hidden, self.notes["copied"])

    def _changes(self) -> list[Change]:
        """All that is in the draft's schemas, so also what a hook made beside a model."""
        found = []
        for schema, hidden in self.notes["schemas"].items():
            for name, kind, oid, old_kind, old_oid in rows(
                self.cursor,
                "select new.relname, new.relkind, new.oid, old.relkind, old.oid from pg_class new"
                " left join pg_class old on old.relname = new.relname"
                " and old.relnamespace = %s::regnamespace where new.relkind in ('r', 'p', 'v', 'm')"
                " and new.relnamespace = %s::regnamespace order by 1",
                [identifier(schema), hidden],
            ):
                names = identifier(schema), identifier(schema, name), identifier(hidden, name)
                found.append(Change(*names, KINDS[kind], oid, KINDS.get(old_kind), old_oid))
        return found

    def _stays(self, change: Change) -> bool:
        if change.kind != change.old_kind or change.kind == "materialized view":
            return False
        new, old = (rows(self.cursor, COLUMNS, [oid]) for oid in (change.oid, change.old_oid))
        if new[: len(old)] != old:
            return False
        readers = dependents.dependents(self.cursor, [change.old_oid or 0])
        return change.real in self.notes["copied"] or not all(view.is_ours for view in readers)

    def _check_untouched(self, change: Change) -> None:
        if change.old_kind == "table":
            self.cursor.execute(f"lock table {change.real} in exclusive mode")
            if digest(self.cursor, change.real) == self.notes["copied"][change.real]:
                return
        raise Overtaken(f"table {change.real}")

    def _refill(self, change: Change) -> None:
        """Only the rows that differ are written."""
        real, draft, cursor = change.real, change.draft, self.cursor
        new, old = (rows(cursor, COLUMNS, [oid]) for oid in (change.oid, change.old_oid))
        for column, kind in new[len(old) :]:
            cursor.execute(f"alter table {real} add {column} {kind}")
        for drop in statements(
            cursor, rules.REDEFINED, name=real, oid=change.oid, old=change.old_oid
        ):
            cursor.execute(drop)
        row = "sha256(convert_to((t.*)::text, 'UTF8'))"
        differs = f"where {row} in (select hash from pg_temp.differing)"
        cursor.execute(
            "create temp table differing as select hash from"
            f" (select {row} as hash, -1 as n from {real} t"
            f" union all select {row}, 1 from {draft} t)"
            " as both_sides group by hash having sum(n) <> 0; analyze pg_temp.differing;"
            f"delete from {real} t {differs}"
        )
        if cursor.rowcount:
            rules.refuse_cascade(cursor, real)
        cursor.execute(
            f"insert into {real} overriding system value select * from {draft} t {differs};"
            "drop table pg_temp.differing"
        )

    def _trimmings(self, change: Change) -> list[str]:
        """The comments, indexes and policies that the build gave to a table that stays."""
        ours = {"name": change.real, "oid": change.oid, "like": change.oid, "old": change.old_oid}
        queries = (dependents.COMMENTS, NEW_INDEXES, OLD_POLICIES, POLICIES)
        return [s for sql in queries for s in statements(self.cursor, sql, kind="table", **ours)]

    def _put_policies_aside(self, going: list[Change], views: list[dependents.View]) -> list[str]:
        """A policy would be dropped with a relation that it reads. Returns how to make it again."""
        oids, again = [change.old_oid for change in going], []
        for oid, name in rows(self.cursor, GUARDED, [oids + [view.oid for view in views]]):
            if oid not in oids:
                again += statements(self.cursor, POLICIES, oid=oid, like=oid, name=name)
            self.cursor.execute(";".join(statements(self.cursor, OLD_POLICIES, oid=oid, name=name)))
        return again

    def _grants(self, change: Change) -> list[str]:
        """The draft's, and the real one's unless the dbt project states them. Policies stay."""
        ours = {"name": change.real, "like": change.oid}
        found = statements(self.cursor, GRANTS, oid=change.oid, **ours)
        if not change.old_oid:
            found += statements(self.cursor, DEFAULT_GRANTS, name=change.real, schema=change.schema)
        elif not change.stays:
            if change.real not in self.notes["granted"]:
                found += statements(self.cursor, GRANTS, oid=change.old_oid, **ours)
            # On a view this fails, which is better than showing its readers every row.
            found += statements(self.cursor, POLICIES, oid=change.old_oid, **ours)
        return found

    def _in_order(
        self, changes: list[Change], kept: list[dependents.View]
    ) -> list[dependents.View]:
        """The views to make, under their real names, each after those whose names it has."""
        views = list(kept)
        for change in changes:
            if change.kind != "table":
                view = dependents.describe(self.cursor, change.oid)
                name, body = self._real(view.name), self._real(view.body)
                trimmings = [self._real(each) for each in view.trimmings]
                views.append(replace(view, name=name, body=body, trimmings=trimmings, grants=[]))
        patterns = {
            view.oid: re.compile(rf"(?<![\w.]){re.escape(view.name)}(?!\w)") for view in views
        }
        ordered: dict[int, dependents.View] = {}
        seen: set[int] = set()

        def add(view: dependents.View) -> None:
            if view.oid not in seen:
                seen.add(view.oid)
                for other in views:
                    if other.name in view.body and patterns[other.oid].search(view.body):
                        add(other)
                ordered[view.oid] = view

        for view in views:
            add(view)
        return list(ordered.values())

    def _real(self, sql: str) -> str:
        for schema, hidden in self.notes["schemas"].items():
            if hidden in sql:
                [(quoted,)] = rows(self.cursor, "select quote_ident(%s)", [schema])
                sql = sql.replace(identifier(hidden), hidden).replace(hidden, quoted)
        return sql
