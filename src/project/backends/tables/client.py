"""dlt's `filesystem` client, with every change to a table put off until the package completes."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NotRequired, Protocol, TypedDict, cast

import dlt
import pyarrow as pa
from dlt.common.configuration.container import Container
from dlt.common.destination import DestinationCapabilitiesContext, PreparedTableSchema
from dlt.common.destination.client import LoadJob
from dlt.common.destination.exceptions import DestinationUndefinedEntity
from dlt.common.schema.typing import C_DLT_LOAD_ID, TTableFormat
from dlt.common.schema.utils import get_nested_tables, get_root_table, has_table_seen_data
from dlt.common.storages.load_package import LoadPackageStateInjectableContext
from dlt.destinations.impl.filesystem.configuration import FilesystemDestinationClientConfiguration
from dlt.destinations.impl.filesystem.filesystem import FilesystemClient
from dlt.destinations.job_impl import FinalizedLoadJob
from fsspec.implementations.local import LocalFileSystem

from project.backends.commit.chain import name_of, overlap_key
from project.backends.tables.changes import Change, Rule, plan
from project.backends.tables.placement import CatalogClient, Placement
from project.backends.tables.plain import Plain
from project.backends.tables.table import Load, StoredTable
from project.errors import RunError
from project.rows.plan import LoadPlan

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

CONDITIONS = {"x-merge-source-filter", "x-merge-destination-scope"}


class Intent(TypedDict):
    """Stored before a load changes a table, and deleted once it has ended."""

    load_id: str
    # The root tables that it changes, and whether it appends to each.
    roots: dict[str, bool]
    # Set before its rows are taken back, after which its package must not be finished.
    is_void: NotRequired[bool]


class WholeFiles(LocalFileSystem):
    """A local file appears whole or not at all, as an object in a bucket does."""

    def write_text(self, path: str, value: str, **options: object) -> None:
        super().write_text(draft := _draft(path), value, **options)
        Path(draft).replace(path)

    def put_file(self, source: str, path: str, **options: object) -> None:
        super().put_file(source, draft := _draft(path), **options)
        Path(draft).replace(path)


def _draft(path: str) -> str:
    return str(Path(path).with_name(f".{uuid.uuid4().hex}"))


def _of_loads(loads: list[str]) -> pa.Table:
    return pa.table({C_DLT_LOAD_ID: pa.array(loads, pa.string())})


class Owner(Protocol):
    """What the client needs of its back end."""

    def catalog(self) -> Mapping[str, str] | None: ...
    def placement(self) -> Placement: ...
    def confirm_lock(self) -> None: ...


class TablesClient(CatalogClient):
    owner: ClassVar[Owner]

    def __new__(  # type: ignore[misc]
        cls,
        schema: dlt.Schema,
        config: FilesystemDestinationClientConfiguration,
        capabilities: DestinationCapabilitiesContext,
    ) -> FilesystemClient:
        if config.as_staging_destination:
            return FilesystemClient(schema, config, capabilities)
        return super().__new__(cls)

    def __init__(
        self,
        schema: dlt.Schema,
        config: FilesystemDestinationClientConfiguration,
        capabilities: DestinationCapabilitiesContext,
    ) -> None:
        super().__init__(schema, config, capabilities)
        if self.is_local_filesystem:
            self.fs_client = WholeFiles(auto_mkdir=True)

    def table(self, name: str, load: Load | None = None) -> StoredTable:
        """The table as the schema describes it, or else as its files show it."""
        if name in self.schema.tables:
            hints = self.prepare_load_table(name)
        else:
            marks: dict[TTableFormat, str] = {"delta": "_delta_log", "iceberg": "metadata"}
            folder = self.get_table_prefix(name)
            found = (kind for kind, mark in marks.items() if self.fs_client.isdir(folder + mark))
            kind = next(found, self.capabilities.preferred_table_format)
            hints = {"name": name, "columns": {}, "table_format": kind}
        if hints.get("table_format") == "delta":
            from project.backends.tables.delta import Delta

            return Delta(self, hints, load)
        if hints.get("table_format") == "iceberg":
            from project.backends.tables.iceberg import Iceberg

            return Iceberg(self, hints, load)
        return Plain(self, hints, load)

    def placement(self) -> Placement:
        return self.owner.placement()

    @cached_property
    def catalog(self) -> "Catalog":
        from project.backends.tables.iceberg import open_catalog

        return open_catalog(self.config, self.owner.catalog())

    def finished_loads(self) -> dict[str, str]:
        """Each one with the name of its schema."""
        with suppress(DestinationUndefinedEntity):
            files = self.list_table_files(self.schema.loads_table_name)
            named = (Path(file).stem.rpartition("__") for file in files)
            return {load: schema for schema, _, load in named if schema}
        return {}

    def _commit_tables(self, load: Load, package: LoadPackageStateInjectableContext) -> None:
        files = defaultdict(list)
        for job in sorted(package.storage.get_load_package_jobs(load.id)["completed_jobs"]):
            path = package.storage.get_job_file_path(load.id, "completed_jobs", job.file_name())
            files[job.table_name].append(package.storage.storage.make_full_path(path))
        files.pop(self.schema.state_table_name, None)
        planned = LoadPlan.of(package.state)
        emptied = set(planned.dropped_tables | planned.emptied_tables)
        names = {*files, *emptied, *planned.deleted_rows} & self.schema.tables.keys()
        roots = sorted({name_of(get_root_table(self.schema.tables, name)) for name in names})
        chains = [chain for root in roots if (chain := self._chain(root, load, files, emptied))]
        self._announce(load, chains)
        for chain in chains:
            try:
                self._commit_chain(chain, planned, package.state["created_at"])
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise RunError(
                    f"table '{chain[0].table.name}' could not be loaded: {error}"
                ) from error
        for name in emptied - {change.table.name for chain in chains for change in chain}:
            self.table(name).drop()

    def _chain(
        self, root: str, load: Load | None, files: Mapping[str, list[str]], emptied: set[str]
    ) -> list[Change]:
        tables = filter(has_table_seen_data, get_nested_tables(self.schema.tables, root))
        hints = self.prepare_load_table(root)
        is_snapshot = hints.get("x-merge-strategy") == "cdc" and not any(
            column.get("merge_key") for column in hints["columns"].values()
        )
        whole = root in files and (hints["write_disposition"] == "replace" or is_snapshot)
        return [
            Change(self.table(name, load), files.get(name, []), whole or name in emptied)
            for name in map(name_of, tables)
        ]

    def _commit_chain(self, chain: list[Change], planned: LoadPlan, created_at: datetime) -> None:
        root = chain[0]
        plan(chain, self._planned_deletes(root, planned), created_at)
        # Parents come last, so that after a kill the same plan is made for what is left.
        for change in reversed(chain):
            self.owner.confirm_lock()
            if isinstance(change.table, Plain) and root.table.hints["write_disposition"] != "merge":
                change.table.copy(change.files, created_at, change.replace)
                change.table.delete(change.doomed)
            else:
                change.commit()

    def _planned_deletes(self, root: Change, planned: LoadPlan) -> list[Rule]:
        name, columns = root.table.name, root.table.hints["columns"]
        listed, overlap = planned.deleted_rows.get(name), planned.overlaps.get(name)
        if not listed and not overlap:
            return []
        owners = planned.owners(name, self.schema.name)
        own = [load for load, schema in self.finished_loads().items() if schema in owners]
        rules = []
        if listed and listed.values and listed.column in columns:
            rules.append([pa.table({listed.column: listed.values}), _of_loads(own)])
        if overlap:
            key = overlap_key(root.table.hints, overlap)
            rules.append(
                [root.new(key), _of_loads(own if overlap.loads is None else overlap.loads)]
            )
        return rules

    def _intent(self, pipeline: str) -> str:
        return self.pathlib.join(self.dataset_path, "_dlt_loading", f"{pipeline}.json")

    def unfinished(self, pipeline: str) -> Intent | None:
        """What the pipeline's last load set out to do, if its cursor was never stored."""
        if not self.fs_client.exists(self._intent(pipeline)):
            return None
        last = json.loads(self.fs_client.read_text(self._intent(pipeline), encoding="utf-8"))
        tables = (self.schema.state_table_name, self.schema.loads_table_name)
        stored = (name for table in tables for name in self.list_table_files(table))
        return None if any(last["load_id"] in name for name in stored) else last

    def _announce(self, load: Load, chains: list[list[Change]]) -> None:
        # A bare `pipeline.run` has had no recovery, and is about to overwrite the only sign.
        if (lost := self.unfinished(load.pipeline)) and lost["load_id"] != load.id:
            self.take_back(load.pipeline, lost)
        roots = {
            root.table.name: not root.replace and root.table.hints["write_disposition"] == "append"
            for root, *_ in chains
        }
        self._note(load.pipeline, Intent(load_id=load.id, roots=roots))

    def _note(self, pipeline: str, intent: Intent) -> None:
        self.owner.confirm_lock()
        self.fs_client.write_text(self._intent(pipeline), json.dumps(intent), encoding="utf-8")

    def take_back(self, pipeline: str, lost: Intent) -> None:
        self._note(pipeline, {**lost, "is_void": True})
        for root in sorted(lost["roots"].keys() & self.schema.tables.keys()):
            self._take_back(root, lost["load_id"], lost["roots"][root])

    def _take_back(self, name: str, load_id: str, was_appended: bool) -> None:
        """Delete the load's appended rows, and nested rows whose parents it never committed."""
        if not (chain := self._chain(name, None, {}, set())):
            return
        root = chain[0]
        if isinstance(root.table, Plain) and root.table.hints["write_disposition"] != "merge":
            for change in chain if was_appended else ():
                cast(Plain, change.table).undo(load_id)
            return
        is_marked = was_appended and C_DLT_LOAD_ID in root.stored_types
        rules = [[_of_loads([load_id])]] if is_marked else []
        plan(chain, rules, None, prune=len(chain) > 1)
        for change in reversed(chain):
            change.commit()

    # What follows is dlt's interface.

    def verify_schema_table_format(
        self, load_tables: Iterable[PreparedTableSchema]
    ) -> list[Exception]:
        return [
            RunError(
                f"table '{table['name']}' has a `source_filter` or a `destination_scope`, "
                "which only a database can apply",
                "Filter the rows in the source, and use `merge_key` for the scope.",
            )
            for table in load_tables
            if CONDITIONS & table.keys()
        ]

    def initialize_storage(self, truncate_tables: Iterable[str] | None = None) -> None:
        super().initialize_storage()

    def drop_tables(self, *tables: str, delete_schema: bool = True) -> None:
        self.owner.confirm_lock()
        super().drop_tables(delete_schema=delete_schema)

    def create_load_job(
        self, table: PreparedTableSchema, file_path: str, load_id: str, restore: bool = False
    ) -> LoadJob:
        return FinalizedLoadJob(file_path)

    def complete_load(self, load_id: str) -> None:
        load = Load(dlt.current.pipeline().pipeline_name, load_id)
        self._commit_tables(load, Container()[LoadPackageStateInjectableContext])
        self.owner.confirm_lock()
        super().complete_load(load_id)
        self.fs_client.rm_file(self._intent(load.pipeline))

    def drop_dataset(self) -> None:
        if self.capabilities.preferred_table_format == "iceberg":
            from project.backends.tables.iceberg import drop_namespace

            drop_namespace(self)
        super().drop_dataset()
