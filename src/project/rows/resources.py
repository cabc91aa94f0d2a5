"""What a dlt resource says of itself."""

import inspect
from typing import Any

from dlt.extract import DltResource
from dlt.extract.incremental import Incremental, IncrementalResourceWrapper


def incremental_of(resource: DltResource) -> Incremental[Any] | None:
    """A resource's cursor, also while it is only an argument of the resource's function."""
    step: Any = resource.incremental
    if not isinstance(step, IncrementalResourceWrapper):
        return step
    arguments = resource.explicit_args if resource.args_bound else None
    given = [step.incremental, *(arguments or {}).values()]
    defaults = [parameter.default for parameter in inspect.signature(resource).parameters.values()]
    return next((each for each in given + defaults if isinstance(each, Incremental)), None)


def replaces(resource: DltResource) -> bool:
    written: Any = resource.write_disposition
    return (written.get("disposition") if isinstance(written, dict) else written) == "replace"
