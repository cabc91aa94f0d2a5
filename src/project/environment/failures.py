"""Turns any exception into one error that a user can act on."""

import errno
import linecache
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from project.errors import Location, ProjectError, RunError, UsageError
from project.masking import mask

if TYPE_CHECKING:
    from project.environment.context import Context

PACKAGE = Path(__file__).parent.parent
LONGEST_CAUSE = 1500
# DuckDB's and DuckLake's words, with the version that they found and the last that they know.
FORMATS = {
    "the DuckDB file": re.compile(r"file with version number (\d+), but .* and (\d+)"),
    "the lake": re.compile(r"catalog version is (\d+\.\d+).* requires version (\d+\.\d+)"),
}
# With `automatic_migration`, DuckLake does not say what it found.
NO_MIGRATION = "Only DuckLake versions"


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The exception and what led to it, outermost first."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def explain(error: BaseException, context: "Context") -> ProjectError:
    """The ProjectError inside `error`, or one made from its cause. Its text is masked."""
    found = _find(error, context)
    found.message, found.hint = mask(found.message), found.hint and mask(found.hint)
    found.args = (found.message,)
    if place := found.location:
        found.location = Location(place.file, place.line, place.column, mask(place.text))
    return found


def _find(error: BaseException, context: "Context") -> ProjectError:
    from dlt.common.configuration.exceptions import ConfigFieldMissingException
    from dlt.common.exceptions import MissingDependencyException
    from dlt.extract.exceptions import ResourceExtractionError
    from dlt.pipeline.exceptions import PipelineStepFailed

    chain = list(causes(error))
    if newer := next(filter(None, map(_newer_format, chain)), None):
        return newer
    if own := next((cause for cause in chain if isinstance(cause, ProjectError)), None):
        return own
    for cause in chain:
        if isinstance(cause, ConfigFieldMissingException) and (keys := _missing(cause.traces)):
            return context.missing_secret(keys[-1], *keys[:-1])
        if isinstance(cause, MissingDependencyException):
            packages = " ".join(f'"{name}"' for name in cause.dependencies)
            return UsageError(
                f"{cause.caller} needs a package that is not installed",
                f"Run: pip install {packages}",
            )
        if isinstance(cause, OSError) and cause.errno == errno.ENOSPC:
            return RunError("the disk is full", "Free some space, then run again.")
    wrappers = (PipelineStepFailed, ResourceExtractionError)
    cause = next((cause for cause in chain if not isinstance(cause, wrappers)), error)
    return RunError(
        describe(cause), location=user_location(error, context.manifest.project.project_dir)
    )


def _newer_format(error: BaseException) -> RunError | None:
    """DuckDB advises a migration, which only goes forward, and dlt a look at the credentials."""
    text, problem = str(error), None
    for what, pattern in FORMATS.items():
        if (found := pattern.search(text)) and float(found[1]) > float(found[2]):
            problem = f"{what} has format {found[1]}, newer than the {found[2]} that is read here"
    if NO_MIGRATION in text:
        problem = "the lake has a format newer than any that is read here"
    if not problem:
        return None
    place = f"{text.partition(': ')[0]}: " if isinstance(error, ProjectError) else ""
    return RunError(
        place + problem,
        "A newer DuckDB wrote it, and nothing was changed. Upgrade dlt-manifest, which brings its "
        "own DuckDB, or have the newer one copy the data into the older format.",
    )


def _missing(traces: dict[str, Any]) -> list[str]:
    """The most specific key that dlt looked for in vain."""
    for trace in (trace for attempts in traces.values() for trace in attempts):
        if hasattr(trace, "traces"):
            if keys := _missing(trace.traces):
                return keys
        elif trace.sections and trace.key.startswith(f"{trace.sections[0]}."):
            keys = trace.key.split(".")
            # For a source, dlt first looks under sources.<name>.<resource>.
            return [*keys[:2], *keys[3:]] if keys[0] == "sources" and len(keys) > 3 else keys
    return []


def describe(error: BaseException) -> str:
    text = mask(error.msg if isinstance(error, SyntaxError) else str(error)).strip()
    if len(text) > LONGEST_CAUSE:
        text = f"{text[:LONGEST_CAUSE]}…"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def user_location(error: BaseException, root: Path) -> Location | None:
    """The innermost line of the project's own Python that `error` came through."""
    places = []
    for cause in causes(error):
        places += [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(cause.__traceback__)]
        if isinstance(cause, SyntaxError) and cause.filename and cause.lineno:
            places.append((cause.filename, cause.lineno))
    for filename, line in reversed(places):
        path = Path(filename)
        if path.is_relative_to(root) and not path.is_relative_to(PACKAGE):
            relative = path.relative_to(root)
            if not {"site-packages", "tests"} & set(relative.parts):
                text = linecache.getline(filename, line).rstrip()
                return Location(relative.as_posix(), line, text=text)
    return None
