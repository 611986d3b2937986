"""Posteriors whose chains could all miss a mode. False alarms: `RISK` for each comparison.

A small `memory_budget` stands for a model that is too large to eliminate.
"""

import itertools

import numpy as np
import pytest
from network_models import Model
from network_oracles import Z, fits, noisy_max_table
from scipy.special import expit

import jaxsample as js
from jaxsample.networks.gibbs.modes.beliefs import BeliefPropagation
from jaxsample.networks.gibbs.modes.ordered import ordered_starts
from jaxsample.networks.gibbs.modes.search import find_modes
from jaxsample.networks.independent import search
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Request
from jaxsample.results.mixing import SweepTraits
from jaxsample.results.samples import Samples

TINY = {"memory_budget": 2**10}


def stars(priors, num_leaves=80):
    """Hubs whose leaves have rows that sum to 1, so that each hub's marginal is its prior.

    From random leaves a hub falls to state 0, and every other state holds it as firmly.
    """
    rng, factors, sizes = np.random.default_rng(0), [], [len(prior) for prior in priors]
    for hub, prior in enumerate(priors):
        leaves = len(sizes) + np.arange(num_leaves)
        chances = rng.choice([0.05, 0.95], (num_leaves, len(prior)))
        chances[:, 0] = 0.5
        pairs = np.column_stack([np.full(num_leaves, hub), leaves])
        factors += [(pairs, np.stack([1 - chances, chances], axis=-1)), ([[hub]], prior)]
        factors += [(np.column_stack([leaves, np.roll(leaves, 1)]), np.ones((2, 2)))]  # for loops
        sizes += [2] * num_leaves
    return js.MarkovNet.from_arrays(sizes, factors)


def modes_of(net, ties):
    logs, _ = Problem.of(net, Request.of(net).evidence).clamped()
    scopes = [stack.scopes for stack in logs]
    return find_modes(
        BeliefPropagation(logs, net.sizes, np.arange(len(net))), scopes, ties, shifts=False
    )


def assert_marginal(result, variable, truth):
    assert result.verdict
    errors = result.stderr(variable).to_numpy()
    assert errors.max() < 0.02
    assert (np.abs(result.marginal(variable).to_numpy() - truth) <= Z * errors).all()


@pytest.mark.slow
def test_hubs_of_several_states_get_their_true_masses(key):
    priors = [0.05, 0.6, 0.35], [0.2, 0.8]
    draws = js.gibbs(key, stars(priors), 600, burn_in=200, **TINY)
    assert_marginal(draws, "x0", priors[0])
    assert_marginal(draws, "x1", priors[1])
    assert draws.basis == "chains"


def test_beliefs_weigh_the_states_of_a_hub_in_a_tree_exactly():
    net, prior = stars([[0.1, 0.7, 0.2]]), np.array([0.7, 0.2, 0.1])
    modes = modes_of(net, np.array([80.0] + [1.0] * 80))
    ((first, *others),) = modes.found
    weights = np.exp([mode.log_totals.sum() - first.log_totals.sum() for mode in (first, *others)])
    assert (modes.hubs.tolist(), modes.complete) == ([0], True)
    assert weights == pytest.approx(prior / 0.7, rel=1e-2)


def test_more_heavy_modes_than_can_be_listed_get_no_jumps():
    """Jumps among some of them would make the chains agree, and hide the rest."""
    ties = np.array([60.0] + [1.0] * 60)
    assert modes_of(stars([np.ones(100)], 60), ties).complete
    assert not modes_of(stars([np.ones(140)], 60), ties).complete


@pytest.mark.slow
def test_textbook_sweeps_are_started_in_every_mode_and_so_refused(key):
    draws = js.gibbs(key, stars([[0.01, 0.99]]), 100, updates="single-site", **TINY)
    assert "'x0'" in draws.verdict.message
    assert not draws.verdict


@pytest.mark.slow
def test_a_planted_phase_is_found_and_weighed(key):
    """Every three spins prefer their product in one state, so a sum over overlaps is exact."""
    count, coupling, spins = 24, 0.0085, np.random.default_rng(0).choice([-1, 1], 24)
    triples = np.array(list(itertools.combinations(range(count), 3)))
    parity = -((-1.0) ** np.indices([2] * 3).sum(axis=0))
    tables = np.exp(coupling * spins[triples].prod(axis=1)[:, None, None, None] * parity)
    totals = np.arange(-count, count + 1, 2)
    ways = np.polynomial.polynomial.polypow([1, 1], count)
    weights = ways * np.exp(coupling * (totals**3 - (3 * count - 2) * totals) / 6)
    up = (1 + spins[0] * np.average(totals, weights=weights) / count) / 2
    draws = js.gibbs(key, js.MarkovNet.from_arrays([2] * count, [(triples, tables)]), 1000, **TINY)
    assert "jumps" in draws.estimator.traits.description
    assert_marginal(draws, "x0", [1 - up, up])


