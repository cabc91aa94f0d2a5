"""The columns that a stream's JSON Schema promises."""

from collections.abc import Iterator
from typing import Any

from dlt.common.data_types import TDataType
from pydantic import BaseModel

from project.rows.spec.models import Field

TYPES: dict[str, TDataType] = {
    "string": "text",
    "integer": "bigint",
    "number": "decimal",
    "boolean": "bool",
}
# By `airbyte_type` or `format`.
FORMATS: dict[tuple[str, str], TDataType] = {
    ("string", "date-time"): "timestamp",
    ("string", "date"): "date",
    ("string", "singer.decimal"): "decimal",
    ("string", "big_number"): "decimal",
    ("number", "integer"): "bigint",
    ("number", "float"): "double",
    ("number", "double"): "double",
}


def fields(schema: Any, path: tuple[Field, ...] = ()) -> Iterator[tuple[Field, ...]]:
    """The path to each field that has one type, at any depth, as for a pydantic model."""
    for name, rules in (_alone(schema).get("properties") or {}).items():
        rules = _alone(rules)
        if is_list := rules.get("type") == "array":
            rules = _alone(rules.get("items"))
        kind, is_object = rules.get("type", ""), bool(rules.get("properties"))
        forms = (FORMATS.get((kind, str(rules.get(key)))) for key in ("airbyte_type", "format"))
        data_type = next((form for form in forms if form), TYPES.get(kind))
        field = Field(name, name, (name,), is_list, BaseModel if is_object else None, data_type)
        if data_type:
            yield (*path, field)
        elif is_object:
            yield from fields(rules, (*path, field))


def _alone(rules: Any) -> dict[str, Any]:
    """The rules without the choice of null. Empty if they allow several types."""
    if not isinstance(rules, dict):
        return {}
    if choices := rules.get("anyOf") or rules.get("oneOf"):
        others = [each for each in map(_alone, choices) if each.get("type") != "null"]
        # Singer's way to write a time: a `date-time`, or else any text.
        is_text = {each.get("type") for each in others} == {"string"}
        return others[0] if len(others) == 1 or is_text else {}
    given = rules.get("type") or "object"
    kinds = ({*map(str, given)} if isinstance(given, list) else {str(given)}) - {"null"}
    kinds -= {"integer"} if "number" in kinds else set()
    return {**rules, "type": next(iter(kinds), "null")} if len(kinds) < 2 else {}
