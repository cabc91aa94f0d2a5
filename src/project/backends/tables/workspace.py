"""dbt on a lake of files: it works in a DuckDB file, and what it changes is written back."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from project.backends.dbt_target import DbtTarget
from project.backends.draft import Draft, Relation, Writes, short_hash
from project.backends.readers.base import BATCH_ROWS, Reader, Readers
from project.backends.readers.duckdb import readers_on, rows_digest
from project.backends.tables.table import stream
from project.backends.tables.views import OfFiles, ViewReader, mount
from project.errors import RunError
from project.sql import identifier

# The comment on a view of a stored table.
STORED = "stored"


@contextmanager
def workspace(backend: OfFiles, output: str, datasets: set[str]) -> Iterator[None]:
    """For a dbt command that may write anything, so every model is copied in."""
    folder = backend.dbt_file.parent
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        with backend.connect(backend.dbt_file) as connection:
            _mount(connection, backend, output, datasets, None)
        yield
        with backend.connect(backend.dbt_file) as connection:
            _write_back(connection, backend)
    finally:
        shutil.rmtree(folder)


class WorkspaceDraft(Draft):
    """Nothing is written before all has passed. Then the tables are committed one by one."""

    is_hidden = True
    keeps_views = False
    backend: OfFiles

    @property
    def file(self) -> Path:
        usual = self.backend.dbt_file
        return usual.parent.with_name(f"{usual.parent.name} {self.id}") / usual.name

    def begin(self, token: str) -> None:
        self.discard()
        self.file.parent.mkdir(parents=True)
        self.file.with_name("token").write_text(json.dumps(token), encoding="utf-8")

    def token(self) -> str | None:
        with suppress(FileNotFoundError, ValueError):
            return str(json.loads(self.file.with_name("token").read_bytes()))
        return None

    def prepare(self, writes: Writes) -> dict[Relation, str]:
        self.writes = writes
        return {}

    def dbt_session(self, schema: str, inputs: list[str]) -> AbstractContextManager[object]:
        backend = self.backend
        known = {backend.schema_name(n) for n in [*inputs, *backend.declared.all_datasets]}
        known |= {relation.schema for relation in self.writes.relations}
        with backend.connect(self.file) as connection:
            _mount(connection, backend, schema, known, self.writes)
        return nullcontext()

    def dbt_target(self, schema: str) -> DbtTarget:
        target = self.backend.dbt_target(schema)
        target.output["path"] = str(self.file)
        return target

    def publish(self, last_hooks: Sequence[str] = ()) -> None:
        with self.backend.connect(self.file) as connection:
            _write_back(connection, self.backend)
        self.discard()

    def discard(self) -> None:
        self.file.with_name("token").unlink(missing_ok=True)
        shutil.rmtree(self.file.parent, ignore_errors=True)

    @contextmanager
    def drafted(self) -> Iterator[Readers]:
        with self.backend.connect(self.file) as connection:
            yield readers_on(connection)

    def versions(self, reader: Reader) -> dict[str, str]:
        """A table is known by the listing of its files."""
        assert isinstance(reader, ViewReader)
        found = {}
        for name, table in reader.stored(reader.schema).items():
            files = sorted(table.fs.find(table.folder, detail=True).items())
            if listed := [(at, f["size"], f.get("mtime") or f.get("ETag")) for at, f in files]:
                found[name] = short_hash(str([listed, table.query]))
        return found

    def views(self, reader: Reader) -> dict[str, str]:
        return self.versions(reader)  # They are stored as tables.


def _mount(
    connection: Connection,
    backend: OfFiles,
    output: str,
    datasets: set[str],
    writes: Writes | None,
) -> None:
    """Views of the stored tables, and copies of the models that dbt may add to."""
    own = {relation.key for relation in _own_relations(connection)}
    continued = {r.key for r in [*writes.continued, *writes.seeds]} if writes else set()
    for dataset in backend.stored_datasets():
        # dbt names a custom schema <output>_<custom>.
        is_output = dataset == output or dataset.startswith(f"{output}_")
        if not (is_output or dataset in datasets):
            continue
        for table in backend.stored_tables(dataset).values():
            relation, name = Relation(dataset, table.name), identifier(dataset, table.name)
            if relation.key in own or not table.query:
                continue
            is_hooked = is_output and (not writes or table.name.lower() in writes.hook_words)
            connection.execute(f"drop view if exists {name}")
            if not table.hints["columns"] and (is_hooked or relation.key in continued):
                mount(connection, dataset, table, "table")
            else:
                mount(connection, dataset, table)
                connection.execute(f"comment on view {name} is '{STORED}'")


def _own_relations(connection: Connection) -> list[Relation]:
    found = connection.execute(
        "select table_schema, table_name from information_schema.tables"
        " where table_catalog = current_database() and table_comment is distinct from ?"
        " and not regexp_matches(table_name, '__dbt_(tmp|backup)')",
        [STORED],
    )
    return [Relation(*row) for row in found.fetchall()]


def _write_back(connection: Connection, backend: OfFiles) -> None:
    """Every model is read first, so that a view that fails on a row stops all writing."""
    changed = []
    relations = _own_relations(connection)
    stored = {schema: backend.stored_tables(schema) for schema in {r.schema for r in relations}}
    for relation in relations:
        old = stored[relation.schema].get(relation.name)
        if old and old.hints["columns"]:
            raise RunError(
                f"dbt's '{relation.name}' would overwrite a table that a pipeline loads",
                "Rename it.",
            )
        digest = rows_digest(connection, f"from {identifier(*relation)}")
        if not (old and old.query and rows_digest(connection, old.query) == digest):
            changed.append(relation)
    for dataset, model in changed:
        backend.confirm_lock()
        client = backend.client(dataset)
        client.initialize_storage()
        table = client.table(model)
        rows = connection.execute(f"from {identifier(dataset, model)}").to_arrow_reader(BATCH_ROWS)
        table.commit(stream(table.storable(rows.schema), rows), replace=True)
