"""Each example is copied, and run with the commands of its README."""

import os
import shutil
import zipfile
from datetime import date
from decimal import Decimal

import pytest
from support.manual import Reader
from support.projects import REPOSITORY, Folder

from project import Project

EXAMPLES = REPOSITORY / "examples"
HERE = "Café d'été"
LEFT_BY_A_RUN = shutil.ignore_patterns("_data", "dist", "secrets.toml", "*.db")


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.delenv("DLT_DESTINATION", raising=False)
    with Reader(tmp_path / HERE) as reader:
        monkeypatch.setenv("LIBRARY_PORT", reader.port)
        monkeypatch.setenv("STRIPE_PORT", reader.port)

        def follow_readme(name):
            root = reader.folder.root
            shutil.copytree(EXAMPLES / name, root, ignore=LEFT_BY_A_RUN, dirs_exist_ok=True)
            reader.folder.ok("validate")
            reader.follow(reader.read("README.md"))
            return reader

        yield follow_readme


def loaded(result):
    tables = result.json["steps"][0]["tables"]
    return {name: counts["loaded"] for name, counts in tables.items()}


@pytest.mark.slow
def test_rest_api(follow):
    reader = follow("rest-api")
    library = reader.folder
    assert library.rows("lending", "select * from loans_by_genre order by genre") == [
        ("cooking", 4, 0, 8),
        ("fiction", 5, 2, 21),
        ("science", 3, 1, 16),
    ]
    assert library.rows("library_raw", "select count(*) from books") == [(7,)]
    assert any(site.suffix == ".html" for site in library.files_holding("The longest loan"))

    reader.edit(
        "api.json",
        '"returned_on": null, "updated_at": "2025-03-12',
        '"returned_on": "2025-04-02", "updated_at": "2025-04-02',
    )
    assert loaded(library.ok("run", "library", "--json"))["loans"] == 1
    assert library.rows("library_raw", "select count(*), count(returned_on) from loans") == [
        (12, 10)
    ]


@pytest.mark.slow
def test_saas_revenue(follow):
    reader = follow("saas-revenue")
    company = reader.folder
    assert company.rows("revenue", "select * from monthly_revenue order by month, segment") == [
        (date(2025, 1, 1), "enterprise", 1, 1200),
        (date(2025, 1, 1), "self-serve", 1, 49),
        (date(2025, 2, 1), "enterprise", 1, 1200),
        (date(2025, 2, 1), "self-serve", 2, 148),
        (date(2025, 3, 1), "enterprise", 1, 1200),
    ]

    reader.edit("invoices.csv", "open", "paid")
    reader.edit("invoices.csv", "in_6,cus_3,draft,9900,2025-03-20,2025-04-20", "")
    company.ok("run", "billing")
    sql = "select id, status, _deleted_at is null from invoices where id > 'in_4' order by id"
    assert company.rows("saas_raw", sql) == [("in_5", "paid", True), ("in_6", "draft", False)]


@pytest.mark.slow
def test_client_files(follow, monkeypatch):
    client = follow("client-files").folder
    sql = """
        select order_id, ordered_on, city, amount, postcode
        from orders join customers using (email) order by order_id
    """
    for destination, file in [("ducklake", "ducklake.sqlite"), ("duckdb", "duckdb.duckdb")]:
        monkeypatch.setenv("DLT_DESTINATION", destination)
        assert (client.root / "_data/dev/local" / file).is_file()
        assert client.rows("client_raw", sql) == [
            ("00101", date(2025, 1, 6), "Zürich", Decimal("1234.50"), "08001"),
            ("00102", date(2025, 1, 14), "Besançon", Decimal("89.90"), "25000"),
            ("00103", date(2025, 1, 21), "Malmö", Decimal("401.00"), "21119"),
            ("00104", date(2025, 1, 28), "Zürich", Decimal("65.60"), "08001"),
            ("00105", date(2025, 2, 3), "Besançon", Decimal("2150.00"), "25000"),
            ("00107", date(2025, 2, 18), "Zürich", Decimal("19.99"), "08001"),
        ]
        [(error,)] = client.rows("client_raw", "select error from _rejected")
        assert error.startswith("orders 2025-02.csv, line 5: amount")
    hashes = client.rows("client_raw", "select email from customers")
    assert [len(bytes.fromhex(email)) for (email,) in hashes] == [32] * 3
    assert client.files_holding("@example.") == client.files_holding("202-555") == []

    client.write(
        "inbox/orders 2025-03.csv",
        "order_id,email,amount,city,ordered_on,coupon\n00108,a@example.com,5,Bern,2025-03-01,X\n",
    )
    refused = client.cli("run")
    assert refused.exit_code == 1
    assert "coupon" in refused.stderr
    assert client.rows("client_raw", "select count(*) from orders") == [(6,)]


@pytest.mark.slow
def test_database_copy(follow):
    reader = follow("database-copy")
    shop = reader.folder
    reader.type("python trade.py")
    assert loaded(shop.ok("run", "shop", "--json")) == {"orders": 5, "products": 3}
    shop.ok("pipeline", "shop", "verify")
    assert shop.rows("shop_copy", "select count(_deleted_at) from orders") == [(2,)]
    sql = """
        select day, is_weekend, status, count(*), sum(price_cents)
        from orders join days on day = ordered_on join products on products.id = product_id
        where _deleted_at is null group by all order by day
    """
    assert shop.rows("shop_copy", sql) == [
        (date(2025, 1, 3), False, "shipped", 2, 675),
        (date(2025, 1, 4), True, "shipped", 2, 675),
        (date(2025, 1, 5), True, "new", 3, 1465),
    ]
    assert shop.rows("shop_copy", "select count(*) from days") == [(365,)]


@pytest.mark.slow
def test_packaged_events(follow, tmp_path, monkeypatch):
    if not os.getenv("CI"):
        pytest.importorskip("deltalake", reason="needs the delta extra")
    target, home = tmp_path / "site-packages", tmp_path / "home"
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # pip reads this as "isolation: 0".
    monkeypatch.setenv("PIP_TARGET", str(target))
    monkeypatch.setenv("PYTHONPATH", str(target), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(target / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("DLT_DATA_DIR", str(home))
    events = Folder(follow("packaged-events").folder.root / HERE)
    visits = [(date(2025, 5, 5), 5, 3), (date(2025, 5, 6), 3, 2)]
    sql = "select day, events, visitors from daily_visits order by day"
    assert events.rows("reports", sql) == visits
    assert (events.root / "_data/dev/local/lake/events_raw/events/_delta_log").is_dir()

    [wheel] = events.root.glob("dist/*.whl")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "_data" in name]
    installed = target / "packaged_events"
    assert (home / "projects/packaged_events/_data/dev/local/warehouse.duckdb").is_file()
    assert not (installed / "_data").exists()
    for data_dir in (None, events.root / "_data/dev"):
        colleague = Project.load(installed, data_dir=data_dir)
        assert colleague.dataset("reports").query(sql).fetchall() == visits


def test_the_packaging_files_are_those_that_init_writes(make_project, tmp_path):
    make_project().ok("init", "--package", tmp_path / "packaged-events")
    for name in ("pyproject.toml", "hatch_build.py", "packaged_events/__init__.py"):
        shipped, written = (folder / "packaged-events" / name for folder in (EXAMPLES, tmp_path))
        assert shipped.read_text(encoding="utf-8") == written.read_text(encoding="utf-8")
