"""A user's dbt project, run so that its own folder stays as it is."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, cast

from project.backends.dbt_target import DbtTarget
from project.environment.config import dig
from project.errors import RunError
from project.masking import mask
from project.outcome import NodeResult, Outcome
from project.transform.dbt import packages, process
from project.transform.dbt.profile import read_yaml, write_profile

FAILED = ("error", "fail", "runtime error", "partial success")
MOST_FAILURES_SHOWN = 10
# A user's own `deps` installs into the project, where an editor finds the packages too.
WITHOUT_PACKAGES = {"deps", "clean", "--version", "--help", "-h"}


class Ran(TypedDict):
    """What became of a node."""

    id: str
    name: str
    kind: str
    status: str
    seconds: float
    message: str
    depends_on: list[str]
    # The compiled SQL of a test or a hook, and the file that holds a node's.
    sql: str | None
    file: str | None


class Ended(TypedDict, total=False):
    """What dbt's process has reported of a command."""

    exit_code: int
    nodes: list[Ran]
    # The fields of a `graph.Plan`, and by id those of each node's `tracing.Trace`.
    plan: dict[str, object]
    traces: dict[str, dict[str, Any]]
    ids: list[str]
    error: str
    # Whether dbt has printed that error itself.
    logged: bool


@dataclass
class DbtProject:
    name: str
    folder: Path
    work_dir: Path
    target_name: str
    target: DbtTarget
    variables: dict[str, object]
    # Set for commands that follow on from each other in one process.
    worker: process.Worker | None = None
    # Where missing packages go. It stays when `work_dir` is replaced.
    packages_dir: Path | None = None

    def __post_init__(self) -> None:
        self.packages_dir = self.packages_dir or self.work_dir / "packages"

    def tell(self, outcome: Outcome, nodes: Sequence[Ran]) -> RunError | None:
        """Put a build's nodes in the outcome. Returns its failure, if it has one."""
        outcome.nodes = [
            NodeResult(
                n["name"], n["kind"], n["status"], n["seconds"], n["message"], n["depends_on"]
            )
            for n in nodes
        ]
        outcome.notes += [_verdict(node, "warns") for node in nodes if node["status"] == "warn"]
        failed = [_verdict(node, "failed") for node in nodes if node["status"] in FAILED]
        if more := len(failed[MOST_FAILURES_SHOWN:]):
            failed[MOST_FAILURES_SHOWN:] = [f"and {more} more"]
        return self._failure("\n".join(failed)) if failed else None

    def selected_by(self, selector: str) -> set[str]:
        """The ids of the nodes that a selector names. dbt reuses what it has parsed for a plan."""
        listing = ["ls", "--output", "json", "--output-keys", "unique_id", "--no-write-json"]
        return set(self.run_quietly([*listing, f"--select={selector}"], lists=True)["ids"])

    def run_quietly(self, arguments: Sequence[str], **more: object) -> Ended:
        """As `run`, and raises if dbt fails with no node that says why."""
        last_lines: deque[str] = deque(maxlen=20)
        ended = self.run([*arguments, "--quiet", "--no-use-colors"], last_lines.append, **more)
        nodes = ended.get("nodes", [])
        if ended["exit_code"] and not any(node["status"] in FAILED for node in nodes):
            cause = ended.get("error") or "\n".join(last_lines) or f"code {ended['exit_code']}"
            raise self._failure(f"dbt stopped: {cause}")
        return ended

    def run(self, arguments: Sequence[str], echo: Callable[[str], None], **more: object) -> Ended:
        """Run any dbt command. Returns `exit_code` and, where there are any, `nodes`, `error`."""
        is_plain = "packages" in more or set(arguments[:1]) & WITHOUT_PACKAGES
        if not is_plain and self.packages_dir and packages.are_missing(self.folder):
            more["packages"] = self.packages_dir
            deps = partial(self.run_quietly, ["deps"], packages=self.packages_dir)
            packages.install(self.folder, self.packages_dir, deps)
        log = logging.getLogger("project")
        log.info("%s: starting dbt", self.name)
        request = {"arguments": arguments, "variables": self.variables, "folder": self.folder}
        more["is_stateless"] = self.target.is_stateless
        ended: Ended = {}
        with nullcontext(self.worker) if self.worker else process.worker() as worker:
            for report in worker.ask({**request, "env": self._environment(), **more}, echo):
                if "started" in report:
                    log.info("%s: %s", self.name, report["started"])
                ended |= cast(Ended, report)
        return ended

    def write_profile(self) -> dict[str, str]:
        return write_profile(self.target, self.folder, self.work_dir, self.target_name)

    def _environment(self) -> dict[str, str]:
        env = {**os.environ, "PGTZ": "UTC"}
        env |= self.write_profile()
        settings = read_yaml(self.folder / "dbt_project.yml")
        if dig(settings, ["flags", "send_anonymous_usage_stats"]) is None:
            env.setdefault("DBT_SEND_ANONYMOUS_USAGE_STATS", "false")
        # dbt records its vars in run_results.json, and in a log from which it cuts these values.
        secrets = [text for text in _texts(self.variables) if mask(text) != text]
        if secrets:
            env["DBT_ENGINE_WRITE_JSON"] = "false"
        return env | {f"DBT_ENV_SECRET_VAR_{n}": value for n, value in enumerate(secrets)}

    def _failure(self, cause: str) -> RunError:
        if "dbt deps" in cause:
            return RunError(cause, f"Run: project transformation {self.name} dbt -- deps")
        return RunError(cause, f"dbt's log: {self.work_dir / 'logs' / 'dbt.log'}")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)


def _verdict(node: Ran, verb: str) -> str:
    return f"{node['kind'].replace('_', ' ')} '{node['name']}' {verb}: {node['message'].strip()}"
