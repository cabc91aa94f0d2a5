"""What a pydantic model says about rows: the fields it reads, and the columns it makes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args, get_origin

from dlt.common.data_types import py_type_to_sc_type
from dlt.common.typing import extract_inner_type, is_subclass, is_union_type
from pydantic import AliasChoices, AliasPath, BaseModel, RootModel, TypeAdapter
from pydantic.fields import ComputedFieldInfo, FieldInfo


@dataclass(frozen=True)
class Field:
    name: str
    output: str
    inputs: tuple[str, ...]
    is_list: bool
    model: type[BaseModel] | None
    data_type: str | None


@cache
def fields_of(model: type[BaseModel]) -> list[Field]:
    if issubclass(model, RootModel):
        return []
    infos = {**model.model_fields, **model.model_computed_fields}
    return [_field(name, info) for name, info in infos.items()]


def walk(model: type[BaseModel], path: tuple[Field, ...] = ()) -> Iterator[tuple[Field, ...]]:
    """The path to each field, at any depth. A model that contains itself is entered once."""
    for field in fields_of(model):
        yield (*path, field)
        if field.model and field.model not in (model, *(outer.model for outer in path)):
            yield from walk(field.model, (*path, field))


@cache
def fields_with_code(model: type[BaseModel]) -> set[str]:
    """The fields whose stored value may differ from their input by more than its type."""
    decorators = model.__pydantic_decorators__
    if decorators.model_validators or decorators.model_serializers or decorators.root_validators:
        return set(model.model_fields)
    if model.__pydantic_post_init__ or model.__pydantic_custom_init__:
        return set(model.model_fields)
    kinds = (decorators.field_validators, decorators.field_serializers, decorators.validators)
    named = {name for kind in kinds for each in kind.values() for name in each.info.fields}
    return {
        name
        for name, info in model.model_fields.items()
        if name in named or "*" in named or info.exclude or _annotation_has_code(info)
    }


def _annotation_has_code(info: FieldInfo) -> bool:
    try:
        schema = str(TypeAdapter(info.rebuild_annotation()).core_schema)
    except Exception:  # A type that only its own model can resolve.
        return True
    return "'function" in schema or "serialization_exclude" in schema


def _field(name: str, info: FieldInfo | ComputedFieldInfo) -> Field:
    if isinstance(info, FieldInfo):
        annotation = Any if info.exclude else info.annotation
        output, alias = info.serialization_alias or name, info.validation_alias
    else:
        annotation, output, alias = info.return_type, info.alias or name, None
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    inputs = [str(c.path[0]) if isinstance(c, AliasPath) else c for c in choices if c]
    kind = extract_inner_type(annotation)
    is_list = get_origin(kind) in (list, set, frozenset) and bool(get_args(kind))
    if is_list:
        kind = extract_inner_type(get_args(kind)[0])
    model = kind if is_subclass(kind, BaseModel) else None
    return Field(name, output, (*inputs, name), is_list, model, None if model else _data_type(kind))


def _data_type(kind: Any) -> str | None:
    """None where only the values can tell."""
    if is_union_type(kind):
        found = {_data_type(extract_inner_type(k)) for k in get_args(kind) if k is not type(None)}
        return next((t for t in ("text", "decimal", "double") if t in found), None)
    if kind is Any or get_origin(kind) or not isinstance(kind, type):
        return None
    try:
        data_type = py_type_to_sc_type(kind)
    except TypeError:
        # pydantic's own types, such as AwareDatetime, say what they are only in their schema.
        named = {"datetime": "timestamp", "date": "date", "int": "bigint"}
        return (
            named.get(TypeAdapter(kind).core_schema["type"], "text")
            if hasattr(kind, "__get_pydantic_core_schema__")
            else "text"
        )
    return None if data_type == "json" else data_type
