"""A project whose source is a real database."""

import sqlite3
from contextlib import closing

import duckdb
import pytest
from support.programs import give_up

POSTGRES, MYSQL = ["postgres", "postgres18", "pgbouncer"], ["mariadb", "mysql"]
KINDS = ["sqlite", "duckdb", *POSTGRES, *MYSQL]


class Shop:
    """The pipeline `load` reads the source `it` into the dataset `raw`."""

    def __init__(self, kind, request):
        self.kind, self.project = kind, request.getfixturevalue("make_project")()
        self.server = request.getfixturevalue(kind) if kind in POSTGRES + MYSQL else None
        self.url = self.server.url if self.server else f"{kind}:///shop é.db"
        self.path, self.destination = self.project.root / "shop é.db", "duckdb"

    def connect(self):
        """A connection that commits each statement, unless it is told to `begin`."""
        if self.kind in POSTGRES:
            import psycopg2

            connection = psycopg2.connect(self.url)
            connection.autocommit = True
        elif self.kind in MYSQL:
            connection = self.server.connect(database=self.server.name, autocommit=True)
        elif self.kind == "duckdb":
            connection = duckdb.connect(self.path)
        else:
            connection = sqlite3.connect(self.path, isolation_level=None, timeout=60)
        return closing(connection)

    def execute(self, script):
        """Returns the rows of the last statement."""
        with self.connect() as connection:
            cursor = connection.cursor()
            whole = self.kind in [*POSTGRES, "duckdb"]
            for statement in [script] if whole else filter(str.strip, script.split(";")):
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def declare(self, settings="", type="sql_database", more=""):
        source = f"{{type: {type}, credentials: '{self.url}', {settings}}}"
        load = f"{{source: it, destination: {self.destination}, dataset_name: raw}}"
        manifest = f"sources:\n  it: {source}\npipelines: {{load: {load}}}\n{more}"
        self.project.write("dlt.yml", manifest.encode())
        return self.project

    def load(self, **options):
        return self.project.api().run_pipeline("load", **options)

    def rows(self, sql):
        return self.project.rows("raw", sql)

    def run(self, sql="select id, status from orders order by id"):
        """The rows after a run, and how many the query fetched."""
        outcome = self.load()
        return self.rows(sql), sum(t.read for t in outcome.tables.values())

    def stops(self, *options):
        result = self.project.cli("pipeline", "load", "run", *options)
        assert result.exit_code and "Traceback" not in result.output, result.output
        return result.output

    def differences(self):
        verdicts = self.project.api().loads("load").verify()
        return {verdict.table: verdict.keys for verdict in verdicts if verdict.differs}


def needs_the_log(server):
    if server.execute("show wal_level") != [("logical",)]:
        give_up("needs wal_level=logical: run `.ci/servers stop postgres`, and start it again")


def only(*kinds):
    return pytest.mark.parametrize("shop", kinds, indirect=True)
