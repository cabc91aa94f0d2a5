"""Short texts that change whenever a table, or a transformation's code, does."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from project import duck
from project.backends.readers.base import Reader
from project.backends.readers.duckdb import DuckDbReader

# What dbt writes beside the code when it is run by hand.
GENERATED = ("target", "logs")
CODE = (".sql", ".yml", ".yaml", ".py")
ENV_VAR = re.compile(r"""env_var\s*\(\s*[\\'"]+(\w+)""")
# Past this size a file is data, which is cheaper to know by its size and time than by reading.
LARGEST_FILE_READ = 2**22


def table_digest(reader: Reader, table: str) -> str | None:
    """A table's columns, row count and sum of row hashes; None if its database has no hash."""
    if stamp := reader.stamp(table):
        return text_digest([stamp])
    columns = reader.columns(table)
    row_hash = reader.row_hash(columns)
    if row_hash is None:
        return None
    [totals] = reader.rows(_totals(row_hash, reader.qualified(table)))
    return text_digest([columns, *totals])


def any_digest(reader: Reader, table: str) -> str:
    """A digest even where that takes reading the whole table."""
    if digest := table_digest(reader, table):
        return digest
    rows = reader.query(f"select * from {reader.qualified(table)}")
    with duck.scratch() as connection:
        connection.register("streamed", rows.__arrow_c_stream__())
        row_hash = DuckDbReader(connection, "temp").row_hash(rows.schema)
        totals = connection.execute(_totals(row_hash, "streamed")).fetchall()
    return text_digest([rows.schema, totals])


def _totals(row_hash: str, table: str) -> str:
    return f"select count(*) as n, sum(cast({row_hash} as decimal(38, 0))) as total from {table}"


def text_digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr([str(part) for part in parts]).encode()).hexdigest()


def dbt_code(folder: Path, data_dir: Path) -> dict[str, object]:
    """A dbt project's files by name, and the environment variables that they ask for."""
    found = {str(path.relative_to(folder)): content(path) for path in files_in(folder, data_dir)}
    names = ENV_VAR.findall(" ".join(found.values()))
    return {**found, **{f"${name}": os.environ.get(name) for name in names}}


def python_code(module: Path, folder: Path, data_dir: Path) -> dict[str, object]:
    """A module, and the project's modules whose names it mentions, as it would to import them."""
    modules = [path for path in files_in(folder, data_dir) if path.suffix == ".py"]
    queue = [module]
    for path in queue:
        words = {"__init__", *re.findall(r"\w+", content(path))}
        queue += [other for other in modules if other.stem in words and other not in queue]
    return {os.path.relpath(path, folder): content(path) for path in queue}


def content(path: Path) -> str:
    """Code as it is, and a digest of any other file."""
    if path.suffix in CODE:
        return path.read_text("utf-8", "replace")
    status = path.stat()
    if status.st_size > LARGEST_FILE_READ:
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()


def files_in(folder: Path, data_dir: Path | None = None) -> Iterator[Path]:
    # dbt installs local packages as links.
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name == "__pycache__")
            and not (here == folder and name in GENERATED)
            and not (here / name / "pyvenv.cfg").exists()
            and not (data_dir and data_dir.is_relative_to(here / name))
            and not here.is_relative_to((here / name).resolve())
        )
        named = (here / name for name in sorted(files) if not name.startswith("."))
        yield from filter(Path.is_file, named)
