"""dbt's objects as plain data. This runs in dbt's process, so it imports nothing of ours."""

import glob
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

KEY_TESTS = ("unique", "dlt_unique_key", "unique_combination_of_columns")
# What decides a node's result, besides its settings. Not every kind has each.
DEFINING = ("raw_code", "relation_name", "test_metadata", "checksum", "meta", "source_meta")


def result(ran: Any, manifest: Any) -> dict[str, Any]:
    # A unit test's result holds a stand-in that depends on the fixtures, not on the model.
    node = manifest.unit_tests.get(ran.node.unique_id, ran.node)
    kind = str(node.resource_type)
    return {
        "id": node.unique_id,
        "name": node.name,
        "kind": kind,
        "status": str(ran.status),
        "seconds": ran.execution_time,
        "message": ran.message or "",
        "depends_on": sorted(set(_parents(node, manifest))),
        "sql": getattr(node, "compiled_code", None) if kind in ("test", "operation") else None,
        "file": getattr(node, "compiled_path", None),
    }


def _parents(node: Any, manifest: Any) -> Iterator[str]:
    """The models and `dataset.table`s that a node reads, seen through ephemeral models."""
    for key in node.depends_on_nodes:
        if source := manifest.sources.get(key):
            yield f"{source.schema}.{source.identifier}"
        elif parent := manifest.nodes.get(key):
            yield from _parents(parent, manifest) if parent.is_ephemeral_model else [parent.name]


def plan(manifest: Any, config: Any, selected: set[str]) -> dict[str, Any]:
    """The fields of a `graph.Plan`."""
    from dbt.adapters.factory import get_adapter_package_names

    built_in = set(get_adapter_package_names(manifest.metadata.adapter_type))
    macros = {
        id: m.macro_sql for id, m in manifest.macros.items() if m.package_name not in built_in
    }
    projects = [each for name, each in config.load_dependencies().items() if name not in built_in]
    hooks = [node for node in manifest.nodes.values() if node.resource_type == "operation"]
    nodes = [*manifest.nodes.items(), *manifest.sources.items()]
    variables = {*manifest.env_vars, *config.profile_env_vars}
    variables.update(*(project.project_env_vars for project in projects))
    settings = [[each.vars.to_dict(), each.dispatch, each.quoting, each.flags] for each in projects]
    # A new macro may take the place of any other.
    shared = [sorted(macros), sorted(h.raw_code for h in hooks), settings, config.profile_env_vars]
    return {
        "nodes": list(_nodes(manifest, selected)),
        "fixed": {id: needs for id, node in nodes if (needs := list(_needs(node, config)))},
        "shared": _digest(shared),
        "macros": {id: _digest(sql)[:16] for id, sql in macros.items()},
        "starting": [hook.unique_id for hook in hooks if "on-run-start" in hook.tags],
        "ending": [hook.unique_id for hook in hooks if "on-run-end" in hook.tags],
        "variables": sorted(variables),
        "folders": sorted({folder for each in projects for folder in _outside(each, config)}),
        "dialect": manifest.metadata.adapter_type,
        "database": config.credentials.database or "",
    }


def _outside(project: Any, config: Any) -> Iterator[str]:
    """Where it has code outside the root project's folder, as paths from there."""
    root = Path(config.project_root).resolve()
    for name in ["dbt_project.yml", *project.all_source_paths]:
        if not (path := Path(project.project_root, name).resolve()).is_relative_to(root):
            yield os.path.relpath(path, root)


def _nodes(manifest: Any, selected: set[str]) -> Iterator[dict[str, Any]]:
    keys = _tested_keys(manifest)
    kinds = ("sources", "nodes", "unit_tests", "functions", "exposures", "saved_queries")
    for id, node in (item for kind in kinds for item in getattr(manifest, kind).items()):
        if node.resource_type in ("operation", "analysis"):
            continue
        settings = node.config.to_dict()
        is_source = node.resource_type == "source"
        code = [str(getattr(node, field, "")) for field in DEFINING]
        if settings.get("persist_docs") or settings.get("contract", {}).get("enforced"):
            code += [
                str(getattr(node, part, "")) for part in ("description", "columns", "constraints")
            ]
        is_snapshot = settings.get("materialized") == "snapshot"
        key = "dbt_scd_id" if is_snapshot else settings.get("unique_key")
        is_stored = is_source or (getattr(node, "is_relational", False) and not node.is_ephemeral)
        yield {
            "id": id,
            "name": node.name,
            "kind": str(node.resource_type),
            "file": node.original_file_path,
            "is_selected": id in selected and not is_source,
            "parents": [] if is_source else list(node.depends_on_nodes),
            "relation": [node.schema, node.identifier] if is_stored else None,
            "materialized": settings.get("materialized") or "",
            "code": _digest([code, settings]),
            "unique_key": [key] if isinstance(key, str) else key or [],
            "tested_key": keys.get(id) or getattr(node, "primary_key", []),
            "may_refresh": settings.get("full_refresh") is not False,
            "may_keep_history": (settings.get("meta") or {}).get("keeps_history") is not False,
            "has_grants": bool(settings.get("grants")),
        }


def _needs(node: Any, config: Any) -> Iterator[list[str]]:
    """Those that do not show in what a node does."""
    if node.resource_type == "seed":
        path = os.path.relpath(Path(node.root_path, node.original_file_path), config.project_root)
        yield ["file", glob.escape(path)]
    if getattr(node, "language", "sql") != "sql":
        yield ["unknown", "it is Python"]
    if getattr(node.config, "incremental_strategy", None) == "microbatch":
        yield ["unknown", "its batches follow the clock"]
    if node.resource_type == "source":
        if "plugin" in {**node.source_meta, **node.meta, **node.config.to_dict().get("meta", {})}:
            yield ["unknown", "a plugin loads it"]
    elif getattr(node, "is_relational", False) and node.database != config.credentials.database:
        yield ["unknown", f"it is in the database {node.database}"]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _tested_keys(manifest: Any) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for _, test in sorted(manifest.nodes.items()):
        metadata = getattr(test, "test_metadata", None)
        if metadata and metadata.name in KEY_TESTS and test.attached_node:
            given = metadata.kwargs
            listed = given.get("columns") or given.get("combination_of_columns")
            keys.setdefault(test.attached_node, listed or [str(given.get("column_name"))])
    return keys
