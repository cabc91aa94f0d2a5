"""Intents in a SQL destination: rows of the dataset's table `_dlt_loading`."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import cast
from zlib import compress, decompress

import dlt
from dlt.common.destination.client import WithStagingDataset
from dlt.common.schema.typing import TSchemaTables, TTableSchemaColumns
from dlt.common.schema.utils import new_table
from dlt.destinations.exceptions import DatabaseUndefinedRelation
from dlt.destinations.job_client_impl import SqlJobClientBase

from project.backends.commit import older
from project.backends.commit.chain import Chain, name_of
from project.backends.commit.deletes import escaped, has_ended
from project.backends.commit.intent import Intent, Journal
from project.backends.commit.undo_log import UndoLog, copy_name
from project.environment.patches.sql_clients import create_tables
from project.errors import RunError

TABLE = "_dlt_loading"
COLUMNS: TTableSchemaColumns = {
    "pipeline_name": {"data_type": "text"},
    "piece": {"data_type": "bigint"},
    "content": {"data_type": "text"},
}
# An intent is stored in pieces of this length, since Redshift's text holds little more.
PIECE = 60_000
# Two rows with no content: an undo has begun, and the pipeline has ended a load with a note.
VOID, HAS_NOTED = -1, -2


class SqlJournal(Journal):
    def __init__(
        self, pipeline: str, client: Callable[[dlt.Schema], SqlJobClientBase], schema: dlt.Schema
    ) -> None:
        super().__init__(pipeline)
        self._client_for, self.schema = client, schema

    def read(self) -> Intent | None:
        with self._client() as client:
            pieces = self._pieces(client).get(self.pipeline, {})
            if (intent := _intent(pieces)) or HAS_NOTED in pieces:
                return intent
            return older.traced_intent(client, self.pipeline)

    def has_ended(self, load_id: str) -> bool:
        with self._client() as client, suppress(DatabaseUndefinedRelation):
            return has_ended(client, load_id)
        return False

    def has_broken_refresh(self, schema: dlt.Schema) -> bool:
        with self._client_for(schema) as client:
            has_noted = HAS_NOTED in self._pieces(client).get(self.pipeline, {})
            return not has_noted and older.has_broken_refresh(client)

    def announce(self, intent: Intent, losing_rows: Iterable[str]) -> None:
        """Makes a copy for each table that may lose rows, and fills those that lose them all."""
        versions = self.schema.version_table_name
        # dlt starts a refresh by deleting the schema's versions.
        copied = [*([versions] if intent.dropped else []), *losing_rows, *intent.replaced]
        with self._client() as client:
            client.initialize_storage()
            names = dict.fromkeys([TABLE, *copied, *intent.tables])
            stored = dict(client.get_storage_tables(names))
            intent.before = {name: None for name in intent.tables if not stored[name]}
            last = client.get_stored_schema(intent.schema) if copied else None
        known: TSchemaTables = json.loads(last.schema)["tables"] if last else {}
        wanted = {} if stored[TABLE] else {TABLE: self._columns(COLUMNS, {})}
        for name in filter(stored.get, dict.fromkeys(copied)):
            columns = self._columns(stored[name], known.get(name, {}).get("columns", {}))
            wanted[copy_name(self.pipeline, name)], intent.before[name] = columns, list(columns)
        with self._client() as client:
            self._drop_copies(client, intent)  # Of a run that died before its note.
            create_tables(client, [new_table(n, columns=[*c.values()]) for n, c in wanted.items()])
            log = UndoLog(client, self.pipeline, intent)
            log.save_table(versions, _of_schema(client), [intent.schema])
            for name in intent.replaced:
                log.save_table(name)
            text = b64encode(compress(intent.dumps().encode())).decode()
            self._insert(client, {at: text[at : at + PIECE] for at in range(0, len(text), PIECE)})

    def confirm(self, intent: Intent) -> None:
        """Nothing keeps another machine from taking a load for abandoned while it runs."""
        with self._client() as client:
            pieces = self._pieces(client).get(self.pipeline, {})
        if VOID in pieces or _intent(pieces) != intent:
            raise RunError(
                f"another run of pipeline '{self.pipeline}' has undone this load while it ran",
                "Run a pipeline on one machine at a time.",
            )

    def finish(self, intent: Intent) -> None:
        with self._client() as client:
            if HAS_NOTED not in self._pieces(client).get(self.pipeline, {}):
                self._insert(client, {HAS_NOTED: ""})
            self._forget(client, intent)

    def undo(self, intent: Intent) -> None:
        with self._client() as client:
            notes = self._pieces(client)
            if is_noted := _intent(notes.pop(self.pipeline, {})) == intent:
                self._insert(client, {VOID: ""})
            others = filter(None, map(_intent, notes.values()))
            in_use = {name for other in others for name in other.tables}
            copies = {copy_name(self.pipeline, name): name for name in _copied(intent)}
            saved = {copies[name] for name in _stored(client, copies)}
            log = UndoLog(client, self.pipeline, intent)
            if self.schema.version_table_name in saved:
                self._undo_drops(client, log, intent)
            stored = _stored(client, {*intent.tables, *intent.replaced})
            with client.sql_client.begin_transaction():
                for name in filter((saved & stored).__contains__, intent.replaced):
                    log.refill(name)
            for whole in intent.chains:
                if chain := _present(whole, stored):
                    with client.sql_client.begin_transaction():
                        _undo_rows(log, chain, saved, name_of(chain[0]) in in_use)
            if is_noted:
                self._drop_unrecorded(client, intent, stored - in_use)
                self._forget(client, intent)

    def _undo_drops(self, client: SqlJobClientBase, log: UndoLog, intent: Intent) -> None:
        """Brings back the schema's versions, and the dropped tables as those describe them."""
        log.refill(self.schema.version_table_name, _of_schema(client), [intent.schema])
        if not (last := client.get_stored_schema(intent.schema)):
            return
        earlier = dlt.Schema.from_dict(json.loads(last.schema))
        with self._client_for(earlier) as remade:
            with cast(WithStagingDataset, remade).with_staging_dataset():
                if remade.is_storage_initialized():
                    with suppress(DatabaseUndefinedRelation):
                        remade.drop_tables(*intent.dropped)
            remade.drop_tables(*intent.dropped, delete_schema=False)
            if names := [n for n in intent.dropped if intent.before.get(n) and n in earlier.tables]:
                remade.update_stored_schema(names, force=True)

    def _drop_unrecorded(self, client: SqlJobClientBase, intent: Intent, free: set[str]) -> None:
        """Tables that the load made stay, empty, only if the stored schema tells of them."""
        made = [name for name, copy in intent.before.items() if copy is None and name in free]
        if made and not client.get_stored_schema_by_hash(intent.version):
            sql = client.sql_client
            for name in (
                set(made) - set(self.schema.dlt_table_names()) - {self.schema.state_table_name}
            ):
                found = sql.execute_sql(
                    f"SELECT COUNT(*) FROM {sql.make_qualified_table_name(name)}"
                )
                if found and not found[0][0]:
                    client.drop_tables(name, delete_schema=False)

    def _forget(self, client: SqlJobClientBase, intent: Intent) -> None:
        self._drop_copies(client, intent)
        sql = client.sql_client
        sql.execute_sql(
            f"DELETE FROM {sql.make_qualified_table_name(TABLE)}"
            f" WHERE {escaped(client, 'pipeline_name')} = %s"
            f" AND {escaped(client, 'piece')} <> {HAS_NOTED}",
            self.pipeline,
        )

    def _drop_copies(self, client: SqlJobClientBase, intent: Intent) -> None:
        """In their order, so that an undo which is repeated takes none without those below it."""
        if copies := [copy_name(self.pipeline, name) for name in _copied(intent)]:
            client.drop_tables(*copies, delete_schema=False)

    def _columns(
        self, stored: TTableSchemaColumns, known: TTableSchemaColumns
    ) -> TTableSchemaColumns:
        """dlt's hints are more exact than what it reads back from a database."""
        spelled = {name.lower(): name for name in known}
        columns: TTableSchemaColumns = {}
        for found, reflected in stored.items():
            name = spelled.get(found.lower(), found)
            hints = known[name] if "data_type" in known.get(name, {}) else reflected
            columns[name] = {**hints, "name": name, "nullable": not hints.get("primary_key")}
        return columns

    def _pieces(self, client: SqlJobClientBase) -> dict[str, dict[int, str]]:
        """Those of every pipeline."""
        found: dict[str, dict[int, str]] = {}
        with suppress(DatabaseUndefinedRelation):
            rows = client.sql_client.execute_sql(f"SELECT {_names(client)} FROM {_table(client)}")
            for pipeline, piece, content in rows or ():
                found.setdefault(pipeline, {})[piece] = content
        return found

    def _insert(self, client: SqlJobClientBase, pieces: dict[int, str]) -> None:
        client.sql_client.execute_sql(
            f"INSERT INTO {_table(client)} ({_names(client)})"
            f" VALUES {', '.join(['(%s, %s, %s)'] * len(pieces))}",
            *(value for piece in pieces.items() for value in (self.pipeline, *piece)),
        )

    def _client(self) -> SqlJobClientBase:
        return self._client_for(self.schema)


