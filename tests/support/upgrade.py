"""A shop's data day by day, of which a release stores the first days."""

import json

from support.backends import Shop
from support.projects import Folder
from support.releases import no_commit, state_keys

SOURCE = """
    import json
    from pathlib import Path

    import dlt
    from pydantic import BaseModel, field_validator

    class Payment(BaseModel):
        id: int
        cents: int

        @field_validator("cents")
        @classmethod
        def is_positive(cls, cents):
            assert cents > 0
            return cents

    @dlt.source
    def source():
        batch = json.loads(Path(__file__).with_name("batch.json").read_text(encoding="utf-8"))
        return [dlt.resource([rows], name=table) for table, rows in batch.items()]
"""
APPEND = {"write_disposition": "append"}
MERGE = {"write_disposition": "merge", "primary_key": "id"}
TABLES = {
    "events": APPEND | {"incremental": {"cursor_path": "seenAt"}},
    "visits": APPEND | {"incremental": {"cursor_path": "day", "lag": 2}},
    "people": MERGE | {"incremental": {"cursor_path": "day"}, "hash": ["email"], "drop": ["pin"]},
    "payments": MERGE | {"validate": "shop.Payment", "max_rejected": "100%"},
    "plans": {"write_disposition": {"disposition": "merge", "strategy": "scd2"}},
    "prices": {"write_disposition": "replace"},
}
ORDERS = APPEND | {"glob": "*.csv"}
DATASETS = {"shop": "raw", "inbox": "filed"}


def create(root, destination, **options):
    """`options` are reading options for the files."""
    inbox = {"type": "files", "path": "inbox", "tables": {"orders": ORDERS}, **options}
    return Shop(
        root,
        destination,
        files={"sources/shop.py": SOURCE, ".dlt/secrets.toml": 'hash_key = "0f8a-not-a-secret"'},
        sources={"shop": {"type": "shop.source", "tables": TABLES}, "inbox": inbox},
        pipelines={
            name: {"source": name, "destination": "lake", "dataset_name": dataset}
            for name, dataset in DATASETS.items()
        },
    )


def advance(shop, day):
    """The sources as they are on `day`. They give every earlier row again."""
    days = range(1, day + 1)
    # Only the state knows that this hidden field is no slip of the pen.
    pin = {"pin": "1234"} if day == 1 else {}
    shop.give(
        # Each day brings one more row at the cursor's last value, and one past it.
        events=[
            {
                "n": n,
                "seenAt": f"2024-01-0{n // 2 + 1}T10:00:00+01:00",
                "Größe (cm)": n / 4,
                "place": {"city": "Zoë's"},
                "tags": [f"tag {n}"],
            }
            for n in range(1, 2 * day + 1)
        ],
        visits=[{"day": n, "note": "", "paid": n == 1} for n in days],
        people=[
            {"id": 0, "day": day, "email": "ann@example.com", "pets": [f"cat {day}"]} | pin,
            *({"id": n, "day": n, "email": "bo@example.com", "pets": ["dog"]} for n in days),
        ],
        payments=[{"id": 0, "cents": "n/a"}, *({"id": n, "cents": 100 * n} for n in days)],
        plans=[{"name": "flat", "fee": 1.5}, {"name": "rising", "fee": day + 0.5}],
        prices=[{"day": day}],
    )
    header = "Order No;Zip;Total;Ordered;Client\n"
    for name, number in [(f"day {day}.csv", day), ("rewritten.csv", -day)]:
        line = f"{number};0{day}234;1.234,5{day};2{day}.01.2024;Müller Straßenbau für Köln\n"
        shop.write(f"inbox/{name}", (header + line).encode("cp1252"))


def everything(shop):
    """All that a user can read: every cell of every table, and the history."""
    found = {"history": shop.ok("history", "--json").json}
    for dataset in DATASETS.values():
        with shop.api().dataset(dataset).reader() as reader:
            for table in reader.tables():
                rows = reader.query(f"select * from {reader.qualified(table)}").read_all()
                found[f"{dataset}.{table}"] = sorted(map(repr, rows.to_pylist()))
    return found


def store(release, root, destination):
    """Days 1 and 2 are loaded. A limited run loads day 3, and a whole one is left pending."""
    shop = create(root, destination)
    advance(shop, 1)
    shop.ok("run", "shop")
    advance(shop, 2)
    shop.ok("run")
    advance(shop, 3)
    shop.ok("pipeline", "shop", "run", "--limit", 100)
    with no_commit(release):
        for name in DATASETS:
            assert shop.cli("pipeline", name, "run").exit_code == 1
    packages = shop.root.rglob("load/normalized/*/load_package_state.json")
    states = [json.loads(file.read_bytes()) for file in packages]
    orders = {key for state in states for key, value in state.items() if value}
    found = {"stored": everything(shop), "keys": [*state_keys(shop), *orders]}
    if destination["type"] == "ducklake":
        found["snapshots"] = shop.ok("dataset", "raw", "snapshots", "--json").json
    return found


def store_marts(root, edits=None):
    """Builds a project's marts, and leaves a preview of the edited models waiting."""
    folder = Folder(root)
    folder.ok("run")
    if edits:
        for model, sql in edits.items():
            folder.write(f"transformations/t/models/{model}.sql", sql)
        folder.api().preview()
