"""`engine: arrow`: one Python function for each table, whose parameters name those it reads."""

import inspect
import logging
import sys
import time
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from types import ModuleType

import duckdb
import pyarrow as pa

from project.environment.context import Context
from project.environment.failures import describe, user_location
from project.errors import Location, ProjectError, RunError, UsageError, suggest
from project.outcome import NodeResult, Outcome
from project.sql import identifier
from project.transform.cache.store import INPUTS, LOADS, OUTPUTS, Store, TableName

Function = Callable[..., object]


def run_functions(context: Context, outcome: Outcome, store: Store, path: Path) -> list[TableName]:
    """Returns the tables made."""
    root = context.manifest.project.project_dir
    root = root if path.is_relative_to(root) else path.parent
    functions = _functions(path, root)
    with store.connect() as connection:
        inputs = {name for schema, name in store.tables(connection) if schema == INPUTS}
        reads = {name: _reads(name, functions, inputs, root) for name in functions}
        for name in _ordered(reads, functions, root):
            parents = [t if s == OUTPUTS else f"{s}.{t}" for t, s in reads[name].items()]
            outcome.nodes.append(NodeResult(name, "function", "skipped", depends_on=parents))
        connection.begin()  # A failure leaves the last run's results whole.
        for node in outcome.nodes:
            logging.getLogger("project").info("%s: %s", outcome.name, node.name)
            _make(connection, node, functions[node.name], reads[node.name], root)
        connection.commit()
    return [(OUTPUTS, name) for name in functions]


def _functions(path: Path, root: Path) -> dict[str, Function]:
    """The module's own public functions. It is read afresh, as a dbt model would be."""
    module = ModuleType(f"transformations.{path.stem}")
    module.__file__, module.__package__ = str(path), "transformations"
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        message = f"{path.name} cannot be imported: {describe(error)}"
        raise UsageError(message, location=user_location(error, root)) from None
    finally:
        del sys.modules[module.__name__]
    functions: dict[str, Function] = {
        name: value
        for name, value in inspect.getmembers(module, inspect.isfunction)
        if not name.startswith("_") and value.__module__ == module.__name__
    }
    if not functions:
        raise UsageError(
            f"{path.name} has no public function",
            "Write one for each table, as in: def totals(events: pa.Table) -> pa.Table",
        )
    return functions


def _reads(
    name: str, functions: dict[str, Function], inputs: set[str], root: Path
) -> dict[str, str]:
    """The schema of each table that a function names. Its own name means the input."""
    reads = {}
    for table, parameter in inspect.signature(functions[name]).parameters.items():
        if table in functions and table != name:
            reads[table] = OUTPUTS
        elif table in inputs:
            reads[table] = INPUTS
        elif parameter.default is parameter.empty:
            known = {*functions, *inputs} - {name, LOADS}
            raise UsageError(
                f"function '{name}' reads '{table}', which is no input and no function",
                f"{suggest(table, known) or ''} A helper's name starts with an underscore.".strip(),
                _location(functions[name], root),
            )
    return reads


def _ordered(
    reads: dict[str, dict[str, str]], functions: dict[str, Function], root: Path
) -> list[str]:
    graph = {name: [t for t in tables if tables[t] == OUTPUTS] for name, tables in reads.items()}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        names = error.args[1]
        raise UsageError(
            f"these functions read each other's tables: {' -> '.join(names)}",
            location=_location(functions[names[0]], root),
        ) from None


def _make(
    connection: duckdb.DuckDBPyConnection,
    node: NodeResult,
    function: Function,
    reads: dict[str, str],
    root: Path,
) -> None:
    started = time.perf_counter()
    tables = {
        table: connection.execute(f"from {identifier(schema, table)}").to_arrow_table()
        for table, schema in reads.items()
    }
    try:
        connection.register("result", _as_table(function(**tables)))
        connection.execute(
            f"create or replace table {identifier(OUTPUTS, node.name)} as from result"
        )
        connection.unregister("result")
    except Exception as error:
        cause = error.message if isinstance(error, ProjectError) else describe(error)
        node.status, node.message = "error", cause
        place = user_location(error, root) or _location(function, root)
        raise RunError(f"function '{node.name}' failed: {cause}", location=place) from None
    node.status, node.seconds = "success", time.perf_counter() - started


def _as_table(result: object) -> pa.Table:
    if not hasattr(result, "__arrow_c_stream__"):
        raise RunError(f"it returned {type(result).__name__}, and must return an Arrow table")
    table = pa.table(result)
    # A filtered pandas frame brings its row numbers along.
    return table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])


def _location(function: Function, root: Path) -> Location:
    code = inspect.unwrap(function).__code__
    return Location(Path(code.co_filename).relative_to(root).as_posix(), code.co_firstlineno)
