import pytest
from support import shop
from support.projects import Folder

pytestmark = pytest.mark.usefixtures("databases_stay_open")

MANIFEST = shop.manifest("""
datasets:
  reports: {destination: warehouse}
caches:
  c:
    inputs: [{dataset: shop_raw}]
    outputs: [{dataset: reports, tables: {total: Grand-Total, orders: orders}}]
transformations:
  rollups: {engine: arrow, cache: c}
""")
ROLLUPS = """
    import pyarrow as pa
    from pyarrow.compute import sum as add_up

    from transformations.limits import SMALLEST

    def total(orders: pa.Table, orders__items: pa.Table, label="all") -> pa.Table:
        row = {"label": label, "amount": _sum(orders), "items": len(orders__items)}
        return pa.Table.from_pylist([row])

    def orders(orders):
        frame = orders.to_pandas().set_axis(["first", "second"])
        return frame[frame.amount >= SMALLEST][["id", "amount"]]

    def _sum(table):
        return add_up(table["amount"]).as_py()
"""
FILES = {"transformations/rollups.py": ROLLUPS, "transformations/limits.py": "SMALLEST = 15"}
TOTAL = "select label, amount, items from grand_total"


def status(folder):
    return shop.step(folder.ok("run", "rollups", "--if-changed", "--json"))["status"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shop.load(Folder(tmp_path_factory.mktemp("arrow"), MANIFEST, FILES))
    folder.outcome = shop.step(folder.ok("run", "rollups", "--json"))
    return folder


@pytest.mark.slow
def test_functions_run_in_the_order_of_the_tables_they_name(folder):
    assert folder.rows("reports", TOTAL) == [("all", 20, 3)]
    assert folder.rows("reports", "select * exclude (_dlt_id, _dlt_load_id) from orders") == [
        (2, 20)
    ]
    assert [(node["name"], node["depends_on"]) for node in folder.outcome["nodes"]] == [
        ("orders", ["shop_raw.orders"]),
        ("total", ["orders", "shop_raw.orders__items"]),
    ]


@pytest.mark.slow
def test_if_changed_sees_inputs_imported_modules_and_lost_outputs(make_project):
    folder = shop.load(make_project(MANIFEST, FILES))
    assert [status(folder), status(folder)] == ["ok", "unchanged"]
    for change, amount in [
        (lambda: folder.write("transformations/limits.py", "SMALLEST = 0"), 30),
        (lambda: shop.execute(folder, "update shop_raw.orders set amount = 1"), 2),
        (lambda: folder.ok("dataset", "reports", "drop", "--yes"), 2),
        (lambda: shop.execute(folder, "drop table reports.grand_total", "warehouse"), 2),
    ]:
        change()
        assert [status(folder), status(folder)] == ["ok", "unchanged"]
        assert folder.rows("reports", TOTAL) == [("all", amount, 3)]


@pytest.mark.parametrize(
    ("code", "exit_code", "expected"),
    [
        ("def total(orders):\n    x = 1\n    return x / 0", 1, ["rollups.py:3", "ZeroDivision"]),
        ("\ndef total(orders):\n    pass", 1, ["rollups.py:2", "returned NoneType"]),
        ("def total(ordres): ...", 2, ["rollups.py:1", "Did you mean 'orders'?"]),
        ("def a(b): ...\ndef b(a): ...", 2, ["read each other's tables"]),
        ("def total(orders)\n", 2, ["rollups.py:1", "SyntaxError"]),
        ("x = 1", 2, ["no public function"]),
        ("def renamed(orders): return orders", 1, ["has no table 'total'"]),
    ],
)
def test_a_mistake_is_located_and_the_output_stays(folder, code, exit_code, expected):
    folder.write("transformations/rollups.py", code)
    result = folder.cli("run", "rollups")
    assert result.exit_code == exit_code
    assert all(text in result.stderr for text in expected), result.stderr
    assert folder.rows("reports", TOTAL) == [("all", 20, 3)]


@pytest.mark.slow
def test_transformations_that_share_a_cache_each_flush_their_own(make_project):
    manifest = MANIFEST.replace("orders: orders}", "ids: ids, orders__items: items}")
    files = {**FILES, "transformations/more.py": "def ids(orders): return orders.select(['id'])"}
    folder = shop.load(make_project(f"{manifest}  more: {{engine: arrow, cache: c}}", files))
    steps = folder.ok("run", "rollups", "more", "--json").json["steps"]
    assert {step["name"]: set(step["tables"]) for step in steps} == {
        "rollups": {"grand_total", "items"},
        "more": {"ids", "items"},
    }
