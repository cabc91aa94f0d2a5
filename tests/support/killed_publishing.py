"""Kills `publish` at each of its lines in turn, and notes what readers see after each kill."""

import gc
import json
import os
import signal
import sys
from functools import partial

from project import Project

PUBLISHING = ("publish", "run", "_swap", "_copy_over", "take_from", "discard")


def in_a_fork(work):
    if not (pid := os.fork()):
        work()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def publish(loaded, dies_at):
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


def kill_in_turn(root, query, stride, log):
    """For a process of its own, which forks. `log` gets a line of JSON for each look."""
    import project.run.preview  # noqa: F401  Imported once, for all the forks.

    def look():
        [row] = loaded.dataset("marts").query(query).fetchall()
        with log.open("a", encoding="utf-8") as lines:
            print(json.dumps(list(map(int, row))), file=lines)

    gc.disable()  # A collection in a fork would copy all of its memory.
    loaded, line = Project.load(root), 1
    look()
    while in_a_fork(partial(publish, loaded, line)) == -signal.SIGKILL:
        look()
        line += stride
    look()
