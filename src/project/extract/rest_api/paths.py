"""Keeps a parent's value text inside a path: dlt would ask for `tags/c#/posts` as `tags/c`."""

from copy import copy
from typing import Any, cast

from dlt.sources.rest_api.typing import ResolvedParam
from jsonpath_ng import DatumInContext, JSONPath

# A slash stays, since a value such as `owner/repository` is meant to span segments.
ESCAPES = str.maketrans({"#": "%23", "?": "%3F"})


class Escaped(JSONPath):
    def __init__(self, field: JSONPath) -> None:
        self.field = field

    def find(self, data: object) -> list[DatumInContext]:
        return [DatumInContext(str(m.value).translate(ESCAPES)) for m in self.field.find(data)]


def escape_parent_values(endpoint: dict[str, Any], resolved: list[ResolvedParam]) -> None:
    """A value that starts the path is left alone: it may be a whole URL, query and all."""
    for parameter in list(resolved):
        placeholder = f"/{{{parameter.param_name}}}"
        if placeholder in endpoint["path"]:
            # A copy, because the same value may also fill a query parameter or a header.
            escaped = copy(parameter)
            escaped.param_name = f"escaped.{parameter.param_name}"
            escaped.field_path = Escaped(cast(JSONPath, parameter.field_path))
            endpoint["path"] = endpoint["path"].replace(placeholder, f"/{{{escaped.param_name}}}")
            resolved.append(escaped)
