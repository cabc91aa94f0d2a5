"""Which families of resources a load may leave half read, for the next one to go on with."""

from collections.abc import Callable

from project.load.decide import Decisions
from project.load.decide.edits import Remedy
from project.load.request import Request
from project.rows.spec.table import SourceSpec, TableSpec


def families(source: SourceSpec, request: Request, decisions: Decisions) -> list[list[str]]:
    """Each begins with its parent. A load that mends or clears a table has none: it is whole."""
    rewinds = decisions.rewinds
    mends = any(each.remedy is not Remedy.NONE for each in decisions.tables.values())
    mends |= bool(decisions.stops or decisions.losses or decisions.orders.cleared)
    mends |= bool(rewinds.overlapping or rewinds.unfiltered)
    if mends or request.refresh or not (request.checkpoint and request.extent.moves_cursors):
        return []
    by_parent: dict[str, list[str]] = {}
    for name in source.extracted:
        by_parent.setdefault([name, *source.feeds.above(name)][-1], []).append(name)
    held = {parent for name in source.left_out for parent in source.feeds.above(name)}
    rewound = (rewinds.forgetting | rewinds.without_cursors) & decisions.start.resources()
    return [
        names
        for parent, names in by_parent.items()
        if parent == names[0] and parent not in held | rewound
        if not source.resources[parent].origin.files  # Its rows replace each other as a whole.
    ]


def takes_a_part(
    spec: TableSpec,
    is_dependent: bool,
    tells_parents_apart: Callable[[TableSpec], bool],
    takes_rows_back: Callable[[str], bool],
) -> bool:
    """Whether a table stays right if its rows come in several loads, and some of them twice."""
    if not spec.appends:
        return not spec.writing.loses
    # Two parents may have equal rows, and a dependent resource's cursor is not moved meanwhile.
    if is_dependent and (
        spec.cursor or not (spec.writing.primary_key or tells_parents_apart(spec))
    ):
        return False
    return takes_rows_back(spec.table)
