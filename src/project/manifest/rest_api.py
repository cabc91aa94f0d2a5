"""The keys that `type: rest_api` adds to those of dlt's REST source."""

from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from project.manifest.kinds import Seconds, listed

# The keys that hold an endpoint: under `job`, `changes` and `existing`, and an endpoint's own.
INNER_ENDPOINTS = ("poll", "download", "feed", "fetch", "list", "overflow")
Statuses = Annotated[list[str | bool | int], listed(str | bool | int)]


class AuthKeys(TypedDict, total=False):
    type: Annotated[
        Literal[
            "bearer", "api_key", "http_basic", "oauth2_client_credentials", "oauth2_refresh_token"
        ],
        Field(description="How to sign in. Default: bearer."),
    ]
    token: Annotated[Any, Field(description="bearer: the token.")]
    api_key: Annotated[Any, Field(description="api_key: the key.")]
    name: Annotated[str, Field(description="api_key: its header or parameter.")]
    location: Annotated[
        Literal["header", "query", "param"], Field(description="api_key: where it is sent.")
    ]
    username: Annotated[Any, Field(description="http_basic: the user.")]
    password: Annotated[Any, Field(description="http_basic: the password.")]
    access_token_url: Annotated[str, Field(description="OAuth2: where tokens are issued.")]
    client_id: Annotated[Any, Field(description="OAuth2: the client's id.")]
    client_secret: Annotated[Any, Field(description="OAuth2: its secret, or '' if it has none.")]
    access_token_request_data: Annotated[
        dict[str, Any], Field(description="OAuth2: more fields for the form, such as scope.")
    ]
    default_token_expiration: Annotated[
        int, Field(description="OAuth2: seconds, if the answer has no expires_in. Default: 3600.")
    ]
    token_header: Annotated[str, Field(description="OAuth2: a header that takes the bare token.")]
    refresh_token: Annotated[Any, Field(description="oauth2_refresh_token: from signing in.")]
    basic_auth: Annotated[
        bool, Field(description="oauth2_refresh_token: send the id and secret in a header.")
    ]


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


Conditions = Annotated[list[dict[str, Any]], listed(dict[str, Any])]


class ChangeKeys(TypedDict, total=False):
    feed: Annotated[Any, Field(description="The endpoint that lists the changes.")]
    time_path: Annotated[str, Field(description="Where an entry has its time.")]
    row_path: Annotated[str, Field(description="Where it has the row. Default: it is the row.")]
    only: Annotated[Conditions, Field(description="The entries that are about this table.")]
    deleted: Annotated[Conditions, Field(description="The entries that tell of a deletion.")]
    fetch: Annotated[Any, Field(description="The endpoint that has a {changed.id} as it is now.")]


class ExistingKeys(TypedDict, total=False):
    list: Annotated[Any, Field(description="The endpoint that lists the key of every row.")]
    every: Annotated[Seconds, Field(description="How often: 1d. Default: on every run.", ge=0)]
    horizon: Annotated[
        dict[str, Seconds],
        Field(description="A time field, and the age past which the API may hide rows."),
    ]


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
    keyset: Annotated[
        bool | Literal["checkpoints"],
        Field(description="Search again from the cursor after each page, or each checkpoint."),
    ]
    overflow: Annotated[
        Any, Field(description="The endpoint that lists every row, for a search that is stuck.")
    ]
    repeat: Annotated[
        dict[str, list[str | bool | int]],
        Field(description="Parameters, and values for each of which the list is asked."),
    ]
    changes: Annotated[ChangeKeys, Field(description="After the first run, follow a feed.")]
    deleted: Annotated[Any, Field(description="The endpoint that lists deleted rows.")]
    existing: Annotated[ExistingKeys, Field(description="Find deleted rows by listing all keys.")]
