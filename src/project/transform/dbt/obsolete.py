"""The tables and views that a transformation made for models that it no longer has.

dbt leaves them for good. `dropping.py` names them, and drops them when asked.
"""

from collections.abc import Mapping

from project.backends.draft import Draft, Relation
from project.backends.readers.base import Readers
from project.backends.readers.schemas import stored_schemas
from project.outcome import Memory, Need
from project.transform.dbt import stamps as stamping
from project.transform.dbt.build import PROJECT, Build

KINDS = ("model", "seed", "snapshot")


def find(build: Build, draft: Draft, readers: Readers) -> None:
    """Add to the project's needs those that are still there, unless a pipeline now loads them."""
    used = {node.relation.key for node in build.graph.values() if node.relation}
    gone = [("present", *each) for each in made_before(build.last) if each.key not in used]
    stamps = stamping.in_destination(draft, readers, gone, {})
    for need in (need for need in gone if stamps[stamping.key(need)] != stamping.ABSENT):
        _, schema, name = need
        if not any(name in tables for tables in stored_schemas(readers(schema).records()).values()):
            build.needs[PROJECT].append(need)
            build.stamps[stamping.key(need)] = stamps[stamping.key(need)]


def listed(needs: Mapping[str, list[Need]]) -> list[Relation]:
    return [Relation(*names) for kind, *names in needs.get(PROJECT, ()) if kind == "present"]


def made(build: Build) -> list[tuple[str, str]]:
    """What the transformation has made and is still there, each after what it reads."""
    before = {relation.key for relation in made_before(build.last)}
    nodes = [node for node in build.graph.values() if node.kind in KINDS]
    own = [
        n.relation for n in nodes if n.relation and (n.id in build.ids or n.relation.key in before)
    ]
    return [*own, *listed(build.needs)]


def made_before(last: Memory) -> list[Relation]:
    if last.made is not None:
        return [Relation(*each) for each in last.made]
    # An earlier release kept the project's own tables among its sources'.
    names = {id.rpartition(".")[2] for id in last.nodes if id.partition(".")[0] in KINDS}
    tables = [Relation(*table) for table in last.tables if table[1] in names]
    return [*tables, *(Relation(*view) for view in last.views)]
