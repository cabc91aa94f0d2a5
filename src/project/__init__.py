"""A whole data platform in one dlt.yml."""

from typing import TYPE_CHECKING

from project.early_stop import stop_early
from project.errors import ProjectError, RunError, UsageError
from project.outcome import Outcome

if TYPE_CHECKING:
    from project.api.project import Project
    from project.extract.tokens import token_store

__all__ = [
    "Outcome",
    "Project",
    "ProjectError",
    "RunError",
    "UsageError",
    "stop_early",
    "token_store",
]


def __getattr__(name: str) -> object:
    # Late, so that `project --help` and dlt's plugin scan do not pay for pydantic and YAML.
    if name == "Project":
        from project.api.project import Project

        return Project
    if name == "token_store":
        from project.extract.tokens import token_store

        return token_store
    raise AttributeError(name)
