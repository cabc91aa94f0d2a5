"""The schemas that dlt has stored in a dataset."""

import json
import zlib
from base64 import b64decode

from dlt.common.schema.typing import TSchemaTables

from project.backends.readers.base import Reader, python_rows


def stored_schemas(reader: Reader) -> dict[str, TSchemaTables]:
    """The tables of each schema's newest version. The schema that changed last comes first."""
    if not (versions := reader.find("_dlt_version")):
        return {}
    columns = {name.lower(): reader.quote(name) for name in reader.columns(versions).names}
    name, time, schema = (columns[each] for each in ("schema_name", "inserted_at", "schema"))
    table = reader.qualified(versions)
    newest = f"select {name} as named, max({time}) as newest from {table} group by {name}"
    found = reader.query(
        f"select {name}, {schema} from {table} v join ({newest}) n"
        f" on {name} = named and {time} = newest order by {time} desc"
    )
    return {key: _unpacked(text) for key, text in python_rows(found.read_all())}


def _unpacked(text: str) -> TSchemaTables:
    """dlt packs a schema that is too long for the database's text."""
    return json.loads(text if text.startswith("{") else zlib.decompress(b64decode(text)))["tables"]
