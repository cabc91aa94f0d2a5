"""Stamps: for each need of a node, a text that changes whenever the thing does."""

import logging
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from project.backends.draft import Draft, Relation
from project.backends.readers.base import Readers
from project.outcome import Need
from project.transform.digest import content, files_in, table_digest, text_digest

ABSENT = "absent"
# For what a reader tells of the whole database. It need not exist.
ANY_SCHEMA = "public"
# Besides those of `needs.py`: one of the project's own views, which is known by its definition
# since what it reads has stamps too, and a relation of which only the presence counts.
STORED = ("table", "relation", "view", "present", "function")
TIMES = ("clock", "day")

# By `key`. None where a change cannot be told.
Stamps = dict[str, str | None]


def key(need: Need) -> str:
    kind, *names = need
    return Relation(*names).key if kind in STORED[:3] else " ".join(need)


def in_destination(draft: Draft, readers: Readers, needs: Iterable[Need], known: Stamps) -> Stamps:
    """The stamps of those needs that the database holds. The `known` ones are not read again."""
    listing = cache(lambda schema: readers(schema).tables())
    versions = cache(lambda schema: draft.versions(readers(schema)))
    views = cache(lambda schema: draft.views(readers(schema)) or readers(schema).views())
    functions = cache(lambda: readers(ANY_SCHEMA).functions())

    def stamp(kind: str, *names: str) -> str | None:
        try:
            if kind == "function":
                return text_digest([functions().get(names[0])])
            schema, name = names
            alike = [each for each in listing(schema) if each.casefold() == name.casefold()]
            if len(alike) != 1:
                return None if alike else ABSENT
            if kind == "present":
                return kind
            if kind == "view" and (definition := views(schema).get(alike[0])):
                return text_digest([definition])
            return versions(schema).get(alike[0]) or table_digest(readers(schema), alike[0])
        except Exception:  # Counts as changed. If it is wrong for dbt too, dbt says why.
            logging.getLogger("project").debug("%s has no stamp", names, exc_info=True)
            return None

    # Of two needs with one key, the later kind stays.
    stored = sorted((n for n in needs if n[0] in STORED), key=lambda need: STORED.index(need[0]))
    wanted = {key(need): need for need in stored}
    return {name: known[name] if name in known else stamp(*need) for name, need in wanted.items()}


def outside(needs: Iterable[Need], folder: Path, known: Stamps) -> Stamps:
    """The stamps of those that are neither in the database nor code. Paths start at `folder`."""

    def stamp(kind: str, name: str = "") -> str | None:
        if kind in TIMES:
            now = datetime.now(UTC)
            return str(now.date() if kind == "day" else now)
        if kind == "variable":
            return text_digest([name, name in os.environ, os.environ.get(name)])[:16]
        try:
            if kind == "folder":
                paths = [folder / name] if (folder / name).is_file() else [*files_in(folder / name)]
            else:
                pattern = Path(name).expanduser()
                start = Path(pattern.anchor) if pattern.anchor else folder
                paths = sorted(start.glob(str(pattern.relative_to(pattern.anchor))))
            contents = [(os.path.relpath(path, folder), content(path)) for path in paths]
        except (OSError, ValueError):
            return None
        return text_digest(contents)[:16] if paths or kind == "folder" else None

    wanted = {key(n): n for n in needs if n[0] in (*TIMES, "variable", "file", "folder")}
    return {name: known[name] if name in known else stamp(*need) for name, need in wanted.items()}
