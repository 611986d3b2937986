"""Trees with several modes, and faint extra edges that put them beyond elimination.

The oracle is belief propagation on the tree. The extra edges change no marginal by 0.001.
"""

import numpy as np
from scipy.special import logsumexp

import jaxsample as js
from benchmarks.differential.networks import case
from benchmarks.differential.trials import Case

FAINT, EXTRA_EDGES = 1e-6, 3
SAME = np.eye(2)


def tree(rng, parents, pairs: list[np.ndarray], fields: list[np.ndarray]) -> Case:
    """Variable i + 1 hangs from `parents[i]` by the logs `pairs[i]`. The root is variable 0.

    The root's own field is then set to give it a random marginal, however strong the rest is.
    """
    below = [field.astype(float) for field in fields]
    for child in range(len(parents), 0, -1):
        below[parents[child - 1]] += logsumexp(pairs[child - 1] + below[child], axis=1)
    truth = rng.dirichlet(np.ones(len(fields[0])))
    fields = [fields[0] + np.log(truth) - below[0], *fields[1:]]

    count, sizes = len(fields), np.array([len(field) for field in fields])
    names, labels = rng.permutation(count), [rng.permutation(size) for size in sizes]
    tables = [((v,), field[labels[v]]) for v, field in enumerate(fields)]
    for child, (parent, pair) in enumerate(zip(parents, pairs, strict=True), start=1):
        tables.append(((parent, child), pair[labels[parent]][:, labels[child]]))
    ends = rng.choice(np.flatnonzero(sizes <= 3), (EXTRA_EDGES * count, 2))
    tables += [((a, b), rng.normal(0, FAINT, sizes[[a, b]])) for a, b in ends if a != b]
    batches: dict[tuple[int, ...], list] = {}
    for scope, logs in tables:
        batches.setdefault(logs.shape, []).append((names[list(scope)], logs))
    stacked = [tuple(map(np.array, zip(*batch, strict=True))) for batch in batches.values()]
    net = js.MarkovNet.from_arrays(sizes[np.argsort(names)], stacked, log=True)
    return case(net, {}, {net.variables[names[0]]: truth[labels[0]]})


def leaves(rng, count: int, size: int = 2) -> list[np.ndarray]:
    """Tables under which a parent's first state leaves its child free, and the others do not."""
    sure = rng.uniform(1.5, 3, (count, size, 1)) * (np.arange(size) > 0)[:, None]
    return list(sure * (rng.integers(2, size=(count, size, 1)) == np.arange(2)))


def wide_hub(rng, num_leaves: int = 2000) -> Case:
    fields = [np.zeros(2), *rng.normal(0, 0.3, (num_leaves, 2))]
    return tree(rng, [0] * num_leaves, leaves(rng, num_leaves), fields)


def hub_of_many_states(rng) -> Case:
    size, count = rng.choice([20, 50, 120]), 200
    fields = [np.zeros(size), *rng.normal(0, 0.3, (count, 2))]
    return tree(rng, [0] * count, leaves(rng, count, size), fields)


def hubs_of_a_hub(rng) -> Case:
    """The root has few neighbours, each of them a hub."""
    count, each = rng.integers(3, 12), rng.integers(20, 60)
    parents = [0] * count + list(1 + np.arange(count).repeat(each))
    return _balanced(rng, parents, [rng.uniform(3, 8) * SAME] * count + leaves(rng, count * each))


def spread_hub(rng) -> Case:
    """A spine of near copies, with a few leaves on each, acts as one hub and has none."""
    count, each = rng.integers(30, 100), rng.integers(2, 6)
    parents = [*range(count - 1), *np.arange(count).repeat(each)]
    ties = [rng.uniform(8, 14) * SAME] * (count - 1)
    return _balanced(rng, parents, ties + leaves(rng, count * each))


def branching(rng) -> Case:
    """Strong ties among three states, with no variable unlike the others."""
    count = rng.integers(300, 1000)
    parents = np.arange(count) // rng.integers(2, 5)
    pairs = rng.uniform(4, 7) * np.eye(3) + rng.normal(0, 0.1, (count, 3, 3))
    return tree(rng, parents, list(pairs), list(rng.normal(0, 0.1, (count + 1, 3))))


def _balanced(rng, parents: list, pairs: list[np.ndarray]) -> Case:
    """With fields that nearly cancel what each variable's leaves prefer."""
    fields, inner = rng.normal(0, 0.1, (len(parents) + 1, 2)), set(parents)
    for child, (parent, pair) in enumerate(zip(parents, pairs, strict=True), start=1):
        if child not in inner:
            fields[parent] -= logsumexp(pair + fields[child], axis=1)
    return tree(rng, parents, pairs, list(fields))


FAMILIES = {
    family.__name__: family
    for family in (wide_hub, hub_of_many_states, hubs_of_a_hub, spread_hub, branching)
}
