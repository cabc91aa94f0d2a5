"""What `source NAME check` tells of one table."""

from typing import NotRequired, TypedDict

from project.rows.values import Row


class TablePreview(TypedDict):
    table: str
    columns: dict[str, str]
    rows: list[Row]
    notes: list[str]
    # From the `files` source: its files, and how each was read.
    files: NotRequired[list[str]]
    dialects: NotRequired[dict[str, dict[str, object]]]
