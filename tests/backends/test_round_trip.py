"""Every value comes back equal, or its row is rejected with its table and column.

ROUND_TRIP_EXAMPLES=10 gives each back end ten seeds in place of one, and each seed one more load.
"""

import json
import os
from itertools import count, cycle, islice, product
from math import isfinite
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st
from support.clients import STORES, open_store
from support.databases import MYSQL
from support.values import COLUMNS, NESTED, as_arrow, declared, understood

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("many_threads")]

EXAMPLES = int(os.environ.get("ROUND_TRIP_EXAMPLES", "1"))
FORMS, WAYS = ("dicts", "arrow"), ("append", "merge")
TABLES = {
    f"{form}_{way}": {
        "columns": declared(form),
        "write_disposition": way,
        "max_rejected": "100%",
        **({"primary_key": "id"} if way == "merge" else {}),
    }
    for form, way in product(FORMS, WAYS)
}
# One to a row, so that a value that is rejected hides no other.
AWKWARD = [{name: value} for name, kind in COLUMNS.items() for value in kind.awkward]


def may_reject(kind, name, value):
    """All that a destination is allowed to turn down."""
    if kind == "postgres":
        as_text = json.dumps(value).replace("\\\\", "") if name in NESTED else ""
        return "\\u0000" in as_text or (name == "text" and "\0" in value)
    if kind == "sqlite" and name in ("digits", "money", "fraction"):
        return len("".join(map(str, value.as_tuple().digits)).strip("0")) > 15 and not (
            value == int(value) and abs(value) < 2**63
        )
    if name == "real" and kind in ("sqlite", *MYSQL):
        return value != value or (kind in MYSQL and not isfinite(value))
    return False


def drawn_rows(seed, size):
    row = st.fixed_dictionaries({name: st.none() | kind.strategy for name, kind in COLUMNS.items()})
    found = []
    quick = settings(database=None, phases=[Phase.generate], suppress_health_check=HealthCheck)
    find(row, lambda r: found.append(r) or len(found) >= size, settings=quick, random=Random(seed))
    return found[-size:]


@pytest.fixture(scope="module", params=range(EXAMPLES))
def drawn(request):
    return drawn_rows(request.param, 40)


def check(store, table, offered, rejects):
    """`offered` has the rows that were sent, in order."""
    expected = {}
    for row in offered:
        if "dicts" in table and row.get("real") != row.get("real"):
            row = {**row, "real": None}
        if column := rejects.get((table, row["id"], row["load"])):
            assert may_reject(store.kind, column, row[column]), (table, column, row[column])
        else:
            expected[row["id"] if "merge" in table else (row["id"], row["load"])] = row
    stored = store.read(table)
    assert len(stored) == len(expected), table
    for row in stored:
        sent = expected.pop(row["id"] if "merge" in table else (row["id"], row["load"]))
        for name in COLUMNS:
            if row.get(name) is None and sent.get(name) is None:
                continue
            assert understood(name, row.get(name)) == understood(name, sent.get(name)), (
                table,
                name,
            )


@pytest.mark.parametrize("kind", STORES)
def test_a_value_comes_back_equal_or_is_rejected_with_its_column(tmp_path, kind, drawn):
    large = [*AWKWARD, *islice(cycle([*drawn, *[{}] * 160]), 3000 - len(AWKWARD))]
    # The last load replaces three rows, so that a merge must carry the others over.
    loads = [*[drawn[-6:-3]] * (EXAMPLES > 1), large, drawn[-3:]]
    offered = []
    with open_store(kind, tmp_path, TABLES) as store:
        for load, rows in enumerate(loads):
            ids = count(0 if rows is large else 2000)
            rows = [{**row, "id": next(ids), "load": load} for row in rows]
            forms = {"dicts": rows, "arrow": as_arrow(rows)}
            store.load(**{name: forms[name.split("_")[0]] for name in TABLES})
            offered += rows
        rejects = {}
        for reject in store.read("_rejected") if kind in ("postgres", "sqlite", *MYSQL) else []:
            record = json.loads(reject["record"])
            column = reject["error"].partition(":")[0]
            rejects[reject["table_name"], record["id"], record["load"]] = column
        for table in TABLES:
            check(store, table, offered, rejects)
