"""What one load knows of the place it goes to: schema, stored tables, contracts and limits."""

from copy import deepcopy
from typing import Any

import dlt
from dlt.common.destination import DestinationCapabilitiesContext
from dlt.common.schema import Schema
from dlt.common.schema.utils import new_table
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.rows.naming import Names

Contract = dict[str, str | None]
_STRICTNESS = [None, "evolve", "discard_value", "discard_row", "freeze"]
_OWN_COLUMNS = {
    "_dlt_id": ("text", "unique", "row_key"),
    "_dlt_load_id": ("text",),
    "_dlt_parent_id": ("text", "parent_key"),
    "_dlt_list_idx": ("bigint",),
    "_dlt_root_id": ("text", "root_key"),
}


class Target:
    def __init__(
        self,
        pipeline: dlt.Pipeline,
        schema: Schema,
        caps: DestinationCapabilitiesContext,
        contract: Any,
        can_widen: bool,
        notes: list[str],
    ) -> None:
        self.pipeline, self.schema, self.caps = pipeline, schema, caps
        self.names = Names(schema)
        self.own_hints = {schema.naming.normalize_identifier(n): h for n, h in _OWN_COLUMNS.items()}
        self.own_columns = list(self.own_hints)
        self._dataset_contract, self._can_widen, self._notes = contract, can_widen, notes
        self._before = (
            pipeline.schemas[schema.name].tables if schema.name in pipeline.schemas else {}
        )
        self._of_other_writers: set[str] = set()

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def contract(self, of_table: Any) -> Contract:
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

    def stored_table(self, name: str, parent: str | None) -> tuple[Any, bool]:
        """The table as it is stored, and whether its columns can be widened."""
        table = deepcopy(self.schema.tables.get(name)) or new_table(name, parent)
        if name in self._before or (parent and parent not in self._of_other_writers):
            return table, self._can_widen
        # Another pipeline may have made it, and a database rounds 10.5 to fit without a word.
        client = self.pipeline.destination_client()
        if not isinstance(client, SqlJobClientBase):
            return table, self._can_widen
        with client:
            exists, columns = client.get_storage_table(name)
        if exists:
            self._of_other_writers.add(name)
            table["columns"] = {self.schema.naming.normalize_path(n): c for n, c in columns.items()}
        return table, self._can_widen and not exists

    def columns_before_refresh(self, name: str) -> set[str]:
        columns = self._before.get(name, {}).get("columns", {})
        return {column for column, hints in columns.items() if hints.get("data_type")}


def _mode(contract: Any, entity: str) -> str | None:
    return contract.get(entity) if isinstance(contract, dict) else contract
