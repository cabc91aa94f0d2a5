"""Every mistake in a project, in every profile, found with no secret and no network."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from project import masking
from project.backends import context_of, destination_mistakes
from project.errors import ProjectError, UsageError, suggest
from project.manifest import Manifest
from project.manifest.document import Document
from project.manifest.loading import active_profile, resolve
from project.manifest.profiles import profile_names

if TYPE_CHECKING:
    from project.extract import Outline


class Validation:
    """Checks `text` as the dlt.yml of `root`. Only `profile` needs its variables to be set."""

    def __init__(self, root: Path, text: str, profile: str | None = None) -> None:
        self.root, self.document = root, Document(text)
        self.active = active_profile(root, self.document, profile)
        self.profiles = profile_names(self.document)
        self.notes: list[str] = []
        self._checked: dict[object, Outline] = {}
        found: dict[object, ProjectError] = {}
        for name in dict.fromkeys([self.active, *self.profiles]):
            only = "" if name == self.active else f" (in profile {name})"
            for mistake in self._mistakes(name):
                told = UsageError(mistake.message + only, mistake.hint, mistake.location)
                found.setdefault((mistake.location, mistake.message), told)
        self.mistakes = list(found.values())
        self.notes = [masking.mask(note) for note in dict.fromkeys(self.notes)]

    def _mistakes(self, profile: str) -> Iterator[ProjectError]:
        try:
            found = resolve(self.root, self.document, profile)
            yield from found.known(found.mistakes)
            for keys, error in found.unset.items():
                is_secret = any(masking.SECRET_NAME.search(str(key)) for key in keys[-2:])
                if profile == self.active and not is_secret:
                    yield error
                else:
                    self.notes.append(f"{error.location}: {error.message}")
            told = {mistake.location for mistake in found.mistakes}
            deeper = found.known([*self._paths(found.manifest), *self._types(found.manifest)])
            yield from (mistake for mistake in deeper if mistake.location not in told)
        except UsageError as error:
            yield error

    def _paths(self, manifest: Manifest) -> Iterator[ProjectError]:
        for name, entry in manifest.transformations.items():
            path, keys = manifest.transformation_path(name), ("transformations", name, "path")
            if entry.path and not path.exists():
                hint = suggest(path.name, (other.name for other in path.parent.glob("[!._]*")))
                message = f"the path of transformation '{name}' does not exist: {entry.path}"
                yield manifest.error(keys, message, hint or "A path is relative to dlt.yml.")
            elif not path.exists():
                place = manifest.locate(*keys)
                self.notes.append(f"{place}: transformation '{name}' has no {path} yet")

    def _types(self, manifest: Manifest) -> Iterator[ProjectError]:
        """What only dlt and the project's own Python can tell."""
        from project.extract import outline
        from project.load.commands.validate import table_mistakes

        context, outlines = context_of(manifest), {}
        with context.active():
            for name, source in manifest.sources.items():
                # The slowest check, and most sources are the same in every profile.
                same = (name, repr(source), manifest.project.project_dir)
                if same not in self._checked:
                    self._checked[same] = outline(context, name)
                outlines[name] = self._checked[same]
                yield from outlines[name].mistakes
            yield from table_mistakes(context, outlines, self.notes)
            for name in manifest.destinations:
                yield from destination_mistakes(context, name)
