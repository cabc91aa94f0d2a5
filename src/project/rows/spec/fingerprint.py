"""Short digests of settings, by which a later run sees that they were edited."""

import ast
import hashlib
import inspect
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_parse = lru_cache(16)(ast.parse)


def fingerprint(value: object) -> str:
    """Too short to give back the value, which may be a secret."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def of_model(model: type) -> str:
    """Covers the class and what it names in the user's modules, but no comment or layout."""
    return fingerprint(sorted(_code(model.__module__, model.__qualname__.split(".")[0], set())))


def _code(module_name: str, name: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    module = sys.modules.get(module_name)
    file = getattr(module, "__file__", None) or ""
    if (module_name, name) in seen or not module or _is_library(module_name, file):
        return
    seen.add((module_name, name))
    value = vars(module).get(name)
    if (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__ != module_name:
        yield from _code(value.__module__, value.__name__, seen)
    with suppress(OSError, TypeError):
        for statement in _parse(inspect.getsource(module)).body:
            if name in _defined_by(statement):
                yield ast.unparse(_without_docstrings(statement))
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name):
                        yield from _code(module_name, node.id, seen)


def _is_library(module: str, file: str) -> bool:
    package = module.partition(".")[0]
    return not file or package in sys.stdlib_module_names or package.startswith("pydantic")


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _without_docstrings(statement: ast.stmt) -> ast.stmt:
    for node in ast.walk(statement):
        if isinstance(node, DEFINITIONS):
            node.body = [
                each
                for each in node.body
                if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
            ]
    return statement
