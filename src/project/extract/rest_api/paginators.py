"""The settings under `paginator`: the dlt paginator that they make, and edits to advise."""

import math
from typing import Any

import yaml
from dlt.sources.helpers.rest_client.paginators import BasePaginator
from dlt.sources.rest_api.config_setup import create_paginator

from project.extract.rest_api.paths import KeyOrPath

Paging = dict[str, Any]

SINGLE_PAGE: Paging = {"type": "single_page"}
COUNTING = ("offset", "page_number")
# Settings that `CheckedPaginator` heeds on every type, and the types on which dlt does too.
KNOWN_TO_DLT = {
    "total_path": COUNTING,
    "stop_after_empty_page": (*COUNTING, "cursor"),
    "stop_at_repeat": (),
}
READ_PATHS = ("next_url_path", "cursor_path", "total_path", "has_more_path")
# The setting that names the parameter by which a page is asked for.
PARAMETERS = {
    "offset": "offset_param",
    "page_number": "page_param",
    "cursor": "cursor_param",
    "header_cursor": "cursor_param",
}


def make_paginator(paging: Paging) -> BasePaginator | None:
    """None for `auto`."""
    kind = paging.get("type", "auto")
    given: Any = {
        key: KeyOrPath(value) if key in READ_PATHS and value else value
        for key, value in paging.items()
        if kind in KNOWN_TO_DLT.get(key, [kind])
        and (kind, key) != ("single_page", "cursor_body_path")
    }
    return create_paginator(given or None)


def without(paging: Paging, *dropped: str) -> Paging:
    return {key: value for key, value in paging.items() if key not in dropped}


def with_other_parameter(paging: Paging) -> Paging:
    key = PARAMETERS[paging["type"]]
    in_body = key.replace("param", "body_path")
    return paging | {in_body if in_body in paging else key: "NAME"}


def to_write(**settings: object) -> str:
    """Advice to copy: whole settings of the endpoint, a line each."""
    lines = ["write under its endpoint:"]
    for key, value in settings.items():
        shown = "single_page" if value == SINGLE_PAGE else value
        flow = yaml.safe_dump([shown], default_flow_style=True, sort_keys=False, width=math.inf)
        lines.append(f"    {key}: {flow.strip()[1:-1]}")
    if "NAME" in lines[-1]:
        lines.append("NAME is the parameter that the API documents for this.")
    return "\n".join(lines)
