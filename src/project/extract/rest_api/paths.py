"""Paths into a JSON document, and a parent's values in the path of a URL."""

import re
from collections.abc import Sequence
from copy import copy
from string import Formatter
from typing import Any, cast

from dlt.common.jsonpath import compile_path
from dlt.sources.rest_api.typing import ResolvedParam
from jsonpath_ng import DatumInContext, JSONPath

# A slash stays, since a value such as `owner/repository` is meant to span segments.
ESCAPES = str.maketrans({"#": "%23", "?": "%3F"})


def json_path(keys: Sequence[str]) -> str:
    quoted = (key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else repr(key) for key in keys)
    return ".".join(quoted)


def placeholders(written: Any) -> set[str]:
    """The names in braces, anywhere in a part of a request."""
    if isinstance(written, str):
        return {name for _, name, _, _ in Formatter().parse(written) if name}
    parts = written.values() if isinstance(written, dict) else written
    return set().union(*map(placeholders, parts)) if isinstance(written, dict | list) else set()


def fields_of(document: Any, name: str) -> dict[str, Any]:
    """Each field under the name of its placeholder, such as `job.result.url`."""
    found = {name: document}
    for key, value in document.items() if isinstance(document, dict) else ():
        found |= fields_of(value, f"{name}.{key}")
    if isinstance(document, list) and document and all(isinstance(d, dict) for d in document):
        inner = [fields_of(item, name) for item in document]
        found |= {key: [each.get(key) for each in inner] for key in inner[0] if key != name}
    return found


class KeyOrPath(JSONPath):
    """`@odata.nextLink` is one key, which JSONPath would read as two."""

    def __init__(self, text: str) -> None:
        self.text, self.path = text, compile_path(text)

    def find(self, data: object) -> list[DatumInContext]:
        if isinstance(data, dict) and self.text in data:
            return [DatumInContext(data[self.text])]
        return self.path.find(data)

    def __str__(self) -> str:
        return self.text


class Escaped(JSONPath):
    """dlt would ask for `tags/c#/posts` as `tags/c`."""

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
