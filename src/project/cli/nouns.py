"""The command groups that take a name before the verb."""

import click
from click.shell_completion import CompletionItem

from project.cli.app import app
from project.cli.common import completer
from project.errors import UsageError


class Noun(click.Group):
    """`project NOUN NAME VERB`, and `project NOUN list`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first, second = (None if word.startswith("-") else word for word in [*args, "-", "-"][:2])
        if first and (first not in self.commands or second in self.commands):
            ctx.meta["name"], args = first, args[1:]
        elif first and second and not ctx.resilient_parsing:
            raise UsageError(f"the name comes first: project {self.name} NAME {first} …")
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        found = super().resolve_command(ctx, args)
        if found[0] != "list":
            ctx.info_name = f"{self.name} NAME"  # For the verb's usage line.
        return found

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if "name" in ctx.meta or incomplete.startswith("-"):
            return super().shell_complete(ctx, incomplete)
        names = [*completer(str(self.name))(ctx, None, incomplete), "list"]
        return [CompletionItem(name) for name in names if name.startswith(incomplete)]


def _noun(name: str, summary: str) -> Noun:
    group = Noun(name, help=summary, subcommand_metavar="NAME COMMAND [ARGS]... | list")
    app.add_command(group)
    return group


source = _noun("source", "Check, list and add sources.")
destination = _noun("destination", "List and add destinations.")
pipeline = _noun("pipeline", "Run, inspect and repair a load.")
dataset = _noun("dataset", "Query and look after loaded data.")
cache = _noun("cache", "Fill and flush a transformation's local database.")
transformation = _noun("transformation", "Build and test with dbt or Python.")
profile = _noun("profile", "List, add and pin profiles.")
