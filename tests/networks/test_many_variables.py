"""Elimination is limited by its tables alone, and keeps to its budget."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import jaxsample as js
from jaxsample.models.evidence import Evidence
from jaxsample.networks.elimination.eliminator import BYTES_TO_SOLVE, Eliminator, exact_joint
from jaxsample.networks.elimination.ordering import MOST_SEARCHED
from jaxsample.networks.independent import proposals
from jaxsample.networks.problem import Problem
from jaxsample.runtime.tiling import CPU

KEY = np.zeros(2, np.uint32)

PARENTS = {
    "chain": lambda nodes, rng: nodes - 1,
    "star": lambda nodes, rng: 0 * nodes,
    "random": lambda nodes, rng: rng.integers(nodes),
    "caterpillar": lambda nodes, rng: (nodes - 1) // 3 * 3,
}


def belief_propagation(parents, pairs, fields):
    """Marginals, log Z and the greatest log weight of a tree in which parents come first."""
    sums, maxima, sent = fields.copy(), fields.copy(), np.zeros_like(fields)
    for node in range(len(fields) - 1, 0, -1):
        sent[node] = np.logaddexp.reduce(pairs[node - 1] + sums[node], axis=1)
        sums[parents[node - 1]] += sent[node]
        maxima[parents[node - 1]] += (pairs[node - 1] + maxima[node]).max(axis=1)
    log_total = logsumexp(sums[0])
    for node, parent in enumerate(parents, start=1):
        sums[node] += np.logaddexp.reduce(pairs[node - 1].T + sums[parent] - sent[node], axis=1)
    return softmax(sums, axis=1), log_total, maxima[0].max()


@pytest.mark.parametrize(("shape", "states"), [*((shape, 3) for shape in PARENTS), ("chain", 12)])
def test_trees_in_any_numbering_match_belief_propagation(shape, states):
    rng, count = np.random.default_rng(0), 2500
    nodes, labels = np.arange(1, count), rng.permutation(count)
    parents = PARENTS[shape](nodes, rng)
    pairs, fields = rng.normal(size=(count - 1, states, states)), rng.normal(size=(count, states))
    factors = [(labels[np.c_[parents, nodes]], pairs), (labels[:, None], fields)]
    net = js.MarkovNet.from_arrays([states] * count, factors, log=True)
    marginals, log_total, highest = belief_propagation(parents, pairs, fields)
    budget = 2 * BYTES_TO_SOLVE * pairs.size * (states if states < 12 else 1)
    answer = js.query(KEY, net, method="exact", memory_budget=budget)
    np.testing.assert_allclose(
        answer.probabilities.reshape(count, -1)[labels], marginals, atol=1e-9
    )
    assert answer.log_evidence == pytest.approx(log_total, rel=1e-12)
    best = js.most_probable(KEY, net)
    assert best.log_weight == pytest.approx(highest) == net.log_weight(best.values)


def strip(width, length):
    """The edges of a ladder, numbered at random."""
    cells = np.random.default_rng(0).permutation(width * length).reshape(length, width)
    along = np.c_[cells[:-1].ravel(), cells[1:].ravel()]
    return np.r_[along, np.c_[cells[:, :-1].ravel(), cells[:, 1:].ravel()]]


def by_transfer_matrix(width, length, coupling):
    """log Z of a long ladder of spins."""
    spins = 2 * np.indices([2] * width).reshape(width, -1).T - 1
    rungs = np.exp(coupling * (spins[:, 1:] * spins[:, :-1]).sum(axis=1) / 2)
    values, vectors = np.linalg.eigh(rungs[:, None] * np.exp(coupling * spins @ spins.T) * rungs)
    return (length - 1) * np.log(values[-1]) + 2 * np.log(abs(rungs @ vectors[:, -1]))


def spins(count, edges, coupling):
    table = coupling * np.array([[1, -1], [-1, 1]])
    return js.MarkovNet.from_arrays([2] * count, [(edges, table)], log=True)


@pytest.mark.parametrize(("width", "length"), [(2, 30_000), (3, 1000), (6, 500)])
def test_ladders_have_the_partition_function_of_their_transfer_matrix(width, length):
    net = spins(width * length, strip(width, length), 0.4)
    log_total = by_transfer_matrix(width, length, 0.4)
    answer = js.query(KEY, net, memory_budget=BYTES_TO_SOLVE * len(net) * 2 ** (width + 2))
    assert (answer.method, answer.log_evidence) == ("exact", pytest.approx(log_total, rel=1e-11))


@pytest.mark.parametrize("length", [2000, MOST_SEARCHED])
def test_a_long_tail_does_not_stop_the_search_for_a_good_order_of_the_rest(length):
    """The rest is a ring with random chords, which only a search orders within the budget."""
    ring, tail = np.arange(100), np.arange(100, 100 + length)
    chords = np.random.default_rng(0).permutation(ring).reshape(-1, 2)
    edges, options = np.r_[np.c_[ring, np.roll(ring, 1)], chords], {"memory_budget": 2**26}
    core = js.query(KEY, spins(100, edges, 0.3), method="exact", **options).log_evidence
    net = spins(tail[-1] + 1, np.r_[edges, np.c_[tail - 1, tail]], 0.3)
    answer = js.query(KEY, net, method="exact", **options)
    assert answer.log_evidence == pytest.approx(core + len(tail) * np.log(2 * np.cosh(0.3)))


@pytest.mark.parametrize("budget", [1, 2**31])
def test_a_wide_lattice_is_refused_for_its_tables(budget):
    with pytest.raises(js.TooLargeError, match="larger tables than the memory_budget"):
        js.query(KEY, spins(230**2, strip(230, 230), 0.3), method="exact", memory_budget=budget)


def test_a_rare_cause_of_very_many_readings_is_found_and_drawn():
    count, parts = MOST_SEARCHED + 1, np.array([[0.5, 0.5], [0.49, 0.51]])
    readings = np.array([[0.8, 0.2], [0.2, 0.8]])
    parents = np.r_[-1, [0] * count, 1 : count + 1][:, None]
    tables = np.repeat([[[0.999, 0.001]] * 2, parts, readings], [1, count, count], axis=0)
    net, ones = js.BayesNet.from_arrays(parents, tables), round(0.5058 * count)
    seen = {f"x{count + 1 + number}": int(number < ones) for number in range(count)}
    logs = np.log([0.999, 0.001]) + np.log(parts @ readings) @ [count - ones, ones]
    answer = js.query(KEY, net, evidence=seen)
    assert answer.log_evidence == pytest.approx(logsumexp(logs), rel=1e-12)
    np.testing.assert_allclose(answer.marginal("x0"), softmax(logs), rtol=1e-7)
    draws = js.sample(KEY, net, 64, evidence=seen)
    assert draws.method == "exact"
    assert draws.values[:, 1 : ones + 1].mean() == pytest.approx(answer.marginal("x1")[1], abs=4e-3)


@pytest.mark.slow
def test_a_chain_of_a_million_spins_is_exact_and_is_drawn_exactly():
    count, agree = 10**6, np.exp(2) / (2 * np.cosh(2))
    net = spins(count, np.c_[: count - 1, 1:count], 2.0)
    answer = js.query(KEY, net, evidence={"x0": 1})
    assert answer.log_evidence == pytest.approx((count - 1) * np.log(2 * np.cosh(2)), rel=1e-12)
    expected = (1 + np.tanh(2) ** np.arange(1, count)) / 2
    np.testing.assert_allclose(answer.probabilities[1::2], expected, atol=1e-9)
    draws = js.sample(KEY, net, 4, evidence={"x0": 1})
    assert draws.method == "exact"
    assert (np.diff(draws.values, axis=1) == 0).mean() == pytest.approx(agree, abs=4e-4)


def test_the_joint_of_far_apart_variables_includes_an_observed_one():
    net, seen = spins(30, np.c_[:29, 1:30], 1.0), Evidence(((0, (0.0, 1.0)),))
    joint = exact_joint(Problem.of(net, seen), [29, 0, 10], 2**20)

    def apart(steps):
        return (1 + np.tanh(1) ** steps * np.array([[1, -1], [-1, 1]])) / 2

    np.testing.assert_allclose(joint, np.einsum("a,ab,bc->cab", [0, 1], apart(10), apart(19)))


def clique(count, states):
    edges = np.column_stack(np.triu_indices(count, 1))
    tables = np.random.default_rng(0).normal(size=(len(edges), states, states))
    return js.MarkovNet.from_arrays([states] * count, [(edges, tables)], log=True)


def peak_bytes(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("count", "states"), [(19, 2), (4, 30)])
def test_a_budget_that_just_fits_covers_the_peak_of_an_exact_query(count, states):
    net = clique(count, states)
    budget = BYTES_TO_SOLVE * sum(states**power for power in range(1, count + 1))
    js.query(KEY, clique(2, 2))  # imports would count too
    assert peak_bytes(lambda: js.query(KEY, net, method="exact", memory_budget=budget)) < budget


@pytest.mark.parametrize(("count", "states"), [(18, 2), (30, 2), (12, 8)])
def test_a_proposal_and_its_copy_on_the_device_keep_to_the_budget(count, states):
    eliminator, plans = Eliminator(Problem.of(clique(count, states), Evidence()), 2**24), []

    def propose():
        recipe = proposals.eliminated(eliminator, tighten=True)
        plans.append(recipe.lay_out(CPU, 64))

    peak, (plan,) = peak_bytes(propose), plans
    assert peak + plan.schedule.lookups.entries.nbytes * (2 if plan.weights else 1) < 2**24
