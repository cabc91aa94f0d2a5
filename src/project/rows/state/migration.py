"""Brings what earlier releases stored up to today's format. No other code knows of them.

Format 1 kept a few loose keys in a source's state, and format 2 some more. Neither states its
number. A plain dlt script leaves none of them, and its state opens in the same way.
"""

from collections.abc import Mapping
from typing import Any

FORMAT = 3
# Our one key in a source's state.
KEY = "_manifest"


def upgraded(source: dict[str, Any]) -> dict[str, Any]:
    """A source's state with all of ours under `KEY`. It changes `source`."""
    if KEY in source:
        return source
    tables: dict[str, dict[str, Any]] = {}
    hidden: dict[str, dict[str, Any]] = {}
    by_table = {
        "former_names": source.pop("_former_names", {}),
        "shares_keys": dict.fromkeys(source.pop("_shared_keys", []), True),
        "loads_ahead": source.pop("_loads_ahead_of_cursor", {}),
        "columns_at_cursor": source.pop("_columns_at_cursor", {}),
    }
    for field, values in by_table.items():
        for table, value in values.items():
            tables.setdefault(table, {})[field] = value
    for key, names in source.pop("project_rows", {}).items():
        kind, _, name = key.partition(" ")
        if kind == "unchanged":
            tables.setdefault(name, {})["unchanged_fields"] = names
        else:
            hidden.setdefault(name, {})["matched" if kind == "hidden" else "optional"] = names
    source.pop("_shared_tables", None)
    source[KEY] = {
        "format": FORMAT,
        "specs": source.pop("_tables", {}),
        "tables": tables,
        "hidden": hidden,
        "backfill": source.pop("_backfill", None) or None,
        "begun_files": source.pop("_begun_files", {}),
        "mirrors": source.pop("_database_tables", {}),
        "slot": source.pop("_slot", None),
    }
    return source


def operations_of(package: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those of a pending load, from the package's state."""
    if "operations" in package:
        return package["operations"]
    former = package.get("former_names", {})
    return [
        {"type": kind, "table": table, "former_names": former.get(table, []), **operation}
        for kind, key in [("DeleteRows", "deleted_rows"), ("DeleteCopies", "overlaps")]
        for table, operation in package.get(key, {}).items()
    ]
