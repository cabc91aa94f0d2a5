"""`hash` and `drop`: hides fields by name, in any spelling and at any depth."""

import hmac
import json
import re
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from project.errors import UsageError
from project.rows.naming import fold
from project.rows.pages import Page, as_list, plain, to_json

Path = tuple[str, ...]


class Privacy:
    """The rules of one entry under `tables`."""

    def __init__(self, table: str, settings: dict[str, Any], hash_key: str | None) -> None:
        self.rules = {
            name: action for action in ("hash", "drop") for name in settings.get(action) or []
        }
        if "hash" in self.rules.values() and not hash_key:
            raise UsageError(
                f"table '{table}' has columns to hash, but the secret 'hash_key' is not set",
                "Put a long random `hash_key` in .dlt/secrets.toml, and never change it.",
            )
        self.matched: set[str] = set()
        self._key = str(hash_key).encode()
        self._synonyms: dict[str, set[str]] = {}
        self._actions: dict[Path, str | None] = {}

    @property
    def fields(self) -> set[str]:
        return {".".join(path) for path in self._actions}

    def add_synonyms(self, names: Iterable[str]) -> None:
        """A model's field and its aliases are one field."""
        folded = set(map(fold, names))
        for name in folded:
            self._synonyms.setdefault(name, set()).update(folded)
        self._actions.clear()

    def action(self, path: Path) -> str | None:
        """`hash`, `drop` or None for the field at `path`."""
        if path not in self._actions:
            parts = [fold(part) for key in path for part in re.split(r"\.|__", key)]
            lasts = self._synonyms.get(parts[-1], {parts[-1]})
            # `customer.email` ends in `email` and in `customeremail`; the first is the whole.
            ends = [{"".join([*parts[n:-1], last]) for last in lasts} for n in range(len(parts))]
            found = [
                name
                for name in self.rules
                if fold(name.removeprefix("$."))
                in (ends[0] if name.startswith("$.") else set().union(*ends))
            ]
            self.matched.update(found)
            self._actions[path] = min((self.rules[name] for name in found), default=None)
        return self._actions[path]

    def hide_page(self, page: Page) -> Page:
        if isinstance(page, list):
            return [self.hide(row) for row in page]
        kept = []
        for name, array in zip(page.schema.names, page.columns, strict=True):
            action = self.action((name,))
            if action == "hash":
                array = pa.array([self._hashed(value) for value in as_list(array)])
                array = array.cast(pa.string()) if pa.types.is_null(array.type) else array
            elif not action and _may_hold_fields(array):
                array = pa.array([self.hide(value, (name,)) for value in as_list(array)])
            if action != "drop":
                kept.append((name, array))
        return pa.record_batch([array for _, array in kept], [name for name, _ in kept])

    def hide(self, value: Any, path: Path = ()) -> Any:
        """A copy with the fields hidden: dependent resources still get the original."""
        value = plain(value)
        if isinstance(value, list):
            return [self.hide(item, path) for item in value]
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            return self._hide_in_json(value, path)
        if not isinstance(value, dict):
            return value
        kept = {}
        for key, item in value.items():
            action = self.action(inner := (*path, str(key)))
            if action == "hash":
                kept[key] = self._hashed(item)
            elif not action:
                kept[key] = self.hide(item, inner)
        return kept

    def _hide_in_json(self, text: str, path: Path) -> str:
        """A database's JSON column comes as text."""
        try:
            document = json.loads(text)
        except ValueError:
            return text
        hidden = self.hide(document, path)
        return text if hidden == document else to_json(hidden)

    def _hashed(self, value: Any) -> Any:
        value = plain(value)
        if isinstance(value, dict):
            return {key: self._hashed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._hashed(item) for item in value]
        if value is None or value != value:  # NaN is how pandas says "no value".
            return None
        return hmac.digest(self._key, _bytes(value), "sha256").hex()


def _may_hold_fields(array: pa.Array) -> bool:
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    array = array.dictionary if pa.types.is_dictionary(array.type) else array
    array = array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        return pc.any(pc.match_substring_regex(array, r"^\s*[{[]")).as_py()
    return pa.types.is_nested(array.type)


def _bytes(value: Any) -> bytes:
    """One spelling for a value that sources type differently, so that joins on its hash work."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, float | Decimal):
        value = f"{Decimal(str(value)):f}"
        value = value.rstrip("0").removesuffix(".") if "." in value else value
    return (value.isoformat() if isinstance(value, date) else str(value)).encode(errors="replace")
