"""Adding an entity to the text of dlt.yml. Lines are only inserted, so the rest stays as typed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from textwrap import indent
from typing import Any

import yaml

from project.errors import UsageError
from project.manifest.document import Document


def with_entry(text: str, section: str, name: str, entry: Mapping[str, object]) -> str:
    document = Document(text)
    if document.root.find(section, name):
        place = document.root.place_of((section, name), at_key=True)
        raise document.error(place, f"{section[:-1]} '{name}' already exists", "Edit it there.")
    newline = "\r\n" if "\r\n" in text else "\n"
    edited = newline.join(_inserted(document, section, {name: entry}))
    # Aliases and rare layouts could make the lines mean more, or less, than one new entry.
    with suppress(UsageError, KeyError, TypeError):
        old, new = document.root.plain(), Document(edited).root.plain()
        del new[section][name]
        if new == old | {section: old.get(section) or {}}:
            return edited
    hint = f"Add this under '{section}' yourself:\n{_dump({name: entry})}"
    raise UsageError(f"'{section}' is written in a way that cannot be edited safely", hint)


def _inserted(document: Document, section: str, addition: Mapping[str, object]) -> list[str]:
    root, lines = document.root, list(document.lines)
    node = root.find(section)
    if node and node.value and node.closing_brace:
        line, column, _ = node.closing_brace
        entry = _dump(addition, default_flow_style=True)[1:-1]
        lines[line] = f"{lines[line][:column].rstrip(', ')}, {entry}{lines[line][column:]}"
        return lines
    blocks = [item for item in (node, *root.value.values()) if item and not item.closing_brace]
    step = next((block.place[1] for block in blocks if block.entries and not block.anchored), 2)
    if node:
        start = root.key_places[section][0]
        lines[start] = re.sub(r":\s+(\{\s*\}|null|~)", ":", lines[start], count=1)
        later = [line for line, *_ in root.key_places.values() if line > start]
        end = _before(r"(#.*|\.\.\.)?\s*", lines, min(later, default=len(lines)))
        new = indent(_dump(addition, indent=step), " " * step)
    else:
        end = _before(r"(\.\.\.)?\s*", lines, len(lines))
        new = ("\n" if end else "") + _dump({section: addition}, indent=step)
    return [*lines[:end], *new.split("\n"), *(lines[end:] or [""])]


def _before(trailing: str, lines: list[str], end: int) -> int:
    """Step back over blank lines and the like."""
    while end and re.fullmatch(trailing, lines[end - 1]):
        end -= 1
    return end


def _dump(data: Mapping[str, object], **style: Any) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=999, **style).rstrip()
