"""Thousands of random steps in a project's life, with `decide` and `settle` on tables in memory.

After each run the tables equal their source, or the run stopped and its advice leads there.
STEPS=100000 takes more of them, on new seeds.
"""

import random
from collections import Counter
from copy import deepcopy

import pytest
from support import oracle, simulation
from support.oracle import FIRST_SEED, telling, versions
from support.simulation import FILE, ID, LOAD, PARENT, Dataset, Source, Table

from project.load.consent import Consent
from project.load.request import Extent, Request
from project.rows.spec.table import TableSpec, Writing
from project.rows.target.stored import Abilities

STEPS_A_LIFE = 20
LIVES = (oracle.STEPS or 3000) // STEPS_A_LIFE
# Seeds whose cases come once in a thousand lives.
RARE_LIVES = [700081, 700292, 703193, 703672, 704447, 260458756]
DESTINATIONS = [
    Abilities(atomic=True, can_widen=True, takes_rows_back=True, can_delete=True),
    Abilities(takes_rows_back=True, can_delete=True),
    Abilities(can_delete=True),
]
APPEND, BY_DEFAULT = Writing(), Writing(primary_key=[])
MERGE = Writing("merge", "delete-insert", ["id"])
GROUPS = Writing("merge", "delete-insert", [], ["shop"])
WRITINGS = [APPEND, APPEND, BY_DEFAULT, MERGE, MERGE, Writing("replace"), GROUPS]
WRITINGS += [Writing("merge", "cdc", ["id"]), Writing(primary_key=["id"])]
SETTINGS = {
    "writing": WRITINGS,
    "cursor": ["seen", "seen", None, "id"],
    "initial_value": [None, None, 3, 6],
    "nesting": [None, 5],
    "where": [None, None, "odd"],
    "child": [None, None, APPEND, MERGE, Writing("replace")],
    "pipeline": ["", "2"],
    "source": ["", "2"],
}
# What only an edit of dlt.yml, or of the other program's table, can settle.
DEAD_ENDS = ("no load of this project made it", "would remove the other's", "needs every row")


class Writer(oracle.Writer):
    def __init__(self, name, chance, first_id):
        super().__init__(name, chance, first_id, SETTINGS)
        self.has_files = chance.random() < 0.25

    def source(self, **how):
        given = self.settings
        cursor = given["cursor"]
        specs = {
            "t": TableSpec(
                *"ttt",
                given["writing"],
                is_default=given["writing"] is BY_DEFAULT and not self.has_files,
                cursor=cursor,
                cursor_rules=cursor and "max",
                initial_value=cursor and given["initial_value"],
                nesting=given["nesting"],
                origin={"where": "odd"} if given["where"] and not self.has_files else {},
            )
        }
        if given["child"] and not self.has_files:
            specs["c"] = TableSpec(*"ccc", given["child"])
        rows = [row for row in self.rows.values() if not specs["t"].origin or row["id"] % 2]
        rows = [row | {FILE: f"{row['id'] % 3}.csv"} for row in rows] if self.has_files else rows
        files = {f"{n}.csv" for n in range(3)} if self.has_files else None
        return Source(self.name + given["source"], specs, rows, files, self.name, **how)

    def first_load(self):
        source = self.source()
        spec, start = source.specs["t"], source.specs["t"].initial_value
        return versions(row for row in source.rows if not start or row[spec.cursor] >= start)


