"""The arguments of a `singer` or `airbyte` source, as the JSON Schema describes them."""

from typing import Annotated, Any, Literal

from pydantic import Field, with_config
from typing_extensions import TypedDict

from project.manifest.models import STRICT, Model


@with_config(STRICT)
class StreamOptions(TypedDict, total=False):
    method: Annotated[
        Literal["full", "incremental", "log"], Field(description="How the connector is to read it.")
    ]
    cursor: Annotated[str, Field(description="The field that the connector keeps its place by.")]


class Connector(Model):
    package: str | list[str] = Field(description="What to install, pinned: name==1.2.3.")
    command: str | list[str] = Field(description="The program to run, and its arguments.")
    manifest: str = Field(description="airbyte: the file of a declarative connector.")
    config: dict[str, Any] = Field(description="The connector's own settings.")
    streams: str | list[str] | dict[str, StreamOptions | None] = Field(
        description="The streams to load. Default: all."
    )
