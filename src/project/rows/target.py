"""What one load knows of the place it goes to: the schema, the stored tables and the limits."""

from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import dlt
from dlt.common.configuration.container import Container
from dlt.common.destination import DestinationCapabilitiesContext
from dlt.common.normalizers.json.relational import DataItemNormalizer
from dlt.common.schema.utils import new_table
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.errors import UsageError
from project.rows.naming import Names
from project.rows.spool import Spool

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
        self, pipeline: dlt.Pipeline, spool: Spool, contract: Any, can_widen: bool
    ) -> None:
        self.pipeline, self.spool, self.can_widen = pipeline, spool, can_widen
        self.schema = schema = dlt.current.source_schema()
        self.caps = Container()[DestinationCapabilitiesContext]
        self.nesting = DataItemNormalizer.get_normalizer_config(schema)
        self.names = Names(schema)
        self.own = OwnColumns(
            *(schema.naming.normalize_path(f"_dlt_{n}") for n in OwnColumns._fields)
        )
        self.notes: list[str] = []
        # A refresh has by now taken its tables out of `schema`, but not out of this one.
        self.before = (
            pipeline.schemas[schema.name].tables if schema.name in pipeline.schemas else {}
        )
        self._dataset_contract = contract

    def client(self) -> Any:
        dataset = dlt.dataset(self.pipeline.destination, self.pipeline.dataset_name, self.schema)
        return dataset.destination_client

    def contract(self, of_table: Any) -> dict[str, str | None]:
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

    def stored_table(self, name: str, parent: str | None) -> Any:
        table: Any = deepcopy(self.schema.tables.get(name)) or new_table(name, parent or "")
        if table.get("filters"):
            raise UsageError(
                f"the dlt schema gives table '{name}' `filters`, which would not be applied",
                "Name those fields under `drop` instead.",
            )
        # Another pipeline may have made it, and a database rounds 10.5 to fit without a word.
        if name not in self.before and self._dataset_exists:
            with self.client() as client:
                columns = client.get_storage_table(name)[1]
            for found, column in columns.items():
                # dlt does not tell whether a timestamp has a zone.
                hints = {} if column.get("data_type") == "timestamp" else column
                table["columns"][self.schema.naming.normalize_path(found)] = hints
        return table

    @cached_property
    def _dataset_exists(self) -> bool:
        client = self.client()
        if not isinstance(client, SqlJobClientBase):
            return False
        with client:
            return client.is_storage_initialized()


def _mode(contract: Any, entity: str) -> str | None:
    return contract.get(entity) if isinstance(contract, dict) else contract
