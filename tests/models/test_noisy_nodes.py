"""Noisy-OR and noisy-MAX nodes against closed forms. False alarms: `RISK` for each state."""

import numpy as np
import pytest
from network_models import Model, assert_close
from network_oracles import Z, fits, noisy_max_table, quickscore

import jaxsample as js

LEVELS = ["none", "mild", "severe"]


def noisy_max(sizes, order=LEVELS):
    """A model with the full table, and a network with the noisy node, its states in `order`."""
    rng = np.random.default_rng(0)
    links = [rng.dirichlet([9, 1, 1], size) for size in sizes]
    leak, columns = np.array([0.9, 0.07, 0.03]), [LEVELS.index(state) for state in order]
    states = {f"p{i}": range(size) for i, size in enumerate(sizes)}
    roots = [([name], rng.dirichlet(np.full(len(s), 5))) for name, s in states.items()]
    parents = list(states)[::-1]
    table = noisy_max_table(links[::-1], leak)[..., columns]
    full = Model({"y": order} | states, [*roots, ([*parents, "y"], table)])
    noisy = js.NoisyMax([link[:, columns] for link in links[::-1]], leak[columns], LEVELS)
    return full, Model(full.states, [*roots, ([*parents, "y"], noisy)]).net


WIDE = [2, 3, 2, 1, 4, 2, 3, 2]


@pytest.mark.parametrize("order", [LEVELS, ["mild", "severe", "none"]], ids=["ascending", "mixed"])
@pytest.mark.parametrize("sizes", [[], [3], [2, 3, 2], WIDE], ids=len)
def test_a_noisy_max_is_its_full_table(key, sizes, order):
    full, net = noisy_max(sizes, order)
    assert net.parents("y") == full.net.parents("y")
    for same in (net, js.BayesNet(net.nodes)):
        np.testing.assert_allclose(same.table("y"), full.factors[-1][1], atol=1e-14)
    for finding in (*LEVELS, {"none", "severe"}):
        evidence = {"y": finding}
        assert_close(js.query(key, net, evidence=evidence), full.posterior(evidence))


def test_draws_of_a_wide_node_show_only_the_named_variables(key):
    full, net = noisy_max(WIDE)
    assert fits(js.forward(key, net, 100_000).values, full.posterior().joint)
    draws = js.gibbs(key, net, 1, evidence={"y": "mild"}, num_chains=2**14, memory_budget=1)
    assert fits(draws.values, full.posterior({"y": "mild"}).joint)


@pytest.mark.parametrize("proposal", ["prior", "auto"])
def test_a_wide_node_seen_in_its_lowest_state_is_weighed_without_its_chain(key, proposal):
    (full, net), evidence = noisy_max(WIDE), {"y": "none"}
    answer = js.query(key, net, evidence=evidence, method="importance", proposal=proposal)
    assert_close(answer, full.posterior(evidence))
    plan, _ = js.plan_importance(net, evidence, proposal=proposal)
    assert len(plan.schedule.slots) == len(net)


@pytest.mark.parametrize("forced", [{"y": "mild"}, {"p1": 2}])
def test_interventions_on_and_above_a_wide_node(key, forced):
    full, net = noisy_max(WIDE)
    found, expected = (js.query(key, n.intervene(forced)) for n in (net, full.net))
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-12)


def two_layers(priors, strengths, leaks):
    names = np.array([f"d{i}" for i in range(len(priors))])
    nodes = [js.Node(str(n), ["on", "off"], [p, 1 - p]) for n, p in zip(names, priors, strict=True)]
    for number, (row, leak) in enumerate(zip(strengths, leaks, strict=True)):
        table = js.NoisyOr(row[row > 0], on="on", leak=leak)
        nodes.append(js.Node(f"f{number}", ["off", "on"], table, names[row > 0].tolist()))
    return js.BayesNet(nodes)


def test_a_noisy_or_of_400_parents_needs_no_table(key):
    priors, strengths = np.linspace(0.001, 0.01, 400), np.linspace(0.9, 0.1, 400)
    net = two_layers(priors, strengths[None], [0.05])
    quiet = 0.95 * (1 - priors * strengths).prod()
    assert js.query(key, net, "f0").marginal("f0")["off"] == pytest.approx(quiet)
    assert js.query(key, net, "d0", evidence={"f0": "off"}).marginal("d0")["on"] == pytest.approx(
        0.001 * 0.1 / (1 - 0.001 * 0.9)
    )
    with pytest.raises(js.TooLargeError, match="400 parents"):
        net.table("f0")


@pytest.mark.parametrize(
    "options",
    [
        {"method": "exact"},
        {"method": "importance", "memory_budget": 1},
        pytest.param({"method": "gibbs", "memory_budget": 1}, marks=pytest.mark.slow),
    ],
    ids=lambda options: options["method"],
)
def test_a_diagnostic_network_matches_quickscore(key, options):
    rng = np.random.default_rng(0)
    priors, leaks = rng.uniform(0.02, 0.15, 24), rng.uniform(0.01, 0.05, 8)
    density = np.array([0.7, 0.2] * 4)[:, None]
    strengths = rng.uniform(0.1, 0.8, (8, 24)) * (rng.random((8, 24)) < density)
    total, posterior = quickscore(priors, strengths, leaks, positive=[0, 1, 2, 3], negative=[4, 5])
    evidence = {f"f{number}": "on" if number < 4 else "off" for number in range(6)}
    net = two_layers(priors, strengths, leaks)
    answer = js.query(key, net, net.variables[:24], evidence=evidence, tolerance=0.02, **options)
    assert (np.abs(answer.probabilities[::2] - posterior) <= Z * answer.stderrs[::2] + 1e-9).all()
    if options["method"] != "gibbs":
        assert abs(answer.log_evidence - np.log(total)) <= Z * answer.log_evidence_stderr + 1e-9
