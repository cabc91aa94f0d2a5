"""Has dlt's DuckLake client work on connections that we open.

Tests: `test_duckdb_settings_of_the_destination_reach_every_connection`,
`test_a_copy_and_a_move_use_only_their_own_data`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from dlt.common.destination import AnyDestination
from dlt.destinations.impl.duckdb.configuration import DuckDbBaseCredentials, DuckDbConnectionPool
from dlt.destinations.impl.duckdb.sql_client import DuckDbSqlClient
from duckdb import DuckDBPyConnection


class Lent(NamedTuple):
    connection: DuckDBPyConnection
    # Whether its database has had the destination's settings and statements from dlt.
    is_configured: bool = False


class _Pool(DuckDbConnectionPool):
    def __init__(self, credentials: DuckDbBaseCredentials, lend: Callable[[], Lent]) -> None:
        super().__init__(credentials, always_open_connection=True)
        self.lend = lend

    def borrow_conn(self, *args: Any, **kwargs: Any) -> DuckDBPyConnection:
        with self._conn_lock:
            # dlt applies the settings to a connection that nobody has borrowed yet.
            self._conn, self._conn_borrows = self.lend()
            try:
                return super().borrow_conn(*args, **kwargs)
            finally:
                self._conn = None  # type: ignore[assignment]

    def return_conn(self, borrowed_conn: DuckDBPyConnection) -> int:
        borrowed_conn.close()
        return 0


def connect_through(
    destination: AnyDestination,
    lend: Callable[[], Lent],
    attach_statement: Callable[[], str],
    settings: Callable[[], dict[str, str]],
    detaches: Callable[[], bool],
) -> None:
    """The user's own `global_config` outranks `settings`."""
    make_client = destination.client

    def client(*args: Any, **kwargs: Any) -> Any:
        made: Any = make_client(*args, **kwargs)
        sql, credentials = made.sql_client, made.sql_client.credentials
        # dlt's own statement breaks on a path with an apostrophe, and waits only a second.
        sql.build_attach_statement = lambda **_: attach_statement()
        if not detaches():
            sql.close_connection = partial(DuckDbSqlClient.close_connection, sql)
        if not isinstance(credentials.conn_pool, _Pool):
            credentials.conn_pool = _Pool(credentials, lend)
            credentials.global_config = settings() | (credentials.global_config or {})
        return made

    vars(destination)["client"] = client
