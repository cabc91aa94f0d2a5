"""Schemas that take the place of the published ones, within one transaction at a time.

Renaming a schema is transactional and blocks no reader. So a transaction can rename the published
schemas aside and the draft's into their place, as long as it renames them back before it commits.

A draft's schema starts with a *twin* of each thing in the published one. A relation's twin is
empty until a statement uses it: see `session.py`. What can have no twin is *left aside*, where it
can be used and not changed.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from project.backends.postgres import catalog, contents
from project.backends.postgres.catalog import Cursor, Item, Part, describe, rows, value
from project.backends.postgres.dependents import DRAFTS, dependents
from project.backends.postgres.statements import bare
from project.errors import RunError
from project.sql import identifier, literal

IN_PLACE = "Or give the transformation `in_place: true`: it then builds as plain dbt, in sight."
WORD = r'"(?:[^"]|"")+"|[^\W\d][\w$]*'
QUALIFIED = re.compile(rf"({WORD})(?=\.({WORD}|[-+*/<>=~!@#%^&|`?]+))")
# The catalog's views that a build reads without the drafts' schemas, each with its schema's column.
LISTINGS = {
    "information_schema.schemata": "schema_name",
    "information_schema.routines": "routine_schema",
    "pg_catalog.pg_namespace": "nspname",
    **{f"information_schema.{name}": "table_schema" for name in ("tables", "views", "columns")},
    **{
        f"pg_catalog.pg_{name}": "schemaname"
        for name in ("tables", "views", "matviews", "indexes", "stat_user_tables")
    },
}
# The schemas that hold a parent or a partition of a table in these.
KIN = """
    select distinct unnest(array[a.nspname, b.nspname])::text from pg_inherits
    join pg_class child on child.oid = inhrelid join pg_namespace a on a.oid = child.relnamespace
    join pg_class parent on parent.oid = inhparent
    join pg_namespace b on b.oid = parent.relnamespace
    where a.nspname = any(%(names)s) or b.nspname = any(%(names)s)
"""
# The twins, with those that their foreign keys point to and those that they are partitions of.
FAMILY = """
    with recursive found(id) as (
        select unnest(%s::oid[])
        union select other from found, lateral (
            select confrelid from pg_constraint where conrelid = id and contype = 'f'
            union select inhparent from pg_inherits where inhrelid = id) as linked(other))
    select array_agg(id::int8) from found
