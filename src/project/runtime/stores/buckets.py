"""Checks an S3 bucket before it is used."""

from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import fsspec
from dlt.common.storages import FilesystemConfiguration
from dlt.common.storages.fsspec_filesystem import prepare_fsspec_args

from project.errors import RunError, missing_extra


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
        impatient(storage).call_s3("list_objects_v2", Bucket=url.netloc, Prefix=prefix, MaxKeys=1)
    except FileNotFoundError:
        raise RunError(f"{what} needs the bucket '{url.netloc}', which does not exist") from None
    except PermissionError as error:
        raise RunError(f"{what} was refused by the bucket '{url.netloc}': {error}") from None
    except Exception as error:  # botocore and aiohttp have no base class in common.
        cause = str(error).partition("?")[0].replace('"', "")
        raise RunError(f"{what} cannot be reached: {cause}") from None


def impatient(storage: FilesystemConfiguration) -> Any:
    options = prepare_fsspec_args(storage)
    options["config_kwargs"] = {**options.get("config_kwargs", {}), "retries": {"max_attempts": 0}}
    s3 = fsspec.filesystem("s3", **options)
    s3.retries = 2
    return s3
