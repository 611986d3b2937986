"""A network with its marginals and its evidence, or with how likely its arcs are."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.path import Path

from jaxsample.core.errors import ArgumentError, TooLargeError
from jaxsample.learning.structure.result import LearnedStructure
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence, Findings
from jaxsample.models.network import Network, require_network
from jaxsample.networks.request import Interventions, Request
from jaxsample.plot import layouts
from jaxsample.plot.bars import Result, StateRow, require_result, rows_of
from jaxsample.plot.canvas import add_notes, axes_or_new
from jaxsample.plot.cards import Card, draw_cards

_MOST_VARIABLES, _MOST_EDGES = 500, 2_000
_MOST_STATES = 6
_LEAST_DRAWN = 0.25
_LINE_INCHES = 0.17
_LARGEST_INCHES = 60
_ARROW = np.array([(0, 0), (-0.24, -0.62), (0.24, -0.62)])
_EDGE_COLOUR = "0.5"


def network(
    net: Network,
    result: Result | None = None,
    *,
    evidence: Findings | None = None,
    do: Interventions | None = None,
    variables: Iterable[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The graph, with the marginals of `result`, an answer or draws, as bars in its nodes.

    Variables that `result` has as observed are highlighted. So are those in `evidence`, which is
    how to show soft evidence or a choice of states, and those in `do`, whose arcs from their
    parents are cut. `variables` picks a part of a large network.
    New axes are as large as the text needs; in axes of your own it shrinks to fit.
    """
    net, findings, *_ = Request.of(require_network(net, "The picture of a graph"), evidence, do)
    if result is not None and require_result(result).domain.names != net.variables:
        raise ArgumentError("The result is of another model: its variables are not the network's.")
    shown = list(range(len(net))) if variables is None else net.domain.indices(variables)
    if not shown:
        raise ArgumentError("Name at least one variable.")
    _require_legible(len(shown), "variables", _MOST_VARIABLES)
    edges = _edges(net, shown)
    _require_legible(len(edges), "edges", _MOST_EDGES)

    cards = _cards(net, shown, result, findings, net.domain.indices(do or ()))
    ax = _draw(ax, cards, edges, np.ones(len(edges), bool) if isinstance(net, BayesNet) else None)
    part = f"{len(shown):,} of {len(net):,} variables." * (len(shown) < len(net))
    worst = max((row.stderr for card in cards for row in card.rows if row.stderr > 0), default=0)
    errors = f"Standard errors are at most {100 * worst:.2g}%." if worst else ""
    add_notes(ax, None if result is None else result.verdict, part, errors)
    return ax


def structure(found: LearnedStructure, *, ax: Axes | None = None) -> Axes:
    """The best graph of `learn_structure`, with lines as thick as their arcs are likely.

    Only an arc whose direction is identified has a head. Likely arcs that it lacks are dashed.
    """
    if not isinstance(found, LearnedStructure):
        raise ArgumentError(f"Expected the result of learn_structure, not {type(found).__name__}.")
    best, probabilities = found.posterior.best, found.posterior.probabilities
    either_way = probabilities + probabilities.T
    places = np.argsort(np.argsort(found.best.depths, kind="stable"))
    edges = np.argwhere((best | (either_way >= _LEAST_DRAWN)) & (places[:, None] < places))
    _require_legible(len(edges), "edges", _MOST_EDGES)
    cards, pairs = [Card(name, [], False) for name in found.best.variables], tuple(edges.T)
    widths = 0.3 + 1.7 * either_way[pairs]
    dashes = np.where(best[pairs], "solid", "dashed").tolist() or "solid"
    ax = _draw(ax, cards, edges, found.compelled[pairs], widths, dashes)
    add_notes(ax, found.verdict, "Thicker is likelier. No head: the direction is not identified.")
    return ax


def _draw(
    ax: Axes | None,
    cards: list[Card],
    edges: np.ndarray,
    has_head: np.ndarray | None,
    widths: Any = 0.8,
    dashes: Any = "solid",
) -> Axes:
    """`has_head` is None for an undirected graph, which has no layers."""
    sizes = np.array([card.size for card in cards])
    centres, routes = (layouts.on_lattice if has_head is None else layouts.layered)(sizes, edges)
    extremes = np.concatenate([centres - sizes / 2, centres + sizes / 2, *routes])
    (left, top), (right, bottom) = extremes.min(axis=0) - 0.5, extremes.max(axis=0) + 0.5
    scale = min(_LINE_INCHES, _LARGEST_INCHES / max(right - left, bottom - top))
    ax = axes_or_new(ax, max(3, scale * (right - left) + 0.1), scale * (bottom - top) + 0.4)

    if has_head is not None and has_head.any():
        heads = [route[-1] + _ARROW for route in itertools.compress(routes, has_head)]
        ax.add_collection(PolyCollection(heads, facecolors=_EDGE_COLOUR, linewidths=0))
    curves = [Path(route, [Path.MOVETO] + [Path.CURVE4] * (len(route) - 1)) for route in routes]
    lines = PathCollection(curves, facecolors="none", edgecolors=_EDGE_COLOUR, linewidths=widths)
    lines.set_linestyle(dashes)
    ax.add_collection(lines, autolim=False)
    draw_cards(ax, cards, centres)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()
    return ax


def _require_legible(count: int, what: str, most: int) -> None:
    if count > most:
        raise TooLargeError(
            f"A drawing holds at most {most:,} {what}, not {count:,}. Pick a part with variables=."
        )


def _edges(net: Network, shown: list[int]) -> np.ndarray:
    """Pairs of positions in `shown`: a parent and its child, or two variables of one factor."""
    if isinstance(net, BayesNet):
        places = {net.variables[variable]: place for place, variable in enumerate(shown)}
        pairs = [(places.get(p, -1), places[name]) for name in places for p in net.parents(name)]
        edges = np.array(pairs, int).reshape(-1, 2)
    else:
        positions, parts = np.full(len(net), -1), [np.empty((0, 2), int)]
        positions[shown] = np.arange(len(shown))
        for stack in net.log_stacks:
            axes = itertools.combinations(range(stack.scopes.shape[1]), 2)
            parts += [np.sort(positions[stack.scopes[:, pair]]) for pair in axes]
        edges = np.concatenate(parts)
    return np.unique(edges[edges[:, 0] >= 0], axis=0)


def _cards(
    net: Network, shown: list[int], result: Result | None, findings: Evidence, forced: list[int]
) -> list[Card]:
    observed = set(() if result is None else result.observed)
    answered, marked = (
        set(() if result is None else result.variables),
        {*findings.variables, *forced},
    )
    tables = {variable: net.table_by_id(variable).values for variable in forced}
    given = {v: int(table.argmax()) for v, table in tables.items() if table.max() == 1}
    given, cards = given | dict(findings.observed), []
    for variable in shown:
        name, rows = net.variables[variable], []
        if result is not None and (name in answered or variable in observed):
            rows = rows_of(result, name, _MOST_STATES)
        elif variable in given:
            state = net.domain.states[variable][given[variable]]
            rows = [StateRow(str(state), np.array([given[variable]]), 1.0, 0.0)]
        if variable in observed:
            rows = [max(rows, key=lambda row: row.probability)._replace(probability=1, stderr=0)]
        cards.append(Card(name, rows, variable in observed or variable in marked))
    return cards
