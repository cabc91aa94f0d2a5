"""Where a setting's value came from, for `config explain` and `config show`."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, TypedDict

from project.environment.config import ENVIRONMENT, MANIFEST, Settings, dig, merge, variable_name
from project.environment.scripts import module_keys
from project.errors import UsageError, suggest
from project.masking import MASK, masked

Keys = tuple[str, ...]
Origin = TypedDict("Origin", {"value": object, "from": str})


class Explained(Origin):
    key: str
    overrides: list[Origin]


def explain(settings: Settings, dotted: str) -> list[Explained]:
    """For each value at or below the key: the one that won, its origin, and those it beat."""
    keys = tuple(dotted.split("."))
    if not (found := list(_leaves(settings, keys))):
        known = [
            ".".join(path) for top in settings.manifest.data for path in _leaves(settings, (top,))
        ]
        raise UsageError(f"nothing sets '{dotted}'", suggest(dotted, known))
    explained: list[Explained] = []
    for leaf in found:
        winner, *beaten = (Origin({"value": v, "from": at}) for at, v in _origins(settings, leaf))
        explained.append({"key": ".".join(leaf), **winner, "overrides": beaten})
    return explained


def shown(settings: Settings) -> dict[str, Any]:
    """dlt.yml, masked. A type's file is filled in with the arguments that a run would give it."""
    data = dict(masked(settings.manifest.data))
    for name, template in settings.manifest.templates.items():
        found = ((key, _outside(settings, ("sources", name, key))) for key in template.arguments)
        given = {key: value for key, origins in found for _, value in islice(origins, 1)}
        data["sources"][name] |= masked(template.filled(given))
    return data


def _spellings(keys: Keys) -> tuple[Keys, Keys]:
    """The key in dlt.yml and in dlt's own configuration, which differ by one letter."""
    if keys[0] in ("destination", "destinations"):
        return ("destinations", *keys[1:]), ("destination", *keys[1:])
    return keys, keys


def _is_configurable(settings: Settings, keys: Keys) -> bool:
    """Only dlt.yml can say what a pipeline, a dataset or a source's type is."""
    if keys[0] in ("sources", "destination"):
        return keys[2:3] not in [("type",), ("tables",), ("with_args",), ("dbt",)]
    return keys[0] not in settings.manifest.data or keys[0] in settings.manifest.config


def _leaves(settings: Settings, keys: Keys) -> Iterator[Keys]:
    written, configured = _spellings(keys)
    outside = settings.get(*configured) if _is_configurable(settings, configured) else None
    value = merge([outside, _argument(settings, keys), dig(settings.manifest.data, written)])
    if isinstance(value, Mapping):
        for key in value:
            yield from _leaves(settings, (*keys, key))
    elif value is not None:
        yield keys


def _argument(settings: Settings, keys: Keys) -> object:
    """What dlt.yml, or else a type's file, gives an argument of that type."""
    is_in_source = keys[0] == "sources" and len(keys) > 2
    template = settings.manifest.templates.get(keys[1]) if is_in_source else None
    return dig(template.written_arguments(), keys[2:]) if template else None


def _outside(settings: Settings, keys: Keys) -> Iterator[tuple[str, object]]:
    _, configured = _spellings(keys)
    if _is_configurable(settings, configured):
        for layer, value in settings.candidates(*configured):
            if layer.name == ENVIRONMENT:
                yield f"the variable {variable_name(*configured)}", masked(value, keys[-1])
            elif layer.name != MANIFEST:
                yield layer.name, MASK if layer.holds_secrets else masked(value, keys[-1])


def _origins(settings: Settings, keys: Keys) -> Iterator[tuple[str, object]]:
    yield from _outside(settings, keys)
    manifest, (written, _) = settings.manifest, _spellings(keys)
    if (value := _argument(settings, keys)) is not None:
        at = manifest.document.locate(manifest.templates[keys[1]].arguments[keys[2]].place)
        yield f"{at.file}:{at.line}", masked(value, keys[-1])
    elif (value := dig(manifest.data, written)) is not None:
        winner = manifest.tree.find(*written)
        at = manifest.locate(*written)
        origin = f"{at.file}:{at.line}" if winner else "the default"
        yield origin, masked(value, keys[-1])
        if winner and (base := manifest.document.root.find(*written)) and base is not winner:
            line = manifest.document.locate(manifest.document.root.place_of(written)).line
            yield f"{MANIFEST}:{line}", masked(base.value, keys[-1])
    for place in module_keys(manifest, keys):
        for origin, value in _origins(settings, place):
            is_file = not origin.startswith("the variable")
            yield origin + f", under [{'.'.join(place[:-1])}]" * is_file, value
