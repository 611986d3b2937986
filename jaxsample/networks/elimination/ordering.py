"""Search for an order in which eliminating the variables builds small tables."""

import functools
import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxsample.core.bits import host_uniforms
from jaxsample.networks.elimination.contraction import Edges, contract, leaves_first
from jaxsample.networks.elimination.partition import Scopes, partition

Graph = dict[int, set[int]]
Rule = Callable[[Graph, dict[int, int], int], float]

_WIDEST_SCORED = 40
"""Past this many neighbours no table could be built, so the degree alone is the score."""
_WIDEST_TRACKED = 150
"""Past this many the order no longer matters, and tracking the graph would be quadratic."""
_MOST_RESTARTS = 40
_ENTRIES_PER_VARIABLE_SEARCHED = 10_000
"""Searching one variable costs about as much time as eliminating this many entries."""
MOST_SEARCHED = 50_000
"""A greedy search visits each variable in Python, so a larger graph is contracted first."""
_FEWEST_CONTRACTED = 2_000
_ENTRIES_PER_STEP = 2**7
"""Tables this small cost less than the step for each variable that a sweep would take."""


class Order(NamedTuple):
    num_entries: float
    """The entries in all the tables of an exact elimination, or infinity if they are too many."""
    variables: np.ndarray


def find_order(
    scopes: Scopes,
    variables: np.ndarray,
    sizes: np.ndarray,
    *,
    worth: float,
    sweep: np.ndarray,
    late: np.ndarray | None = None,
    most_searched: int = MOST_SEARCHED,
) -> Order:
    """The best order that a search of proportionate effort finds. It is the same every time.

    `worth` is the most entries that the caller could use. `sweep` gives each variable a position
    for one candidate, a plain sweep, which on lattices beats any greedy rule. The variables that
    the mask `late` chooses come after all the others.
    """
    late = np.zeros(len(sizes), bool) if late is None else late
    search = functools.partial(_search, sizes=sizes, worth=worth, sweep=sweep, late=late)
    if len(variables) < _FEWEST_CONTRACTED:
        return search(scopes, variables)

    edges = Edges.of(scopes)
    given = sum(sizes[scope].prod(axis=1).sum() for scope in scopes)
    enough = min(worth, max(_ENTRIES_PER_STEP * len(variables), 2 * given))
    whole = contract(edges, variables, sizes, late, give_up=worth)
    best = Order(math.inf if len(whole.rest) else whole.num_entries, whole.order)
    for order in _sweeps(edges, variables, sweep) if best.num_entries > enough else ():
        order = order[np.argsort(late[order], kind="stable")]
        parts = partition(scopes, order, sizes, give_up=min(best.num_entries, worth))
        best = _better(Order(parts.num_entries, order), best)
        if best.num_entries <= enough:
            break
    if best.num_entries <= min(worth, max(enough, _ENTRIES_PER_VARIABLE_SEARCHED * len(variables))):
        return best
    if len(variables) <= most_searched:
        return _better(search(scopes, variables), best)
    # Taking out the variables of one or two neighbours never widens what is left.
    thin = contract(edges, variables, sizes, late, give_up=worth, most_neighbours=2)
    if len(thin.rest) > most_searched:
        return best
    core = search([np.column_stack(thin.edges)], thin.rest)
    order = np.append(thin.order, core.variables)
    return _better(Order(thin.num_entries + core.num_entries, order), best)


def _better(first: Order, second: Order) -> Order:
    return second if second.num_entries < first.num_entries else first


def _sweeps(edges: Edges, variables: np.ndarray, sweep: np.ndarray) -> Iterator[np.ndarray]:
    """Along the graph, and then back along the model's own order, with any hubs last."""
    yield leaves_first(edges, variables)
    is_hub = np.bincount(edges.tails, minlength=len(sweep)) > _WIDEST_SCORED
    yield variables[np.lexsort((-sweep[variables], is_hub[variables]))]


