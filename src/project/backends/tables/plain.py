"""A table of plain files, named as the destination's `layout` says."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dlt.common.destination.exceptions import DestinationUndefinedEntity
from dlt.common.time import ensure_pendulum_datetime
from dlt.destinations.path_utils import create_path, normalize_path_sep

from project.backends.tables.table import StoredTable, matching
from project.errors import RunError
from project.sql import literal


class Plain(StoredTable):
    """There is no commit here. New files come before old ones go, and a step can be repeated."""

    @cached_property
    def files(self) -> list[str]:
        with suppress(DestinationUndefinedEntity):
            found = self.client.list_table_files(self.name)
            return sorted(path for path in found if not Path(path).name.startswith("."))
        return []

    @property
    def new_file(self) -> str:
        name = self.load.id if self.load else "rows"
        return f"{self.client.get_table_prefix(self.name)}{name}.parquet"

    @cached_property
    def old_files(self) -> list[str]:
        if any(not path.endswith(".parquet") for path in self.files):
            raise RunError(
                f"table '{self.name}' is not stored as Parquet, so its rows cannot be changed",
                "Load it anew with --full-refresh and `loader_file_format: parquet`.",
            )
        return [path for path in self.files if not self.load or self.load.id not in path]

    @cached_property
    def schema(self) -> pa.Schema | None:
        schemas = [pq.read_schema(path, filesystem=self.fs) for path in self.old_files]
        return pa.unify_schemas(schemas, promote_options="permissive") if schemas else None

    @property
    def has_rows(self) -> bool:
        """Only Parquet is ever written with no rows."""
        return any(
            not path.endswith(".parquet") or pq.read_metadata(path, filesystem=self.fs).num_rows
            for path in self.files
        )

    def storable(self, schema: pa.Schema) -> pa.Schema:
        return schema

    def read(self, columns: list[str]) -> pa.Table:
        options = {"schema": self.schema, "filesystem": self.fs, "partitioning": None}
        return pq.read_table(self.old_files, columns=columns, **options)

    def has_load(self) -> bool:
        return False

    def commit(
        self, rows: pa.RecordBatchReader, doomed: pa.Table | None = None, replace: bool = False
    ) -> None:
        if replace or (self.load and self.new_file not in self.files):
            self._write(self.new_file, rows.schema, rows)
        if replace:
            self._remove_all_but([self.new_file])
        self.delete(doomed)

    def delete(self, doomed: pa.Table | None) -> None:
        for path in [] if doomed is None else self.old_files:
            stored = pq.read_table(path, filesystem=self.fs, partitioning=None)
            if (hits := matching(stored, doomed)).true_count == len(stored):
                self.fs.rm_file(path)
            elif hits.true_count:
                self._write(path, stored.schema, [stored.filter(pc.invert(hits))])

    def copy(self, files: list[str], created_at: datetime, replace: bool) -> None:
        """Store a package's files as they are."""
        assert self.load
        client, config = self.client, self.client.config
        when = ensure_pendulum_datetime(created_at), config.current_datetime
        targets = []
        for file in files:
            about = Path(file).name, client.schema.name, self.load.id, *when
            name = create_path(config.layout, *about, config.extra_placeholders)
            targets.append(client.dataset_path + normalize_path_sep(client.pathlib, name))
            self.fs.put_file(file, targets[-1])
        if replace:
            self._remove_all_but(targets)

    def undo(self, load_id: str) -> None:
        self._remove_all_but([path for path in self.files if load_id not in path])

    def drop(self) -> None:
        self._remove_all_but([])

    @cached_property
    def query(self) -> str | None:
        client = self.client
        if not self.files:
            return None
        if all(path.endswith(".parquet") for path in self.files):
            urls = (
                self.files
                if client.is_local_filesystem
                else map(client.make_remote_url, self.files)
            )
            paths = ", ".join(map(literal, urls))
            return f"from read_parquet([{paths}], union_by_name = true, hive_partitioning = false)"
        found = self.hints["columns"] and client.sql_client.create_view_select(self.hints)
        # dlt puts quotes around paths and escapes nothing.
        root = client.bucket_path
        return found[1].replace(f"'{root}", literal(root)[:-1]) if found else None

    def _write(
        self, path: str, schema: pa.Schema, parts: Iterable[pa.Table | pa.RecordBatch]
    ) -> None:
        with tempfile.TemporaryDirectory() as folder:
            with pq.ParquetWriter(Path(folder, "rows"), schema) as writer:
                for rows in parts:
                    writer.write(rows)
            self.fs.put_file(str(Path(folder, "rows")), path)

    def _remove_all_but(self, kept: list[str]) -> None:
        for path in set(self.files) - set(kept):
            self.fs.rm_file(path)
