"""A few groups of like spins with random ties, whose heaviest mode a climb from disorder misses.

The weight of a state depends on the count in each group, so the oracle is a sum over counts.
"""

import itertools

import numpy as np
from scipy import ndimage
from scipy.special import expit, gammaln, logsumexp, softmax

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


def magnets(rng, count: int = 2000) -> Case:
    """Sparse magnets, barely joined. Each has a core, which orders first, and a fringe.

    Their fields are opposed. Chains from disorder follow the core's, but in most magnets the
    fringe's is stronger, by far. The oracle is the cavity method on regular random graphs.
    """
    number, coupling, degrees = rng.integers(1, 4), 0.3, np.array([[10, 2], [2, 4]])
    pulls = np.column_stack([[-0.2] * number, [0.25, *rng.choice([0.15, 0.25], number - 1)]])
    members, edges = np.arange(number * 2 * count).reshape(number, 2, count), []
    for core, fringe in members:
        edges += [rng.permutation(core).reshape(-1, 2) for _ in range(degrees[0, 0])]
        edges += [rng.permutation(fringe).reshape(-1, 2) for _ in range(degrees[1, 1])]
        edges += [np.column_stack([core, rng.permutation(fringe)]) for _ in range(degrees[0, 1])]
    edges = np.vstack([*edges, rng.choice(members[:, :, 1:].ravel(), (10, 2), replace=False)])
    signs, truth = rng.choice([-1, 1], members.size), {}
    for (core, _), fields in zip(members, pulls, strict=True):
        received = np.full((2, 2), coupling * np.sign(fields.sum()))
        for _ in range(100):
            totals = fields + (degrees * received).sum(axis=1)
            received = np.arctanh(np.tanh(coupling) * np.tanh(totals - received.T))
        truth[core[0]] = binary(expit(2 * signs[core[0]] * totals[0]))
    spins = np.outer(signs, [-1, 1])
    factors = [
        (edges, coupling * spins[edges[:, 0], :, None] * spins[edges[:, 1], None]),
        (members.reshape(-1, 1), pulls.repeat(count)[:, None] * spins),
    ]
    # One variable of three states rules out the moves that flip many spins at once.
    net = js.MarkovNet.from_arrays([2] * members.size + [3], factors, log=True)
    return case(net, {}, {net.variables[v]: p for v, p in truth.items()})._replace(slack=0.01)


FAMILIES = {
    "pairs_in_groups": in_groups,
    "triples_in_groups": lambda rng: in_groups(rng, arity=3),
    "excluding_groups": lambda rng: in_groups(rng, excluded=True),
    "magnets": magnets,
}
