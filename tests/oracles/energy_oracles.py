"""Small energy models, each with its table of log weights from the textbook formula."""

import itertools

import numpy as np
from scipy.special import softmax

import jaxsample as js


def every_state(sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


def law(logs, beta=1.0):
    """Zeros stay zeros at any temperature."""
    return softmax(np.where(logs > -np.inf, beta * np.nan_to_num(logs, neginf=0), -np.inf))


def ising(seed=0):
    """A hub, a triangle, a double edge and a spin with no edge."""
    edges = [(0, 1), (0, 2), (0, 3), (4, 0), (1, 2), (3, 4), (4, 3)]
    random = np.random.default_rng(seed)
    couplings, fields = random.normal(0, 0.5, len(edges)), random.normal(0, 0.5, 6)
    spins = 2 * every_state([2] * 6) - 1
    bonds = sum(c * spins[:, i] * spins[:, j] for c, (i, j) in zip(couplings, edges, strict=True))
    return js.Ising(edges, couplings, fields), (bonds + spins @ fields).reshape([2] * 6)


def rbm(seed=0):
    random = np.random.default_rng(seed)
    weights, first, second = (random.normal(0, 1, shape) for shape in ((4, 2), 4, 2))
    visible, hidden = np.hsplit(every_state([2] * 6), [4])
    logs = np.einsum("nv,vh,nh->n", visible, weights, hidden) + visible @ first + hidden @ second
    return js.RBM(weights, first, second), logs.reshape([2] * 6)


def factor_graph(seed=0):
    """Three orders, unlike numbers of states, a shared table, and zeros."""
    random, sizes = np.random.default_rng(seed), [2, 3, 2, 5, 1, 2]
    triple, pairs, shared, single = (
        random.normal(0, 0.7, shape) for shape in ((1, 5, 2, 3), (2, 2, 3), (2, 2), (1, 5))
    )
    triple[0, 4, 1] = pairs[1, 0, 2] = -np.inf
    a, b, c, d, _, f = every_state(sizes).T
    logs = triple[0, d, a, b] + pairs[0, c, b] + pairs[1, f, b] + single[0, d]
    batches = [
        ([[3, 0, 1]], triple), ([[2, 1], [5, 1]], pairs),
        ([[0, 2], [5, 2]], shared), ([[3]], single),
    ]  # fmt: skip
    return js.FactorGraph(sizes, batches), (logs + shared[a, c] + shared[f, c]).reshape(sizes)


MODELS = {"Ising": ising, "RBM": rbm, "FactorGraph": factor_graph}
