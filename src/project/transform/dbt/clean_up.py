"""Holds back what a clean-up hook drops, for the draft to do. This runs in dbt's process.

Such a hook drops what `graph` does not list. It finds a draft's tables beside the published ones,
and would drop published ones at once, whatever becomes of the build.
"""

import re
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from project.transform.dbt.inspection import Macros

# How the names of drafts' schemas and databases begin.
OURS = ("_project_draft", "_project_published")
PART = r'"(?:[^"]|"")+"|[\w$]+'
NAME = rf"(?:{PART})(?:\.(?:{PART}))*"
STATEMENT = re.compile(
    r"(?P<script>\bdo\s+(?P<tag>\$\w*\$).*?(?P=tag)(?:\s+language\s+\w+)?)"
    r"""|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(?P<quote>\$\w*\$).*?(?P=quote)"""
    r"|\bdrop\s+(?P<kind>table|view|materialized\s+view|schema)\s+(?:if\s+exists\s+)?"
    rf"(?P<names>{NAME}(?:\s*,\s*{NAME})*)(?P<how>\s+(?:cascade|restrict))?"
    r"|\b(?:create\s+(?:\w+\s+){0,3}?(?:table|view|schema)(?:\s+if\s+not\s+exists)?"
    rf"|alter\s+\w+\s+(?:if\s+exists\s+)?(?P<renamed>{NAME})\s+rename\s+to)\s+(?P<made>{NAME})",
    re.IGNORECASE | re.DOTALL,
)

Key = tuple[str, ...]


class CleanUp:
    def __init__(self, manifest: Any, schemas: dict[str, str], held: dict[Key, str]) -> None:
        """Before the nodes move to `schemas`. `held` takes the statements, by what they drop."""
        nodes = manifest.nodes
        self.hooks = {id for id, n in nodes.items() if n.resource_type == "operation"}
        if self.hooks:
            macros = Macros(manifest)
            self.hooks = {id for id in self.hooks if _cleans(macros.reached([nodes[id].raw_code]))}
        stored = [n for n in nodes.values() if n.is_relational and not n.is_ephemeral]
        self.databases = {str(node.database).lower() for node in stored}
        self.kept: set[Key] = {(n.schema.lower(), n.identifier.lower()) for n in stored}
        self.real = {hidden: nodes[id].schema for id, hidden in schemas.items() if id in nodes}
        self.manifest, self.held, self.is_cleaning = manifest, held, False
        self.made: set[Key] = set()

    def install(self, stack: ExitStack) -> None:
        from dbt.adapters.sql import SQLConnectionManager
        from dbt.task.run import RunTask

        if not self.hooks:
            return
        self.manifest.build_flat_graph()
        graph = self.manifest.flat_graph
        render, send = RunTask.get_hook_sql, SQLConnectionManager.add_query

        def get_hook_sql(task: Any, adapter: Any, hook: Any, at: int, of: int, extra: Any) -> str:
            if hook.unique_id not in self.hooks:
                return render(task, adapter, hook, at, of, extra)
            if "schemas" in extra:
                pairs = sorted({(d, self.real.get(s, s)) for d, s in extra["database_schemas"]})
                extra = extra | {"database_schemas": pairs, "schemas": [*{s for _, s in pairs}]}
            with (
                patch.object(task.manifest, "flat_graph", graph),
                patch.object(self, "is_cleaning", True),
            ):
                return self._sift(render(task, adapter, hook, at, of, extra))

        def add_query(manager: Any, sql: str, *arguments: Any, **options: Any) -> Any:
            return send(manager, self._sift(sql), *arguments, **options)

        stack.enter_context(patch.object(RunTask, "get_hook_sql", get_hook_sql))
        stack.enter_context(patch.object(SQLConnectionManager, "add_query", add_query))

    def _sift(self, sql: str) -> str:
        first: list[str] = []

        def sifted(found: re.Match[str]) -> str:
            if found["made"]:
                beside = _key(found["renamed"] or "")[:-1]
                first.extend(self._make_way((*beside, *_key(found["made"]))[-2:]))
            elif self.is_cleaning and found["kind"]:
                kind, how = found["kind"].lower(), found["how"] or ""
                now = [n for n in re.findall(NAME, found["names"]) if not self._hold(kind, n, how)]
                return f"drop {kind} if exists {', '.join(now)}{how}" if now else "select 1"
            elif self.is_cleaning and re.search(r"(?i)\bdrop\s", found["script"] or ""):
                self.held[found[0],] = found[0]  # What it drops is known only when it runs.
                return "select 1"
            return found[0]

        sql = STATEMENT.sub(sifted, sql)
        return "; ".join([*first, sql])

    def _hold(self, kind: str, name: str, how: str) -> bool:
        """False for what the hook made itself, and for what is in another database."""
        key, size = _key(name), 1 if kind == "schema" else 2
        database, key = key[:-size], key[-size:]
        is_elsewhere = any(d not in self.databases and not d.startswith(OURS) for d in database)
        if is_elsewhere or key in self.made:
            return False
        if key not in self.kept and not key[0].startswith(OURS):
            name = ".".join(re.findall(PART, name)[-size:])
            self.held.setdefault(key, f"drop {kind} if exists {name}{how}")
        return True

    def _make_way(self, key: Key) -> list[str]:
        """What is dropped to be made again cannot wait. In a draft's schema, it replaces it."""
        *schema, table = key
        if schema and schema[0] in self.real:
            self.held.pop((self.real[schema[0]].lower(), table), None)
            return []
        if self.is_cleaning:
            self.made.add(key)
        return [self.held.pop(key)] if key in self.held else []


def _key(name: str) -> Key:
    return tuple(part.strip('"').lower() for part in re.findall(PART, name))


def _cleans(texts: list[str]) -> bool:
    text = " ".join(texts).lower()
    return "drop" in text and bool(re.search(r"\bgraph\b", text))
