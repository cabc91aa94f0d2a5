"""Intents in a SQL destination: rows of the dataset's table `_dlt_loading`."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import cast
from zlib import compress, decompress

import dlt
from dlt.common.destination.client import WithStagingDataset
from dlt.common.exceptions import TerminalException
from dlt.common.schema.typing import TSchemaTables, TTableSchema, TTableSchemaColumns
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
# Rows with no content: an undo has begun; the pipeline has ended a load with a note; the copies
# are not made yet, so nothing has changed.
VOID, HAS_NOTED, UNREADY = -1, -2, -3
TYPE_HINTS = ("data_type", "precision", "scale", "timezone", "unique", "x-row-version")

Tables = dict[str, TTableSchemaColumns]


class Undone(RunError, TerminalException):
    """Not to be tried again: the other run reads the same rows."""

    def __init__(self, pipeline: str) -> None:
        super().__init__(
            f"another run of pipeline '{pipeline}' has undone this load while it ran",
            "Run a pipeline on one machine at a time.",
        )


class SqlJournal(Journal):
    def __init__(
        self, pipeline: str, client: Callable[[dlt.Schema], SqlJobClientBase], schema: dlt.Schema
    ) -> None:
        super().__init__(pipeline)
        self._client_for, self.schema = client, schema

    def read(self) -> Intent | None:
        with self._client() as client:
            pieces = self._own(client)
            if (intent := _intent(pieces)) or HAS_NOTED in pieces:
                return intent
            return older.traced_intent(client, self.pipeline)

    def has_ended(self, load_id: str) -> bool:
        """An undo that has begun outweighs an end that came after it."""
        with self._client() as client:
            pieces = self._own(client)
            return _is_recorded(client, load_id) and not (
                VOID in pieces and _is_of(pieces, load_id)
            )

    def has_broken_refresh(self, schema: dlt.Schema) -> bool:
        with self._client_for(schema) as client:
            return HAS_NOTED not in self._own(client) and older.has_broken_refresh(client)

    def announce(self, intent: Intent, losing_rows: Iterable[str]) -> None:
        """Makes a copy for each table that may lose rows, and fills those that lose them all."""
        versions = self.schema.version_table_name
        # dlt starts a refresh by deleting the schema's versions.
        copied = [*([versions] if intent.dropped else []), *losing_rows, *intent.replaced]
        with self._client() as client:
            client.initialize_storage()
            stored = dict(client.get_storage_tables({TABLE, *copied, *intent.tables}))
            intent.before = {name: None for name in intent.tables if not stored[name]}
            last = client.get_stored_schema(intent.schema) if copied else None
            known: TSchemaTables = json.loads(last.schema)["tables"] if last else {}
            copies = {}
            for name in filter(stored.get, dict.fromkeys(copied)):
                columns = self._columns(name, stored[name], known)
                copies[copy_name(intent.load_id, name)], intent.before[name] = columns, [*columns]
            _create(client, {} if stored[TABLE] else {TABLE: self._columns(TABLE, COLUMNS, {})})
            # The note comes first, so that no copy is left of which nothing tells.
            text = b64encode(compress(intent.dumps().encode())).decode()
            pieces = {at: text[at : at + PIECE] for at in range(0, len(text), PIECE)}
            self._insert(client, pieces | ({UNREADY: ""} if copies else {}))
            if not copies:
                return
            _create(client, copies)
            log = UndoLog(client, intent)
            log.save_table(versions, _of_schema(client), [intent.schema])
            for name in intent.replaced:
                log.save_table(name)
            self._delete(client, f"= {UNREADY}")
            if not _is_open(self._own(client), intent.load_id):
                _drop_copies(client, intent)
                raise Undone(self.pipeline)

    def is_open(self, load_id: str) -> bool:
        """Nothing keeps another machine from taking a load for abandoned while it runs."""
        with self._client() as client:
            return _is_open(self._own(client), load_id)

    def confirm(self, intent: Intent) -> None:
        if not self.is_open(intent.load_id):
            raise Undone(self.pipeline)

    def end(self, intent: Intent, record: Callable[[], None]) -> None:
        """`record` adds the load to `_dlt_loads`."""
        self.confirm(intent)
        record()
        self.confirm(intent)
        self.finish(intent)

    def finish(self, intent: Intent) -> None:
        with self._client() as client:
            if HAS_NOTED not in self._own(client):
                self._insert(client, {HAS_NOTED: ""})
            self._forget(client, intent)

    def undo(self, intent: Intent) -> None:
        """A load that still runs adds its end and then looks for VOID. This does the reverse, so
        at least one of the two sees the other."""
        with self._client() as client:
            pieces = self._own(client)
            is_noted = _is_of(pieces, intent.load_id)
            is_void = is_noted and VOID in pieces
            if is_noted and not is_void:
                self._insert(client, {VOID: ""})
            has_ended = not is_void and _is_recorded(client, intent.load_id)
            if is_noted and not has_ended:
                if UNREADY not in self._own(client):
                    self._restore(client, intent)
                self._forget(client, intent)
        if is_noted and has_ended:
            self.finish(intent)
        elif not is_noted and not has_ended:
            self.take_back(intent, with_orphans=True)

    def take_back(self, intent: Intent, with_orphans: bool) -> None:
        """Delete the appended rows of a load that has no note. If it never had one, its nested
        rows may have arrived before their parents, and they do not name their load."""
        with self._client() as client:
            log, stored = UndoLog(client, intent), _stored(client, intent.tables)
            for whole in intent.chains:
                if whole[0]["write_disposition"] == "append" and (chain := _present(whole, stored)):
                    log.delete_written(chain)
                    if with_orphans:
                        log.delete_orphans(chain)

    def _restore(self, client: SqlJobClientBase, intent: Intent) -> None:
        log, sql = UndoLog(client, intent), client.sql_client
        copies = {copy_name(intent.load_id, name): name for name in _copied(intent)}
        saved = {copies[name]: columns for name, columns in _stored(client, copies).items()}
        if self.schema.version_table_name in saved:
            self._undo_drops(client, log, saved)
        stored = _stored(client, {*intent.tables, *intent.replaced})
        with sql.begin_transaction():
            for name in filter((saved.keys() & stored).__contains__, intent.replaced):
                log.refill(name)
        for whole in intent.chains:
            if chain := _present(whole, stored):
                with sql.begin_transaction():
                    _undo_rows(log, chain, name_of(chain[0]) in saved)
        if _is_recorded(client, intent.load_id):
            loads = sql.make_qualified_table_name(self.schema.loads_table_name)
            where = f"{escaped(client, 'load_id')} = %s"
            sql.execute_sql(f"DELETE FROM {loads} WHERE {where}", intent.load_id)
        notes = (pieces for name, pieces in self._pieces(client).items() if name != self.pipeline)
        in_use = {name for other in filter(None, map(_intent, notes)) for name in other.tables}
        self._drop_unrecorded(client, intent, stored.keys() - in_use)

    def _undo_drops(self, client: SqlJobClientBase, log: UndoLog, saved: Tables) -> None:
        """Brings back the schema's versions, and the dropped tables as those describe them, with
        the columns that others had added."""
        intent = log.intent
        log.refill(self.schema.version_table_name, _of_schema(client), [intent.schema])
        if not (last := client.get_stored_schema(intent.schema)):
            return
        earlier = dlt.Schema.from_dict(json.loads(last.schema))
        tables = []
        for name in filter(saved.get, intent.dropped):
            table = earlier.tables.get(name) or new_table(name)
            found = self._columns(name, saved[name], earlier.tables)
            known = earlier.get_table_columns(name) if name in earlier.tables else {}
            tables.append({**table, "columns": {n: known.get(n, c) for n, c in found.items()}})
        with self._client_for(earlier) as remade:
            with cast(WithStagingDataset, remade).with_staging_dataset():
                if remade.is_storage_initialized():
                    with suppress(DatabaseUndefinedRelation):
                        remade.drop_tables(*intent.dropped)
            remade.drop_tables(*intent.dropped, delete_schema=False)
            create_tables(remade, cast(list[TTableSchema], tables))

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
        _drop_copies(client, intent)
        self._delete(client, f"<> {HAS_NOTED}")

    def _delete(self, client: SqlJobClientBase, which_pieces: str) -> None:
        pipeline, piece, _ = map(client.sql_client.escape_column_name, COLUMNS)
        client.sql_client.execute_sql(
            f"DELETE FROM {_table(client)} WHERE {pipeline} = %s AND {piece} {which_pieces}",
            self.pipeline,
        )

    def _columns(
        self, table: str, stored: TTableSchemaColumns, known: TSchemaTables
    ) -> TTableSchemaColumns:
        """For a copy, which has no constraints. dlt's hints are more exact than what it reads back
        from a database, and Snowflake gives names in upper case."""
        earlier, coming = (t.get(table, {}).get("columns", {}) for t in (known, self.schema.tables))
        spelled = {name.lower(): name for name in (*coming, *earlier)}
        columns = {}
        for found, reflected in stored.items():
            name = spelled.get(found.lower(), found)
            hints = earlier[name] if "data_type" in earlier.get(name, {}) else reflected
            columns[name] = {
                **{hint: value for hint, value in hints.items() if hint in TYPE_HINTS},
                "name": name,
                "nullable": True,
                # On MySQL, a key has a collation of its own.
                "merge_key": bool(hints.get("primary_key") or hints.get("merge_key")),
            }
        return cast(TTableSchemaColumns, columns)

    def _own(self, client: SqlJobClientBase) -> dict[int, str]:
        return self._pieces(client).get(self.pipeline, {})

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


def _undo_rows(log: UndoLog, chain: Chain, is_saved: bool) -> None:
    intent, root = log.intent, name_of(chain[0])
    is_made = root in intent.before and intent.before[root] is None
    if is_saved or is_made or chain[0]["write_disposition"] == "append":
        log.delete_written(chain)
    if is_saved and root not in intent.replaced:
        log.put_back(chain)


def _is_recorded(client: SqlJobClientBase, load_id: str) -> bool:
    with suppress(DatabaseUndefinedRelation):
        return has_ended(client, load_id)
    return False


def _is_of(pieces: dict[int, str], load_id: str) -> bool:
    return bool((intent := _intent(pieces)) and intent.load_id == load_id)


def _is_open(pieces: dict[int, str], load_id: str) -> bool:
    return _is_of(pieces, load_id) and VOID not in pieces


def _create(client: SqlJobClientBase, tables: Tables) -> None:
    create_tables(client, [new_table(name, columns=[*c.values()]) for name, c in tables.items()])


def _drop_copies(client: SqlJobClientBase, intent: Intent) -> None:
    """In their order, so that an undo which is repeated takes none without those below it."""
    if copies := [copy_name(intent.load_id, name) for name in _copied(intent)]:
        client.drop_tables(*copies, delete_schema=False)


def _intent(pieces: dict[int, str]) -> Intent | None:
    text = "".join(pieces[at] for at in sorted(pieces) if at >= 0)
    return Intent.loads(decompress(b64decode(text)).decode()) if text else None


def _copied(intent: Intent) -> list[str]:
    return [name for name, columns in intent.before.items() if columns]


def _stored(client: SqlJobClientBase, names: Iterable[str]) -> Tables:
    return {name: columns for name, columns in client.get_storage_tables(names) if columns}


def _present(chain: Chain, stored: Tables) -> Chain:
    """The tables of a chain that are stored, with all that lie above them, and only with the
    columns that they have: a load may have died before it added the others."""
    found: dict[str, object] = {}
    for table in chain:
        if name_of(table) in stored and (table is chain[0] or table.get("parent") in found):
            names = {name.lower() for name in stored[name_of(table)]}
            columns = {n: c for n, c in table["columns"].items() if n.lower() in names}
            found[name_of(table)] = {**table, "columns": columns}
    return cast(Chain, [*found.values()])


def _of_schema(client: SqlJobClientBase) -> str:
    return f"{escaped(client, 'schema_name')} = %s"


def _names(client: SqlJobClientBase) -> str:
    return ", ".join(map(client.sql_client.escape_column_name, COLUMNS))


def _table(client: SqlJobClientBase) -> str:
    return client.sql_client.make_qualified_table_name(TABLE)
