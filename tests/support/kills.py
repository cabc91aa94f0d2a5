"""A real process that is killed as it enters or leaves one of the steps of a commit."""

import os
import pkgutil
import signal
import sys
from functools import partial, wraps
from itertools import count

from support import forks

LOAD = "project.load.packages:Packages.load"
IN_ONE_TRANSACTION = [
    "project.backends.commit.transaction:Transaction.commit",
    "dlt.destinations.job_client_impl:SqlJobClientBase.complete_load",
]
STEPS = {
    "delta": [
        "project.backends.tables.delta:Delta.commit",
        "project.backends.tables.journal:FileJournal.finish",
    ],
    "sqlalchemy": [
        "project.backends.commit.journal:SqlJournal.announce",
        "project.backends.commit.journal:SqlJournal.end",
        "project.backends.commit.journal:SqlJournal.finish",
    ],
}
ENDS = ["leaving commit of Transaction", "entering finish of"]


def run_until(folder, kind, point, *words):
    """Returns the exit code, and whether the load had stored its cursors by then."""
    first = partial(_die_at, [LOAD, *STEPS.get(kind, IN_ONE_TRANSACTION)], point)
    command = forks.Command(folder.root, words, {}, first)
    passed = command.communicate(300)[1]
    return command.returncode, any(sign in passed for sign in ENDS)


def _die_at(steps, point):
    points = count()

    def reach(name):
        print(name, file=sys.stderr, flush=True)
        if next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def watch(owner, name):
        usual = getattr(owner, name)

        @wraps(usual)
        def method(*arguments, **options):
            reach(f"entering {name} of {owner.__name__}")
            result = usual(*arguments, **options)
            reach(f"leaving {name} of {owner.__name__}")
            return result

        setattr(owner, name, method)

    for step in steps:
        owner, _, name = step.rpartition(".")
        watch(pkgutil.resolve_name(owner), name)
