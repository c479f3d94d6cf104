"""Shortest paths over many hops. The graph is drawn before the distance, so its size says nothing of the answer."""

from collections.abc import Callable
from random import Random
from typing import Literal, TypeAlias

from pydantic import Field

from steelyard.models.config import Whole
from steelyard.suites.generated import Generated, World
from steelyard.suites.generators.words import proper_names, shuffled
from steelyard.suites.suite import Row
from steelyard.tasks.generated import Knobs

Edges: TypeAlias = list[tuple[int, int]]

_DISTANCES = 5
_PROMPT = """Each line is a two-way road between two towns.

{}

What is the fewest number of roads on a route from {} to {}? End with a line "Answer: <number>"."""


class GraphKnobs(Knobs):
    """The answer is one of the five numbers from `hops` up."""

    hops: Whole = Field(default=6, ge=1, le=500)
    shape: Literal["all", "line", "ladder", "grid", "caterpillar", "lobster", "tree"] = "all"
    views: str = "all"


def _lattice(span: int, width: int) -> Edges:
    size = (span - width + 2) * width
    along = [(node, node + width) for node in range(size - width)]
    return along + [(node, node + 1) for node in range(size) if (node + 1) % width]


def _branching(rng: Random, span: int, deepest: int) -> Edges:
    """A spine with as many nodes again on branches, none further than `deepest` from it."""
    edges, parents = _lattice(span, 1), [(node, 0) for node in range(span + 1)]
    for node in range(span + 1, 2 * span + 1):
        parent, depth = rng.choice(parents)
        edges.append((parent, node))
        if depth + 1 < deepest:
            parents.append((node, depth + 1))
    return edges


# Each has a diameter of at least `span`.
_SHAPES: dict[str, Callable[[Random, int], Edges]] = {
    "line": lambda rng, span: _lattice(span, 1),
    "ladder": lambda rng, span: _lattice(span, 2),
    "grid": lambda rng, span: _lattice(span, 4),
    "caterpillar": lambda rng, span: _branching(rng, span, 1),
    "lobster": lambda rng, span: _branching(rng, span, 2),
    "tree": lambda rng, span: _branching(rng, span, span),
}


def _at_distance(neighbours: dict[int, list[int]], start: int, distance: int) -> list[int]:
    seen, layer = {start}, [start]
    for _ in range(distance):
        layer = sorted({far for near in layer for far in neighbours[near]} - seen)
        seen.update(layer)
    return layer


def draw(rng: Random, knobs: GraphKnobs) -> list[World]:
    drawn = rng.choice(list(_SHAPES))
    shape = drawn if knobs.shape == "all" else knobs.shape
    # Some slack, so that the furthest pairs are not always the graph's two ends.
    edges = _SHAPES[shape](rng, knobs.hops + _DISTANCES + 2 + knobs.hops // 4)
    neighbours: dict[int, list[int]] = {}
    for a, b in edges:
        neighbours.setdefault(a, []).append(b)
        neighbours.setdefault(b, []).append(a)
    distance, starts = knobs.hops + rng.randrange(_DISTANCES), shuffled(rng, list(neighbours))
    start, ends = next((node, far) for node in starts if (far := _at_distance(neighbours, node, distance)))
    names = proper_names(rng, len(neighbours))
    roads = [shuffled(rng, [names[a], names[b]]) for a, b in shuffled(rng, edges)]
    route = {"start": names[start], "end": names[rng.choice(ends)], "distance": distance}
    return [{"shape": shape, "hops": knobs.hops, "edges": roads, **route}]


def show(world: World, view: str, rng: Random) -> Row:
    edges, start, end = world["edges"], world["start"], world["end"]
    if view == "reordered":
        edges, start, end = [edge[::-1] for edge in shuffled(rng, edges)], end, start
    elif view == "renamed":
        towns = sorted({town for edge in edges for town in edge})
        new = dict(zip(towns, proper_names(rng, len(towns)), strict=True))
        edges, start, end = [[new[a], new[b]] for a, b in edges], new[start], new[end]
    return {
        "prompt": _PROMPT.format("\n".join(map(" - ".join, edges)), start, end),
        "target": str(world["distance"]),
        "candidates": [str(world["hops"] + more) for more in range(_DISTANCES)],
        "shape": world["shape"],
        "world": {"edges": edges, "start": start, "end": end},
    }


SUITE = Generated(
    summary="The length of a shortest path over many hops",
    source="ECHO",
    knobs=GraphKnobs,
    draw=draw,
    show=show,
    views=("original", "reordered", "renamed"),
    scorers=["number"],
    example_reply="Answer: {}",
    sweep="hops=1,4,8,16,32",
)
