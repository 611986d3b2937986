"""Where the nodes of a graph go. A layout has y growing downwards, and no two nodes overlap."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import rustworkx
from jaxtyping import Float, Int
from scipy import optimize, sparse
from scipy.spatial.distance import cdist

from jaxsample.models.graphs import adjacency, graph_of

_SWEEPS = 12
_SPRING_STEPS = 500
_CELLS_A_NODE = 4
_SWING = 0.7  # of a cell
_ARRIVAL = 0.6
"""Edges run straight for this far above a rank, which leaves room for an arrowhead."""
_GAP, _LANE = 2.0, 0.9
"""The room beside a node, and for an edge that passes between two, in heights of a line of text."""


class Drawing(NamedTuple):
    centres: Float[np.ndarray, "node 2"]
    routes: list[Float[np.ndarray, "point 2"]]
    """For each edge, the control points of a chain of cubic Bézier curves."""


def layered(sizes: Float[np.ndarray, "node 2"], edges: Int[np.ndarray, "edge 2"]) -> Drawing:
    """Parents above children, by Sugiyama's method: rank, order within the ranks, then place.

    An edge that spans several ranks gets a narrow node of its own in each one that it crosses.
    """
    ranks, paths = _with_waypoints(_ranks(len(sizes), edges), edges)
    steps = np.array([step for path in paths for step in itertools.pairwise(path)], int)
    uppers, lowers = steps.reshape(-1, 2).T
    widths = np.concatenate([sizes[:, 0] + _GAP, np.full(len(ranks) - len(sizes), _LANE)])
    layers = [np.flatnonzero(ranks == rank) for rank in range(ranks.max() + 1)]
    x = _across(layers, widths, adjacency(lowers, uppers, len(ranks)))

    heights, gaps = np.zeros(len(layers)), np.full(len(layers), 1.2 * _GAP)
    np.maximum.at(heights, ranks[: len(sizes)], sizes[:, 1])
    # Edges that run far sideways need more room below their rank.
    np.maximum.at(gaps, ranks[uppers], 0.8 * np.sqrt(np.abs(x[uppers] - x[lowers])))
    bottoms = np.cumsum(heights + gaps) - gaps
    tops, y = bottoms - heights - _ARRIVAL, (bottoms - heights / 2)[ranks]
    routes = []
    for path, (start, end) in zip(paths, _ports(paths, x, sizes[:, 0]), strict=True):
        enters, leaves = tops[ranks[path]], bottoms[ranks[path]]
        enters[0] = y[path[0]] + sizes[path[0], 1] / 2
        leaves[-1] = y[path[-1]] - sizes[path[-1], 1] / 2
        routes.append(_downwards([start, *x[path[1:-1]], end], enters, leaves))
    return Drawing(np.column_stack([x, y])[: len(sizes)], routes)


def on_lattice(sizes: Float[np.ndarray, "node 2"], edges: Int[np.ndarray, "edge 2"]) -> Drawing:
    """A grid as a grid, and any other graph as if its edges were springs."""
    count, pitch = len(sizes), sizes.max(axis=0) + 1.5 * _GAP
    if columns := _grid_columns(count, edges):
        cells = np.column_stack(np.divmod(np.arange(count), columns)[::-1])
    else:
        cells = _snapped(_by_springs(count, edges))
    routes = []
    for start, end in cells[edges]:
        span, length = end - start, math.dist(start, end)
        # A straight edge past other nodes would seem to join them too, so it swings round them.
        swing = (length > 1.5) * _SWING * np.array([span[1], -span[0]]) / length
        lead = span / max(3, 4 * length)
        routes.append(pitch * np.array([start, start + lead + swing, end - lead + swing, end]))
    return Drawing(pitch * cells, routes)


def _ranks(count: int, edges: np.ndarray) -> np.ndarray:
    """Ranks that make the edges as short as they can be, with crowded ranks wrapped."""
    lengths = np.eye(count)[edges[:, 1]] - np.eye(count)[edges[:, 0]]
    cost = lengths.sum(axis=0) + 0.1 / count**2  # the second term lifts each component to the top
    solved = optimize.linprog(cost, -lengths, -np.ones(len(edges)), method="highs-ds")
    ranks = np.array(solved.x).round().astype(int)
    parents = adjacency(edges[:, 1], edges[:, 0], count)
    capacity, filled = max(10, round(1.1 * math.sqrt(count))), np.zeros(2 * count, int)
    for node in np.argsort(ranks, kind="stable"):
        mine = parents.indices[parents.indptr[node] : parents.indptr[node + 1]]
        highest = max(ranks[node], ranks[mine].max(initial=-1) + 1)
        ranks[node] = highest + np.argmax(filled[highest:] < capacity)
        filled[ranks[node]] += 1
    return np.unique(ranks, return_inverse=True)[1]


def _with_waypoints(ranks: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, list[list[int]]]:
    """The ranks with those of the edges' own nodes appended, and the nodes along each edge."""
    extended, paths = ranks.tolist(), []
    for parent, child in edges.tolist():
        crossed = range(ranks[parent] + 1, ranks[child])
        paths.append([parent, *range(len(extended), len(extended) + len(crossed)), child])
        extended += crossed
    return np.array(extended), paths


