"""A writer changes related tables at random, while runs come and are killed.

ROUNDS=50 tries more of them, and PostgreSQL with a cursor too.
"""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from support.databases import Shop, needs_the_log

ROUNDS = int(os.environ.get("ROUNDS", "2"))
CURSOR, LOG = "incremental: u", "changes: log"
TABLES = {"customers": "id, total, u", "orders": "id, customer, amount, u"}
# True in every snapshot of the source.
UNBALANCED = """
    select id from (from customers where _deleted_at is null) c full join (
        select customer as id, sum(amount) as amount from orders
        where _deleted_at is null group by 1
    ) o using (id) where c.total is distinct from coalesce(o.amount, 0)
"""


def write(shop, stop):
    """Cursor values are drawn a little out of order, as they are by overlapping transactions."""
    chance, clock, ids = random.Random(1), count(100), count(100)
    customers, orders = [1], []
    with shop.connect() as connection:
        run = connection.cursor().execute
        while not stop.wait(0.02):
            now, customer = next(clock) ^ 31, chance.choice(customers)
            action = chance.choice(
                ["join", "leave", *["order"] * 4, "change", "cancel", "renumber"]
            )
            run("begin")
            if action == "join":
                customers.append(next(ids))
                run(f"insert into customers values ({customers[-1]}, 0, {now})")
            elif action == "leave" and customer != 1:
                customers.remove(customer)
                run(f"delete from orders where customer = {customer}")
                run(f"delete from customers where id = {customer}")
            elif action == "order" or not orders:
                orders.append(next(ids))
                run(f"insert into orders values ({orders[-1]}, {customer}, {now % 7}, {now})")
            else:
                order = chance.choice(orders)
                orders += [renumbered := next(ids)]
                statement = {
                    "change": f"update orders set amount = amount + 1, u = {now}",
                    "renumber": f"update orders set id = {renumbered}, u = {now}",
                }.get(action, "delete from orders")
                run(f"{statement} where id = {order} and id <> 1")
            total = "coalesce((select sum(amount) from orders where customer = customers.id), 0)"
            run(f"update customers set total = {total}, u = {now} where total <> {total}")
            run("commit")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        *[("mariadb", CURSOR), ("mysql", CURSOR), ("postgres", LOG), ("pgbouncer", LOG)],
        *[("postgres", CURSOR)] * (ROUNDS > 2),
    ],
)
def test_the_copy_is_always_one_snapshot_and_at_last_equal(kind, setting, request):
    shop = Shop(kind, request)
    if setting == LOG:
        needs_the_log(shop.server)
    shop.execute("""
        create table customers (id int primary key, total int, u int);
        create table orders (id int primary key, customer int references customers (id),
                             amount int, u int);
        insert into customers values (1, 0, 0); insert into orders values (1, 1, 0, 0)
    """)
    project = shop.declare(setting)
    stop, chance = threading.Event(), random.Random(2)
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write, shop, stop)
        try:
            for _ in range(ROUNDS):
                started = time.monotonic()
                shop.load()
                assert shop.rows(UNBALANCED) == []
                seconds = time.monotonic() - started
                with project.fork("run") as process:
                    spool = "_data/*/pipelines/load/tmp*"
                    while process.poll() is None and not any(project.root.glob(spool)):
                        time.sleep(0.01)
                    time.sleep(chance.random() * seconds)
                    process.kill()
                assert shop.rows(UNBALANCED) == []
        finally:
            stop.set()
        writer.result()
    shop.load()
    assert shop.differences() == {}
    for table, columns in TABLES.items():
        copied = shop.rows(f"select {columns} from {table} where _deleted_at is null order by id")
        assert copied == shop.execute(f"select {columns} from {table} order by id")
        assert len(copied) > 1
