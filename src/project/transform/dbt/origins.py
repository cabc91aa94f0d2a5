"""Which source's columns an incremental model filters on and holds, told before it is built."""

import logging
from collections.abc import Iterable, Sequence
from itertools import chain

from project.backends.readers.base import Readers
from project.transform.column_lineage import Inputs, Place, Query, follow
from project.transform.dbt.graph import Graph, Node, ancestors
from project.transform.dbt.project import DbtProject
from project.transform.dbt.tracing import Trace

# What dbt calls an ephemeral model in its readers' SQL, before its name.
INLINED = "__dbt__cte__"


def calls_new_loads(needs: Iterable[Sequence[str]]) -> bool:
    return any(need[0] == "macro" and need[1].endswith(".dlt_new_loads") for need in needs)


def place_of(node: Node) -> Place:
    return Place.of(*(node.relation or (INLINED, node.name)))


class Origins:
    def __init__(self, graph: Graph, dialect: str, project: DbtProject, readers: Readers) -> None:
        self.graph, self.dialect, self.project, self.readers = graph, dialect, project, readers
        self.traces: dict[str, Trace] = {}
        self.columns: dict[Place, list[str]] = {}
        # None for a model whose SQL cannot be followed.
        self.queries: dict[Place, Query | None] = {}

    def following_loads(self, models: Sequence[Node]) -> list[Node]:
        """Those that call `dlt_new_loads`."""
        self._render(models)
        return [node for node in models if calls_new_loads(self._needs(node))]

    def query(self, model: Node) -> Query | None:
        """The model's query, with every column followed back to the sources."""
        nodes = [*ancestors(self.graph, model.id), model]
        self._render([node for node in nodes if node.kind in ("model", "snapshot")])
        for table in (table for node in nodes for table in [node.relation, *node.reads] if table):
            if Place.of(*table) not in self.columns:
                reader = self.readers(table.schema)
                found = reader.find(table.name)
                names = reader.columns(found).names if found else []
                self.columns[Place.of(*table)] = [name.lower() for name in names]
        for node in nodes:
            if node.id in self.traces and place_of(node) not in self.queries:
                self.queries[place_of(node)] = self._follow(node)
        return self.queries[place_of(model)]

    def _needs(self, node: Node) -> Iterable[Sequence[str]]:
        """Jinja that has to ask the database gets only so far, so its last build tells too."""
        trace = self.traces[node.id]
        return chain(trace.needs, () if trace.statements else node.needs)

    def _follow(self, node: Node) -> Query | None:
        try:
            sql = self._sql(node).replace(INLINED, f"{INLINED}.")
            query = follow(sql, self.dialect, Place.of, self.columns.get)
        except Exception:  # sqlglot's errors on SQL that it does not know are of every kind.
            logging.getLogger("project").debug("%s cannot be followed", node.name, exc_info=True)
            return None
        here = place_of(node)
        if "*" not in query.outputs:
            self.columns[here] = list(query.outputs)
        outputs = {name: self._back(inputs, here) for name, inputs in query.outputs.items()}
        return Query(outputs, query.conditions, self._back(query.load_ids, here))

    def _back(self, inputs: Inputs, model: Place) -> Inputs:
        found = Inputs(is_partial=inputs.is_partial, is_copy=inputs.is_copy)
        for column in (each for each in inputs.columns if each.rows != model):
            earlier = Inputs({column})
            if column.rows in self.queries:
                query = self.queries[column.rows]
                earlier = (query and query.outputs.get(column.column)) or Inputs(is_partial=True)
            found.columns |= earlier.columns
            found.is_partial |= earlier.is_partial
            found.is_copy &= earlier.is_copy
        return found

    def _sql(self, node: Node) -> str:
        """Where Jinja has to ask the database, what it gave in the last build."""
        if statements := self.traces[node.id].statements:
            return statements[0]
        compiled = self.project.work_dir / "target/compiled" / node.id.split(".")[1] / node.file
        return compiled.read_text("utf-8").replace(INLINED, "inlined_")  # They are in it already.

    def _render(self, nodes: Sequence[Node]) -> None:
        if ids := [node.id for node in nodes if node.id not in self.traces]:
            traces = self.project.run_quietly(["render"], render=ids)["traces"]
            self.traces |= {id: Trace(**traces.get(id, {})) for id in ids}
