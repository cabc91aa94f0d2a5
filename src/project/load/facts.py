"""What is there before a load: tables, their owners, and the stored state. Nothing here writes.

A fact that takes a query is fetched when it is first asked for.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import dlt
import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.configuration.container import Container
from dlt.common.destination import DestinationCapabilitiesContext
from dlt.common.schema.typing import TSchemaTables, TTableSchema

from project.rows.checks.privacy import Privacy
from project.rows.naming import fold
from project.rows.state.model import State
from project.rows.target.plan import Listed
from project.rows.target.stored import StoredRows
from project.rows.target.target import OwnColumns
from project.rows.values.columns import Column, type_of
from project.rows.values.hints import ColumnType
from project.rows.values.python import as_list


@dataclass
class Facts:
    pipeline: str
    # The name of the dlt schema that the load goes under, and the tables that it has so far.
    schema: str
    tables: TSchemaTables
    # The pipeline's stored state, by the name of each schema that it has loaded under.
    sources: Mapping[str, dict[str, Any]]
    schema_names: Collection[str]
    stored: StoredRows
    caps: DestinationCapabilitiesContext
    own: OwnColumns
    _loads_in: dict[str, set[str]] = field(default_factory=dict)

    def state(self, schema: str, pipeline: str | None = None) -> State:
        """A copy of its own for each caller."""
        is_ours = pipeline in (None, self.pipeline)
        sources = self.sources if is_ours else self.stored.state_of(str(pipeline))
        return State.of(sources.get(schema, {}))

    @cached_property
    def schemas(self) -> dict[str, TSchemaTables]:
        """The dataset's schemas with their tables, the last to have loaded first."""
        loads = self.stored.loads
        names = dict.fromkeys(loads[load] for load in sorted(loads, reverse=True))
        return {
            name: self.tables
            if name == self.schema and self.tables
            else self.stored.tables_of(name)
            for name in names
        }

    def loads_in(self, table: str) -> set[str]:
        """Those that have rows in it. This takes a scan."""
        if table not in self._loads_in:
            # A plain dlt script's Arrow rows, or another program's, do not say.
            columns = (self.stored.existing([table]) or {}).get(table)
            is_marked = columns is None or self.own.load_id.lower() in columns
            found = self.stored.count_by(table, self.own.load_id) if is_marked else ()
            self._loads_in[table] = set(found)
        return self._loads_in[table]

    def loads_of(self, table: str, schemas: Iterable[str]) -> list[str]:
        """The finished loads of these schemas that have rows in the table, oldest first."""
        return [load for load in self.stored.loads_of(schemas) if load in self.loads_in(table)]

    def rows_of(self, schemas: Iterable[str]) -> Listed:
        return Listed(self.own.load_id, self.stored.loads_of(schemas))


def observe(pipeline: dlt.Pipeline, schema: dlt.Schema, stored: StoredRows) -> Facts:
    """The working folder has been brought in step with the destination by now."""
    last = pipeline.schemas.get(schema.name)
    return Facts(
        pipeline.pipeline_name,
        schema.name,
        dict(last.tables) if last else {},
        pipeline.state.get("sources", {}),
        pipeline.schema_names,
        stored,
        Container()[DestinationCapabilitiesContext],
        OwnColumns.of(schema),
    )


class StoredTable:
    """Answers from one table's rows. `family` is it and its nested tables, or empty if it is not
    stored. `only` picks the pipeline's own rows, where it shares the table."""

    def __init__(self, facts: Facts, family: list[TTableSchema], only: Listed | None) -> None:
        self._facts, self._family, self._only = facts, family, only
        self._name = str(family[0]["name"]) if family else ""

    @cached_property
    def _columns(self) -> dict[str, Any]:
        columns = self._family[0]["columns"] if self._family else {}
        return {fold(name): {"name": name, **c} for name, c in columns.items() if type_of(c)}

    def is_empty(self) -> bool:
        """False where the destination cannot be read."""
        stored = self._facts.stored
        if self._only is None:
            return bool(stored.loads) and not stored.having_rows(
                stored.existing([self._name]) or ()
            )
        batches = stored.scan(self._name, [self._facts.own.load_id], self._only, limit=1)
        return bool(stored.loads) and not any(len(batch[0]) for batch in list(batches))

    def has_field(self, rule: str) -> bool:
        """Whether a rule of `hash` or `drop` would hide something that is stored."""
        privacy = Privacy(self._name, {"drop": [rule]}, None)
        holders: dict[str, dict[str, tuple[str, ...]]] = {}
        for table in self._family:
            name = str(table["name"])
            for column, hints in table["columns"].items():
                path = tuple(f"{name.removeprefix(self._name)}__{column}".strip("_").split("__"))
                if any(privacy.action(path[: n + 1]) for n in range(len(path))):
                    return True
                if hints.get("data_type") in ("json", "text") and not column.startswith("_"):
                    holders.setdefault(name, {})[column] = path
        for name, paths in holders.items():
            for batch in self._facts.stored.scan(name, list(paths)):
                for path, values in zip(paths.values(), batch, strict=True):
                    privacy.hide(as_list(values), path)
        return bool(privacy.matched)

    def repeats(self, key: list[str]) -> bool:
        """Whether a row lacks the key, or shares it with another."""
        if not set(key) <= self._columns.keys():
            return True
        names = [cast(str, self._columns[column]["name"]) for column in key]
        parts = []
        for batch in self._facts.stored.scan(self._name, names, self._only):
            rows = zip(*map(as_list, batch), strict=True)
            parts.append(
                pa.array([None if None in row else repr(row) for row in rows], pa.string())
            )
        keys = pa.chunked_array(parts, pa.string())
        return pc.count_distinct(keys).as_py() < len(keys)

    def type_of(self, column: str) -> str | None:
        return self._columns.get(column, {}).get("data_type")

    def can_widen(self, column: str, wanted: ColumnType) -> bool:
        stored = Column(self._facts.caps, type_of(self._columns[column]))
        return self._facts.stored.abilities.can_widen and stored.is_narrower_than(wanted)
