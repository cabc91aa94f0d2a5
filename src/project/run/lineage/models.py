"""Adds a transformation's models to the lineage, from the SQL that dbt compiled."""

import json
import logging
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from project.environment.context import Context
from project.run.lineage.graph import End, Lineage, Place
from project.run.lineage.sql import Locate, Query, follow
from project.transform.cache.store import INPUTS
from project.transform.transformation import Transformation

KINDS = ("model", "snapshot", "seed")
log = logging.getLogger("project")

# One of the nodes or sources in dbt's manifest.json.
DbtNode = dict[str, Any]


def add_models(graph: Lineage, context: Context, name: str) -> None:
    step = Transformation(context, name)
    manifest = _as_built(step.work_dir / "target") or _compile(step)
    nodes: dict[str, DbtNode] = manifest["nodes"] | manifest["sources"]
    locate, dialect = _locator(graph, step), manifest["metadata"]["adapter_type"]

    def place(node: DbtNode) -> Place:
        return locate(node["schema"].lower(), (node.get("alias") or node["identifier"]).lower())

    def parents(node: DbtNode) -> set[Place]:
        read = [nodes[key] for key in manifest["parent_map"][node["unique_id"]] if key in nodes]
        return {p for each in read for p in (parents(each) if _is_inlined(each) else [place(each)])}

    for key in TopologicalSorter(manifest["parent_map"]).static_order():
        node = nodes.get(key)
        if not node or node["resource_type"] not in KINDS or _is_inlined(node):
            continue
        table = place(node)
        graph.columns.setdefault(table, [])
        for parent in parents(node):
            graph.link(parent, table)
        if node["resource_type"] == "seed":
            for column in ["", *graph.columns[table]]:
                seed = End("source", f"the seed {node['original_file_path']}")
                graph.ends[table._replace(column=column)].add(seed)
            continue
        try:
            query = follow(node["compiled_code"], dialect, locate, graph.columns)
        except Exception:  # sqlglot's errors on SQL that it does not know are of every kind.
            log.debug("%s cannot be followed", table, exc_info=True)
            query = None
        link_model(graph, table, query)


def link_model(graph: Lineage, table: Place, query: Query | None) -> None:
    outputs, stored = query.outputs if query else {}, graph.columns[table]
    read = sorted(parent for parent in graph.parents[table] if not parent.column)
    graph.columns[table] = [name for name in dict.fromkeys([*stored, *outputs]) if name != "*"]
    if not query or any(inputs.is_partial for inputs in outputs.values()):
        graph.unclear.add(table)
    for column in query.conditions.columns if query else ():
        graph.link(column, table)
    for name in graph.columns[table]:
        here, inputs = table._replace(column=name), outputs.get(name)
        for parent in [*inputs.columns, *(read if inputs.counts_rows else ())] if inputs else ():
            graph.link(parent, here)
        if not inputs or inputs.is_partial:
            graph.ends[here].add(End("unknown", f"the SQL of {table} does not tell"))
        elif not graph.parents[here]:
            graph.ends[here].add(End("note", "made from no column"))


def _is_inlined(node: DbtNode) -> bool:
    return node["config"].get("materialized") == "ephemeral"


def _as_built(target: Path) -> dict[str, Any] | None:
    """dbt's manifest, with each model's SQL. None if the builds so far have not left it all."""
    try:
        manifest: dict[str, Any] = json.loads((target / "manifest.json").read_bytes())
        for node in manifest["nodes"].values():
            if node["resource_type"] == "snapshot":  # dbt writes no file for these.
                node.setdefault("compiled_code", "")
            elif node["resource_type"] == "model" and not _is_inlined(node):
                file = target / "compiled" / node["package_name"] / node["original_file_path"]
                node["compiled_code"] = file.read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None
    return manifest


def _compile(step: Transformation) -> dict[str, Any]:
    with step.dbt() as project:
        project = replace(project, work_dir=step.work_dir / "compiled")
        # Only `parse` may write its JSON: the others would record the vars, secret ones too.
        project.run_quietly(["compile", "--no-write-json", "--select", "resource_type:model"])
        project.run_quietly(["parse", "--write-json"])
        manifest = _as_built(project.work_dir / "target")
    assert manifest
    return manifest


def _locator(graph: Lineage, step: Transformation) -> Locate:
    manifest = step.context.manifest
    if not step.cache:
        home = step.backend(step.output)
        datasets = {home.schema_name(name).lower(): name for name in manifest.datasets}
        return lambda schema, table: Place.of(datasets.get(schema, schema), table)
    copies: dict[tuple[str, str], Place] = {}
    for source in step.cache.entry.inputs:
        every = {p.table: p.table for p in graph.columns if p.dataset == source.dataset.lower()}
        for there, here in (source.tables or every).items():
            for schema in (INPUTS, source.dataset.lower()):
                copies[schema, here.lower()] = Place.of(source.dataset, there)
    outputs = step.cache.entry.outputs
    flushed = {h.lower(): Place.of(o.dataset, t) for o in outputs for h, t in o.tables.items()}
    rest = next((output.dataset for output in outputs if not output.tables), step.cache.name)
    return lambda schema, table: (
        copies.get((schema, table)) or flushed.get(table) or Place.of(rest, table)
    )
