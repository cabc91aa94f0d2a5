"""The same made-up orders in each form that a source may have them."""

import duckdb

ITEMS = 2
# For DuckDB alone: a program that runs the SQL it is given, and the lake that it writes.
ALONE = "import sys, duckdb; duckdb.connect().execute(sys.argv[1])"
LAKE = "attach 'ducklake:sqlite:alone.sqlite' as db (data_path 'alone.files')"
NESTED = """
select order_id, {name: customer, address: {zip: zip, country: country}} as buyer, amount, quantity,
    ordered_on, updated_at, paid, note,
    [{sku: 'A' || order_id % 997, price: amount}, {sku: 'B' || quantity, price: 1.5}] as items
"""
GERMAN = """
select * replace (replace(amount::varchar, '.', ',') as amount,
    strftime(ordered_on, '%d.%m.%Y') as ordered_on,
    strftime(updated_at, '%d.%m.%Y %H:%M:%S') as updated_at)
"""
SQLITE = """
create table orders (order_id integer, zip text, customer text, country text, amount numeric(9, 2),
    quantity integer, ordered_on date, updated_at timestamp, paid boolean, note text)
"""


def select(rows: int) -> str:
    return f"""
    select i as order_id, lpad((hash(i) % 99999)::varchar, 5, '0') as zip,
        'Customer ' || hash(i + 1) % 50000 as customer, ['DE', 'US', 'FR'][i % 3 + 1] as country,
        (hash(i + 2) % 1000000 / 100)::decimal(9, 2) as amount, i % 50 as quantity,
        date '2020-01-01' + (i % 1500)::int as ordered_on,
        timestamp '2020-01-01' + to_seconds(i * 7) as updated_at, i % 2 = 0 as paid,
        'note, number ' || i as note
    from range({rows}) as t(i)
    """


def write(form: str, rows: int, place: str) -> None:
    made = f"({select(rows)})"
    with duckdb.connect() as connection:
        if form == "xlsx":
            _write_workbook(connection.sql(made), place)
        elif form == "sqlite":
            _write_sqlite(connection.sql(f"select columns(*)::varchar from {made}"), place)
        elif form == "postgres":
            connection.execute(f"attach '{place}' as pg (type postgres)")
            connection.execute(f"create table pg.orders as from {made}")
        else:
            shape = {"nested.jsonl": NESTED, "german.csv": GERMAN}.get(form, "")
            options = {"german.csv": "(delimiter ';')", "json": "(array true)"}.get(form, "")
            connection.execute(f"copy ({shape} from {made}) to '{place}' {options}")


def reading(form: str, place: str) -> tuple[str, str]:
    """For DuckDB alone: a statement to run first, and the rows."""
    if form in ("sqlite", "postgres"):
        return f"attach '{place}' as source (type {form}, read_only)", "source.orders"
    if form == "german.csv":
        formats = "dateformat = '%d.%m.%Y', timestampformat = '%d.%m.%Y %H:%M:%S'"
        return "", f"read_csv('{place}', decimal_separator = ',', {formats})"
    return "", f"'{place}'"


def checksum(form: str, hashed: bool) -> str:
    """Of the table `orders`. A nested object's columns are known by how their names end."""
    customer = "''" if hashed else "columns('^(customer|buyer__name)$')"
    return f"""
    select count(*), sum(hash(order_id::bigint, amount::decimal(9, 2), quantity::bigint,
        ordered_on::date, epoch(updated_at), paid::bool, note)),
        sum(hash(columns('zip$'))), sum(hash(columns('country$'))), sum(hash({customer}))
    from orders
    """


def _write_workbook(rows: duckdb.DuckDBPyRelation, file: str) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [rows.columns, *rows.fetchall()]:
        sheet.append(row)
    book.save(file)


def _write_sqlite(rows: duckdb.DuckDBPyRelation, file: str) -> None:
    import sqlite3
    from contextlib import closing

    with closing(sqlite3.connect(file)) as database, database:
        database.execute(SQLITE)
        insert = "insert into orders values (?, ?, ?, ?, ?, ?, ?, ?, ? = 'true', ?)"
        while page := rows.fetchmany(100_000):
            database.executemany(insert, page)
