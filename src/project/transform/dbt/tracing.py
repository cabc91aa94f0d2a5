"""Records what each node does while dbt runs it. This runs in dbt's process.

Jinja can build any name and any statement, so only watching it tells which macros a node calls,
which variables it reads and which SQL it sends.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

# The names in dbt's context through which a node sees the whole project, or the time.
GLOBALS = {
    **dict.fromkeys(("graph", "context", "selected_resources"), "project"),
    **dict.fromkeys(("run_started_at", "datetime"), "clock"),
}
# The adapter's methods that ask the database nothing.
PURE = (
    *("quote", "convert_", "dispatch", "type", "commit", "render_", "nice_", "verify_"),
    *("cache_", "standardize_", "is_", "catalog_", "valid_", "warn_", "Relation", "Column"),
)
LOOK_UPS = ("get_relation", "get_columns_in_relation")


@dataclass
class Trace:
    # As in `needs.py`: a kind, then names.
    needs: list[list[str]] = field(default_factory=list)
    # The SQL of the user's own: the node's, its hooks', and what its Jinja has run.
    statements: list[str] = field(default_factory=list)
    # The database, the schema and the name of each relation that it asked the adapter about.
    look_ups: list[list[str]] = field(default_factory=list)
    # When it ran, in seconds.
    began: float = 0.0
    ended: float = 0.0


class Tracer:
    def __init__(self, manifest: Any) -> None:
        from dbt.adapters.factory import get_adapter_package_names
        from dbt_common.events.contextvars import get_node_info

        self.running = get_node_info
        self.built_in = set(get_adapter_package_names(manifest.metadata.adapter_type))
        self.traces: dict[str, Trace] = defaultdict(Trace)
        # Each thread's stack of macros.
        self.calls: dict[int, list[Any]] = defaultdict(list)

    def install(self, stack: ExitStack) -> None:
        from dbt.clients.jinja import MacroGenerator
        from dbt_common.clients.jinja import MacroFuzzEnvironment
        from jinja2.runtime import Context

        tracer, call_macro = self, MacroGenerator.call_macro

        class Watched(Context):
            def resolve_or_missing(self, key: str) -> Any:
                value = super().resolve_or_missing(key)
                is_watched = key in GLOBALS or key in ("adapter", "env_var", "modules")
                return tracer.resolved(self.parent, key, value) if is_watched else value

        def watched_call(generator: Any, *arguments: Any, **options: Any) -> Any:
            with self.calling(generator.context, generator.macro):
                return call_macro(generator, *arguments, **options)

        stack.enter_context(patch.object(MacroFuzzEnvironment, "context_class", Watched))
        stack.enter_context(patch.object(MacroGenerator, "call_macro", watched_call))

    def trace(self, context: Any) -> Trace:
        """By the context's node, since an ephemeral model is compiled in its reader's turn."""
        model = (context or {}).get("model")
        if self.running().get("resource_type") == "unit_test":  # Its fixtures have models' ids.
            model = None
        return self.traces[model.get("unique_id", "") if isinstance(model, dict) else ""]

    @contextmanager
    def calling(self, context: Any, macro: Any) -> Iterator[None]:
        if macro.package_name not in self.built_in:
            _add(self.trace(context).needs, ["macro", macro.unique_id])
        calls = self.calls[threading.get_ident()]
        calls.append(macro)
        try:
            yield
        finally:
            calls.pop()

    def resolved(self, context: Any, name: str, value: Any) -> Any:
        calls = self.calls[threading.get_ident()]
        is_materializing = bool(calls) and calls[0].name.startswith("materialization_")
        is_users = not is_materializing or any(
            macro.name == "run_hooks" or macro.package_name not in self.built_in for macro in calls
        )
        trace = self.trace(context)
        if name == "env_var" and callable(value):
            return partial(_env_var, trace, value)
        if name == "adapter":
            return Adapter(value, partial(_record, trace)) if is_users else value
        if name == "modules" and isinstance(value, dict):
            return Modules(value, partial(self.resolved, context))
        # A hook takes the time for a log.
        need = GLOBALS.get(name)
        if need and is_users and not (is_materializing and need == "clock"):
            _add(trace.needs, [need])
        return value

    def report(self, results: Any) -> dict[str, dict[str, Any]]:
        """The fields of each node's `Trace`."""
        for ran in results:
            trace = self.traces[ran.node.unique_id]
            header = getattr(ran.node.config, "sql_header", None)
            if ran.node.resource_type != "unit_test" and _is_sql(ran.node):
                trace.statements += filter(None, [header, getattr(ran.node, "compiled_code", "")])
            if ran.timing:
                trace.began = ran.timing[-1].started_at.timestamp()
                trace.ended = ran.timing[-1].completed_at.timestamp()
        return {id: asdict(trace) for id, trace in self.traces.items()}


