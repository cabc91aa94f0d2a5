"""Gives a connector's `package` an environment of its own, since its pins would clash with ours."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from hashlib import sha256
from importlib.metadata import Distribution, distributions
from pathlib import Path

from filelock import FileLock

from project import masking
from project.environment.context import Context
from project.errors import RunError, UsageError, missing_extra

# A version, a git reference or an archive.
PINNED = re.compile(r"===?\s*[\w.+!-]+\s*(;|$)|git\+\w+://[^/]+/[^@]+@.+|\.(whl|zip|tar\.gz)(#|$)")
NAME = re.compile(r"[\w.-]*")


def require_pin(requirement: str) -> None:
    if requirement.startswith("-") or not (PINNED.search(requirement) or _is_local(requirement)):
        raise UsageError(
            f"'{masking.masked(requirement)}' is not pinned, so each machine might run other code",
            "Write name==1.2.3, git+https://…@commit, or ./folder for a package of your own.",
        )


def install(context: Context, requirements: list[str]) -> Path:
    """The folder of the environment's programs. The first call makes it."""
    root = context.manifest.root
    digest = sha256(repr([requirements, sys.base_prefix, sys.version, root]).encode()).hexdigest()
    folder = context.manifest.project.data_dir / "connectors" / digest[:16]
    scripts, done = _path(folder, "scripts"), folder / "installed"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            _uv(root, "venv", "--no-project", "--python", sys.executable, str(folder))
            # As input, since an address may hold a token. A folder's edits count at once.
            lines = (f"-e {r}" if _is_local(r) and (root / r).is_dir() else r for r in requirements)
            options = ("--python", str(folder), "--requirements", "-")
            _uv(root, "pip", "install", *options, given="\n".join(lines))
            done.touch()
    return scripts


def program(scripts: Path, requirement: str) -> str:
    """The one program that the package installs."""

    def is_meant(package: Distribution) -> bool:
        if "/" in requirement:
            return package.read_text("direct_url.json") is not None
        return _normal(package.name) == _normal(requirement)

    installed = distributions(path=[str(_path(scripts.parent, "purelib"))])
    points = (p for each in filter(is_meant, installed) for p in each.entry_points)
    names = sorted({point.name for point in points if point.group == "console_scripts"})
    likely = [name for name in names if name.startswith(("tap-", "source-"))] or names
    if len(likely) != 1:
        raise UsageError(
            f"the package has {f'the programs {names}' if names else 'no program'}",
            "Say what is to be run in its environment: command: [program, argument]",
        )
    return likely[0]


def _uv(folder: Path, *arguments: str, given: str = "") -> None:
    places = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if not (uv := shutil.which("uv", path=places)):
        raise missing_extra("a connector's `package`", "connectors")
    done = subprocess.run(
        [uv, "--quiet", "--color", "never", "--no-python-downloads", *arguments],
        cwd=folder,
        input=given,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise RunError(
            f"the connector's package cannot be installed:\n{masking.mask(done.stderr.strip())}",
            "Check its name and version. uv takes another index from UV_DEFAULT_INDEX.",
        )


def _is_local(requirement: str) -> bool:
    return requirement.startswith(".") or Path(requirement).is_absolute()


def _normal(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", NAME.findall(requirement)[0]).lower()


def _path(environment: Path, name: str) -> Path:
    return Path(sysconfig.get_path(name, "venv", {"base": environment, "platbase": environment}))
