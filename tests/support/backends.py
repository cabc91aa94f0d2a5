"""Each back end as the `destinations` entry of a dlt.yml, on a place that no other test uses."""

import json
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import yaml
from support.programs import MODULES, extra
from support.projects import Folder
from support.servers import Database, new_bucket, new_database, setting, unique_name

LOCAL = ["filesystem", "delta", "iceberg"]
SERVED = ["ducklake", "postgres", "delta-s3", "iceberg-s3", "iceberg-rest", "trino"]

SOURCE = """
    import json
    from pathlib import Path

    import dlt

    @dlt.source
    def source():
        batch = json.loads(Path(__file__).with_name("batch.json").read_text(encoding="utf-8"))
        return [dlt.resource([rows], name=table) for table, rows in batch.items()]
"""


@contextmanager
def destination(kind, folder):
    if (needed := kind.partition("-")[0]) in MODULES:
        extra(needed)
    with ExitStack() as stack:
        if kind in [*LOCAL, "duckdb"]:
            key, name = ("credentials", "db.duckdb") if kind == "duckdb" else ("bucket_url", "lake")
            yield {"type": kind, key: str(folder / "l'été 2024" / name)}
            return
        if kind == "sqlite":
            (folder / "l'été 2024").mkdir(parents=True, exist_ok=True)
            yield {"type": "sqlalchemy", "credentials": f"sqlite:///{folder}/l'été 2024/lite.db"}
            return
        if kind == "postgres":
            yield {"type": kind, "credentials": stack.enter_context(new_database()).url}
            return
        bucket = stack.enter_context(new_bucket())
        files = {"bucket_url": f"{bucket.url}/lake", "credentials": bucket.credentials}
        if kind == "delta-s3":
            yield {"type": "delta", **files}
        elif kind == "iceberg-rest":
            catalog = {"uri": setting("s3", "ICEBERG_REST"), "prefix": _table_bucket(bucket)}
            yield {
                "type": "iceberg",
                "catalog_type": "rest",
                "credentials": catalog,
                "filesystem": files,
            }
        elif kind == "trino":
            server = {"host": "127.0.0.1", "port": urlsplit(setting("trino", "URL")).port}
            catalog = stack.enter_context(_trino_catalog())
            yield {"type": kind, "credentials": catalog, "filesystem": files, "server": server}
        elif kind == "ducklake":
            catalog = stack.enter_context(new_database()).url
            yield {"type": kind, "credentials": {"catalog": catalog, "storage": files}}
        else:
            catalog = stack.enter_context(new_database()).url
            yield {
                "type": "iceberg",
                "catalog_type": "sql",
                "credentials": catalog,
                "filesystem": files,
            }


def _table_bucket(bucket):
    """SeaweedFS keeps a REST catalog for each of its table buckets."""
    from botocore.session import Session

    access = {key: value for key, value in bucket.credentials.items() if key != "s3_url_style"}
    name = unique_name()
    Session().create_client("s3tables", **access).create_table_bucket(name=name)
    return name


@contextmanager
def _trino_catalog():
    """The cluster has one catalog, so tests take turns in it and leave it empty."""
    import psycopg2

    catalog = Database(setting("trino", "CATALOG"))
    turn = psycopg2.connect(catalog.url)
    turn.cursor().execute("select pg_advisory_lock(1)")
    try:
        with suppress(psycopg2.errors.UndefinedTable):
            catalog.execute("truncate iceberg_tables, iceberg_namespace_properties")
        yield catalog.url
    finally:
        turn.close()


class Shop(Folder):
    """A project whose pipeline `shop` loads the last batch given into the dataset `raw`."""

    def __init__(self, root, destination, tables=None, files=None, **sections):
        manifest = {
            "sources": {"shop": {"type": "shop.source", "tables": tables or {}}},
            "destinations": {"lake": destination},
            "pipelines": {"shop": {"source": "shop", "destination": "lake", "dataset_name": "raw"}},
            **sections,
        }
        text = yaml.safe_dump(json.loads(json.dumps(manifest)))
        super().__init__(root, text, {"sources/shop.py": SOURCE, **(files or {})})

    def give(self, **batch):
        self.write("sources/batch.json", json.dumps(batch))
        return self

    def load(self, *options, **batch):
        return self.give(**batch).ok("pipeline", "shop", "run", *options)

    def select(self, *queries, dataset="raw"):
        """The sorted rows of a query, or a list of those for several."""
        with self.api().dataset(dataset).reader() as reader:
            tables = [reader.query(sql).read_all() for sql in queries]
        found = [sorted((tuple(row.values()) for row in t.to_pylist()), key=repr) for t in tables]
        return found if queries[1:] else found[0]
