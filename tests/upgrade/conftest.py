import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.programs import give_up
from support.projects import REPOSITORY

import project


@pytest.fixture
def stored_by(tmp_path):
    """Calls a function of `support` with a release's code, and gives what it returned."""
    if not (releases := os.getenv("RELEASES")):
        give_up("RELEASES does not name a folder with each release's COMMIT/src")

    def call(release, function, *arguments):
        source, report = Path(releases, release, "src").resolve(), tmp_path / "report.json"
        asked = json.dumps([function.__module__, function.__name__, arguments], default=str)
        done = subprocess.run(
            [sys.executable, "-P", "-m", "support.releases", asked, report],
            env=os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{REPOSITORY / 'tests'}"},
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stderr
        code, result = json.loads(report.read_bytes())
        assert Path(code).is_relative_to(source)
        assert not Path(project.__file__).is_relative_to(source)
        return result

    return call
