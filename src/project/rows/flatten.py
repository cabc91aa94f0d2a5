"""A page as columns and nested lists, under the names that dlt's own normalizer gives them.

It works a column at a time, which is what makes it several times faster.
"""

from itertools import chain
from types import NoneType
from typing import Any

import pyarrow as pa

from project.errors import RunError
from project.rows.convert import packed
from project.rows.layout import Layout
from project.rows.pages import ERROR, FILE, LINE, PLAIN_TYPES, Page, Row, Values, as_list, plain

MAX_COLUMNS = 5_000
_NO_FIELDS: Row = {}


class Flat:
    """Each column and each list has one entry for every row of the page."""

    def __init__(self, layout: Layout, page: Page, depth: int) -> None:
        self.layout = layout
        self.columns: dict[str, Values] = {}
        self.lists: dict[str, Values] = {}
        self._spellings: dict[str, str] = {}
        if isinstance(page, list):
            self._add_dicts(page, depth)
        else:
            self._add_arrow(page)

    def _add_arrow(self, batch: pa.RecordBatch) -> None:
        keys = batch.schema.names
        for key, array in zip(keys, batch.columns, strict=True):
            if pa.types.is_dictionary(array.type):
                array = array.dictionary_decode()
            if not pa.types.is_null(array.type) and not (key in (LINE, ERROR) and FILE in keys):
                self._put(self.columns, self.layout.name(key, (), keys), key, array)

    def _add_dicts(self, rows: list[Row], depth: int, path: tuple[str, ...] = ()) -> None:
        keys = dict.fromkeys(chain.from_iterable(rows))
        if max(len(keys), len(self.layout.columns)) > MAX_COLUMNS:
            raise RunError(
                f"table '{self.layout.table}' would get more than {MAX_COLUMNS:,} columns",
                "If keys are data, keep their object whole: give it `data_type: json`.",
            )
        if FILE in keys and not path:
            keys = {key: None for key in keys if key not in (LINE, ERROR)}
        for key in keys:
            values = [row.get(key) for row in rows]
            self._add(values, str(key), depth, path, self.layout.name(key, path, keys))

    def _add(
        self, values: list[Any], key: str, depth: int, path: tuple[str, ...], part: str
    ) -> None:
        kinds = set(map(type, values))
        if not kinds <= PLAIN_TYPES:
            values = [plain(value) for value in values]
            kinds = set(map(type, values))
        if float in kinds:  # NaN is how pandas says "no value", in a column of any type.
            values = [value if value == value else None for value in values]
            kinds = set(map(type, values))
        kinds.discard(NoneType)
        name = self.layout.join(*path, part)
        if kinds & {dict, list} and depth > 0 and not self.layout.is_json(name):
            if dict in kinds:
                inner = [value if type(value) is dict else _NO_FIELDS for value in values]
                self._add_dicts(inner, depth - 1, (*path, part))
            if list in kinds:
                lists = [value if type(value) is list else None for value in values]
                self._put(self.lists, self.layout.join(self.layout.table, *path, part), key, lists)
            if kinds := kinds - {dict, list}:
                values = [value if type(value) in kinds else None for value in values]
        if kinds:
            self._put(self.columns, name, key, packed(values, kinds))

    def _put(self, into: dict[str, Values], name: str, key: str, values: Values) -> None:
        """Two spellings share a column, unless one row has a value for both."""
        if name in into:
            pairs = list(zip(as_list(into[name]), as_list(values), strict=True))
            if any(one is not None and other is not None for one, other in pairs):
                raise RunError(
                    f"table '{self.layout.table}': the fields '{self._spellings[name]}' and "
                    f"'{key}' would both be stored as '{name}'",
                    "Rename one in the source, or keep all names: `schema: {naming: direct}`.",
                )
            values = [other if one is None else one for one, other in pairs]
        into[name], self._spellings[name] = values, key


def explode(lists: list[Any]) -> tuple[list[Row], list[int], list[int], bool]:
    """The rows of a nested table, the position of each one's parent, and its place in its list.

    The last item says whether lists held lists, which counts as one more level of nesting.
    """
    parents = [parent for parent, items in enumerate(lists) if items for _ in items]
    places = [place for items in lists if items for place in range(len(items))]
    items = list(chain.from_iterable(filter(None, lists)))
    kinds = set(map(type, items))
    if not kinds <= PLAIN_TYPES:
        items = [plain(item) for item in items]
    if kinds != {dict}:
        items = [
            item if type(item) is dict else {"list" if type(item) is list else "value": item}
            for item in items
        ]
    return items, parents, places, list in kinds
