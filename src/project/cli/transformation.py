"""`project transformation NAME …`."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from project.cli.common import entity_name, load_project, options
from project.cli.nouns import transformation
from project.cli.output import echo, print_json, print_result, print_rows, progress
from project.cli.summary import finish
from project.errors import RunError

if TYPE_CHECKING:
    from project.api.transformation import Transformation


def named() -> "Transformation":
    return load_project().transformation(entity_name())


@transformation.command()
@click.option("--select", "-s", multiple=True, metavar="SELECTOR", help="A part, as in dbt.")
@click.option("--full-refresh", is_flag=True, help="Build incremental models from nothing.")
@click.option("--if-changed", is_flag=True, help="Build only what an edit or new rows affect.")
def run(select: tuple[str, ...], full_refresh: bool, if_changed: bool) -> None:
    """Build and test, and publish if all passes."""
    found = named()
    with progress():
        outcome = found.run(
            select=select, full_refresh=full_refresh, if_changed=if_changed, check=False
        )
    finish(found.project, [outcome])


@transformation.command()
@click.argument("sql")
def query(sql: str) -> None:
    """Run SQL that reads the failed build, or the preview."""
    rows = named().query(sql)
    print_rows(rows.to_pylist(), rows.column_names)


@transformation.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def dbt(arguments: tuple[str, ...]) -> None:
    """Run any dbt command, as in: dbt -- test --select orders."""
    lines: list[str] = []
    exit_code = named().dbt(*arguments, echo=lines.append if options().as_json else echo)
    if options().as_json:
        print_json({"status": "failed" if exit_code else "ok", "output": lines})
    click.get_current_context().exit(exit_code)


@transformation.command()
@click.argument("tables", nargs=-1, required=True, metavar="SCHEMA.TABLE...")
def drop(tables: tuple[str, ...]) -> None:
    """Drop the tables of models that it no longer has."""
    with progress():
        named().drop(*tables)
    print_result(f"Dropped {', '.join(tables)}.", {"dropped": list(tables)})


@transformation.command()
def generate() -> None:
    """Write dbt sources, staging models and key tests for the loaded tables."""
    with progress():
        files = named().generate()
    print_rows([{"file": file, "status": status} for file, status in files.items()])


@transformation.command()
@click.option(
    "--port",
    default=8080,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="0 takes any free one.",
)
@click.option("--no-serve", is_flag=True, help="Only build the site, which is one HTML file.")
def docs(port: int, no_serve: bool) -> None:
    """Build dbt's documentation site, and serve it to this machine alone."""
    from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

    with progress():
        page = named().docs()
    if no_serve:
        print_result(str(page), {"file": str(page)})
        return
    handler = partial(SimpleHTTPRequestHandler, directory=str(page.parent))
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), handler)
    except OSError as error:
        message = f"port {port} cannot be used: {error.strerror}"
        raise RunError(message, "Choose another with --port; 0 takes any free one.") from None
    with server, suppress(KeyboardInterrupt):
        url = f"http://127.0.0.1:{server.server_port}"
        print_result(f"Serving {url} until Ctrl+C.", {"url": url, "file": str(page)})
        server.serve_forever()
