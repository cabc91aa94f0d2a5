"""What every command needs: the global options, the project, and the NAME before the verb."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from project.errors import ProjectError, UsageError

if TYPE_CHECKING:
    from project.api.project import Project

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@dataclass
class Options:
    profile: str | None
    project_dir: Path | None
    as_json: bool
    debug: bool
    stdout: TextIO


def options() -> Options:
    return click.get_current_context().find_root().obj


def load_project() -> "Project":
    from project.api.project import Project

    return Project.load(options().project_dir, options().profile)


def entity_name() -> str:
    """The NAME in `project pipeline NAME run`."""
    ctx = click.get_current_context()
    if "name" not in ctx.meta:
        noun = ctx.parent.command.name if ctx.parent else ""
        raise UsageError(
            f"name the {noun}: project {noun} NAME {ctx.info_name}",
            f"`project {noun} list` shows the names.",
        )
    return str(ctx.meta["name"])


def confirm(question: str, yes: bool) -> None:
    """Ask before stored data is destroyed."""
    if yes:
        return
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        click.echo(err=True)
        raise UsageError("Nothing was changed.", "Answer y, or add --yes.")


def completer(*kinds: str) -> Callable[..., list[str]]:
    """Shell completion of the project's names."""

    def complete(ctx: click.Context, _: object, incomplete: str) -> list[str]:
        from project.api.project import Project

        given = ctx.find_root().params
        try:
            manifest = Project.load(given.get("project_dir"), given.get("profile")).manifest
        except ProjectError:
            return []
        names = (name for kind in kinds for name in getattr(manifest, f"{kind}s"))
        return [name for name in names if name.startswith(incomplete)]

    return complete
