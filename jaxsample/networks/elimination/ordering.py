"""Search for an order in which eliminating the variables builds small tables."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxsample.core.bits import host_uniforms

Graph = dict[int, set[int]]

_WIDEST_SCORED = 40
"""Past this many neighbours no table could be built, so the degree alone is the score."""
_WIDEST_TRACKED = 150
"""Past this many the order no longer matters, and tracking the graph would be quadratic."""
_MOST_RESTARTS = 40
_ENTRIES_PER_VARIABLE_SEARCHED = 10_000
"""Searching one variable costs about as much time as eliminating this many entries."""


class Order(NamedTuple):
    num_entries: float
    """The entries in all the tables of an exact elimination."""
    variables: list[int]


def find_order(
    scopes: Iterable[Sequence[int]], sizes: np.ndarray, *, worth: float, sweep: np.ndarray
) -> Order:
    """The best order that a search of proportionate effort finds. It is the same every time.

    `worth` is the most entries that the caller could use. `sweep` gives each variable a position
    for one candidate, a plain sweep, which on lattices beats any greedy rule.
    """
    graph: Graph = {}
    for scope in scopes:
        for variable in scope:
            graph.setdefault(variable, set()).update(scope)
    for variable, neighbours in graph.items():
        neighbours.discard(variable)
    size_of = dict(zip(graph, sizes[list(graph)].tolist(), strict=True))

    best = _greedy(graph, size_of, _fill, noise=dict.fromkeys(graph, 1.0), give_up=math.inf)
    rules = [_weighted_fill, _weight, _fill_per_neighbour, _weighted_fill, _fill]
    for restart in range(_MOST_RESTARTS):
        spent = (restart + 1) * len(graph) * _ENTRIES_PER_VARIABLE_SEARCHED
        out_of_reach = restart > len(rules) and best.num_entries > worth * 2**8
        if spent > min(best.num_entries, worth) or out_of_reach:
            break
        if restart == 0:
            rule, noise = None, sweep[list(graph)]
        else:
            draws = host_uniforms((np.uint32(0), np.uint32(0)), restart, (len(graph),))
            rule, noise = rules[(restart - 1) % len(rules)], 1 + draws * (0.01, 0.4)[restart % 2]
        noise_of = dict(zip(graph, noise.tolist(), strict=True))
        found = _greedy(graph, size_of, rule, noise_of, min(best.num_entries, worth * 2.0**24))
        best = found if found.num_entries < best.num_entries else best
    return best


def _weight(graph: Graph, sizes: dict[int, int], variable: int) -> float:
    """The size, in bits, of the table that eliminating a variable would build."""
    return math.prod(map(sizes.__getitem__, graph[variable]), start=sizes[variable]).bit_length()


def _fill_per_neighbour(graph: Graph, sizes: dict[int, int], variable: int) -> float:
    return _fill(graph, sizes, variable) / (1 + len(graph[variable]))


def _fill(graph: Graph, sizes: dict[int, int], variable: int) -> float:
    """The edges that eliminating a variable would add."""
    neighbours = graph[variable]
    return sum(len(neighbours - graph[other]) - 1 for other in neighbours)


def _weighted_fill(graph: Graph, sizes: dict[int, int], variable: int) -> float:
    """The same, where an edge counts for the product of its ends' sizes."""
    neighbours = graph[variable]
    return sum(
        sizes[other] * (sum(map(sizes.__getitem__, neighbours - graph[other])) - sizes[other])
        for other in neighbours
    )


def _greedy(
    graph: Graph,
    sizes: dict[int, int],
    rule: Callable[[Graph, dict[int, int], int], float] | None,
    noise: dict[int, float],
    give_up: float,
) -> Order:
    """Each time, eliminate the variable of least `rule * noise`, or else of least noise."""
    graph = {variable: set(neighbours) for variable, neighbours in graph.items()}

    def score(variable: int) -> tuple[float, int, int]:
        degree = len(graph[variable])
        if rule is None:
            return noise[variable], 0, variable
        if degree > _WIDEST_SCORED:
            return math.inf, degree, variable
        return rule(graph, sizes, variable) * noise[variable], degree, variable

    scores = {variable: score(variable) for variable in graph}
    heap, total = sorted(scores.values()), 0.0
    order: list[int] = []
    while graph:
        entry = heapq.heappop(heap)
        if scores.get(variable := entry[-1]) != entry:
            continue
        if len(graph[variable]) > _WIDEST_TRACKED or total > give_up:
            return Order(math.inf, order + sorted(scores, key=scores.__getitem__))
        neighbours = graph.pop(variable)
        del scores[variable]
        order.append(variable)
        total += math.prod((sizes[other] for other in neighbours), start=float(sizes[variable]))
        affected = set(neighbours)
        for other in neighbours if rule and len(neighbours) <= _WIDEST_SCORED else ():
            for joined in neighbours - graph[other] - {other}:
                affected |= graph[other] & graph[joined]  # their fill is about to fall
        for other in neighbours:
            graph[other] |= neighbours
            graph[other] -= {other, variable}
        for other in affected - {variable}:
            scores[other] = score(other)
            heapq.heappush(heap, scores[other])
    return Order(total, order)