class Life:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.dataset, self.past = Dataset(chance.choice(DESTINATIONS)), []
        self.writers = [Writer("a", chance, 1), Writer("b", chance, 1001)][
            : chance.choice([1, 1, 2])
        ]
        self.log = [f"{w.name}: {w.settings}, files: {w.has_files}" for w in self.writers]
        self.log.append(str(self.dataset.abilities))
        self.seen = Counter()
        self.foreign, self.damaged = set(), set()

    def step(self):
        chance, writer = self.chance, self.chance.choice(self.writers)
        for _ in range(chance.randrange(3)):
            writer.change(chance.choice(["insert", "insert", "update", "delete"]))
        steps = [self.run] * 3 + [self.edit] * 3 + [self.load_a_part] * 3 + [self.meddle] * 2
        chance.choice([*steps, self.refresh, self.restore])(writer)

    def edit(self, writer):
        key = self.chance.choice(sorted(SETTINGS))
        if key in ("pipeline", "source") and len(self.writers) > 1:
            return self.run(writer)  # The other would see a stranger's rows until it has run.
        writer.settings[key] = self.chance.choice(SETTINGS[key])
        self.log.append(f"{writer.name}: {key} = {writer.settings[key]}")
        return self.chance.choice([self.run, self.run, self.load_a_part])(writer)

    def meddle(self, writer):
        """A person drops, empties or makes a table."""
        name = self.chance.choice(["t", "t", "t__tags", "c"])
        what = self.chance.choice(["drop", "drop", "empty", "empty", "make"])
        self.log.append(f"by hand: {what} {name}")
        self.dataset = self.dataset.copy()
        self.seen[what] += 1
        if what == "make":
            self.dataset.tables[name] = Table({"score"}, [{"score": 1}])
            self.foreign.add(name)
        elif what == "drop":
            self.dataset.tables.pop(name, None)
            self.foreign.discard(name)
        elif name in self.dataset.tables.keys() - self.foreign:
            self.dataset.tables[name].rows = []
        if name == "t__tags":
            self.damaged |= {row.get(ID) for row in self.dataset.rows("t")}
        self.chance.choice([self.run, self.run, self.load_a_part])(writer)

    def restore(self, writer):
        if self.past:
            self.log.append("restore")
            self.dataset, self.foreign, excused = self.chance.choice(self.past)
            self.foreign = set(self.foreign)
            for each, its in zip(self.writers, excused, strict=True):
                each.excused = deepcopy(its)
        self.run(writer)

    def load_a_part(self, writer):
        chance, spec = self.chance, writer.source().specs["t"]
        extent, how = Extent(limit=chance.randint(1, 3)), {}
        if (luck := chance.random()) < 0.3 and not writer.has_files:
            extent, how = Extent(), {"quota": chance.randint(0, 3)}
        elif luck < 0.6 and spec.cursor == "seen" and spec.writing.disposition != "replace":
            start = chance.randint(spec.initial_value or 0, 9)
            extent, how = Extent(is_range=True), {"range": (start, start + 4)}
        elif luck < 0.7 and "c" in writer.source().specs:
            extent, how = Extent(), {"chosen": {"t"}}
        before = self.own(writer)
        if not self.load(writer, extent, **how):
            self.seen["part"] += 1
            for name, after in self.own(writer).items():
                still_there = set(writer.first_load()) & set(before[name])
                assert still_there <= set(after), "a part stood in for the whole"

    def refresh(self, writer):
        if stops := self.load(writer, refresh="drop_sources"):
            stops = self.load(writer, refresh="drop_sources", accepts=stops)
        if stops:
            assert any(end in stop.error.message for stop in stops for end in DEAD_ENDS), stops
            return
        self.seen["refresh"] += 1
        writer.excused = {"t": set(), "c": set()}
        for name, rows in self.own(writer).items():
            assert rows == writer.first_load(), name
        self.check_nested_rows(writer)

    def run(self, writer):
        before, shown = self.own(writer), []
        while stops := self.load(writer, accepts=shown):
            self.seen["stop"] += 1
            if not all(stop.can_accept for stop in stops) or self.chance.random() < 0.3:
                return self.refresh(writer)
            assert not {s.subject for s in shown} & {s.subject for s in stops}, (
                "accepting is no use"
            )
            shown += stops
        self.seen["accepted" if shown else "run"] += 1
        if shown:
            self.damaged |= {row.get(ID) for row in self.dataset.rows("t")}
        for name, after in self.own(writer).items():
            self.check(writer, name, before[name], after, bool(shown))
        self.check_nested_rows(writer)
        return self.check_that_it_is_done(writer)

    def check(self, writer, name, before, after, is_accepted):
        first, specs = writer.first_load(), writer.source().specs
        spec, cursor = specs[name], specs["t"].cursor
        if spec.writing.loses == "table":
            assert after == first, name
            return
        appends = spec.appends and not (writer.has_files and not cursor)
        may_double = appends and not (cursor and not specs["t"].writing.loses)
        writer.check(name, first, before, after, is_accepted, may_double, appends)

    def check_nested_rows(self, writer):
        if "t__tags" in self.foreign:
            return
        tags = Counter((row[PARENT], row["value"]) for row in self.dataset.rows("t__tags"))
        rows = self.dataset.rows("t")
        assert {parent for parent, _ in tags} <= {row[ID] for row in rows}, "an orphan"
        for row in filter(writer.is_own, rows):
            if row[ID] not in self.damaged:
                assert tags[row[ID], row["seen"]] == len(row["tags"])

    def check_that_it_is_done(self, writer):
        """With nothing new, a run writes nothing."""
        if "t__tags" in self.dataset.tables and not self.dataset.rows("t__tags"):
            return  # A merge may have emptied it, or a person, so it is read again once.
        specs = writer.source().specs
        if specs["t"].cursor and not any(spec.writing.loses for spec in specs.values()):
            loads = dict(self.dataset.loads)
            assert not self.load(writer)
            assert self.dataset.loads == loads

    def own(self, writer):
        rows = {name: self.dataset.rows(name) for name in writer.source().specs}
        return {name: versions(filter(writer.is_own, its)) for name, its in rows.items()}

    def load(self, writer, extent=None, refresh=None, accepts=(), **how):
        """Returns the stops."""
        others = [each for each in self.writers if each is not writer]
        peers = {other.pipeline: other.source().name for other in others}
        request = Request(writer.pipeline, extent or Extent(), refresh, peers=peers)
        consent, before = Consent(bool(accepts)), self.dataset
        consent.withheld(accepts)
        self.log.append(f"{writer.name}: run {extent} {refresh} {how}, accepting {len(accepts)}")
        unchanged = repr(before) if self.chance.random() < 0.05 else None
        result = simulation.load(before, writer.source(**how), request, consent)
        assert unchanged is None or repr(before) == unchanged, "deciding has changed the facts"
        if isinstance(result, list):
            self.log += [f"    {stop.error.message}" for stop in result]
            return result
        for name in self.foreign:
            assert result.tables.get(name) == before.tables[name], "another program's table changed"
        for other in others:
            for name in before.tables.keys() & {"t", "c"} - self.foreign:
                theirs = [
                    [r for r in each.rows(name) if other.is_own(r)] for each in (before, result)
                ]
                assert theirs[0] == theirs[1], "another pipeline's rows changed"
        assert all(LOAD in row for name in {"t", "c"} - self.foreign for row in result.rows(name))
        self.past.append((before, set(self.foreign), [deepcopy(w.excused) for w in self.writers]))
        self.dataset = result
        return []


@pytest.mark.slow
def test_tables_equal_their_source_or_the_run_stops():
    seen = Counter()
    for seed in [*range(FIRST_SEED, FIRST_SEED + LIVES), *RARE_LIVES]:
        life = Life(seed)
        with telling(seed, life.log):
            for _ in range(STEPS_A_LIFE):
                life.step()
        seen += life.seen
    print(dict(seen))
    assert LIVES < 100 or (min(seen.values()) > 20 and len(seen) == 8), seen
