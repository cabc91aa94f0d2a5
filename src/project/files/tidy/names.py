"""Matches a file's headers to a table's columns, whatever their case and spacing."""

from collections import Counter
from collections.abc import Iterable

from project.files.part import Part
from project.rows.naming import fold, spell

RESERVED = {
    "_file",
    "_sheet",
    "_line",
    "_error",
    "_dlt_line",
    "_dlt_error",
    "_dlt_id",
    "_dlt_load_id",
}


class Headers:
    """A column keeps the spelling that `seen` remembers, else one that is `known`."""

    def __init__(self, seen: dict[str, str], known: Iterable[str], fields: Iterable[str]) -> None:
        self._seen = seen
        self._known = {_loosely(name): name for name in known}
        self._fields = {_loosely(name): name for name in fields}

    def names(self, part: Part, headers: list[str]) -> list[str]:
        own = [" ".join(header.split()) or f"column_{n}" for n, header in enumerate(headers, 1)]
        names, taken, spelled = list(own), set(RESERVED), set(map(_exactly, own))
        # By spelling, so that `userId` and `user_id` keep their columns when they swap places.
        for i in sorted(range(len(own)), key=lambda i: (own[i] != _exactly(own[i]), own[i])):
            name, count = own[i], 1
            while _exactly(name) in taken or (count > 1 and _exactly(name) in spelled):
                name = f"{own[i]}_{(count := count + 1)}"
            if count > 1:
                part.note(f"the header '{own[i]}' is taken, so column {i + 1} is '{name}'")
            taken.add(_exactly(name))
            names[i] = name
        # Names that are alike keep their own spellings. So do `Column1_2` and `column_12`.
        alike = Counter(map(_loosely, own)) | Counter(map(_loosely, names))
        return [name if alike[_loosely(name)] > 1 else self._spelling(name) for name in names]

    def _spelling(self, name: str) -> str:
        key = _loosely(name)
        return self._fields.get(key) or self._seen.setdefault(key, self._known.get(key, name))


def _exactly(name: str) -> str:
    return "_" * name.startswith("_") + spell(name)


def _loosely(name: str) -> str:
    return "_" * name.startswith("_") + fold(name)
