"""The order of a directed graph."""

import itertools
from collections.abc import Sequence

import numpy as np
import rustworkx
from jaxtyping import Int

from jaxsample.core.errors import ModelError


def topological_depths(
    parents: Int[np.ndarray, " arc"],
    children: Int[np.ndarray, " arc"],
    count: int,
    names: Sequence[str],
) -> Int[np.ndarray, " variable"]:
    """The length of the longest path down to each of `count` variables, which sorts parents first.

    `names` are for the message about a cycle. Any variables past them are hidden.
    """
    graph: rustworkx.PyDiGraph = rustworkx.PyDiGraph()
    graph.add_nodes_from(range(count))
    graph.extend_from_edge_list(list(zip(parents.tolist(), children.tolist(), strict=True)))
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
