"""Which table is made from which, and where each stands in the drawing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import NamedTuple

from project.manifest import Manifest
from project.outcome import Outcome

NOT_TABLES = ("test", "unit_test", "operation")
# Past this, the tables of a source that nothing reads are drawn as one box.
MOST_UNREAD = 5


@dataclass(eq=False)
class ShownTable:
    """A box in the lineage: a table, or the source of some."""

    dataset: str
    name: str
    kind: str = "table"
    status: str = ""
    failed_tests: list[str] = field(default_factory=list)
    rows: int | None = None
    columns: dict[str, str] = field(default_factory=dict)
    parents: list["ShownTable"] = field(default_factory=list, repr=False)
    children: list["ShownTable"] = field(default_factory=list, repr=False)
    x: int = 0
    y: int = 0

    def made_from(self, parent: "ShownTable") -> None:
        if parent is not self and parent not in self.parents:
            self.parents.append(parent)
            parent.children.append(self)
            self.x = max(self.x, parent.x + 1)


class Rejects(NamedTuple):
    """The rows that one table turned away for one reason."""

    table: str
    error: str
    total: int


class Tables(dict[tuple[str, str], ShownTable]):
    """By dataset and name, in any letter case: SQL and dlt both fold it."""

    def at(self, dataset: str, name: str) -> ShownTable:
        return self.setdefault((dataset.lower(), name.lower()), ShownTable(dataset, name))


def trace(manifest: Manifest, tables: Tables, steps: Sequence[Outcome]) -> list[ShownTable]:
    """Link `tables` by what the steps (newest first) did, and return the boxes to draw."""
    sources = {name: ShownTable("source", name, "source") for name in manifest.sources}
    writers = Counter(pipeline.dataset_name for pipeline in manifest.pipelines.values())
    writers.update(name for each in manifest.transformations for name in manifest.writes(each))
    for kind, name in TopologicalSorter(manifest.graph()).static_order():
        own = [step for step in steps if (step.kind, step.name) == (kind, name)]
        if kind == "pipeline":
            pipeline = manifest.pipelines[name]
            for table in dict.fromkeys(table for step in own for table in step.tables):
                tables.at(pipeline.dataset_name, table).made_from(sources[pipeline.source])
            alone = writers[pipeline.dataset_name] == 1
            _link_rest(tables, pipeline.dataset_name, sources[pipeline.source] if alone else None)
        elif built := next((step for step in own if step.nodes), None):
            _link_models(manifest, tables, built)
    linked = [t for t in tables.values() if t.parents or t.children or t.kind != "table"]
    return _lay_out(_fold_unread([*sources.values()], linked))


def _link_rest(tables: Tables, dataset: str, only_source: ShownTable | None) -> None:
    """Tables that no recent run names: nested ones, and those that have had no new rows."""
    for key in sorted(key for key in tables if key[0] == dataset.lower()):
        prefixes = (key[1].rsplit("__", depth)[0] for depth in range(1, key[1].count("__") + 1))
        parent = next(filter(None, (tables.get((key[0], name)) for name in prefixes)), only_source)
        if parent and not tables[key].parents:
            tables[key].made_from(parent)


def _link_models(manifest: Manifest, tables: Tables, step: Outcome) -> None:
    cache = manifest.caches.get(manifest.transformations[step.name].cache or "")
    outputs = cache.outputs if cache else []
    flushed = {here: (o.dataset, there) for o in outputs for here, there in o.tables.items()}
    home = f"cache of {step.name}" if flushed else [*manifest.writes(step.name), step.name][0]

    def find(name: str) -> ShownTable:
        dataset, _, table = name.rpartition(".")
        return tables.at(*flushed.get(name, (dataset or home, table)))

    for node in step.nodes:
        if node.kind not in NOT_TABLES:
            table = find(node.name)
            table.kind, table.status = node.kind, node.status
            for parent in node.depends_on:
                table.made_from(find(parent))
    for name in step.held_back:
        if find(name).status == "success":
            find(name).status = "held-back"
    for node in step.nodes:
        if node.kind.endswith("test") and node.status in ("fail", "error"):
            for table in map(find, node.depends_on):
                table.status = "fail"
                table.failed_tests.append(node.name)


def _fold_unread(sources: list[ShownTable], tables: list[ShownTable]) -> list[ShownTable]:
    def is_read(table: ShownTable) -> bool:
        # Going only rightwards ends the search where a model reads its own output.
        below = (child for child in table.children if child.x > table.x)
        return table.kind != "table" or any(map(is_read, below))

    tables = sorted(tables, key=lambda table: not is_read(table))
    for source in sources:
        unread = [t for t in tables if not is_read(t) and source in _ancestors(t)]
        if folded := set(unread[MOST_UNREAD:] if len(unread) > MOST_UNREAD + 1 else []):
            more = ShownTable(unread[-1].dataset, f"{len(folded)} more tables", "more", x=1)
            more.parents = [source]
            tables = [table for table in tables if table not in folded] + [more]
    return sources + tables


def _ancestors(table: ShownTable) -> list[ShownTable]:
    line = [table]
    while line[-1].parents and line[-1].parents[0] not in line:
        line.append(line[-1].parents[0])
    return line


def _lay_out(boxes: list[ShownTable]) -> list[ShownTable]:
    """Put each box level with its highest parent, and then each root with its highest child."""
    roots = [box for box in boxes if not box.parents]
    _stack(dict.fromkeys(roots, 0))
    for x in sorted({box.x for box in boxes} - {0}):
        _stack({box: min(parent.y for parent in box.parents) for box in boxes if box.x == x})
    _stack({box: min((b.y for b in boxes if box in b.parents), default=0) for box in roots})
    return boxes


def _stack(wanted: dict[ShownTable, int]) -> None:
    """Give each box of a column the row that it wants, or else the next free one."""
    free = 0
    for box in sorted(wanted, key=wanted.__getitem__):
        box.y = max(free, wanted[box])
        free = box.y + 1
