"""`validate`: passes rows through a pydantic model, and tells of failures without leaking."""

from contextlib import suppress
from operator import is_
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from project.rows.naming import fold
from project.rows.spec.models import Field, fields_of, fields_with_code
from project.rows.values.batch import Batch, ColumnBatch, DictBatch, Refusals
from project.rows.values.convert import comparable
from project.rows.values.items import Dumped
from project.rows.values.python import ERROR, FILE, LINE, SHEET, Row, Values, as_list, plain, take

HIDDEN = "<hidden>"
# Starts the reason for a row that a model turns away as a matter of routine.
DISCARDED = "discarded: "
SAMPLE_ROWS = 200
_OURS = (FILE, SHEET, LINE, ERROR)
# Python's objects of these types would be put back into just such an array.
_PLAIN = (
    pa.string(),
    pa.int64(),
    pa.bool_(),
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
)


class Validator:
    def __init__(self, model: type[BaseModel], unchanged: list[str]) -> None:
        model.model_rebuild(raise_errors=False)
        self.model = model
        self.unknown: set[tuple[str, ...]] = set()
        self._unchanged, self._changed = set(unchanged), set[str]()
        self._sampled = 0
        self._unseen: list[Row] = []

    @property
    def unchanged(self) -> list[str]:
        """The fields whose validators have been seen to check values, never to change them."""
        return sorted(self._unchanged - self._changed)

    def input(self, batch: Batch) -> Batch:
        """The batch as the model reads it. A header such as `Order ID` finds `order_id`."""
        if not batch.is_typed:
            return batch
        wanted = {fold(n): f.inputs[0] for f in fields_of(self.model) for n in f.inputs}
        exact = {name for field in fields_of(self.model) for name in field.inputs[:-1]}
        found = [n if n in exact or n in _OURS else wanted.get(fold(n), n) for n in batch.fields]
        if len(set(found)) < len(found):
            return batch
        return ColumnBatch(zip(found, (v for _, v in batch.columns()), strict=True), len(batch))

    def check(self, batch: Batch) -> tuple[Batch, Refusals]:
        """What the model makes of the good rows, and why it refuses the others."""
        origin = [name for name in _OURS if batch.has(name)] if batch.has(FILE) else []
        given = batch.without_columns(origin) if origin else batch
        if batch.is_typed:
            given = ColumnBatch(((name, as_list(v)) for name, v in given.columns()), len(batch))
        good, errors = self._check_rows(given.rows())
        if errors:
            kept = batch.rest(errors)
            batch, given = batch.take(kept), given.take(kept)
        made = _in_columns(good, given, batch) if batch.is_typed and good else DictBatch(good)
        return made.with_columns({name: batch.column(name) for name in origin}), errors

    def _check_rows(self, rows: list[Row]) -> tuple[list[Row], Refusals]:
        validate = self.model.__pydantic_validator__.validate_python
        dump = self.model.__pydantic_serializer__.to_python
        good, errors = [], {}
        for position, row in enumerate(rows):
            done = type(row) is Dumped and isinstance(row.instance, self.model)
            try:
                made = dict(row) if done else dump(validate(row), by_alias=True, warnings=False)
            except Exception as error:  # A validator may trip over a bad row in any way.
                errors[position] = _explain(error)
                continue
            if self._sampled < SAMPLE_ROWS:
                self._compare(row, made)
            good.append(made)
        self._unseen += rows
        if len(self._unseen) > 1000:
            self.find_unknown()
        return good, errors

    def find_unknown(self) -> None:
        self.unknown.update(_unknown(self.model, self._unseen, ()))
        self._unseen = []

    def redact(self, row: Row) -> Row:
        """A rejected row, without the values that the model would have changed or left out."""
        shown = _without_unknown(self.model, row)
        for field in fields_of(self.model):
            if field.name in fields_with_code(self.model):
                for key in field.inputs:
                    if row.get(key) not in (None, "") and not self._only_checks(field, row[key]):
                        shown[key] = HIDDEN
        return shown

    def _compare(self, row: Row, made: Row) -> None:
        self._sampled += 1
        for field in fields_of(self.model):
            given = next((row[key] for key in field.inputs if key in row), None)
            if given not in (None, "") and field.name in fields_with_code(self.model):
                same = _same(given, made.get(field.output))
                (self._unchanged if same else self._changed).add(field.name)

    def _only_checks(self, field: Field, value: Any) -> bool:
        if field.name not in self.unchanged:
            return False
        # A validator may change only some values, such as texts that hold a phone number.
        with suppress(Exception):
            trial = self.model.model_construct()
            self.model.__pydantic_validator__.validate_assignment(trial, field.name, value)
            return _same(value, getattr(trial, field.name))
        return True


def _in_columns(rows: list[Row], objects: Batch, arrays: Batch) -> Batch:
    """A model hands most values back as it got them, and their column need not be made again."""

    def column(name: str, values: Values) -> Values:
        array = arrays.column(name)
        if isinstance(array, list) or not (array.type in _PLAIN or pa.types.is_decimal(array.type)):
            return values
        given = objects.column(name)
        is_same = values == given if array.type == pa.string() else all(map(is_, values, given))
        return array if is_same else values

    columns = ((name, column(name, values)) for name, values in DictBatch(rows).columns())
    return ColumnBatch(columns, len(rows), lambda some: rows if some is None else take(rows, some))


def _explain(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return f"a validator raised {type(error).__name__}: {error}"
    errors = error.errors(include_input=False, include_url=False)
    return DISCARDED * any(each["type"] == "discard" for each in errors) + "; ".join(
        ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"]])) for each in errors
    )


def _same(given: Any, made: Any) -> bool:
    given, made = plain(given), plain(made)
    if isinstance(given, dict) and isinstance(made, dict):
        return all(key in made and _same(value, made[key]) for key, value in given.items())
    if isinstance(given, list) and isinstance(made, list):
        return len(given) == len(made) and all(map(_same, given, made))
    texts = {str(value).strip().rstrip("/").casefold() for value in (given, made)}
    return len(texts) == 1 or comparable(given) == comparable(made)


def _reads_all(model: type[BaseModel]) -> bool:
    return model.model_config.get("extra") == "allow" or not fields_of(model)


def _unknown(
    model: type[BaseModel], rows: list[Any], path: tuple[str, ...]
) -> set[tuple[str, ...]]:
    if set(map(type, rows)) != {dict}:
        rows = [row for row in rows if isinstance(row, dict)]
    keys, found = set[str]().union(*rows), set()
    for field in fields_of(model):
        for key in keys.intersection(field.inputs):
            keys.discard(key)
            if field.model:
                inner = [row.get(key) for row in rows]
                if field.is_list:
                    inner = [item for items in inner if isinstance(items, list) for item in items]
                found |= _unknown(field.model, inner, (*path, key))
    return found if _reads_all(model) else found | {(*path, str(k)) for k in keys if k not in _OURS}


def _without_unknown(model: type[BaseModel], value: Any) -> Any:
    if isinstance(value, list):
        return [_without_unknown(model, item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: field for field in fields_of(model) for key in field.inputs}
    shown = dict(value)
    for key, item in value.items():
        if key in fields and (inner := fields[key].model):
            shown[key] = _without_unknown(inner, item)
        elif key not in fields and key not in _OURS and not _reads_all(model):
            shown[key] = HIDDEN
    return shown
