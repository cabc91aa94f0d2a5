"""The column lineage as a list that the page's script walks. It grows only with the links."""

from project.masking import mask
from project.run.lineage.graph import End, Lineage
from project.transform.column_lineage import Place

# A name, its kind, and the positions of what it is made from and of what it feeds.
Stop = tuple[str, str, list[int], list[int]]


def stops(graph: Lineage) -> tuple[list[Stop], dict[Place | End, int]]:
    """The stops, and the position of each."""
    places = [t._replace(column=c) for t, columns in graph.columns.items() for c in ["", *columns]]
    waiting: list[Place | End] = [*places]
    positions: dict[Place | End, int] = {place: at for at, place in enumerate(waiting)}

    def position(stop: Place | End) -> int:
        if stop not in positions:
            positions[stop] = len(waiting)
            waiting.append(stop)
        return positions[stop]

    found: list[Stop] = []
    for stop in waiting:  # It grows on the way.
        if isinstance(stop, End):
            found.append((mask(stop.name), stop.kind, [], []))
        else:
            up, down = ([*map(position, graph.next_to(stop, way))] for way in (False, True))
            found.append((mask(str(stop)), "column" if stop.column else "table", up, down))
    return found, positions
