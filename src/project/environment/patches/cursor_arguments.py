"""Two habits of dlt's verified sources, on which this version of dlt fails.

Test: `tests/extract/test_verified_sources.py`.
"""

import inspect
from typing import Any, get_args

from dlt.common.typing import extract_inner_type
from dlt.extract import DltResource
from dlt.extract.incremental import Incremental


def mend_cursor(resource: DltResource) -> None:
    if not resource.incremental:
        return
    # With no scheduler's interval, dlt raises. Our runs go on from the stored cursor.
    resource.incremental.allow_external_schedulers = False
    for parameter in inspect.signature(resource).parameters.values():
        cursor, annotation = parameter.default, parameter.annotation
        # dlt takes `Optional[Any]` for `Incremental[T]`, unless the cursor has a type already.
        if isinstance(cursor, Incremental) and not get_args(extract_inner_type(annotation)):
            vars(cursor).setdefault("__orig_class__", Incremental[Any])
