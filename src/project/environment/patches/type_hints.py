"""dlt works out the same classes' annotations hundreds of times a load, checks its own default
hints for each copy of a schema, and builds a parser for each JSONPath.

Test: `test_a_run_resolves_its_destination_once`.
"""

from functools import lru_cache
from typing import Any

from dlt.common import jsonpath, validation
from dlt.common.configuration.specs import BaseConfiguration
from dlt.common.schema import schema

# dlt makes a class for each decorated function, so the number kept has a limit.
KEPT = 512

_dlts_fields: Any = lru_cache(KEPT)(vars(BaseConfiguration)["get_resolvable_fields"].__func__)
_dlts_hints = vars(validation)["get_type_hints"]
_hints: dict[type, dict[str, Any]] = {}
_valid: set[str] = set()


def remember_type_hints() -> None:
    BaseConfiguration.get_resolvable_fields = classmethod(lambda cls: dict(_dlts_fields(cls)))  # type: ignore[method-assign,assignment]
    # Else `if configuration:` takes its length, which examines every field.
    BaseConfiguration.__bool__ = lambda self: any(True for _ in self)  # type: ignore[attr-defined]
    vars(validation)["get_type_hints"] = _remembered
    vars(schema)["validate_dict"] = _validate_once
    vars(jsonpath)["_parse"] = lru_cache(KEPT)(vars(jsonpath)["_parse"])


def _remembered(spec: type, globalns: dict[str, Any] | None) -> dict[str, Any]:
    if spec not in _hints:
        _hints[spec] = _dlts_hints(spec, globalns=globalns)
    return _hints[spec]


def _validate_once(*arguments: Any, **options: Any) -> None:
    if (asked := repr([arguments, options])) not in _valid:
        validation.validate_dict(*arguments, **options)
        _valid.add(asked)
