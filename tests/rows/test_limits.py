"""What no destination, or one destination, can hold is caught before a package is kept."""

import json
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import reduce

import dlt
import pyarrow as pa
import pytest
from support.clients import open_store

from project.backends import databricks
from project.environment.patches.destinations import variant
from project.errors import RunError
from project.rows.package.package import takes_as_parquet
from project.rows.values.columns import Column

ANY_SHARE = {"max_rejected": "100%"}
YEAR_10000 = 253_402_300_800


def nest(levels, wrap):
    return reduce(lambda inner, _: wrap(inner), range(levels), 1)


def yielding(rows):
    return lambda: (yield rows)


def reasons(store):
    return sorted((row["table_name"], row["error"]) for row in store.read("_rejected"))


@pytest.mark.slow
def test_a_value_that_python_cannot_hold_is_rejected_with_its_column(store):
    far = pa.array([YEAR_10000, 0], pa.timestamp("s"))
    west = datetime.max.replace(tzinfo=timezone(-timedelta(hours=5)))
    columns = {
        "top": far,
        "zoned": pa.array([2**63 - 1, 0], pa.timestamp("us", "UTC")),
        "day": pa.array([-800_000, 0], pa.date32()),
        "in_struct": pa.StructArray.from_arrays([far], ["at"]),
        "in_list": pa.ListArray.from_arrays([0, 1, 2], far),
        "in_map": pa.MapArray.from_arrays([0, 1, 2], ["a", "b"], far),
        "clock": pa.array([86_400, 0], pa.time32("s")),
        "garbled": pa.array([b"\xff", b"a"]).view(pa.string()),
    }
    data = {name: pa.table({"id": [1, 2], "v": values}) for name, values in columns.items()}
    data["dicts"] = [{"id": 1, "v": west}, {"id": 2, "v": datetime.now(UTC)}]
    data["written"] = [{"id": 1, "v": west.isoformat()}, {"id": 2, "v": "2024-01-01T00:00:00Z"}]

    store.load(data)

    what = {"garbled": "text", "clock": "time"}
    for name in data:
        assert store.sql(f'select id from "{name}"') == [(2,)]
        [(reason, _)] = store.rejects(name)
        assert reason.startswith(f"v: the {what.get(name, 'date')}"), name
    assert store.rejects("in_struct")[0][1]["v"] == {"at": "10000-01-01 00:00:00"}
    with pytest.raises(RunError, match="table 't': in column 'v', the date lies outside"):
        store.load({"t": data["top"]}, t={"incremental": {"cursor_path": "v"}})


def test_json_holds_what_has_no_json_form_as_text(store):
    twice = pa.MapArray.from_arrays([0, 2], ["a", "a"], [1, 2])
    arrow = pa.table({"text": ["not json"], "numbers": [[float("nan"), 1.5]], "twice": twice})
    rows = [{"text": "not json", "v": {b"k": float("-inf"), "half": "\ud83d", "no": float("nan")}}]
    whole = {"columns": {name: {"data_type": "json"} for name in ("text", "v")}}
    aware = time(1, tzinfo=timezone(timedelta(hours=2)))

    store.load(
        {"arrow": arrow, "dicts": rows, "t": [{"at": aware, "n": 10**5000}]},
        arrow=whole,
        dicts=whole,
    )

    assert [*map(json.loads, *store.sql("select text, numbers, twice from arrow"))] == [
        "not json",
        ["NaN", 1.5],
        [{"key": "a", "value": 1}, {"key": "a", "value": 2}],
    ]
    assert [*map(json.loads, *store.sql("select text, v from dicts"))] == [
        "not json",
        {"aw==": "-Infinity", "half": "\ufffd", "no": None},
    ]
    assert store.sql('select "at", n from t') == [("01:00:00+02:00", "1" + "0" * 5000)]


@pytest.mark.slow
def test_nesting_loads_up_to_its_limit_under_names_that_files_can_have(store):
    lists = nest(13, lambda inner: [{"a_name_of_20_letters": inner}])
    data = {
        "lists": [{"v": lists}],
        "objects": [{"v": nest(100, lambda inner: {"a": inner})}],
        "arrow": pa.table({"v": [nest(70, lambda inner: {"a": inner})]}),
    }
    for _ in range(2):
        store.load(data, **dict.fromkeys(data, {"write_disposition": "replace"}))  # noqa: RUF024

    tables = [name for name in store.tables() if name.startswith("lists")]
    assert [store.sql(f"select count(*) from {name}") for name in tables] == [[(1,)]] * 14
    assert store.sql(f"select v{'__a' * 100} from objects") == [(1,)]
    assert store.sql("select v from arrow") == [('{"a":' * 70 + "1" + "}" * 70,)]


