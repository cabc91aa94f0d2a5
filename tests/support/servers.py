"""Fixtures on the servers that `.ci/servers start` runs: each test gets a place of its own.

A test skips when its server is not running, and fails instead when CI=true.
"""

import os
import select
import shlex
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.programs import extra, give_up

SCRIPT = Path(__file__).parents[2] / ".ci" / "servers"
EXTRAS = {"mariadb": "mysql", "postgres18": "postgres", "pgbouncer": "postgres"}
SESSIONS = "from pg_stat_activity where datname = current_database()"
# PgBouncer itself sets these few for each client.
LEFTOVERS = """
    select name from pg_settings where source = 'session'
    and name not in ('application_name', 'client_encoding', 'DateStyle')
    union all select relname from pg_class where relnamespace = pg_my_temp_schema()
    union all select locktype from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()
    union all select name from pg_prepared_statements union all select name from pg_cursors
"""


@cache
def _running():
    if sys.platform != "linux":
        return {}
    printed = subprocess.run([sys.executable, SCRIPT, "env"], capture_output=True, check=True)
    return dict(word.split("=", 1) for word in shlex.split(printed.stdout.decode()) if "=" in word)


def setting(server, key):
    """One of the values that `.ci/servers env` prints. A variable of that name overrides it."""
    name = f"TEST_{server.upper()}_{key}"
    if value := os.environ.get(name) or _running().get(name):
        extra(EXTRAS.get(server, server))
        return value
    return give_up(f"needs a server: run `.ci/servers start {server}`")


def unique_name():
    return f"t{uuid.uuid4().hex[:12]}"


@dataclass
class Database:
    url: str

    @property
    def password(self):
        return urlsplit(self.url).password

    def execute(self, sql, *parameters):
        """Run one statement, commit it, and return its rows."""
        import psycopg2

        with closing(psycopg2.connect(self.url)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def leftovers(self):
        """What the next clients of a pooler would find in its sessions."""
        import psycopg2

        [(sessions,)] = self.execute(f"select count(*) {SESSIONS}")
        found = []
        with ExitStack() as clients:
            for _ in range(sessions):  # Each keeps its session until its transaction ends.
                cursor = clients.enter_context(closing(psycopg2.connect(self.url))).cursor()
                cursor.execute(LEFTOVERS)
                found += [name for (name,) in cursor.fetchall()]
        return found


@contextmanager
def new_database(kind="postgres"):
    server, name = Database(setting(kind, "URL")), unique_name()
    server.execute(f"create database {name}")
    try:
        yield Database(f"{server.url.rpartition('/')[0]}/{name}")
    finally:
        slots = "select pg_drop_replication_slot(slot_name) from pg_replication_slots"
        server.execute(f"{slots} where database = %s and not active", name)
        server.execute(f"drop database {name} with (force)")


@dataclass
class MySql:
    """To dlt, a dataset is a database here. Name each one `name`, or with that prefix."""

    name: str
    kind: str

    @property
    def url(self):
        return f"{setting(self.kind, 'URL')}/{self.name}"

    def connect(self, **options):
        url = urlsplit(self.url)  # Skips the test before the driver is missed.
        import pymysql

        account = {"user": url.username, "password": url.password}
        return pymysql.connect(host=url.hostname, port=url.port, **account, **options)

    def execute(self, sql, *parameters):
        """Run one statement, commit it, and return its rows."""
        with self.connect(database=self.name, autocommit=True) as connection:
            cursor = connection.cursor()
            cursor.execute(sql, parameters or None)
            return list(cursor.fetchall())


@contextmanager
def new_mysql(kind):
    database = MySql(unique_name(), kind)
    # PyMySQL reads every certificate authority for each connection, which needs none here.
    os.environ["SSL_CERT_FILE"] = os.devnull
    with database.connect() as connection:
        cursor = connection.cursor()
        cursor.execute(f"create database {database.name}")
        try:
            yield database
        finally:
            cursor.execute(f"show databases like '{database.name}%'")
            for (name,) in cursor.fetchall():
                cursor.execute(f"drop database `{name}`")


@dataclass
class Bucket:
    name: str

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def credentials(self):
        """As dlt spells them."""
        return {
            "aws_access_key_id": setting("s3", "KEY"),
            "aws_secret_access_key": setting("s3", "SECRET"),
            "endpoint_url": setting("s3", "ENDPOINT"),
            "region_name": "us-east-1",
            "s3_url_style": "path",
        }

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(
            key=setting("s3", "KEY"),
            secret=setting("s3", "SECRET"),
            endpoint_url=setting("s3", "ENDPOINT"),
            use_listings_cache=False,
        )

    def put(self, path, content):
        self.fs.pipe(
            f"{self.name}/{path}", content.encode() if isinstance(content, str) else content
        )

    def files(self):
        return sorted(path.removeprefix(f"{self.name}/") for path in self.fs.find(self.name))


@contextmanager
def new_bucket():
    setting("s3", "ENDPOINT")
    bucket = Bucket(unique_name())
    bucket.fs.mkdir(bucket.name)
    try:
        yield bucket
    finally:
        # SeaweedFS deletes a bucket with all that it holds.
        bucket.fs.call_s3("delete_bucket", Bucket=bucket.name)


@dataclass
class SftpFolder:
    """`path` is the served folder: write files into it directly."""

    path: Path
    port: int
    username: str
    key_file: Path
    known_hosts: Path
    host: str = "127.0.0.1"

    @property
    def url(self):
        return f"sftp://{self.host}:{self.port}{self.path}"


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Proxy:
    """Stands before a loopback server, and plays its death once a client sends `fatal` bytes."""

    def __init__(self, url):
        self._target = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._target}", f":{self._listener.getsockname()[1]}")
        self.revive()
        threading.Thread(target=self._accept, daemon=True).start()

    def revive(self):
        self.fatal, self.dead = None, False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.dead = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        address = ("127.0.0.1", self._target)
        with suppress(OSError), client, socket.create_connection(address) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self.dead:
                for source in select.select([client, server], [], [], 0.05)[0]:
                    data = source.recv(65536)
                    if source is client and self.fatal and self.fatal in data:
                        self.dead = True
                    if self.dead or not data:
                        return
                    (server if source is client else client).sendall(data)


@pytest.fixture
def postgres():
    """An empty PostgreSQL database."""
    with new_database() as database:
        yield database


@pytest.fixture
def postgres18():
    """An empty database on PostgreSQL 18."""
    with new_database("postgres18") as database:
        yield database


@pytest.fixture
def pgbouncer():
    """An empty database on PostgreSQL 18, reached through a pooler in transaction mode."""
    with new_database("pgbouncer") as database:
        yield database


@pytest.fixture
def mariadb():
    """An empty MariaDB database."""
    with new_mysql("mariadb") as database:
        yield database


@pytest.fixture
def mysql():
    """An empty database on MySQL 9."""
    with new_mysql("mysql") as database:
        yield database


@pytest.fixture
def bucket(monkeypatch):
    """An empty S3 bucket."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with new_bucket() as made:
        yield made


@pytest.fixture
def sftp(tmp_path):
    """An empty folder that OpenSSH serves, to a client with the key."""
    keys, served = Path(setting("sftp", "KEYS")), tmp_path / "served"
    served.mkdir()
    port, user = int(setting("sftp", "PORT")), setting("sftp", "USER")
    return SftpFolder(served, port, user, keys / "client_key", keys / "known_hosts")
