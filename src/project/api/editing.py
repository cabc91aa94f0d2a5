"""Changing a project's files: new entities, and the pinned profile."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from project.api.validation import Validation
from project.errors import UsageError, suggest
from project.manifest.document import FILE_NAME, Document, read_text
from project.manifest.editing import with_entry
from project.manifest.loading import is_installed, raise_any
from project.manifest.profiles import PIN, profile_names


def add_entity(root: Path, section: str, name: str, entry: Mapping[str, object]) -> None:
    """Add to dlt.yml, unless that would bring a mistake into it."""
    _refuse_installed(root)
    text = read_text(root)
    edited = with_entry(text, section, name, entry)
    if mistakes := Validation(root, edited).mistakes:
        earlier = {mistake.message for mistake in Validation(root, text).mistakes}
        raise_any(
            UsageError(f"nothing was added: {mistake.message}", mistake.hint)
            for mistake in mistakes
            if mistake.message not in earlier
        )
    _replace((root / FILE_NAME).resolve(), edited)


def pin_profile(root: Path, name: str) -> None:
    _refuse_installed(root)
    known = profile_names(Document(read_text(root)))
    if name not in known:
        raise UsageError(f"unknown profile '{name}'", suggest(name, known))
    (root / PIN).parent.mkdir(exist_ok=True)
    (root / PIN).write_text(f"{name}\n", encoding="utf-8")


def _refuse_installed(root: Path) -> None:
    if is_installed(root):
        raise UsageError("an installed project cannot be changed", "Change its source instead.")


def _replace(path: Path, text: str) -> None:
    """A full disk or a kill leaves the old file whole."""
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.touch()
        shutil.copymode(path, draft)
        draft.write_bytes(text.encode(json.detect_encoding(path.read_bytes())))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
