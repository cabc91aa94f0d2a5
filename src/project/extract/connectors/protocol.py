"""A connector's streams and messages, whichever protocol it speaks."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from project.extract.connectors.program import Program
from project.rows.values.python import Row


@dataclass(frozen=True)
class Stream:
    name: str
    id: str
    # None if the connector does not say how it reads the stream.
    method: Literal["full", "incremental", "log"] | None = None
    cursor: str | None = None
    key: Sequence[str] = ()
    # Its entry in the connector's catalog, if there is one.
    entry: dict[str, Any] = field(default_factory=dict)
    # The name of its resource, once it is chosen. Messages go by it.
    table: str = ""


class Record(NamedTuple):
    table: str
    row: Row


class Schema(NamedTuple):
    table: str
    schema: dict[str, Any]
    key: Sequence[str] = ()
    has_cursor: bool = False


class Version(NamedTuple):
    """The rows that follow have this version. Once it is active, rows of any other are gone."""

    table: str
    number: str
    is_active: bool


class State(NamedTuple):
    """All before it is read. With no table, it is for every stream of the process."""

    table: str | None
    value: Any


Message = Record | Schema | Version | State


class Connector(Protocol):
    program: Program
    # The field that is set in a row which the source has deleted.
    deleted_at: str

    def discover(self, wanted: list[str]) -> list[Stream]:
        """`wanted` are the names under `streams`."""

    def read(self, streams: list[Stream], state: Any) -> Generator[Message]:
        """`state` is one that they share, or a list of their own ones, or None.

        Fails unless every stream was read to its end.
        """
