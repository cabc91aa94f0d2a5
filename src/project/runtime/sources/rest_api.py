"""`type: rest_api`: dlt's REST source, with every page checked and endpoints read side by side."""

import re
from base64 import b64encode
from contextlib import nullcontext, suppress
from graphlib import CycleError
from typing import Any, get_type_hints

from dlt.extract import DltResource, DltSource
from dlt.sources.rest_api import create_resources
from dlt.sources.rest_api import typing as shapes
from dlt.sources.rest_api.config_setup import (
    AUTH_MAP,
    PAGINATOR_MAP,
    build_resource_dependency_graph,
    create_paginator,
)
from jsonpath_ng.exceptions import JSONPathError

from project import masking
from project.errors import UsageError, suggest
from project.runtime.modules import import_object
from project.runtime.sources.declaration import Declaration, Key
from project.runtime.sources.hints import HINTS, check_range, with_hints
from project.runtime.sources.rest_http import open_session
from project.runtime.sources.rest_paging import CheckedPaginator
from project.runtime.sources.rest_rows import RowFinder
from project.runtime.sources.settings import in_thread

SHAPES: dict[Key, Any] = {
    "client": shapes.ClientConfig,
    "resource_defaults": shapes.EndpointResourceBase,
    "resources": shapes.EndpointResource,
    "endpoint": shapes.Endpoint,
    "incremental": shapes.IncrementalConfig,
    "response_actions": shapes.ResponseActionDict,
    "processing_steps": shapes.ProcessingSteps,
}
# At least 16 characters, with letters and digits mixed.
KEY_LIKE = re.compile(r"(?<![\w-])(?=[\w-]{16})(?:[a-zA-Z_-]*\d+[a-zA-Z]){3}[\w-]*")
LISTS = ("resources", "response_actions", "processing_steps")
PARAMETER_SHAPES = {
    "resolve": shapes.ResolveParamConfig,
    "incremental": shapes.IncrementalParamConfig,
}
AUTH_FIELDS = {
    "bearer": ("token",),
    "api_key": ("api_key",),
    "http_basic": ("username", "password"),
    "oauth2_client_credentials": ("access_token_url", "client_id", "client_secret"),
}


def check(declared: Declaration) -> set[str] | None:
    config = ConfigReader(declared, with_secrets=False).read(declared.written)
    if declared.mistakes or not config.get("resources"):
        return None
    config["client"] = {"base_url": "", **config.get("client", {})}
    resources = _resources(declared, config)
    return {str(name) for resource in resources for name in (resource.name, resource.table_name)}


def build(declared: Declaration) -> DltSource:
    config = ConfigReader(declared, with_secrets=True).read(declared.arguments())
    declared.refuse_mistakes()
    if not config.get("resources"):
        raise declared.error(("resources",), "it has no resources")
    if not config.get("client", {}).get("base_url"):
        raise declared.missing("client", "base_url")
    return declared.source_of(_resources(declared, config))


def _resources(declared: Declaration, config: dict[str, Any]) -> list[DltResource]:
    client = {**config["client"], "session": open_session()}
    _remember_keys(client["base_url"], client.get("headers"))
    defaults = config.get("resource_defaults", {})
    try:
        graph, endpoints, parents = build_resource_dependency_graph(defaults, config["resources"])
        for name, resource in endpoints.items():
            _guard(name, resource, client.get("paginator"), declared)  # type: ignore[arg-type]
        resources = create_resources(client, graph, endpoints, parents)  # type: ignore[arg-type]
    except CycleError as error:
        names = " → ".join(error.args[1])
        raise declared.error(("resources",), f"resources depend on each other: {names}") from None
    except (ValueError, TypeError, JSONPathError) as error:
        raise declared.error(("resources",), masking.mask(str(error))) from None
    for name, resource in resources.items():
        resource.inputs.clear()  # dlt would copy the URL, with any key in it, to its trace.
        # dlt honours the setting for dependent resources, and loses it for the others.
        if endpoints[name]["parallelized"] and not resource.is_transformer:  # type: ignore[index]
            resource.parallelize()
    return list(resources.values())


def _guard(name: str, resource: dict[str, Any], shared_paging: Any, declared: Declaration) -> None:
    endpoint = resource["endpoint"]
    _remember_keys(*map(endpoint.get, ("path", "params", "headers", "json", "data")))
    paging = endpoint.get("paginator")
    if create_paginator(paging) is None:
        paging = shared_paging
    rows = RowFinder(name, endpoint["path"], endpoint.get("data_selector"))
    written = set(paging) if isinstance(paging, dict) else set()
    endpoint["paginator"] = CheckedPaginator(create_paginator(paging), written, rows)
    endpoint["data_selector"] = "$"
    # With row_order, dlt stops the generator mid-way, which it cannot do in another thread.
    is_ordered = "'row_order'" in str([endpoint, declared.entity.tables.get(name)])
    resource.setdefault("parallelized", in_thread(declared, name, default=not is_ordered))


def _remember_keys(*request_parts: Any) -> None:
    """A key may go under any name, or in the path: mask whatever looks like one."""
    for key in KEY_LIKE.findall(str(request_parts)):
        masking.remember(key)


