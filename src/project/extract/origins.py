"""What of a source's entry in dlt.yml decides which rows and values each resource gives.

The text counts as it is written: a variable's value, like a secret, belongs to the source itself.
"""

import re
from functools import cache
from typing import Any

from dlt.extract import DltResource, DltSource

from project.extract.declaration import DLT_SECTIONS, Declaration
from project.masking import SECRET_NAME
from project.rows.naming import fold
from project.rows.spec.fingerprint import fingerprint
from project.rows.spec.resources import incremental_of
from project.rows.spec.table import Origin
from project.rows.values.convert import comparable

# Arguments that say how rows are fetched, and not which.
TUNING = re.compile(
    r"page_?size|per_?page|batch|chunk|timeout|retr(y|ies)|workers|delay|^limit$|url$|^(host|port)$",
    re.IGNORECASE,
)


def origins(declared: Declaration, source: DltSource) -> dict[str, Origin]:
    written = declared.context.manifest.tree.find("sources", declared.name)
    entry = mapping(written and written.plain())
    place = {key: value for key, value in entry.items() if key not in ("tables", "with_args")}
    deciding = declared.source_type.deciding or _of_function
    listing = cache(declared.list_files) if declared.list_files else None
    found = {}
    for resource in dict.fromkeys([*source.resources.values(), *source.resources.extracted]):
        settings = deciding(entry, resource, source) | declared.deciding.get(resource.name, {})
        found[resource.name] = Origin(
            {key: fingerprint(value) for key, value in settings.items() if value is not None},
            fingerprint([declared.type, place | {"type": None}]),
            is_database=declared.source_type.is_database,
            has_steps=resource.name in declared.with_steps,
            files=listing,
        )
    return found


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def choosing(values: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in values.items() if not (SECRET_NAME.search(k) or TUNING.search(k))}


def _of_function(entry: dict[str, Any], resource: DltResource, source: DltSource) -> dict[str, Any]:
    """Any argument may choose rows, except one that starts the cursor or picks resources."""
    names, cursor = set(map(fold, source.resources)), incremental_of(resource)
    ours = {
        "type",
        "tables",
        "with_args",
        *DLT_SECTIONS,
        *(set(source.resources) - {resource.name}),
    }
    found = {}
    for key, value in choosing(entry).items():
        words = value if isinstance(value, list) else re.split(r"[, ]+", str(value))
        start = mapping(value).get("initial_value", value)
        is_start = cursor and comparable(start) == comparable(cursor.initial_value)
        if key not in ours and not is_start and not names.issuperset(map(fold, words)):
            found[key] = value
    return found
