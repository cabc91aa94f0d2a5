"""`project cache NAME …`."""

from typing import TYPE_CHECKING

from project.cli.common import confirm, entity_name, load_project, options, yes_option
from project.cli.nouns import cache
from project.cli.output import echo, print_json, print_result, print_rows, progress
from project.cli.summary import finish

if TYPE_CHECKING:
    from project.api.cache import Cache


def named() -> "Cache":
    return load_project().cache(entity_name())


@cache.command()
def populate() -> None:
    """Copy in what has changed in the input tables."""
    found = named()
    with progress():
        outcome = found.populate(check=False)
    finish(found.project, [outcome])


@cache.command()
def flush() -> None:
    """Replace the output tables with the cache's."""
    found = named()
    with progress():
        outcome = found.flush(check=False)
    finish(found.project, [outcome])


@cache.command()
def info() -> None:
    """Show where the cache is, and its tables and row counts."""
    found = named().info()
    if options().as_json:
        print_json(found)
    elif found["tables"]:
        echo(f"{found['location']} ({found['bytes'] / 1e6:.1f} MB)")
        print_rows(found["tables"])
    else:
        echo(f"Cache '{found['cache']}' is empty.")


@cache.command()
@yes_option
def drop(yes: bool) -> None:
    """Remove the cache. Its input and output datasets stay."""
    found = named()
    confirm(f"Drop cache '{found.name}', with any dbt snapshots kept in it?", yes)
    found.drop()
    print_result(f"Dropped cache '{found.name}'.", {"dropped": found.name})
