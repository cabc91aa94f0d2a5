"""Data that a newer DuckDB wrote is left as it is, and the error says why."""

import sqlite3
import struct
from contextlib import closing

import pytest
from support.backends import Shop

pytestmark = pytest.mark.slow


def newer_lake(file):
    with closing(sqlite3.connect(file)) as catalog, catalog:
        catalog.execute("update ducklake_metadata set value = '9.0' where key = 'version'")


def newer_file(file):
    """The first block has a checksum, `DUCK` and the version."""
    content, checksum = bytearray(file.read_bytes()), 5381
    content[12:20] = struct.pack("<Q", 999)
    for (word,) in struct.iter_unpack("<Q", content[8:4096]):
        checksum ^= word * 0xBF58476D1CE4E5B9 % 2**64
    file.write_bytes(struct.pack("<Q", checksum) + content[8:])


@pytest.mark.parametrize(
    ("entry", "name", "make_newer"),
    [
        ({"type": "duckdb"}, "lake.duckdb", newer_file),
        ({"type": "ducklake"}, "lake.sqlite", newer_lake),
        ({"type": "ducklake", "automatic_migration": True}, "lake.sqlite", newer_lake),
    ],
)
def test_a_destination_of_a_newer_format(tmp_path, entry, name, make_newer):
    shop = Shop(tmp_path, entry)
    shop.load(items=[{"id": 1}])
    make_newer(file := tmp_path / "_data/dev/local" / name)
    before = file.read_bytes()
    for command in (["run"], ["dataset", "raw", "query", "from items"]):
        result = shop.cli(*command)
        assert result.exit_code == 1 and "A newer DuckDB wrote it" in result.stderr
        assert not any(word in result.output.lower() for word in ("credentials", "migrat", "close"))
    assert file.read_bytes() == before
