"""The fixture `dlt_project`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from project.api.project import Project


@pytest.fixture
def dlt_project(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator["Project"]:
    """The project around the test file, on the `tests` profile, with a new data folder."""
    from project.api.project import Project

    project = Project.load(request.path.parent, "tests", data_dir=tmp_path_factory.mktemp("data"))
    # Plain dlt calls in the test, and imports from sources/, then belong to the project too.
    with project.context.active():
        yield project
