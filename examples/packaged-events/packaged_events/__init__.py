"""This project as a package: `packaged_events.load().dataset(NAME)` reads what it has loaded."""

import sys
from pathlib import Path

from project import Project

HERE = Path(__file__).parent


def load(profile: str | None = None, data_dir: str | Path | None = None) -> Project:
    """`data_dir` names a folder of local data, such as a colleague's _data/prod."""
    return Project.load(HERE, profile, data_dir=data_dir)


def main() -> None:
    """The `project` command, for this project wherever it is installed."""
    from project import cli

    sys.argv[1:1] = ["--project-dir", str(HERE)]
    cli.main()
