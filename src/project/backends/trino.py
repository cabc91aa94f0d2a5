"""Iceberg tables that dlt loads, and that dbt and queries work on through a Trino cluster."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import cache, partial
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from project.backends.connection import Connection
from project.backends.dbt_target import DbtTarget
from project.backends.draft import Draft, Relation
from project.backends.iceberg import Iceberg
from project.backends.readers.base import BATCH_ROWS, Reader
from project.backends.readers.cursor import CursorReader, Result
from project.backends.removal import Removal
from project.backends.tables.client import TablesClient
from project.backends.tables.removal import CatalogRemover
from project.backends.tables.table import StoredTable
from project.errors import ProjectError, RunError, UsageError, suggest

if TYPE_CHECKING:
    from trino import dbapi

LOADS_COPY = "_dlt_loads_copy"
SERVER_KEYS = ("host", "port", "catalog", "user", "password", "jwt_token", "http_scheme", "cert")


class TrinoRemover(CatalogRemover):
    """dlt's tables are dropped as Iceberg's are, and the models by Trino, which made them."""

    backend: "Trino"

    def names(self, reader: Reader) -> list[str]:
        """Trino names a table's folder for the table and a UUID."""
        folders = re.compile(rf".*-[0-9a-f]{{32}}|{LOADS_COPY}")
        return [*filterfalse(folders.fullmatch, super().names(reader)), *self.views(reader)]

    def views(self, reader: Reader) -> Collection[str]:
        if not self.backend.has_views:
            return ()
        with self.backend.reader(self.schema) as trino:
            return trino.views()

    def apply(self, removal: Removal) -> None:
        if "_dlt_loads" in removal.tables or any(r.table == "_dlt_loads" for r in removal.rows):
            _loads_copy(self.client).drop()  # The next build makes it again.
        super().apply(removal)

    def _drop_table(self, name: str, removal: Removal) -> None:
        if Relation(self.schema, name).key not in {model.key for model in removal.models}:
            super()._drop_table(name, removal)
            return
        with self.backend.reader(self.schema) as trino:
            assert isinstance(trino, TrinoReader)
            kind = "view" if name in removal.views else "table"
            trino.execute(f"drop {kind} {trino.qualified(name)}")


def _loads_copy(client: TablesClient) -> StoredTable:
    copy = client.table(LOADS_COPY)
    copy.name = "_dlt_loads"  # In the catalog; its folder keeps the other name.
    return copy


