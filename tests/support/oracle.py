"""For the tests of random lives: a source that changes, and what its table must then hold."""

import os
import random
from collections import Counter
from contextlib import contextmanager
from itertools import count

# STEPS=n takes that many steps, on new seeds. SEED=n starts from that one.
STEPS = int(os.environ.get("STEPS", "0"))
FIRST_SEED = int(os.environ.get("SEED", random.randrange(10**9) if STEPS else 0))


def versions(rows):
    return Counter((row["id"], row["seen"]) for row in rows)


class Writer:
    """A pipeline, with its settings and its source's rows. Its ids are its own."""

    def __init__(self, name, chance, first_id, choices):
        self.name, self.chance, self.choices, self.first_id = name, chance, choices, first_id
        self.settings = {key: values[0] for key, values in choices.items()}
        for key in chance.sample(sorted(choices), 4):
            self.settings[key] = chance.choice(choices[key])
        self.ids, self.clock, self.rows = count(first_id), count(1), {}
        # By table, the versions that it may lack: accepted so, or seen by no cursor.
        self.excused = {"t": set(), "c": set()}
        for _ in range(5):
            self.change("insert")

    @property
    def pipeline(self):
        return self.name + self.settings["pipeline"]

    def is_own(self, row):
        return self.first_id <= row.get("id", 0) < self.first_id + 1000

    def change(self, what):
        id_ = next(self.ids) if what == "insert" else self.chance.choice(sorted(self.rows))
        if what == "delete" and len(self.rows) > 3:
            del self.rows[id_]
            return
        seen = next(self.clock)
        self.rows[id_] = {"id": id_, "seen": seen, "shop": id_ // 2, "tags": [seen] * (seen % 3)}

    def check(self, name, first, before, after, is_accepted, may_double, keeps_history):
        """For a table that keeps rows which a first load would not bring."""
        assert set(after) <= set(first) | set(before), f"{name} has a row from nowhere"
        ids, is_by_id = {id_ for id_, _ in after}, self.settings["cursor"] == "id"
        if is_accepted:
            self.excused[name] |= set(first) - set(after)
        if is_by_id:  # It does not see an update.
            self.excused[name] |= {row for row in first if row[0] in ids}
        assert set(first) - self.excused[name] <= set(after), f"{name} lacks a row"
        assert may_double or not after - (before | first), f"a row of {name} is doubled"
        if keeps_history:
            lost = {id_ for id_, _ in set(before) - set(after)}
            # A row that is read again under its key stands in for the versions at its cursor value.
            assert not lost or (is_by_id and lost <= ids), "history is lost"


@contextmanager
def telling(seed, log):
    """Adds the seed and the steps so far to a failure."""
    try:
        yield
    except Exception as error:
        error.add_note("\n".join([f"SEED={seed}", *log]))
        raise