class ConfigReader:
    """Checks each key against dlt's description of it, types it, and fills in the secrets."""

    def __init__(self, declared: Declaration, with_secrets: bool) -> None:
        self.declared = declared
        self.with_secrets = with_secrets

    def read(self, given: dict[str, Any]) -> dict[str, Any]:
        known = get_type_hints(shapes.RESTAPIConfig)
        # dlt also finds the fields of `auth` here.
        secrets = {"credentials", *(field for fields in AUTH_FIELDS.values() for field in fields)}
        self.declared.check_keys(self.declared.written, {*known, *secrets})
        config = self._mapping({key: given[key] for key in given if key in known}, known)
        self.declared.expect("resources", "List the endpoints: resources: [films, people]")
        return config

    def _mapping(self, given: Any, hints: dict[str, Any], *keys: Key) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise UsageError(f"expected keys here, such as '{next(iter(hints))}'")
        inner = get_type_hints(shapes.Endpoint) if "endpoint" in hints else {}
        for key in (key for key in given if key in inner and key not in hints):
            with self.declared.noting(*keys, key):
                raise UsageError(f"'{key}' belongs under endpoint", f"endpoint: {{{key}: …}}")
        self.declared.check_keys(given, hints | inner, *keys)
        check_range(self.declared, given, *keys)
        found: dict[str, Any] = {}
        for key in (key for key in given if key in hints):
            with self.declared.noting(*keys, key):
                if given[key] is not None:
                    found[key] = self._value(given[key], hints[key], *keys, key)
                elif key == "auth":
                    found[key] = self._auth({}, *keys, key) if keys == ("client",) else None
                elif key == "total_path":
                    found[key] = None
        return found

    def _value(self, value: Any, hint: Any, *keys: Key) -> Any:
        key = keys[-1]
        if key in LISTS:
            items = self.declared.coerce(value, list, *keys)
            return [self._section(item, key, *keys, at) for at, item in enumerate(items)]
        if key in SHAPES:
            return self._section(value, key, *keys)
        if key == "auth":
            return self._auth(value, *keys)
        if key == "paginator":
            kind, settings = self._choice(value, PAGINATOR_MAP, "auto", *keys)
            hints = get_type_hints(PAGINATOR_MAP[kind].__init__) if PAGINATOR_MAP[kind] else {}
            if kind == "offset" and "limit" not in settings:
                raise UsageError("offset paging needs a 'limit'", "Add the page size: limit: 100")
            return {"type": kind, **self._mapping(settings, hints, *keys)}
        if key in ("headers", "params"):
            return self._request_values(self.declared.coerce(value, dict, *keys), *keys)
        return self._scalar(value, hint, *keys)

    def _section(self, value: Any, shape: Key, *keys: Key) -> Any:
        if isinstance(value, str | int) and shape in ("resources", "endpoint"):
            return str(value) if shape == "resources" else {"path": str(value)}
        found = self._mapping(value, get_type_hints(SHAPES[shape]), *keys)
        needed = {"resources": "name", "incremental": "cursor_path"}.get(str(shape))
        if needed and needed not in found and not self.declared.mistakes:
            raise self.declared.error(keys, f"'{needed}' is missing here")
        return found

    def _scalar(self, value: Any, hint: Any, *keys: Key) -> Any:
        key = keys[-1]
        if key == "base_url" and not re.match(r"\s*(https?://|\{env\.)", str(value), re.I):
            raise UsageError("base_url must start with https:// or http://")
        if key == "action" and value != "ignore":
            if "." not in str(value):
                raise UsageError(f"there is no action '{value}'", "Write ignore, or module.name.")
            return import_object(self.declared.context, value)
        if key in (*HINTS, "schema_contract") and "endpoint" not in keys:
            return with_hints(self.declared, {str(key): value}, *keys[:-1])[str(key)]
        hint = {"status_code": int, "name": str}.get(str(key), hint)
        value = self.declared.coerce(str(value).upper() if key == "method" else value, hint, *keys)
        return value.strip() if isinstance(value, str) and key != "content" else value

    def _choice(self, value: Any, known: dict, default: str, *keys: Key) -> tuple[str, dict]:
        settings = dict(value) if isinstance(value, dict) else {"type": value}
        kind = str(settings.pop("type", default))
        if kind not in known:
            # What stands in place of an auth type is often the token itself.
            message = f"there is no such {keys[-1]} type"
            raise self.declared.error((*keys, "type"), message, suggest(kind, known))
        return kind, settings

    def _auth(self, value: Any, *keys: Key) -> dict[str, Any]:
        kind, settings = self._choice(value, AUTH_MAP, "bearer", *keys)
        auth = self._mapping(settings, AUTH_MAP[kind].get_resolvable_fields(), *keys)
        for field in (field for field in AUTH_FIELDS.get(kind, ()) if field not in auth):
            auth[field] = self._secret(field, keys) if self.with_secrets else "-"
        masking.remember_all(auth)
        if kind == "http_basic":
            masking.remember(b64encode(f"{auth['username']}:{auth['password']}".encode()).decode())
        return {"type": kind, **auth}

    def _secret(self, field: str, keys: tuple[Key, ...]) -> str:
        # No variable can name an item of a list, so an endpoint's secret sits further out.
        place = ("credentials",) if "resources" in keys else tuple(map(str, keys))
        for section in (place, ("credentials",), ()):
            if isinstance(value := self.declared.value(*section, field), str | int):
                return str(value).strip()
        raise self.declared.missing(*place, field)

    def _request_values(self, given: dict[str, Any], *keys: Key) -> dict[str, Any]:
        found = {}
        for name, value in given.items():
            if value is None and self.with_secrets:
                # On one endpoint, null is also dlt's way to leave a default out.
                with suppress(UsageError) if "resources" in keys else nullcontext():
                    value = self._secret(name, keys)
            if isinstance(value, dict):
                kind, _ = self._choice(value, PARAMETER_SHAPES, "", *keys, name)
                value = self._mapping(value, get_type_hints(PARAMETER_SHAPES[kind]), *keys, name)
            elif value is not None and keys[-1] == "headers":
                value = str(value).strip()
            elif isinstance(value, bool):
                value = str(value).lower()  # requests would send Python's `True`.
            found[name] = value.strip("\r\n") if isinstance(value, str) else value
        return found
