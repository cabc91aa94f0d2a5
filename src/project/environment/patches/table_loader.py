"""Two steps of dlt's SQL table loader that it leaves to subclasses, under private names.

Held by `test_where_and_query_run_in_the_source` and `test_a_callback_changes_the_query`.
"""

from collections.abc import Iterator
from typing import Any

from dlt.sources.sql_database import TableLoader
from dlt.sources.sql_database.schema_types import SelectAny
from sqlalchemy import Result


class OpenTableLoader(TableLoader):
    def narrowed(self, query: SelectAny) -> SelectAny:
        """The query before a `query_adapter_callback` gets it."""
        return query

    def _make_query(self) -> SelectAny:
        return self.narrowed(super()._make_query())

    def items_of(self, result: Result[Any], backend_kwargs: dict[str, Any]) -> Iterator[Any]:
        """A SQLAlchemy result in the form that `backend` asks for."""
        return self._convert_result(result, backend_kwargs)
