"""After a run that passes, the destination holds what `dbt build` leaves. Otherwise, what it held.

The dbt project in shop/ has the habits that a hidden build could get wrong. It lives through the
same loads and edits twice, once built by plain dbt and once by us.
"""

import json
import re
import shutil
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import duckdb
import pytest
import yaml
from support import catalogs
from support.backends import LOCAL, Shop, destination
from support.plain_dbt import lake_in, output_on, plain_dbt
from support.projects import REPOSITORY
from support.servers import Database

from project.backends import backend
from project.backends.tables.views import mount

HERE = Path(__file__).parent
MERGED = {"primary_key": "id", "write_disposition": "merge"}
TABLES = {
    "orders": MERGED | {"columns": {"gone": {"data_type": "bool", "hard_delete": True}}},
    "customers": {"write_disposition": "replace"},
    "shops": MERGED,
    "prices": MERGED,
}
ONLY_IN_DATABASES = ["raw.prices", "marts.prices", "marts.price_history", "marts.positions"]
# What dlt and the run history keep of their own.
RECORDS = re.compile(r"^raw\._dlt|dlt_history|^main\._project_runs")
FAILURES = "marts_dbt_test__audit.negative_orders"


class Site(Shop):
    """A project on a destination of its own."""

    def __init__(self, kind, root, entry):
        self.kind, self.entry, self.day = kind, entry, 0
        step = {"path": "dbt/shop", "inputs": ["raw"], "output": "marts"}
        step |= {"always_publish": "tag:monitoring", "vars": {"is_database": kind not in LOCAL}}
        super().__init__(root, entry, TABLES, transformations={"first": step})
        self.dbt = shutil.copytree(HERE / "shop", root / "dbt/shop")
        shutil.copytree(HERE / "helpers", root / "helpers")
        shutil.copy(REPOSITORY / "src/project/transform/dbt/macros.sql", self.dbt / "macros")
        # As `dbt deps` leaves a local package.
        (self.dbt / "dbt_packages").mkdir()
        (self.dbt / "dbt_packages/helpers").symlink_to(root / "helpers")

    def edit(self, name, old, new):
        text = (self.dbt / name).read_text(encoding="utf-8")
        assert old in text
        (self.dbt / name).write_text(text.replace(old, new), encoding="utf-8")

    def arrive(self, amounts, price=None):
        """Load orders, by id. One with no amount is deleted."""
        self.day += 1
        same = {"changed_at": f"2024-01-0{self.day}T00:00:00Z"}
        orders = [
            {"id": id, "customer_id": id % 2, "shop_id": 1, "amount": n, "gone": n is None} | same
            for id, n in amounts.items()
        ]
        customers = [{"id": id, "email": f"{id}@example.com"} for id in (0, 1)]
        prices = [{"id": 1, "price": price} | same] if price and self.kind not in LOCAL else []
        self.load(
            orders=orders, customers=customers, shops=[{"id": 1, "town": "Ely"}], prices=prices
        )

    def set_target(self, amount):
        """As another program would, in a materialized view or in an attached database."""
        if self.kind == "postgres":
            self.execute(f"""
                create schema if not exists outside;
                create table if not exists outside.plans (amount integer);
                insert into outside.plans values ({amount});
                create materialized view if not exists outside.targets as
                select max(amount) as amount from outside.plans;
                refresh materialized view outside.targets""")
            return
        with duckdb.connect(self.root / "reference.duckdb") as connection:
            connection.execute(f"""
                create schema if not exists outside;
                create or replace table outside.targets as select {amount} as amount""")

    @contextmanager
    def connect(self):
        """A DuckDB whose current database has the destination's tables."""
        if self.kind == "duckdb":
            with duckdb.connect(self.entry["credentials"]) as connection:
                yield connection
            return
        home = backend(self.api().context, "lake")
        if self.kind == "ducklake":
            with home.connect() as connection:
                yield connection
            return
        with home.connect(Path(":memory:")) as connection:
            for dataset in home.stored_datasets():
                for table in home.stored_tables(dataset).values():
                    mount(connection, dataset, table)
            yield connection

    def execute(self, sql):
        if self.kind == "postgres":
            return Database(self.entry["credentials"]).execute(sql)
        with self.connect() as connection:
            return connection.execute(sql).fetchall()

    def held(self):
        """What the destination holds, less the names and numbers that are this site's own."""
        if self.kind == "postgres":
            found = catalogs.of_postgres(self.entry["credentials"])
            database = urlsplit(self.entry["credentials"]).path[1:]
        else:
            with self.connect() as connection:
                found = catalogs.of_duckdb(connection)
            database = "dlt_tables"
        text = re.sub(r'"\d{10}\.\d+"', '"a load"', json.dumps(found).replace(database, "db"))
        found = {k: facts for k, facts in json.loads(text).items() if not RECORDS.search(k)}
        for name in TABLES:
            if table := found.get(f"raw.{name}"):
                at = [column for column, *_ in table["columns"]].index("_dlt_id")
                table["rows"] = [row[:at] + row[at + 1 :] for row in table["rows"]]
        return found


