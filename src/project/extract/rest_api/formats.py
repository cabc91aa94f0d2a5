"""Answers that are files, or cells under a header row, read as the `files` source reads them."""

import csv
import json
from collections.abc import Iterator
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dlt
from requests import Response

from project.errors import RunError
from project.files.formats import parts_for
from project.files.listing.file import File
from project.files.listing.places import Place
from project.files.table import FileTable
from project.rows.naming import Names
from project.rows.values.items import batches
from project.rows.values.python import FILE, LINE

GZIP = b"\x1f\x8b"


def rows_of_answer(
    table: str, response: Response, settings: dict[str, Any], texts: set[str]
) -> Iterator[list[Any]]:
    """`texts` has the columns that earlier answers have shown to be text, and gains this one's."""
    said = {"encoding": response.encoding} if response.encoding != "utf-8" else {}
    packed = ".gz" if response.content.startswith(GZIP) else ""
    return _rows(table, response.content, settings["format"] + packed, said | settings, texts)


def rows_of_grid(
    table: str, grid: list[Any], settings: dict[str, Any], texts: set[str]
) -> Iterator[list[Any]]:
    """A row may end at its last filled cell."""
    if not all(isinstance(row, list) for row in grid):
        hint = "Point data_selector at a list of lists, or leave `format` out."
        raise RunError(f"{table}: `format: grid` takes rows that are lists of cells", hint)
    text, width = StringIO(), max(map(len, grid), default=0)
    for row in grid:
        cells = [json.dumps(c, default=str) if type(c) in (bool, list, dict) else c for c in row]
        csv.writer(text).writerow(cells + [None] * (width - len(row)))
    own = {"delimiter": ",", "encoding": "utf-8"}
    return _rows(table, text.getvalue().encode(errors="replace"), "csv", settings | own, texts)


def _rows(
    table: str, content: bytes, extension: str, settings: dict[str, Any], texts: set[str]
) -> Iterator[list[Any]]:
    schema = dlt.current.source_schema()
    name = Names(schema).table(str(dlt.current.resource().table_name), schema.tables)
    # What earlier answers have settled, such as whether the day or the month comes first.
    memory = dlt.current.source_state().setdefault("settled", {}).setdefault(name, {})
    with TemporaryDirectory() as folder:
        (path := Path(folder, f"answer.{extension}")).write_bytes(content)
        place = Place(str(path), None)
        (entry,) = place.entries(0)
        entry.name = f"{table}.{extension}"
        file = File(place, entry, settings)
        typed = FileTable(name, settings, schema, memory, texts=texts)
        for part in parts_for(table, file):
            list(typed.survey(part))
        for block in typed.batches():
            yield from (batch.without_columns([FILE, LINE]).rows() for batch in batches(block))
    dlt.current.resource_metrics().setdefault("notes", []).extend(file.notes)
