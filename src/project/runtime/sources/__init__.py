"""A manifest's sources as dlt sources.

Each type is a module with two functions. `check(declared)` notes mistakes, using no secret and
no network, and returns the names of the tables if it can tell. `build(declared)` makes the source.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

from dlt.extract import DltSource

from project.errors import UsageError
from project.runtime.context import Context
from project.runtime.sources import settings
from project.runtime.sources.declaration import BUILT_IN, Declaration


def build_source(context: Context, name: str) -> DltSource:
    declared = Declaration(context, name)
    with context.active():
        with_args = settings.with_args(declared)
        settings.tables(declared)
        source = _module(declared).build(declared)  # It refuses the mistakes so far.
        settings.apply(declared, source, with_args)
        names = {n for r in source.resources.values() for n in (r.name, str(r.table_name))}
        settings.check_tables(declared, names | declared.other_tables)
    declared.refuse_mistakes()
    return source


def table_settings(context: Context, name: str) -> dict[str, dict[str, Any]]:
    """The source's `tables`, with each `validate` as the class that it names."""
    declared = Declaration(context, name)
    tables = settings.tables(declared)
    declared.refuse_mistakes()
    return tables


def source_mistakes(context: Context, name: str) -> list[UsageError]:
    declared = Declaration(context, name)
    with context.active():
        settings.with_args(declared)
        settings.tables(declared)
        with declared.noting("type"):
            if names := _module(declared).check(declared):
                settings.check_tables(declared, names)
    return declared.mistakes


def _module(declared: Declaration) -> ModuleType:
    return import_module(f"{__name__}.{BUILT_IN.get(declared.type, 'python')}")
