"""Plain values into models, with each mistake put in the user's words."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from project.errors import UsageError, suggest
from project.manifest import models
from project.manifest.document import Document, Keys, Node
from project.manifest.profiles import NAME, NAME_RULE
from project.manifest.values import DLT_SECTIONS

M = TypeVar("M", bound=models.Model)

SECTIONS = ("project", *models.ENTITIES, "profiles")
HOLDERS = ("x-", "_", ".")
NESTED = {
    "run_config": models.RunConfig,
    "retry_policy": models.RetryPolicy,
    "inputs": models.Binding,
    "outputs": models.Binding,
}
EXPECTED = {
    "string": "text",
    "path": "a path",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a mapping of keys to values",
    "model": "a mapping of keys to values",
}


class Checker:
    """Collects the mistakes in `tree`."""

    def __init__(self, document: Document, tree: Node) -> None:
        self.document = document
        self.tree = tree
        self.mistakes: list[UsageError] = []

    def refuse(self, keys: Keys, message: str, hint: str | None, at_key: bool = False) -> None:
        self.mistakes.append(self.document.error(self.tree.place_of(keys, at_key), message, hint))

    def mapping(self, value: object, keys: Keys) -> dict[str, Any]:
        if value is not None and not isinstance(value, dict):
            hint = "Below it go indented 'name: value' lines: a space after ':', and no '-'."
            self.refuse(keys, f"{_dotted(keys)} must be {EXPECTED['dict']}", hint)
        return value if isinstance(value, dict) else {}

    def sections(self) -> None:
        for name in self.tree.entries:
            # dlt reads one pipeline's own configuration from a section of its name.
            is_pipeline = self.tree.find("pipelines", name)
            if not is_pipeline and (hint := _misplaced(name, self.tree.value[name])):
                self.refuse((name,), f"unknown section '{name}'", hint, at_key=True)

    def named(self, section: str, entries: object) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, entry in self.mapping(entries, (section,)).items():
            if not NAME.fullmatch(name):
                self.refuse((section, name), f"'{name}' cannot be a name", NAME_RULE, at_key=True)
            elif entry is None or isinstance(entry, dict):
                yield name, entry or {}
            else:
                self.mapping(entry, (section, name))

    def build(self, model: type[M], entry: dict[str, Any], keys: Keys) -> M:
        """The model, without its faulty keys so that the rest can still be checked."""
        entry = {k: v for k, v in entry.items() if v is not None or k not in _keys_of(model)}
        try:
            return model.model_validate(entry)
        except ValidationError as error:
            faults = error.errors()
        for fault in faults:
            self._explain(fault, model, keys)
        return model.model_validate(_without(entry, {fault["loc"] for fault in faults}))

    def _explain(self, fault: ErrorDetails, model: type[M], base: Keys) -> None:
        keys, kind = base, fault["type"]
        # pydantic's path has steps that were not written: a union's arm, a lone item's index.
        for key in fault["loc"]:
            keys = (*keys, key) if self.tree.find(*keys, key) else keys
        if kind == "extra_forbidden":
            hint = suggest(str(keys[-1]), _keys_of(_model_at(model, fault["loc"])))
            self.refuse(keys, f"unknown key '{keys[-1]}' in {_dotted(keys[:-1])}", hint, True)
        elif kind == "missing":
            self.refuse(keys, f"{_dotted(keys)} has no '{fault['loc'][-1]}'", "Add that key.")
        elif kind == "value_error":
            problem, hint = fault["ctx"]["error"].args
            self.refuse(keys, f"{_dotted(keys)}: {problem}", hint)
        elif kind == "literal_error":
            hint = suggest(fault["input"], fault["ctx"]["expected"].split("'")[1::2])
            self.refuse(keys, f"{_dotted(keys)}: '{fault['input']}' is not allowed here", hint)
        else:
            expected = EXPECTED.get(kind.split("_")[0]) or fault["msg"].partition(" be ")[2]
            self.refuse(keys, f"{_dotted(keys)} must be {expected}", None)


def _without(entry: dict[str, Any], faulty: set[Keys]) -> dict[str, Any]:
    below: dict[object, set[Keys]] = {}
    for key, *rest in faulty:
        below.setdefault(key, set()).add(tuple(rest))
    kept = {}
    for key, value in entry.items():
        if key not in below:
            kept[key] = value
        elif isinstance(value, dict) and all(keys and keys[0] in value for keys in below[key]):
            kept[key] = _without(value, below[key])
    return kept


def holds_anchors(name: str, node: Node) -> bool:
    """Whether a section is there only to be aliased, as `x-defaults: &defaults` is."""
    anchored = any(item.anchored for item in (node, *node.entries.values()))
    return name.startswith(HOLDERS) or (anchored and name not in {*SECTIONS, *DLT_SECTIONS})


def _misplaced(name: str, node: Node) -> str | None:
    """A hint, if dlt would ignore this section as configuration that it does not know."""
    if name == "profiles":
        return "A profile cannot hold profiles: use 'extends'."
    if name == "destination" and any(entry.find("type") for entry in node.entries.values()):
        return "Did you mean 'destinations'? This one is dlt's configuration, and takes no `type`."
    if name in SECTIONS or name in DLT_SECTIONS or name.startswith(HOLDERS):
        return None
    if name == "extends":
        return "It belongs in a profile."
    known = {*SECTIONS, *DLT_SECTIONS, "extends"} - {"destination"}
    if near := get_close_matches(name.lower(), known, n=1, cutoff=0.8):
        return f"Did you mean '{near[0]}'?"
    if name in models.Settings.model_fields:
        return "Indent it under 'project'."
    if {"source", "destination"} <= set(node.entries) and not node.anchored:
        return "Indent it under 'pipelines'."
    return None


def _model_at(model: type, keys: Keys) -> type:
    if keys[0] == "tables" and len(keys) > 1:
        return models.TableEntry
    return next((NESTED[str(key)] for key in reversed(keys[:-1]) if key in NESTED), model)


def _keys_of(model: type) -> list[str]:
    if not issubclass(model, models.Model):
        return list(model.__annotations__)
    return [field.alias or name for name, field in model.model_fields.items()]


def _dotted(keys: Keys) -> str:
    return ".".join(key for key in keys if isinstance(key, str))
