"""A sorted search passes over no row, whatever is edited while it is read."""

import time
from itertools import count
from random import Random

import pytest
from dlt.extract import Incremental

from project.extract.rest_api.keyset import by_keyset, with_checkpoints
from project.extract.rest_api.response import CutShort
from project.rows.cursor.steps import WindowEnd
from project.rows.reading.bookmarks import CursorBookmark


def search(index, shown, limit=1000):
    """`index` has the value that each row is found by, and `shown` the one that it has."""

    def pages_from(start):
        for offset in count(0, 20):
            if offset >= limit:
                raise CutShort("too far")
            found = sorted((at, n) for n, at in index.items() if at >= start)[offset:]
            yield [{"id": n, "at": shown[n]} for _, n in found[:20]]
            if len(found) <= 20:
                return

    return pages_from


def read(items, index):
    """The ids, given that every row before a window's end has come by then."""
    seen = []
    for item in items:
        if isinstance(item, WindowEnd):
            assert {n for n, at in index.items() if at < item.value} <= set(seen)
        else:
            seen += [row["id"] for row in item]
    return sorted(seen)


def test_rows_that_move_to_the_end_shift_none_off_a_page():
    rows = {n: 5 if 40 < n < 90 else n // 3 for n in range(150)}
    seen, clock = [], count(100)
    for page in by_keyset(search(rows, rows), 0, Incremental("at"), None):
        if not isinstance(page, WindowEnd):
            seen += [(row["id"], row["at"]) for row in page]
            if page and 5 < page[0]["at"] < 100:
                rows[page[0]["id"]] = next(clock)
    assert dict(seen) == rows and len(seen) == len(set(seen)) > len(rows)


@pytest.mark.parametrize("seed", range(20))
def test_rows_that_are_ahead_of_the_index(seed):
    random, index = Random(seed), {n: n // 2 for n in range(200)}
    shown = index | {n: 500 + n for n in random.sample(range(200), 20)}
    pages_from, cursor = search(index, shown, limit=60), Incremental("at")
    assert read(by_keyset(pages_from, 0, cursor, None), index) == list(index)
    assert read(with_checkpoints(search(index, shown)(0), 0, cursor), index) == list(index)


def test_whole_pages_that_were_edited_within_the_lag():
    now = int(time.time())
    index = {n: now - 9000 + n for n in range(200)}
    shown = index | {n: now - 200 + n for n in range(30, 110)}
    pages_from, cursor = search(index, shown), Incremental("at", lag=600)
    assert read(by_keyset(pages_from, 0, cursor, None), index) == list(index)
    assert read(with_checkpoints(pages_from(0), 0, cursor), index) == list(index)


def test_more_recent_rows_than_the_search_gives():
    rows = {n: int(time.time()) - 200 + n for n in range(200)}
    items = by_keyset(search(rows, rows, limit=60), 0, Incremental("at", lag=600), None)
    assert read(items, rows) == list(rows)


def test_more_equal_values_than_the_search_gives_are_an_error():
    rows = dict.fromkeys(range(100), 7)
    with pytest.raises(CutShort) as error:
        list(by_keyset(search(rows, rows, limit=60), 0, Incremental("at"), None))
    assert "share one 'at'" in error.value.hint


def test_the_overflow_gives_the_rest_of_them_once():
    rows = {n: n if n < 30 or n > 130 else 30 for n in range(150)}
    whole = ([{"id": n, "at": at}] for n, at in reversed(rows.items()))
    items = by_keyset(search(rows, rows, limit=60), 0, Incremental("at"), None, whole)
    assert read(items, rows) == list(rows)


def test_a_row_below_a_checkpoint_is_out_of_order():
    bookmark = CursorBookmark(["rows"], None, "at", 0, is_sorted=False)
    bookmark.see([1, 90, 2, 3])
    bookmark.end_window(2, is_sorted=True)
    bookmark.see([2, 4])
    assert not bookmark.disorder
    bookmark.see([1])
    assert "has `keyset`, but gave 'at' 1" in bookmark.disorder.message
