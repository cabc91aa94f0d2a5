"""The entries under `tables`: which resource or table each is for, and whether all were used."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from dlt.extract import DltResource, DltSource

from project.errors import UsageError, suggest
from project.rows.naming import fold
from project.rows.privacy import Privacy
from project.rows.route import Route

HINTS = (
    "table_name",
    "write_disposition",
    "primary_key",
    "merge_key",
    "columns",
    "schema_contract",
    "table_format",
    "file_format",
    "references",
    "nested_hints",
    "additional_table_hints",
)


class Settings:
    def __init__(self, tables: dict[str, dict[str, Any]], hash_key: str | None) -> None:
        self._entries = {name: entry or {} for name, entry in tables.items()}
        self._privacy = {name: Privacy(name, e, hash_key) for name, e in self._entries.items()}
        self._of_resource: dict[int, list[str]] = {}
        self._tables_seen: set[str] = set()

    def apply_hints(self, resource: DltResource) -> None:
        """An entry may be named for the resource, or for its table."""
        names = self._of_resource[id(resource)] = self._find(resource.name, resource.table_name)
        for name in names:
            entry = self._entries[name]
            resource.apply_hints(**_hints(entry), incremental=entry.get("incremental"))
            if entry.get("max_table_nesting") is not None:
                resource.max_table_nesting = entry["max_table_nesting"]

    def apply_table_hints(self, resource: DltResource, table: str | None) -> bool:
        """Apply the hints again, over any that came with the data. True if `table` has its own."""
        for name in self._names(resource, table):
            if hints := _hints(self._entries[name]):
                if table:
                    hints |= {"table_name": table, "create_table_variant": True}
                resource.apply_hints(**hints)
        self._tables_seen.update([table] if table else [])
        return bool(table)

    def hides(self, resource: DltResource) -> bool:
        return any(self._privacy[name].rules for name in self._of_resource[id(resource)])

    def of_table(self, resource: DltResource, table: str) -> tuple[dict[str, Any], list[Privacy]]:
        names = self._names(resource, table)
        options = {k: v for name in names for k, v in self._entries[name].items() if v is not None}
        return options, [self._privacy[name] for name in names if self._privacy[name].rules]

    def check_tables(self, source: DltSource, stored: Iterable[str]) -> None:
        """Stop before a misspelt table goes without its key, its model or its hiding."""
        resources = [*source.resources.values(), *source.resources.extracted]
        known = {r.name for r in resources} | {
            str(r.table_name) for r in resources if not r.has_dynamic_table_name
        }
        known |= self._tables_seen | {
            name for name in stored if "__" not in name and name[0] != "_"
        }
        unused = self._entries.keys() - self._find(*known)
        # A table that is named by its rows may just have had none.
        may_come = any(r.has_dynamic_table_name for r in resources) or self._tables_seen
        for name in sorted(unused):
            hint = suggest(name, known)
            if not may_come or get_close_matches(name, known, cutoff=0.8):
                raise UsageError(
                    f"`tables` names '{name}', but source '{source.name}' has no such table, "
                    "so nothing was loaded",
                    hint,
                )

    def check_hidden(self, routes: list[Route], memory: dict[str, Any]) -> dict[str, list[str]]:
        """Stop before a misspelt name lets a field through. Returns the names that have matched."""
        matched = {}
        for name, privacy in self._privacy.items():
            known = privacy.matched.union(memory.get(f"hidden {name}", []))
            counts = [route.table.counts for route in routes if privacy in route.rules]
            has_rows = any(each.read > each.outside_cursor for each in counts)
            for rule, action in privacy.rules.items():
                if rule not in known and has_rows:
                    hint = suggest(rule, privacy.fields) or ""
                    raise UsageError(
                        f"table '{name}': `{action}` names '{rule}', which no row has, "
                        "so nothing was loaded",
                        f"{hint} If it comes only at times, list it under `columns`.".strip(),
                    )
            if known:
                matched[f"hidden {name}"] = sorted(known)
        return matched

    def _names(self, resource: DltResource, table: str | None) -> list[str]:
        return list(dict.fromkeys([*self._of_resource[id(resource)], *self._find(table)]))

    def _find(self, *names: Any) -> list[str]:
        wanted = {fold(name) for name in names if isinstance(name, str)}
        return [name for name in self._entries if fold(name) in wanted]


def _hints(entry: dict[str, Any]) -> dict[str, Any]:
    return {hint: entry[hint] for hint in HINTS if entry.get(hint) is not None}
