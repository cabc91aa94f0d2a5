"""Names the encoding of a text file that has none declared, or asks for it."""

import re
from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

import chardet

WESTERN = "cp1252"
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# A few accented names cannot tell these apart.
LATIN = {
    WESTERN: "Western European",
    "cp1250": "Central European",
    "cp1254": "Turkish",
    "cp1257": "Baltic",
    "cp1258": "Vietnamese",
    "cp850": "DOS",
    "mac-roman": "old Mac",
}
OTHERS = ["cp1251", "cp1253", "cp932", "cp949", "gb18030"]
RARER = ["cp1255", "cp1256", "cp874", "cp950", "koi8-r", "cp866", "euc-jp"]
ICELANDIC = re.compile(b"[\xdd\xde\xd0\xfd\xfe\xf0]")  # Or Turkish, or Romanian.
WORD = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][A-Za-z\x80-\xff]{0,20}")
FEW_BYTES = 16
KEY = "code_page"


class Ambiguous(Exception):
    """The text reads in several ways, which the message shows."""


class CodePages:
    """The code page that a table's earlier loads settled, kept in its `memory`.

    Loads older than this key kept none. For their tables, `loaded` gives samples of the files
    that they read, which tell how.
    """

    def __init__(
        self, memory: MutableMapping[str, Any], loaded: Callable[[], Iterable[bytes]] | None = None
    ) -> None:
        self._memory, self._loaded = memory, loaded or tuple
        self._settled: str | None = memory.get(KEY) if loaded else memory.setdefault(KEY, "")

    def name(self, sample: bytes) -> str:
        found = _detect(sample, [*LATIN, *OTHERS, *RARER])
        if found.startswith("utf"):
            return found
        is_latin = found in LATIN or _splits_words(sample.decode(found, "replace"))
        readings = _readings(sample, found) if is_latin else ""
        is_long = len(re.findall(b"[\x80-\xff]", sample)) > FEW_BYTES
        is_sure = found == WESTERN and not readings if is_latin else is_long
        settled = None if is_sure else self._earlier()
        if settled and (settled in LATIN) == is_latin:
            found = settled
        elif readings:
            raise Ambiguous(readings)
        elif is_latin and not is_sure:
            return WESTERN  # They all read it alike, so it settles nothing.
        self._memory[KEY] = self._memory.get(KEY) or found
        return found

    def _earlier(self) -> str:
        if self._settled is None:
            read_as = (_detect(sample, [WESTERN, *OTHERS]) for sample in self._loaded())
            self._settled = WESTERN if WESTERN in read_as else ""
        return self._settled


def _detect(sample: bytes, pages: list[str]) -> str:
    found = chardet.detect(sample, include_encodings=[*UNICODE, *pages], compat_names=False)
    return (found["encoding"] or "utf-8").lower()


def _splits_words(text: str) -> bool:
    """Whether most of what is not ASCII stands alone in Latin words, as accents do."""
    alone = re.findall(r"(?<=[A-Za-z])[^\0-\x7f]{1,2}(?![^\0-\x7f])|\b[^\0-\x7f](?=[a-z])", text)
    return len(alone) * 2 > len(re.findall(r"[^\0-\x7f]+", text))


def _readings(sample: bytes, found: str) -> str:
    """A word as each likely page reads it; nothing if no word is in doubt."""
    words = list(dict.fromkeys(WORD.findall(sample)))
    if found == WESTERN:
        words = list(filter(ICELANDIC.search, words))
    pages = list(dict.fromkeys([found, WESTERN, "cp1250", "cp1254", "cp1257"]))
    for compared in pages[:2], pages:
        for word in words:
            read = {page: word.decode(page, "replace") for page in pages}
            # `£5` is no word, though one page has a letter in the place of its sign.
            has_letters = re.search(r"[^\W\d\0-\xbf]", read[found] + read[WESTERN])
            if has_letters and len({read[page] for page in compared}) > 1:
                first = {text: page for page, text in reversed(read.items())}
                shown = (page for page in pages if first[read[page]] == page)
                return " or ".join(
                    f"{read[p]!r} in {p} ({LATIN.get(p, 'not Latin')})" for p in shown
                )
    return ""
