"""A manifest from text, with no dlt involved."""

import pytest

from project.errors import UsageError
from project.manifest import load_manifest


@pytest.fixture
def load(make_project):
    return lambda text, profile=None: load_manifest(make_project(text).root, profile)


@pytest.fixture
def refusal(load):
    """What the user is told about a faulty manifest."""

    def message(text, profile=None):
        with pytest.raises(UsageError) as caught:
            load(text, profile)
        return str(caught.value)

    return message
