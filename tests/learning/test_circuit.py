"""The compiled circuit, against enumeration, closed forms and the host's draws."""

import numpy as np
import pandas as pd
import pytest
from network_models import random_problem, tangle, with_random_tables

import jaxsample as js
from jaxsample.learning.cases.circuit import running
from jaxsample.learning.cases.table import CaseTable
from jaxsample.networks.request import Request


@pytest.fixture
def always_compile(monkeypatch):
    return lambda: monkeypatch.setattr(running, "_WORK_TO_COMPILE", -np.inf)


def rows_solved(key, net, cases, targets, budget=2**30):
    request = Request.of(net, memory_budget=budget)._replace(targets=targets)
    solved = running.solve_by_circuit(key, request, CaseTable.of(net, cases))
    return [row for some in solved for row in some.rows.tolist()]


def assert_matches_enumeration(key, model, cases, targets):
    answers = js.query_cases(key, model.net, cases, targets)
    for row, seen in cases.iterrows():
        truth = model.posterior(seen.dropna().to_dict())
        assert answers.log_evidence[row] == pytest.approx(truth.log_evidence, abs=1e-10)
        expected = np.concatenate([truth.table(name) for name in targets])
        np.testing.assert_allclose(answers.probabilities[row], expected, atol=1e-12)


def naive_bayes(count, slip):
    table = [[1 - slip, slip], [slip, 1 - slip]]
    signs = [js.Node(f"x{n}", [0, 1], table, ["c"]) for n in range(count)]
    return js.BayesNet([js.Node("c", [0, 1], [0.3, 0.7]), *signs])


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 11))]
)
def test_rows_match_enumeration_and_draw_as_on_the_host(key, seed, always_compile):
    model, rng = random_problem(seed)[0], np.random.default_rng(seed)
    if model.posterior().log_evidence == -np.inf:
        model = tangle(seed, zeros=0.5)
    cells = {v: rng.choice([*s, *[None] * 2 * len(s)], 40) for v, s in model.states.items()}
    cases, targets = pd.DataFrame(cells).iloc[:, seed % 2 :], list(model.states)[:: 1 + seed % 3]
    on_host = js.impute(key, model.net, cases, 3)
    always_compile()
    pd.testing.assert_frame_equal(js.impute(key, model.net, cases, 3), on_host)
    assert_matches_enumeration(key, model, cases, targets)
    assert len(rows_solved(key, model.net, cases, tuple(model.net.domain.indices(targets)))) == 40


def test_long_sums_are_made_in_stages(key, always_compile):
    sizes = dict(zip("abcd", [5, 6, 7, 3], strict=True))
    model = with_random_tables(np.random.default_rng(0), sizes, ["a", "ab", "abc", "abcd"])
    cases = pd.DataFrame({"d": ["d0", "d2", None], "b": [None, "b1", "b5"]})
    always_compile()
    assert rows_solved(key, model.net, cases, (0, 1, 2, 3)) == [0, 1, 2]
    assert_matches_enumeration(key, model, cases, list(sizes))


@pytest.mark.parametrize(("count", "slip", "kept"), [(1200, 0.4, [0, 1]), (8, 1e-60, [1])])
def test_no_row_underflows(key, count, slip, kept, always_compile):
    """A long product is scaled, and a row of too wide a range is left to the host."""
    net = naive_bayes(count, slip)
    halves = np.arange(count) // (count // 2)
    cases = pd.DataFrame([halves, [0] + [None] * (count - 1)], columns=net.variables[1:])
    always_compile()
    answers = js.query_cases(key, net, cases, "c")
    np.testing.assert_allclose(answers.marginal("c").iloc[0], [0.3, 0.7])
    assert answers.log_evidence[0] == pytest.approx(count / 2 * np.log(slip * (1 - slip)))
    assert rows_solved(key, net, cases, (0,)) == kept


def test_a_few_rows_or_a_small_budget_compile_nothing(key, always_compile):
    net, cases = js.load("asia"), pd.DataFrame({"xray": ["yes"] * 1000})
    assert rows_solved(key, net, cases, (0,)) == []
    always_compile()
    assert rows_solved(key, net, cases, (0,), budget=2000) == []
