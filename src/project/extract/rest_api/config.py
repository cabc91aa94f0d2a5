"""A `rest_api` entry, checked, typed and with its secrets filled in."""

import re
from base64 import b64encode
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, get_type_hints

from dlt.sources.rest_api import typing as shapes
from dlt.sources.rest_api.config_setup import (
    AUTH_MAP,
    PAGINATOR_MAP,
)
from pydantic import TypeAdapter, ValidationError

from project import masking, unix_time
from project.environment.modules import import_object
from project.errors import UsageError, suggest
from project.extract.declaration import Declaration, Key
from project.extract.hints import HINTS, check_range, check_step, misfit, with_hints
from project.extract.rest_api import graphql
from project.extract.rest_api.oauth import CheckedOAuth, RefreshedOAuth
from project.extract.rest_api.origins import Origin
from project.extract.rest_api.session import try_again
from project.manifest.models import ReadingOptions
from project.manifest.rest_api import (
    INNER_ENDPOINTS,
    ChangeKeys,
    ClientKeys,
    CursorKeys,
    EndpointKeys,
    ExistingKeys,
    JobKeys,
)
from project.rows.cursor.ranges import as_time, seconds_of

SHAPES: dict[Key, Any] = {
    "client": shapes.ClientConfig,
    "job": JobKeys,
    "changes": ChangeKeys,
    "existing": ExistingKeys,
    "resource_defaults": shapes.EndpointResourceBase,
    "resources": shapes.EndpointResource,
    "endpoint": shapes.Endpoint,
    "incremental": shapes.IncrementalConfig,
    "response_actions": shapes.ResponseActionDict,
    "processing_steps": shapes.ProcessingSteps,
}
INNER_SHAPES = ("job", "changes", "existing")
# Our keys of each shape. Those of an endpoint and a job are checked by pydantic.
OF_AN_ENDPOINT = get_type_hints(ReadingOptions, include_extras=True) | get_type_hints(
    EndpointKeys, include_extras=True
)
del OF_AN_ENDPOINT["glob"]
OURS: dict[Key, dict[str, Any]] = {
    "client": get_type_hints(ClientKeys) | {"allowed_origins": list[str]},
    "incremental": get_type_hints(CursorKeys),
    "endpoint": OF_AN_ENDPOINT,
    **{key: get_type_hints(SHAPES[key], include_extras=True) for key in INNER_SHAPES},
}
NEEDED = {
    "resources": ["name"],
    "incremental": ["cursor_path"],
    "job": ["download"],
    "changes": ["feed", "time_path"],
    "existing": ["list"],
}
UNITS = {name: unit for unit, name in unix_time.UNITS.items()}
LISTS = ("resources", "response_actions", "processing_steps")
# A `total_path` of null turns off our check of the total.
ON_ANY_TYPE = {"total_path": type(None), "stop_after_empty_page": bool, "stop_at_repeat": bool}
PARAMETER_SHAPES = {
    "resolve": shapes.ResolveParamConfig,
    "incremental": shapes.IncrementalParamConfig,
}
AUTH_FIELDS = {
    "bearer": ("token",),
    "api_key": ("api_key",),
    "http_basic": ("username", "password"),
    "oauth2_client_credentials": ("access_token_url", "client_id", "client_secret"),
    "oauth2_refresh_token": ("access_token_url", "client_id", "client_secret", "refresh_token"),
}
AUTHS = AUTH_MAP | {
    "oauth2_client_credentials": CheckedOAuth,
    "oauth2_refresh_token": RefreshedOAuth,
}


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
        inner = _hints("endpoint") if "endpoint" in hints else {}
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
        if key in INNER_ENDPOINTS or (key == "deleted" and keys[-2] != "changes"):
            return self._section(value, "endpoint", *keys)
        if key == "nested":
            named = self.declared.coerce(value, dict, *keys).items()
            return {
                name: each if each == "ignore" else self._section(each, "endpoint", *keys, name)
                for name, each in named
            }
        if key == "graphql":
            return graphql.query_of(str(value), self.declared.context.manifest.project.project_dir)
        if key == "convert":
            return self._conversion(str(value))
        if any(key in OURS[shape] for shape in ("endpoint", *INNER_SHAPES)) and key != "variables":
            return self._own(value, hint, *keys)
        if key == "auth":
            return self._auth(value, *keys)
        if key == "paginator":
            kind, settings = self._choice(value, PAGINATOR_MAP, "auto", *keys)
            hints = get_type_hints(PAGINATOR_MAP[kind].__init__) if PAGINATOR_MAP[kind] else {}
            hints = ON_ANY_TYPE | hints
            if kind == "offset" and "limit" not in settings:
                raise UsageError("offset paging needs a 'limit'", "Add the page size: limit: 100")
            return {"type": kind, **self._mapping(settings, hints, *keys)}
        if key == "allowed_origins":
            return tuple(Origin.allowed(each.strip()) for each in self._scalar(value, hint, *keys))
        if key in ("headers", "params"):
            return self._request_values(self.declared.coerce(value, dict, *keys), *keys)
        return self._scalar(value, hint, *keys)

    def _section(self, value: Any, shape: Key, *keys: Key) -> Any:
        if isinstance(value, str | int) and shape in ("resources", "endpoint"):
            return str(value) if shape == "resources" else {"path": str(value)}
        found = self._mapping(value, _hints(shape), *keys)
        for key in filter(None, [*NEEDED.get(str(shape), ()), "poll" in found and "done"]):
            if key not in found and not self.declared.mistakes:
                raise self.declared.error(keys, f"'{key}' is missing here")
        if "step" in found:
            check_step(self.declared, found, *keys)
        if "graphql" in found and "paginator" not in found and "job" not in (*found, *keys):
            with self.declared.noting(*keys, "graphql"):
                graphql.check_paging(found["graphql"])
        return _with_query(found)

    def _own(self, value: Any, hint: Any, *keys: Key) -> Any:
        try:
            fitted = self.declared.context.manifest.fit(
                value, hint, "sources", self.declared.name, *keys
            )
            return TypeAdapter(hint).validate_python(fitted)
        except ValidationError as error:
            raise misfit(self.declared, error, *keys) from None

    def _conversion(self, written: str) -> Callable[[Any], Any]:
        """From a cursor's value to that of the request."""
        if written not in UNITS and "%" not in written:
            return import_object(self.declared.context, written)

        def convert(value: Any) -> int | str | None:
            if value is None:
                return None
            if (moment := as_time(value)) is None:
                raise UsageError(f"`convert: {written}` takes times, and the cursor is at {value}")
            unit = UNITS.get(written)
            return int(seconds_of(moment) * unit) if unit else moment.strftime(written)

        return convert

    def _scalar(self, value: Any, hint: Any, *keys: Key) -> Any:
        key = keys[-1]
        if key == "base_url" and not re.match(r"\s*(https?://|\{env\.)", str(value), re.I):
            raise UsageError("base_url must start with https:// or http://")
        if key == "action" and value == "retry":
            return try_again
        if key == "action" and value != "ignore":
            if "." not in str(value):
                raise UsageError(
                    f"there is no action '{value}'", "Write ignore, retry or module.name."
                )
            return import_object(self.declared.context, value)
        if key in (*HINTS, "schema_contract") and "endpoint" not in keys:
            return with_hints(self.declared, {str(key): value}, *keys[:-1])[str(key)]
        hint = {"status_code": int, "name": str}.get(str(key), hint)
        value = self.declared.coerce(str(value).upper() if key == "method" else value, hint, *keys)
        if key == "max_response_mb" and not value > 0:
            raise UsageError("max_response_mb must be above 0")
        return value.strip() if isinstance(value, str) and key != "content" else value

    def _choice(self, value: Any, known: dict, default: str, *keys: Key) -> tuple[str, dict]:
        if isinstance(value, str) and value.startswith("{"):  # JSON, from a variable.
            value = self.declared.coerce(value, dict, *keys)
        settings = dict(value) if isinstance(value, dict) else {"type": value}
        kind = str(settings.pop("type", default))
        if kind not in known:
            # What stands in place of an auth type is often the token itself.
            message = f"there is no such {keys[-1]} type"
            raise self.declared.error((*keys, "type"), message, suggest(kind, known))
        return kind, settings

    def _auth(self, value: Any, *keys: Key) -> dict[str, Any]:
        kind, settings = self._choice(value, AUTHS, "bearer", *keys)
        auth = self._mapping(settings, AUTHS[kind].get_resolvable_fields(), *keys)
        for field in (field for field in AUTH_FIELDS.get(kind, ()) if field not in auth):
            auth[field] = self._secret(field, keys) if self.with_secrets else "-"
        masking.remember_all(auth)
        _check_header(auth.get("token") or auth.get("api_key") or "")
        if auth.get("location") == "cookie":
            raise UsageError("dlt sends no key as a cookie", "Write headers: {Cookie: null}.")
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
                if "type" not in value:
                    hint = f'Write each part as a parameter of its own, such as "{name}[a]": 1.'
                    raise self.declared.error((*keys, name), "a mapping needs a type here", hint)
                kind, _ = self._choice(value, PARAMETER_SHAPES, "", *keys, name)
                value = self._mapping(value, get_type_hints(PARAMETER_SHAPES[kind]), *keys, name)
            elif value is not None and keys[-1] == "headers":
                value = str(value).strip()
                _check_header(value)
            elif value == "None":
                value = [value]  # Sent alike, and not taken for a cursor that has no value yet.
            elif isinstance(value, bool):
                value = str(value).lower()  # requests would send Python's `True`.
            found[name] = value.strip("\r\n") if isinstance(value, str) else value
        return found


def _hints(shape: Key) -> dict[str, Any]:
    return get_type_hints(SHAPES[shape]) | OURS.get(shape, {})


def _with_query(endpoint: dict[str, Any]) -> dict[str, Any]:
    """GraphQL is a JSON body, in which a doubled brace is no placeholder."""
    body = {"variables": endpoint.pop("variables")} if "variables" in endpoint else {}
    if "graphql" in endpoint:
        body["query"] = endpoint["graphql"].replace("{", "{{").replace("}", "}}")
    return (
        {"method": "POST"} | endpoint | {"json": endpoint.get("json", {}) | body}
        if body
        else endpoint
    )


def _check_header(value: str) -> None:
    """The error of `requests` would quote the value."""
    if re.search(r"[^\t -\xff]", value):
        masking.remember(value)
        hint = "Paste it again, as plain text on one line."
        raise UsageError("a value here holds a line break or a sign that no header can hold", hint)
