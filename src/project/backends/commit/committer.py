"""What every way of committing a load does. `load/recovery.py` is written on this alone."""

from collections.abc import Iterable
from contextlib import nullcontext
from datetime import datetime
from typing import ClassVar, NamedTuple, cast

import dlt
from dlt.common.destination.client import JobClientBase

from project.backends.commit.client import AtomicClient
from project.backends.commit.deletes import MANY_VALUES
from project.backends.commit.stored import Lock, SqlRows
from project.rows.stored import Abilities, StoredRows


class SchemaTimes(NamedTuple):
    """When a schema's oldest stored version was written, and when its newest loads ended."""

    first_version: datetime | None = None
    load_ends: Iterable[datetime] = ()


class Committer:
    """Applies a pipeline's pending packages, each with its `LoadPlan`.

    As it stands, for a destination that only takes rows.
    """

    abilities: ClassVar[Abilities] = Abilities()
    # Whether `unfinished_load` knows of a load before any of its rows is stored.
    announces_loads: ClassVar[bool] = False

    def __init__(self, pipeline: dlt.Pipeline, lock: Lock = nullcontext) -> None:
        self.pipeline, self.lock = pipeline, lock

    def stored_rows(self, schema: dlt.Schema) -> StoredRows:
        return StoredRows(self.abilities)

    def apply(self) -> list[str]:
        """Returns the ids of the loads. After a failure, it can be repeated."""
        return list(self.pipeline.load().loads_ids)

    def unfinished_load(self) -> str:
        """The last load that the pipeline began on any machine, if it is only partly stored."""
        return ""

    def is_taken_back(self, load_id: str) -> bool:
        """Whether another machine has deleted a pending load's rows, as a later load does first."""
        return self.unfinished_load() > load_id

    def take_back(self, load_id: str, schema: dlt.Schema) -> None:
        """Delete the rows that a load appended to the schema's tables, unless it has ended."""

    def schema_times(self, schema: dlt.Schema) -> SchemaTimes:
        """Needed only where a refresh can stop half-way."""
        return SchemaTimes()

    def client(self, schema: dlt.Schema) -> JobClientBase:
        """dlt's job client, for a schema that the pipeline need not have yet."""
        dataset = dlt.dataset(self.pipeline.destination, self.pipeline.dataset_name, schema)
        return dataset.destination_client


class OneTransaction(Committer):
    """For a destination that `atomic` made. It leaves nothing to take back."""

    abilities = Abilities(atomic=True, can_widen=True, takes_rows_back=True, can_delete=True)

    def stored_rows(self, schema: dlt.Schema) -> StoredRows:
        client = cast(AtomicClient, self.client(schema))
        rows = SqlRows(self.abilities, client, self.lock)
        rows.values_a_statement, rows.json_text = MANY_VALUES, client.engine.json_text
        return rows
