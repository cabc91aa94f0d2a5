"""A project's life, at random: the source changes, dlt.yml is edited, and all kinds of run follow.

After each run the table equals the oracle, or the run stopped and the table is as it was.
LIVES=200 tries more of them, and other ones.
"""

import json
import os
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.projects import Folder

from project.errors import ProjectError

pytestmark = pytest.mark.usefixtures("databases_stay_open")

LIVES = int(os.environ.get("LIVES", "0"))
PAIRS = [("ducklake", "files"), ("duckdb", "sql")]
if LIVES:
    PAIRS += [("duckdb", "files"), ("ducklake", "sql")]
SEEN = Counter()
MODELS = """
    from pydantic import BaseModel, Field

    class Lax(BaseModel, extra="allow"):
        amount: int = Field(ge=-5)

    class Strict(BaseModel, extra="allow"):
        amount: int = Field(ge=0)
"""
LEAST = {None: -99, "models.Lax": -5, "models.Strict": 0}
OPTIONS = {
    "write_disposition": [None, "append", "replace", "merge", "scd2", "cdc"],
    "primary_key": [None, "id"],
    "merge_key": [None, None, "shop"],
    "incremental": [None, "seen", "seen", "id"],
    "validate": list(LEAST),
    "source": ["app", "renamed"],
    "pipeline": ["shop", "store"],
}
edits = st.sampled_from([(key, value) for key, values in OPTIONS.items() for value in values])
changes = st.lists(
    st.tuples(
        st.sampled_from(["insert", "insert", "update", "update", "delete", "column", "move"]),
        st.integers(0, 20),
        st.sampled_from([1, 2, 3, 4, -1, -9]),
    ),
    max_size=3,
)


class Oracle:
    """What table `t` must hold, and what it may hold besides. A row is (id, seen, amount)."""

    def __init__(self, kind, options):
        self.kind, self.options = kind, options

    @property
    def disposition(self):
        stated, cursor = self.options["write_disposition"], self.options["incremental"]
        if stated or self.options["primary_key"]:
            return stated or "merge"
        return "append" if self.kind == "files" else "merge" if cursor else "replace"

    def first_load(self, source):
        least = LEAST[self.options["validate"]]
        return {(id_, r["seen"], r["amount"]) for id_, r in source.items() if r["amount"] >= least}

    def check(self, source, before, after, is_fresh):
        """`is_fresh`: the run started the table anew."""
        first, cursor = self.first_load(source), self.options["incremental"]
        by_file = self.kind == "files" and not cursor
        is_exact = self.disposition == "replace" or by_file
        is_exact |= self.disposition in ("scd2", "cdc") and not self.options["merge_key"]
        if is_fresh or is_exact:
            assert after == Counter(first)
            return
        if self.disposition == "append" and not cursor and not by_file:
            # Every run adds all rows, and they take the place of a limited run's.
            assert set(after) == set(before) | first
            return
        # History: a version that was stored, of a row that has since changed or gone.
        assert set(after) - first <= set(before)
        assert not after - (before | Counter(first)), "a row is doubled"
        # A cursor on the id does not see an update.
        seen = {row[0] for row in after} if cursor == "id" else set()
        assert {row for row in first if row[0] not in seen or row in before} <= set(after)
        if self.disposition == "append" and not by_file:
            assert set(before) <= set(after), "history is lost"


