"""From written text to values: variables are filled in, and text stays text unless it is plainly
a number or a switch."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from project.manifest.document import Keys, Node

VARIABLE = re.compile(r"\{(?:env\.(\w+)(?::-((?:[^{}]|\{[^{}]*\})*))?|(\w+))\}")
NUMBER = re.compile(r"-?(0|[1-9]\d{0,99}|[1-9]\d{0,2}(_\d{3}){1,9})(\.\d+([eE][-+]\d+)?)?", re.A)
SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# dlt's boolean settings in places that have no model here.
SWITCH_KEYS = {
    *("parallelized", "selected", "root_key", "include_views", "resolve_foreign_keys"),
    *("defer_table_reflect", "extract_content", "stop_after_empty_page", "store_trace_info"),
    *("allow_external_schedulers", "deduplicated"),
}
# Below these keys 1.10 is not 1.1, and yes is a word.
TEXT_KEYS = {"params", "headers", "auth", "credentials", "project", "sheet", "table_names"}


class Values:
    """`unset` is told of each variable that has no value: where it is, and its name."""

    def __init__(self, variables: dict[str, str], unset: Callable[[Keys, str], None]) -> None:
        self.variables = variables
        self.unset = unset

    def of(self, node: Node, keys: Keys = ()) -> Any:
        if isinstance(node.value, dict):
            return {key: self.of(item, (*keys, key)) for key, item in node.value.items()}
        if isinstance(node.value, list):
            return [self.of(item, (*keys, index)) for index, item in enumerate(node.value)]
        if node.value is None:
            return None
        text = self.substitute(node.value, keys) if "{" in node.value else node.value
        if text.lower() in SWITCHES and _wants_switch(keys):
            return SWITCHES[text.lower()]
        return text if node.quoted or text != node.value else _unquoted(text, keys)

    def substitute(self, text: str, keys: Keys) -> str:
        def value(match: re.Match[str]) -> str:
            name, default, setting = match.groups()
            if setting:
                return self.variables.get(setting, match[0])
            if default is not None:
                return os.getenv(name) or self.substitute(default, keys)
            if name not in os.environ:
                self.unset(keys, name)
            return os.getenv(name, match[0])

        return VARIABLE.sub(value, text)


def fit(value: Any, wanted: Any, written: Node | None) -> Any:
    """`value` as the type annotation `wanted`, where YAML alone could not tell what was meant."""
    kind, parts = get_origin(wanted) or wanted, [a for a in get_args(wanted) if a is not NoneType]
    if value is None:
        return None
    if kind is Annotated or (kind in (Union, UnionType) and len(parts) == 1):
        return fit(value, parts[0], written)
    if kind is bool and isinstance(value, str):
        return SWITCHES.get(value.lower(), value)
    if kind is str and isinstance(value, int | float):
        # The value may have come from the environment, not from what was written.
        is_written = written and _unquoted(str(written.value), ()) == value
        return written.value if written and is_written else str(value)
    item = parts[-1] if parts else Any
    if kind in (dict, Mapping) and isinstance(value, dict):
        return {key: fit(v, item, written and written.find(key)) for key, v in value.items()}
    if kind in (list, Sequence, Iterable) and isinstance(value, list):
        return [fit(v, item, written and written.find(index)) for index, v in enumerate(value)]
    # Text that starts with [ is a list from the environment, which dlt reads.
    if kind in (list, Sequence, Iterable) and not str(value).startswith("["):
        return [fit(value, item, written)]
    return value


def _unquoted(text: str, keys: Keys) -> Any:
    if text.lower() in ("true", "false"):
        return SWITCHES[text.lower()]
    if not NUMBER.fullmatch(text):
        return text
    number = float(text) if "." in text else int(text)
    return number if str(number) == text or TEXT_KEYS.isdisjoint(keys) else text


def _wants_switch(keys: Keys) -> bool:
    if not TEXT_KEYS.isdisjoint(keys) or "vars" in keys:
        return False
    if keys[-1] in SWITCH_KEYS:
        return True
    if keys[-3:-2] == ("columns",):
        return keys[-1] not in ("name", "description")
    ours = ("sources", "pipelines", "datasets", "caches", "transformations")
    return keys[0] not in ours and (keys[0] != "destinations" or len(keys) > 2)
