"""The graph as an Airflow DAG."""

from typing import TYPE_CHECKING, Any

from project.api.project import Project
from project.integrations.steps import identifier, require, run_alone, totals
from project.manifest.resolved import Step

if TYPE_CHECKING:
    from airflow.sdk import DAG, XComArg


def airflow_dag(project: Project, **settings: Any) -> "DAG":
    """A DAG with a task `kind.name` for each step. `settings` go to Airflow's DAG."""
    require("airflow", "apache-airflow")
    from airflow.sdk import DAG, task

    def operator(step: Step) -> "XComArg":
        @task(task_id=".".join(map(identifier, step)))
        def run() -> dict[str, int]:
            return totals(run_alone(project, step))

        return run()

    name = identifier(f"{project.manifest.project.name}_{project.manifest.profile}")
    graph = project.graph()
    with DAG(**{"dag_id": name, "catchup": False, "max_active_runs": 1, **settings}) as dag:
        tasks = {step: operator(step) for step in graph}
        for step, needs in graph.items():
            tasks[step].set_upstream([tasks[other] for other in needs])
    return dag
