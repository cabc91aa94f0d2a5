"""The query for a table, and its rows through SQLAlchemy."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from dlt.sources.sql_database import TableLoader

from project.errors import UsageError, suggest

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# More than any two time zones are apart.
ZONE_MARGIN = timedelta(days=2)


class RowLoader(TableLoader):
    """The query may return more than the cursor's range: every row is filtered again."""

    def __init__(
        self, engine: sa.Engine, backend: Any, table: sa.Table, *args: Any, **options: Any
    ) -> None:
        cursor = options["incremental"]
        if cursor and (name := cursor.get_cursor_column_name()) not in table.c:
            message = f"table '{table.name}' has no cursor column '{cursor.cursor_path}'"
            raise UsageError(message, suggest(name, table.c.keys()))
        super().__init__(engine, backend, table, *args, **options)
        if not cursor:
            return
        # `cursor >= x` alone would hide a new row that has no cursor value.
        if self.on_cursor_value_missing == "raise":
            self.on_cursor_value_missing = "include"
        if self.holds_text(self.cursor_column.type):
            margin = ZONE_MARGIN if cursor.last_value_func is max else -ZONE_MARGIN
            self.last_value = _day(self.last_value, -margin)
            self.end_value = _day(self.end_value, margin)
        # The database casts a bound that YAML gave as text.
        if self.is_sqlite or isinstance(self.last_value, str):
            self.cursor_column = sa.type_coerce(self.cursor_column, Untyped())

    @property
    def is_sqlite(self) -> bool:
        return self.engine.dialect.name == "sqlite"

    def holds_text(self, kind: Any) -> bool:
        return self.is_sqlite or isinstance(kind, sa.String)

    def load_rows(self, backend_kwargs: Any = None) -> Iterator[Any]:
        if not self.is_sqlite or self.backend != "sqlalchemy" or self.query_adapter_callback:
            yield from super().load_rows(backend_kwargs)
            return
        # Any SQLite column can hold any value. SQLAlchemy would round 1.005 to the declared
        # scale and read 'false' as true, so the values go on as they are stored.
        columns = [sa.type_coerce(c, _as_stored(c.type)).label(c.name) for c in self.table.c]
        with self.engine.connect() as connection:
            result = connection.execute(self.make_query().with_only_columns(*columns))
            for rows in result.mappings().partitions(self.chunk_size):
                yield [dict(row) for row in rows]


class Untyped(sa.TypeDecorator):
    impl = sa.types.NullType
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> Any:
        return str(value) if isinstance(value, Decimal) else value


class ExactNumber(Untyped):
    cache_ok = True

    def process_result_value(self, value: Any, dialect: Any) -> Any:
        return Decimal(str(value)) if isinstance(value, int | float) else value


def exact_type(inspector: Any, table: sa.Table, column: dict[str, Any]) -> None:
    """Restate, while a table is reflected, the types that dlt would not recognise."""
    kind = column["type"]
    if isinstance(kind, sa.Float) and not kind.asdecimal:
        column["type"] = Double(asdecimal=False)


class Double(sa.Numeric):
    """To dlt a double is a Numeric, which Float no longer is in SQLAlchemy 2.1."""

    def result_processor(self, dialect: Any, coltype: Any) -> None:
        return None


def _as_stored(kind: Any) -> Any:
    if isinstance(kind, sa.JSON):
        return kind
    return ExactNumber() if isinstance(kind, sa.Numeric) and kind.asdecimal else Untyped()


def _day(bound: Any, margin: timedelta) -> Any:
    """Times kept as text sort by spelling and zone, so only a whole day further out is safe."""
    if not (day := ISO_DATE.match(str(bound))):
        return bound
    try:
        return (date.fromisoformat(day[0]) + margin).isoformat()
    except (ValueError, OverflowError):
        return day[0]
