"""Checks an S3 bucket before it is used, and makes single requests to it."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import fsspec
from dlt.common.storages import FilesystemConfiguration
from dlt.common.storages.fsspec_filesystem import prepare_fsspec_args
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from project.errors import RunError, missing_extra

if TYPE_CHECKING:
    from s3fs import S3FileSystem

AWS_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
)
# S3 answers 409 to a conditional write that meets another one under way.
PASSING = (408, 409, 429, 500, 502, 503, 504)


def require_extra(what: str) -> None:
    if not find_spec("s3fs"):
        raise missing_extra(what, "s3")


def check_bucket(storage: FilesystemConfiguration, what: str) -> None:
    """Say in one line why `what` cannot use its bucket.

    dlt would retry a dead server for minutes, and create a bucket whose name is misspelt.
    """
    if storage.protocol != "s3":
        return
    require_extra(what)
    url = urlsplit(storage.bucket_url)
    try:
        prefix = f"{url.path.strip('/')}/".lstrip("/")
        call(impatient(storage), "list_objects_v2", Bucket=url.netloc, Prefix=prefix, MaxKeys=1)
    except FileNotFoundError:
        raise RunError(f"{what} needs the bucket '{url.netloc}', which does not exist") from None
    except PermissionError as error:
        raise RunError(f"{what} was refused by the bucket '{url.netloc}': {error}") from None
    except Exception as error:  # botocore and aiohttp have no base class in common.
        raise unreachable(what, error) from None


def unreachable(what: str, error: Exception) -> RunError:
    cause = str(error).partition("?")[0].replace('"', "")
    return RunError(f"{what} cannot be reached: {cause}")


def status_of(error: BaseException) -> int:
    """The HTTP status behind an error of s3fs, or 0 if no answer came."""
    response = getattr(error.__cause__, "response", None) or {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


@retry(
    retry=retry_if_exception(lambda error: status_of(error) in PASSING),
    stop=stop_after_attempt(5),
    wait=wait_exponential(0.2),
    reraise=True,
)
def call(s3: "S3FileSystem", operation: str, **arguments: object) -> dict[str, Any]:
    """A server that stumbles is asked again. One that is absent is not waited for."""
    return s3.call_s3(operation, **arguments)


def impatient(storage: FilesystemConfiguration) -> "S3FileSystem":
    options = prepare_fsspec_args(storage)
    options["config_kwargs"] = {**options.get("config_kwargs", {}), "retries": {"max_attempts": 0}}
    s3 = fsspec.filesystem("s3", **options)
    s3.retries = 2
    return s3
