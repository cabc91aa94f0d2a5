"""`project source NAME check`"""

from typing import TYPE_CHECKING

import click

from project.cli.common import entity_name, load_project, options
from project.cli.nouns import source
from project.cli.output import echo, print_json, print_rows, progress

if TYPE_CHECKING:
    from project.rows.spec.preview import TablePreview

MOST_FILES = 10


@source.command()
@click.option("--limit", type=click.IntRange(1), default=5, help="Rows to show for each table.")
def check(limit: int) -> None:
    """Reach the source and show a few rows. Nothing is stored."""
    project, name = load_project(), entity_name()
    with progress():
        tables = project.check_source(name, limit)
    if options().as_json:
        print_json(tables)
        return
    for table in tables:
        _print_table(table)
    echo(f"Source {name} can be read. Nothing was stored.")


def _print_table(table: "TablePreview") -> None:
    echo(click.style(table["table"], bold=True))
    dialects = list(table.get("dialects", {}).items())
    for file, dialect in dialects[:MOST_FILES]:
        found = ", ".join(f"{key} {value!r}" for key, value in dialect.items())
        echo(f"  file: {file}" + (f" ({found})" if found else ""))
    if dialects[MOST_FILES:]:
        echo(f"  and {len(dialects) - MOST_FILES:,} more")
    if table["columns"]:
        echo("  columns: " + ", ".join(" ".join(map(str, c)) for c in table["columns"].items()))
    if table["rows"]:
        print_rows(table["rows"])
    else:
        echo("  no rows")
    for note in table["notes"]:
        echo(f"  note: {note}")
    echo()
