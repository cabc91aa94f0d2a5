"""What a source may look at before it is read."""

from collections.abc import Callable
from dataclasses import dataclass

from dlt.common.schema.typing import TSchemaContract
from pydantic import BaseModel

from project.rows.naming import Names
from project.rows.reading.settings import Settings
from project.rows.spec.resources import fixed_hints
from project.rows.spec.table import TableSpec
from project.rows.target.orders import Orders
from project.rows.target.stored import StoredRows
from project.rows.target.target import contract_modes

# Names the models that may read a stored table, or one column of it. It may take seconds.
Readers = Callable[[str, str | None], list[str]]


@dataclass(frozen=True)
class Outlook:
    orders: Orders
    stored: StoredRows
    settings: Settings
    names: Names
    dataset_contract: TSchemaContract | None
    readers: Readers
    # How the pipeline's commands begin, for hints.
    command: str

    def model(self, spec: TableSpec) -> type[BaseModel] | None:
        return self.settings.entry(self.settings.source.resources[spec.resource], None).model

    def contract(self, spec: TableSpec) -> dict[str, str | None]:
        source = self.settings.source
        resource = source.resources[spec.resource]
        hints = fixed_hints(resource) | fixed_hints(self.settings.entry(resource, None).hints)
        stored = self.orders.stored.get(spec.table, {}).get("schema_contract")
        of_source = source.schema.settings.get("schema_contract")
        return contract_modes(
            hints.get("schema_contract", stored), of_source, self.dataset_contract
        )