def _search(
    scopes: Scopes,
    variables: np.ndarray,
    *,
    sizes: np.ndarray,
    worth: float,
    sweep: np.ndarray,
    late: np.ndarray,
) -> Order:
    """Greedy orders by several rules, with noise, for as long as they might repay their time."""
    graph: Graph = {}
    for scope in itertools.chain.from_iterable(stack.tolist() for stack in scopes):
        for variable in scope:
            graph.setdefault(variable, set()).update(scope)
    for variable in variables.tolist():
        graph.setdefault(variable, set()).discard(variable)
    size_of = dict(zip(graph, sizes[list(graph)].tolist(), strict=True))
    greedy = functools.partial(_greedy, graph, size_of, set(variables[late[variables]].tolist()))

    def repays(num_tries: int) -> bool:
        spent = num_tries * len(graph) * _ENTRIES_PER_VARIABLE_SEARCHED
        return spent <= min(best.num_entries, worth)

    def improved(rule: Rule | None, noise: np.ndarray) -> Order:
        return _better(best, greedy(rule, noise, min(best.num_entries, worth * 2.0**24)))

    best = greedy(_fill, np.ones(len(graph)), give_up=math.inf)
    # Where one greedy rule finds no order at all, no other does, but a sweep may.
    if best.num_entries == math.inf or repays(1):
        best = improved(None, sweep[list(graph)])
    rules = [_weighted_fill, _weight, _fill_per_neighbour, _weighted_fill, _fill]
    for restart, rule in zip(range(1, _MOST_RESTARTS), itertools.cycle(rules)):
        far_off = restart > len(rules) and best.num_entries > worth * 2**8
        if best.num_entries == math.inf or far_off or not repays(restart + 1):
            break
        draws = host_uniforms((np.uint32(0), np.uint32(0)), restart, (len(graph),))
        best = improved(rule, 1 + draws * (0.01, 0.4)[restart % 2])
    return best


def _weight(graph: Graph, sizes: dict[int, int], variable: int) -> float:
    """The size, in bits, of the table that eliminating a variable would build."""
    return math.prod(map(sizes.__getitem__, graph[variable]), start=sizes[variable]).bit_length()


def _fill_per_neighbour(graph: Graph, sizes: dict[int, int], variable: int) -> float:
    return _fill(graph, sizes, variable) / (1 + len(graph[variable]))


def _fill(graph: Graph, sizes: dict[int, int], variable: int) -> float:
    """The edges that eliminating a variable would add."""
    neighbours = graph[variable]
    joined = map(neighbours.intersection, map(graph.__getitem__, neighbours))
    return len(neighbours) * (len(neighbours) - 1) - sum(map(len, joined))


def _weighted_fill(graph: Graph, sizes: dict[int, int], variable: int) -> float:
    """The same, where an edge counts for the product of its ends' sizes."""
    neighbours = graph[variable]
    size_of, total = sizes.__getitem__, 0
    for other in neighbours:
        if len(strangers := neighbours - graph[other]) > 1:  # it is a stranger to itself
            total += sizes[other] * (sum(map(size_of, strangers)) - sizes[other])
    return total


def _greedy(
    graph: Graph,
    sizes: dict[int, int],
    late: set[int],
    rule: Rule | None,
    noises: np.ndarray,
    give_up: float,
) -> Order:
    """Each time, eliminate the variable of least `rule * noise`, or else of least noise."""
    graph = {variable: set(neighbours) for variable, neighbours in graph.items()}
    noise = dict(zip(graph, noises.tolist(), strict=True))

    def score(variable: int) -> tuple[bool, float, int, int]:
        degree = len(graph[variable])
        if rule is None:
            return variable in late, noise[variable], 0, variable
        if degree > _WIDEST_SCORED:
            return variable in late, math.inf, degree, variable
        return variable in late, rule(graph, sizes, variable) * noise[variable], degree, variable

    scores = {variable: score(variable) for variable in graph}
    heap, total = sorted(scores.values()), 0.0
    order: list[int] = []
    while graph:
        entry = heapq.heappop(heap)
        if scores.get(variable := entry[-1]) != entry:
            continue
        if len(graph[variable]) > _WIDEST_TRACKED or total > give_up:
            return Order(math.inf, np.array(order + sorted(scores, key=scores.__getitem__)))
        neighbours = graph.pop(variable)
        del scores[variable]
        order.append(variable)
        total += math.prod(map(sizes.__getitem__, neighbours), start=float(sizes[variable]))
        affected = set(neighbours)
        for other in neighbours if rule and len(neighbours) <= _WIDEST_SCORED else ():
            for joined in neighbours - graph[other] - {other}:
                affected |= graph[other] & graph[joined]  # their fill is about to fall
        for other in neighbours:
            graph[other] |= neighbours
            graph[other] -= {other, variable}
        for other in affected - {variable} if rule else ():
            if (entry := score(other)) != scores[other]:
                scores[other] = entry
                heapq.heappush(heap, entry)
    return Order(total, np.array(order, np.int64))
