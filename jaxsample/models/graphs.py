"""Orders, colours and components of graphs whose vertices are numbered from 0."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import rustworkx
import scipy
from jaxtyping import Int

from jaxsample.core.errors import ModelError

Ends: TypeAlias = Int[np.ndarray, " edge"]


def graph_of(tails: Ends, heads: Ends, count: int, *, directed: bool = False) -> Any:
    """For rustworkx."""
    graph: Any = rustworkx.PyDiGraph() if directed else rustworkx.PyGraph()
    graph.add_nodes_from(range(count))
    graph.extend_from_edge_list(list(zip(tails.tolist(), heads.tolist(), strict=True)))
    return graph


def adjacency(tails: Ends, heads: Ends, count: int) -> "scipy.sparse.csr_array":
    """For SciPy."""
    return scipy.sparse.csr_array((np.ones(len(tails)), (tails, heads)), (count, count))


def components(tails: Ends, heads: Ends, count: int) -> Int[np.ndarray, " vertex"]:
    """Numbered in the order of their first vertices."""
    graph = adjacency(tails, heads, count)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def greedy_colours(tails: Ends, heads: Ends, count: int) -> Int[np.ndarray, " vertex"]:
    """Numbers from 0 that differ at the two ends of every edge."""
    colours = rustworkx.graph_greedy_color(graph_of(tails, heads, count))
    return np.fromiter(map(colours.__getitem__, range(count)), np.int64)


def topological_depths(
    parents: Ends, children: Ends, count: int, names: Sequence[str] = ()
) -> Int[np.ndarray, " variable"]:
    """The length of the longest path down to each of `count` variables, which sorts parents first.

    `names` are for the message about a cycle. Any variables past them are hidden.
    """
    graph = graph_of(parents, children, count, directed=True)
    try:
        generations = rustworkx.topological_generations(graph)
    except rustworkx.DAGHasCycle:
        cycle = [names[v] for v, _ in rustworkx.digraph_find_cycle(graph) if v < len(names)]
        path = " -> ".join([*cycle[:20], *["..."] * (len(cycle) > 20), *cycle[:1]])
        raise ModelError(f"The network has a cycle: {path}.") from None
    depths = np.empty(count, np.int64)
    members = np.fromiter(itertools.chain.from_iterable(generations), np.int64, count)
    depths[members] = np.repeat(np.arange(len(generations)), list(map(len, generations)))
    depths.flags.writeable = False
    return depths
