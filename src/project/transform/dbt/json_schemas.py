"""Keeps the JSON schemas of dbt's classes. Working them out is a fifth of a short command."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

# Another adapter may take a default from the environment, and that may be a secret.
KEPT_MODULES = ("dbt.contracts.", "dbt.artifacts.", "dbt.adapters.duckdb.")


def keep_on_disk() -> None:
    import dbt_common
    from dbt_common.dataclass_schema import dbtClassMixin

    work_out = dbtClassMixin.json_schema.__func__  # type: ignore[attr-defined]
    installed = sorted(path.name for path in Path(dbt_common.__file__).parents[1].glob("*-info"))
    versions = hashlib.sha256(str(installed).encode()).hexdigest()

    def json_schema(cls: type) -> Any:
        if not cls.__module__.startswith(KEPT_MODULES):
            return work_out(cls)
        name = f"{cls.__module__}.{cls.__qualname__}.json"
        file = Path(os.environ["DBT_ENGINE_TARGET_PATH"], "json_schemas", name)
        with suppress(OSError, ValueError, KeyError):
            return json.loads(file.read_bytes())[versions]
        schema = work_out(cls)
        with suppress(OSError, TypeError):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps({versions: schema}), encoding="utf-8")
        return schema

    dbtClassMixin.json_schema = classmethod(cache(json_schema))  # type: ignore[assignment, arg-type]
