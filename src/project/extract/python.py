"""A source written in Python: a dlt source, a dlt resource, or a function that gives rows."""

import ast
import asyncio
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from difflib import get_close_matches
from functools import wraps
from itertools import count
from typing import Any

import dlt
from dlt.common.configuration.specs.base_configuration import is_secret_hint
from dlt.common.typing import ConfigValueSentinel, is_subclass
from dlt.extract import DltResource, DltSource, Incremental, SourceFactory

from project import masking
from project.environment.modules import import_object
from project.environment.patches.cursor_arguments import mend_cursor
from project.errors import RunError, UsageError, suggest
from project.extract.declaration import Declaration, SourceType, built_in_names, type_like
from project.extract.envelope import ERROR, is_bare, reports_failure
from project.rows.spec.resources import is_snapshot

NAMES_ITS_TABLES = re.compile(r"with_table_name|with_hints|table_name *= *[^ '\"]")


def check(declared: Declaration) -> set[str]:
    target = _find(declared)
    _typed_arguments(declared, target, declared.written)
    code, tables = _module_text(target), declared.entity.tables
    own = {getattr(target, "name", None) or target.__name__}
    own |= set(re.findall(r"name *= *['\"](\w+)", code))
    if NAMES_ITS_TABLES.search(code):
        return set(tables)
    if not isinstance(target, SourceFactory) and not _returns_source(target):
        return own
    # Only a call tells which resources a source has, and a call may need secrets. So a table is
    # doubted only if it is nearly the name of a resource, and nothing quotes it.
    own |= {function.name for function in _resource_functions(target)}
    quoted = re.findall(r"['\"](\w+)['\"]", f"{code} {declared.written}")
    return own | {name for name in tables if name in quoted or not get_close_matches(name, own)}


def build(declared: Declaration) -> DltSource:
    target = _find(declared)
    arguments = _typed_arguments(declared, target, declared.arguments())
    declared.refuse_mistakes()
    for name, parameter in _parameters(target).items():
        if name in arguments or isinstance(parameter.default, ConfigValueSentinel | Incremental):
            continue
        if parameter.default is parameter.empty:
            arguments[name] = declared.value(name)
            if arguments[name] is None:
                raise declared.missing(name)
        elif name in declared.context.manifest.sources or isinstance(dlt.config.get(name), Mapping):
            # dlt would look further out, and take a section of that name for the value.
            arguments[name] = parameter.default
    if NAMES_ITS_TABLES.search(_module_text(target)):
        declared.other_tables = set(declared.entity.tables)
    source = _call(declared, target, arguments)
    for resource in source.resources.values():
        resource.add_step(_error_check(resource.name), insert_at=1)
    for resource in source.resources.extracted:
        mend_cursor(resource)
    return source


def _error_check(table: str) -> Callable[..., object]:
    """`yield response.json()` hands on an API's error too, where a list of rows was meant."""
    pages = count()

    def check_first(page: Any, meta: object = None) -> object:
        if next(pages) or not (reports_failure(page) and is_bare(page)):
            return page
        # With only a `status` it may be a line of a log, but no table is replaced on that guess.
        if any(map(ERROR.fullmatch, page)) or is_snapshot(dlt.current.resource()):
            raise RunError(
                f"{table}: the source gave an error in place of rows: {str(page)[:200]}",
                "Run again later. If this is a row, give it inside a list.",
            )
        return page

    return check_first


def _call(
    declared: Declaration, target: Callable[..., object], arguments: dict[str, Any]
) -> DltSource:
    if _returns_source(target):
        target = dlt.source(target)
    if isinstance(target, SourceFactory):
        # dlt allows a source that brings its own schema no other name.
        name = None if target.schema else declared.schema_name
        source = target.clone(name=name, section=declared.name)(**arguments)  # type: ignore[arg-type]
        source = asyncio.run(source) if inspect.iscoroutine(source) else source
        source.section = declared.name
        return source.clone(with_name=name) if name and source.name != name else source
    if not isinstance(target, DltResource):
        target = dlt.resource(_yielding(target))
    resource = target.with_name(target.name, declared.name)
    return declared.source_of([resource if resource.args_bound else resource(**arguments)])


