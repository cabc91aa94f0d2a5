"""Finds the incremental models that hold rows which their sources have taken back.

`dlt_new_loads` only adds. After a restore, a corrected file or a refresh, such a model must be
built afresh to lose what its source has lost.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from dlt.common.schema.typing import TTableSchema

from project.backends.draft import Relation
from project.backends.readers.base import Reader, Readers, python_rows
from project.backends.readers.schemas import stored_schemas
from project.outcome import Mark
from project.transform.cache.store import LOADS
from project.transform.dbt.graph import Graph, Node, ancestors

LOAD_ID, DELETED_AT, FILE = "_dlt_load_id", "_deleted_at", "_file"

# The reader of a dataset, and a table in it.
Origin = tuple[Reader, str]


@dataclass
class Table:
    reader: Reader
    name: str

    def __post_init__(self) -> None:
        self.sql = self.reader.qualified(self.name)
        fields = self.reader.columns(self.name)
        self.columns = {field.name.lower(): field.name for field in fields}
        self.types = {field.name.lower(): field.type for field in fields}

    def column(self, name: str) -> str:
        return self.reader.quote(self.columns[name])

    def ask(self, sql: str) -> tuple[Any, ...]:
        return python_rows(self.reader.query(sql).read_all())[0]


class Sources:
    """The loaded tables, as they are before a build."""

    def __init__(
        self, graph: Graph, readers: Readers, origin: Callable[[Relation], Origin] | None = None
    ) -> None:
        """`origin` tells where a table was loaded, if that is not where it is read."""
        origin = origin or (lambda source: (readers(source.schema), source.name))
        self.graph = graph
        self.table = cache(lambda relation: _table(readers(relation.schema), relation.name))
        self.hints = cache(lambda source: _hints(*origin(source)))
        self.mark = cache(self._mark)

    def of(self, model: Node) -> list[Relation]:
        before = [node for node in ancestors(self.graph, model.id) if node.kind == "source"]
        relations = dict.fromkeys([*(n.relation for n in before if n.relation), *model.reads])
        return [r for r in relations if LOAD_ID in self._columns(r)]

    def marks(self, model: Node) -> dict[str, Mark]:
        return {relation.key: self.mark(relation) for relation in self.of(model)}

    def lost_rows(self, model: Node, marks: dict[str, Mark], is_as_built: bool) -> bool:
        """Whether new loads alone would not make the model equal to a fresh build.

        `marks` are from its last build. They tell nothing if it has been restored since.
        """
        stored = model.relation and self.table(model.relation)
        sources = [source for source in self.of(model) if not self._is_replaced(source)]
        if not stored or LOAD_ID not in stored.columns or not sources:
            return False
        schemas = {source.schema for source in self.of(model)}
        if self._holds_other_loads(stored, [Relation(s, LOADS) for s in schemas], "load_id"):
            return True
        if any(self._has_lost(model, stored, s, marks[s.key]) for s in sources if s.key in marks):
            return True
        if is_as_built or len(sources) > 1:
            return False
        [source] = sources
        if self._is_merged(source):
            return bool(self._misses_keys(model, stored, source))
        # With no marks at all, rows that went long ago may have been pruned on purpose.
        is_corrected = bool(marks) or FILE in self._columns(source)
        return is_corrected and self._holds_other_loads(stored, self.of(model), LOAD_ID)

    def keeps_history(self, model: Node) -> bool:
        """Whether it may hold rows that no source can give again."""
        if not model.may_refresh:
            return True
        sources, key = self.of(model), {name.lower() for name in model.unique_key}
        forgetful = [source for source in sources if self._is_replaced(source)]
        # A model that has one table's key only looks things up in the others.
        return bool(forgetful) and not any(
            key and key == set(self._key(source)) for source in sources if source not in forgetful
        )

    def _has_lost(self, model: Node, stored: Table, source: Relation, then: Mark) -> bool:
        table = self.table(source)
        assert table
        is_old = f"{table.column(LOAD_ID)} <= '{then.load_id}'"
        (left,) = table.ask(f"select count(*) from {table.sql} where {is_old}")
        if left >= then.rows:
            # A restore may bring back deleted rows, in loads that the model takes for done.
            return left > then.rows and left - self._late_rows(source, then) > then.rows
        if not self._is_merged(source) or FILE in table.columns or not left:
            return True
        # Rows that a merge has replaced come again with a new load. Is any gone for good?
        if (is_missing := self._misses_keys(model, stored, source)) is not None:
            return is_missing
        if DELETED_AT in table.columns and not _takes_deletions(model, stored):
            is_marked = f"not ({is_old}) and {table.column(DELETED_AT)} is not null"
            if table.ask(f"select count(*) from {table.sql} where {is_marked}")[0]:
                return True
        return bool(model.unique_key) or self.mark(source).rows < then.rows

    def _late_rows(self, source: Relation, then: Mark) -> int:
        """Those of the loads that began before the marked one and ended after it."""
        table, loads = self.table(source), self.table(Relation(source.schema, LOADS))
        if not table or not loads:
            return 0
        id, at, mark = loads.column("load_id"), loads.column("inserted_at"), f"'{then.load_id}'"
        ended = f"select max({at}) from {loads.sql} where {id} = {mark}"
        late = f"select {id} from {loads.sql} where {id} < {mark} and {at} > ({ended})"
        where = f"{table.column(LOAD_ID)} in ({late})"
        return int(table.ask(f"select count(*) from {table.sql} where {where}")[0])

    def _misses_keys(self, model: Node, stored: Table, source: Relation) -> bool | None:
        """Whether the source lacks a key that the model has. None if they share no key."""
        table = self.table(source)
        key = [name.lower() for name in model.unique_key] or self._key(source)
        if not table or not key or not set(key) <= table.columns.keys() & stored.columns.keys():
            return None
        if any(table.types[name] != stored.types[name] for name in key):
            return None
        same = [f"s.{table.column(name)} = m.{stored.column(name)}" for name in key]
        if DELETED_AT in table.columns and not _takes_deletions(model, stored):
            same.append(f"s.{table.column(DELETED_AT)} is null")
        found = f"select 1 from {table.sql} s where {' and '.join(same)}"
        missing = f"select count(*) from {stored.sql} m where not exists ({found})"
        return bool(stored.ask(missing)[0])

    def _holds_other_loads(self, stored: Table, known_to: list[Relation], column: str) -> bool:
        tables = [table for relation in known_to if (table := self.table(relation))]
        known = " union all ".join(
            f"select distinct {t.column(column)} from {t.sql}" for t in tables
        )
        other = f"select count(*) from {stored.sql} where {stored.column(LOAD_ID)} not in ({known})"
        return bool(known and stored.ask(other)[0])

    def _columns(self, source: Relation) -> dict[str, str]:
        return table.columns if (table := self.table(source)) else {}

    def _is_merged(self, source: Relation) -> bool:
        return self.hints(source).get("write_disposition") == "merge"

    def _is_replaced(self, source: Relation) -> bool:
        """Or unknown, since it must not be taken for a table that forgets nothing."""
        return self.hints(source).get("write_disposition", "replace") == "replace"

    def _key(self, source: Relation) -> list[str]:
        columns = self.hints(source).get("columns", {})
        return [name.lower() for name, column in columns.items() if column.get("primary_key")]

    def _mark(self, source: Relation) -> Mark:
        table = self.table(source)
        assert table
        load_id, rows = table.ask(f"select max({table.column(LOAD_ID)}), count(*) from {table.sql}")
        return Mark("".join(c for c in str(load_id or "") if c.isalnum() or c in "._-"), rows)


def _takes_deletions(model: Node, stored: Table) -> bool:
    """Whether a row that is marked as deleted reaches it. It may have the column and filter on it.

    One with no key is not rebuilt on a doubt, since it collects each version of a row.
    """
    if DELETED_AT not in stored.columns:
        return False
    marked = f"select count({stored.column(DELETED_AT)}) from {stored.sql}"
    return not model.unique_key or bool(stored.ask(marked)[0])


def _table(reader: Reader, name: str) -> Table | None:
    return Table(reader, found) if (found := reader.find(name)) else None


def _hints(reader: Reader, table: str) -> TTableSchema:
    """The table in the newest of dlt's stored schemas that has it."""
    known = (each for tables in stored_schemas(reader).values() for each in tables.items())
    return next((hints for name, hints in known if name.lower() == table.lower()), TTableSchema())
