"""BDeu from its textbook formula, and the posterior over graphs by listing them all."""

import functools
import itertools

import numpy as np
from scipy.special import gammaln, softmax


def bdeu(codes, sizes, child, parents, weights=None, ess=1.0):
    """`codes` has a row for each case."""
    scope = [*parents, child]
    counts = np.zeros([sizes[v] for v in scope])
    np.add.at(counts, tuple(codes[:, scope].T), 1 if weights is None else weights)
    cell, row = ess / counts.size, ess * sizes[child] / counts.size
    cells = gammaln(cell + counts) - gammaln(cell)
    return cells.sum() - (gammaln(row + counts.sum(axis=-1)) - gammaln(row)).sum()


@functools.cache
def all_graphs(count):
    """The adjacency matrix of every acyclic graph, and how many orders each has."""
    upper = np.triu_indices(count, 1)
    forward = np.zeros((2 ** len(upper[0]), count, count), bool)
    forward[:, *upper] = list(itertools.product([False, True], repeat=len(upper[0])))
    orders = map(list, itertools.permutations(range(count)))
    graphs = np.concatenate([forward[:, order][:, :, order] for order in orders])
    numbers = graphs.reshape(len(graphs), -1) @ 2 ** np.arange(count**2)
    _, firsts, num_orders = np.unique(numbers, return_index=True, return_counts=True)
    return graphs[firsts], num_orders


def graph_scores(codes, sizes, **options):
    """Of `all_graphs`."""
    count = len(sizes)
    graphs, total = all_graphs(count)[0], 0
    for child in range(count):
        sets = ([v for v in range(count) if n >> v & 1 and v != child] for n in range(2**count))
        scores = np.array([bdeu(codes, sizes, child, parents, **options) for parents in sets])
        total = total + scores[graphs[:, :, child] @ 2 ** np.arange(count)]
    return total


def arc_probabilities(logs, count):
    return np.tensordot(softmax(logs), all_graphs(count)[0], 1)


def arc_probabilities_by_sinks(codes, sizes, arc_odds):
    """For a dozen variables, by inclusion and exclusion of sinks (Tian and He 2009)."""
    count, subsets = len(sizes), np.arange(2 ** len(sizes))
    within = np.zeros((count, len(subsets)), np.longdouble)  # the weight of the sets in a subset
    for child, bits in itertools.product(range(count), subsets):
        parents = [v for v in range(count) if bits >> v & 1]
        is_valid = child not in parents and len(parents) <= 6
        score = bdeu(codes, sizes, child, parents) if is_valid else -np.inf
        within[child, bits] = score + len(parents) * np.log(arc_odds)
    within = np.exp(within - within.max(axis=1, keepdims=True))
    for v in range(count):
        halves = within.reshape(count, -1, 2, 2**v)
        halves[:, :, 1] += halves[:, :, 0]

    # Of the graphs on each subset that lack each arc. The diagonal has them all.
    totals = np.zeros((len(subsets), count, count), np.longdouble)
    totals[0] = 1
    for rest in subsets[:-1]:
        grown, terms = np.array([rest]), -totals[[rest]]
        for sink in (v for v in range(count) if not rest >> v & 1):
            factor = np.full((count, count), within[sink, rest])
            factor[:, sink] = within[sink, rest & ~(1 << np.arange(count))]
            grown, terms = np.append(grown, grown | 1 << sink), np.vstack([terms, -terms * factor])
        totals[grown[1:]] += terms[1:]
    return (1 - totals[-1] / totals[-1, 0, 0]).astype(float)
