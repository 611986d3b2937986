"""Population annealing against enumeration and closed forms, and what its verdict refuses."""

import itertools

import jax
import numpy as np
import pytest
from network_models import FINDINGS, assert_close, random_problem, tangle
from network_oracles import Z
from scipy.special import logsumexp

import jaxsample as js
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Request
from jaxsample.networks.tempering.estimates import BlockEstimates, BlockSums
from jaxsample.networks.tempering.references import References
from jaxsample.networks.tempering.running import Path
from jaxsample.networks.tempering.strata import Strata
from jaxsample.networks.tempering.target import Target, with_first_causes

KEY, NO_ROOM = jax.random.key(3), {"memory_budget": 2**10}


def log_total(net, evidence):
    """By enumerating the energy model that would be annealed."""
    problem = Problem.of(*Request.of(net, evidence)[:2])
    target = Target(with_first_causes(net, problem, np.zeros((len(net.sizes), 0), int))[0])
    rows = np.array(list(np.ndindex(*target.sizes)))
    logs = target.model.log_weight(rows)
    return target.log_origin - logs[0] + logsumexp(logs[target.possible(rows.T)])


@pytest.mark.parametrize("seed", range(60))
def test_the_energy_model_has_the_posteriors_total(seed):
    model, evidence = random_problem(seed)
    try:
        truth = js.query(KEY, model.net, evidence=evidence, method="exact").log_evidence
    except js.ImpossibleEvidenceError:
        return
    assert log_total(model.net, evidence) == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_first_causes_add_up_to_a_noisy_nodes_likelihood(seed):
    rng, causes = np.random.default_rng(seed), list("abcd")
    nodes = [js.Node(name, [0, 1], rng.dirichlet([1, 1])) for name in causes]
    for name in "xy":
        effects = [[[1, 0, 0], rng.dirichlet([1, 1, 1])] for _ in causes]
        leak = rng.dirichlet([9, 1, 1]) if seed % 2 else [1, 0, 0]
        nodes.append(js.Node(name, range(3), js.NoisyMax(effects, leak), causes))
    net, evidence = js.BayesNet(nodes), {"x": 2, "y": seed % 3, "a": seed // 5}
    truth = js.query(KEY, net, evidence=evidence, method="exact").log_evidence
    assert log_total(net, evidence) == pytest.approx(truth, abs=1e-5)


@pytest.mark.slow
def test_zeros_and_every_kind_of_finding():
    model = tangle(zeros=0.3)
    options, truth = {"evidence": FINDINGS, "method": "tempering"}, model.posterior(FINDINGS)
    answer = js.query(KEY, model.net, **options)
    assert (answer.method, answer.basis) == ("tempering", "unbounded")
    assert_close(answer, truth)

    draws = js.sample(KEY, model.net, 5000, **options)
    joint = draws.joint(["a", "d", "i"])
    assert (abs(joint.probability - truth.table("a", "d", "i").ravel()) <= Z * joint.stderr).all()
    assert (model.net.log_weight(draws.values) > -np.inf).all()
    chunks = js.stream(KEY, model.net, 5000, chunk_size=2000, **options)
    assert np.array_equal(np.vstack([chunk.values for chunk in chunks]), draws.values)


def blocks(*, plain=(1, 1), spread=0.1, families=10, finds=9, complete=True, peak=1, unreached=0):
    """Two modes of equal mass, and what the plain path and the second mode's own path find."""
    rng, path = np.random.default_rng(0), Path.of(np.ones(2, int))
    modes = References(
        np.ones((2, 2)), np.ones((2, 2)), np.array([9, finds]), np.empty(0), complete
    )
    masses = np.array([plain, (0, 1)]) * rng.uniform(0.9, 1.1, (32, 2, 2))
    hits = masses[:, [0, 1], [0, 1]]
    tally = BlockSums(rng.normal(0, spread, 32), masses, hits, hits.sum(axis=1) / families**0.5)
    return BlockEstimates(Strata(modes, [path, path], [1, 1], np.arange(2), peak, unreached), tally)


@pytest.mark.parametrize("sound", [{}, {"plain": (1, 0)}, {"finds": 1, "complete": False}])
def test_modes_that_were_weighed_pass(sound):
    found = blocks(**sound)
    assert found.verdict
    assert found.marginals[0] == pytest.approx([0.5, 0.5], abs=0.02)
    assert abs(found.log_evidence.value - np.log(2)) < Z * found.log_evidence.stderr < 0.2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"spread": 3}, "disagree on log Z"),
        ({"unreached": 5}, "far outweigh"),
        ({"families": 1}, "too few families"),
        ({"plain": (1, 1.5)}, "mass that the others missed"),
        ({"peak": 10}, "mass that the others missed"),
        ({"plain": (1, 0), "finds": 1}, "found only once"),
        ({"plain": (1, 0), "complete": False}, "too many to list"),
    ],
)
def test_the_verdict_names_each_fault(fault, message):
    verdict = blocks(**fault).verdict
    assert not verdict
    assert message in verdict.message


