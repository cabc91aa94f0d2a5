"""Gives the published schemas what the build did to their twins, inside one transaction.

A new relation moves to its real schema. A table that the build only changed stays the same object,
and takes the rows and parts that differ. So does one that another role's view reads.
"""

import json
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from project.backends.draft import Overtaken
from project.backends.postgres import catalog, contents, dependents
from project.backends.postgres.catalog import (
    RELATIONS,
    ROUTINES,
    VIEWS,
    Column,
    Item,
    Part,
    attempt,
    describe,
    rows,
    value,
)
from project.backends.postgres.session import Session
from project.backends.postgres.shadow import IN_PLACE, LISTINGS, Shadow, Twin
from project.errors import RunError

# Shorter than PostgreSQL's `deadlock_timeout`, so that we give way, and no reader is cancelled.
PATIENCE = "set local lock_timeout = '300ms'; set local check_function_bodies = off"
KEYED = """
    select distinct (pg_identify_object(c.tableoid, c.oid, 0)).identity
    from pg_constraint join pg_class c on c.oid = conrelid
    where contype = 'f' and array[conrelid, confrelid] && %s::oid[]
    and pg_has_role(relowner, 'usage')
"""


class Publishing:
    """With `only`, it copies just those relations, and the draft stays as it is."""

    def __init__(self, shadow: Shadow, only: Collection[str] | None = None) -> None:
        self.shadow, self.cursor, self.only = shadow, shadow.cursor, only
        self.granted = set(shadow.note("granted"))
        # All by name. What the draft has, what it began with, and what is published.
        self.drafted: dict[str, Item] = {}
        self.twins: dict[str, Twin] = {}
        self.real: dict[str, Item] = {}
        # As `Twin.contents`, now.
        self.states: dict[str, str] = {}
        # What is dropped, what is moved in or made, and each table that stays with its old columns.
        self.going: dict[str, Item] = {}
        self.coming: dict[str, Item] = {}
        self.staying: dict[str, list[Column]] = {}
        self.parts: dict[str, list[Part]] = {}
        # The tables that stay, and have a column dropped or retyped.
        self.narrowed: list[Item] = []

    def run(self, as_tables: Collection[str] = ()) -> None:
        self.cursor.execute(PATIENCE)
        self._look(as_tables)
        self._add_labels()
        for item in catalog.in_order(self.drafted.values()):
            if self.only is None or item.name in self.only or self._serves(item):
                self._decide(item)
        if self.only is None:
            self._decide_drops()
            self._keep_keys()
        self._apply()

    def _look(self, as_tables: Collection[str]) -> None:
        cursor, shadow = self.cursor, self.shadow
        schemas, session = shadow.schemas(), Session(shadow, keeps=False)
        session.begin()
        drafted, twins = describe(cursor, schemas), shadow.twins()
        names = {item.oid: name for name, item in drafted.items()}
        empty = [twin.item for twin in twins if twin.is_empty]
        if renamed := [item.oid for item in empty if names.get(item.oid, item.name) != item.name]:
            shadow.fill(renamed)
            session.begin()
            drafted, twins = describe(cursor, schemas), shadow.twins()
        for view in [item for name, item in drafted.items() if name in as_tables and item.query]:
            stored = f"{shadow.home}.stored_{view.oid}"
            session.run(f"create table {stored} as table {view.name}", cursor, cursor.execute)
            [table] = describe(cursor, relations=[stored]).values()
            create = str(table.create).replace(stored, view.name, 1)
            table.name, table.needs, table.parts = view.name, view.needs, view.parts_of("grant")
            drafted[view.name] = replace(table, create=create)
        filled = {twin.item.oid for twin in twins if twin.contents}
        for name, item in drafted.items():
            if item.kind == "sequence":
                self.states[name] = contents.position(cursor, name)
            elif item.oid in filled:
                self.states[name] = contents.digest(cursor, name)
        shadow.swap_back()
        quoted = "select quote_ident(%s)"
        names_now = {aside: value(cursor, quoted, name) for name, aside in schemas.items()}
        names_now |= {f"{shadow.home}.{name.partition('.')[2]}": name for name in LISTINGS}
        real = partial(_renamed, names_now)
        self.drafted = {name: real(item) for name, item in drafted.items()}
        self.twins = {twin.item.name: replace(twin, item=real(twin.item)) for twin in twins}
        self.real = describe(cursor, schemas)

    def _add_labels(self) -> None:
        """A transaction cannot use a label that it has added to an enum."""
        growing = [
            (item, old)
            for name, item in self.drafted.items()
            if (old := self.real.get(name)) and old.labels and {*old.labels} < {*item.labels}
        ]
        for item, old in growing:
            for at, label in reversed(list(enumerate(item.labels))):
                place = f"before {item.labels[at + 1]}" if item.labels[at + 1 :] else ""
                self.cursor.execute(
                    f"alter type {item.name} add value if not exists {label} {place}"
                )
            old.create = item.create
        if growing:
            zone = value(self.cursor, "show timezone")
            self.cursor.execute(f"commit; begin; {PATIENCE}; set local timezone = %s", [zone])

    def _serves(self, item: Item) -> bool:
        """Whether a relation in `only` cannot do without it."""
        chosen = [self.drafted[name] for name in self.only or () if name in self.drafted]
        if item.kind == "sequence":
            return any(item.name in part.make for each in chosen for part in each.parts)
        is_needed = any(item.name in each.needs for each in chosen)
        return is_needed and item.kind not in RELATIONS and item.name not in self.real

    def _decide(self, item: Item) -> None:
        name = item.name
        twin, old = self.twins.get(name), self.real.get(name)
        if not twin or twin.item.oid != item.oid:
            if old and not twin and old.kind in RELATIONS:
                raise Overtaken(f"{old.kind} {name}")
            self.parts[name] = item.parts
            self._replace(item, old)
            return
        base = twin.item
        is_written = self.states.get(name) != twin.contents
        is_redefined = item.create != base.create
        if not (is_written or is_redefined or {*item.parts} != {*base.parts}):
            return
        if not old:
            raise Overtaken(f"{item.kind} {name}")
        # Whatever others have done to its parts meanwhile stays.
        kept = [part for part in old.parts if part in item.parts or part not in base.parts]
        self.parts[name] = kept + [p for p in item.parts if p not in base.parts and p not in kept]
        if item.kind == "table" and (is_written or is_redefined):
            self._check_untouched(old)
            self.staying[name] = base.columns
            if _loses(
                base.columns, item.columns
            ):  # As dbt retypes one, it drops it with `cascade`.
                self.narrowed.append(old)
                self._keep_policies(old)
        elif item.kind in ("sequence", "materialized view"):
            self.staying |= {name: []} if is_written else {}
        elif is_redefined:
            self._replace(item, old)

    def _replace(self, item: Item, old: Item | None) -> None:
        name = item.name
        if old and old.kind in RELATIONS:
            self._check_untouched(old)
            # On a view a policy fails, which is better than showing its readers every row.
            topics = ["policy"] if name in self.granted else ["policy", "grant"]
            self.parts[name] = self.parts[name] + dependents.access(old, item, *topics)
            if not self._must_stay(old, item):
                self.going[name] = old
            elif item.kind == "table":
                self.staying[name] = item.columns[: len(old.columns)]
                return
        elif old and item.kind in ROUTINES:
            if not self.going.keys().isdisjoint(old.needs):
                self.going[name] = old
        elif old and item.kind != "sequence":
            if item.create and item.create == old.create:
                return
            self.going[name] = old
        self.coming[name] = item

    def _must_stay(self, old: Item, new: Item) -> bool:
        shapes = [
            [column[1:] for column in each.columns[: len(old.columns)]] for each in (old, new)
        ]
        if new.kind != old.kind or new.kind == "materialized view" or shapes[0] != shapes[1]:
            return False
        return not dependents.are_ours(self.cursor, old)

    def _decide_drops(self) -> None:
        """dbt's `drop … cascade` takes along the views of what it rebuilds. They stay."""
        swept = {*dependents.dependents(self.cursor, [*self.going.values(), *self.narrowed])}
        swept -= {*self.shadow.note("built")}
        for name, twin in self.twins.items():
            is_spared = name in swept and not twin.is_empty
            if name not in self.drafted and name in self.real and not is_spared:
                self._check_untouched(self.real[name])
                self.going[name] = self.real[name]
        cascading = [
            self.real[name]
            for name, twin in self.twins.items()
            if twin.cascades and name in self.going and name not in self.drafted
        ]
        for name, view in dependents.dependents(self.cursor, cascading).items():
            if name not in self.coming and not name.startswith(dependents.DRAFTS):
                self.going.setdefault(name, view)

    def _keep_keys(self) -> None:
        """A key goes with the table that it points to. The build may have made the same again."""
        for name in (self.drafted.keys() & self.real.keys()) - self.going.keys():
            if any(key.other in self.going for key in self.drafted[name].parts_of("foreign key")):
                self.parts.setdefault(name, self.real[name].parts)

    def _check_untouched(self, old: Item) -> None:
        """The rows that the build began with must still be the published ones."""
        twin = self.twins.get(old.name)
        if twin and twin.contents and twin.original.kind == "table":
            if value(self.cursor, "select has_table_privilege(%s, 'update, delete')", old.name):
                self.cursor.execute(f"lock table only {old.name} in exclusive mode")
            if old.kind != "table" or contents.digest(self.cursor, old.name) != twin.contents:
                raise Overtaken(f"table {old.name}")

    def _apply(self) -> None:
        cursor = self.cursor
        tables = [self.drafted[name] for name in self.staying if self.drafted[name].kind == "table"]
        reshaped = [table for table in tables if table.columns != self.staying[table.name]]
        self._loosen(tables)
        # Before most locks that would keep a reader waiting.
        for table in tables:
            if table not in reshaped:
                contents.refill(cursor, table.name, str(self.shadow.name_of(table)))
        self._drop_relations()
        others = [item for item in self.going.values() if item.kind not in RELATIONS]
        for item in others:
            if item.kind in ROUTINES:  # It may have a type that is made anew.
                attempt(cursor, f"drop {item.kind} if exists {item.name}")
        self._drop([item for item in others if item.name in self.coming])
        refreshed = [self.real[name] for name in self.staying if self.real[name].kind in VIEWS]
        moved: set[str] = set()
        for item in catalog.in_order([*self.coming.values(), *reshaped, *refreshed]):
            if item.name in self.coming:
                self._bring(item, moved)
            elif item.kind == "table":
                self._reshape(item)
            else:
                cursor.execute(f"refresh materialized view {item.name}")
        sequences = [
            self.drafted[name]
            for name in [*self.coming, *self.staying]
            if name in self.states and self.drafted[name].kind == "sequence"
        ]
        for create in filter(None, (sequence.create for sequence in sequences)):
            cursor.execute(create)
        outside = [name for name in self.parts if name not in self.drafted]
        now = describe(cursor, self.shadow.schemas(), outside)
        dependents.give_parts(cursor, now, self.parts)
        for sequence in sequences:
            self._count_on(sequence)
        self._drop([item for item in others if item.name not in self.coming])

    def _loosen(self, tables: list[Item]) -> None:
        """Tables take their rows in turn, and their triggers have fired in the draft."""
        cursor, names = self.cursor, {table.name for table in tables}
        if not tables:
            return
        surplus = [p for n in names for p in self.real[n].parts if p not in self.parts[n]]
        keyed = [name for (name,) in rows(cursor, KEYED, [[self.real[n].oid for n in names]])]
        for name, table in describe(cursor, relations=keyed).items():
            self._keep_parts(table)
            surplus += [key for key in table.parts_of("foreign key") if names & {name, key.other}]
        surplus += [p for n in names if self.real[n].is_ours for p in self.real[n].parts_of("rule")]
        for table in self.narrowed:
            surplus += table.parts_of("default", "check", "trigger", "policy")
        catalog.undo_parts(surplus, cursor.execute)
        for table in map(self.real.__getitem__, names):
            if table.is_ours and table.parts_of("trigger"):
                cursor.execute(f"alter table {table.name} disable trigger user")

    def _keep_parts(self, item: Item) -> None:
        """But for its keys to tables that go, which plain dbt drops too."""
        kept = [p for p in item.parts if p.topic != "foreign key" or p.other not in self.going]
        self.parts.setdefault(item.name, kept)

    def _keep_policies(self, table: Item) -> None:
        """Those that a `cascade` has taken from its twin."""
        now = replace(table, parts=self.parts[table.name])
        self.parts[table.name] = now.parts + dependents.access(table, now, "policy")

    def _drop_relations(self) -> None:
        """The views and policies that read them come back."""
        going = [item for item in self.going.values() if item.kind in RELATIONS]
        views = dependents.dependents(self.cursor, going + self.narrowed)
        views = {n: view for n, view in views.items() if not n.startswith(self.shadow.home)}
        for name, table in dependents.guarded(self.cursor, [*going, *views.values()]).items():
            if name not in self.going:
                self._keep_parts(table)
                self._keep_policies(table)
        for name, view in views.items():
            if name not in self.going and not name.startswith(dependents.DRAFTS):
                self._keep_parts(view)
                self.coming.setdefault(name, view)
        dependents.drop(self.cursor, (v for name, v in views.items() if name not in self.going))
        for item in going:
            self.cursor.execute(f"drop {item.kind} if exists {item.name} cascade")

    def _drop(self, items: list[Item]) -> None:
        for item in reversed(catalog.in_order(items)):
            self.cursor.execute(f"drop {item.kind} if exists {item.name}")

    def _bring(self, item: Item, moved: set[str]) -> None:
        """It moves if all that it needs has moved. Otherwise it is made again."""
        cursor, name = self.cursor, item.name
        schemas = [each for each in item.needs if each in self.drafted and "." not in each]
        needs = {*item.needs} - {*schemas, *moved, *(p.other for p in item.parts_of("parent"))}
        is_free = not any(
            n in self.drafted or n in LISTINGS or self.shadow.home in n for n in needs
        )
        hidden = self.shadow.name_of(item)
        can_move = self.only is None and hidden and (item.kind in RELATIONS or not item.create)
        if item.kind == "sequence" and (item.parts_of("tie") or not item.create):
            return  # It comes with its column.
        if can_move and (is_free or item.kind == "view"):
            move = f"alter {item.kind} {hidden} set schema {schemas[0]}"
            if attempt(cursor, move if is_free else f"{move}; {item.create}"):
                moved.add(name)
                return
        if not item.create:
            raise RunError(
                f"nothing was published: {item.kind} {name} cannot be moved out of the draft",
                f"Make it by hand, and not in a hook.\n{IN_PLACE}",
            )
        if item.kind in VIEWS:
            dependents.create(cursor, item)
        elif item.kind not in ROUTINES:
            cursor.execute(item.create)
        elif not attempt(cursor, item.create):  # Its result has another type.
            cursor.execute(f"drop {item.kind} if exists {name}; {item.create}")
        if item.kind == "table":
            cursor.execute(contents.insertion(cursor, name, str(hidden)))

    def _reshape(self, table: Item) -> None:
        cursor, name = self.cursor, table.name
        old = {column.number: column for column in self.staying[name]}
        new = {column.number: column for column in table.columns}
        changes = [f"drop {old[n].name} cascade" for n in old.keys() - new.keys()]
        is_renaming = any(new[n].name != old[n].name for n in new.keys() & old.keys())
        for number, column in new.items():
            if not (was := old.get(number)):
                changes.append(f"add {column.name} {column.type} {column.generated}")
                continue
            if was.name != column.name:
                changes.append(f"rename {was.name} to {column.name}")
            elif was.generated != column.generated and not is_renaming:
                how = column.generated.partition(" as ")[2].removesuffix("stored")
                change = f"set expression as {how}" if how else "drop expression"
                changes.append(f"alter {column.name} {change}")
            if was.type != column.type:
                changes.append(f"alter {column.name} type {column.type} using null")
        if not table.parts_of("parent"):  # Which passes them on.
            if any(new[n].type != old[n].type for n in new.keys() & old.keys()):
                contents.clear(cursor, name)
            for change in changes:
                cursor.execute(f"alter table {name} {change}")
        contents.refill(cursor, name, str(self.shadow.name_of(table)))

    def _count_on(self, sequence: Item) -> None:
        cursor, name = self.cursor, sequence.name
        # This keeps others from counting, and lets a rollback undo `setval`.
        cursor.execute(sequence.parts_of("setting")[-1].make)
        if name in self.staying and contents.position(cursor, name) != self.twins[name].contents:
            raise Overtaken(f"sequence {name}")
        cursor.execute(f"select setval(%s, {self.states[name]})", [name])


def _loses(old: list[Column], new: list[Column]) -> bool:
    """Whether a column is dropped or retyped, which no view of it allows."""
    return not {(c.number, c.type) for c in old} <= {(c.number, c.type) for c in new}


def _renamed(names: dict[str, str], item: Item) -> Item:
    """Within the draft, the catalog and what was left aside have other names."""
    text = item.dump()
    for hidden, name in names.items():
        text = text.replace(hidden, json.dumps(name)[1:-1])
    return Item.load(text)
