"""Every mistake in a project, in every profile, found with no secret and no network."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from project import masking
from project.errors import ProjectError, UsageError, suggest
from project.manifest import Manifest
from project.manifest.document import Document
from project.manifest.loading import active_profile, resolve
from project.manifest.profiles import profile_names


@dataclass
class Validation:
    profiles: list[str]
    mistakes: list[ProjectError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def validate(root: Path, text: str, profile: str | None = None) -> Validation:
    """Check `text` as the dlt.yml of `root`. Only `profile` needs its variables to be set."""
    document = Document(text)
    active = active_profile(root, document, profile)
    result = Validation(profile_names(document))
    seen: dict[tuple[object, str], tuple[ProjectError, list[str]]] = {}
    for name in result.profiles:
        for mistake in _profile_mistakes(root, document, name, name == active, result.notes):
            seen.setdefault((mistake.location, mistake.message), (mistake, []))[1].append(name)
    for mistake, names in seen.values():
        only = "" if active in names else f" (in profile {', '.join(dict.fromkeys(names))})"
        result.mistakes.append(UsageError(mistake.message + only, mistake.hint, mistake.location))
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _profile_mistakes(
    root: Path, document: Document, profile: str, is_active: bool, notes: list[str]
) -> Iterator[ProjectError]:
    try:
        found = resolve(root, document, profile)
        yield from found.known(found.mistakes)
        for keys, error in found.unset.items():
            is_secret = any(masking.SECRET_NAME.search(str(key)) for key in keys[-2:])
            if is_active and not is_secret:
                yield error
            else:
                notes.append(f"{error.location}: {error.message}")
        yield from found.known(_missing_code(found.manifest, notes))
        told = {mistake.location for mistake in found.mistakes}
        deeper = found.known(_runtime_mistakes(found.manifest))
        yield from (mistake for mistake in deeper if mistake.location not in told)
    except UsageError as error:
        yield error


def _missing_code(manifest: Manifest, notes: list[str]) -> Iterator[ProjectError]:
    for name, entry in manifest.transformations.items():
        path, keys = manifest.transformation_path(name), ("transformations", name, "path")
        if path.exists():
            continue
        if entry.path:
            hint = suggest(path.name, (other.name for other in path.parent.glob("[!._]*")))
            message = f"transformation '{name}' has the path '{entry.path}', which does not exist"
            yield manifest.error(keys, message, hint or "A path is relative to dlt.yml.")
        else:
            notes.append(f"{manifest.locate(*keys)}: transformation '{name}' has no {path} yet")


def _runtime_mistakes(manifest: Manifest) -> Iterator[ProjectError]:
    """What only dlt and the project's own Python can tell."""
    from project.runtime.backends import destination_mistakes
    from project.runtime.context import Context
    from project.runtime.sources import source_mistakes

    context = Context(manifest)
    with context.active():
        for name in manifest.sources:
            yield from source_mistakes(context, name)
        for name in manifest.destinations:
            yield from destination_mistakes(context, name)
