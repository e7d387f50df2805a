"""Lays out a directed acyclic graph in rows, from the top down.

A network is mostly one long path. That path is drawn straight, and the rest of the graph is cut
into chains, each of which is drawn straight too, as near to it as there is room. Apart from
sorting, the time is linear in the vertices and in the rows that the edges cross.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

Edge: TypeAlias = tuple[int, int]
Point: TypeAlias = tuple[float, float]

COLUMN_GAP = 24
LEAST_ROW_GAP = 14
MOST_ROW_GAP = 64
# How much a gap between rows grows with the sideways reach of the edges in it.
GAP_PER_REACH = 0.12
# Edges meet a box no nearer to its corners than this.
CORNER = 14


@dataclass(eq=False)
class Vertex:
    """A box centred at `x` and `y`. A vertex of size 0 is a waypoint on a long edge."""

    row: int
    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    above: list["Vertex"] = field(default_factory=list, repr=False)
    below: list["Vertex"] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Link:
    """A piece of an edge. It runs down from `start`, across the gap between two rows, and down."""

    start: Point
    end: Point
    gap: tuple[float, float]
    target: Vertex


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    links: list[Link]


def ranks(count: int, edges: Sequence[Edge]) -> list[int]:
    """Puts each vertex just above the first that reads it. Edges must go to higher numbers."""
    result = [0] * count
    readers: list[list[int]] = [[] for _ in range(count)]
    for source, target in sorted(edges):
        result[target] = max(result[target], result[source] + 1)
        readers[source].append(target)
    for source in reversed(range(count)):
        if readers[source]:
            result[source] = min(result[target] for target in readers[source]) - 1
    return result


def arrange(vertices: Sequence[Vertex], edges: Sequence[tuple[Vertex, Vertex]]) -> Layout:
    """Sets each vertex's `x` and `y`. Edges must go to later rows."""
    if not vertices:
        return Layout(0, 0, [])
    every = sorted([*vertices, *_connect(edges)], key=lambda vertex: vertex.row)
    rows: list[list[Vertex]] = [[] for _ in range(every[-1].row + 1)]
    for vertex in every:
        rows[vertex.row].append(vertex)
    width = _set_columns(_chains(every), len(rows))
    spans = _set_rows(rows)
    links = [
        Link(
            (_port(source, target), source.y + source.height / 2),
            (_port(target, source), target.y - target.height / 2),
            (spans[source.row][1], spans[target.row][0]),
            target,
        )
        for source in every
        for target in source.below
    ]
    return Layout(width, spans[-1][1], links)


def _connect(edges: Sequence[tuple[Vertex, Vertex]]) -> list[Vertex]:
    """Gives a long edge a waypoint in each row that it crosses. Edges of one source share them."""

    def join(source: Vertex, target: Vertex) -> None:
        source.below.append(target)
        target.above.append(source)

    trunks: dict[Vertex, list[Vertex]] = {}
    for source, target in dict.fromkeys(edges):
        trunk = trunks.setdefault(source, [source])
        while trunk[-1].row < target.row - 1:
            trunk.append(Vertex(trunk[-1].row + 1))
            join(trunk[-2], trunk[-1])
        join(trunk[target.row - 1 - source.row], target)
    return [point for trunk in trunks.values() for point in trunk[1:]]


def _chains(vertices: Sequence[Vertex]) -> list[list[Vertex]]:
    """Cuts the graph into paths. The first has the most boxes. `vertices` are in order of rows."""
    boxes: dict[Vertex, int] = {}
    for vertex in reversed(vertices):
        boxes[vertex] = (vertex.width > 0) + max((boxes[x] for x in vertex.below), default=0)
    chains = []
    taken: set[Vertex] = set()
    for first in sorted(vertices, key=lambda vertex: -boxes[vertex]):
        if first in taken:
            continue
        chain = [first]
        while free := [vertex for vertex in chain[-1].below if vertex not in taken]:
            chain.append(max(free, key=lambda vertex: boxes[vertex]))
        taken.update(chain)
        chains.append(chain)
    return chains


def _set_columns(chains: Sequence[list[Vertex]], row_count: int) -> float:
    """Returns the width. Short chains go first, so that long ones pass around them."""
    # How far each row is filled, to the right (1) and to the left (-1) of the main path.
    filled = {side: [0.0] * row_count for side in (1, -1)}
    for vertex in chains[0]:
        filled[1][vertex.row] = filled[-1][vertex.row] = vertex.width / 2
    for chain in sorted(chains[1:], key=len):
        distances = {
            side: COLUMN_GAP + max(rows[vertex.row] + vertex.width / 2 for vertex in chain)
            for side, rows in filled.items()
        }
        pull = sum(other.x for vertex in chain for other in (*vertex.above, *vertex.below))
        side = min(distances, key=lambda side: (side * pull < 0, distances[side]))
        for vertex in chain:
            vertex.x = side * distances[side]
            filled[side][vertex.row] = distances[side] + vertex.width / 2
    left = max(filled[-1])
    for chain in chains:
        for vertex in chain:
            vertex.x += left
    return left + max(filled[1])


def _set_rows(rows: Sequence[Sequence[Vertex]]) -> list[tuple[float, float]]:
    """Returns the top and the bottom of each row."""
    spans = []
    top = 0.0
    for row in rows:
        height = max((vertex.height for vertex in row), default=0)
        for vertex in row:
            vertex.y = top + height / 2
        spans.append((top, top + height))
        reach = max((abs(x.x - vertex.x) for vertex in row for x in vertex.below), default=0)
        top += height + min(LEAST_ROW_GAP + GAP_PER_REACH * reach, MOST_ROW_GAP)
    return spans


def _port(vertex: Vertex, other: Vertex) -> float:
    """The x at which an edge meets `vertex`: nearer the corner, the further off `other` is."""
    room = max(vertex.width / 2 - CORNER, 0)
    offset = other.x - vertex.x
    return vertex.x + room * offset / (abs(offset) + room) if offset else vertex.x
