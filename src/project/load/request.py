"""What the command and dlt.yml say of one run of a pipeline, beyond its source."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from project.errors import Location, UsageError
from project.rows.spec import TableSpec

HIDING = ("hash", "drop")


@dataclass(frozen=True)
class Request:
    pipeline: str
    is_refresh: bool = False
    accepts: bool = False
    # The other pipelines that load the dataset, with the names of their schemas.
    peers: Mapping[str, str] = field(default_factory=dict)
    # Finds a table's setting in dlt.yml.
    locate: Callable[[TableSpec, str], Location | None] = lambda spec, setting: None

    def stop(
        self, spec: TableSpec, setting: str, cause: str, may_accept: bool = True
    ) -> UsageError:
        run = f"project pipeline {self.pipeline} run"
        resource = shlex.quote(spec.resource)
        choices = [
            "Undo the change, or choose:",
            f"    {run} --full-refresh --resources {resource}   # start the table anew",
            f"    {run} --accept-changes   # go on, and keep the stored rows as they are",
        ]
        # A lake's earlier snapshots outlast a refresh.
        erasing = [
            "On DuckLake, follow a refresh with: project dataset NAME maintain --older-than 0s"
        ]
        choices = [*(choices if may_accept else choices[:-1]), *erasing * (setting in HIDING)]
        return UsageError(
            f"table '{spec.table}' would not equal a first load, so nothing was loaded: {cause}",
            "\n".join(choices),
            self.locate(spec, setting),
        )

    def new_default(self, spec: TableSpec) -> UsageError:
        wanted = spec.writing.disposition
        return UsageError(
            f"table '{spec.table}' has been appended to, and the default for it is now "
            f"`{wanted}`, which would remove stored rows, so nothing was loaded",
            f"Say which is meant, under `tables`: `{spec.table}: {{write_disposition: "
            f"{wanted}}}` or `append`. Or start the table anew with --full-refresh.",
            self.locate(spec, "write_disposition"),
        )
