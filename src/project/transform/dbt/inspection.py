"""dbt's objects as plain data. This runs in dbt's process, so it imports nothing of ours."""

import hashlib
import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

# A statement that changes a table, and that table.
WRITE = re.compile(
    r"\b(?:(?:insert|merge)\s+(?:or\s+\w+\s+)?into|delete\s+from|update|truncate(?:\s+table)?"
    r"|table(?:\s+if(?:\s+not)?\s+exists)?|index\s[^;(]*?\bon)\s+((?:\{\{.*?\}\}|[\w.\"])+)",
    re.IGNORECASE,
)
AFTER_DOT = re.compile(r"""[\w}"`]\.["`]?(\w+)""")
THIS = re.compile(r"\{[{%][^}]*\bthis\b")
CONFIG = re.compile(r"\{\{-?\s*config\s*\(.*?\)\s*-?\}\}(?!\s*['\"])", re.DOTALL)
KEY_TESTS = ("unique", "dlt_unique_key", "unique_combination_of_columns")
# What decides a node's result, besides its settings. Not every kind has each.
DEFINING = ("raw_code", "relation_name", "test_metadata", "checksum", "meta", "source_meta")
NEW_LOADS = "dlt_new_loads"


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


def graph(manifest: Any, selected: set[str]) -> Iterator[dict[str, Any]]:
    """The fields of each `graph.Node`."""
    macros = Macros(manifest)
    hooks = [node for node in manifest.nodes.values() if node.resource_type == "operation"]
    run_hooks = macros.reached([hook.raw_code for hook in hooks])
    keys = _tested_keys(manifest)
    sources = {(source.schema, source.identifier) for source in manifest.sources.values()}
    kinds = ("sources", "nodes", "unit_tests", "functions", "exposures", "saved_queries")
    for id, node in (item for kind in kinds for item in getattr(manifest, kind).items()):
        if node.resource_type in ("operation", "analysis"):
            continue
        config = node.config.to_dict()
        is_source = node.resource_type == "source"
        own = [str(getattr(node, field, "")) for field in DEFINING]
        own_hooks = [
            hook["sql"] for when in ("pre", "post") for hook in config.get(f"{when}-hook", [])
        ]
        texts = macros.reached([own[0], own[2], *own_hooks], getattr(node, "depends_on", None))
        if config.get("persist_docs") or config.get("contract", {}).get("enforced"):
            own += [
                str(getattr(node, part, "")) for part in ("description", "columns", "constraints")
            ]
        code = [*own, json.dumps(config, sort_keys=True, default=str), *texts]
        code += [] if is_source else [*macros.implicit, *run_hooks]
        reading = " ".join(text for text in texts if f"macro {NEW_LOADS}" not in text)
        key = config.get("unique_key") if config.get("materialized") != "snapshot" else "dbt_scd_id"
        is_stored = is_source or (getattr(node, "is_relational", False) and not node.is_ephemeral)
        constraints = getattr(node, "all_constraints", [])
        first = [CONFIG.sub("", own[0]), *(hook["sql"] for hook in config.get("pre-hook", []))]
        is_read_first = config.get("materialized") == "table" and (
            (node.schema, node.identifier) in sources
            or any(map(THIS.search, macros.reached(first)))
        )
        yield {
            "id": id,
            "name": node.name,
            "kind": str(node.resource_type),
            "file": node.original_file_path,
            "is_selected": id in selected and not is_source,
            "parents": [] if is_source else list(node.depends_on_nodes),
            "relation": [node.schema, node.identifier] if is_stored else None,
            "materialized": config.get("materialized") or "",
            "code": hashlib.sha256(repr(code).encode()).hexdigest(),
            "words": sorted(_words(reading)),
            "qualified": sorted(set(AFTER_DOT.findall(reading.lower()))),
            "hook_words": sorted({w for text in [*texts, *run_hooks] for w in _written(text)}),
            "has_foreign_key": any(each.type == "foreign_key" for each in constraints),
            "unique_key": [key] if isinstance(key, str) else key or [],
            "tested_key": keys.get(id) or getattr(node, "primary_key", []),
            "follows_loads": any(NEW_LOADS in _words(text) for text in texts),
            "may_refresh": config.get("full_refresh") is not False,
            "has_grants": bool(config.get("grants")),
            "is_read_first": is_read_first,
        }


class Macros:
    """Those of the project and its packages. dbt sees only the calls that parsing happens on."""

    def __init__(self, manifest: Any) -> None:
        from dbt.adapters.factory import get_adapter_package_names

        self.all = manifest.macros
        self.built_in = set(get_adapter_package_names(manifest.metadata.adapter_type))
        self.by_name: dict[str, list[str]] = {}
        known = {"ref", "source"}
        for _, macro in sorted(self.all.items()):
            name = macro.name.rpartition("__")[2].lower()  # As `adapter.dispatch` calls it.
            if macro.package_name in self.built_in:
                known.add(name)
            else:
                self.by_name.setdefault(name, []).append(macro.macro_sql)
        # dbt itself calls these, for any node.
        called = [n for n in self.by_name if n in known or n.startswith("materialization_")]
        self.implicit = self.reached([text for name in called for text in self.by_name[name]])

    def reached(self, texts: list[str], depends_on: Any = None) -> list[str]:
        """The texts, and those of the macros that they name, at any depth."""
        found = list(texts)
        for key in sorted(getattr(depends_on, "macros", [])):
            if (macro := self.all.get(key)) and macro.package_name not in self.built_in:
                found.append(macro.macro_sql)
        for text in found:
            for name in sorted(self.by_name.keys() & _words(text)):
                found += [sql for sql in self.by_name[name] if sql not in found]
        return found


def _tested_keys(manifest: Any) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for _, test in sorted(manifest.nodes.items()):
        metadata = getattr(test, "test_metadata", None)
        if metadata and metadata.name in KEY_TESTS and test.attached_node:
            given = metadata.kwargs
            listed = given.get("columns") or given.get("combination_of_columns")
            keys.setdefault(test.attached_node, listed or [str(given.get("column_name"))])
    return keys


def _written(text: str) -> Iterator[str]:
    """Words that may name a table which the text changes. Behind a variable, any word may."""
    for target in WRITE.findall(text):
        if not re.fullmatch(r"\{\{\W*this\W*\}\}", target):
            is_variable = re.search(r"\{\{[^'\"{]*\}\}$", target)
            yield from _words(text if is_variable else target)


@cache
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.lower()))