@pytest.mark.slow
def test_past_a_limit_the_run_stops_and_keeps_nothing(store):
    cycle = []
    cycle += [cycle, cycle]
    whole = {"columns": {"v": {"data_type": "json"}}}
    deep = nest(5000, lambda inner: {"a": inner})
    too_deep = "table 't'.* nested more than 100 levels"
    cases = [
        ([{"v": nest(101, lambda inner: [inner])}], {}, too_deep),
        ([{"v": cycle}], {}, too_deep),
        ([{"v": deep}], whole, too_deep),
        ([{"v": deep, "s": "x"}], {"hash": ["s"], "incremental": {"cursor_path": "n"}}, too_deep),
        ([{"v": "x" * (128 * 2**20 + 1)}], {}, "table 't': the value of 'v' .* past 128 MiB"),
        (pa.table({f"c{n}": [1] for n in range(5001)}), {}, "more than 5,000 columns"),
    ]
    for rows, settings, message in cases:
        rows = [{**row, "n": 1} for row in rows] if isinstance(rows, list) else rows
        with pytest.raises(RunError, match=message):
            store.load({"t": yielding(rows)}, t=settings)
        assert not store.pipeline.has_pending_data


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["duckdb", "postgres", "delta", "iceberg", "mariadb"])
def test_a_type_that_the_destination_lacks_becomes_the_nearest(tmp_path, kind):
    sizes = {"wide": (78, 0), "fine": (65, 40), "hundreds": (5, -2), "tiny": (2, 5)}
    columns = {
        name: {"data_type": "decimal", "precision": digits, "scale": places}
        for name, (digits, places) in sizes.items()
    }
    columns["long"] = {"data_type": "bigint", "precision": 128}
    columns["at"] = {"data_type": "timestamp", "precision": 9, "timezone": False}
    columns["blob"] = {"data_type": "binary", "precision": 8}
    row = {"wide": 5, "fine": Decimal("12345678901.5"), "hundreds": 500, "tiny": Decimal("0.00012")}
    row |= {"long": 7, "at": datetime(2024, 1, 2), "blob": b"ab"}
    arrow = {
        "wide": pa.array([Decimal("1.000000000005")], pa.decimal256(76, 20)),
        "unsigned": pa.array([2**64 - 1], pa.uint64()),
        "small": pa.array([200], pa.uint8()),
        "half": pa.array([1.5], pa.float32()),
        "fixed": pa.array([b"ab"], pa.binary(2)),
        "view": pa.array(["a"], pa.string_view()),
    }
    with open_store(kind, tmp_path, {"t": {"columns": columns}}) as store:
        store.load(t=[row], arrow=pa.table(arrow))
        for table, sent in [("t", [row]), ("arrow", pa.table(arrow).to_pylist())]:
            found = store.read(table)[0].items()
            assert [{k: bytes(v) if isinstance(v, memoryview) else v for k, v in found}] == sent


def test_a_warehouse_gets_no_type_that_dlt_refuses_to_send_it():
    limited = variant(dlt.destinations.databricks, capabilities=databricks.LIMITS.declare)()
    caps = limited.capabilities()
    for values in ([time(1)], pa.array([time(1)])):
        column = Column(caps)
        column.type = column.infer(values, dlt.Schema("s"), is_typed=True)
        assert column.convert(values)[0].to_pylist() == ["01:00:00"]
    caps = dlt.destinations.bigquery().capabilities()
    tables = [{"columns": {"c": {"data_type": kind}}} for kind in ("text", "json")]
    assert [takes_as_parquet(caps, table) for table in tables] == [True, False]


@pytest.mark.slow
def test_a_source_database_may_declare_more_digits_than_the_destination_has(tmp_path, postgres):
    postgres.execute("create table t as select 5::numeric(78, 0) as n")
    with open_store("duckdb", tmp_path, type="sql_database", credentials=postgres.url) as store:
        store.load()
        assert store.read("t") == [{"n": 5}]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_what_one_destination_cannot_take_blocks_no_later_run(tmp_path, kind):
    columns = {
        "code": {"data_type": "text", "precision": 2},
        "once": {"data_type": "text", "unique": True},
        "doc": {"data_type": "json"},
    }
    deep = nest(32, lambda inner: [inner])
    good = {"code": "éé", "once": "a", "doc": deep[0]}
    with open_store(kind, tmp_path, {"t": {"columns": columns, **ANY_SHARE}}) as store:
        many = store.run(t=[{f"c{n}": n for n in range(1599)}])
        assert "table 't' would get more than 1," in many.stderr
        # Only the server knows the size of a row.
        large = store.run(t=[{f"c{n}": 0.5 if kind == "postgres" else "x" for n in range(1015)}])
        assert large.exit_code == 1

        store.load(t=[good, {"code": "abc"}, {"once": "x" * 3000}, {"doc": deep}])

        refused = ["code", "doc", "once"] if kind == "mariadb" else ["code", "once"]
        assert [reason.partition(":")[0] for _, reason in reasons(store)] == refused
        assert len(store.read("t")) == 4 - len(refused)
