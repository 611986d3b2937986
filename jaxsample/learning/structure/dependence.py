"""Which arcs that the posterior all but rules out still show a dependence.

BDeu charges several nats for each cell that an arc adds to a table. So among unlikely arcs it
ranks by the size of the table, and puts a real but weak arc into a large one below sheer noise. A
G test of the parent against the child, given the child's other parents, has no such slant.
"""

import numpy as np
from jaxtyping import Bool, Float64, Int

from jaxsample.core import portable
from jaxsample.learning.structure.counting import CaseCounter
from jaxsample.learning.structure.dags import reachable, scope
from jaxsample.learning.structure.scores import NAT

_EVEN_ODDS = 2.5
"""So many standard deviations are as often chance as not."""
_BACKWARDS = 0.2
"""What is left for an arc from a descendant: the dependence more likely runs the other way."""


def dependences(
    counter: CaseCounter, graphs: Bool[np.ndarray, "graph parent child"]
) -> Float64[np.ndarray, "parent child"]:
    """From 0 to 1: how clearly each arc is in one of the graphs, or lacks from it, on average."""

    def terms(counts: Int[np.ndarray, "cell indicator"]) -> Int[np.ndarray, "cell 2 indicator"]:
        """What each cell adds to the log-likelihood, and to the degrees of freedom."""
        logs = counts * counter.unit * portable.log(np.maximum(counts, 1.0))
        return np.stack([np.rint(logs * NAT).astype(np.int64), counts > 0], axis=1)

    scopes = ([scope(graph, child) for child in range(len(graph))] for graph in graphs)
    families = [[(tuple(each[:-1]), tuple(sorted(each))) for each in own] for own in scopes]
    wanted = {members for pairs in families for pair in pairs for members in pair}
    sums = counter.sums(sorted(wanted), lambda tables: terms(tables.counts))
    of_nothing, total = terms(np.array([[counter.total]]))[0], np.zeros(graphs.shape[1:])
    for graph, pairs in zip(graphs, families, strict=True):
        gains = np.zeros((2, *graph.shape))
        for child, (parents, family) in enumerate(pairs):
            if family in sums:
                own = sums[parents][:, parents[:1]] if parents else of_nothing
                gains[..., child] = sums[family] - sums[parents] - (sums[family][:, [child]] - own)
        g, freedom = 2 * gains[0].clip(0) / NAT, gains[1].clip(1)
        deviations = np.sqrt(2 * g) - np.sqrt(2 * freedom - 1)  # Fisher's approximation
        clarity = 1 / (1 + portable.exp(2 * (_EVEN_ODDS - deviations.clip(-100))))
        total += np.where(graph, 1, clarity * np.where(reachable(graph).T, _BACKWARDS, 1))
    return total / len(graphs)
