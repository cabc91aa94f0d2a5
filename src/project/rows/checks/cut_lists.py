"""Lists inside a row that say they have more, as `{"data": […], "has_more": true}` does."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from project.errors import RunError
from project.rows.values.limits import MAX_NESTING

FLAGS = ("has_more", "hasMore", "has_next_page", "hasNextPage")
# Where a list's object may keep what it says of its pages.
PAGING = ("pageInfo", "page_info", "paging")
SIGNS = frozenset({*FLAGS, *PAGING, "next"})
# The keys under which such an object usually has its list.
LISTS = ("data", "nodes", "edges", "results", "items")
NESTING: frozenset[type] = frozenset({dict, list})


class CutList(NamedTuple):
    # The keys from the row to `part`, the object that has the list. It is a field of `parent`.
    path: tuple[str, ...]
    parent: dict[str, Any]
    part: dict[str, Any]
    # The keys from `part` to what says that there is more, and its link to the next page.
    sign: tuple[str, ...]
    link: str | None

    @property
    def name(self) -> str:
        return ".".join([*(k for k in self.path[:-1] if k not in (*LISTS, "node")), self.path[-1]])

    @property
    def key(self) -> str:
        lists = [key for key, value in self.part.items() if type(value) is list]
        return next((key for key in lists if key in LISTS), lists[0])


def cut_lists(rows: list[Any]) -> Iterator[CutList]:
    """A list may be replaced as it is given: its new items are looked through too."""
    if _has_any(rows):
        yield from _within(list(rows), ())


def refuse_cut_lists(
    table: str, rows: list[Any], action: Callable[[tuple[str, ...]], str | None]
) -> None:
    """`action` tells whether the table drops a field."""
    for cut in _within(rows, ()) if _has_any(rows) else ():
        if action(cut.path + cut.sign) == "drop":
            continue
        raise RunError(
            f"table '{table}': a row has only the first {len(cut.part[cut.key])} of its "
            f"'{cut.name}', and says that there are more",
            f"Have the source read the rest. For rest_api, write under the endpoint: nested: "
            f'{{{cut.name}: "PATH/{{parent.id}}"}}\n'
            f"To load such lists as they come, write under the table: "
            f"drop: [{'.'.join(cut.path + cut.sign[:1])}]",
        )


def _has_any(rows: list[Any]) -> bool:
    """A level at a time, which is several times quicker than `_within`."""
    parts = [row for row in rows if isinstance(row, dict)]
    lists: list[list[Any]] = []
    for depth in range(MAX_NESTING):
        values = [*chain.from_iterable(map(dict.values, parts)), *chain.from_iterable(lists)]
        if NESTING.isdisjoint(map(type, values)):
            break
        parts = [value for value in values if type(value) is dict]
        lists = [value for value in values if type(value) is list]
        if not SIGNS.isdisjoint(chain.from_iterable(parts)) and any(map(_sign, parts)):
            return True
        if depth > 3:  # A list that holds itself twice would double at each level.
            parts = list({id(part): part for part in parts}.values())
            lists = list({id(each): each for each in lists}.values())
    return False


def _within(value: Any, path: tuple[str, ...]) -> Iterator[CutList]:
    for item in value if type(value) is list else ():
        yield from _within(item, path)
    for key, part in value.items() if isinstance(value, dict) else ():
        if type(part) is dict and (sign := _sign(part)):
            yield CutList((*path, str(key)), value, part, *sign)
        yield from _within(part, (*path, str(key)))


def _sign(part: dict[str, Any]) -> tuple[tuple[str, ...], str | None] | None:
    if SIGNS.isdisjoint(part) or list not in map(type, part.values()):
        return None
    places = [((), part), *(((k,), part[k]) for k in PAGING if type(part.get(k)) is dict)]
    for at, said in places:
        flag = next((key for key in FLAGS if key in said), None)
        link = said.get("next") if at or "id" not in part else None  # A record's is a field.
        link = link.get("link") if type(link) is dict else link
        link = link if type(link) is str and "?" in link and " " not in link else None
        if said[flag] is True if flag else link:
            return (*at, flag or "next"), link
    return None
