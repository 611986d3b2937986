"""Exact answers and the mathematics of plans, on the host, over many shapes of model."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from network_models import FINDINGS, binary, random_problem, tangle, web
from network_oracles import enumerate_posterior

import jaxsample as js
from jaxsample.models.evidence import parse_evidence
from jaxsample.networks.elimination.eliminator import Eliminator
from jaxsample.networks.gibbs.updates import LocalUpdates
from jaxsample.networks.problem import Problem

KEY = np.zeros(2, np.uint32)
PUBLIC_CASES = "alarm andes asia hailfinder hepar2 insurance munin pathfinder pigs water win95pts"


def for_random_problems(count):
    seeded = settings(max_examples=count, derandomize=True, deadline=None, database=None)
    return lambda test: seeded(given(seed=st.integers(0, 2**32))(test))


def posed(model, evidence):
    return Problem.of(model.net, parse_evidence(model.net.domain, evidence))


@for_random_problems(300)
def test_exact_answers_match_enumeration_whatever_is_pruned(seed):
    model, evidence = random_problem(seed)
    truth = model.posterior(evidence)
    for targets in (None, truth.names[:1], truth.names[::-2]):
        if truth.log_evidence == -np.inf:
            with pytest.raises(js.ImpossibleEvidenceError):
                js.query(KEY, model.net, targets, evidence=evidence)
            continue
        answer = js.query(KEY, model.net, targets, evidence=evidence)
        assert (answer.method, answer.error) == ("exact", 0)
        assert answer.log_evidence == pytest.approx(truth.log_evidence, abs=1e-10)
        unobserved = set(truth.names) - set(evidence)
        assert set(answer.variables) >= set(targets or unobserved)
        for name, marginal in answer.to_dict()["marginals"].items():
            np.testing.assert_allclose(list(marginal.values()), truth.table(name), atol=1e-12)


@for_random_problems(150)
def test_mini_buckets_factorise_the_model_under_their_bound(seed):
    """P(x, e) = U prod q^(1/R) wherever it is positive, and each q is a conditional."""
    model, evidence = random_problem(seed) if seed % 3 else (web(seed, zeros=0.2), FINDINGS)
    truth = model.posterior(evidence)
    if truth.log_evidence == -np.inf:
        return
    eliminator = Eliminator(posed(model, evidence).joined(), seed % 2000)
    found, tables = eliminator.factorise(tighten=seed % 2 == 0), []
    for group, stack in found.stacks():
        for scope, values in stack.tables():
            conditional = np.exp(values) if group.num_parts > 1 else values
            assert set(conditional.sum(axis=-1).round(10).ravel()) <= {0, 1}
            tables.append((scope, conditional ** (1 / group.num_parts)))
    eliminated = [scope[-1] for scope, _ in tables]
    product = enumerate_posterior(dict(enumerate(model.states.values())), tables)
    others = tuple(set(range(len(truth.names))) - set(eliminated))
    target = truth.joint.sum(axis=others)
    scale = np.exp(product.log_evidence + found.log_bound - truth.log_evidence)
    np.testing.assert_allclose(product.joint.mean(axis=others) * scale, target, atol=1e-12)
    assert found.log_bound >= truth.log_evidence - 1e-10


@for_random_problems(150)
def test_variables_updated_together_never_share_a_table(seed):
    model, evidence = random_problem(seed)
    if model.posterior(evidence).log_evidence == -np.inf:
        return
    problem = posed(model, evidence).joined()
    levels = LocalUpdates(problem, seed % 10_000, blocked=seed % 3 > 0).updates().levels
    names = list(model.states)
    for scope, _ in model.factors:
        free = np.intersect1d([names.index(name) for name in scope], problem.unknown)
        assert len(set(levels[free])) == len(free)


@for_random_problems(300)
def test_a_trap_is_reported_exactly_when_single_site_updates_cannot_reach_every_state(seed):
    model = (tangle, web)[seed % 2](seed, zeros=0.5)
    truth = model.posterior(FINDINGS)
    if truth.log_evidence == -np.inf:
        return
    possible = truth.joint > 0
    reached = truth.joint == truth.joint.max()
    reached.flat[reached.argmax() + 1 :] = False
    for axis in [*range(possible.ndim)] * 20:
        reached = possible & reached.any(axis=axis, keepdims=True)
    trap = LocalUpdates(posed(model, FINDINGS).joined(), 2**20, blocked=False).trap()
    assert bool(trap) == (reached != possible).any()


def test_evidence_far_below_the_smallest_float_is_still_possible():
    net = binary(r=("", 0.5), **{f"c{i}": ("r", [1e-3, 1.001e-3]) for i in range(500)}).net
    answer = js.query(KEY, net, evidence={f"c{i}": 1 for i in range(500)})
    odds = 1.001**500
    assert answer.marginal("r")[1] == pytest.approx(odds / (1 + odds))
    assert answer.log_evidence == pytest.approx(500 * np.log(1e-3) + np.log((1 + odds) / 2))


def test_a_ring_of_spins_has_the_partition_function_of_its_transfer_matrix():
    expected = 3000 * np.log(2 * np.cosh(0.8)) + np.log1p(np.tanh(0.8) ** 3000)
    assert js.query(KEY, js.ising_grid((1, 3000), 0.8)).log_evidence == pytest.approx(expected)


@pytest.mark.parametrize(("side", "budget"), [(4, 1000), (40, 2**31)])
def test_exact_refuses_what_is_over_its_budget(side, budget):
    with pytest.raises(js.TooLargeError, match=f"memory_budget of {budget:,}"):
        js.query(KEY, js.ising_grid(side), method="exact", memory_budget=budget)


def test_what_cannot_affect_a_target_is_not_charged_to_the_budget():
    net = js.random_dag(KEY, 300, num_parents=4)
    answer = js.query(KEY, net, "x1", method="exact", memory_budget=1000)
    np.testing.assert_allclose(answer.marginal("x1"), net.table("x0") @ net.table("x1"))
    with pytest.raises(js.ArgumentError, match="not among the targets"):
        answer.marginal("x0")


@pytest.mark.parametrize("name", PUBLIC_CASES.split())
def test_public_cases_by_default_settings(shared_data, name):
    case = json.loads((shared_data / "cases" / f"{name}.json").read_text())
    net = js.load(shared_data / "networks" / f"{name}.bif.gz")
    answer = js.query(KEY, net, evidence=case["evidence"])
    found, slack = answer.to_dict()["marginals"], 2 * answer.error + 1e-5
    assert answer.log_evidence == pytest.approx(case["log_evidence"], abs=slack + 1e-4)
    assert found.keys() == case["marginals"].keys()
    for variable, marginal in case["marginals"].items():
        assert found[variable] == pytest.approx(marginal, abs=slack), variable
