"""Which step may start, as others end."""

from collections.abc import Sequence

from project.environment.context import Context
from project.manifest.resolved import Step
from project.outcome import Outcome
from project.run.graph import Graph, reachable
from project.run.order import step_graph


def _graph(context: Context, _: str) -> Graph:
    return step_graph(context.manifest)


class Schedule:
    """A failure skips what depends on it and lets the rest finish."""

    def __init__(self, context: Context, steps: Sequence[Step], failed: set[Step]) -> None:
        manifest, graph = context.manifest, context.once(_graph, "steps")
        self._needs = {step: reachable(graph, {step}) for step in steps}
        self._waiting, self._unended = list(steps), set(steps)
        self._failed = failed
        # Pipelines of one source share a dlt schema, so each follows the one before it.
        self._follows: dict[Step, set[Step]] = {step: set(self._needs[step]) for step in steps}
        last: dict[str, Step] = {}
        for step in (step for step in steps if step[0] == "pipeline"):
            source = manifest.pipelines[step[1]].source
            self._follows[step].update([last[source]] if source in last else [])
            last[source] = step

    @property
    def is_done(self) -> bool:
        return not self._unended

    def take(self) -> Step | None:
        """The first step that needs none which is still to end."""
        step = next((s for s in self._waiting if self._unended.isdisjoint(self._follows[s])), None)
        if step:
            self._waiting.remove(step)
        return step

    def skipped(self, step: Step) -> Outcome | None:
        if not (blockers := self._failed & self._needs[step]):
            return None
        because = ", ".join(sorted(name for _, name in blockers))
        notes = [f"it needs {because}, which failed"]
        return Outcome(*step, "skipped", notes=notes)

    def ended(self, outcome: Outcome) -> Outcome:
        step = (outcome.kind, outcome.name)
        self._unended.discard(step)
        if outcome.status == "failed":
            self._failed.add(step)
        return outcome
