"""The keys that `type: rest_api` adds to those of dlt's REST source."""

from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from project.manifest.kinds import Seconds, listed

Statuses = Annotated[list[str | bool | int], listed(str | bool | int)]


class ClientKeys(TypedDict, total=False):
    allowed_origins: Annotated[list[str] | str, Field(description="Who else may get credentials.")]
    max_response_mb: Annotated[float, Field(description="The largest answer. Default: 512.")]


class CursorKeys(TypedDict, total=False):
    step: Annotated[str, Field(description="Read a window of time at a time: 12h, 30d or 1mo.")]
    per_parent: Annotated[bool, Field(description="false: all parents share one cursor.")]
    convert: Annotated[
        str, Field(description="For requests: seconds, milliseconds, %Y-%m-%d or module.function.")
    ]


class JobKeys(TypedDict, total=False):
    poll: Annotated[Any, Field(description="The path or endpoint that tells the job's status.")]
    status_path: Annotated[str, Field(description="Where its answer has that. Default: status.")]
    done: Annotated[Statuses, Field(description="The status of a job that has finished.")]
    failed: Annotated[Statuses, Field(description="The status of one that never will.")]
    download: Annotated[Any, Field(description="The path or endpoint that has the rows.")]
    interval: Annotated[Seconds, Field(description="The longest pause in polling: 10s.", gt=0)]
    timeout: Annotated[Seconds, Field(description="How long to wait for the job: 1h.", gt=0)]


class EndpointKeys(TypedDict, total=False):
    graphql: Annotated[str, Field(description="A .graphql file, or the query itself.")]
    variables: Annotated[dict[str, Any], Field(description="The query's variables.")]
    format: Annotated[
        Literal["json", "csv", "jsonl", "xlsx", "parquet", "grid"],
        Field(description="What the answer is. grid: JSON lists of cells, under a header row."),
    ]
    job: Annotated[JobKeys, Field(description="The request starts an export job.")]
    nested: Annotated[
        dict[str, Any],
        Field(description="For each list that has more: the endpoint that has all, or ignore."),
    ]
    max_results: Annotated[
        int, Field(description="After so many rows, search again from the cursor.", gt=0)
    ]
