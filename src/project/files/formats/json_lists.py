"""Cuts a JSON document's list of objects out, so that they can be parsed as if they were lines.

That lets Arrow parse them, which nearly halves the time that a large document takes to load.
"""

import json
import re
from itertools import accumulate, repeat
from typing import NamedTuple

# The one object that is left of the list.
STAND_IN = {"_dlt_cut_out": 1}
DEPTH = 10
_TEXT = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_BEFORE_LIST = re.compile(rf'(?:[^"\[]++|{_TEXT}|\[(?![ \t\n]*\{{))*+\[[ \t\n]*')


def _contents(depth: int) -> str:
    inner = rf"|[\[{{]{_contents(depth - 1)}[\]}}]" if depth else ""
    return rf'[^"\[\]{{}}]*+(?:(?:{_TEXT}{inner})[^"\[\]{{}}]*+)*+'


class CutOut(NamedTuple):
    rest: str  # The document, with as many lines as it had.
    objects: list[str]
    lines: list[int]


def cut_out(text: str) -> CutOut | None:
    """The first such list, if it holds only objects. It checks no more than their brackets."""
    if not (before := _BEFORE_LIST.match(text)):
        return None
    item = re.compile(rf"(\{{{_contents(DEPTH)}\}})[ \t\n]*+(?:,[ \t\n]*+(?=\{{)|(?=\]))")
    objects, starts, at = [], [], before.end()
    while found := item.match(text, at):
        objects.append(found[1])
        starts.append(at)
        at = found.end()
    if not text.startswith("]", at):
        return None
    breaks = map(text.count, repeat("\n"), [0, *starts], [*starts, at])
    _, *lines, last = accumulate(breaks, initial=1)
    stand_in = json.dumps(STAND_IN) + "\n" * (last - lines[0])
    return CutOut(text[: before.end()] + stand_in + text[at:], objects, lines)
