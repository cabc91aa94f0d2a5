"""What we change on dlt's pipelines."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import dlt

# dlt reads its configuration when these are called, whichever project is active by then.
LATE_READERS = ("run", "extract", "normalize", "load", "sync_destination", "sync_schema", "drop")


def keep_in_project(
    pipeline: dlt.Pipeline, active: Callable[[], AbstractContextManager[None]]
) -> None:
    """Test: `tests/environment/test_context.py`."""
    for method in LATE_READERS:
        setattr(pipeline, method, active()(getattr(pipeline, method)))  # type: ignore[operator]
