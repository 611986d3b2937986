"""Small runs of every network sampler, the digests of their draws, and their kernels."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import jaxsample as js
from jaxsample import kernels

TIGHT = 2**12
"""A memory budget that forces mini-buckets, summed terms and global moves."""


def key():
    return jax.random.key(2026)


@functools.cache
def dag():
    return js.random_dag(key(), 40, num_parents=3, num_states=3)


@functools.cache
def glass():
    return js.potts_grid(5, 3, 0.5, disorder=2.0, key=key())


def seen():
    first, second, third = dag().variables[-3:]
    states = dag().states(first)
    return {
        first: states[0],
        second: set(states[1:]),
        third: dict(zip(states, (1, 0.5, 0.1), strict=True)),
    }


def resampled(net, evidence, **settings):
    """Draws that depend on the weights as well as on the proposal."""
    draws = js.importance(key(), net, 3001, evidence=evidence, **settings)
    with warnings.catch_warnings(action="ignore", category=js.UnreliableWarning):
        return np.vstack([draws.values, draws.resample(key(), 500).values])


def chains(net, evidence=None, num_draws=20, **settings):
    draws = js.gibbs(
        key(), net, num_draws, evidence=evidence, num_chains=7, burn_in=9, thin=2, **settings
    )
    return draws.values


@functools.cache
def outbreak():
    """One common cause, or many separate ones, for 24 findings: a hub of noisy nodes."""
    causes = [js.Node(f"d{i}", [0, 1], [0.9, 0.1]) for i in range(24)]
    table = js.NoisyOr([0.8, 0.9, 0.5, 0.4], on=1, leak=0.01)
    findings = [
        js.Node(f"f{i}", [0, 1], table, ["hub", *(f"d{(i + gap) % 24}" for gap in (0, 1, 3))])
        for i in range(24)
    ]
    net = js.BayesNet([js.Node("hub", [0, 1], [1 - 1e-9, 1e-9]), *causes, *findings])
    return net, {node.name: 1 for node in findings}


RUNS = {
    "inverse CDF": lambda: np.asarray(js.inverse_cdf(key(), [0.2, 0, 1e-9, 0.5, 0.3], 1001)),
    "forward": lambda: js.forward(key(), dag(), 150_001).values,
    "rejection": lambda: js.rejection(key(), dag(), 1001, evidence=seen()).values,
    "likelihood weighting": lambda: resampled(dag(), seen(), proposal="prior"),
    "exact posterior": lambda: (
        js.sample(key(), js.load("asia"), 1001, evidence={"xray": "yes"}).values
    ),
    "mini-buckets": lambda: resampled(glass(), None, memory_budget=TIGHT),
    "single-site Gibbs": lambda: chains(dag(), seen(), updates="single-site"),
    "Gibbs with global moves": lambda: chains(glass(), memory_budget=TIGHT),
    "Gibbs with ordered starts": lambda: chains(js.ising_grid(9, 0.45, 0.01), memory_budget=TIGHT),
    "Gibbs with jumps and causes": lambda: chains(*outbreak(), 60, memory_budget=1),
}

DIGESTS = {
    "inverse CDF": "b5783ca61d957f73",
    "forward": "c6eda30a614b5a22",
    "rejection": "7d52e579d49957da",
    "likelihood weighting": "1d2ebf316896a822",
    "exact posterior": "99dac8072d06f045",
    "mini-buckets": "a61351fdef43b770",
    "single-site Gibbs": "01c4af67ea5fbd0c",
    "Gibbs with global moves": "ee5ad04ad74738ab",
    "Gibbs with ordered starts": "82aae3ece99d7b94",
    "Gibbs with jumps and causes": "99c37ff11ef4e67d",
}


def gibbs_kernel(net, evidence=None, **settings):
    def run(key, plan, chains):
        state = kernels.gibbs.init(key, plan, chains)
        return kernels.gibbs.run(key, plan, state, jnp.ones(3, int))

    return run, (key(), js.plan_gibbs(net, evidence, num_chains=8, **settings), jnp.arange(8))


def importance_kernel(net, evidence, **settings):
    plan, _ = js.plan_importance(net, evidence, **settings)
    return kernels.importance.sample, (key(), plan, jnp.arange(256))


KERNELS = {
    "inverse CDF": lambda: (
        kernels.categorical.sample,
        (key(), js.thresholds([0.2, 0.5, 0.3]), jnp.arange(256)),
    ),
    "forward": lambda: (kernels.forward.sample, (key(), js.plan_forward(dag()), jnp.arange(256))),
    "rejection": lambda: (
        functools.partial(kernels.rejection.sample, num_draws=100, max_draws=10**6),
        (key(), *js.plan_rejection(dag(), seen())),
    ),
    "likelihood weighting": lambda: importance_kernel(dag(), seen(), proposal="prior"),
    "mini-buckets": lambda: importance_kernel(glass(), None, memory_budget=TIGHT),
    "single-site Gibbs": lambda: gibbs_kernel(dag(), seen(), updates="single-site"),
    "Gibbs with global moves": lambda: gibbs_kernel(glass(), memory_budget=TIGHT),
    "Gibbs with jumps and causes": lambda: gibbs_kernel(*outbreak(), memory_budget=1),
}
