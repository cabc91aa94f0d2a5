"""Makes the product's own database, whose accounts name their Stripe customers."""

import sqlite3
from contextlib import closing

ACCOUNTS = [
    (1, "Harbor Freight Lines", "enterprise", "cus_1"),
    (2, "Tin Roof Bakery", "self-serve", "cus_2"),
    (3, "Northlight Studio", "self-serve", "cus_3"),
    (4, "Still On Trial", "self-serve", None),
]

with closing(sqlite3.connect("app.db")) as database, database:
    database.execute(
        "create table if not exists accounts"
        " (id integer primary key, name text, segment text, stripe_customer_id text)"
    )
    database.executemany("replace into accounts values (?, ?, ?, ?)", ACCOUNTS)
