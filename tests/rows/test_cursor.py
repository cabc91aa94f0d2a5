"""Which rows an incremental load takes."""
# ruff: noqa: B008

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random

import dlt
import pyarrow as pa
import pytest
from dlt.extract.utils import digest_dedup_value
from pydantic import BaseModel
from support.stores import source_of

from project.errors import RunError
from project.rows.cursor.identity import Identity
from project.rows.cursor.known_rows import KnownRows, save_at_last_value
from project.rows.spec.resources import incremental_of
from project.rows.values.convert import comparable

APPEND = {"incremental": {"cursor_path": "u"}}
MERGE = {**APPEND, "write_disposition": "merge", "primary_key": ["id"]}


def both(rows):
    return {"dicts": rows, "arrow": pa.Table.from_pylist(rows)}


@pytest.mark.slow
def test_an_update_that_keeps_its_cursor_value_is_loaded(any_store):
    for state, changed in [("a", 2), ("b", 1), ("b", 0), ("a", 1)]:
        rows = [{"id": 1, "u": 5, "s": state}, {"id": 2, "u": 5, "s": "same"}]
        counts = any_store.load(both(rows), dicts=MERGE, arrow=MERGE).tables
        for table in counts:
            assert any_store.sql(f"select s from {table} order by id") == [(state,), ("same",)]
            assert (counts[table].loaded, counts[table].outside_cursor) == (changed, 2 - changed)


@pytest.mark.slow
def test_text_cursors_compare_by_what_they_mean(store):
    pairs = {
        "offsets": ("2024-06-01T12:00+02:00", "2024-06-01T11:00Z"),
        "fractions": ("2024-06-01T12:00:00Z", "2024-06-01T12:00:00.7601718Z"),
        "spaces": ("2024-06-01T09:00:00", "2024-06-01 10:00:00"),
        "mail": ("Sat, 01 Jun 2024 12:00:00 GMT", "Mon, 03 Jun 2024 12:00:00 GMT"),
        "digits": ("9", "10"),
    }
    tables = dict.fromkeys([*pairs, "arrow"], APPEND)
    for count in (1, 2):
        data = {name: [{"u": value} for value in pair[:count]] for name, pair in pairs.items()}
        store.load({**data, "arrow": pa.Table.from_pylist(data["offsets"])}, **tables)
    assert {store.sql(f"select count(*) from {name}")[0] for name in tables} == {(2,)}


@pytest.mark.parametrize(
    "text",
    [
        "20240603T160500+0200",
        "2024-06-03 14:05:00 UTC",
        "2024-06-03t14:05:00z",
        "2024-06-03 16:05:00 +0200",
        "2024/6/3 2:05 PM",
        "03.06.2024 14:05",
        "3-Jun-2024 14:05:00",
        "June 3, 2024, 2:05pm",
        "Mon Jun 03 16:05:00 +0200 2024",
    ],
)
def test_a_time_is_an_instant_however_it_is_written(text):
    assert comparable(text) == datetime(2024, 6, 3, 14, 5, tzinfo=UTC)


def test_dates_that_can_be_read_two_ways_are_no_cursor(store):
    with pytest.raises(RunError, match="'01/02/2024', whose order is not known"):
        store.load({"t": [{"u": "01/02/2024"}]}, t=APPEND)


@pytest.mark.slow
def test_an_empty_text_and_nan_are_missing_cursor_values(store):
    table = {"incremental": {"cursor_path": "u", "on_cursor_value_missing": "include"}}
    data = {"text": [{"u": ""}, {"u": "2024-01-01"}], "nan": [{"u": float("nan")}, {"u": 1.5}]}
    for loaded in (2, 0):
        counts = store.load(data, **dict.fromkeys(data, table)).tables
        assert [each.loaded for each in counts.values()] == [loaded, loaded]


@pytest.mark.slow
def test_a_new_row_that_equals_one_at_the_boundary_is_loaded(store):
    for count in (2, 3, 3):
        store.load(both([{"u": 1, "s": "click"}] * count), dicts=APPEND, arrow=APPEND)
    assert (
        store.sql("select count(*) from dicts") == store.sql("from arrow select count(*)") == [(3,)]
    )


@pytest.mark.slow
def test_a_field_that_is_new_and_null_does_not_make_a_row_new(store):
    for more in ({"a": None}, {"a": None, "note": None}, {}):
        store.load({"t": [{"u": 1, "s": "click", **more}]}, t=APPEND)
    assert store.sql("select count(*) from t") == [(1,)]


