"""The schemas and states that dlt has stored in a dataset."""

import json
import zlib
from base64 import b64decode
from typing import Any

from dlt.common.schema.typing import TSchemaTables
from dlt.common.versioned_state import decompress_state

from project.backends.readers.base import Reader, python_rows


def stored_schemas(reader: Reader) -> dict[str, TSchemaTables]:
    """The tables of each schema's newest version. The schema that changed last comes first."""
    found = _newest(reader, "_dlt_version", "schema_name", "inserted_at", "schema")
    return {name: _unpacked(text) for name, text in found.items()}


def stored_states(reader: Reader) -> dict[str, dict[str, Any]]:
    """Each pipeline's newest."""
    found = _newest(reader, "_dlt_pipeline_state", "pipeline_name", "created_at", "state")
    return {name: decompress_state(text) for name, text in found.items()}


def _newest(reader: Reader, table: str, *name_time_and_text: str) -> dict[str, str]:
    if not (stored := reader.find(table)):
        return {}
    columns = {name.lower(): reader.quote(name) for name in reader.columns(stored).names}
    name, time, text = (columns[each] for each in name_time_and_text)
    rows = reader.qualified(stored)
    newest = f"select {name} as named, max({time}) as newest from {rows} group by {name}"
    found = reader.query(
        f"select {name}, {text} from {rows} v join ({newest}) n"
        f" on {name} = named and {time} = newest order by {time} desc"
    )
    return dict(python_rows(found.read_all()))


def _unpacked(text: str) -> TSchemaTables:
    """dlt packs a schema that is too long for the database's text."""
    return json.loads(text if text.startswith("{") else zlib.decompress(b64decode(text)))["tables"]
