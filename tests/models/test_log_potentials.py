"""Log-potentials of any size, and the log weight of a joint state."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import jaxsample as js

KEY = jax.random.key(0)
PAIRS = np.array(list(itertools.combinations(range(5), 2)))
STATES = np.array(list(itertools.product([0, 1], repeat=5)))


def frustrated(strength):
    """Five spins that all repel, so that even the best states break four bonds; and their logs."""
    fields = np.linspace(-0.5, 0.8, 5)[:, None] * [0, 1] + strength
    batches = [(PAIRS, -strength * np.eye(2)), (np.arange(5)[:, None], fields)]
    broken = (STATES[:, PAIRS[:, 0]] == STATES[:, PAIRS[:, 1]]).sum(axis=1)
    logs = fields[np.arange(5), STATES].sum(axis=1) - strength * broken
    return js.MarkovNet.from_arrays([2] * 5, batches, log=True), logs


@pytest.mark.parametrize("strength", [1.0, 1000.0, 5000.0])
def test_an_exact_query_takes_energies_of_any_size(strength):
    net, logs = frustrated(strength)
    answer = js.query(KEY, net, method="exact")
    truth = np.exp(logs - logsumexp(logs)) @ STATES
    assert [answer.marginal(name)[1] for name in net.variables] == pytest.approx(truth)
    assert answer.log_evidence == pytest.approx(logsumexp(logs))


@pytest.mark.slow
def test_weights_far_below_their_bound_are_not_cut_off():
    def excess(strength):
        options = {"memory_budget": 1200, "max_draws": 2**14, "allow_partial": True}
        answer = js.query(KEY, frustrated(strength)[0], method="importance", **options)
        return answer.log_evidence - strength

    assert excess(5000.0) == pytest.approx(excess(30.0), abs=1e-3)  # only the best states count


@pytest.mark.slow
def test_chains_take_energies_of_a_thousand():
    factors = [
        js.Factor(["a", "b"], [[1000, -1000], [-np.inf, 1001]], log=True),
        js.Factor(["b"], [2, 1]),
    ]
    net = js.MarkovNet({"a": [0, 1], "b": [0, 1]}, factors)
    assert js.gibbs(KEY, net, 200).values.mean() == pytest.approx(np.e / (2 + np.e), abs=0.02)
    assert js.MarkovNet({"a": [0, 1], "b": [0, 1]}, net.factors).log_weight([1, 1]) == 1001


@pytest.mark.filterwarnings("ignore:.*UAI holds no names")
def test_potentials_past_a_float_are_not_written_to_a_file(tmp_path):
    with pytest.raises(js.ModelError, match="only as logs"):
        js.save(frustrated(1000.0)[0], tmp_path / "net.uai")
    js.save(frustrated(1.0)[0], tmp_path / "net.uai")
    assert js.load(tmp_path / "net.uai").log_weight(STATES) == pytest.approx(frustrated(1.0)[1])


@pytest.mark.parametrize("entry", [np.nan, np.inf])
def test_a_log_potential_must_be_a_number(entry):
    with pytest.raises(js.ModelError, match="log-potential at x0=1"):
        js.MarkovNet.from_arrays([2], [([[0]], [0, entry])], log=True)


def test_the_log_weight_of_a_noisy_node_is_that_of_its_full_table():
    links = [[[0, 1, 0], [0.2, 0.3, 0.5]], [[0, 1, 0], [0.6, 0.4, 0]], [[0, 1, 0], [0.1, 0.8, 0.1]]]
    causes = [js.Node(name, [0, 1], [0.7, 0.3]) for name in "abc"]
    effect = js.Node(
        "e", ["low", "none", "high"], js.NoisyMax(links, order=["none", "low", "high"]), list("cab")
    )
    net = js.BayesNet([effect, *causes])
    codes = np.array(list(itertools.product(range(3), *[range(2)] * 3)))
    e, a, b, c = codes.T
    truth = net.table("e")[c, a, b, e] * np.array([0.7, 0.3])[codes[:, 1:]].prod(axis=1)
    assert np.exp(net.log_weight(codes)) == pytest.approx(truth, abs=1e-15)
    assert np.exp(jax.jit(net.log_weight)(codes)) == pytest.approx(truth, abs=1e-6)


def test_what_is_no_joint_state_is_an_error_or_under_jit_not_a_number():
    net, logs = frustrated(1.0)
    codes = np.array([[0, 0, 0, 0, 1], [1, -1, 1, 1, 1]])
    with pytest.raises(js.ArgumentError, match="variable 1 the code -1"):
        net.log_weight(codes)
    with pytest.raises(js.ArgumentError, match="last axis has the 5 variables"):
        net.log_weight(codes.T)
    with jax.numpy_rank_promotion("raise"):
        assert jax.jit(net.log_weight)(codes) == pytest.approx([logs[1], np.nan], nan_ok=True)
