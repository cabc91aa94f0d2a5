"""A whole data platform in one dlt.yml."""

from project.errors import ProjectError, RunError, UsageError
from project.partial import stop_early

__all__ = ["ProjectError", "RunError", "UsageError", "stop_early"]
