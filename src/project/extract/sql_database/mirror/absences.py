"""The tables that a pipeline should read and cannot: they have gone, or may not be read."""

import shlex
from collections.abc import Collection, Iterator, Set
from dataclasses import dataclass

from project.errors import RunError
from project.rows.reading.outlook import Outlook
from project.rows.spec.table import TableSpec
from project.rows.target.orders import Stop


@dataclass(frozen=True)
class Scope:
    """Which tables dlt.yml asks for."""

    # It names them, and one that the database lacks is then a mistake in dlt.yml.
    is_listed: bool = False
    has_views: bool = False
    # Those that it asks for and the account may not read.
    denied: Set[str] = frozenset()


@dataclass(frozen=True)
class Absence:
    resource: str
    # Its copy. None if it has never been loaded.
    table: str | None
    is_denied: bool

    @property
    def subject(self) -> str:
        how = "does not let the account read" if self.is_denied else "no longer shows"
        return f"the source {how} table '{self.resource}'"

    def stop(self, outlook: Outlook) -> Stop:
        """A copy that nothing reads holds up no other table."""
        accept = f"{outlook.command} run --accept-changes"
        if not self.table:
            hint = f"Grant it SELECT, or list the others in `table_names`, or run once: {accept}"
            return Stop(self.subject, RunError(self.subject, hint))
        readers = outlook.readers(self.table, None)
        effect = f"nothing was loaded. It is read by {', '.join(readers)}"
        error = RunError(
            f"{self.subject}, so {effect if readers else 'its copy is out of date'}",
            "Put it back or grant SELECT on it, or choose:\n"
            f"    {accept}   # keep the copy as it is\n"
            f"    {outlook.command} drop {shlex.quote(self.resource)}   # drop the copy",
        )
        return Stop(self.subject, error, only_warns=not readers)


def absences(read: Collection[str], scope: Scope, outlook: Outlook) -> Iterator[Absence]:
    """Those that the user has neither accepted, dropped nor taken out of dlt.yml."""
    records = outlook.orders.state.mirrors
    for name in sorted(scope.denied - records.keys()):
        yield Absence(name, None, is_denied=True)
    for name, spec in unread_copies(read, outlook).items():
        schema = outlook.settings.origin(next(iter(read))).settings.get("schema")
        is_taken_out = (
            scope.is_listed
            or (records[name].has_views and not scope.has_views)
            or "query" in spec.origin
            or spec.origin.get("schema") != schema
        )
        if name in scope.denied or not is_taken_out:
            yield Absence(name, spec.table, name in scope.denied)


def unread_copies(read: Collection[str], outlook: Outlook) -> dict[str, TableSpec]:
    """By resource: the copies that are there, though the source no longer gives their tables."""
    orders, state = outlook.orders, outlook.orders.state
    found = {
        name: spec
        for name, record in sorted(state.mirrors.items())
        if name not in read and not record.is_given_up
        for spec in state.specs.get(name, {}).values()
        if spec.table in orders.stored
    }
    there = outlook.stored.existing([spec.table for spec in found.values()]) if found else None
    return {name: spec for name, spec in found.items() if there is None or spec.table in there}
