"""PostgreSQL. dbt's process imports parts of this package, so dlt is imported late."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:  # noqa: ANN401
    if name in ("BACKEND", "LIMITS", "RESERVED_DATASETS"):
        return getattr(import_module(f"{__name__}.backend"), name)
    raise AttributeError(name)
