"""Annealing, against enumeration and planted optima."""

import jax
import numpy as np
import pytest
from energy_oracles import MODELS, every_state, ising

import jaxsample as js

KEY = jax.random.key(0)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_the_default_schedule_suits_energies_of_any_size(name, scale):
    model, logs = MODELS[name]()
    found = js.anneal(KEY, jax.tree.map(lambda leaf: leaf * scale, model), num_sweeps=200)
    assert found.log_weights / scale == pytest.approx(logs[tuple(found.values.T)])
    assert np.median(found.log_weights) / scale == pytest.approx(logs.max())


def test_two_betas_are_the_ends_of_a_geometric_schedule():
    found = js.anneal(KEY, ising()[0], num_sweeps=30, beta=(0.1, 9))
    assert found.betas == pytest.approx(np.geomspace(0.1, 9, 30))


def test_a_chain_returns_its_best_state_and_not_its_last():
    model, logs = ising()
    found = js.anneal(KEY, model, num_sweeps=30, beta=np.append(np.geomspace(0.1, 9, 29), 0))
    assert np.median(found.log_weights) == pytest.approx(logs.max())
    assert found.to_pandas()["log_weight"].tolist() == found.log_weights.tolist()


@pytest.mark.slow
def test_the_likeliest_explanation_of_evidence_through_a_deterministic_node():
    net, codes = js.load("asia"), every_state([2] * 8)
    yes = {
        name: codes[:, v] == net.states(name).index("yes") for v, name in enumerate(net.variables)
    }
    weights = np.exp(net.log_weight(codes)) * yes["xray"] * np.where(yes["dysp"], 0.9, 0.2)
    found = js.anneal(KEY, net, evidence={"xray": "yes", "dysp": {"yes": 0.9, "no": 0.2}})
    assert found.log_weight == pytest.approx(np.log(weights.max()))
    assert found.states == {
        name: "yes" if is_yes[weights.argmax()] else "no" for name, is_yes in yes.items()
    }


@pytest.mark.slow
def test_a_planted_ground_state_of_a_frustrated_graph_is_found():
    """Loops that each break one bond (Hen et al. 2015) leave the planted state a ground state."""
    random = np.random.default_rng(0)
    loops = np.array([random.choice(300, 6, replace=False) for _ in range(250)])
    edges, planted = (
        np.c_[loops.ravel(), np.roll(loops, 1, 1).ravel()],
        random.integers(2, size=300),
    )
    signs = (2 * planted[edges] - 1).prod(axis=1) * np.tile([-1, 1, 1, 1, 1, 1], len(loops))
    model = js.Ising(edges, signs, np.zeros(300))
    assert js.anneal(KEY, model, num_sweeps=2000).log_weight == 4 * len(loops)
    assert js.anneal(KEY, model, num_sweeps=1).log_weight < 4 * len(loops)
    assert js.anneal(KEY, model, num_sweeps=1, beta=[0.0], start=planted).log_weights.min() == 1000


@pytest.mark.slow
def test_a_start_gets_states_for_the_hidden_variables_of_a_noisy_node():
    causes = [js.Node(f"c{n}", [0, 1], [0.9 - n / 50, 0.1 + n / 50]) for n in range(14)]
    effect = js.Node("e", [1, 0], js.NoisyOr([0.5] * 14, on=1), [c.name for c in causes[::-1]])
    net, start = js.BayesNet([*causes, effect]), [0] * 13 + [1, 0]
    found = js.anneal(KEY, net, evidence={"e": 1}, start=start, num_sweeps=1, beta=[0.0])
    assert (found.values == start).all()


@pytest.mark.slow
def test_every_chain_ends_in_an_allowed_state_where_those_are_rare():
    links = np.c_[np.arange(199), np.arange(1, 200)]
    equal = np.where(np.eye(3), 0, -np.inf)
    model = js.FactorGraph([3] * 200, [(links, equal), ([[0]], [0.0, 1.0, 2.0])])
    found = js.anneal(KEY, model, num_sweeps=10)
    assert (found.values == found.values[:, :1]).all()
    assert found.log_weights.tolist() == found.values[:, 0].tolist()


@pytest.mark.slow
def test_a_large_penalty_does_not_hide_small_energies():
    model, logs = ising()
    edges, couplings = np.vstack([model.edges, [6, 7]]), np.append(model.couplings, 1e5)
    found = js.anneal(KEY, js.Ising(edges, couplings, np.append(model.fields, [0, 0])))
    assert found.log_weight - 1e5 == pytest.approx(logs.max())


@pytest.mark.slow
def test_zeros_that_no_state_meets_are_an_error():
    odd = js.FactorGraph([2] * 3, [([[0, 1], [1, 2], [2, 0]], [[-np.inf, 0], [0, -np.inf]])])
    with pytest.raises(js.ImpossibleEvidenceError):
        js.anneal(KEY, odd, num_sweeps=10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beta": (0, 1)}, "two positive numbers"),
        ({"beta": [1, 2, 3]}, "each of the 1,000 sweeps"),
        ({"start": np.zeros((3, 6), int)}, "each of the 16 chains"),
        ({"start": [0] * 6, "evidence": {"2": 1}}, "2=-1, which the evidence rules out"),
        ({"do": {"0": 1}}, "Bayesian network"),
    ],
)
def test_faulty_options_are_refused(options, message):
    with pytest.raises(js.ArgumentError, match=message):
        js.anneal(KEY, ising()[0], **options)
