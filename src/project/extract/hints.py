"""dlt's table hints, checked against dlt's own description of them wherever they are written."""

import re
from typing import Any, get_type_hints

from dlt.common.incremental.typing import IncrementalArgs
from dlt.common.schema import typing as shapes
from pydantic import TypeAdapter, ValidationError

from project.errors import UsageError
from project.extract.declaration import Declaration, Key
from project.manifest.models import TableEntry
from project.rows.cursor.ranges import EPOCH, later
from project.rows.cursor.steps import start_of_steps
from project.rows.naming import fold

HINTS = (
    *("write_disposition", "columns", "primary_key", "merge_key", "incremental", "table_name"),
    *("table_format", "file_format", "references", "nested_hints", "additional_table_hints"),
)
CURSOR = get_type_hints(IncrementalArgs)
COLUMN = get_type_hints(shapes.TColumnSchema)
DISPOSITION = (
    get_type_hints(shapes.TCdcStrategyDict)
    | get_type_hints(shapes.TDeleteInsertStrategyDict)
    | get_type_hints(shapes.TScd2StrategyDict)
    | get_type_hints(shapes.TMergeDispositionDict)
)
LOCAL_DATE = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d? [A-Za-z]{3,} \d{4}|\d{4}/\d\d?/\d\d?")
TABLE = TypeAdapter(TableEntry)


def with_hints(declared: Declaration, given: dict[str, Any], *keys: Key) -> dict[str, Any]:
    """`given`, with the hints among its keys in the form that dlt takes."""
    found = dict(given)
    for key in (key for key in given if key in (*HINTS, "schema_contract")):
        with declared.noting(*keys, key):
            found[key] = _hint(declared, given[key], *keys, key)
    return found


def _hint(declared: Declaration, value: Any, *keys: Key) -> Any:
    key = str(keys[-1])
    if key == "incremental":
        return _cursor(declared, value, *keys)
    if key == "columns":
        return _columns(declared, value, *keys)
    if key == "write_disposition" and isinstance(value, dict):
        return declared.shaped(value, DISPOSITION, *keys)
    return as_on_a_table(declared, value, *keys)


def as_on_a_table(declared: Declaration, value: Any, *keys: Key) -> Any:
    """The value at `keys`, checked like that key under `tables`."""
    key = str(keys[-1])
    try:
        return dict(TABLE.validate_python({key: value}))[key]
    except ValidationError as error:
        raise misfit(declared, error, *keys) from None


def misfit(declared: Declaration, error: ValidationError, *keys: Key) -> UsageError:
    problem = error.errors()[0]
    cause = problem.get("ctx", {}).get("error", ValueError(f"{keys[-1]}: {problem['msg']}"))
    return declared.error(keys, *cause.args)


def _cursor(declared: Declaration, value: Any, *keys: Key) -> dict[str, Any]:
    given = value if isinstance(value, dict) else {"cursor_path": value}
    if "cursor_path" not in given and given.keys() <= CURSOR.keys():
        raise declared.error(keys, "'cursor_path' is missing", "Name the field that grows.")
    check_range(declared, given, *keys)
    cursor = declared.shaped(given, CURSOR | {"step": str}, *keys)
    if "step" in cursor:
        check_step(declared, cursor, *keys)
        declared.steps[fold(str(keys[1])) if keys[0] == "tables" else None] = cursor.pop("step")
    return cursor


def check_step(declared: Declaration, cursor: dict[str, Any], *keys: Key) -> None:
    with declared.noting(*keys, "step"):
        later(EPOCH, cursor["step"], 1, "step")
        start_of_steps(cursor.get("initial_value"), cursor.get("last_value_func", max))


def check_range(declared: Declaration, cursor: dict[str, Any], *keys: Key) -> None:
    for key in ("initial_value", "end_value"):
        if LOCAL_DATE.match(str(cursor.get(key))):
            message = f"'{cursor[key]}' would be compared as text, not as a date"
            raise declared.error((*keys, key), message, "Write it like 2024-01-31.")


def _columns(declared: Declaration, value: Any, *keys: Key) -> dict[str, Any]:
    if isinstance(value, list) and all(isinstance(c, dict) and "name" in c for c in value):
        value = {column["name"]: column for column in value}
    if not isinstance(value, dict):
        raise declared.error(keys, "columns need their names", "Write zip: {data_type: text}.")
    found = {}
    for name, column in value.items():
        given = column if isinstance(column, dict) else {"data_type": column}
        for_destination = dict.fromkeys((key for key in given if key.startswith("x-")), Any)
        found[name] = declared.shaped(given, COLUMN | for_destination, *keys, name)
    return found
