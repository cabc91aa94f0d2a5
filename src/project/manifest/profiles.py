"""Choosing a profile, and laying it over the manifest."""

import os
import re
from pathlib import Path

from project.errors import UsageError, suggest
from project.manifest.document import Document, Keys, Node

BUILT_IN = ("dev", "tests")
PIN = Path(".dlt", "profile-name")
# Names become folder and file names.
NAME = re.compile(r"\w([\w\u0300-\u036f. -]{0,98}[\w\u0300-\u036f])?")
NAME_RULE = "Use at most 100 letters, digits, '_', '-' and '.'."


def profile_names(document: Document) -> list[str]:
    declared = document.root.find("profiles")
    return list(dict.fromkeys([*BUILT_IN, *(declared.entries if declared else ())]))


def chosen_profile(root: Path, flag: str | None, known: list[str]) -> str | None:
    """The profile that is asked for from outside dlt.yml, if any."""
    pin = root / PIN
    pinned = pin.read_text("utf-8-sig", errors="replace").strip() if pin.is_file() else None
    choices = {"": flag, " in DLT_PROFILE": os.getenv("DLT_PROFILE"), f" in {PIN}": pinned}
    for origin, name in choices.items():
        if name and name not in known:
            raise UsageError(f"unknown profile '{name}'{origin}", suggest(name, known))
        if name:
            return name
    return None


def apply_profile(document: Document, profile: str) -> Node:
    """The manifest as `profile` sees it."""
    tree = without(document.root, "profiles")
    for name in reversed(_lineage(document, profile)):
        if layer := document.root.find("profiles", name):
            tree = overlay(tree, without(layer, "extends"), ())
    return tree


def _lineage(document: Document, profile: str) -> list[str]:
    names, known = [profile], profile_names(document)
    while (parent := document.root.find("profiles", names[-1], "extends")) and parent.value:
        if not isinstance(parent.value, str):
            raise document.error(parent.place, "'extends' takes the name of one profile")
        if parent.value not in known:
            message = f"profile '{names[-1]}' extends '{parent.value}', which is not declared"
            raise document.error(parent.place, message, suggest(parent.value, known))
        if parent.value in names:
            circle = sorted(names[names.index(parent.value) :])
            place = document.root.place_of(("profiles", circle[0], "extends"))
            message = f"profiles extend each other in a cycle: {', '.join(circle)}"
            raise document.error(place, message, "Remove one 'extends'.")
        names.append(parent.value)
    return names


def without(node: Node, *keys: str) -> Node:
    entries = {name: item for name, item in node.entries.items() if name not in keys}
    return Node(entries, node.place, key_places=node.key_places)


def overlay(base: Node, layer: Node, keys: Keys) -> Node:
    """`keys` lead to both."""
    # An empty section or entity changes nothing; deeper down, null clears a value.
    if layer.value is None and isinstance(base.value, dict) and len(keys) <= 2:
        return base
    both_maps = isinstance(base.value, dict) and isinstance(layer.value, dict)
    if not both_maps or _changes_type(base, layer, keys):
        return layer
    entries = dict(base.value)
    for key, item in layer.value.items():
        entries[key] = overlay(entries[key], item, (*keys, key)) if key in entries else item
    places = base.key_places | layer.key_places
    return Node(entries, layer.place, key_places=places)


def _changes_type(base: Node, layer: Node, keys: Keys) -> bool:
    if len(keys) != 2 or keys[0] not in ("sources", "destinations"):
        return False
    old, new = base.find("type"), layer.find("type")
    if not new or new.value is None:
        return False
    before = str(old.value if old and old.value else keys[1])
    return before.removeprefix(f"{keys[0]}.") != str(new.value).removeprefix(f"{keys[0]}.")
