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
from jaxsample.networks.tempering.blocks import Blocks, Tally
from jaxsample.networks.tempering.modes import Modes
from jaxsample.networks.tempering.running import Path
from jaxsample.networks.tempering.strata import Strata
from jaxsample.networks.tempering.target import Target

KEY, NO_ROOM = jax.random.key(3), {"memory_budget": 2**10}


def log_total(net, evidence):
    """By enumerating the energy model that would be annealed."""
    target = Target(Problem.of(*Request.of(net, evidence)[:2]))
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


def blocks(*, plain=(1, 1), own=(0, 1), spread=0.1, families=10, finds=9, complete=True, peak=1):
    """Two modes of equal mass, and what the plain path and the second mode's own path find."""
    rng, path = np.random.default_rng(0), Path.of(np.ones(2, int))
    modes = Modes(np.ones((2, 2)), np.ones((2, 2)), np.array([9, finds]), complete)
    masses = np.array([plain, own]) * rng.uniform(0.9, 1.1, (32, 2, 2))
    hits = masses[:, [0, 1], [0, 1]]
    tally = Tally(rng.normal(0, spread, 32), masses, hits, hits.sum(axis=1) / families**0.5)
    return Blocks(Strata(modes, [path, path], [1, 1], np.arange(2), peak), tally)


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
def test_chains_that_disagree_make_way_for_tempering():
    edges, rng = js.grid_edges((10, 10)), np.random.default_rng(0)
    glass = js.Ising(edges, rng.choice([-2.5, 2.5], len(edges)), rng.normal(0, 0.1, 100))
    truth = js.query(KEY, glass.to_network(), method="exact")
    answer = js.query(KEY, glass, tolerance=0.05, max_draws=2**24, **NO_ROOM)
    assert answer.method == "tempering"
    assert (abs(answer.probabilities - truth.probabilities) <= Z * answer.stderrs).all()
    assert abs(answer.log_evidence - truth.log_evidence) <= Z * answer.log_evidence_stderr < 0.3


@pytest.mark.slow
def test_an_answer_by_chains_has_a_log_evidence():
    rng = np.random.default_rng(0)
    rbm = js.RBM(rng.normal(0, 0.3, (12, 40)), rng.normal(size=12), rng.normal(size=40))
    answer = js.query(KEY, rbm, method="gibbs", tolerance=0.05, **NO_ROOM)
    truth = logsumexp(-rbm.free_energy(np.array(list(itertools.product([0, 1], repeat=12)))))
    assert abs(answer.log_evidence - truth) <= Z * answer.log_evidence_stderr < 0.3
