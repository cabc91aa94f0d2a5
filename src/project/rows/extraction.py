"""Runs a source inside dlt's extract step, and hands dlt finished tables."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import dlt
from dlt.common.schema.typing import TSchemaContract
from dlt.extract import DltResource, DltSource

from project.outcome import TableCounts
from project.rows.load import Load
from project.rows.naming import NamingConvention, use_all_alphabets
from project.rows.settings import Settings
from project.rows.spool import Spool
from project.rows.stored import StoredRows
from project.rows.target import Target


class Policy:
    """Has a say at each stage of a load, while the package and the state can still be changed."""

    def prepare(self, load: Load) -> None:
        """Before the source is read."""

    def complete(self, load: Load) -> None:
        """Once it is read. Rows that are added now are checked like the source's own."""

    def check(self, load: Load) -> None:
        """Once it is read, and before anything is written."""

    def finish(self, load: Load) -> None:
        """After the tables are in the package."""

    def close(self) -> None:
        """When the extraction ends, well or badly."""

    def published(self) -> None:
        """After readers of the destination can see the load."""


@dataclass
class Extraction:
    """Extract `source`; the counts and notes are filled in as that runs."""

    source: DltSource
    policies: Iterable[Policy] = ()
    tables: dict[str, TableCounts] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def extraction_of(
    settings: Settings,
    pipeline: dlt.Pipeline,
    *,
    contract: TSchemaContract | None = None,
    limit: int | None = None,
    stored_rows: Callable[[dlt.Schema], StoredRows] = lambda _: StoredRows(),
    policies: Iterable[Policy] = (),
    refreshed: Iterable[str] = (),
) -> Extraction:
    """`contract` is the dataset's. `stored_rows` reads the destination.

    `refreshed` names the resources that a refresh drops, where they are not those of the source.
    """
    source = settings.source
    stored = pipeline.schemas.get(source.name)
    if stored and isinstance(stored.naming, NamingConvention):
        use_all_alphabets(source.schema)

    def run() -> Iterator[Any]:
        with Spool(pipeline.working_dir) as spool:
            # A client gets a copy, since it changes the length of a schema's names.
            known = pipeline.schemas.get(source.name) or dlt.current.source_schema()
            target = Target(pipeline, spool, contract, stored_rows(known.clone()))
            source.schema = target.schema
            with closing(target.stored), ExitStack() as ending:
                load = Load(target, settings, limit)
                ending.enter_context(load.local_files)
                for policy in policies:
                    ending.callback(policy.close)
                    policy.prepare(load)
                load.read()
                for policy in policies:
                    policy.complete(load)
                load.check_rows()
                for policy in policies:
                    policy.check(load)
                extraction.tables.update(load.write())
                for policy in policies:
                    policy.finish(load)
                load.known_rows.put_away(load.local_files)
        target.plan.save(target.package)
        extraction.notes += dict.fromkeys(target.notes)
        yield from ()

    # These stand-ins yield nothing, but dlt finds what a refresh drops by their names.
    names = dict.fromkeys(refreshed or [r.name for r in source.resources.extracted] or ["nothing"])
    first, *others = names
    stand_ins = [head := DltResource.from_data(run(), first)]
    stand_ins += [DltResource.from_data(lambda item: item, name, data_from=head) for name in others]
    extraction = Extraction(DltSource(source.schema, source.section, stand_ins), policies)
    return extraction
