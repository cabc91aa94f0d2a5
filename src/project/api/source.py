"""A source on its own, with no pipeline."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from project.api.project import Project


class Source:
    def __init__(self, project: "Project", name: str) -> None:
        project.manifest.entity("source", name)
        self.project = project
        self.name = name

    def check(self, limit: int = 5) -> list[dict[str, Any]]:
        """Reach the source and store nothing. For each table: its `columns` and first `rows`."""
        from project.runtime.sources.preview import preview

        with self.project.active():
            return preview(self.project.context, self.name, limit)
