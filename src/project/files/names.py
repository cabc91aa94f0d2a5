"""Matches a file's headers to a table's columns, whatever their case and spacing."""

import re
from collections.abc import Callable, Iterable

from project.files.content import Part

RESERVED = ("_file", "_sheet", "_line", "_dlt_id", "_dlt_load_id")


def loosely(name: str) -> str:
    """`order_id` and `orderid` are the same column; `q1_2` and `q12` are not."""
    return re.sub(r"(?<=[^\d_])_+|(?<=\d)_+(?!\d)", "", name.casefold())


class Names:
    """`known` are the spellings to use, the preferred ones last."""

    def __init__(self, normalize: Callable[[str], str], known: Iterable[str]) -> None:
        self._normalize = normalize
        self._exact = {normalize(name): name for name in known}
        self._loose = {loosely(normal): name for normal, name in self._exact.items()}

    def of(self, part: Part, headers: list[str]) -> list[str]:
        normal = [
            self._normalize(" ".join(header.split()) or f"column_{position}")
            for position, header in enumerate(headers, 1)
        ]
        names, taken = [""] * len(headers), set(RESERVED)
        # By spelling, so that `userId` and `user_id` keep their columns when they swap places.
        for i in sorted(range(len(headers)), key=lambda i: (headers[i] != normal[i], headers[i])):
            name, count = self._match(normal[i], normal), 1
            while name in taken or (count > 1 and name in normal):
                count += 1
                name = f"{normal[i]}_{count}"
            if count > 1:
                part.note(f"the header '{headers[i]}' is taken, so column {i + 1} is '{name}'")
            names[i] = name
            taken.add(name)
        return names

    def _match(self, name: str, beside: list[str]) -> str:
        if name not in self._exact:
            alike = self._loose.setdefault(loosely(name), name)
            self._exact[name] = name if self._normalize(alike) in beside else alike
        return self._exact[name]
