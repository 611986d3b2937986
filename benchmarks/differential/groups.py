"""A few groups of like spins with random ties, whose heaviest mode a climb from disorder misses.

The weight of a state depends on the count in each group, so the oracle is a sum over counts.
"""

import itertools

import numpy as np
from scipy import ndimage
from scipy.special import gammaln, logsumexp, softmax

import jaxsample as js
from benchmarks.differential.networks import binary, case
from benchmarks.differential.trials import Case

MOST_TABLES, LEAST_MISSED = 12_000, 0.5


def in_groups(rng, *, arity: int = 2, excluded: bool = False) -> Case:
    """Each term rewards so many spins for being all on. `excluded` bars two groups' both being."""
    while True:
        sizes = rng.choice([4, 10, 25, 50], rng.integers(2, 4))
        groups = np.split(rng.permutation(sizes.sum()), np.cumsum(sizes)[:-1])
        counts, terms = np.indices(sizes + 1), {}
        logs = sum(_log_choose(n, c) for n, c in zip(sizes, counts, strict=True))
        for order in range(arity, 0, -1):
            for kinds in itertools.combinations_with_replacement(range(len(sizes)), order):
                ways = np.prod([_choose(counts[g], kinds.count(g)) for g in set(kinds)], axis=0)
                if ways.max() <= MOST_TABLES and (order < 3 or rng.random() < 0.4):
                    strength = rng.normal(0, 3) * sizes[list(kinds)].mean() / ways.max()
                    terms[kinds] = strength
                    logs = logs + strength * ways
        if excluded:
            terms[0, 1], logs = -np.inf, np.where(counts[0] * counts[1] > 0, -np.inf, logs)
        if _missed_by_a_climb(logs) > LEAST_MISSED:
            break

    flips, factors = rng.integers(2, size=sizes.sum()), []
    for kinds, strength in terms.items():
        some = (itertools.combinations(groups[g], kinds.count(g)) for g in sorted(set(kinds)))
        scopes = np.array([sum(parts, ()) for parts in itertools.product(*some)])
        tables = np.zeros((len(scopes), *[2] * len(kinds)))
        tables[np.arange(len(scopes)), *(1 - flips[scopes.T])] = strength
        factors.append((scopes, tables))
    net = js.MarkovNet.from_arrays([2] * sizes.sum(), factors, log=True)
    shares = (softmax(logs) * counts).reshape(len(sizes), -1).sum(axis=1) / sizes
    truth = {v: abs(flips[v] - share) for (v, *_), share in zip(groups, shares, strict=True)}
    return case(net, {}, {net.variables[v]: binary(share) for v, share in truth.items()})


def _log_choose(n, k) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _choose(n: np.ndarray, k: int) -> np.ndarray:
    return np.prod([(n - i) / (i + 1) for i in range(k)], axis=0)


def _missed_by_a_climb(logs: np.ndarray) -> float:
    """The mass walled off, by 15 nats, from the end of a climb from where most states are."""
    here = np.array(logs.shape) // 2
    if logs[tuple(here)] == -np.inf:
        here[np.argmin(logs.shape[:2])] = 0
    steps = np.vstack([np.zeros(logs.ndim), np.eye(logs.ndim), -np.eye(logs.ndim)]).astype(int)
    while True:
        near = (here + steps).clip(0, np.array(logs.shape) - 1)
        if not (best := logs[tuple(near.T)].argmax()):
            break
        here = near[best]
    basins = ndimage.label(logs > logs[tuple(here)] - 15)[0]
    return 1 - np.exp(logsumexp(logs[basins == basins[tuple(here)]]) - logsumexp(logs))


FAMILIES = {
    "pairs_in_groups": in_groups,
    "triples_in_groups": lambda rng: in_groups(rng, arity=3),
    "excluding_groups": lambda rng: in_groups(rng, excluded=True),
}
