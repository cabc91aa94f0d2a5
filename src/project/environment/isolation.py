"""Keeps the modules of one project apart from those of another."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from project.environment.scripts import bare_imports

FOLDERS = ("sources", "destinations", "transformations")
IN_FOLDERS = re.compile(rf"({'|'.join(FOLDERS)})(\.|$)")


class ProjectModules:
    """The modules imported from one project. They are in `sys.modules` only while it is in use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.loaded: dict[str, ModuleType] = {
            name: _namespace(name, folder / name)
            for name in FOLDERS
            if not (folder / name / "__init__.py").exists()
        }

    @contextmanager
    def importable(self) -> Iterator[None]:
        before = set(sys.modules)
        taken = {*filter(IN_FOLDERS.match, before), *before.intersection(self.loaded)}
        hidden = {name: sys.modules.pop(name) for name in taken}
        before -= taken
        sys.modules.update(self.loaded)
        sys.path.insert(0, str(self.folder))
        try:
            with bare_imports(self.folder / "sources"):
                yield
        finally:
            own = [name for name in set(sys.modules) - before if self._owns(name)]
            self.loaded = {name: sys.modules.pop(name) for name in own}
            sys.path.remove(str(self.folder))
            sys.modules.update(hidden)

    def _owns(self, name: str) -> bool:
        if IN_FOLDERS.match(name):
            return True
        spec = getattr(sys.modules.get(name.partition(".")[0]), "__spec__", None)
        places = (spec.submodule_search_locations or [spec.origin]) if spec else []
        homes = (self.folder, self.folder / "sources")
        return any(place and Path(place).parent in homes for place in places)


def _namespace(name: str, folder: Path) -> ModuleType:
    """A package of this folder alone; Python would add every like-named folder on its path."""
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    return importlib.util.module_from_spec(spec)
