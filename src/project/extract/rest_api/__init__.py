"""`type: rest_api`: dlt's REST source, with every page checked and endpoints read side by side."""

import re
from graphlib import CycleError
from typing import Any

from dlt.extract import DltResource, DltSource
from dlt.sources.helpers.rest_client.paginators import SinglePagePaginator
from dlt.sources.rest_api import create_resources
from dlt.sources.rest_api.config_setup import build_resource_dependency_graph
from jsonpath_ng.exceptions import JSONPathError

from project import masking
from project.extract import settings
from project.extract.declaration import Declaration, SourceType
from project.extract.origins import choosing, mapping
from project.extract.rest_api.config import ConfigReader
from project.extract.rest_api.oauth import CheckedOAuth
from project.extract.rest_api.origins import Trust, possible_keys
from project.extract.rest_api.paging import CheckedPaginator
from project.extract.rest_api.paths import escape_parent_values
from project.extract.rest_api.response import HIDDEN_PATHS, MAX_RESPONSE_MB
from project.extract.rest_api.rows import RowFinder
from project.extract.rest_api.session import PoliteSession
from project.rows.naming import fold

# At least 16 characters, with letters and digits mixed.
KEY_LIKE = re.compile(r"(?<![\w-])(?=[\w-]{16})(?:[a-zA-Z_-]*\d+[a-zA-Z]){3}[\w-]*")
OF_AN_ENDPOINT = ("path", "method", "params", "json", "data", "data_selector")
OF_A_REST_RESOURCE = ("processing_steps", "include_from_parent")


def check(declared: Declaration) -> set[str] | None:
    config = ConfigReader(declared, with_secrets=False).read(declared.written)
    if declared.mistakes or not config.get("resources"):
        return None
    config["client"] = {"base_url": "", **config.get("client", {})}
    resources = declared.known_resources = _resources(declared, config)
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
    client = dict(config["client"])
    client["session"] = PoliteSession(
        client.pop("allowed_origins", ()), client.pop("max_response_mb", MAX_RESPONSE_MB)
    )
    _remember_keys(client["base_url"], client.get("headers"))
    defaults = config.get("resource_defaults", {})
    entries = [{"name": each} if isinstance(each, str) else each for each in config["resources"]]
    tables = _settings_by_resource(declared, entries)
    if "incremental" not in defaults.get("endpoint", {}):
        entries = [_with_cursor(entry, tables[entry["name"]]) for entry in entries]
    try:
        graph, endpoints, parents = build_resource_dependency_graph(defaults, entries)  # type: ignore[arg-type]
        for name, resource in endpoints.items():
            _guard(resource, client, tables[name])
        _share_tokens(endpoints, client)
        _hide_paths(endpoints, tables)
        for name, resolved in parents.items():
            escape_parent_values(endpoints[name]["endpoint"], resolved or [])  # type: ignore[index,arg-type]
        client.pop("paginator", None)  # Each endpoint has its own by now.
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


def _settings_by_resource(declared: Declaration, entries: list[Any]) -> dict[str, dict[str, Any]]:
    """`with_args`, and what `tables` says under the name of the resource or of its table."""
    tables = {fold(name): table for name, table in settings.tables(declared).items()}
    shared = settings.with_args(declared)
    return {
        entry["name"]: {
            **shared,
            **tables.get(fold(entry.get("table_name", "")), {}),
            **tables.get(fold(entry["name"]), {}),
        }
        for entry in entries
    }


