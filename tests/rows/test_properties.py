"""Random loads, held to a plain Python model and to dlt's own normalizer."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from support.stores import Store, source_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("many_threads")]

CURSOR = {"incremental": {"cursor_path": "u"}}
TABLES = {
    "append": {},
    "replace": {"write_disposition": "replace"},
    "merge": {"write_disposition": "merge"},
    "upsert": {"write_disposition": {"disposition": "merge", "strategy": "upsert"}},
    "append_cursor": CURSOR,
    "merge_cursor": {"write_disposition": "merge", **CURSOR},
}


def random_batch(rng, run):
    """Repeated and null keys, late rows, new columns, wider numbers and nested lists."""
    return [
        {
            "id": rng.choice([None, *range(8)]),
            "u": run + rng.randint(-2, 1),
            "amount": rng.choice([1, 2, 2.5] if run > 1 else [1, 2]),
            "tags": rng.choices("abc", k=rng.randint(0, 3)),
            f"new{run}": rng.choice([None, "x"]),
        }
        for _ in range(rng.choice([0, 6, 12, 12]))
    ]


def expected_after(name, stored, batch, earlier):
    rows = [row for row in batch if row["id"] is not None]
    if "cursor" in name and earlier:
        top = max(row["u"] for row in earlier)
        seen = {row["id"] for row in stored if row["u"] == top and "append" in name}
        rows = [r for r in rows if r["u"] > top or (r["u"] == top and r["id"] not in seen)]
    if name == "replace":
        return rows
    if "append" in name:
        return stored + rows
    rows = sorted(rows, key=lambda row: row["u"]) if "cursor" in name else rows
    return list({row["id"]: row for row in stored + rows}.values())


def canonical(rows):
    filled = ({k: v for k, v in row.items() if v not in (None, [])} for row in rows)
    return sorted(repr(sorted({**row, "amount": float(row["amount"])}.items())) for row in filled)


def stored_rows(store, table):
    if table not in store.tables():
        return []
    columns = [name for name in store.types(table) if name != "tags"]
    tags = "cast(cast(tags as json) as varchar[])" if "tags" in store.types(table) else "null"
    if f"{table}__tags" in store.tables():
        nested = f"from {table}__tags where _dlt_parent_id"
        tags = f"(select list(value order by _dlt_list_idx) {nested} = t._dlt_id)"
        assert store.sql(f"select * {nested} not in (select _dlt_id from {table})") == []
    found = store.sql(f"select {', '.join(columns)}, {tags} from {table} t")
    return [dict(zip([*columns, "tags"], row, strict=True)) for row in found]


@pytest.mark.parametrize("name", TABLES)
def test_each_write_disposition_matches_its_model(store, monkeypatch, name):
    monkeypatch.setattr("project.rows.arriving.table.CHUNK_ROWS", 5)
    monkeypatch.setattr("project.rows.values.spool.MEMORY_BYTES", 1000)
    rng = random.Random(name)
    hints = {"write_disposition": "append", **TABLES[name], "primary_key": ["id"]}
    hints["max_rejected"] = "100%"
    expected, earlier = [], []
    for run in range(4):
        batch = random_batch(rng, run)
        data = {"dicts": batch, "arrow": [pa.Table.from_pylist([row]) for row in batch]}
        counts = store.load(data, dicts=hints, arrow=hints).tables
        expected = expected_after(name, expected, batch, earlier)
        earlier += batch
        for table in data:
            assert counts[table].read == len(batch)
            assert canonical(stored_rows(store, table)) == canonical(expected), (run, table)


SCALARS = [
    lambda rng: rng.randint(-(2**62), 2**62),
    lambda rng: rng.random(),
    lambda rng: rng.random() < 0.5,
    lambda rng: rng.choice(["", "plain", 'it\'s "quoted"', "名前", "2024-01-01"]),
    lambda rng: rng.choice(
        ["2024-06-01T12:00:00Z", "2024-06-01T12:00:00.5+02:00", "2024-06-01 12:00"]
    ),
    lambda rng: datetime(2024, 6, rng.randint(1, 30), tzinfo=rng.choice([UTC, None])),
    lambda rng: date(2024, 6, rng.randint(1, 30)),
    lambda rng: Decimal(rng.randint(0, 10**6)) / 100,
    lambda rng: rng.randbytes(3),
]
KEYS = ["id", "userName", "First Name", "a-b", "2nd", "@type", "_x", "URLPath", "total (%)", "v"]


def random_shape(rng, depth):
    """A function that makes values of one random shape."""
    kind = rng.choice(["scalar", "scalar", "object", "list"]) if depth else "scalar"
    if kind == "scalar":
        return rng.choice(SCALARS)
    if kind == "list":
        item = random_shape(rng, depth - 1)
        return lambda rng: [item(rng) for _ in range(rng.randint(0, 3))]
    return random_object(rng, depth - 1)


def random_object(rng, depth):
    fields = {key: random_shape(rng, depth) for key in rng.sample(KEYS, 4)}
    return lambda rng: {
        key: make(rng) if rng.random() < 0.8 else None
        for key, make in fields.items()
        if rng.random() < 0.9
    }


def contents(store):
    """Every table's schema and rows. Under `upsert`, even the ids must be the same."""
    found = {}
    for table in store.pipeline.default_schema.data_tables():
        columns = sorted(table["columns"].keys() - {"_dlt_load_id"})
        quoted = ", ".join(f'"{name}"' for name in columns)
        rows = store.sql(f'select {quoted} from "{table["name"]}" order by _dlt_id')
        found[table["name"]] = (table, rows)
    return found


@pytest.mark.parametrize("seed", [1])
def test_rows_names_and_types_are_those_of_dlts_normalizer(tmp_path, seed):
    rng = random.Random(seed)
    shapes = {f"t{n}": random_object(rng, 3) for n in range(8)}
    data = {name: [{**make(rng), "key": n} for n in range(8)] for name, make in shapes.items()}

    def source():
        made = source_of(data)
        for resource, nesting in zip(made.resources.values(), [0, 1, 2, None] * 2, strict=True):
            how = {"disposition": "merge", "strategy": "upsert"}
            resource.apply_hints(primary_key="key", write_disposition=how)
            resource.max_table_nesting = nesting
        return made

    ours = Store(tmp_path / "ours")
    ours.load(source())
    found = contents(ours)
    plain = Store(tmp_path / "plain")
    plain.pipeline.run(source())

    for name, (table, rows) in contents(plain).items():
        our_table, our_rows = found.pop(name)
        for own in ("x-names", "x-fields"):
            our_table.pop(own, None)
        assert (our_table, our_rows) == (table, rows)
    assert found == {}
