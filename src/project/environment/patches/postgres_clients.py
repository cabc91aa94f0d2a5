"""dlt's PostgreSQL client, made to connect through a pooler."""

from functools import partial
from typing import Any, cast

from project.environment.patches.destinations import Factory, variant


def poolable(factory: Factory) -> Factory:
    """PgBouncer refuses the `search_path` that dlt connects with. A load names tables in full.

    Test: `tests/backends/test_pooler.py`.
    """
    return variant(factory, client=_poolable_client)


def _poolable_client(dlts_own: Any) -> type:
    class Client(dlts_own):
        def __init__(self, *arguments: object, **options: object) -> None:
            super().__init__(*arguments, **options)
            sql = cast(Any, self).sql_client
            vars(sql)["open_connection"] = partial(_open, sql)

    return Client


def _open(sql: Any) -> object:
    try:
        return type(sql).open_connection(sql)
    except sql.dbapi.OperationalError as error:
        if "unsupported startup parameter" not in str(error):
            raise
    sql._conn = sql.dbapi.connect(sql.credentials.to_native_representation())
    sql._conn.autocommit = True
    return sql._conn
