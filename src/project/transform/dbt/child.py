"""The script that runs dbt, in a process of its own, which stays for the next command.

It reads requests from stdin, a line of JSON each, and ends when stdin closes, so it cannot outlive
its parent. Among dbt's output it prints reports: `MARK`, then a line of JSON.
"""

import gc
import json
import os
import runpy
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any
from unittest.mock import patch

from project.transform.dbt import inspection, seeds, tracing, widening

MARK = "\x1e\x1edbt\x1e"


def report(**fields: Any) -> None:
    sys.stdout.write(f"{MARK}{json.dumps(fields)}\n")
    sys.stdout.flush()


def import_dbt() -> None:
    # dbt's imports make many objects and no garbage, so collecting meanwhile only costs time.
    gc.disable()
    import dbt.cli.main
    import dbt.version

    gc.freeze()
    gc.set_threshold(200_000, 20, 100)
    gc.enable()
    # `--version` would ask a package index for newer releases.
    dbt.version.get_latest_version = lambda version_url="": None


class Server:
    def __init__(self) -> None:
        # What the last `plan` request parsed, for the `build` that follows it.
        self.manifest: Any = None
        self.config: Any = None
        self.paths = list(sys.path)

    def serve(self, request: dict[str, Any]) -> None:
        import click
        from dbt.artifacts.schemas.run import RunExecutionResult
        from dbt.cli.main import dbtRunner

        seen: dict[str, Any] = {}

        def on_event(event: Any) -> None:
            if event.info.name == "NodeStart":
                report(started=event.data.node_info.node_name)
            elif event.info.name == "CommandCompleted":
                seen.update(click.get_current_context().obj)

        parsed = self.manifest if "build" in request or "lists" in request else None
        self.manifest = parsed if "lists" in request else None
        with ExitStack() as stack:
            _enter(stack, request)
            if "plan" in request:
                _parse_as_for_build(stack)
            if parsed and "build" in request:
                _narrow(stack, parsed, **request["build"])
                seeds.install(stack, set(request["seeds"]))
                widening.install(stack, set(request["widens"]))
                (tracer := tracing.Tracer(parsed)).install(stack)
            runner = dbtRunner(parsed, [on_event])
            ended = runner.invoke(request["arguments"], vars=request["variables"])
        manifest = seen.get("manifest")
        if isinstance(ended.result, RunExecutionResult):
            report(nodes=[inspection.result(each, manifest) for each in ended.result.results])
            report(traces=tracer.report(ended.result.results) if parsed else {})
        if ended.exception:
            report(error=str(ended.exception) or repr(ended.exception), logged=bool(seen))
        elif "plan" in request or "lists" in request:
            assert isinstance(ended.result, list)
            selected = {json.loads(line)["unique_id"] for line in ended.result}
            report(ids=sorted(selected))
            if "plan" in request:
                self.manifest, self.config = manifest, seen["runtime_config"]
                report(plan=inspection.plan(manifest, self.config, selected))
        exit_code = 2 if ended.exception else 0 if ended.success else 1
        report(exit_code=exit_code, is_reusable=request["is_stateless"] and self._is_clean(seen))

    def render(self, request: dict[str, Any]) -> None:
        """Between a plan and its build."""
        with ExitStack() as stack:
            _enter(stack, request)
            report(traces=tracing.render(self.manifest, self.config, request["render"]))
        report(exit_code=0, is_reusable=True)

    def _is_clean(self, seen: dict[str, Any]) -> bool:
        """A user's Python, in a model or a plugin, may have left anything behind."""
        credentials = seen["profile"].credentials if "profile" in seen else None
        nodes = seen["manifest"].nodes.values() if seen.get("manifest") else ()
        return (
            not getattr(credentials, "plugins", None)
            and sys.path == self.paths
            and not any(getattr(node, "language", "sql") == "python" for node in nodes)
        )