class Plain(Site):
    """Loaded by us, and built by plain dbt."""

    def start(self, dbt):
        output = output_on(self.entry, "marts")
        if "attach" in output:
            own = yaml.safe_load((self.dbt / "profiles.yml").read_bytes())["shop"]["outputs"]["dev"]
            output["attach"] += own["attach"]
        profiles = {"shop": {"target": "dev", "outputs": {"dev": output}}}
        self.write("dbt/shop/profiles.yml", json.dumps(profiles))
        self.build = lambda: dbt(self.dbt, "build", "--vars", "afresh: true")

    def widen(self):
        """What a user of plain dbt must do by hand once prices have cents."""
        ((wide,),) = self.execute("""
            select data_type from information_schema.columns
            where table_schema = 'raw' and column_name = 'price'""")
        for table in ("marts.prices", "marts.price_history"):
            if self.kind == "postgres":
                self.execute(f"alter table {table} alter price type {wide}")
            else:
                rows = f"select * replace (price::{wide} as price) from {table}"
                self.execute(f"create or replace table {table} as {rows}")


def first_load(site):
    site.set_target(100)
    site.arrive({1: 10, 2: 20, 3: 30}, price=19)


def second_load(site):
    """Orders are added, changed and deleted. A price gets cents, and the step a new name."""
    site.arrive({4: 40, 2: 25, 3: None}, price=19.49)
    site.edit("../../dlt.yml", "first:", "second:")
    site.edit("seeds/rates.csv", "usd,3", "usd,4\nchf,5")
    # Nothing tells dbt to build this after its seed.
    view = "{{ config(materialized='view') }} select * from {{ source('seeded', 'regions') }}"
    site.write("dbt/shop/models/by_region.sql", view)


def edits(site):
    site.edit("functions/taxed.sql", "* 2", "* 3")
    site.edit("models/changing/large_orders.sql", "> 10", "> 30")
    site.edit("models/changing/growing.sql", "id, amount", "id, amount, shop_id")
    site.edit("models/reshaped.sql", "'view'", "'table'")
    (site.dbt / "models/retired.sql").unlink()
    (site.dbt / "models/tidy/obsolete.sql").unlink()


def bad_load(site):
    site.arrive({5: -50})


def changes_out_of_sight(site):
    """The bad order is put right, and things change that no model's own text shows."""
    site.arrive({5: 50, 1: None})
    site.set_target(200)
    site.edit("../../helpers/macros/helpers.sql", "%}1{%", "%}2{%")
    site.write("dbt/shop/models/tidy/newcomer.sql", "select 1 as n")


@contextmanager
def site_on(kind, folder, make=Site):
    place = nullcontext(lake_in(folder)) if kind == "ducklake" else destination(kind, folder)
    with place as entry:
        if kind == "duckdb":
            Path(entry["credentials"]).parent.mkdir()
        yield make(kind, folder / "shop", entry)


@cache
def under_plain_dbt(kind):
    """What the destination holds after each build."""
    with (
        TemporaryDirectory() as folder,
        site_on(kind, Path(folder), Plain) as site,
        plain_dbt() as dbt,
    ):
        site.start(dbt)
        held = {}
        for change in (first_load, second_load, edits, bad_load, changes_out_of_sight):
            change(site)
            if change is second_load:
                site.widen()
            if change is not bad_load:
                site.build()
                held[change.__name__] = site.held()
        return held


def for_files(held):
    """Files keep rows under their columns' names, and no more: a view is stored as a table."""
    return {
        name: {"columns": [column for column, *_ in facts["columns"]], "rows": facts["rows"]}
        for name, facts in held.items()
        if "rows" in facts and name not in ONLY_IN_DATABASES
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ducklake", "postgres", "duckdb", *LOCAL])
def test_a_project_gives_what_it_gives_under_plain_dbt(kind, tmp_path):
    faults = []

    def run(*command, exit_code=0):
        done = site.cli(*command)
        assert done.exit_code == exit_code, "\n".join([*faults, done.output])
        return done.output

    def holds(expected, when, is_waiting=False):
        found = site.held()
        if is_waiting:  # Such a build may keep schemas of its own.
            found = {name: facts for name, facts in found.items() if "_project_" not in name}
        if kind in LOCAL:
            expected, found = for_files(expected), for_files(found)
        faults.extend(f"{when}: {line}" for line in catalogs.differences(expected, found))

    with site_on(kind, tmp_path) as site:
        plain = under_plain_dbt("duckdb" if kind in LOCAL else kind)

        first_load(site)
        run("run", "first")
        holds(plain["first_load"], "after the first run")

        second_load(site)
        run("run", "second")
        holds(plain["second_load"], "after the second run")

        edits(site)
        before = site.held()
        if "retired" not in run("preview"):
            faults.append("the preview does not name the table that has lost its model")
        holds(before, "after the preview", is_waiting=True)
        run("publish")
        holds(plain["edits"], "after publishing")

        bad_load(site)
        before = site.held()
        assert "negative_orders" in run("run", "second", exit_code=1)
        before[FAILURES]["rows"], before["marts.health"]["rows"] = [["5", "-50"]], [["-50"]]
        holds(before, "after the failed run", is_waiting=True)

        changes_out_of_sight(site)
        run("run", "second", "--if-changed")
        holds(plain["changes_out_of_sight"], "after --if-changed")
    assert not faults, "\n".join(faults)
