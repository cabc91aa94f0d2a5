"""What `source NAME check` tells of one table."""

from typing import NotRequired, TypedDict

from project.rows.values.python import Row


class Dialect(TypedDict, total=False):
    """How a file was read."""

    encoding: str | None
    delimiter: str
    header_row: int
    records: str


class TablePreview(TypedDict):
    table: str
    columns: dict[str, str]
    rows: list[Row]
    notes: list[str]
    # From the `files` source: its files, and how each was read.
    files: NotRequired[list[str]]
    dialects: NotRequired[dict[str, Dialect]]
