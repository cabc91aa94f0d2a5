"""The dbt profile that users do not have to write."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from project import masking
from project.backends.access.secrets import hide_attached
from project.backends.base import Backend
from project.backends.dbt_target import DbtTarget
from project.backends.draft import Draft
from project.environment.config import dig, merge

# What the models of a dbt-duckdb project may rely on in its own profile, whatever the database.
DUCKDB_FEATURES = ("extensions", "plugins", "module_paths", "attach", "settings", "external_root")
NUMBERS = ("port", "threads", "timeout", "retries")


def destination_target(backend: Backend, schema: str, draft: Draft | None = None) -> DbtTarget:
    """The output derived from a destination or its draft, with the `dbt:` block's keys on top."""
    block = dbt_block(backend)
    # A block that names its adapter is the whole output.
    target = DbtTarget() if "type" in block else (draft or backend).dbt_target(schema)
    block = _without_secrets(block, target)
    for key in {"attach", "secrets"} & block.keys():
        block[key] = [*target.output.get(key, []), *block[key]]
    target.output = merge([{"schema": schema}, block, target.output])
    return target


def dbt_block(backend: Backend) -> dict[str, Any]:
    return merge([backend.declared.arguments().get("dbt"), backend.declared.written_dbt]) or {}


def write_profile(
    target: DbtTarget, folder: Path, work_dir: Path, target_name: str
) -> dict[str, str]:
    """Write profiles.yml for the dbt project in `folder`. Returns the variables that dbt needs."""
    target = deepcopy(target)
    profile = str(read_yaml(folder / "dbt_project.yml").get("profile") or "default")
    if target.runs_in_process:
        _adopt_features(target, read_yaml(folder / "profiles.yml").get(profile), target_name)
        hide_attached(target)
        target.output.setdefault("external_root", str(work_dir))
    document = {profile: {"target": target_name, "outputs": {target_name: target.output}}}
    work_dir.mkdir(parents=True, exist_ok=True)
    text = yaml.safe_dump(document, sort_keys=False)
    (work_dir / "profiles.yml").write_text(text, encoding="utf-8")
    flags = {
        "PROJECT_DIR": folder,
        "PROFILES_DIR": work_dir,
        "TARGET_PATH": work_dir / "target",
        "LOG_PATH": work_dir / "logs",
        "PROFILE": profile,
        "TARGET": target_name,
    }
    # DBT_ENGINE_* outranks the DBT_* variables that the user's shell may hold.
    return target.env | {f"DBT_ENGINE_{flag}": str(value) for flag, value in flags.items()}


def read_yaml(path: Path) -> dict[str, Any]:
    """A file's mapping, if it has one. A broken dbt_project.yml is left for dbt to explain."""
    try:
        found = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError):
        return {}
    return found if isinstance(found, dict) else {}


def _adopt_features(target: DbtTarget, own_profile: object, target_name: str) -> None:
    names = (target_name, str(dig(own_profile, ["target"])), "dev")
    own = next(filter(None, (dig(own_profile, ["outputs", name]) for name in names)), None)
    if dig(own, ["type"]) != target.adapter:
        return
    for key in DUCKDB_FEATURES:
        if theirs := _without_secrets(dig(own, [key]), target, key):
            ours = target.output.get(key)
            both_lists = isinstance(ours, list) and isinstance(theirs, list)
            # Ours win and come first: their `search_path` is read in our default database.
            target.output[key] = ours + theirs if both_lists else merge([ours, theirs, ours])


def _without_secrets(value: Any, target: DbtTarget, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _without_secrets(item, target, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, target, key) for item in value]
    if "env_var(" in str(value):
        return value
    if key.endswith(NUMBERS) and str(value).isdecimal():  # It may have come from a variable.
        return int(value)
    is_secret = masking.masked(value, key) != value
    return target.secret(value) if is_secret else value
