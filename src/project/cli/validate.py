"""`project validate`."""

from project.cli.app import app
from project.cli.common import options
from project.cli.output import print_result, progress


@app.command()
def validate() -> None:
    """Report every mistake in dlt.yml, in every profile. Needs no secret and no network."""
    from project.api.validation import Validation
    from project.manifest.document import read_text
    from project.manifest.loading import find_root, raise_any

    root = find_root(options().project_dir)
    with progress():
        result = Validation(root, read_text(root), options().profile)
    raise_any(result.mistakes)
    lines = [f"dlt.yml is valid in every profile: {', '.join(result.profiles)}."]
    lines += [f"Note: {note}." for note in result.notes]
    document = {"status": "ok", "profiles": result.profiles, "notes": result.notes}
    print_result("\n".join(lines), document)
