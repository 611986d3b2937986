"""The contrastive gradient, against the exact one, and training with it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from energy_oracles import MODELS, every_state, ising, law
from jax.scipy.special import logsumexp
from network_oracles import Z

import jaxsample as js
from jaxsample.kernels import gibbs

KEY, COUNT = jax.random.key(0), 2**14


def drawn(logs, count):
    return every_state(logs.shape)[
        np.random.default_rng(0).choice(logs.size, count, p=law(logs).ravel())
    ]


@pytest.mark.parametrize(
    ("name", "num_visible"),
    [
        ("RBM", 4),
        pytest.param("Ising", 6, marks=pytest.mark.slow),
        pytest.param("FactorGraph", 3, marks=pytest.mark.slow),
    ],
)
def test_it_is_the_gradient_of_the_negative_log_likelihood(name, num_visible):
    model, logs = MODELS[name](0)
    data = drawn(MODELS[name](1)[1], COUNT)[:, :num_visible]

    def exact_loss(model):
        table = model.log_weight(every_state(logs.shape)).reshape(*logs.shape[:num_visible], -1)
        return logsumexp(table) - logsumexp(table[tuple(data.T)], axis=1).mean()

    @jax.jit
    def estimate(model):
        state = gibbs.init(KEY, model, np.arange(COUNT))
        return js.contrastive_gradient(KEY, model, state, data, num_sweeps=50)[0]

    found, exact = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(slopes(model))])
        for slopes in (estimate, jax.jit(jax.grad(exact_loss)))
    )
    assert np.abs(found - exact).max() < Z * np.sqrt(2 / COUNT) < np.abs(exact).max() / 3


@pytest.mark.slow
def test_training_recovers_planted_couplings():
    optax = pytest.importorskip("optax")
    edges = js.grid_edges(3, periodic=False)
    planted = js.Ising(edges, np.random.default_rng(1).uniform(-0.7, 0.7, len(edges)))
    data = drawn(planted.log_weight(every_state([2] * 9)).reshape([2] * 9), 256 * 600)
    model, optimiser = js.Ising(edges, 0.0), optax.adam(optax.cosine_decay_schedule(0.05, 600))

    def learn(carry, batch):
        model, moments, state = carry
        slopes, state = js.contrastive_gradient(KEY, model, state, batch)
        updates, moments = optimiser.update(slopes, moments)
        return (optax.apply_updates(model, updates), moments, state), None

    start = model, optimiser.init(model), gibbs.init(KEY, model, jnp.arange(256))
    (model, _, _), _ = jax.lax.scan(learn, start, data.reshape(600, 256, 9))
    assert np.asarray(model.couplings) == pytest.approx(planted.couplings, abs=0.04)
    assert np.asarray(model.fields) == pytest.approx(0, abs=0.04)


@pytest.mark.slow
def test_spins_in_place_of_codes_are_an_error_or_under_jit_not_a_number():
    model, spins = ising()[0], -np.ones((2, 6), int)
    state = gibbs.init(KEY, model, np.arange(3))
    with pytest.raises(js.ArgumentError, match="the code -1"):
        js.contrastive_gradient(KEY, model, state, spins)
    assert np.isnan(jax.jit(js.contrastive_gradient)(KEY, model, state, spins)[0].couplings).all()