def test_a_state_that_few_starts_lead_to_is_found():
    """It outweighs all the rest by 30 nats, but pulls only on states that are near it."""
    rng, count = np.random.default_rng(0), 80
    planted, fours = rng.integers(2, size=count), np.argsort(rng.random((3500, count)))[:, :4]
    parities = np.indices([2] * 4).sum(axis=0) + planted[fours].sum(axis=1).reshape(-1, 1, 1, 1, 1)
    net = js.MarkovNet.from_arrays([2] * count, [(fours, np.exp(0.025 * (-1.0) ** parities))])
    ((heaviest, *_),) = modes_of(net, np.full(count, 25.0)).found
    assert abs((heaviest.marginals[1::2].round() == planted).mean() - 0.5) == 0.5


def hidden_potts(pairs, size, coupling):
    """Potts's model with each variable's states shuffled, and a faint field towards label 0."""
    count = pairs.max() + 1
    labels = np.argsort(np.random.default_rng(0).random((count, size)))
    same = labels[pairs[:, 0], :, None] == labels[pairs[:, 1], None, :]
    fields = np.arange(count)[:, None], np.exp(20 / count * (labels == 0))
    net = js.MarkovNet.from_arrays([size] * count, [(pairs, np.exp(coupling * same)), fields])
    return net, labels


def test_the_ordered_phase_of_a_large_sparse_model_is_found():
    """On a random graph of degree 4, the cavity equations put 0.89 of the variables in label 0."""
    rng = np.random.default_rng(0)
    pairs = np.concatenate([rng.permutation(1000).reshape(-1, 2) for _ in range(4)])
    net, labels = hidden_potts(pairs, 8, 1.3)
    (modes,) = modes_of(net, np.full(1000, 5.2)).found
    shares = [mode.marginals[labels.ravel() == 0].mean() for mode in modes]
    assert shares == pytest.approx([0.892, 0.137], abs=0.005)


@pytest.mark.parametrize("last_size", [2, 3])
def test_magnets_that_disorder_leads_astray_are_each_found_on_their_heavy_side(last_size):
    """A core orders first, against the field on its fringe. That wins only in the first magnet."""
    rng, members = np.random.default_rng(0), np.arange(4000).reshape(2, 2, -1)
    edges = [[[0, 2000]]]
    for core, fringe in members:
        edges += [rng.permutation(part).reshape(-1, 2) for part in [core] * 10 + [fringe] * 4]
        edges += [np.column_stack([core, rng.permutation(fringe)]) for _ in range(2)]
    edges, spins = np.vstack(edges), np.outer(rng.choice([-1, 1], 4000), [-1, 1])
    fields = np.repeat([-0.2, 0.25, -0.2, 0.15], 1000)[:, None] * spins
    factors = [(edges, 0.3 * spins[edges[:, 0], :, None] * spins[edges[:, 1], None])]
    factors += [(members.reshape(-1, 1), fields), ([[4000]], np.zeros(last_size))]
    net = js.MarkovNet.from_arrays([2] * 4000 + [last_size], factors, log=True)
    ((best, *_),) = modes_of(net, np.full(len(net), 7.2)).found
    means = (best.marginals[:8000].reshape(-1, 2) * spins).sum(axis=1)
    assert means.reshape(2, -1).mean(axis=1) == pytest.approx([1, -1], abs=0.1)


def test_some_chains_start_in_the_order_of_a_lattice_however_its_states_are_numbered():
    sites = np.arange(900).reshape(30, 30)
    pairs = np.vstack([np.c_[sites.ravel(), np.roll(sites, 1, axis).ravel()] for axis in (0, 1)])
    net, labels = hidden_potts(pairs, 5, 1.2)
    logs, _ = Problem.of(net, Request.of(net).evidence).clamped()
    starts = labels[np.arange(900), ordered_starts(logs, net.sizes, np.arange(900))]
    assert (starts == starts[:, :1]).all()
    assert sorted(starts[:, 0]) == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_a_rare_cause_is_found_by_query_and_by_sample(key):
    idle = np.full((2, 2, 2), 0.5)  # readings that say nothing, but close loops
    count, causes = 400, np.array([[0.5, 0.5], [0.1, 0.9]])
    readings, seen = np.array([[0.8, 0.2], [0.2, 0.8]]), (np.arange(400) < 270).astype(int)
    nodes = [js.Node("fault", [0, 1], [1 - 1e-9, 1e-9])]
    nodes += [js.Node(f"x{i}", [0, 1], causes, ["fault"]) for i in range(count)]
    nodes += [js.Node(f"y{i}", [0, 1], readings, [f"x{i}"]) for i in range(count)]
    nodes += [js.Node(f"z{i}", [0, 1], idle, [f"x{i - 1}", f"x{i}"]) for i in range(1, count)]
    evidence = {f"y{i}": state for i, state in enumerate(seen.tolist())}
    net, evidence = js.BayesNet(nodes), evidence | {f"z{i}": 0 for i in range(1, count)}
    fault = expit(np.log(1e-9) + np.diff(np.log(causes @ readings)[:, seen].sum(axis=1))[0])
    assert 0.05 < fault < 0.95
    options = {"evidence": evidence, "method": "gibbs", **TINY}
    answer = js.query(key, net, "fault", tolerance=0.03, **options)
    for result in (answer, js.sample(key, net, 5000, **options)):
        assert_marginal(result, "fault", [1 - fault, fault])
        assert result.basis == "chains"


