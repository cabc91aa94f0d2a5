"""`project info`, and `project config show / explain / schema`."""

import click

from project.cli.app import app
from project.cli.common import load_project
from project.cli.output import print_document, print_json, print_result


@app.command()
def info() -> None:
    """Show the project's folders, profile and entities."""
    from project.manifest.models import ENTITIES

    manifest = load_project().manifest
    settings = manifest.project
    print_document(
        {
            "name": settings.name,
            "profile": manifest.profile,
            "profiles": manifest.profiles,
            "project_dir": settings.project_dir,
            "data_dir": settings.data_dir,
            "local_dir": settings.local_dir,
            **{section: list(getattr(manifest, section)) for section in ENTITIES},
        }
    )


@app.group()
def config() -> None:
    """See the settings, and where each one comes from."""


@config.command()
def show() -> None:
    """Print dlt.yml as the profile sees it, with secrets masked."""
    print_document(load_project().configuration())


@config.command()
@click.argument("key")
def explain(key: str) -> None:
    """Show the value that KEY has, where it came from, and what it overrode.

    KEY is dotted, as in sources.newsapi.query. For a mapping, each key in it is explained.
    """
    found = load_project().explain(key)
    lines = []
    for setting in found:
        lines.append(f"{setting['key']} = {setting['value']!r}\n  from {setting['from']}")
        lines += [f"  overrides {o['value']!r} from {o['from']}" for o in setting["overrides"]]
    print_result("\n".join(lines), found[0] if found[0]["key"] == key else found)


@config.command()
def schema() -> None:
    """Print the JSON Schema of dlt.yml, for editors."""
    from project.manifest import json_schema

    print_json(json_schema())