def test_a_mode_goes_back_to_the_plain_path_if_that_finds_more_of_it():
    assert blocks(plain=(1, 0.2)).revised() is None
    found = blocks(plain=(1, 2))
    assert (found.revised().owners.tolist(), len(found.revised().paths)) == ([0, 0], 1)
    assert found.marginals[1].min() > 0.2


@pytest.mark.slow
def test_a_mode_that_annealing_misses_is_weighed():
    """A hub that is on pulls all spins up. While the model is warm, its price outweighs that."""
    count, coupling = 120, 2.0
    spins = np.arange(1, count + 1)
    price = count * (np.logaddexp(coupling, -coupling) - np.log(2))
    hub = np.c_[np.zeros(count, int), spins], np.array([[[0, 0], [-coupling, coupling]]] * count)
    batches = [hub, ([[0]], [[0, 1 - price]])]
    net = js.MarkovNet.from_arrays([2] * (count + 1), batches, log=True)
    answer = js.query(KEY, net, method="tempering", tolerance=0.03, **NO_ROOM)
    assert abs(answer.probabilities[1] - 1 / (1 + np.exp(-1))) <= Z * answer.stderrs[1]
    truth = count * np.log(2) + np.logaddexp(0, 1)
    assert abs(answer.log_evidence - truth) <= Z * answer.log_evidence_stderr < 0.3
    assert "references" in answer.verdict.message


@pytest.mark.slow
def test_countless_light_modes_behind_a_hub_are_not_ignored():
    """With the hub on, 40 pairs of spins freeze either way, and together hold most of the mass."""
    count, spins = 40, np.arange(1, 81)
    pairs = np.c_[np.zeros(count, int), spins.reshape(-1, 2)]
    tables = np.array([[np.zeros((2, 2)), 12 * np.eye(2)]] * count)
    price = count * np.log((1 + np.exp(12)) / 2)
    batches = [(pairs, tables), ([[0]], [[0, 2 - price]])]
    net = js.MarkovNet.from_arrays([2] * 81, batches, log=True)
    answer = js.query(KEY, net, method="tempering", tolerance=0.05, allow_partial=True)
    assert abs(answer.probabilities[1] - 1 / (1 + np.exp(-2))) <= Z * answer.stderrs[1] < 0.3


@pytest.mark.slow
def test_chains_that_disagree_make_way_for_tempering():
    edges, rng = js.grid_edges((10, 10)), np.random.default_rng(0)
    glass = js.Ising(edges, rng.choice([-2.5, 2.5], len(edges)), rng.normal(0, 0.1, 100))
    truth = js.query(KEY, glass.to_network(), method="exact")
    answer = js.query(KEY, glass, tolerance=0.05, max_draws=2**23, **NO_ROOM)
    assert answer.method == "tempering"
    assert (abs(answer.probabilities - truth.probabilities) <= Z * answer.stderrs).all()
    assert abs(answer.log_evidence - truth.log_evidence) <= Z * answer.log_evidence_stderr < 0.3
    draws = js.sample(KEY, glass, 500, max_draws=2**24, **NO_ROOM)
    assert draws.method == "tempering"
    for name in glass.variables:
        assert (abs(draws.marginal(name) - truth.marginal(name)) <= Z * draws.stderr(name)).all()


@pytest.mark.slow
def test_an_answer_by_chains_has_a_log_evidence():
    rng = np.random.default_rng(0)
    rbm = js.RBM(rng.normal(0, 0.3, (12, 40)), rng.normal(size=12), rng.normal(size=40))
    answer = js.query(KEY, rbm, method="gibbs", tolerance=0.05, **NO_ROOM)
    truth = logsumexp(-rbm.free_energy(np.array(list(itertools.product([0, 1], repeat=12)))))
    assert abs(answer.log_evidence - truth) <= Z * answer.log_evidence_stderr < 0.3
