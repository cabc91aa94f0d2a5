"""What one load knows of the place it goes to: the schema, the stored tables and the limits."""

from copy import deepcopy
from typing import Final, NamedTuple, cast

import dlt
from dlt.common.configuration.container import Container
from dlt.common.destination import DestinationCapabilitiesContext
from dlt.common.normalizers.json.relational import DataItemNormalizer
from dlt.common.schema.typing import TSchemaContract, TSchemaTables, TTableSchema
from dlt.common.schema.utils import get_nested_tables, new_table

from project.errors import UsageError
from project.rows.naming import Names
from project.rows.plan import Listed, LoadPlan, PlanDraft
from project.rows.spool import Spool
from project.rows.stored import StoredRows

_REFRESHES: Final = ("dropped_tables", "truncated_tables")
_STRICTNESS = [None, "evolve", "discard_value", "discard_row", "freeze"]


class OwnColumns(NamedTuple):
    """The names of the columns that dlt adds."""

    id: str
    load_id: str
    parent_id: str
    list_idx: str
    root_id: str


class Target:
    """Made while dlt extracts."""

    def __init__(
        self,
        pipeline: dlt.Pipeline,
        spool: Spool,
        contract: TSchemaContract | None,
        stored: StoredRows,
    ) -> None:
        self.pipeline, self.spool, self.stored = pipeline, spool, stored
        self.can_widen = stored.abilities.can_widen
        self.schema = schema = dlt.current.source_schema()
        self.caps = Container()[DestinationCapabilitiesContext]
        self.nesting = DataItemNormalizer.get_normalizer_config(schema)
        self.names = Names(schema)
        self.own = OwnColumns(
            *(schema.naming.normalize_path(f"_dlt_{n}") for n in OwnColumns._fields)
        )
        self.notes: list[str] = []
        # A refresh has by now taken its tables out of `schema`, but not out of this one.
        last = pipeline.schemas.get(schema.name)
        self.before: TSchemaTables = dict(last.tables) if last else {}
        package = dlt.current.load_package_state()
        self.package = package["state"]
        self.load_id = package["load_id"]
        self.plan = PlanDraft()
        # The stored tables whose rows go, those of other pipelines aside.
        going = LoadPlan.of(self.package)
        self.refreshed = {*going.dropped_tables, *going.emptied_tables}
        # Those of them that go to be put right after an edit.
        self.rebuilt: set[str] = set()
        # The root tables that hide fields.
        self.hiding: set[str] = set()
        # The tables in which other pipelines have rows, with the columns that these gave them.
        self.shared: dict[str, set[str]] = {}
        self._dataset_contract = contract

    def hides(self, table: str) -> bool:
        return any(f"{table}__".startswith(f"{root}__") for root in self.hiding)

    def stored_columns(self, table: str) -> set[str]:
        columns = self.before.get(table, {}).get("columns", {})
        return {name for name in columns if columns[name].get("data_type")} | self.shared.get(
            table, set()
        )

    def own_rows(self, table: str) -> Listed | None:
        """Picks this pipeline's rows of a shared table. None where all are its own."""
        if table not in self.shared:
            return None
        return Listed(
            self.own.load_id, self.stored.loads_of(self.plan.owners(table, self.schema.name))
        )

    def adopt(self, family: list[TTableSchema]) -> None:
        """Take on a table and its nested ones, as they were stored under a former name."""
        for table in family:
            self.before[cast(str, table["name"])] = table
            self.schema.tables[cast(str, table["name"])] = deepcopy(table)

    def spare(self, root: str) -> None:
        """Keep a refresh from dropping or emptying a table."""
        family = get_nested_tables(self.before, root)
        names = {table["name"] for table in family}
        for order in _REFRESHES:
            if order in self.package:
                self.package[order] = [t for t in self.package[order] if t["name"] not in names]
        self.adopt(family)

    def drop(self, root: str) -> None:
        for table in reversed(get_nested_tables(self.before, root)):
            self.schema.tables.pop(str(table["name"]), None)
            self.refreshed.add(str(table["name"]))
            self.package.setdefault("dropped_tables", []).append(table)

    def contract(self, of_table: TSchemaContract | None) -> dict[str, str | None]:
        """The table's modes, else the source's; the dataset's where those are stricter."""
        of_source = self.schema.settings.get("schema_contract")
        return {
            entity: max(
                _mode(of_table, entity) or _mode(of_source, entity),
                _mode(self._dataset_contract, entity),
                key=_STRICTNESS.index,
            )
            for entity in ("tables", "columns", "data_type")
        }

    def stored_table(self, name: str, parent: str | None) -> TTableSchema:
        table = deepcopy(self.schema.tables.get(name)) or new_table(name, parent or "")
        if table.get("filters"):
            raise UsageError(
                f"the dlt schema gives table '{name}' `filters`, which would not be applied",
                "Name those fields under `drop` instead.",
            )
        # Another pipeline may have made it, and a database rounds 10.5 to fit without a word.
        if name not in self.before:
            for found, column in self.stored.columns_of(name).items():
                # dlt does not tell whether a timestamp has a zone.
                hints = {} if column.get("data_type") == "timestamp" else column
                table["columns"][self.schema.naming.normalize_path(found)] = hints
        return table


def _mode(contract: TSchemaContract | None, entity: str) -> str | None:
    return cast(str | None, contract.get(entity)) if isinstance(contract, dict) else contract
