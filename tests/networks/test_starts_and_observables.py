"""`js.gibbs` from a user's start, and with an observable in place of stored draws."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from energy_oracles import every_state, ising, law
from network_oracles import Z

import jaxsample as js
from jaxsample.models.evidence import Evidence
from jaxsample.networks.starts import read_start
from jaxsample.results.mixing import Averages

KEY, PLAIN = jax.random.key(0), {"updates": "single-site", "num_chains": 16}
MAGNET = js.Ising(list(itertools.combinations(range(6), 2)), 3.0)


def test_chains_begin_at_their_starts_and_agreeing_there_proves_nothing():
    start = np.repeat(np.arange(16) % 3 == 0, 6).reshape(16, 6)
    assert (js.gibbs(KEY, MAGNET, 1, start=start, burn_in=0, **PLAIN).values[:, 0] == start).all()
    stuck = js.gibbs(KEY, MAGNET, 100, start=[1] * 6, **PLAIN)
    assert stuck.values.all()
    assert not stuck.verdict
    assert "depend on their start" in str(stuck.verdict)


@pytest.mark.slow
def test_a_start_that_is_forgotten_leaves_a_good_verdict():
    assert js.gibbs(KEY, ising()[0], 1000, start=[1] * 6, **PLAIN).verdict


def test_a_start_is_completed_with_possible_hidden_states():
    links = [[[0, 1, 0], [0.5, 0, 0.5]], [[0, 1, 0], [0.6, 0.4, 0]], [[0, 1, 0], [0, 0.5, 0.5]]]
    table = js.NoisyMax(links, order=["none", "low", "high"])
    causes = [js.Node(name, [0, 1], [0.7, 0.3]) for name in "abc"]
    net = js.BayesNet([js.Node("e", ["low", "none", "high"], table, list("cab")), *causes])
    rows = every_state([3, 2, 2, 2])
    possible = net.log_weight(rows) > -np.inf
    columns = read_start(net, Evidence(), rows[possible], possible.sum())
    assert js.to_factor_graph(net).log_weight(columns.T).min() > -np.inf
    with pytest.raises(js.ArgumentError, match="probability 0"):
        js.gibbs(KEY, net, 1, start=rows[~possible][0])


@pytest.mark.slow
def test_an_observable_is_the_mean_over_the_draws_that_would_be_stored():
    model, logs = ising()

    def observable(codes):  # with a sort and a product, which no native routine could hold
        return jnp.append(jnp.sort(2 * codes - 1), model.log_weight(codes))

    found = js.gibbs(KEY, model, 3000, observable=observable, **PLAIN)
    stored = js.gibbs(KEY, model, 3000, **PLAIN).values
    assert found.by_chain[:, -1] == pytest.approx(model.log_weight(stored).mean(axis=1), abs=1e-4)
    states = np.c_[np.sort(2 * every_state(logs.shape) - 1), logs.ravel()]
    assert (np.abs(found.value - law(logs).ravel() @ states) < 1.6 * Z * found.stderr).all()
    assert found.verdict


def test_averages_are_doubted_if_chains_drift_or_disagree():
    noise = np.random.default_rng(0).normal(size=(2, 3, 32))
    assert Averages.of(noise, None).verdict
    assert "drifting" in str(Averages.of(noise + np.reshape([0, 3], (2, 1, 1)), None).verdict)
    assert "disagree" in str(Averages.of(noise + 5 * (np.arange(32) % 2), None).verdict)


def test_an_observable_must_be_traceable():
    with pytest.raises(js.ArgumentError, match="cannot be traced"):
        js.gibbs(KEY, MAGNET, 10, observable=lambda codes: int(codes[0]))
    with pytest.raises(js.ArgumentError, match="one array"):
        js.gibbs(KEY, MAGNET, 10, observable=lambda codes: {"total": codes.sum()})