class Life(RuleBasedStateMachine):
    destination = kind = None

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Folder(Path(self.scratch.name), "", {"sources/models.py": MODELS})
        self.options = {key: values[0] for key, values in OPTIONS.items()}
        self.oracle = Oracle(self.kind, self.options)
        self.source, self.clock, self.ids = {}, count(1), count(1)
        self.columns, self.places = ["shop", "seen", "amount"], ["", "", ""]
        self.stored = Counter()

    def teardown(self):
        self.scratch.cleanup()

    @initialize(first=st.lists(edits, max_size=4))
    def start(self, first):
        self.options.update(first)
        self.change([("insert", 0, 1)] * 6)
        self.run([], None)

    @rule(changed=changes, edit=st.none() | edits)
    def run(self, changed, edit):
        self.options.update([edit] if edit else [])
        self.change(changed)
        before = self.stored
        if self.load():
            self.oracle.check(self.source, before, self.stored, not before)
            self.check_rejects()
        else:
            self.refresh()

    @rule(changed=changes, edit=edits)
    def edit(self, changed, edit):
        self.run(changed, edit)

    @rule()
    def refresh(self):
        if self.load("--full-refresh"):
            self.oracle.check(self.source, Counter(), self.stored, is_fresh=True)
            self.check_rejects()

    @rule(changed=changes, limit=st.integers(1, 3), start=st.none() | st.integers(0, 12))
    def load_a_part(self, changed, limit, start):
        self.change(changed)
        before = self.stored
        self.load(*["--limit", limit] if start is None else ["--from", start, "--to", start + 4])
        first = self.oracle.first_load(self.source)
        assert set(self.stored) - set(before) <= first
        assert first & set(before) <= set(self.stored), "a part stood in for the whole"
        self.run([], None)

    @precondition(lambda self: self.destination == "ducklake" and self.stored)
    @rule(back=st.integers(1, 3))
    def restore(self, back):
        lake = self.folder.api().dataset("raw").lake
        lake.restore(lake.snapshots()[-back:][0]["snapshot"])
        self.stored = self.read()
        SEEN["restore"] += 1
        self.run([], None)

    def change(self, changed):
        for what, pick, amount in changed:
            id_ = sorted(self.source)[pick % len(self.source)] if self.source else None
            if what == "insert":
                id_ = next(self.ids)
            if what in ("insert", "update"):
                self.source[id_] = {"shop": id_ % 2, "seen": next(self.clock), "amount": amount}
            elif what == "delete" and len(self.source) > 4:
                del self.source[id_]
            elif what == "column":
                self.columns.append(f"extra{len(self.columns)}")
            elif what == "move":
                self.places[pick % 3] = "" if self.places[pick % 3] else "archive/"
        rows = [[id_, *(row.get(c, 7) for c in self.columns)] for id_, row in self.source.items()]
        (self.write_files if self.kind == "files" else self.write_database)(rows)

    def write_files(self, rows):
        for number, place in enumerate(self.places):
            lines = [["id", *self.columns], *(row for row in rows if row[0] % 3 == number)]
            text = "".join(",".join(map(str, line)) + "\n" for line in lines)
            for old in self.folder.root.glob(f"inbox/**/t_{number}.csv"):
                old.unlink()
            self.folder.write(f"inbox/{place}t_{number}.csv", text)

    def write_database(self, rows):
        columns = ", ".join(f"{name} integer" for name in self.columns)
        with closing(sqlite3.connect(self.folder.root / "app.db")) as database, database:
            database.execute("drop table if exists t")
            database.execute(f"create table t (id integer primary key, {columns})")
            database.executemany(f"insert into t values ({', '.join('?' * len(rows[0]))})", rows)

    def write_manifest(self):
        table = {k: v for k, v in self.options.items() if v and k not in ("source", "pipeline")}
        if table.get("write_disposition") in ("scd2", "cdc"):
            table["write_disposition"] = {
                "disposition": "merge",
                "strategy": self.oracle.disposition,
            }
        source = {"type": "sql_database", "credentials": "sqlite:///app.db"}
        source = {"type": "files", "path": "inbox"} if self.kind == "files" else source
        name = self.options["source"]
        pipeline = {"source": name, "destination": self.destination, "dataset_name": "raw"}
        manifest = {
            "sources": {name: source | {"tables": {"t": table | {"max_rejected": "100%"}}}},
            "pipelines": {self.options["pipeline"]: pipeline},
        }
        self.folder.write("dlt.yml", yaml.safe_dump(manifest))

    def load(self, *options):
        self.write_manifest()
        result = self.folder.cli("pipeline", self.options["pipeline"], "run", *options)
        before, self.stored = self.stored, self.read()
        SEEN[f"{options[0] if options else 'run'}: {'stopped' if result.exit_code else 'ok'}"] += 1
        if result.exit_code:
            assert self.stored == before
            is_guided = result.exit_code == 2 or "--full-refresh" in result.stderr
            assert is_guided and "Error" not in result.stderr, result.stderr
        return not result.exit_code

    def query(self, sql):
        with suppress(ProjectError):
            return self.folder.api().dataset("raw").query(sql).rows()
        return []

    def read(self):
        ended = ("_dlt_valid_to", "_deleted_at")
        rows = (row for row in self.query("from t") if not any(map(row.get, ended)))
        return Counter((row["id"], row["seen"], row["amount"]) for row in rows)

    def check_rejects(self):
        """A row that is loaded as the source has it now is not listed."""
        if self.options["validate"]:
            listed = {json.loads(row["record"])["id"] for row in self.query("from _rejected")}
            loaded = {row[0] for row in self.oracle.first_load(self.source) if row in self.stored}
            assert not listed & loaded


@pytest.mark.slow
@pytest.mark.parametrize(("destination", "kind"), PAIRS)
def test_a_table_equals_its_source_or_the_run_stops(destination, kind):
    SEEN.clear()
    run_state_machine_as_test(
        type("Life", (Life,), {"destination": destination, "kind": kind}),
        settings=settings(
            max_examples=LIVES or 2,
            stateful_step_count=12 if LIVES else 4,
            derandomize=not LIVES,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
    print(dict(SEEN))
    assert SEEN["run: ok"]
