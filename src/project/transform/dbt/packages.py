"""dbt's packages, installed in the data folder when the project's own folder lacks them."""

import shutil
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from project.transform.dbt.profile import read_yaml

LISTS = ("packages.yml", "dependencies.yml")
LOCK = "package-lock.yml"


def are_missing(folder: Path) -> bool:
    """As dbt tells it: by their number."""
    wanted = _listed(folder)
    own = read_yaml(folder / "dbt_project.yml").get("packages-install-path") or "dbt_packages"
    # Only dbt can fill in a path with Jinja in it.
    return "{{" not in str(own) and len(list((folder / str(own)).glob("[!_]*/"))) < len(wanted)


def local(folder: Path) -> list[Path]:
    """The folders of its `local:` packages."""
    paths = (each.get("local") for each in _listed(folder) if isinstance(each, dict))
    return [(folder / str(path)).resolve() for path in paths if path]


def install(folder: Path, home: Path, run_deps: Callable[[], object]) -> None:
    """Into `home`, unless it has what the project's files ask for."""
    files = [path for name in (*LISTS, LOCK) if (path := folder / name).is_file()]
    wanted = sha256(repr([(path, path.read_bytes()) for path in files]).encode()).hexdigest()
    home.mkdir(parents=True, exist_ok=True)
    stamp = home / "installed"
    with FileLock(home / "install.lock"):
        if stamp.exists() and stamp.read_text() == wanted:
            return
        stamp.unlink(missing_ok=True)
        (home / LOCK).unlink(missing_ok=True)
        if folder / LOCK in files:
            shutil.copyfile(folder / LOCK, home / LOCK)
        run_deps()
        stamp.write_text(wanted)


def _listed(folder: Path) -> list[object]:
    return [each for name in LISTS for each in read_yaml(folder / name).get("packages") or ()]
