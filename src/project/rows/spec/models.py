"""What a pydantic model says about rows: the fields it reads, and the columns it makes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from dlt.common.data_types import TDataType, py_type_to_sc_type
from dlt.common.typing import extract_inner_type, is_subclass, is_union_type
from pydantic import AliasPath, BaseModel, RootModel, TypeAdapter
from pydantic.fields import ComputedFieldInfo, FieldInfo


@dataclass(frozen=True)
class Field:
    name: str
    output: str
    inputs: tuple[str, ...]
    is_list: bool
    model: type[BaseModel] | None
    data_type: TDataType | None


@cache
def fields_of(model: type[BaseModel]) -> list[Field]:
    if issubclass(model, RootModel):
        return []
    infos: dict[str, Any] = {**model.model_fields, **model.model_computed_fields}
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
    choices = getattr(alias, "choices", [alias])
    inputs = [str(c.path[0] if isinstance(c, AliasPath) else c) for c in choices if c]
    kinds = _alternatives(annotation)
    is_list = len(kinds) == 1 and get_origin(kinds[0]) in (list, set, frozenset)
    if is_list:
        kinds = _alternatives(next(iter(get_args(kinds[0])), Any))
    model = kinds[0] if len(kinds) == 1 and is_subclass(kinds[0], BaseModel) else None
    types = set(map(_data_type, kinds))
    if not is_list and kinds and all(is_subclass(get_origin(k) or k, Mapping) for k in kinds):
        types = {"json"}  # Its keys are not declared, so its columns could not be.
    widest = (t for t in ("text", "decimal", "double", *types) if t in types)
    return Field(
        name, output, (*inputs, name), is_list, model, None if None in types else next(widest, None)
    )


def _alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, other than None."""
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if is_union_type(annotation):
        return [kind for each in get_args(annotation) for kind in _alternatives(each)]
    return [] if annotation is NoneType else [extract_inner_type(annotation)]


def _data_type(kind: Any) -> TDataType | None:
    """None where only the values can tell."""
    if kind is Any or not isinstance(kind, type) or issubclass(kind, BaseModel):
        return None
    try:
        data_type = py_type_to_sc_type(kind)
    except TypeError:
        # Such as AwareDatetime and PastDate. The rest, such as UUID and HttpUrl, are text.
        name = kind.__name__
        return "timestamp" if "Datetime" in name else "date" if "Date" in name else "text"
    return None if data_type == "json" else data_type
