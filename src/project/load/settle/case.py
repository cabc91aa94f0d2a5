"""All that is known once the source is read."""

from project.load.arrived import Arrival, Arrived
from project.load.decide import Decisions
from project.load.decide.review import TableDecision
from project.load.facts import Facts
from project.load.request import Request
from project.rows.spec.table import SourceSpec, TableSpec


class Case:
    def __init__(
        self,
        source: SourceSpec,
        facts: Facts,
        request: Request,
        decisions: Decisions,
        arrived: Arrived,
    ) -> None:
        self.source, self.facts, self.request = source, facts, request
        self.decisions, self.orders, self.arrived = decisions, decisions.orders, arrived
        self.extent = request.extent
        # Whether the load holds all that is new.
        self.is_checkpoint = arrived.without_bookmark is not None
        is_cut = self.is_checkpoint or arrived.early_stops
        self.is_complete = self.extent.moves_cursors and not is_cut
        rewound = decisions.rewinds.forgetting | decisions.rewinds.without_cursors
        self._continuing = decisions.start.resources() - rewound - arrived.unfiltered
        # Rows may have named tables, and brought lists, that nobody knew of before.
        self.specs = {name: list(specs) for name, specs in self.orders.specs.items()}
        new = [t.spec for t in arrived.tables if t.spec not in self.specs[t.spec.resource]]
        for spec in new:
            self.specs[spec.resource].append(spec)
        self.ownership = decisions.ownership.continued()
        self.ownership.meet_all(new)
        nested = {name for table in arrived.tables for name in table.nested}
        self.ownership.refuse_foreign(nested - self.orders.stored.keys())

    def decision(self, spec: TableSpec) -> TableDecision | None:
        """None for a table that a row has named for the first time."""
        return self.decisions.tables.get((spec.resource, spec.table))

    def is_continued(self, table: Arrival) -> bool:
        """Whether it was read from where the last run left off."""
        resource = table.spec.resource
        return not self._continuing.isdisjoint([resource, *self.source.feeds.above(resource)])

    def takes_rows_back(self, table: Arrival) -> bool:
        return self.facts.stored.takes_rows_back(table.name)

    def has_files(self, table: Arrival) -> bool:
        return self.source.resources[table.spec.resource].origin.files is not None

    def is_database(self, table: Arrival) -> bool:
        return self.source.resources[table.spec.resource].origin.is_database

    def data_columns(self, table: Arrival) -> set[str]:
        """Those that are stored, less dlt's own."""
        return self.orders.columns_of(table.name) - set(self.facts.own)