@pytest.mark.slow
def test_a_null_cursor_stops_the_run_unless_told_otherwise(store):
    rows = [{"id": 1, "u": 1, "secret": "hush"}, {"id": 2, "u": None, "secret": "hush"}]
    for item in both(rows).values():
        with pytest.raises(RunError, match=r"no value for the cursor 'u'(.|\n)*include") as error:
            store.load({"t": item}, t=APPEND)
        assert "hush" not in str(error.value)
    include = {"incremental": {"cursor_path": "u", "on_cursor_value_missing": "include"}}
    for more in ([], [{"id": 3, "u": 2, "secret": ""}, {"id": 4, "u": None, "secret": ""}]):
        store.load(both(rows + more), dicts=include, arrow=include)
    for table in ("dicts", "arrow"):
        assert store.sql(f"select id from {table} order by id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.slow
def test_a_rejected_row_does_not_move_the_cursor(store):
    class Row(BaseModel):
        id: int
        u: datetime

    table = {**MERGE, "validate": Row}
    rows = [{"id": 1, "u": "2024-01-01T00:00Z"}, {"id": 2, "u": "2024-01-02T00:00Z"}]
    store.load(
        {"t": [*rows, {"id": "x", "u": "9999-01-01T00:00Z"}, {"id": 4, "u": "n/a"}]}, t=table
    )
    store.load({"t": [{"id": 3, "u": "2024-01-03T00:00Z"}]}, t=table)
    assert store.sql("select id from t order by id") == [(1,), (2,), (3,)]


def test_values_that_cannot_be_compared_stop_the_run(store):
    with pytest.raises(RunError, match="cursor 'u' cannot be compared"):
        store.load({"t": [{"u": "2024-01-01"}, {"u": "n/a"}]}, t=APPEND)


@pytest.mark.slow
def test_a_group_that_is_merged_whole_keeps_its_rows_at_the_boundary(store):
    table = {**APPEND, "write_disposition": "merge", "merge_key": ["u"]}
    store.load({"t": [{"u": 1, "n": 1}]}, t=table)
    store.load({"t": [{"u": 1, "n": 1}, {"u": 1, "n": 2}]}, t=table)
    assert store.sql("select n from t order by n") == [(1,), (2,)]


@pytest.mark.slow
def test_dlts_own_cursor_settings_hold(store):
    pages_read = []

    def descending(cursor=dlt.sources.incremental("u", 4, row_order="desc")):
        for value in range(6, 0, -1):
            pages_read.append(value)
            yield {"u": value}

    def pinned(cursor=dlt.sources.incremental("u", 4)):
        cursor.advance(2)
        yield [{"u": 1}, {"u": 9}]

    def following(cursor=dlt.sources.incremental("u", 0)):
        while cursor.last_value < 3:
            yield {"u": cursor.last_value + 1}

    rows = [{"u": value, "at": {"u": value}} for value in range(1, 7)]
    cursors = {
        "ranged": {"initial_value": 2, "end_value": 4},
        "closed": {
            "initial_value": 2,
            "end_value": 4,
            "range_start": "open",
            "range_end": "closed",
        },
        "lowest": {"initial_value": 2, "last_value_func": "min"},
        "custom": {"initial_value": 5, "last_value_func": lambda values: max(values)},
        "nested": {"initial_value": 6, "cursor_path": "at.u"},
    }
    data = {"descending": descending, "pinned": pinned, "following": following}
    tables = {name: {"incremental": {"cursor_path": "u", **c}} for name, c in cursors.items()}
    store.load(data | dict.fromkeys(cursors, rows), **tables)

    found = {
        name: [u for (u,) in store.sql(f"select u from {name} order by u")]
        for name in store.tables()
    }
    assert found == {
        "descending": [4, 5, 6],
        "pinned": [1, 9],
        "following": [1, 2, 3],
        "ranged": [2, 3],
        "closed": [3, 4],
        "lowest": [1, 2],
        "custom": [5, 6],
        "nested": [6],
    }
    assert pages_read == [6, 5, 4, 3]
    states = store.pipeline.state["sources"]["shop"]["resources"]
    assert states["pinned"]["incremental"]["u"]["last_value"] == 2


@pytest.mark.slow
def test_lag_reads_its_window_again_and_never_moves_back(store):
    table = {**MERGE, "incremental": {"cursor_path": "u", "lag": 3600}}
    at = [datetime(2024, 1, 1, hour, 30, tzinfo=UTC) for hour in range(4)]
    store.load({"t": pa.table({"id": [3], "u": at[3:]})}, t=table)
    store.load({"t": pa.table({"id": [1, 2], "u": at[1:3]})}, t=table)
    assert store.sql("select id from t order by id") == [(2,), (3,)]
    state = store.pipeline.state["sources"]["shop"]["resources"]["t"]["incremental"]["u"]
    assert state["last_value"] == at[3]


@pytest.mark.slow
def test_a_transformers_cursor_stays_put_from_one_parent_to_the_next(store):
    @dlt.transformer(data_from=dlt.resource([9, 1], name="parents", selected=False))
    def children(parent, cursor=dlt.sources.incremental("u", 0)):
        yield {"u": parent, "since": cursor.start_value}

    store.load(source_of({}, children))
    assert store.sql("select u, since from children order by u") == [(1, 0), (9, 0)]


def test_a_cursor_is_found_wherever_it_was_given():
    @dlt.resource
    def rows(cursor=dlt.sources.incremental("default")):
        yield []

    assert incremental_of(rows).cursor_path == "default"
    assert incremental_of(rows()).cursor_path == "default"
    assert incremental_of(rows(dlt.sources.incremental("given"))).cursor_path == "given"
    hinted = dlt.resource([], name="t").apply_hints(incremental={"cursor_path": "hint"})
    assert incremental_of(hinted).cursor_path == "hint"
    assert incremental_of(dlt.resource([], name="t")) is None


@pytest.mark.slow
def test_a_row_that_its_key_or_the_contract_rejects_does_not_move_the_cursor(store):
    table = {**MERGE, "schema_contract": {"data_type": "discard_row"}}
    bad = [{"id": None, "u": 2099, "n": "1"}, {"id": 9, "u": 2098, "n": "many"}]
    loads = [
        [{"id": 1, "u": 1, "n": 1}],
        [{"id": 2, "u": 2, "n": "2"}, *bad],
        [*bad, {"id": 3, "u": 3, "n": "3"}],
    ]
    for rows in loads:
        data = {**both(rows), "singly": lambda rows=tuple(rows): (yield from rows)}
        store.load(data, **dict.fromkeys(data, table))
    for name in data:
        assert store.sql(f"select id from {name} order by id") == [(1,), (2,), (3,)]
        assert len(store.rejects(name)) == 2


@pytest.mark.slow
def test_lag_appends_each_row_of_its_window_once(store):
    table = {"incremental": {"cursor_path": "u", "lag": 7200}}
    loads = [[1, 4, 5], [4, 4, 5, 5], [1, 2, 3, 6], [3, 4, 4, 5, 5, 6]]
    for hours in loads:
        rows = [{"u": datetime(2024, 1, 1, hour, tzinfo=UTC)} for hour in hours]
        data = {**both(rows), "text": [{"u": row["u"].isoformat()} for row in rows]}
        store.load(data, **dict.fromkeys(data, table))
    for name in data:
        found = store.sql(f"select u from {name} order by u")
        assert [u.astimezone(UTC).hour for (u,) in found] == [1, 3, 4, 4, 5, 5, 6]


@pytest.mark.slow
def test_lag_counts_seconds_on_unix_times_of_any_unit(store):
    table = {"incremental": {"cursor_path": "u", "lag": 3600}}
    kinds = {"s": (1, float), "ms": (10**3, int), "us": (10**6, str), "ns": (10**9, int)}
    for minutes in ([100], [10, 50, 100]):
        data = {
            name: [{"minute": n, "u": kind((1_700_000_000 + 60 * n) * unit)} for n in minutes]
            for name, (unit, kind) in kinds.items()
        }
        store.load(data, **dict.fromkeys(data, table))
    for name in kinds:
        assert store.sql(f"select minute from {name} order by 1") == [(50,), (100,)]


@pytest.mark.slow
def test_a_lag_that_is_added_widened_or_removed_doubles_nothing(store):
    for last, lag in [(5, None), (6, 2), (7, 5), (7, None), (8, None)]:
        rows = [{"u": value} for value in range(last + 1)]
        store.load({"t": rows}, t={"incremental": {"cursor_path": "u", "lag": lag}})
    assert store.sql("select u from t order by u") == [(value,) for value in range(9)]


@pytest.mark.slow
def test_a_key_named_as_its_column_finds_its_field_at_the_boundary(store):
    table = {**MERGE, "primary_key": ["user_id"]}
    for states in ("a", "ba"):
        store.load({"t": [{"userId": 1, "u": 1, "s": state} for state in states]}, t=table)
    assert store.sql("select s from t") == [("a",)]


@pytest.mark.slow
def test_a_known_reject_ahead_of_the_cursor_does_not_fail_a_quiet_run(store):
    table = {**MERGE, "max_rejected": "10%"}
    rows = [*({"id": n, "u": n} for n in range(20)), {"id": None, "u": 99}]
    store.load({"t": rows}, t=table)
    assert store.load({"t": rows[-2:]}, t=table).tables["t"].rejected == 1
    with pytest.raises(RunError, match="more than max_rejected"):
        store.load({"t": [*rows[-2:], {"id": None, "u": 98}]}, t=table)


@pytest.mark.slow
def test_the_cursor_follows_accepted_rows_across_chunks_and_resources(store, monkeypatch):
    monkeypatch.setattr("project.rows.arriving.table.CHUNK_ROWS", 3)
    random = Random(7)
    rows = {"a": [], "b": []}
    table = {**APPEND, "primary_key": ["id"], "table_name": "t", "max_rejected": "100%"}

    def in_pages(name):
        left = rows[name]
        while left:
            size = random.randint(1, 5)
            yield left[:size]
            left = left[size:]

    for run in range(3):
        for name, own in rows.items():
            for u in range(run * 10, run * 10 + 10):
                bad = random.random() < 0.3
                own.append({"id": None, "u": 1000 + u} if bad else {"id": f"{name}{u}", "u": u})
        store.load({"a": lambda: in_pages("a"), "b": lambda: in_pages("b")}, a=table, b=table)
    good = sorted((row["id"],) for own in rows.values() for row in own if row["id"])
    assert sorted(store.sql("select id from t")) == good
    assert len(store.rejects("t")) == 60 - len(good)


NOON = datetime(2024, 6, 1, 12, tzinfo=UTC)
# A value, and the same as its column gives it after a change of type.
RETYPED = {
    "scale": (Decimal("1.500000000"), "1.5"),
    "places": ("1.50", Decimal("1.500000000")),
    "float": (5, 5.0),
    "digits": (12, "12"),
    "truth": (True, 1),
    "day": (date(2024, 6, 1), datetime(2024, 6, 1)),
    "zone": (NOON, "2024-06-01 14:00:00+02:00"),
    "document": ({"a": [1.5]}, '{"a": [1.50]}'),
}


@pytest.mark.parametrize("merges", [False, True])
def test_a_row_has_one_digest_in_any_type_and_other_rows_have_others(merges):
    def digest(value, key=None):
        return Identity(key, lambda row: row, merges).of({"v": value})

    others = [7, "007", "7a", 7.5, "", "x", 2**70, 2**70 + 1, "2024-13-01", "[", NOON]
    assert len({digest(value).digest for value in others}) == len(others)
    assert digest("1.1", "v").key != digest("1.10", "v").key
    assert digest(12, "v").key == digest("12", "v").key
    if merges:
        assert digest("1.1").digest != digest("1.10").digest
    else:
        assert [
            n for n, (one, other) in RETYPED.items() if digest(one)[0] != digest(other)[0]
        ] == []


@pytest.mark.slow
def test_a_row_is_appended_once_whatever_happens_to_its_columns_types(store):
    days = {"last": 1, "lagging": 1, "early": 90_000}
    tables = dict.fromkeys(days, APPEND) | {
        "lagging": {"incremental": {"cursor_path": "u", "lag": 9}}
    }
    for run in (0, 1, 0):
        values = {name: pair[run] for name, pair in RETYPED.items() if name != "document"}
        data = {name: [{"u": NOON + timedelta(n), **values}] * 2 for name, n in days.items()}
        store.load(data, **tables)
    assert [store.sql(f"select count(*) from {name}") for name in days] == [[(2,)]] * 3


def test_digests_of_earlier_releases_and_of_dlt_are_understood_and_dlts_are_written():
    row = {"u": 1, "n": 5.0, "id": "12", "note": None}
    stored = [
        digest_dedup_value(row),
        digest_dedup_value(row, True),
        digest_dedup_value({**row, "_line": 3}),
        digest_dedup_value({"u": 1, "n": 5, "id": "12"}),
    ]
    mark = Identity(None, lambda row: row, False).of({**row, "_dlt_line": 3})
    state = {"unique_hashes": stored}
    known = KnownRows.at_last_value(state)
    assert [known.take(mark) for _ in range(5)] == [True] * 4 + [False]
    known.add_at_last_value(mark, is_for_dlt=True)
    save_at_last_value(state, known.added)
    assert state["unique_hashes"] == stored[:1]
    retyped = Identity(None, lambda row: row, False).of({"u": "1", "n": 5, "id": 12})
    assert KnownRows.at_last_value(state).take(retyped)
