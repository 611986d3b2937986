"""The likeliest state, against enumeration and toulbar2."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from network_models import FINDINGS, Model, binary, random_problem, tangle, web
from network_oracles import noisy_max_table

import jaxsample as js

KEY = np.zeros(2, np.uint32)


def log_weights(model, evidence, names):
    """log P(states of the names, evidence), by enumeration."""
    truth = model.posterior(evidence)
    with np.errstate(divide="ignore"):
        return np.log(truth.table(*names)) + truth.log_evidence


def weight_of(model, evidence, states):
    codes = tuple(model.states[name].index(state) for name, state in states.items())
    return log_weights(model, evidence, list(states))[codes]


def assert_best(model, evidence, states, log_weight):
    assert log_weight == pytest.approx(log_weights(model, evidence, list(states)).max())
    assert log_weight == pytest.approx(weight_of(model, evidence, states))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32))
def test_the_likeliest_state_and_the_marginal_map_match_enumeration(seed):
    model, evidence = random_problem(seed)
    names = list(model.states)
    for targets in (None, names[:1], names[::-2]):
        if model.posterior(evidence).log_evidence == -np.inf:
            with pytest.raises(js.ImpossibleEvidenceError):
                js.most_probable(KEY, model.net, targets, evidence=evidence)
            continue
        best = js.most_probable(KEY, model.net, targets, evidence=evidence)
        assert (best.method, best.basis, best.gap) == ("exact", "exact", 0)
        assert list(best.states) == (targets or names)
        assert_best(model, evidence, best.states, best.log_weight)


def test_a_barren_child_counts_in_a_maximum_and_not_in_a_sum():
    net = binary(a=("", 0.45), b=("a", [0.5, 0.99])).net
    assert js.most_probable(KEY, net).states == {"a": 1, "b": 1}
    assert js.most_probable(KEY, net, "a").states == {"a": 0}


def noisy(seed):
    """A noisy-MAX node of four parents, as a network and with its table written out."""
    rng, parents = np.random.default_rng(seed), list("abcd")
    priors, links = rng.dirichlet([2, 2], 4), rng.dirichlet([3, 1, 1], (4, 2))
    leak = rng.dirichlet([5, 1, 1])
    nodes = [js.Node(name, [0, 1], prior) for name, prior in zip(parents, priors, strict=True)]
    net = js.BayesNet([*nodes, js.Node("y", [0, 1, 2], js.NoisyMax(links, leak), parents)])
    factors = [([node.name], node.table) for node in nodes]
    factors.append(([*parents, "y"], noisy_max_table(links, leak)))
    return net, Model({name: list(net.states(name)) for name in net.variables}, factors)


@pytest.mark.parametrize("evidence", [{}, {"y": 0}, {"y": 2}, {"y": {1, 2}, "a": 0}])
def test_the_hidden_variables_of_a_noisy_node_are_summed(evidence):
    for net, model in map(noisy, range(5)):
        best = js.most_probable(KEY, net, evidence=evidence)
        assert_best(model, evidence, best.states, best.log_weight)


def test_an_intervention_cuts_a_noisy_node_off_from_its_parents():
    net, _ = noisy(0)
    best = js.most_probable(KEY, net, do={"y": 2})
    assert best.states["y"] == 2
    assert best.log_weight == pytest.approx(sum(np.log(net.table(v).max()) for v in "abcd"))


@pytest.mark.parametrize("case", ["web", "noisy", pytest.param("tangle", marks=pytest.mark.slow)])
def test_over_the_budget_the_best_state_lies_within_the_gap(case):
    models = {"web": web(3), "tangle": tangle(1, zeros=0.2)}
    net, model = noisy(1) if case == "noisy" else (models[case].net, models[case])
    evidence = {"y": 2} if case == "noisy" else FINDINGS
    best = js.most_probable(KEY, net, evidence=evidence, memory_budget=300)
    assert best.method != "exact"
    assert best.log_weight == pytest.approx(weight_of(model, evidence, best.states))
    assert best.log_bound >= log_weights(model, evidence, list(model.states)).max() - 1e-12
    assert best.basis == ("bounded" if best.gap > 0 else "exact")


@pytest.mark.slow
def test_annealing_finds_the_ground_state_that_mini_buckets_miss():
    rng, edges = np.random.default_rng(0), np.column_stack(np.triu_indices(18, 1))
    glass = js.Ising(edges, rng.normal(size=len(edges)), rng.normal(size=18))
    exact, best = (js.most_probable(KEY, glass, memory_budget=size) for size in (2**23, 2**13))
    assert (exact.method, best.method, best.basis) == ("exact", "annealing", "bounded")
    assert best.states == exact.states
    assert best.log_weight == pytest.approx(exact.log_weight)


@pytest.mark.slow
def test_a_diagnosis_too_large_to_eliminate_is_as_likely_as_the_true_one():
    rng, sick = np.random.default_rng(0), np.arange(80) < 3
    nodes, seen = [js.Node(f"d{i}", [0, 1], [0.98, 0.02]) for i in range(80)], {}
    for number in range(60):
        causes, strengths = rng.permutation(80)[:16], rng.uniform(0.5, 0.95, 16)
        table = js.NoisyOr(strengths, on=1, leak=0.01)
        nodes.append(js.Node(f"f{number}", [0, 1], table, [f"d{i}" for i in causes]))
        seen[f"f{number}"] = int(rng.random() > 0.99 * (1 - strengths[sick[causes]]).prod())
    net = js.BayesNet(nodes)
    best = js.most_probable(KEY, net, evidence=seen, memory_budget=2**22)
    assert net.log_weight([*sick.astype(int), *seen.values()]) - 1e-9 <= best.log_weight
    assert best.log_weight < best.log_bound < 0


def test_a_marginal_map_over_the_budget_is_refused():
    with pytest.raises(js.TooLargeError, match="name other targets"):
        js.most_probable(KEY, web().net, ["a", "b"], memory_budget=300)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("targets", [None, ["d", "a"]])
def test_each_row_of_a_table_gets_its_own_explanation(monkeypatch, targets, together):
    if not together:
        monkeypatch.setattr(
            "jaxsample.learning.cases.elimination._ENTRIES_PER_VARIABLE_PLANNED", -1
        )
    model, rng = tangle(2, zeros=0.5), np.random.default_rng(0)
    cases = pd.DataFrame({v: rng.choice([*model.states[v], None], 40) for v in "ace"})
    found = js.most_probable(KEY, model.net, targets, cases=cases)
    assert set(found["status"]) == {"ok", "impossible"}
    for (_, case), (_, row) in zip(cases.iterrows(), found.iterrows(), strict=True):
        evidence, states = case.dropna().to_dict(), row[targets or list(model.states)]
        if model.posterior(evidence).log_evidence == -np.inf:
            assert row["status"] == "impossible"
            assert states.isna().all()
        else:
            assert_best(model, evidence, states.to_dict(), row["log_weight"])


def test_an_intervention_replaces_what_a_table_records():
    cases = pd.DataFrame({"smoke": ["yes", "no"], "dysp": ["yes", "yes"]})
    found = js.most_probable(KEY, js.load("asia"), cases=cases, do={"smoke": "no"})
    assert found[["smoke", "status"]].to_numpy().tolist() == [["no", "ok"]] * 2


@pytest.mark.filterwarnings("ignore::jaxsample.FileWarning")
@pytest.mark.parametrize("name", ["alarm", "hepar2", "pathfinder", "pigs"])
def test_public_cases_against_toulbar2(shared_data, tmp_path, name):
    toulbar2 = pytest.importorskip("pytoulbar2")
    evidence = json.loads((shared_data / "cases" / f"{name}.json").read_text())["evidence"]
    net = js.load(shared_data / "networks" / f"{name}.bif.gz")
    js.save(net, tmp_path / "net.uai")
    solver = toulbar2.CFN()
    solver.Read(str(tmp_path / "net.uai"))
    for variable, state in evidence.items():
        solver.Assign(net.variables.index(variable), net.states(variable).index(state))
    theirs = net.log_weight(solver.Solve()[0])
    best = js.most_probable(KEY, net, evidence=evidence)
    assert best.log_weight == pytest.approx(theirs, abs=1e-5)
    assert best.log_weight == pytest.approx(net.log_weight(best.values))
