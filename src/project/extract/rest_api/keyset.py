"""`keyset`: a search that is sorted by its cursor, in an index that may trail the rows.

A row that was just edited then stands at its old place, and shows its new time. To go on from that
time would pass over every row between the two.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any

from dlt.extract.incremental import Incremental

from project.extract.rest_api.response import CutShort
from project.rows.cursor.field import CursorField, rank_of
from project.rows.cursor.ranges import as_time
from project.rows.cursor.steps import Repeats, WindowEnd
from project.rows.values.batch import DictBatch
from project.rows.values.python import as_list

# So much of a page is passed by a new start. Its last rows have too few after them to be trusted.
PASSED = 0.75


def by_keyset(
    pages_from: Callable[[Any], Iterable[list[Any]]],
    start: Any,
    cursor: Incremental[Any],
    max_results: int | None,
    overflow: Iterable[list[Any]] | None = None,
) -> Iterator[list[Any] | WindowEnd]:
    """Starts again after each page: a row that moves to the end would shift the next one.

    `overflow` has every row, and is read only if the search cannot get past a value.
    """
    repeats = Repeats()
    while True:
        repeats.next_request()
        count, last_resort = 0, None
        try:
            for page in pages_from(start):
                yield (new := repeats.without(page))
                places = [v for v in _in_order(page, cursor) if _is_past(v, start)]
                last_resort = places[-1] if places else last_resort
                if new and (places := _settled(places, cursor)):
                    start = places[-1]
                    yield WindowEnd(start, is_sorted=True)
                    break
                count += len(page)
                if max_results and count >= max_results:
                    raise CutShort(f"{cursor.resource_name}: the search gave {count:,} results")
            else:
                return
        except CutShort as error:
            if last_resort is not None:
                start = last_resort
                continue
            if count and overflow is not None:
                repeats.next_request()
                yield from (repeats.without(_from(start, page, cursor)) for page in overflow)
                return
            advice = (
                f"If the search has a limit, more rows than that share one '{cursor.cursor_path}', "
                "or it is not sorted by that field. Name a list of all rows as `overflow`."
            )
            error.hint = "\n".join(filter(None, [error.hint, advice if count else None]))
            raise


def with_checkpoints(
    pages: Iterable[list[Any]], start: Any, cursor: Incremental[Any]
) -> Iterator[list[Any] | WindowEnd]:
    """For pages that do not shift: the rows are read up to a page's lowest value."""
    for page in pages:
        yield page
        lowest = _settled(_in_order(page, cursor)[:1], cursor)
        if lowest and _is_past(lowest[0], start):
            start = lowest[0]
            yield WindowEnd(start, is_sorted=True)


def _in_order(page: list[Any], cursor: Incremental[Any]) -> list[Any]:
    """The values that a page has passed: no lower one follows them, and a higher one does."""
    values = _values(page, cursor) if all(isinstance(row, dict) for row in page) else []
    try:
        lowest_from = list(accumulate(reversed([rank_of(v) for v in values]), min))[::-1]
        rising = [v for v, low in zip(values, lowest_from, strict=True) if rank_of(v) == low]
        passed = [v for v in rising[: int(len(rising) * PASSED)] if rank_of(v) < lowest_from[-1]]
    except TypeError:  # A row with no value has no place in the order.
        return []
    return passed if 2 * len(rising) > len(values) else []


def _from(start: Any, page: list[Any], cursor: Incremental[Any]) -> list[Any]:
    pairs = zip(page, _values(page, cursor), strict=True)
    return [row for row, v in pairs if start is None or v is None or not _is_past(start, v)]


def _values(page: list[Any], cursor: Incremental[Any]) -> list[Any]:
    return as_list(CursorField(cursor, hides_values=True).values(DictBatch(page))) if page else []


def _settled(values: list[Any], cursor: Incremental[Any]) -> list[Any]:
    """Within `lag` of the present, the index may trail any number of rows."""
    latest = time.time() - cursor.lag if cursor.lag else float("inf")
    return [v for v in values if (moment := as_time(v)) is None or moment.timestamp() <= latest]


def _is_past(value: Any, start: Any) -> bool:
    return start is None or bool(rank_of(value) > rank_of(start))