def _with_cursor(entry: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    """dlt fails on a cursor that is given as a table's hint, unless the endpoint has one too."""
    cursor = {"incremental": table["incremental"]} if "incremental" in table else {}
    return entry | {"endpoint": cursor | entry.get("endpoint", {})}


def _guard(resource: Any, client: dict[str, Any], table: dict[str, Any]) -> None:
    endpoint = resource["endpoint"]
    _remember_keys(*map(endpoint.get, ("path", "params", "headers", "json", "data")))
    own, shared = endpoint.get("paginator") or {}, client.get("paginator") or {}
    # dlt's own choice for a path that ends in an id.
    may_be_record = isinstance(own, SinglePagePaginator)
    own = {"type": "auto"} | ({} if may_be_record else own)
    paging = own | shared if own["type"] == "auto" else own
    kind = "auto" if may_be_record and paging["type"] != "single_page" else paging["type"]
    rows = RowFinder(resource["name"], endpoint["path"], endpoint.get("data_selector"), kind)
    trust = _trust(endpoint, client)
    checked = CheckedPaginator(
        paging,
        may_be_record,
        rows,
        lambda request: client["session"].trusts.update({request: trust}),
    )
    endpoint.update(paginator=checked, data_selector="$")
    # With row_order, dlt stops the generator mid-way, which it cannot do in another thread.
    is_ordered = "'row_order'" in str([endpoint, table])
    resource.setdefault("parallelized", table.get("parallelized", not is_ordered))


def _trust(endpoint: dict[str, Any], client: dict[str, Any]) -> Trust:
    """A path may name a server of its own. One that a parent's value names is not the user's."""
    is_url = re.match(r"https?://[^/?#{]+([/?#]|$)", endpoint["path"], re.I)
    sent = [client.get("headers"), endpoint.get("headers"), endpoint.get("params")]
    home = is_url[0] if is_url else client["base_url"]
    return Trust(home, client["session"].allowed, possible_keys(sent))


def _share_tokens(endpoints: dict[str, Any], client: dict[str, Any]) -> None:
    """dlt would fetch a token for each endpoint, and a new token may end the one before."""
    logins: dict[str, CheckedOAuth] = {}
    for endpoint in (resource["endpoint"] for resource in endpoints.values()):
        if "client_id" in (auth := endpoint.get("auth", client.get("auth")) or {}):
            settings = {key: value for key, value in auth.items() if key != "type"}
            login = CheckedOAuth(**settings | {"session": client["session"]})
            endpoint["auth"] = logins.setdefault(repr(auth), login)


def _hide_paths(endpoints: dict[str, Any], tables: dict[str, dict[str, Any]]) -> None:
    """A path may hold a parent's field that `hash` or `drop` hides."""
    hidden = {
        f"{{resources.{name}.{field}}}"
        for name, table in tables.items()
        for field in (*table.get("hash", ()), *table.get("drop", ()))
    }
    for resource in endpoints.values():
        parts = re.split(r"(\{.*?\})", resource["endpoint"]["path"])
        if hidden.intersection(parts):
            HIDDEN_PATHS.add("".join("(.+)" if p[:1] == "{" else re.escape(p) for p in parts))


def _remember_keys(*request_parts: object) -> None:
    """A key may go under any name, or in the path: mask whatever looks like one."""
    for key in KEY_LIKE.findall(str(request_parts)):
        masking.remember(key)


def _deciding(entry: dict[str, Any], resource: DltResource, _: DltSource) -> dict[str, Any]:
    listed = map(mapping, entry.get("resources") or [])
    own = next((each for each in listed if each.get("name") == resource.name), {})
    found: dict[str, Any] = {"path": resource.name, "params": {}}
    for layer in (mapping(entry.get("resource_defaults")), own):
        endpoint = layer.get("endpoint")
        endpoint = {"path": endpoint} if isinstance(endpoint, str) else mapping(endpoint)
        params = found["params"] | choosing(mapping(endpoint.get("params")))
        found |= {key: layer[key] for key in OF_A_REST_RESOURCE if key in layer}
        found |= {key: endpoint[key] for key in OF_AN_ENDPOINT if key in endpoint}
        # The cursor's own parameters are judged with the cursor.
        found["params"] = {k: v for k, v in params.items() if "incremental" not in str(v)}
    return found


TYPE = SourceType(("rest_api",), build, check, _deciding, parallelizes=True)
