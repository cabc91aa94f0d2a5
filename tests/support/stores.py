"""A real database that rows are loaded into through `rows`, with no manifest."""

import copy
import json
from dataclasses import replace

import dlt
import duckdb
from dlt.destinations.exceptions import DatabaseUndefinedRelation
from dlt.destinations.impl.ducklake.configuration import DuckLakeCredentials
from dlt.pipeline.exceptions import PipelineStepFailed

from project.backends.access.extensions import connect_with
from project.backends.commit import atomic, usual_committer
from project.backends.duckdb.engine import DuckDbEngine
from project.backends.ducklake.attached import Attached
from project.backends.ducklake.engine import DuckLakeEngine
from project.environment.patches.duckdb_clients import connect_through
from project.errors import ProjectError
from project.extract import Built
from project.load.engine import Load
from project.load.request import Extent, Request
from project.sql import literal


def lake_in(folder):
    catalog, files = folder / "catalog.sqlite", str(folder / "files")
    credentials = DuckLakeCredentials("lake", catalog=f"sqlite:///{catalog}", storage=files)
    lake = atomic(dlt.destinations.ducklake, DuckLakeEngine)(credentials=credentials)
    path = literal(f"ducklake:sqlite:{catalog}")
    attach = f"attach if not exists {path} as lake (data_path {literal(files)})"
    attached = Attached(lambda: connect_with("ducklake", "sqlite_scanner").execute(attach))
    connect_through(lake, attached.lend, lambda: attach, settings=dict, detaches=lambda: False)
    return lake


class Store:
    """Its database stays open, since opening one costs more than a small load."""

    def __init__(self, folder, kind="duckdb", name="shop", can_widen=True):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        if kind == "ducklake":
            kind = lake_in(folder)
        elif kind == "duckdb":
            file = str(folder / "store.duckdb")
            self._open = duckdb.connect(file)
            kind = atomic(dlt.destinations.duckdb, DuckDbEngine)(file)
        self.pipeline = dlt.pipeline(
            name, str(folder / "work"), destination=kind, dataset_name="raw"
        )
        self.committer = usual_committer(self.pipeline.destination)(self.pipeline)
        self.committer.abilities = replace(self.committer.abilities, can_widen=can_widen)

    def load(self, data, contract=None, limit=None, refresh=None, hash_key="pepper", **tables):
        """`data` is a source, or maps tables to an item or to a function that yields items."""
        self.pipeline.activate()
        source = data if isinstance(data, dlt.sources.DltSource) else source_of(data)
        load = Load(
            self.pipeline,
            Built(source, copy.deepcopy(tables)),
            Request(extent=Extent(limit), refresh=refresh),
            stored_rows=self.committer.stored_rows,
            contract=contract,
            hash_key=hash_key,
        )
        try:
            extraction = load.extract()
        except PipelineStepFailed as failure:
            cause = failure
            while cause and not isinstance(cause, ProjectError):
                cause = cause.__cause__
            raise cause or failure from None
        self.pipeline.normalize()
        self.pipeline.load()
        for counts in extraction.tables.values():
            accounted = counts.loaded + counts.rejected + counts.superseded + counts.outside_cursor
            assert counts.read == accounted
        return extraction

    def sql(self, query):
        with self.pipeline.sql_client() as client:
            return [tuple(row) for row in client.execute_sql(query)]

    def types(self, table):
        """The columns of a table, but for dlt's own."""
        found = self.sql(f'describe "{table}"')
        return {name: kind for name, kind, *_ in found if not name.startswith("_dlt")}

    def tables(self):
        return {name for (name,) in self.sql("show tables") if not name.startswith("_dlt")}

    def rejects(self, table):
        try:
            found = self.sql(f"select error, record from _rejected where table_name = '{table}'")
        except DatabaseUndefinedRelation:
            return []
        return [(error, json.loads(record)) for error, record in sorted(found)]

    def files_holding(self, text):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return [path for path in files if text.encode() in path.read_bytes()]


def source_of(data, *resources):
    made = [
        dlt.resource(item if callable(item) else [copy.deepcopy(item)], name=name)
        for name, item in data.items()
    ]
    return dlt.sources.DltSource(dlt.Schema("shop"), "shop", [*made, *resources])
