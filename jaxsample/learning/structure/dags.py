"""Directed acyclic graphs as matrices of arcs."""

from typing import TypeAlias

import numpy as np
from jaxtyping import Bool
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

Graph: TypeAlias = Bool[np.ndarray, "parent child"]


def scope(graph: Graph, child: int) -> list[int]:
    """A variable's parents, and then itself."""
    return [*np.flatnonzero(graph[:, child]).tolist(), child]


def reachable(graph: Graph) -> Bool[np.ndarray, "source target"]:
    """Each variable reaches itself and its descendants."""
    return np.isfinite(shortest_path(csr_array(graph), unweighted=True))


def compelled(graph: Graph, allowed: Graph) -> Graph:
    """The arcs that point the same way in every equivalent graph of `allowed` arcs.

    Only their direction could data tell (Verma and Pearl 1990; Meek 1995).
    """
    linked = graph | graph.T
    apart = ~linked & ~np.eye(len(graph), dtype=bool)
    directed = graph & (apart @ graph | ~allowed.T)  # colliders, and what the user has said

    def follows(a: int, b: int) -> bool:
        """Meek's four rules: b -> a would make a new collider or a cycle."""
        open_ = linked[a] & ~directed[a] & ~directed[:, a]
        between = open_ & directed[:, b]
        return bool(
            (directed[:, a] & apart[b]).any()
            or (directed[a] & directed[:, b]).any()
            or apart[np.ix_(between, between)].any()
            or directed[np.ix_(open_ & apart[b], linked[a] & directed[:, b])].any()
        )

    while found := [(a, b) for a, b in np.argwhere(graph & ~directed) if follows(a, b)]:
        directed[tuple(np.transpose(found))] = True
    return directed
