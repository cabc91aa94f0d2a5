"""Names as dlt's snake_case writes them, except where that would lose their letters."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable
from functools import cache

from dlt.common.normalizers.naming import snake_case
from dlt.common.schema import Schema
from dlt.common.schema.normalizers import configured_normalizers

ASCII_SYMBOLS = re.compile(r"[!#$%&*+<=>?@^|~]")
# Elsewhere a hyphen only joins words.
MINUS = re.compile(r"^([\w ]+)-$", re.ASCII)
SNAKE_CASE = snake_case.NamingConvention()


class NamingConvention(snake_case.NamingConvention):
    """snake_case for every alphabet. A schema takes it up when a name first needs it."""

    def normalize_identifier(self, identifier: str) -> str:
        if identifier.isascii():
            return super().normalize_identifier(identifier)
        return self.shorten_identifier(spell(identifier), identifier, self.max_length)

    @staticmethod
    def shorten_identifier(name: str, original: str, max_length: int, *args: float) -> str:  # type: ignore[override]
        # Databases count bytes, and dlt counts characters.
        short, length = name, max_length
        while max_length and len(short.encode()) > max_length:
            short = SNAKE_CASE.shorten_identifier(name, original, length, *args)
            length -= 1
        return short


@cache
def spell(name: str) -> str:
    """`Größe` gives `größe`, and `Price €` gives `price_euro`."""
    letters = unicodedata.normalize("NFKC", name)
    words = "".join(
        "_" * (before.islower() and letter.isupper()) + _word(letter)
        for before, letter in zip(" " + letters, letters, strict=False)
    )
    words = re.sub("_+", "_", unicodedata.normalize("NFKC", words.lower())).strip("_")
    return "_" + words if not words or words[0].isdigit() else words


def _word(letter: str) -> str:
    category = unicodedata.category(letter)[0]
    if category in "LMN":
        return letter
    if category == "S" or ASCII_SYMBOLS.match(letter):
        return "_" + re.sub(r"\W", "_", unicodedata.name(letter, "").removesuffix(" SIGN")) + "_"
    return "_"


def table_name(name: str) -> str:
    """The name under which a table is stored, unless another convention is configured."""
    return NamingConvention().normalize_tables_path(name)


def fold(name: object) -> str:
    """What all spellings of a name share: `E-Mail`, `e_mail` and `eMail` give `email`."""
    return spell(str(name)).replace("_", "")


class Names:
    """Names the tables and columns of one schema."""

    def __init__(self, schema: Schema) -> None:
        self.plain = self.naming = schema.naming
        is_default = type(schema.naming) in (snake_case.NamingConvention, NamingConvention)
        if is_default and not configured_normalizers(schema_name=schema.name)["names"]:
            self.plain = snake_case.NamingConvention(schema.naming.max_length)
            self.naming = NamingConvention(schema.naming.max_length)

    def table(self, name: str, stored: Container[str]) -> str:
        plain = self.plain.normalize_tables_path(name)
        adopted = plain in stored and re.search("[A-Za-z]", name)
        return plain if adopted else self.naming.normalize_tables_path(name)

    def field(
        self,
        key: str,
        path: tuple[str, ...],
        siblings: Iterable[str],
        known: Container[str],
        claims: dict[str, str],
    ) -> str:
        """The name of `key`, which lies under `path` among `siblings`.

        dlt gives `Price $` and `Price %` one name. The first to come alone claims it, and the
        others are spelled out. `claims` is kept in the schema, so that later loads agree.
        """
        plain = self._plain(key)
        has_symbols = not key.isascii() or ASCII_SYMBOLS.search(key)
        if self.naming is self.plain or not (has_symbols or MINUS.match(key)):
            return plain
        parts = self.naming.break_path(MINUS.sub(r"\1 minus", key))
        spelled = self.naming.shorten_fragments(*map(spell, parts))
        full_plain, full_spelled = (
            self.naming.shorten_fragments(*path, n) for n in (plain, spelled)
        )
        if full_plain in claims:
            return plain if claims[full_plain] == spelled else spelled
        if has_symbols and (
            full_spelled in known or Counter(map(self._plain, siblings))[plain] > 1
        ):
            return spelled
        adopted = full_plain in known and re.search("[A-Za-z]", key)
        if adopted or key.isascii():
            claims[full_plain] = spelled
            return plain
        return spelled

    def _plain(self, key: str) -> str:
        return self.plain.normalize_path(key) or "_empty"


def use_all_alphabets(schema: Schema) -> None:
    """Make dlt keep names that its own snake_case would turn into `x`."""
    stored = schema.to_dict(bump_version=False)
    stored["normalizers"] = {**stored["normalizers"], "names": __name__}
    schema.replace_schema_content(Schema.from_stored_schema(stored))
