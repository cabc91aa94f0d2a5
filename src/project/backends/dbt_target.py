"""One output of a dbt profile, and the variables that carry its secrets."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

# The adapters that are known to keep nothing from one command to the next.
STATELESS_ADAPTERS = ("duckdb", "postgres")


@dataclass
class DbtTarget:
    # The user's `dbt:` block is laid over it, with any key of any adapter.
    output: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)

    @classmethod
    def on_duckdb(
        cls,
        path: Path | str,
        schema: str,
        settings: Mapping[str, object] | None = None,
        **more: object,
    ) -> Self:
        settings = {"TimeZone": "UTC", **(settings or {})}
        return cls(
            {"type": "duckdb", "path": str(path), "schema": schema, **more, "settings": settings}
        )

    @property
    def adapter(self) -> str:
        return str(self.output.get("type"))

    @property
    def schema(self) -> str:
        return str(self.output["schema"])

    @property
    def runs_in_process(self) -> bool:
        """Whether the SQL runs in a DuckDB of dbt's own, whatever holds the data."""
        return self.adapter == "duckdb"

    @property
    def is_stateless(self) -> bool:
        """Whether dbt's process can serve another command after one on this target."""
        return self.adapter in STATELESS_ADAPTERS

    def connect_with(self, driver: str, **arguments: str) -> None:
        """Gives the `connect` of a driver's module arguments for which dbt has no key."""
        self.env["PROJECT_DRIVER_ARGUMENTS"] = json.dumps({driver: arguments})

    def surround(self, file: Path | str, **arguments: object) -> None:
        """Has dbt's process enter `around_dbt(**arguments)` of a Python file, for each command."""
        files = json.loads(self.env.get("PROJECT_AROUND_DBT", "{}"))
        self.env["PROJECT_AROUND_DBT"] = json.dumps(files | {str(file): arguments})

    def trust(self, wheels: list[str]) -> None:
        """Has dbt-duckdb load these extensions as `duck.trusting` does."""
        self.env["PROJECT_DUCKDB_WHEELS"] = json.dumps(wheels)

    def secret(self, value: object) -> str:
        """A stand-in for `value` in `output`, which dbt fills in from the environment."""
        name = f"DBT_ENV_SECRET_{len(self.env)}"
        self.env[name] = str(value)
        return f"{{{{ env_var('{name}') }}}}"
