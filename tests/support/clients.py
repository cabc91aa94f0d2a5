"""A project on each back end that runs here, whose tables are read with that back end's own client.

with open_store("postgres", tmp_path, tables={"t": {"primary_key": "id"}}) as store:
    store.load(t=[{"id": 1}], other=pyarrow.table({"id": [1]}))
    assert store.read("t") == [{"id": 1}]
"""

import gzip
import json
import pickle
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal

import duckdb
import pyarrow.parquet as pq
import yaml
from support.programs import extra
from support.projects import Folder
from support.servers import new_database, new_mysql

from project.backends.access.extensions import connect_with
from project.sql import identifier, literal

SOURCE = """
    import pickle
    from pathlib import Path

    import dlt

    @dlt.source
    def source():
        batch = pickle.loads(Path(__file__).with_name("batch.pickle").read_bytes())
        return [dlt.resource([rows], name=table) for table, rows in batch.items()]
"""


class Store(Folder):
    """Pipeline `shop` loads the last batch given into `dataset`, on the destination `store`."""

    dataset = "raw"

    def __init__(self, root, kind, stack):
        super().__init__(root, files={"sources/shop.py": SOURCE})
        self.kind, self.place = kind, self.root / "place"
        self.place.mkdir()
        self.destination = self._open(stack)

    def declare(self, tables=None, **source):
        """Write dlt.yml. `source` has more keys of the source, or others in their place."""
        pipeline = {"source": "shop", "destination": "store", "dataset_name": self.dataset}
        manifest = {
            "sources": {"shop": {"type": "shop.source", "tables": tables or {}, **source}},
            "destinations": {"store": self.destination},
            "pipelines": {"shop": pipeline},
        }
        self.write("dlt.yml", yaml.safe_dump(json.loads(json.dumps(manifest))))

    def run(self, *options, **batch):
        """Offer each table a list of dicts or an Arrow table. The run may fail."""
        self.write("sources/batch.pickle", pickle.dumps(batch))
        return self.cli("pipeline", "shop", "run", *options)

    def load(self, *options, **batch):
        result = self.run(*options, **batch)
        assert result.exit_code == 0, result.output
        return result

    def read(self, table, own=False):
        """The rows as dicts, in no order. dlt's columns are left out unless `own` is set."""
        return [
            {name: value for name, value in row.items() if own or not name.startswith("_dlt_")}
            for row in self._read(table)
        ]


class DuckDb(Store):
    def _open(self, stack):
        return {"type": "duckdb", "credentials": str(self.place / "db.duckdb")}

    def connect(self):
        return duckdb.connect(self.place / "db.duckdb", read_only=True)

    def _read(self, table):
        with self.connect() as connection:
            connection.execute("set TimeZone = 'UTC'")
            found = connection.execute(f"from {identifier(self.dataset, table)}")
            return found.to_arrow_table().to_pylist()


class DuckLake(DuckDb):
    def _open(self, stack):
        if self.kind == "ducklake":
            catalog = f"sqlite:///{self.place / 'lake.sqlite'}"
            self._attach = f"{literal('ducklake:' + catalog.replace(':///', ':'))} as lake ("
        else:
            catalog = stack.enter_context(new_database()).url
            path = literal(f"ducklake:postgres:{catalog}")
            self._attach = f"{path} as lake (metadata_schema 'ducklake', "
        storage = str(self.place / "files")
        return {"type": "ducklake", "credentials": {"catalog": catalog, "storage": storage}}

    def connect(self):
        scanner = "sqlite_scanner" if self.kind == "ducklake" else "postgres_scanner"
        attach = f"attach {self._attach}read_only); use lake"
        return connect_with("ducklake", scanner).execute(attach)


class Postgres(Store):
    def _open(self, stack):
        self.database = stack.enter_context(new_database())
        return {"type": "postgres", "credentials": self.database.url}

    def _read(self, table):
        import psycopg2

        with closing(psycopg2.connect(self.database.url, options="-c timezone=UTC")) as connection:
            return _fetch(connection, identifier(self.dataset, table))


class Sqlite(Store):
    def _open(self, stack):
        return {"type": "sqlalchemy", "credentials": f"sqlite:///{self.place / 'db.sqlite'}"}

    def _read(self, table):
        with closing(sqlite3.connect(self.place / f"db__{self.dataset}.sqlite")) as connection:
            return _fetch(connection, identifier(table))


class MySql(Store):
    def _open(self, stack):
        self.database = stack.enter_context(new_mysql(self.kind))
        self.dataset = self.database.name
        return {"type": "sqlalchemy", "credentials": self.database.url}

    def _read(self, table):
        with self.database.connect(database=self.dataset, sql_mode="ANSI_QUOTES") as connection:
            return _fetch(connection, identifier(table))


class Files(Store):
    def _open(self, stack):
        if self.kind != "filesystem":
            extra(self.kind)
        return {"type": self.kind, "bucket_url": str(self.place)}

    def folder(self, table):
        return self.place / self.dataset / table

    def _read(self, table):
        rows = []
        for path in sorted(self.folder(table).iterdir()):
            if path.suffix == ".parquet":
                rows += pq.read_table(path, partitioning=None).to_pylist()
            else:
                lines = gzip.decompress(path.read_bytes()).splitlines()
                rows += [json.loads(line, parse_float=Decimal) for line in lines]
        return rows


class Delta(Files):
    def native(self, table):
        from deltalake import DeltaTable

        return DeltaTable(self.folder(table))

    def _read(self, table):
        return self.native(table).to_pyarrow_table(engine="datafusion").to_pylist()


class Iceberg(Files):
    def native(self, table):
        from pyiceberg.table import StaticTable

        newest = max(self.folder(table).glob("metadata/*.metadata.json"))
        return StaticTable.from_metadata(str(newest))

    def _read(self, table):
        return self.native(table).scan().to_arrow().to_pylist()


def _fetch(connection, table):
    cursor = connection.cursor()
    cursor.execute(f"select * from {table}")
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


STORES = {
    "duckdb": DuckDb,
    "ducklake": DuckLake,
    "ducklake-postgres": DuckLake,
    "postgres": Postgres,
    "delta": Delta,
    "iceberg": Iceberg,
    "filesystem": Files,
    "sqlite": Sqlite,
    "mariadb": MySql,
    "mysql": MySql,
}
# MySQL shares its code with MariaDB, so it joins only the tests in which the two could differ.
KINDS = [kind for kind in STORES if kind != "mysql"]


@contextmanager
def open_store(kind, folder, tables=None, **source):
    with ExitStack() as stack:
        store = STORES[kind](folder, kind, stack)
        store.declare(tables, **source)
        yield store
