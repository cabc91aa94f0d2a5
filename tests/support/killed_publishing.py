"""Kills `publish` at each of its lines in turn, and prints what readers see after each kill."""

import gc
import json
import os
import signal
import sys

import project.run.preview  # noqa: F401  Imported once, for all the forks.
from project import Project

PUBLISHING = ("publish", "run", "_keep_only_changes", "discard")


def in_a_fork(work):
    if not (pid := os.fork()):
        work()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def publish(dies_at):
    seen = set()

    def on_line(frame, event, _):
        if event == "line":
            seen.add((frame.f_code, frame.f_lineno))
            if len(seen) == dies_at:
                os.kill(os.getpid(), signal.SIGKILL)
        return on_line

    def on_call(frame, *_):
        is_ours = f"project{os.sep}backends" in frame.f_code.co_filename
        return on_line if is_ours and frame.f_code.co_name in PUBLISHING else None

    sys.settrace(on_call)
    loaded.publish()


def look():
    rows = loaded.dataset("marts").query(sys.argv[1]).fetchall()
    print(json.dumps(list(map(int, rows[0]))), flush=True)


gc.disable()  # A collection in a fork would copy all of its memory.
loaded = Project.load()
look()
line = 1
while in_a_fork(lambda: publish(line)) == -signal.SIGKILL:  # noqa: B023
    look()
    line += int(sys.argv[2])
look()
