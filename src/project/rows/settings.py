"""The entries under `tables`: which resource or table each is for, and whether all were used."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from inspect import signature
from typing import Any

import dlt
from dlt.extract import DltResource, DltSource
from dlt.extract.validation import PydanticValidator

from project.errors import UsageError, suggest
from project.rows.naming import spell
from project.rows.privacy import Privacy
from project.rows.route import Route

HINTS = signature(dlt.mark.make_hints).parameters.keys()


class Settings:
    """An entry may be named for a resource or for a table."""

    def __init__(self, source: DltSource, tables: dict[str, Any], hash_key: str | None) -> None:
        self._source = source
        self._entries = {
            name: {key: value for key, value in (entry or {}).items() if value is not None}
            for name, entry in tables.items()
        }
        self._privacy = {name: Privacy(name, e, hash_key) for name, e in self._entries.items()}
        resources = dict.fromkeys([*source.resources.values(), *source.resources.extracted])
        self._of_resource = {r: self._find(r.name, r.table_name) for r in resources}
        self._models: dict[DltResource, Any] = {}
        self._named_by_rows: set[str] = set()
        for resource in dict.fromkeys(source.resources.extracted):
            self._apply(resource)

    def of_table(
        self, resource: DltResource, named: str | None
    ) -> tuple[dict[str, Any], DltResource, list[Privacy]]:
        """A table's options, its hints as those of an empty resource, and what it hides."""
        self._named_by_rows.update(filter(None, [named]))
        names = dict.fromkeys([*self._of_resource[resource], *self._find(named)])
        options = {key: value for name in names for key, value in self._entries[name].items()}
        hints = {key: options[key] for key in options.keys() & HINTS - {"incremental"}}
        return (
            {"validate": self._models.get(resource), **options},
            DltResource.from_data([], resource.name, hints=dlt.mark.make_hints(**hints)),
            [self._privacy[name] for name in names if self._privacy[name].rules],
        )

    def check_tables(self, stored: Iterable[str]) -> None:
        """Stop before a misspelt table goes without its key, its model or its hiding."""
        known = {resource.name for resource in self._of_resource} | self._named_by_rows
        known |= {name for name in stored if "__" not in name and not name.startswith("_")}
        used = set(self._find(*known)).union(*self._of_resource.values())
        # A table that is named by its rows may just have had none.
        may_come = self._named_by_rows or any(r.has_dynamic_table_name for r in self._of_resource)
        for name in sorted(self._entries.keys() - used):
            if not may_come or get_close_matches(name, known, cutoff=0.8):
                raise UsageError(
                    f"`tables` names '{name}', but source '{self._source.name}' has no such "
                    "table, so nothing was loaded",
                    suggest(name, known),
                )

    def check_hidden(self, routes: list[Route], memory: dict[str, Any]) -> Iterator[str]:
        """Stop before a misspelt name lets a field through; note one that has ceased to come."""
        for name, privacy in self._privacy.items():
            counts = [route.table.counts for route in routes if privacy in route.rules]
            if not any(each.read > each.outside_cursor for each in counts):
                continue
            for rule in sorted(privacy.rules.keys() - privacy.matched):
                problem = f"`{privacy.rules[rule]}` names '{rule}', which no row has"
                if rule not in memory.get(f"hidden {name}", []):
                    hint = "If it comes only at times, list it under `columns`."
                    raise UsageError(
                        f"table '{name}': {problem}, so nothing was loaded",
                        " ".join(filter(None, [suggest(rule, privacy.fields), hint])),
                    )
                yield f"{name}: {problem} this time"
            memory[f"hidden {name}"] = sorted(privacy.rules)

    def _apply(self, resource: DltResource) -> None:
        names = self._of_resource[resource]
        for entry in map(self._entries.__getitem__, names):
            resource.apply_hints(**{key: entry[key] for key in entry.keys() & HINTS})
            if "max_table_nesting" in entry:
                resource.max_table_nesting = entry["max_table_nesting"]
        own = resource.validator
        if isinstance(own, PydanticValidator) and resource.selected:
            # dlt's validator would drop rows unseen, or quote hidden values in its error.
            hides = any(self._privacy[name].rules for name in names)
            if hides or "discard_row" in (own.column_mode, own.data_mode):
                self._models[resource], resource.validator = own.model, None

    def _find(self, *names: Any) -> list[str]:
        wanted = {spell(name) for name in names if isinstance(name, str)}
        return [name for name in self._entries if spell(name) in wanted]