def test_one_chain_in_a_mode_of_its_own_spoils_the_verdict():
    rng, net = np.random.default_rng(0), js.ising_grid(6)
    chances = np.full((64, 400, 36), 0.5)

    def verdict():
        codes = (rng.random(chances.shape) < chances).astype(np.uint8)
        return Samples.of_chains(net.domain, codes, frozenset(), SweepTraits()).verdict

    assert verdict()
    chances[5, 50:100] = chances[7, 300:, :3] = 0.97  # a visit that ends, and a few slow variables
    assert verdict()
    chances[9, 280:] = 0.97
    assert "1 found a mode that the others did not" in verdict().message


def noisy_findings(leak):
    """Six causes, one with a parent and one of three states, and three findings of three grades."""
    rng, none = np.random.default_rng(1), np.array([1.0, 0, 0])
    sizes = {"risk": 2, "a": 3, "b": 2, "c": 2, "d": 2, "e": 2, "f": 2}
    factors = [
        (["risk"], np.array([0.7, 0.3])),
        (["risk", "b"], np.array([[0.9, 0.1], [0.6, 0.4]])),
    ]
    factors += [([v], rng.dirichlet([9, 2, 2][: sizes[v]])) for v in "acdef"]
    nodes = [js.Node(scope[-1], range(sizes[scope[-1]]), t, scope[:-1]) for scope, t in factors]
    for name, parents in {"u": "abcd", "v": "fecb", "w": "adef"}.items():
        links = [np.vstack([none, rng.dirichlet(np.ones(3), sizes[v] - 1)]) for v in parents]
        nodes.append(js.Node(name, range(3), js.NoisyMax(links, leak), list(parents)))
        factors.append(([*parents, name], noisy_max_table(links, np.array(leak))))
        sizes[name] = 3
    return js.BayesNet(nodes), Model({v: range(n) for v, n in sizes.items()}, factors)


@pytest.mark.parametrize("leak", [[0.97, 0.02, 0.01], [1.0, 0, 0]], ids=["leaky", "no leak"])
def test_causes_are_drawn_with_their_findings_summed_out(key, leak, monkeypatch):
    monkeypatch.setattr(search, "_GOOD_ENOUGH", 0)  # any proposal is good for so small a model
    (net, model), seen = noisy_findings(leak), {"u": 2, "v": 1, "w": 1, "e": 0}
    options = {"evidence": seen, "memory_budget": 1}
    assert js.plan_gibbs(net, **options).causes is not None
    last = js.gibbs(key, net, 1, num_chains=2**14, burn_in=60, **options).values[:, 0]
    assert fits(last, model.posterior(seen).table(*net.variables))
    assert not fits(last[:, :7], model.posterior(seen | {"v": 2}).table(*net.variables[:7]))


@pytest.mark.slow
def test_one_common_cause_is_weighed_against_many_separate_ones(key):
    causes = [js.Node(f"d{i}", [0, 1], [0.9, 0.1]) for i in range(24)]
    table = js.NoisyOr([0.8, 0.9, 0.5], on=1, leak=0.01)
    pairs = zip(causes, causes[1:] + causes[:1], strict=True)
    findings = [js.Node(f"f{a.name}", [0, 1], table, ["hub", a.name, b.name]) for a, b in pairs]
    net = js.BayesNet([js.Node("hub", [0, 1], [1 - 1e-11, 1e-11]), *causes, *findings])
    seen = {node.name: 1 for node in findings}
    truth = js.query(key, net, "hub", evidence=seen, method="exact").marginal("hub").to_numpy()
    assert truth.min() > 0.02
    assert_marginal(js.gibbs(key, net, 2000, evidence=seen, memory_budget=1), "hub", truth)