def _across(layers: list[np.ndarray], widths: np.ndarray, above: sparse.csr_array) -> np.ndarray:
    """Each node as near the mean of its neighbours as its rank has room for."""
    x, below = np.zeros(len(widths)), above.T.tocsr()

    def settle(layer: np.ndarray, neighbours: sparse.csr_array, *, reorder: bool) -> None:
        degrees = np.diff(neighbours.indptr)
        wanted = np.where(degrees, neighbours @ x / degrees.clip(1), x[layer])
        order = np.lexsort((x[layer], wanted if reorder else x[layer]))
        # Least squares, among the places that keep this order and leave room.
        offsets = np.cumsum(widths[layer[order]]) - widths[layer[order]] / 2
        fit = optimize.isotonic_regression(wanted[order] - offsets, weights=degrees[order] + 0.1)
        x[layer[order]] = fit.x + offsets

    down = [(layer, above[layer]) for layer in layers]
    up = [(layer, below[layer]) for layer in reversed(layers)]
    for layer, neighbours in (down + up) * _SWEEPS:
        settle(layer, neighbours, reorder=True)
    both = above + below
    for layer, neighbours in [(layer, both[layer]) for layer in layers] * _SWEEPS:
        settle(layer, neighbours, reorder=False)
    return x


def _ports(paths: list[list[int]], x: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Where each edge leaves and arrives: spread along a node's side, in the order they head."""
    ports = np.empty((len(paths), 2))
    for side, (end, next_to_it) in enumerate([(0, 1), (-1, -2)]):
        nodes = np.array([path[end] for path in paths], int)
        heading = x[[path[next_to_it] for path in paths]]
        for node in np.unique(nodes):
            mine = np.flatnonzero(nodes == node)
            shares = (np.argsort(np.argsort(heading[mine])) + 1) / (len(mine) + 1)
            ports[mine, side] = x[node] + widths[node] * (shares - 0.5)
    return ports


def _downwards(xs: list[float], enters: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """Straight through each rank, and in an S from one to the next."""
    ys = np.column_stack([enters, leaves]).ravel()
    knots = list(zip(np.repeat(xs, 2), ys, strict=True))
    points = knots[:1]
    for (x0, y0), (x1, y1) in itertools.pairwise(knots):
        points += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
    return np.array(points)


def _grid_columns(count: int, edges: np.ndarray) -> int | None:
    """The length of a row, if the nodes are those of a grid in reading order, wrapped or not."""
    if not len(edges):
        return math.isqrt(count)
    strides = np.abs(edges[:, 1] - edges[:, 0])
    columns = int(np.bincount(strides[strides > 1], minlength=1).argmax()) or count
    fits = np.isin(strides, (1, columns, columns - 1, count - columns)).all()
    return columns if fits and count % columns == 0 else None


def _snapped(points: np.ndarray) -> np.ndarray:
    """A cell of its own near each point, in a lattice without empty rows or columns."""
    points = points - points.min(axis=0)
    points *= math.sqrt(_CELLS_A_NODE * len(points) / np.prod(points.max(axis=0) + 1))
    shape = points.max(axis=0).round().astype(int) + 1
    margin = next(m for m in itertools.count() if np.prod(shape + 2 * m) >= len(points))
    lattice = np.indices(shape + 2 * margin).reshape(2, -1).T - margin
    cells = lattice[optimize.linear_sum_assignment(cdist(points, lattice, "sqeuclidean"))[1]]
    return np.column_stack([np.unique(axis, return_inverse=True)[1] for axis in cells.T])


def _by_springs(count: int, edges: np.ndarray) -> np.ndarray:
    graph = graph_of(edges[:, 0], edges[:, 1], count)
    start = dict(enumerate(_by_distances(rustworkx.distance_matrix(graph)).tolist()))
    points = rustworkx.spring_layout(graph, start, num_iter=_SPRING_STEPS, scale=math.isqrt(count))
    return np.array([points[node] for node in range(count)])


def _by_distances(hops: np.ndarray) -> np.ndarray:
    """Classical scaling, in the unit square. From a random start, springs leave a ring twisted."""
    squares = np.square(np.where(hops + np.eye(len(hops)), hops, hops.max() + 1))  # 0: no path
    squares -= squares.mean(axis=0)
    _, axes = np.linalg.eigh(squares - squares.mean(axis=1, keepdims=True))
    # Twins would stay on one spot.
    points = axes[:, :2] + np.random.default_rng(0).normal(0, 0.01 / len(hops), (len(hops), 2))
    return (points - points.min()) / np.ptp(points)