class Adapter:
    """dbt's `adapter`, whose calls go through `call` unless they ask the database nothing."""

    def __init__(self, adapter: Any, call: Callable[..., Any]) -> None:
        self._adapter, self._call = adapter, call

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._adapter, name)
        is_plain = not callable(found) or name.startswith(PURE)
        return found if is_plain else partial(self._call, name, found)


class Modules(dict[str, Any]):
    """dbt's `modules`, of which `datetime` tells the time."""

    def __init__(self, modules: dict[str, Any], resolved: Callable[[str, Any], Any]) -> None:
        super().__init__(modules)
        self._resolved = resolved

    def __getitem__(self, name: str) -> Any:
        return self._resolved(name, super().__getitem__(name))


def _record(trace: Trace, name: str, method: Any, /, *arguments: Any, **options: Any) -> Any:
    given = [*arguments, *options.values()]
    if name in ("execute", "add_query", "get_column_schema_from_query"):
        _add(trace.statements, str(options.get("sql") or given[0]))
    elif name in LOOK_UPS:
        _add(trace.look_ups, _relation(*arguments, **options))
    elif not name.startswith("create_schema"):
        _add(trace.needs, ["unknown", f"it calls adapter.{name}"])
    return method(*arguments, **options)


def _relation(*arguments: Any, **options: Any) -> list[str]:
    parts = ("database", "schema", "identifier")
    if len(given := [*arguments, *options.values()]) == 1:
        return [str(getattr(given[0], part, None) or "") for part in parts]
    named = dict(zip(parts, arguments, strict=False)) | options
    return [str(named.get(part) or "") for part in parts]


def _env_var(trace: Trace, env_var: Any, /, var: str, default: object = None) -> Any:
    _add(trace.needs, ["variable", var])
    return env_var(var, default)


def _add(found: list[Any], item: object) -> None:
    if item not in found:
        found.append(item)


def _is_sql(node: Any) -> bool:
    return getattr(node, "language", "sql") == "sql"


def render(manifest: Any, config: Any, ids: list[str]) -> dict[str, dict[str, Any]]:
    """The traces of nodes as their next incremental run would compile them, with no database.

    One that has to ask the database gets no statement.
    """
    from dbt.clients.jinja import get_rendered
    from dbt.context.providers import generate_runtime_model_context

    tracer = Tracer(manifest)
    with ExitStack() as stack:
        tracer.install(stack)
        for node in filter(_is_sql, (deepcopy(manifest.nodes[id]) for id in ids)):
            trace = tracer.traces[node.unique_id]
            context = generate_runtime_model_context(node, config, manifest)
            context["adapter"] = Adapter(context["adapter"], partial(_offline, context["this"]))
            try:
                trace.statements = [str(get_rendered(node.raw_code, context, node))]
            except Exception:  # If the build fails too, it says why.
                trace.statements = []
                trace.needs += [["macro", id] for id in node.depends_on.macros]
    return tracer.report([])


def _offline(this: Any, name: str, _: object, /, *arguments: Any, **options: Any) -> Any:
    if name == "get_relation" and _relation(*arguments, **options) == _relation(this):
        return this.incorporate(type="table")
    raise ConnectionError(name)
