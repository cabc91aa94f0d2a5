"""The released commits. As a script, it calls a function while `project` is one of them."""

import gc
import json
import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import project

FIRST, SECOND = RELEASES = ["1ccdbd6", "e2aefb8"]


@contextmanager
def no_commit(release):
    """A run inside the block leaves its load pending."""
    home = "project.steps.load.packages" if release == FIRST else "project.load.packages"
    with patch(f"{home}.Packages.load", side_effect=ConnectionError("the line went dead")):
        yield


def state_keys(folder):
    """Those that the project's pipelines hold in their sources' state."""
    states = (json.loads(file.read_bytes()) for file in folder.root.rglob("pipelines/*/state.json"))
    return sorted({key for state in states for each in state["sources"].values() for key in each})


if __name__ == "__main__":
    gc.set_threshold(500_000, 50, 100)
    module, function, arguments = json.loads(sys.argv[1])
    result = getattr(import_module(module), function)(*arguments)
    Path(sys.argv[2]).write_text(json.dumps([project.__file__, result]), encoding="utf-8")
