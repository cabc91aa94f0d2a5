"""The replication slot of a pipeline that follows a database's log."""

from contextlib import suppress
from typing import TYPE_CHECKING

from dlt.common.pipeline import TPipelineState

from project.environment.context import Context
from project.errors import ProjectError
from project.extract.declaration import Declaration
from project.rows.state.model import State

if TYPE_CHECKING:
    from project.extract.sql_database.log.slot import Slot


def slot_of(context: Context, name: str, stored: str | None = None) -> "Slot | None":
    """`stored` is the one that the last run used, whatever dlt.yml says now."""
    entity = context.manifest.pipelines[name]
    declared = Declaration(context, entity.source)
    if not declared.type.startswith("sql_database"):
        return None
    if not stored and declared.value("changes") != "log":
        return None
    from project.extract.sql_database import slots_of  # SQLAlchemy is slow to import.

    slots = slots_of(declared)
    return (
        slots.named(stored)
        if stored
        else slots.of(entity.pipeline_name or name, entity.destination)
    )


def unblock_source(context: Context, name: str) -> None:
    """Comes first in a run: the application cannot update a followed table that has lost its key.

    What fails here is reported when the source is read.
    """
    with suppress(ProjectError):
        if slot := slot_of(context, name):
            from project.extract.sql_database.log.publication import Publication

            Publication(slot).unblock()


def drop_slot(context: Context, name: str, state: TPipelineState) -> list[str]:
    """Returns notes. The tables can be dropped whether or not their source is up."""
    sources = map(State.of, state.get("sources", {}).values())
    stored = next((source.slot for source in sources if source.slot), None)
    slot = None
    try:
        slot = slot_of(context, name, stored)
        return [f"dropped the replication slot {slot.name}"] if slot and slot.drop() else []
    except ProjectError as error:
        by_hand = f" Run there: select pg_drop_replication_slot('{slot.name}')" if slot else ""
        return [f"the replication slot was not dropped: {error.message}.{by_hand}"]
