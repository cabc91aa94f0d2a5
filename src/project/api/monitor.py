"""What has run, whether all is well, and the report."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from project.api.session import Session
from project.api.slots import slot_checks
from project.backends import are_plainly_local, home_of
from project.errors import ProjectError, RunError, UsageError
from project.manifest.resolved import Step
from project.run.history import History, Run
from project.run.history.health import Check, check_health
from project.run.report.lineage import Rejects, Tables

MOST_REASONS = 50
# How the reason for a file's reject begins.
PLACE = re.compile(r"^.*?, line \d+: ")
OWN_TABLE = re.compile(r"_dlt_|_rejected$")


class Monitor:
    def __init__(self, project: Session) -> None:
        self.project = project
        self.history = History(project.manifest)

    def runs(self, limit: int = 20) -> list[Run]:
        """The latest runs, newest first."""
        self._know_all()
        return self.history.runs(limit)

    def status(self) -> list[Check]:
        """Each step's last result, and each dataset that states a freshness."""
        self._know_all()
        return [*check_health(self.history), *slot_checks(self.project)]

    def catch_up(self, steps: Sequence[Step] | None = None) -> list[ProjectError]:
        """Fetch other machines' runs from the shared destinations. Returns what was in the way."""
        if are_plainly_local(self.project.manifest):
            return []
        from project.run.sharing import SharedHistory

        shared = SharedHistory(self.project.context, steps)
        shared.fetch()
        shared.warn("was not read")
        return list(shared.failures.values())

    def _know_all(self) -> None:
        """With no runs of its own to show, "never run" would pass an outage off as good news."""
        for failure in self.catch_up():
            if isinstance(failure, RunError) and not self.history.path.exists():
                raise failure

    def report(self, output: str | Path | None = None) -> Path:
        """Write the HTML report, by default into the profile's data folder."""
        from project.run.lineage.graph import Lineage
        from project.run.lineage.survey import survey
        from project.run.report.page import render

        self.catch_up()
        manifest = self.project.manifest
        tables, rejects = Tables(), []
        unread: dict[str, str] = {}
        for name in manifest.homes:
            try:
                rejects += self._survey(name, tables, unread)
            except ProjectError as error:
                # The report is most wanted when something is down.
                unread[name] = str(error)
        with self.project.active():
            # A destination that is down is not waited for twice.
            is_down = unread.keys() & manifest.homes
            columns = Lineage() if is_down else survey(self.project.context)[0]
        page = render(self.history, tables, rejects, unread, columns)
        path = Path(output or manifest.project.data_dir / "report.html")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(page, encoding="utf-8", errors="replace")
        except OSError as error:
            hint = "Name another file with --output."
            raise UsageError(f"{path} cannot be written: {error.strerror}", hint) from None
        return path

    def _survey(self, name: str, tables: Tables, unread: dict[str, str]) -> list[Rejects]:
        """Add a dataset's tables to `tables`, and return its rejected rows counted by reason."""
        with self.project.active(), home_of(self.project.context, name).reader(name) as reader:
            found = reader.tables()
            for table in (tables.at(name, each) for each in found if not OWN_TABLE.match(each)):
                try:
                    table.columns = {c.name: str(c.type) for c in reader.columns(table.name)}
                    table.rows = reader.count(table.name)
                except ProjectError as error:  # A view whose table is gone.
                    unread[f"{name}.{table.name}"] = str(error)
            if "_rejected" not in found:
                return []
            counted = reader.query(
                f"select {reader.quote('table_name')}, {reader.quote('error')}, count(*)"
                f" from {reader.qualified('_rejected')} group by 1, 2"
            ).read_all()
        totals: Counter[tuple[str, str]] = Counter()
        for meant_for, why, total in zip(*(c.to_pylist() for c in counted.columns), strict=True):
            totals[meant_for, PLACE.sub("", why)] += total
        ranked = sorted(totals.items(), key=lambda item: (-item[1], item[0]))
        if others := sum(total for _, total in ranked[MOST_REASONS:]):
            ranked[MOST_REASONS:] = [((name, "other reasons"), others)]
        return [Rejects(*reason, total) for reason, total in ranked]
