"""Puts a draft's relations in the place of the real ones, inside one transaction.

A table moves to its real schema. Where the real one must stay the same object, since dbt only adds
to it or another role's view reads it, it takes the draft's rows instead.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from project.backends.access.postgres import Cursor
from project.backends.draft import Overtaken
from project.backends.postgres import dependents
from project.backends.postgres.dependents import GRANTS, KINDS, POLICIES, ROLE, rows, statements
from project.sql import identifier

# Shorter than PostgreSQL's `deadlock_timeout`, so that we give way, and no reader is cancelled.
PATIENCE = "set local lock_timeout = '300ms'"
GRANTING = re.compile(r"\s*(grant|revoke|alter\s+default\s+privileges)\b", re.IGNORECASE)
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


class Notes(TypedDict):
    token: str
    # Each real schema with the one that stands in for it.
    schemas: dict[str, str]
    relations: list[tuple[str, str]]
    # The digests of the tables that were copied in.
    copied: dict[str, str]
    granted: list[str]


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

        # Before any lock that would keep a reader waiting.
        for change in changes:
            if change.stays and change.kind == "table":
                self._refill(change)
        dependents.drop(cursor, readers)
        for change in going:
            cursor.execute(f"drop {change.old_kind} if exists {change.real} cascade")
        for change in changes:
            if change.kind == "table" and not change.stays:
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
        late = [part for hook in last_hooks for part in hook.split(";") if part.strip()]
        cursor.execute("reset search_path")
        for statement in [*grants, *filter(GRANTING.match, late)]:
            cursor.execute(self._real(statement))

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
        row = "sha256(convert_to((t.*)::text, 'UTF8'))"
        differs = f"where {row} in (select hash from pg_temp.differing)"
        cursor.execute(
            "create temp table differing as select hash from"
            f" (select {row} as hash, -1 as n from {real} t"
            f" union all select {row}, 1 from {draft} t)"
            " as both_sides group by hash having sum(n) <> 0; analyze pg_temp.differing;"
            f"delete from {real} t {differs};"
            f"insert into {real} overriding system value select * from {draft} t {differs};"
            "drop table pg_temp.differing"
        )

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
