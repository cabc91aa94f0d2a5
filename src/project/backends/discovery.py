"""Finds a back end by its type: it is the `BACKEND` of the module of that name."""

import pkgutil
import sys
from importlib import import_module


def class_of(kind: str) -> type | None:
    if kind not in _modules():
        return None
    return getattr(import_module(f"{__package__}.{kind}"), "BACKEND", None)


def built_in_types() -> list[str]:
    return list(filter(class_of, _modules()))


def _modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(sys.modules[__package__].__path__)]
