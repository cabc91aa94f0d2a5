"""`project init`."""

from pathlib import Path

import click

from project.cli.app import app
from project.cli.common import options
from project.cli.output import print_result
from project.errors import UsageError


@app.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), required=False)
@click.option("--package", is_flag=True, help="Also add what builds the project into a wheel.")
def init(folder: Path | None, package: bool) -> None:
    """Start a project in FOLDER (default: here). No file is overwritten."""
    from project.manifest.scaffold import scaffold

    root = (folder or options().project_dir or Path()).expanduser().resolve()
    try:
        files = scaffold(root, package)
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
    lines = [f"{'created' if is_new else 'kept   '}  {path}" for path, is_new in files.items()]
    if files.get("pyproject.toml") is False:
        lines.append("\npyproject.toml was kept: docs/packaging.md shows the tables that it needs.")
    lines.append(f"\nNext{'' if root == Path.cwd() else f', in {root}'}: project run")
    created = [path for path in files if files[path]]
    kept = [path for path in files if not files[path]]
    print_result("\n".join(lines), {"root": root, "created": created, "kept": kept})
