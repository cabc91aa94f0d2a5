"""Brings the state and the plans that earlier releases stored up to today's format.

Format 1 kept a few loose keys in a source's state, and format 2 some more. Neither states its
number. A plain dlt script leaves none of them, and its state opens in the same way.
"""

from collections.abc import Iterator, Mapping, Set
from typing import Any

from dlt.extract.utils import LEGACY_DEDUP_HASH_LEN

from project.rows.values.keys import by_value, digest_of, without_nulls
from project.rows.values.python import LINE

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
        "mirrors": {n: _mirror(m) for n, m in source.pop("_database_tables", {}).items()},
        "slot": source.pop("_slot", None),
    }
    return source


def _mirror(record: dict[str, Any]) -> dict[str, Any]:
    """Format 2 had each column's class in SQLAlchemy and, after a regular run, its declaration."""
    classes, declared = record.get("columns", {}), record.pop("declared", [])
    columns = [(field, kind or classes.get(field)) for field, kind in declared]
    return record | {"columns": columns or [(field, None) for field in classes]}


def earlier_digests(given: Any, lengths: Set[int]) -> Iterator[str]:
    """The digests that a row or a key may be stored under, if the stored ones have these lengths.

    A digest cannot be migrated without its row, so that happens when the row comes again.
    """
    forms = []
    if isinstance(given, dict) and LINE in given:
        given = dict(given)
        forms.append({"_line": given.pop(LINE), **given})  # Format 1, for a row of a file.
    forms.append(given)  # Format 1, and plain dlt.
    forms.append(valued := by_value(given))  # Format 2, which at first kept nulls.
    if (filled := without_nulls(valued)) != valued:
        forms.append(filled)
    for length in lengths:
        yield from (digest_of(form, length == LEGACY_DEDUP_HASH_LEN) for form in forms)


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
