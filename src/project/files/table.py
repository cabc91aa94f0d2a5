"""Reads a table's files twice: first to see every value, then to cast them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.schema import Schema

from project.files import dates
from project.files.column import TEXT, Column
from project.files.content import Part, Settings
from project.files.names import Names
from project.files.shapes import NATIVE
from project.files.survey import MOMENTS, Survey, first

# Parsed rows up to this size wait in memory for the second reading.
KEPT_BYTES = 160 * 2**20
Batch = pa.Table | list[dict[str, Any]]


@dataclass
class _Reading:
    part: Part
    surveys: dict[str, Survey] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    kept: list[Batch] | None = field(default_factory=list)


class Table:
    def __init__(self, name: str, settings: Settings, schema: Schema, proven: dict) -> None:
        self.settings, self.proven = settings, proven
        self.normalize: Callable[[str], str] = schema.naming.normalize_path
        self.stored = schema.tables.get(name, {}).get("columns", {})
        declared = _declared(settings)
        self.declared = {self.normalize(name): hints for name, hints in declared.items()}
        hidden = [*settings.get("hash", ()), *settings.get("drop", ())]
        self.hidden = set(map(self.normalize, hidden))
        keys = settings.get("primary_key") or []
        named = [*map(self.normalize, [keys] if isinstance(keys, str) else keys), *self.hidden]
        self.names = Names(
            self.normalize, [*named, *self.declared, *self.stored, *_fields(settings)]
        )
        self.columns: dict[str, Column] = {}
        self.readings: list[_Reading] = []
        self._room = KEPT_BYTES

    def survey(self, part: Part) -> None:
        self.readings.append(reading := _Reading(part))
        if part.file.format == "Parquet":
            reading.kept = None
            return
        for batch in part.read(part):
            is_json = isinstance(batch, list)
            text = _strings(batch) if is_json else self._named(reading, batch)
            for name in text.column_names[:-1]:
                if survey := self._survey_of(reading, name):
                    survey.add(text[name].combine_chunks(), text["_line"])
            self._room -= 2000 * len(batch) if is_json else batch.nbytes
            reading.kept = [*(reading.kept or ()), batch] if self._room > 0 else None
        file_marks: set[str] = set()
        for name, survey in reading.surveys.items():
            if (
                part.file.format != "JSON"
                or survey.kinds <= MOMENTS
                or not self.columns[name].known
            ):
                self.columns[name].learn(survey, file_marks)

    def batches(self) -> Iterator[Batch]:
        for column in self.columns.values():
            column.decide()
        for reading in self.readings:
            part, kept, reading.kept = reading.part, reading.kept, None
            for batch in part.read(part) if kept is None else _draining(kept):
                if isinstance(batch, list):
                    yield self._with_dates(reading, batch)
                else:
                    yield self._typed(reading, self._named(reading, batch))
            for name, survey in reading.surveys.items():
                if part.file.format != "JSON" or pa.types.is_temporal(self.columns[name].type):
                    self.columns[name].report_missing(survey)

    def _named(self, reading: _Reading, block: pa.Table) -> pa.Table:
        if not reading.names:
            reading.names = self.names.of(reading.part, block.column_names[:-1])
            for name in set(reading.names) - self.hidden:
                if name.endswith("_2") and name[:-2] in self.hidden & set(reading.names):
                    raise reading.part.error(
                        f"has a second column '{name[:-2]}', which `hash` or `drop` would miss",
                        f"List '{name}' there too.",
                    )
        return block.rename_columns([*reading.names, "_line"])

    def _survey_of(self, reading: _Reading, name: str) -> Survey | None:
        """None for a column that stays as typed. A hidden one is never looked at or quoted."""
        if name not in reading.surveys:
            normal = self.normalize(name)
            if name not in self.columns:
                hints = self.declared.get(normal, {}), self.stored.get(normal, {})
                self.columns[name] = Column(name, *hints, self.proven.setdefault(normal, {}))
            known = self.columns[name].known
            if normal in self.hidden or known == "text":
                return None
            reading.surveys[name] = Survey(reading.part, self._date_format(normal), not known)
        return reading.surveys[name]

    def _date_format(self, column: str) -> str | None:
        given = self.settings.get("date_format")
        if isinstance(given, Mapping):
            given = {self.normalize(name): value for name, value in given.items()}.get(column)
        return given and dates.as_strptime(given)

    def _typed(self, reading: _Reading, block: pa.Table) -> Batch:
        part, columns, misfits = reading.part, {}, {}
        for name in block.column_names[:-1]:
            if part.file.format == "Parquet":
                columns[name] = block[name]
                continue
            column, values = self.columns[name], block[name].combine_chunks()
            columns[name], mask = column.cast(values, reading.surveys.get(name))
            if part.file.format == "Excel" and (mask is not None or columns[name].type == TEXT):
                values = pc.replace_substring(values, NATIVE, "")
                columns[name] = values if mask is None else columns[name]
            if mask is not None:
                misfits[name] = self._misfits(reading, name, mask, values, block["_line"])
            if columns[name].type == pa.null():
                del columns[name]
        for name, value in self._origin(part).items():
            columns[name] = pa.repeat(value, len(block))
        typed = pa.table({**columns, "_line": block["_line"]})
        if not misfits:
            return typed
        rows = typed.to_pylist()
        for name, texts in misfits.items():
            for row, text in zip(rows, texts.to_pylist(), strict=True):
                row[name] = text or row[name]
        return rows

    def _misfits(
        self, reading: _Reading, name: str, mask: pa.Array, values: pa.Array, lines: pa.ChunkedArray
    ) -> pa.Array:
        """They go on as text to a model or a contract that will judge them; else they fail."""
        survey, example = reading.surveys[name], first(mask, values, lines)
        assert example
        is_judged = self.settings.get("validate") or self.settings.get("schema_contract")
        if not is_judged or ("code" in survey.kinds and "code" not in self.columns[name].takes):
            raise self.columns[name].misfit(survey, example)
        return pc.if_else(mask, values, None)

    def _with_dates(self, reading: _Reading, rows: list[dict[str, Any]]) -> Batch:
        """JSON has types of its own, but none for dates."""
        origin = self._origin(reading.part)
        for name, survey in reading.surveys.items():
            column = self.columns[name]
            if pa.types.is_temporal(column.type):
                moments, _ = column.cast(_texts(rows, name), survey)
                for row, moment in zip(rows, moments.to_pylist(), strict=True):
                    if moment is not None or row.get(name) == "":
                        row[name] = moment
        return [row | origin for row in rows]

    def _origin(self, part: Part) -> dict[str, Any]:
        sheet = self.settings.get("sheet")
        is_one_of_many = isinstance(sheet, list) or "*" in str(sheet)
        return {"_file": part.file.name} | ({"_sheet": part.name} if is_one_of_many else {})


def _draining(batches: list[Batch]) -> Iterator[Batch]:
    while batches:
        yield batches.pop(0)


def _texts(rows: list[dict[str, Any]], key: str) -> pa.Array:
    values = (row.get(key) for row in rows)
    return pa.array([v[:64] if v and isinstance(v, str) else None for v in values], TEXT)


def _strings(rows: list[dict[str, Any]]) -> pa.Table:
    keys = {key: None for row in rows for key, value in row.items() if isinstance(value, str)}
    lines = [row["_line"] for row in rows]
    return pa.table({**{key: _texts(rows, key) for key in keys if key}, "_line": lines})


def _fields(settings: Settings) -> list[str]:
    fields = settings["validate"].model_fields if settings.get("validate") else {}
    return [info.alias or name for name, info in fields.items()]


def _declared(settings: Settings) -> dict[str, Mapping[str, Any]]:
    """The types that the model and `columns` ask for."""
    declared: dict[str, Any] = {}
    if model := settings.get("validate"):
        from dlt.common.libs.pydantic import pydantic_to_table_schema_columns

        declared |= pydantic_to_table_schema_columns(model)
    columns = settings.get("columns") or {}
    named = columns.items() if isinstance(columns, Mapping) else ((c["name"], c) for c in columns)
    return declared | {name: {**declared.get(name, {}), **hints} for name, hints in named}