def _undo_rows(log: UndoLog, chain: Chain, saved: set[str], is_in_use: bool) -> None:
    """`is_in_use`: another pipeline's load may be on its way, with orphans of its own."""
    intent, root = log.intent, name_of(chain[0])
    is_made = root in intent.before and intent.before[root] is None
    if root in saved or is_made or chain[0]["write_disposition"] == "append":
        log.delete_written(chain)
        if not is_in_use:
            log.delete_orphans(chain)
    if root in saved and root not in intent.replaced:
        log.put_back(chain)


def _intent(pieces: dict[int, str]) -> Intent | None:
    text = "".join(pieces[at] for at in sorted(pieces) if at >= 0)
    return Intent.loads(decompress(b64decode(text)).decode()) if text else None


def _copied(intent: Intent) -> list[str]:
    return [name for name, columns in intent.before.items() if columns]


def _stored(client: SqlJobClientBase, names: Iterable[str]) -> set[str]:
    return {name for name, columns in client.get_storage_tables(names) if columns}


def _present(chain: Chain, stored: set[str]) -> Chain:
    """The tables of a chain that are stored, with all that lie above them."""
    found: dict[str, bool] = {}
    for table in chain:
        found[name_of(table)] = name_of(table) in stored and found.get(
            str(table.get("parent")), True
        )
    return [table for table in chain if found[name_of(table)]]


def _of_schema(client: SqlJobClientBase) -> str:
    return f"{escaped(client, 'schema_name')} = %s"


def _names(client: SqlJobClientBase) -> str:
    return ", ".join(map(client.sql_client.escape_column_name, COLUMNS))


def _table(client: SqlJobClientBase) -> str:
    return client.sql_client.make_qualified_table_name(TABLE)
