"""Adding an entity to the text of dlt.yml. Lines are only inserted, so the rest stays as typed."""

import re
from textwrap import indent
from typing import Any

import yaml

from project.errors import UsageError
from project.manifest.document import Document, Node

Lines = list[str]
STYLE: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 10**6}


def with_entry(text: str, section: str, name: str, entry: dict[str, Any]) -> str:
    document = Document(text)
    if document.root.find(section, name):
        place = document.root.place_of((section, name), at_key=True)
        raise document.error(place, f"{section[:-1]} '{name}' already exists", "Edit it there.")
    lines = _inserted(document, section, {name: entry})
    newline = "\r\n" if "\r\n" in text else "\n"
    edited = ("\ufeff" if text.startswith("\ufeff") else "") + newline.join(lines)
    if not _adds_only(document, edited, section, name):
        hint = f"Add this under '{section}' yourself:\n{_block({name: entry}, 2)}"
        raise UsageError(f"'{section}' is written in a way that cannot be edited safely", hint)
    return edited


def _inserted(document: Document, section: str, addition: dict[str, Any]) -> Lines:
    root, lines = document.root, list(document.lines)
    node = root.find(section)
    if node and node.closing_brace and (node.value or root.closing_brace):
        return _into_braces(lines, node, addition)
    if root.closing_brace and root.value:
        return _into_braces(lines, root, {section: addition})
    margin = min((column for _, column in root.key_places.values()), default=0)
    blocks = [item for item in (node, *root.value.values()) if item and not item.closing_brace]
    columns = (_first_key_column(item) for item in blocks if item.key_places)
    step = next(columns, margin + 2) - margin
    if node:
        start = root.key_places[section][0]
        lines[start] = re.sub(r":\s+(\{\s*\}|null|~)", ":", lines[start], count=1)
        later = [line for line, _ in root.key_places.values() if line > start]
        end = _end_of_block(lines, min(later, default=len(lines)), keep_comments=False)
        new = indent(_block(addition, step), " " * (margin + step))
    else:
        if root.closing_brace:
            lines[root.place[0]] = lines[root.place[0]].replace("{}", "", 1)
        end = _end_of_block(lines, len(lines), keep_comments=True)
        new = ("\n" if end else "") + indent(_block({section: addition}, step), " " * margin)
    return [*lines[:end], *new.split("\n"), *(lines[end:] if any(lines[end:]) else [""])]


def _first_key_column(node: Node) -> int:
    """A mapping's own place is that of its anchor, if it has one."""
    return node.place[1] if not node.anchored else min(node.key_places.values())[1]


def _end_of_block(lines: Lines, end: int, keep_comments: bool) -> int:
    """Step back over blank lines, and over comments that introduce the next section."""
    trailing = r"\s*|\.\.\.\s*" if keep_comments else r"\s*|\.\.\.\s*|#.*"
    while end and re.fullmatch(trailing, lines[end - 1]):
        end -= 1
    return end


def _into_braces(lines: Lines, node: Node, addition: dict[str, Any]) -> Lines:
    assert node.closing_brace
    line, column = node.closing_brace
    before = "".join([*lines[:line], lines[line][:column]]).rstrip()
    entry = yaml.safe_dump(addition, default_flow_style=True, **STYLE).strip()[1:-1]
    comma = "" if before.endswith((",", "{")) else ", "
    lines[line] = f"{lines[line][:column]}{comma}{entry}{lines[line][column:]}"
    return lines


def _block(addition: dict[str, Any], step: int) -> str:
    return yaml.safe_dump(addition, indent=step, **STYLE).rstrip()


def _adds_only(before: Document, edited: str, section: str, name: str) -> bool:
    try:
        old, new = _plain(before.root), _plain(Document(edited).root)
        del new[section][name]
    except (UsageError, KeyError, TypeError):
        return False
    return new == old | {section: old.get(section) or {}}


def _plain(node: Node) -> Any:
    if isinstance(node.value, list):
        return [_plain(item) for item in node.value]
    if isinstance(node.value, dict):
        return {key: _plain(item) for key, item in node.value.items()}
    return node.value