"""


@dataclass
class Twin:
    # The twin as it was made, and the published thing as it was then.
    item: Item
    original: Item
    is_empty: bool
    # The digest of the rows that it was given, or where a sequence stood.
    contents: str | None
    # Whether it was dropped with `cascade`.
    cascades: bool | None


class Shadow:
    def __init__(self, cursor: Cursor, home: str) -> None:
        self.cursor, self.home = cursor, home

    def create(self) -> None:
        script = Path(__file__).with_suffix(".sql").read_text("utf-8")
        self.cursor.execute(re.sub(r"\bhome\b", self.home, script))
        for name, column in LISTINGS.items():
            view = f"{self.home}.{name.partition('.')[2]}"
            self.cursor.execute(
                f"create view {view} as select * from {name} where not {column} ^@ '{DRAFTS}';"
                f"grant select on {view} to public"
            )

    def note(self, name: str) -> list[str]:
        return list(value(self.cursor, f"select {name} from {self.home}.notes"))

    def add_note(self, name: str, texts: Iterable[str]) -> None:
        sql = f"update {self.home}.notes set {name} = {name} || %s::text[]"
        self.cursor.execute(sql, [list(texts)])

    def schemas(self) -> dict[str, str]:
        """Each schema of the draft, with the name that the published one has meanwhile."""
        return dict(rows(self.cursor, f"select name, aside from {self.home}.schemas"))

    def twins(self, where: str = "true") -> list[Twin]:
        columns = "item::text, original::text, shape is not null, contents, cascades"
        found = rows(self.cursor, f"select {columns} from {self.home}.twins where {where}")
        return [
            Twin(Item.load(item), Item.load(original), *rest) for item, original, *rest in found
        ]

    def swap(self) -> None:
        self.cursor.execute(f"select {self.home}.swap()")

    def swap_back(self) -> None:
        self.cursor.execute(f"select {self.home}.swap_back()")

    def name_of(self, item: Item) -> str | None:
        """What it is called now, if it still exists."""
        sql = "select identity from pg_identify_object(%s, %s, 0)"
        name: str | None = value(self.cursor, sql, item.catalog, item.oid)
        return name

    def reaching_aside(self, sql: str) -> str:
        """`sql`, with the names of things that were left aside pointing to where they are."""
        names, schemas = set(self.note("left_aside")), self.schemas()

        def point(found: re.Match[str]) -> str:
            return schemas[bare(found[1])] if _key(found) in names else found[0]

        return QUALIFIED.sub(point, sql)

    def take_in(self, wanted: Iterable[str]) -> None:
        """Add schemas to the draft. One that does not exist is left for dbt to create."""
        cursor, names = self.cursor, set(wanted) - self.schemas().keys()
        while kin := {name for (name,) in rows(cursor, KIN, {"names": list(names)})} - names:
            names |= kin
        self._check_rights(names)
        self.swap_back()
        originals = describe(cursor, names)
        self.swap()
        # The draft's views that read these schemas must read the twins from now on.
        readers = dependents(cursor, originals.values()).keys() - originals.keys()
        ours = describe(cursor, self.schemas()) if readers else {}
        views = [ours[name] for name in readers & ours.keys() if ours[name].kind == "view"]
        self.swap_back()
        for name in names:
            hidden = f"{self.home}_{sha256(name.encode()).hexdigest()[:12]}"
            sql = f"insert into {self.home}.schemas values (%s, %s, %s)"
            cursor.execute(sql, [name, hidden, f"{hidden}_published"])
        self.swap()
        if originals:
            self._make_twins(names, originals)
        for view in views:
            cursor.execute(view.create)

    def spare_logs(self) -> None:
        """What this transaction has written outside the draft is an event trigger's log of DDL."""
        self.cursor.execute(
            f"update {self.home}.notes set logs = array(select id from {self.home}.published"
            " join pg_locks on relation = id where pid = pg_backend_pid()"
            " and mode = 'RowExclusiveLock')"
        )

    def _check_rights(self, names: set[str]) -> None:
        sql = """select quote_ident(nspname), nspowner::regrole::text, quote_ident(current_user)
            from pg_namespace where nspname = any(%s) and not pg_has_role(nspowner, 'usage')"""
        for name, owner, role in rows(self.cursor, sql, [list(names)]):
            raise RunError(
                f"the build writes to schema {name}, and only its owner, {owner}, can hide that",
                f"Run: alter schema {name} owner to {role}, or: grant {owner} to {role}"
                f"\n{IN_PLACE}",
            )

    def _make_twins(self, schemas: set[str], originals: dict[str, Item]) -> None:
        cursor, built = self.cursor, set(self.note("built"))
        checks = value(cursor, "show check_function_bodies")
        cursor.execute("set local check_function_bodies = off")
        plans = {item.name: self._empty(item, item.name in built) for item in originals.values()}
        self.leave_aside(item for item in originals.values() if not plans[item.name])
        is_plain = not self.note("left_aside")

        def attempt(sql: str) -> bool:
            return catalog.attempt(cursor, sql if is_plain else self.reaching_aside(sql))

        for item in catalog.in_order(originals.values()):
            if (sql := plans[item.name]) and not attempt(sql):
                self.leave_aside([item])
                is_plain = False
        made = describe(cursor, schemas)
        wanted = {name: _twin_parts(originals[name], made) for name in made.keys() & originals}
        catalog.give_parts(made, wanted, attempt)
        cursor.execute(f"set local check_function_bodies = {checks}")
        for name, twin in describe(cursor, schemas).items():
            if original := originals.get(name):
                self._register(twin, original)

    def leave_aside(self, items: Iterable[Item]) -> None:
        found = (QUALIFIED.match(item.name) for item in items)
        self.add_note("left_aside", {_key(match) for match in found if match})

    def _empty(self, item: Item, is_built: bool) -> str | None:
        """How to make a twin with no rows, which reads nothing. None if it can have none."""
        if item.kind == "materialized view" and is_built and item.create:
            # dbt runs a changed query only if the view has gone with a table that it reads.
            return item.create.removesuffix(" with no data") + " with no data"
        nulls = ", ".join(f"null::{column.type} as {column.name}" for column in item.columns)
        if item.kind == "materialized view":
            columns = ", ".join(f"{column.name} {column.type}" for column in item.columns)
            feed = self._feed(item, f"select {nulls} where false")
            return (
                f"{feed}; create materialized view"
                f" {item.name} as select * from {self.home}.rows_{item.oid}() as t({columns})"
            )
        if item.kind in ("view", "foreign table"):
            return (
                f"create view {item.name} as select {nulls} where {self.home}.unfilled({item.oid})"
            )
        if not item.is_ours and (item.kind == "sequence" or item.is_security_definer):
            return None
        if item.kind == "sequence":
            return item.create or "select"  # It comes with its identity column.
        return item.create

    def _feed(self, view: Item, query: str) -> str:
        """A materialized view's query cannot be replaced, but a function's can."""
        function = f"{self.home}.rows_{view.oid}() returns setof record language sql"
        return f"create or replace function {function} as {literal(query)}"

    def _register(self, twin: Item, original: Item) -> None:
        position = None
        if twin.kind == "sequence":
            position = contents.position(self.cursor, str(self.name_of(original)))
            self.cursor.execute(
                f"insert into {self.home}.positions values ({twin.oid}, {position});"
                f"select setval({twin.oid}, {position})"
            )
        self.cursor.execute(
            f"insert into {self.home}.twins select %(id)s, %(item)s, %(original)s,"
            f" case when %(is_empty)s then {self.home}.shape(%(id)s) end, %(position)s",
            {
                "id": twin.oid,
                "item": twin.dump(),
                "original": original.dump(),
                "is_empty": twin.kind in catalog.RELATIONS,
                "position": position,
            },
        )

    def fill(self, ids: list[int]) -> None:
        """Give empty twins their rows, or their queries."""
        cursor, family = self.cursor, value(self.cursor, FAMILY, ids)
        twins = self.twins(f"id in ({', '.join(map(str, family))})")
        names = {twin.item.oid: str(self.name_of(twin.item)) for twin in twins}
        tables = [names[twin.item.oid] for twin in twins if twin.item.kind == "table"]
        in_the_way = [
            part
            for table in describe(cursor, relations=tables).values()
            for part in table.parts_of("check", "foreign key", "trigger", "rule", "policy")
        ]
        catalog.undo_parts(in_the_way, cursor.execute)
        for twin in twins:
            if twin.is_empty:
                self._fill(twin, names[twin.item.oid])
        catalog.make_parts(in_the_way, cursor.execute)

    def _fill(self, twin: Twin, name: str) -> None:
        cursor, original, item, state = self.cursor, twin.original, twin.item, None
        schema, table = value(cursor, "select parse_ident(%s)", original.name)
        source = identifier(self.schemas()[schema], table)
        if original.kind == "table":
            cursor.execute(f"{contents.insertion(cursor, name, source)}; analyze {name}")
            state = contents.digest(cursor, name)
        elif original.kind == "materialized view":
            state = self._fill_stored_view(twin, name, source)
        elif original.kind == "view" and original.is_ours and original.create:
            create = self.reaching_aside(str(original.create))
            cursor.execute(create.replace(original.name, name, 1))
        else:  # Only the published one reads with its owner's rights.
            cursor.execute(f"create or replace view {name} as select * from {source}")
        if original.kind != "table":
            now = describe(cursor, relations=[name])[name]
            item = replace(item, create=now.create, query=now.query, needs=now.needs)
        cursor.execute(
            f"update {self.home}.twins set shape = null, item = %s, contents = %s where id = %s",
            [item.dump(), state, item.oid],
        )

    def _fill_stored_view(self, twin: Twin, name: str, source: str) -> str:
        """With the published rows, after which a refresh runs its query. Returns their digest."""
        view, refresh = twin.original, f"refresh materialized view {name}"
        live = self._feed(view, self.reaching_aside(str(view.query)))
        if view.name in self.note("built") or str(view.create).endswith(" with no data"):
            self._fill_needs(view)
            self.cursor.execute(f"{live}; {refresh}")
            return "refreshed"
        casts = ", ".join(f"{column.name}::text::{column.type}" for column in twin.item.columns)
        stored = self._feed(view, f"select {casts} from {source}")
        self.cursor.execute(f"{stored}; {refresh}; {live}")
        return contents.digest(self.cursor, name)

    def _fill_needs(self, view: Item) -> None:
        for name in view.needs:
            for twin in self.twins(f"item->>'name' = {literal(name)}"):
                if twin.original.query:
                    self._fill_needs(twin.original)
                if twin.is_empty and self.name_of(twin.item):
                    self.fill([twin.item.oid])


def _twin_parts(original: Item, made: dict[str, Item]) -> list[Part]:
    if original.kind == "foreign table":
        return original.parts_of("grant")
    # A key to a published table would keep others from deleting its rows.
    parts = [p for p in original.parts if p.topic != "foreign key" or p.other in made]
    if original.is_ours:
        return parts
    # Publishing cannot hold back another role's triggers, so they fire then, and only then.
    return [_counting_on(part) for part in parts if part.topic not in ("trigger", "rule", "owner")]


def _counting_on(part: Part) -> Part:
    """Another role's identity column takes its numbers from the published sequence."""
    if part.topic != "identity":
        return part
    column, _, rest = part.make.partition(" add generated ")
    sequence = literal(rest.partition("(sequence name ")[2][:-1])
    return part._replace(make=f"{column} set default nextval({sequence})")


def _key(found: re.Match[str]) -> str:
    return f"{bare(found[1])}.{bare(found[2])}"
