"""A load that is no transaction notes its intent in the destination before it changes a table.

If it never ends, any machine can undo it from that note. Its cursors were never stored, so its
rows come again: from its package if that is still there, and else from the source.
"""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Self, cast

import dlt
from dlt.common.destination import PreparedTableSchema
from dlt.common.schema.typing import C_DLT_LOAD_ID

from project.backends.commit.chain import Chain, name_of

TABLE_HINTS = (
    "name",
    "parent",
    "write_disposition",
    "table_format",
    "x-merge-strategy",
)
KEY_HINTS = (
    "row_key",
    "parent_key",
    "primary_key",
    "merge_key",
    "x-row-version",
    "x-valid-from",
    "x-valid-to",
)


@dataclass
class Intent:
    load_id: str
    schema: str
    # The tables that it changes, as `outline` gives them.
    chains: list[Chain]
    # For each table, what leads back to its earlier rows: None if the load makes the table.
    # A table that is not named can only lose the rows that the load appended.
    before: dict[str, Any] = field(default_factory=dict)
    # The tables of which no earlier row is to stay, and those of them that a refresh drops.
    replaced: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    # The hash of the schema's version, and whether the load is the first to store it.
    version: str = ""
    adds_version: bool = False

    @property
    def tables(self) -> set[str]:
        return {name_of(table) for chain in self.chains for table in chain}

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def loads(cls, text: str) -> Self:
        return cls(**json.loads(text))


def outline(chain: Iterable[PreparedTableSchema]) -> Chain:
    """What an undo needs to know of these tables: their keys, and how they were written."""
    outlines = []
    for table in chain:
        hints = cast(dict[str, object], table)
        columns = {
            name: {"name": name, "data_type": column["data_type"], **keys}
            for name, column in table["columns"].items()
            if "data_type" in column
            if (keys := {hint: True for hint in KEY_HINTS if column.get(hint)})
            or name.lower() == C_DLT_LOAD_ID
        }
        outlines.append({**{k: hints[k] for k in TABLE_HINTS if k in hints}, "columns": columns})
    return cast(Chain, outlines)


class Journal(ABC):
    """Where a pipeline notes its intent. It holds one at a time."""

    def __init__(self, pipeline: str) -> None:
        self.pipeline = pipeline

    def settle(self) -> None:
        """Finish the noted load if it got as far as storing its cursors, and else undo it."""
        if not (intent := self.read()):
            return
        if self.has_ended(intent.load_id):
            self.finish(intent)
        else:
            logging.getLogger("project").warning("Undoing the unfinished load %s", intent.load_id)
            self.undo(intent)

    @abstractmethod
    def read(self) -> Intent | None: ...

    @abstractmethod
    def has_ended(self, load_id: str) -> bool: ...

    @abstractmethod
    def finish(self, intent: Intent) -> None:
        """Remove what was kept for an undo, and then the note. It can be repeated."""

    @abstractmethod
    def undo(self, intent: Intent) -> None:
        """Put the tables back as they were, but for what others have written to them since, and
        remove the note. It can be repeated."""

    @abstractmethod
    def has_broken_refresh(self, schema: dlt.Schema) -> bool:
        """Whether a refresh that noted no way back has stopped half-way."""
