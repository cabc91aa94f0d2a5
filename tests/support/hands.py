"""Reads and changes the dataset `raw` as another program would."""

import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

LISTING = "select table_name from information_schema.tables where table_schema = 'raw'"


def hand_for(folder, destination=None):
    destination = destination or folder.destination
    return Files(destination) if "bucket_url" in destination else Sql(folder, destination)


class Sql:
    def __init__(self, folder, destination):
        self.folder, self.kind = folder, destination["type"]
        self.address = destination.get("credentials")

    @contextmanager
    def cursor(self):
        if self.kind == "ducklake":
            lake = self.folder.api().dataset("raw").lake
            with lake.project.active(), lake.backend.connect() as connection:
                yield connection
        elif self.kind == "duckdb":
            with duckdb.connect(self.address) as connection:
                yield connection
        elif self.kind == "postgres":
            import psycopg2

            with closing(psycopg2.connect(self.address)) as connection, connection:
                yield connection.cursor()
        else:
            main = Path(self.address.removeprefix("sqlite:///"))
            with closing(sqlite3.connect(":memory:")) as connection, connection:
                file = str(main.with_stem(f"{main.stem}__raw"))
                yield connection.execute("attach ? as raw", [file])

    def sql(self, statement):
        with self.cursor() as cursor:
            cursor.execute(statement)

    def read(self, names):
        """The rows of those of the tables that are there."""
        found, is_sqlite = {}, self.kind == "sqlalchemy"
        with self.cursor() as cursor:
            cursor.execute("select name from raw.sqlite_master" if is_sqlite else LISTING)
            for name in {name for (name,) in cursor.fetchall()}.intersection(names):
                cursor.execute(f"select * from raw.{name}")
                columns = [column[0] for column in cursor.description]
                found[name] = [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]
        return found

    def drop(self, table):
        self.sql(f"drop table raw.{table}")

    def empty(self, table):
        self.sql(f"delete from raw.{table}")

    def make(self, table):
        self.sql(f"create table raw.{table} as select 1 as score")


class Files:
    """Delta tables, or plain Parquet files."""

    def __init__(self, destination):
        self.root = Path(destination["bucket_url"], "raw")
        self.is_delta = destination["type"] == "delta"

    def _delta(self, table):
        from deltalake import DeltaTable

        return DeltaTable(self.root / table)

    def read(self, names):
        there = [name for name in names if (self.root / name / "_delta_log").exists()]
        return {name: pa.table(self._delta(name).scan()).to_pylist() for name in there}

    def drop(self, table):
        shutil.rmtree(self.root / table)

    def empty(self, table):
        if self.is_delta:
            self._delta(table).delete()
        else:
            self.drop(table)

    def make(self, table):
        from deltalake import write_deltalake

        write_deltalake(self.root / table, pa.table({"score": [1]}))
