"""A SQLite file that a load takes whole is read from a copy.

So its writers wait only while that is made. And DuckDB may read a copy, which takes half the time:
it has a SQLite of its own, and two in one process would break each other's locks on the original.
"""

import shutil
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from project.backends.access.extensions import connect_with
from project.extract.sql_database.reading.database import Database, Query, own_sql
from project.extract.sql_database.reading.sqlite import Sqlite, driver_of, usual_forms
from project.extract.sql_database.reading.types import Expression
from project.rows.values.python import Row
from project.sql import identifier, literal

# Free space that a copy asks for, as a multiple of its size: the load needs some too.
ROOM = 4
# With fewer rows, the driver has read a table before DuckDB has begun.
MANY_ROWS = 20_000
TABLES = "select name, sql from sqlite_master where type = 'table' and name not glob 'sqlite_*'"
SIZE = "select page_count * page_size from pragma_page_count, pragma_page_size"
# No one needs a copy after a crash.
UNSAFE = "pragma journal_mode = off; pragma synchronous = off"
# DuckDB refuses any value of another form in a column that is declared so.
DECLARED = {pa.int64(): "integer", pa.float64(): "real", pa.string(): "text"}


class SqliteFile(Sqlite):
    def for_whole_tables(self, tables: Sequence[sa.Table], spare: Path | None) -> Database:
        """The copy must hold nothing that the load would not write."""
        with self.snapshot():
            made = dict(driver_of(self.connection).execute(TABLES).fetchall())
            [(size,)] = driver_of(self.connection).execute(SIZE)
        is_all = made.keys() <= {table.name for table in tables}
        if not (spare and is_all) or shutil.disk_usage(spare.parent).free < ROOM * size:
            return self
        ordered = {name for name, sql in made.items() if "rowid" not in sql.lower()}
        return SqliteCopy(self, spare, ordered)


class SqliteCopy(Sqlite):
    """Both SQLites read the tables in `ordered` in one order, that of their row ids."""

    def __init__(self, original: Sqlite, file: Path, ordered: set[str]) -> None:
        url = sa.URL.create("sqlite", database=str(file))
        super().__init__(sa.create_engine(url, poolclass=sa.NullPool), original.source)
        self._original, self._file, self._ordered = original, file, ordered

    def _connect(self, opened: ExitStack) -> None:
        opened.callback(self._file.unlink, missing_ok=True)
        with self._original.snapshot(), closing(sqlite3.connect(self._file)) as copy:
            # This gives up on a locked file, for which a backup would wait without end.
            self._original.connection.exec_driver_sql(SIZE).all()
            driver_of(self._original.connection).backup(copy.executescript(UNSAFE).connection)
            self._versions = {name: self._original.version(name) for name in self._ordered}
        super()._connect(opened)

    def version(self, table: str) -> list[int] | None:
        self.start()
        return self._versions.get(table)

    def _begin(self, connection: sa.Connection) -> None:
        driver_of(connection).executescript(UNSAFE)
        super()._begin(connection)

    def _parts(
        self, query: Query, columns: Sequence[Expression], size: int
    ) -> Iterator[pa.RecordBatch | list[Row]]:
        forms, rows = usual_forms(columns), self._as_plain_scan(query, columns)
        if forms and rows and set(forms.types) <= DECLARED.keys():
            done = yield from self._scanned(rows, forms, size)
            if done is None:
                return
            query = own_sql(f"{rows} limit -1 offset {done}")
        yield from super()._parts(query, columns, size)

    def _as_plain_scan(self, query: Query, columns: Sequence[Expression]) -> str | None:
        """The query, if it takes every row of a large table as it is stored."""
        stored = [c for c in columns if isinstance(c, sa.Column) and not c.computed]
        if len(stored) < len(columns) or stored[0].table.name not in self._ordered:
            return None
        if str(query) != str(sa.select(*(self.read_as(c).label(c.name) for c in columns))):
            return None
        names = ", ".join(identifier(column.name) for column in columns)
        rows = f"select {names} from {identifier(stored[0].table.name)} not indexed"
        is_large = driver_of(self.connection).execute(f"{rows} limit 1 offset {MANY_ROWS}")
        return rows if is_large.fetchall() else None

    def _scanned(
        self, rows: str, forms: pa.Schema, size: int
    ) -> Generator[pa.RecordBatch, None, int | None]:
        """Stops before a value that is not in its usual form, and returns how far it has come."""
        declared = ", ".join(f"c{n} {DECLARED[form]}" for n, form in enumerate(forms.types))
        driver_of(self.connection).executescript(f"""
            drop view if exists _dlt_scan; drop table if exists _dlt_forms;
            create table _dlt_forms ({declared});
            create view _dlt_scan as select * from _dlt_forms union all {rows}
        """)
        done = 0
        with connect_with("sqlite_scanner") as duck, suppress(duckdb.Error, OSError, ValueError):
            scan = f"set threads = 1; from sqlite_scan({literal(self._file)}, '_dlt_scan')"
            for batch in duck.execute(scan).to_arrow_reader(size):
                batch.validate(full=True)  # Text may be no UTF-8.
                if any(map(_may_be_rounded, batch.columns)):
                    return done
                yield batch.rename_columns(forms.names)
                done += len(batch)
            return None
        return done


def _may_be_rounded(values: pa.Array) -> bool:
    """A column of numbers may hold integers that no double equals."""
    return values.type == pa.float64() and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53