class Trino(Iceberg):
    remover_class = TrinoRemover
    extra = ("trino", "trino")
    own_keys = (*Iceberg.own_keys, "server")

    def mistakes(self) -> Iterator[ProjectError]:
        yield from super().mistakes()
        server = self.dlt_settings.get("server", {})
        if not isinstance(server, dict):
            yield self.error("server", "needs a mapping here", suggest("", SERVER_KEYS))
            return
        for key in server.keys() - SERVER_KEYS:
            yield self.error("server", f"has the unknown key '{key}'", suggest(key, SERVER_KEYS))

    def catalog(self) -> dict[str, str]:
        """Trino finds tables only through a catalog."""
        if catalog := super().catalog():
            return catalog
        raise self.declared.missing("credentials")

    @property
    def server(self) -> dict[str, Any]:
        given = self.dlt_settings.get("server", {})
        if "host" not in given:
            raise self.declared.missing("server", "host")
        scheme = given.get(
            "http_scheme", "https" if {"password", "jwt_token"} & given.keys() else "http"
        )
        port = int(given.get("port", 443 if scheme == "https" else 8080))
        return {"user": "dlt", "catalog": self.name, **given, "http_scheme": scheme, "port": port}

    def draft(self, name: str) -> Draft:
        """Trino writes the tables itself."""
        return Draft(self, name)

    @property
    def has_views(self) -> bool:
        """Trino stores none in a SQL catalog."""
        return self.catalog().get("uri", "").startswith("http")

    def connection(self, dataset: str) -> Connection:
        public = {
            key: self.server[key] for key in ("host", "port", "http_scheme", "catalog", "user")
        }
        return Connection({**public, "schema": self.schema_name(dataset)})

    def dbt_target(self, schema: str) -> DbtTarget:
        target, server = DbtTarget(), self.server
        target.output = {
            **server,
            "type": "trino",
            "schema": schema,
            "threads": 4,
            "timezone": "UTC",
        }
        target.output["database"] = target.output.pop("catalog")
        for key, method in (("password", "ldap"), ("jwt_token", "jwt")):
            if key in server:
                target.output |= {"method": method, key: target.secret(server[key])}
        return target

    def dbt_session(self, schema: str, inputs: list[str]) -> AbstractContextManager[None]:
        with self.reader(schema) as reader:
            reader.tables()  # An error here is one line; dbt's would be a page.
        # Models go beside the loaded tables, where `dataset drop` finds them.
        client = self.client(schema)
        client.initialize_storage()
        place = {"location": client.make_remote_url(client.dataset_path).rstrip("/")}
        client.catalog.create_namespace_if_not_exists(schema, place)
        for dataset in inputs:
            self._show_loads(dataset)
        return nullcontext()

    def _show_loads(self, dataset: str) -> None:
        """Incremental models ask `_dlt_loads`, which dlt keeps as JSON that Trino cannot see."""
        with super().reader(dataset) as reader:
            if "_dlt_loads" in reader.tables():
                copy = _loads_copy(self.client(reader.schema))
                copy.commit(reader.query("from _dlt_loads"), replace=True)

    @contextmanager
    def reader(self, dataset: str) -> Iterator[Reader]:
        self.require_extra()
        from trino import auth, dbapi

        server, schema = self.server, self.schema_name(dataset)
        if "password" in server:
            server["auth"] = auth.BasicAuthentication(server["user"], server.pop("password"))
        if "jwt_token" in server:
            server["auth"] = auth.JWTAuthentication(server.pop("jwt_token"))
        server["verify"] = server.pop("cert", True)
        connection = dbapi.connect(**server, schema=schema, timezone="UTC")
        of_files = partial(super().reader, dataset)
        with closing(connection), ExitStack() as stack:
            records = cache(lambda: stack.enter_context(of_files()))
            yield TrinoReader(connection, schema, self.what, records)


class TrinoReader(CursorReader):
    def __init__(
        self, connection: "dbapi.Connection", schema: str, what: str, records: Callable[[], Reader]
    ) -> None:
        super().__init__(schema, "trino")
        self.connection, self.what, self._records = connection, what, records

    def records(self) -> Reader:
        """dlt keeps them as JSON files, which are in no catalog."""
        return self._records()

    def tables(self) -> list[str]:
        """A REST catalog lists `_rejected` as `dlt_rejected`."""
        return sorted("_rejected" if name == "dlt_rejected" else name for name in super().tables())

    def qualified(self, table: str) -> str:
        is_renamed = table == "_rejected" and "dlt_rejected" in super().tables()
        return super().qualified("dlt_rejected" if is_renamed else table)

    def execute(self, sql: str) -> Result:
        from trino import exceptions

        cursor = self.connection.cursor()
        try:
            rows = cursor.execute(sql).fetchmany(BATCH_ROWS)
        except exceptions.TrinoQueryError as error:
            kind = UsageError if isinstance(error, exceptions.TrinoUserError) else RunError
            raise kind(f"Trino: {error.message}") from None
        except (exceptions.Error, exceptions.HttpError) as error:
            place = f"{self.connection.host}:{self.connection.port}"
            cause = str(error).rpartition("] ")[2].strip("'\")")
            raise RunError(
                f"the Trino of {self.what} cannot be reached at {place}: {cause}"
            ) from None
        columns = [(column.name, column.type_code) for column in cursor.description or ()]
        return Result(columns, rows, cursor.fetchmany)

    def stamp(self, table: str) -> str | None:
        """The current snapshot spares a scan. A view has none."""
        history = self.qualified(f"{table}$history")
        with suppress(UsageError):
            sql = f"select max_by(snapshot_id, made_current_at) from {history}"
            return str(self.query(sql).read_all()[0][0])
        return None

    def row_hash(self, columns: pa.Schema) -> str:
        parts = ", ".join(
            f"to_hex({self.quote(column.name)})"
            if "binary" in str(column.type)
            else f"format('%s', {self.quote(column.name)})"
            for column in columns
        )
        return f"from_big_endian_64(xxhash64(to_utf8(json_format(cast(array[{parts}] as json)))))"


BACKEND = Trino
