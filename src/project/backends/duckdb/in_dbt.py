"""Runs in dbt's process, so that its profile can name the real file while it writes to a copy."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from os.path import realpath
from unittest.mock import patch

import duckdb


def around_dbt(published: str, copy: str) -> AbstractContextManager[object]:
    plain: Callable[..., object] = duckdb.connect  # noqa: TID251

    def connect(database: str = ":memory:", *arguments: object, **options: object) -> object:
        is_published = realpath(database) == realpath(published)
        return plain(copy if is_published else database, *arguments, **options)

    return patch.object(duckdb, "connect", connect)
