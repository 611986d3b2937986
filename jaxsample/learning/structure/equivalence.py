"""Which arcs of a graph have a direction that data could tell (Verma and Pearl 1990; Meek 1995)."""

import numpy as np
from jaxtyping import Bool


def compelled(
    graph: Bool[np.ndarray, "parent child"], allowed: Bool[np.ndarray, "parent child"]
) -> Bool[np.ndarray, "parent child"]:
    """The arcs that point the same way in every equivalent graph of `allowed` arcs."""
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
