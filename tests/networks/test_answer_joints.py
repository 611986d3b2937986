"""An answer's joints and events, against enumeration. Five standard errors: false alarms 1e-4."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from network_models import FINDINGS, binary, random_problem, tangle, web

import jaxsample as js


@pytest.mark.parametrize("seed", range(40))
def test_an_exact_answer_has_every_joint_and_event(key, seed):
    model, evidence = random_problem(seed)
    if (truth := model.posterior(evidence)).log_evidence == -np.inf:
        return
    names = np.random.default_rng(seed).permutation(list(model.states)).tolist()[:3]
    answer = js.query(key, model.net, names[0], evidence=evidence, method="exact")
    table, joint = truth.table(*names), answer.joint(names)
    np.testing.assert_allclose(joint.probability, table.ravel(), atol=1e-12)
    assert not joint.stderr.any()

    event = {name: set(model.states[name][:2]) for name in names} | {names[0]: names[0] + "0"}
    expected = pytest.approx(table[(0, *[slice(2)] * (len(names) - 1))].sum(), abs=1e-12)

    def holds(d):
        return np.all([d[name].isin(states) for name, states in event.items()], axis=0)

    assert answer.probability(event).value == expected
    assert answer.probability(holds).value == expected


def test_an_exact_event_may_name_more_variables_than_a_table_could_hold(key):
    names = [f"x{n}" for n in range(200)]
    nodes = [js.Node(b, [0, 1], [[0.9, 0.1], [0.2, 0.8]], [a]) for a, b in pairwise(names)]
    answer = js.query(key, js.BayesNet([js.Node("x0", [0, 1], [0.5, 0.5]), *nodes]))
    assert answer.probability(dict.fromkeys(names, 1)).value / 0.8**199 == pytest.approx(0.5)
    assert answer.probability({"x0": set()}).value == 0
    with pytest.raises(js.TooLargeError):
        answer.joint(names)


@pytest.mark.parametrize(
    ("model", "method"), [(tangle(), "rejection"), (tangle(), "importance"), (web(), "gibbs")]
)
def test_a_sampled_answer_has_joints_with_errors(key, model, method):
    evidence = dict(FINDINGS)
    answer = js.query(key, model.net, "a", evidence=evidence, method=method, tolerance=0.02)
    evidence.clear()
    truth, joint = model.posterior(FINDINGS).table("c", "a"), answer.joint(["c", "a"])
    assert (np.abs(joint.probability - truth.ravel()) < 5 * joint.stderr).all()
    assert joint.stderr.max() < 0.01
    both = answer.probability({"c": "c1", "a": "a2"})
    assert [both.value, both.stderr] == pytest.approx(joint.loc["c1", "a2"].tolist())
    assert answer.probability({"a": "a2"}).value == answer.marginal("a")["a2"]


def test_the_joints_of_a_partial_answer_warn_at_the_callers_line():
    net = binary(a=("", 0.3), b=("a", [0.1, 0.8])).net
    rough = js.query(jax.random.key(0), net, method="forward", max_draws=100, allow_partial=True)
    for call in (lambda: rough.joint(["a", "b"]), lambda: rough.probability({"a": 1, "b": 1})):
        with pytest.warns(js.UnreliableWarning, match="above the tolerance") as caught:
            call()
        assert caught[0].filename == __file__


@pytest.mark.parametrize("method", ["exact", "importance"])
def test_an_intervention_holds_for_joints_too(key, method):
    """Setting b cuts it off from a, which c then tells of: P(a | c) = 0.3 * 0.9 / 0.41."""
    net = binary(a=("", 0.3), b=("a", [0.1, 0.8]), c=("a", [0.2, 0.9])).net
    answer = js.query(key, net, evidence={"c": 1}, do={"b": 1}, method=method)
    found = answer.probability({"a": 1, "b": 1})
    assert found.value == pytest.approx(0.27 / 0.41, abs=5 * found.stderr + 1e-12)
    assert answer.joint(["a", "b"]).probability[1, 1] == pytest.approx(found.value)
