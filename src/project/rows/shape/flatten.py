"""A batch as columns and nested lists, under the names that dlt's own normalizer gives them.

It works a column at a time, which is what makes it several times faster.
"""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from project.errors import RunError
from project.rows.naming import NamingConvention
from project.rows.shape.layout import Layout
from project.rows.shape.unpacking import Cells, PythonCells, cells_of
from project.rows.values import nested
from project.rows.values.batch import Batch
from project.rows.values.limits import MAX_NESTING, MAX_TABLE_NAME_BYTES, Limits, too_deep
from project.rows.values.python import ERROR, FILE, LINE, Values, as_list

Path = tuple[str, ...]


class Flat:
    """Each column and each list has one entry for every row of the batch."""

    def __init__(self, layout: Layout, batch: Batch, depth: int) -> None:
        self.layout = layout
        self.columns: dict[str, Values] = {}
        self.lists: dict[str, Cells] = {}
        self._spellings: dict[str, str] = {}
        self._add_fields(batch, depth, ())

    def _add_fields(self, batch: Batch, depth: int, path: Path) -> None:
        keys = batch.fields
        check_width(self.layout, max(len(keys), len(self.columns), len(self.layout.columns)))
        aside = (LINE, ERROR) if FILE in keys and not path else ()
        for key, values in batch.columns(keys):
            if key in aside:
                continue
            if batch.is_typed:
                self._add_typed(values, key, keys)
            else:
                name = self.layout.name(key, path, keys)
                self._add_cells(cells_of(batch, key, values), str(key), depth, (*path, name))

    def _add_typed(self, values: Values, key: str, keys: Iterable[str]) -> None:
        if not isinstance(values, list):
            if pa.types.is_dictionary(values.type):
                values = values.dictionary_decode()
            if pa.types.is_run_end_encoded(values.type):
                values = pc.run_end_decode(values)
            if pa.types.is_null(values.type):
                self.layout.fields.empty.add(self.layout.name(key, (), keys))
                return
            if nested.type_depth(values.type) > nested.MAX_TYPE_DEPTH:
                values = as_list(values)
                if nested.is_deeper(values, MAX_NESTING):
                    raise too_deep(self.layout.table, key)
        self._put(self.layout.name(key, (), keys), key, values)

    def _add_cells(self, cells: Cells, key: str, depth: int, path: Path) -> None:
        is_outermost = len(path) == 1 and "parent" not in self.layout.hints
        if cells.is_nested and is_outermost and cells.is_deeper(MAX_NESTING):
            raise too_deep(self.layout.table, key)
        name = self.layout.join(*path)
        unpacks = cells.is_nested and depth > 0 and not self.layout.is_json(name)
        if unpacks:
            if (objects := cells.objects()) is not None:
                self._add_fields(objects, depth - 1, path)
            if (lists := cells.lists()) is not None:
                self._put_lists(self._table_name(*path), key, lists)
        if (values := cells.scalars() if unpacks else cells.whole()) is not None:
            self._put(name, key, values)
        is_empty = values is None and not cells.is_nested
        (self.layout.fields.empty if is_empty else self.layout.fields.filled).add(name)

    def _table_name(self, *path: str) -> str:
        name = self.layout.join(self.layout.table, *path)
        if name in self.layout.target.schema.tables:
            return name
        return NamingConvention.shorten_identifier(name, name, MAX_TABLE_NAME_BYTES)

    def _put(self, name: str, key: str, values: Values) -> None:
        if name in self.columns:
            values = self._shared(name, key, as_list(self.columns[name]), as_list(values))
        self.columns[name], self._spellings[name] = values, key

    def _put_lists(self, name: str, key: str, lists: Cells) -> None:
        if name in self.lists:
            lists = PythonCells(self._shared(name, key, self.lists[name].given, lists.given))
        self.lists[name], self._spellings[name] = lists, key

    def _shared(
        self, name: str, key: str, ones: list[object], others: list[object]
    ) -> list[object]:
        """Two spellings share a column, unless one row has a value for both."""
        pairs = list(zip(ones, others, strict=True))
        if any(one is not None and other is not None for one, other in pairs):
            raise RunError(
                f"table '{self.layout.table}': the fields '{self._spellings[name]}' and "
                f"'{key}' would both be stored as '{name}'",
                "Rename one in the source, or keep all names: `schema: {naming: direct}`.",
            )
        return [other if one is None else one for one, other in pairs]


def check_width(layout: Layout, columns: int) -> None:
    limits = Limits.of(layout.target.caps)
    if columns > limits.columns:
        raise RunError(
            f"table '{layout.table}' would get more than {limits.columns:,} columns, "
            f"the limit for {limits.name}",
            "If keys are data, keep their object whole: give it `data_type: json`. "
            "Else leave some fields out with `drop`.",
        )
