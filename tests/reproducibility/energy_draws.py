"""Energy models: sweeps with traced numbers, and annealing."""

import jax
import numpy as np

import jaxsample as js
from jaxsample.core.bits import host_uniforms
from jaxsample.kernels import gibbs
from jaxsample.networks.energy.weights import cost

KEY = np.array([0, 7], np.uint32)


def uniforms(stream, *shape):
    return host_uniforms(tuple(KEY), stream, shape)


def glass():
    """Of uneven degree, with odd cycles."""
    children = np.arange(1, 200).repeat(3)
    edges = np.c_[children, (children * uniforms(0, 597) * uniforms(1, 597)).astype(int)]
    return js.Ising(edges, uniforms(2, 597) - 0.5, uniforms(3, 200) - 0.5)


def machine():
    return js.RBM(uniforms(0, 150, 41) - 0.5, uniforms(1, 150) - 0.5, uniforms(2, 41) - 0.5)


def tables():
    triples, edges = 4 * uniforms(0, 10, 3, 3, 3), js.grid_edges((5, 6))
    triples[:, 0, 1] = -np.inf
    return js.FactorGraph([3] * 30, [(np.arange(30).reshape(10, 3), triples), (edges, np.eye(3))])


def swept(model):
    beta = np.arange(24, dtype=np.float32) / 16
    state = gibbs.run(KEY, model, gibbs.init(KEY, model, np.arange(24)), np.array([20]), beta=beta)[
        0
    ]
    return state.values, cost(model, state.by_variable)


def run(make):
    values, weights = jax.jit(swept)(make())
    return np.column_stack([values, *weights]).astype(np.int32)


RUNS = {
    "Ising": lambda: run(glass),
    "RBM": lambda: run(machine),
    "factor graph": lambda: run(tables),
    "annealed Ising": lambda: js.anneal(KEY, glass(), num_chains=6, num_sweeps=40).values,
}
DIGESTS = {
    "Ising": "d9fc15dcc3a37f68",
    "RBM": "73c8086853d69b98",
    "factor graph": "8917634140ddfc1c",
    "annealed Ising": "e329fc253ba86ace",
}
# An RBM's products of floats fail the audit, and are exact only because they are of small integers.
KERNELS = {"Ising": lambda: (swept, [glass()]), "factor graph": lambda: (swept, [tables()])}
