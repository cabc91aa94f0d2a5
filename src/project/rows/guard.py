"""Runs a source inside dlt's extract step, and hands dlt finished tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import dlt
from dlt.extract import DltResource, DltSource

from project.outcome import TableCounts
from project.rows.load import Load
from project.rows.naming import NamingConvention, use_all_alphabets
from project.rows.settings import Settings
from project.rows.spool import Spool
from project.rows.target import Target


@dataclass
class Guarded:
    """Extract `source`; the counts and notes are filled in as that runs."""

    source: DltSource
    tables: dict[str, TableCounts] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Called last, while the package and the state can still be changed.
    finish: Callable[[], None] = lambda: None


def guard(
    source: DltSource,
    pipeline: dlt.Pipeline,
    *,
    tables: dict[str, dict[str, Any]] | None = None,
    contract: Any = None,
    hash_key: str | None = None,
    limit: int | None = None,
    can_widen: bool = False,
) -> Guarded:
    """`contract` is the dataset's. `can_widen`: the destination alters the columns that change."""
    settings = Settings(source, tables or {}, hash_key)
    stored = pipeline.schemas.get(source.name)
    if stored and isinstance(stored.naming, NamingConvention):
        use_all_alphabets(source.schema)

    def run() -> Iterator[Any]:
        with Spool(pipeline.working_dir) as spool:
            target = Target(pipeline, spool, contract, can_widen)
            source.schema = target.schema
            load = Load(target, settings)
            load.read(source, limit)
            guarded.tables.update(load.write())
        guarded.notes += dict.fromkeys(target.notes)
        guarded.finish()
        yield from ()

    # These stand-ins yield nothing, but dlt finds what a refresh drops by their names.
    names = dict.fromkeys(resource.name for resource in source.resources.extracted)
    stand_ins = [DltResource.from_data([] if n else run(), name) for n, name in enumerate(names)]
    guarded = Guarded(DltSource(source.schema, source.section, stand_ins))
    return guarded
