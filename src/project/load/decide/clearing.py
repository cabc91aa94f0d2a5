"""Takes the pipeline's rows out of a table before new ones go in, as a refresh does."""

from dataclasses import dataclass, field, replace

from dlt.common.schema.typing import TTableSchema
from dlt.common.schema.utils import has_table_seen_data

from project.load.decide.unrecorded import without_writing
from project.load.decide.writers import Ownership
from project.load.request import Request, refusal
from project.rows.arriving.rejects import NAME as REJECTED
from project.rows.spec.table import SourceSpec
from project.rows.state.model import State
from project.rows.target.orders import Stop
from project.rows.target.plan import DeleteRows, DropTable, EmptyTable, Operation


@dataclass(frozen=True)
class Clearing:
    """Of one root table and those nested in it."""

    # The tables that keep no row of the pipeline's.
    cleared: set[str] = field(default_factory=set)
    operations: list[Operation] = field(default_factory=list)
    # What the schema is to say of them. None takes a table out.
    restated: dict[str, TTableSchema | None] = field(default_factory=dict)
    # It follows an edit, and is put off if the load does not bring every row.
    is_rebuild: bool = False
    stops: list[Stop] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def dropping(family: list[TTableSchema], is_rebuild: bool = False) -> Clearing:
    """A table that has seen no data was never made, so one of its name would not be ours."""
    made = _made(family)
    restated: dict[str, TTableSchema | None] = {str(table["name"]): None for table in family}
    return Clearing(set(made), list(map(DropTable, reversed(made))), restated, is_rebuild)


def refresh(
    source: SourceSpec, ownership: Ownership, state: State, request: Request
) -> tuple[dict[str, Clearing], State]:
    """What the request's refresh does to each root table, and the state that it leaves."""
    if not request.refresh:
        return {}, state
    resources = request.refreshed or source.extracted
    roots = {table for name in resources for table in ownership.made_by(name)}
    homes = {source.resources[name].home(ownership.tables) for name in source.selected}
    roots |= {name for name in ownership.restated if name in homes}
    if request.refresh == "drop_sources":
        roots |= {name for name, table in ownership.facts.tables.items() if "parent" not in table}
        state = State(slot=state.slot)  # The next run has to drop a slot that it does not use.
    else:
        state = state.copy()
        for name in resources:
            state.rewind(name)
        for name in request.refreshed:
            state.specs.pop(name, None)
    roots = {name for name in roots if name != REJECTED and not name.lower().startswith("_dlt")}
    ownership.disown_foreign([str(t["name"]) for name in roots for t in ownership.family(name)])
    found = sorted(roots & ownership.tables.keys())
    return {name: _refreshing(name, ownership, request) for name in found}, state


def _refreshing(name: str, ownership: Ownership, request: Request) -> Clearing:
    """One pipeline never removes another's rows."""
    facts, family = ownership.facts, ownership.family(name)
    others = ownership.others(name)
    if facts.stored.abilities.atomic:  # Only our own commit makes a table again for its others.
        others = [other for other in others if facts.loads_of(name, [other.schema])]
    existing = facts.stored.existing(_made(family))
    gone = [] if existing is None else [each for each in _made(family) if each not in existing]
    if name in gone or not (others or request.refresh == "drop_data"):
        return dropping(family)
    # A table that has gone is only made again if it leaves the schema.
    missing = dropping([table for each in gone for table in ownership.family(each)])
    staying = [each for each in _made(family) if each not in missing.restated]
    restated = {name: without_writing(family[0]), **missing.restated}
    missing = replace(missing, cleared=set(_made(family)), restated=restated)
    if not (others and facts.stored.having_rows([name])):
        return replace(missing, operations=[*missing.operations, *map(EmptyTable, staying)])
    if not ownership.is_signed(name):
        return Clearing()
    if any(other.schema == facts.schema for other in others) or not facts.stored.can_delete(name):
        stop = refusal(
            f"table '{name}' also holds the rows of {others[0].label}, and those of pipeline "
            f"'{request.pipeline}' cannot be taken out alone, so nothing was changed",
            "Drop the dataset and run both again. Pipelines that share a table need a source "
            "each, and plain files need `loader_file_format: parquet`.",
        )
        return Clearing(stops=[stop])
    former, own = ownership.former_names.get(name, []), ownership.own_loads(name)
    deletes = [DeleteRows(name, facts.own.load_id, own, former_names=former)] if own else []
    notes = [f"{name} keeps the rows of other pipelines"]
    return replace(missing, operations=[*missing.operations, *deletes], notes=notes)


def _made(family: list[TTableSchema]) -> list[str]:
    return [str(table["name"]) for table in family if has_table_seen_data(table)]
