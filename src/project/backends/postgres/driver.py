"""Has dbt's psycopg2 run each statement in the draft. dbt's process loads this file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import psycopg2
import psycopg2.extensions as driver

from project.backends.postgres import statements
from project.backends.postgres.session import Session, is_idle
from project.backends.postgres.shadow import Shadow
from project.errors import RunError

# How dbt stops its other connections, which hold the swap.
CANCEL = re.compile(r"select pg_terminate_backend\(\d+\)")


class DraftConnection(driver.connection):
    def __init__(self, dsn: str, home: str) -> None:
        super().__init__(dsn)
        self.session = Session(Shadow(self.cursor(), home), keeps=True)
        self.cursor_factory = DraftCursor


class DraftCursor(driver.cursor):
    def execute(self, query: str, vars: object = None) -> None:
        connection, session = self.connection, self.connection.session
        if CANCEL.fullmatch(query):
            super().execute(query)
            return
        # A seed's rows stay parameters where they can, since cutting them into tokens is slow.
        if vars is not None and len(statements.split(query)) > 1:
            encoding = driver.encodings[connection.encoding]
            query, vars = self.mogrify(query, vars).decode(encoding), None
        execute = partial(super().execute, vars=vars)
        # psycopg2 does not notice a `commit` in SQL. After one, each text commits by itself.
        is_own = False
        try:
            for sql in statements.split(query):
                if is_idle(self):
                    is_own = connection.autocommit or connection.status == driver.STATUS_BEGIN
                    session.begin("begin;" if is_own else "")
                if vars is None:
                    session.look_ahead(sql)
                session.run(sql, self, execute)
                is_own = is_own and self.statusmessage not in ("BEGIN", "START TRANSACTION")
        except Exception as error:
            if is_own and not connection.closed:
                session.cursor.execute("rollback")
            if isinstance(error, RunError):  # dbt shows a database's error with its node.
                raise psycopg2.DatabaseError(str(error)) from None
            raise
        if is_own and not is_idle(self):
            session.cursor.execute("commit")


@contextmanager
def around_dbt(home: str) -> Iterator[None]:
    factory = partial(DraftConnection, home=home)
    with patch.object(psycopg2, "connect", partial(psycopg2.connect, connection_factory=factory)):
        yield
