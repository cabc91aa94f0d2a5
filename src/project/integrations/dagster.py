"""The graph as Dagster assets."""

from typing import TYPE_CHECKING

from project.api.project import Project
from project.integrations.steps import identifier, require, run_alone, totals
from project.manifest.resolved import Step

if TYPE_CHECKING:
    import dagster


def dagster_assets(project: Project) -> "list[dagster.AssetsDefinition]":
    """An asset for each step, with the key [project, kind, name]."""
    require("dagster", "dagster")
    import dagster

    group = identifier(project.manifest.project.name)

    def asset(step: Step, needs: set[Step]) -> dagster.AssetsDefinition:
        @dagster.asset(
            key=[group, *map(identifier, step)],
            deps=[dagster.AssetKey([group, *map(identifier, other)]) for other in sorted(needs)],
            group_name=group,
            description=" ".join(step),
        )
        def materialize() -> dagster.MaterializeResult:
            return dagster.MaterializeResult(metadata=totals(run_alone(project, step)))

        return materialize

    return [asset(step, needs) for step, needs in project.graph().items()]