def _enter(stack: ExitStack, request: dict[str, Any]) -> None:
    """Be as a process that was started for this request, and leave no file open after it."""
    from dbt.deprecations import reset_deprecations
    from dbt_common.events.event_manager_client import cleanup_event_logger

    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = ["dbt", *request["arguments"]]
    stack.callback(os.chdir, sys.prefix)
    os.chdir(request["folder"])
    reset_deprecations()
    stack.callback(cleanup_event_logger)
    stack.callback(_close_duckdb)
    stack.callback(signal.signal, signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "packages" in request:
        _keep_packages_in(stack, Path(request["packages"]))
    give_drivers_their_arguments(stack)
    _surround(stack)
    if wheels := json.loads(os.environ.get("PROJECT_DUCKDB_WHEELS", "[]")):
        from project import duck  # Only dbt-duckdb needs DuckDB.

        stack.enter_context(patch("duckdb.connect", duck.trusting(wheels)))


def give_drivers_their_arguments(stack: ExitStack) -> None:
    """As `DbtTarget.connect_with` asks, for what dbt's profile has no key for."""
    for name, arguments in json.loads(os.environ.get("PROJECT_DRIVER_ARGUMENTS", "{}")).items():
        driver: Any = import_module(name)
        stack.enter_context(patch.object(driver, "connect", partial(driver.connect, **arguments)))


def _surround(stack: ExitStack) -> None:
    """Enter `around_dbt(**arguments)` of each file that the back end names.

    They are loaded by path, since importing their packages would import dlt.
    """
    for file, arguments in json.loads(os.environ.get("PROJECT_AROUND_DBT", "{}")).items():
        stack.enter_context(runpy.run_path(file)["around_dbt"](**arguments))


def _parse_as_for_build(stack: ExitStack) -> None:
    """`ls` parses for the build, and a model's config or its `ref`s may turn on `flags.WHICH`."""
    import dbt.flags

    usual = dbt.flags.get_flag_obj

    def flags() -> Namespace:
        return Namespace(**vars(usual()) | {"WHICH": "build"})

    stack.enter_context(patch.object(dbt.flags, "get_flag_obj", flags))


def _keep_packages_in(stack: ExitStack, home: Path) -> None:
    """Only dbt_project.yml can say where packages go, and nothing where their lock file does."""
    from dbt.config import project
    from dbt.task import deps

    read = project.load_raw_project

    def redirected(*arguments: Any, **options: Any) -> dict[str, Any]:
        return {**read(*arguments, **options), "packages-install-path": str(home / "dbt_packages")}

    stack.enter_context(patch.object(project, "load_raw_project", redirected))
    lock = os.path.relpath(home.resolve() / deps.PACKAGE_LOCK_FILE_NAME)
    stack.enter_context(patch.object(deps, "PACKAGE_LOCK_FILE_NAME", lock))


def _close_duckdb() -> None:
    """dbt-duckdb keeps its database open until the process ends."""
    if connections := sys.modules.get("dbt.adapters.duckdb.connections"):
        manager = connections.DuckDBConnectionManager
        with suppress(Exception):  # It has opened none.
            manager.env().close()
        manager.close_all_connections()


def _narrow(stack: ExitStack, manifest: Any, ids: list[str], afresh: list[str]) -> None:
    """Build just these nodes, and some of them from nothing."""
    from dbt.graph.selector import NodeSelector

    # dbt's selectors cannot name one node and no other: `a.b` also means the folder b.
    def get_selected(selector: Any, *_: object, **__: object) -> set[str]:
        return set(selector.filter_selection(set(ids)))

    stack.enter_context(patch.object(NodeSelector, "get_selected", get_selected))
    for key in afresh:
        manifest.nodes[key].config.full_refresh = True


def requests() -> Iterator[dict[str, Any]]:
    # Waiting on a copy of stdin, because on Windows a pending read of stdin blocks imports.
    lifeline = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    lines: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        for line in lifeline:
            lines.put(line)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    return map(json.loads, iter(lines.get, None))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    waiting = requests()
    import_dbt()
    server = Server()
    for request in waiting:
        (server.render if "render" in request else server.serve)(request)


if __name__ == "__main__":
    main()
