"""`dataset NAME drop`: takes out of a dataset what the project made, and leaves the rest."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self

from project.backends import backend
from project.backends.readers.base import Reader
from project.backends.readers.schemas import stored_schemas
from project.backends.removal import Removal, Remover
from project.environment.context import Context
from project.load.dlt_pipelines import build_pipeline
from project.outcome import Outcome
from project.run.clean import forget_loads
from project.run.history import History
from project.run.history.health import writers
from project.run.made import DROPPED, Owner, Schemas, owner_of, removal_of
from project.run.sharing import SharedHistory, record


@dataclass
class Dropped:
    """Names of tables and views. dlt's own are left out."""

    tables: list[str] = field(default_factory=list)
    # Those that another program's pipeline loads too. They lose the project's rows.
    shared: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)


@dataclass
class Step:
    """For the dataset, or for the schema of its staging copies."""

    remover: Remover[Any]
    removal: Removal
    left: set[str]

    @classmethod
    def of(cls, owner: Owner, remover: Remover[Any], reader: Reader, schemas: Schemas) -> Self:
        removal = removal_of(owner, remover, reader, schemas)
        return cls(remover, removal, set(remover.names(reader)).difference(removal.tables))


def drop_dataset(context: Context, dataset: str, destination: str, dry_run: bool) -> Dropped:
    manifest, home, began = context.manifest, backend(context, destination), datetime.now(UTC)
    SharedHistory(context).fetch()  # Another machine may have built the models.
    if dry_run:
        return _plan(context, dataset, destination)[1]
    with forget_loads(context, dataset, destination) as pipelines:
        # No stored schema need name the tables of a load that stopped half-way.
        for name in pipelines:
            home.committer(build_pipeline(context, name)).recover()
        steps, dropped = _plan(context, dataset, destination)
        for step in steps:
            step.remover.apply(step.removal)
            if not step.left:
                step.remover.drop_if_empty()
        home.note_run(dataset, "drop", began)

    # For `status`: each step that wrote the dataset has now lost its tables.
    history = History(manifest)
    lost = [
        Outcome(kind, name, dataset=dataset, schema_changes=[DROPPED.format(dataset)])
        for kind, name in writers(manifest, dataset)
        if manifest.destination_for((kind, name), dataset) == destination
        if (kind, name) in manifest.graph() or history.last_success(kind, name)
    ]
    record(context, lost, f"dataset {dataset} drop", typical=False)
    return dropped


def _plan(context: Context, dataset: str, destination: str) -> tuple[list[Step], Dropped]:
    home = backend(context, destination)
    if not (remover := home.remover(home.schema_name(dataset))):
        return [], Dropped()
    with home.reader(dataset) as opened:
        reader = opened.records()
        schemas = stored_schemas(reader)
        owner = owner_of(context, dataset, destination, reader, schemas)
        steps = [Step.of(owner, remover, reader, schemas)]
    if (staging := remover.staging()) and (copies := home.remover(staging)):
        with home.reader(staging) as reader:
            if owner.schemas & (schemas := stored_schemas(reader)).keys():
                steps.append(Step.of(replace(owner, models=[]), copies, reader, schemas))
    removal = steps[0].removal
    shared = {rows.table for rows in removal.rows}
    views = remover.views_that_follow(removal) if removal.tables else []
    lists = [*sorted(removal.tables), *views], sorted(shared), sorted(steps[0].left - shared)
    shown = ([name for name in each if not name.lower().startswith("_dlt")] for each in lists)
    return steps, Dropped(*shown)
