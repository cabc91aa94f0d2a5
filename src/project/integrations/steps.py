"""What the schedulers share."""

import re
from importlib.util import find_spec

from project.api.project import Project
from project.errors import UsageError
from project.manifest.resolved import Step
from project.outcome import Outcome


def require(module: str, package: str) -> None:
    if not find_spec(module):
        raise UsageError(f"{package} is not installed", f"Run: pip install {package}")


def identifier(name: str) -> str:
    """A name that both schedulers accept."""
    spelled = re.sub(r"[^\0-\x7f]", lambda letter: f"u{ord(letter[0]):x}", name)
    return re.sub(r"\W", "_", spelled)


def run_alone(project: Project, step: Step) -> Outcome:
    """Run one step, though a pipeline and a transformation may share its name."""
    kind, name = step
    return project.run_pipeline(name) if kind == "pipeline" else project.transformation(name).run()


def totals(outcome: Outcome) -> dict[str, int]:
    return {
        "rows_loaded": sum(table.loaded for table in outcome.tables.values()),
        "rows_rejected": sum(table.rejected for table in outcome.tables.values()),
        "tests_passed": sum(node.status == "pass" for node in outcome.nodes),
    }
