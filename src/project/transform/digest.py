"""Short texts that change whenever a table, or a transformation's code, does."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import starmap
from pathlib import Path

from project import duck
from project.backends.draft import Draft, Relation
from project.backends.readers.base import Reader, Readers
from project.backends.readers.duckdb import DuckDbReader
from project.outcome import Memory

# What dbt writes beside the code when it is run by hand.
GENERATED = ("target", "logs")
CODE = (".sql", ".yml", ".yaml", ".py")
ENV_VAR = re.compile(r"""env_var\s*\(\s*[\\'"]+(\w+)""")
# Past this size a file is data, which is cheaper to know by its size and time than by reading.
LARGEST_FILE_READ = 2**22

# By `Relation.key`. None where a change cannot be told.
Stamps = dict[str, str | None]


def table_digest(reader: Reader, table: str) -> str | None:
    """A table's columns, row count and sum of row hashes; None if its database has no hash."""
    if stamp := reader.stamp(table):
        return text_digest([stamp])
    columns = reader.columns(table)
    row_hash = reader.row_hash(columns)
    if row_hash is None:
        return None
    totals = reader.query(_totals(row_hash, reader.qualified(table))).read_all()
    return text_digest([columns, *(column[0].as_py() for column in totals.columns)])


def stamps_of(draft: Draft, readers: Readers, watched: Memory, known: Stamps) -> Stamps:
    """A view of our own is known by its definition, since what it reads has stamps too."""
    listing = cache(lambda schema: {name.casefold(): name for name in readers(schema).tables()})
    versions = cache(lambda schema: draft.versions(readers(schema)))
    views = cache(lambda schema: draft.views(readers(schema)))

    def stamp(relation: Relation, is_view: bool) -> str | None:
        try:
            if not (name := listing(relation.schema).get(relation.name.casefold())):
                return "absent"
            if is_view:
                return text_digest([views(relation.schema).get(name)])
            return versions(relation.schema).get(name) or table_digest(
                readers(relation.schema), name
            )
        except Exception:  # Counts as changed. If it is wrong for dbt too, dbt says why.
            logging.getLogger("project").debug("%s has no stamp", relation, exc_info=True)
            return None

    return {
        relation.key: known[relation.key] if relation.key in known else stamp(relation, is_view)
        for is_view, listed in ((False, watched.tables), (True, watched.views))
        for relation in starmap(Relation, listed)
    }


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
    found = {str(path.relative_to(folder)): _content(path) for path in _files(folder, data_dir)}
    names = ENV_VAR.findall(" ".join(found.values()))
    return {**found, **{f"${name}": os.environ.get(name) for name in names}}


def python_code(module: Path, folder: Path, data_dir: Path) -> dict[str, object]:
    """A module, and the project's modules whose names it mentions, as it would to import them."""
    modules = [path for path in _files(folder, data_dir) if path.suffix == ".py"]
    queue = [module]
    for path in queue:
        words = {"__init__", *re.findall(r"\w+", _content(path))}
        queue += [other for other in modules if other.stem in words and other not in queue]
    return {os.path.relpath(path, folder): _content(path) for path in queue}


def _content(path: Path) -> str:
    if path.suffix in CODE:
        return path.read_text("utf-8", "replace")
    status = path.stat()
    if status.st_size > LARGEST_FILE_READ:
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _files(folder: Path, data_dir: Path) -> Iterator[Path]:
    # dbt installs local packages as links.
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name == "__pycache__")
            and not (here == folder and name in GENERATED)
            and not (here / name / "pyvenv.cfg").exists()
            and not data_dir.is_relative_to(here / name)
            and not here.is_relative_to((here / name).resolve())
        )
        named = (here / name for name in sorted(files) if not name.startswith("."))
        yield from filter(Path.is_file, named)
