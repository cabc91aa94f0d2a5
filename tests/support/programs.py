"""Programs that some tests need. CI installs them, so there a missing one is a failure."""

import os
import shutil

import pytest


def program(name):
    if path := shutil.which(name):
        return path
    give_up = pytest.fail if os.getenv("CI") == "true" else pytest.skip
    return give_up(f"{name} is not installed")