def _find(declared: Declaration) -> Callable[..., object]:
    """`github.source` in sources/github.py; plain `github` is its `github`, else its `source`."""
    reference = declared.type
    folder = declared.context.manifest.project.project_dir / "sources"
    own = [path.stem for path in folder.glob("[!_.]*")]
    module = reference.removeprefix("sources.")
    if module in own:
        with suppress(UsageError):
            return import_object(declared.context, f"{module}.{module}")
        reference = f"{module}.source"

    def unknown() -> UsageError:
        """Made late, since naming the built-in types imports them all."""
        hint = suggest(reference, [*built_in_names(), *own]) or ""
        return declared.error(("type",), f"there is no source type '{reference}'", hint)

    if "." not in reference:
        raise unknown()
    try:
        target = import_object(declared.context, reference)
    except UsageError as error:
        if error.location:
            raise
        if module.partition(".")[0] not in own and (unknown().hint or "").startswith("Did you"):
            raise unknown() from None
        raise declared.error(("type",), error.message, error.hint) from None
    if inspect.isclass(target) or not callable(target):
        raise declared.error(
            ("type",), f"'{reference}' is not a dlt source, a resource or a function"
        )
    return target


def _typed_arguments(
    declared: Declaration, target: Callable[..., object], given: dict[str, Any]
) -> dict[str, Any]:
    parameters = _parameters(target)
    hints = {name: _annotation(target, parameter) for name, parameter in parameters.items()}
    # dlt hands the resources of a source their arguments from the same section.
    inner = _resource_functions(target) if isinstance(target, SourceFactory) else []
    shared = {name for f in inner for name in (f.name, *(arg.arg for arg in f.args.args))}
    if any(p.kind is p.VAR_KEYWORD for p in inspect.signature(target).parameters.values()):
        hints = dict.fromkeys(given, Any) | hints
    declared.check_keys(declared.written, {*hints, *shared})
    arguments = declared.typed(given, hints)
    for name in arguments.keys() & parameters:
        if parameters[name].default is dlt.secrets.value or is_secret_hint(hints[name]):
            masking.remember_all(arguments[name], "credentials")
            if isinstance(text := arguments[name], str) and len(text.splitlines()) == 1:
                arguments[name] = text.strip("\r\n")
        if isinstance(parameters[name].default, Incremental):
            arguments[name] = _cursor(declared, parameters[name].default, arguments[name], name)
    return arguments


def _cursor(declared: Declaration, default: Incremental, value: Any, name: str) -> Incremental:
    """A cursor's argument is its initial value, or a mapping of the settings to change."""
    kind = default.get_incremental_value_type()
    changes = value if isinstance(value, dict) else {"initial_value": value}
    hints = dict.fromkeys(default, Any) | {"initial_value": kind, "end_value": kind, "lag": float}
    cursor = default.copy()
    cursor.update(declared.shaped(changes, hints, name))
    return cursor


def _parameters(target: Callable[..., object]) -> dict[str, inspect.Parameter]:
    if isinstance(target, DltResource) and target.args_bound:
        return {}
    parameters = list(inspect.signature(target).parameters.values())
    if isinstance(target, DltResource) and target.is_transformer:
        del parameters[0]
    return {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}


def _annotation(target: Callable[..., object], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return type_like(parameter.default)
    return _evaluated(target, parameter.annotation)


def _evaluated(target: Callable[..., object], annotation: Any) -> Any:
    """One annotation at a time: another may name a type that is imported only for checkers."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, inspect.unwrap(target).__globals__)
    except NameError:
        return Any


def _returns_source(target: Callable[..., object]) -> bool:
    if isinstance(target, SourceFactory | DltResource):
        return False
    returned = _evaluated(target, inspect.signature(target).return_annotation)
    return is_subclass(returned, DltSource) or is_subclass(returned, DltResource)


def _yielding(function: Callable[..., object]) -> Callable[..., object]:
    """`function` as a generator, so that it runs during extraction, where dlt's state is."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return function

    @wraps(function)
    def rows(*args: object, **kwargs: object) -> Iterator[object]:
        result = function(*args, **kwargs)
        if isinstance(result, DltSource | DltResource):
            raise UsageError(
                f"{function.__name__}() returned a dlt source or resource",
                "Put @dlt.source above it.",
            )
        if result is None or isinstance(result, str | bytes):
            raise RunError(
                f"{function.__name__}() returned {'text' if result else 'nothing'}, not rows",
                "Return or yield dicts, a data frame or an Arrow table; [] if there are no rows.",
            )
        if isinstance(result, Iterator):
            yield from result
        else:
            yield list(result) if isinstance(result, Sequence | Set | ValuesView) else result

    return rows


def _module_text(target: Callable[..., object]) -> str:
    try:
        return inspect.getsource(inspect.getmodule(inspect.unwrap(target)))  # type: ignore[arg-type]
    except (OSError, TypeError):
        return ""


def _resource_functions(
    target: Callable[..., object],
) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    """The resources that the module defines, those inside a source's function too."""
    return [
        node
        for node in ast.walk(ast.parse(_module_text(target)))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and any(
            re.match(r"(dlt\.)?(resource|transformer)", ast.unparse(d)) for d in node.decorator_list
        )
    ]


# It stands for every type that no other module names.
TYPE = SourceType((), build, check)
