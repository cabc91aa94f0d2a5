"""The two keys that a source of any type takes: `tables` and `with_args`."""

from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from typing import Any

from dlt.common.typing import is_subclass
from dlt.extract import DltSource
from dlt.extract.exceptions import InvalidParallelResourceDataType
from pydantic import BaseModel, TypeAdapter, ValidationError

from project.errors import UsageError, suggest
from project.manifest.models import Table
from project.rows.naming import fold
from project.runtime.modules import import_object
from project.runtime.sources.declaration import Declaration

SOURCE_SETTINGS = ("max_table_nesting", "schema_contract", "root_key")
TABLE_HINTS = (
    *("write_disposition", "columns", "primary_key", "merge_key", "incremental", "table_name"),
    *("table_format", "file_format", "references", "nested_hints", "additional_table_hints"),
)


def tables(declared: Declaration) -> dict[str, dict[str, Any]]:
    found = deepcopy(declared.entity.tables)
    for name, table in found.items():
        if reference := table.get("validate"):
            with declared.noting("tables", name, "validate"):
                table["validate"] = import_object(declared.context, reference)
                if not is_subclass(table["validate"], BaseModel):
                    raise UsageError(f"'{reference}' is not a pydantic model")
    return found


def check_tables(declared: Declaration, known: Collection[str]) -> None:
    """Settings under a misspelt name would be ignored, `hash` and `drop` among them."""
    for name in declared.entity.tables:
        if fold(name) not in map(fold, known):
            message, hint = f"it has no table '{name}'", suggest(name, known)
            declared.mistakes.append(declared.error(("tables", name), message, hint, at_key=True))


def with_args(declared: Declaration) -> dict[str, Any]:
    given = declared.entity.with_args
    known = (*SOURCE_SETTINGS, *TABLE_HINTS, "parallelized")
    declared.check_keys(given, known, "with_args")
    found = declared.typed(given, {"root_key": bool}, "with_args")
    for key in (key for key in given if key in known and key != "root_key"):
        with declared.noting("with_args", key):
            if given[key] is not None:
                found[key] = table_hint(key, given[key])
    return found


def table_hint(key: str, value: Any) -> Any:
    """A dlt hint, read as it would be under `tables`."""
    try:
        return TypeAdapter(Table).validate_python({key: value})[key]  # type: ignore[literal-required]
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem.get("ctx", {}).get("error", ValueError(f"{key}: {problem['msg']}"))
        raise UsageError(*cause.args) from None


def apply(declared: Declaration, source: DltSource, with_args: dict[str, Any]) -> None:
    for key in with_args.keys() & SOURCE_SETTINGS:
        setattr(source, key, with_args[key])
    if hints := {key: with_args[key] for key in with_args.keys() & TABLE_HINTS}:
        for resource in source.resources.values():
            resource.apply_hints(**deepcopy(hints))
    if declared.type != "rest_api":  # Its resources are made with the setting.
        for resource in source.resources.values():
            if in_thread(declared, resource.name):
                with suppress(InvalidParallelResourceDataType):
                    resource.parallelize()


def in_thread(declared: Declaration, table: str, default: bool = False) -> bool:
    entity = declared.entity
    return bool((entity.with_args | entity.tables.get(table, {})).get("parallelized", default))
