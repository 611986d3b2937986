"""Branches that draws from the prior miss: each case is right, or has a verdict that says why."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hybrid_oracles import agrees, condition, is_normal, joint_normal, kalman
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import jaxsample as js

N = 20_000
STATES = ["ok", "fault"]


def offset(wide, *, custom=False):
    """A healthy offset is 0, and a faulty one may be anything."""

    def draw(key, s):
        return wide * s * jax.random.normal(key)

    x = js.Custom("x", draw, ["s"]) if custom else js.Gaussian("x", sd=[0, wide], given="s")
    return js.HybridNet([js.Node("s", STATES, [0.9, 0.1]), x, js.Gaussian("y", slopes={"x": 1})])


def fault_and_evidence(wide, y):
    joint = np.array([0.9, 0.1]) * stats.norm.pdf(y, 0, [1, np.hypot(wide, 1)])
    return joint[1] / joint.sum(), np.log(joint.sum())


@pytest.mark.parametrize(("wide", "y"), [(1e6, 6), (1e6, 7), (1e12, 8), (3, 40)])
def test_a_fault_with_a_vague_prior_is_exact(key, wide, y):
    draws, (fault, log_evidence) = (
        js.importance(key, offset(wide), N, evidence={"y": y}),
        fault_and_evidence(wide, y),
    )
    assert draws.verdict
    assert agrees(draws.probability({"s": "fault"}), fault)
    assert agrees(draws.mean("x"), fault * y * wide**2 / (wide**2 + 1))
    assert draws.log_evidence == pytest.approx(log_evidence)


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**31))
def test_switching_networks_match_the_mixture_of_their_normals(seed):
    rng = np.random.default_rng(seed)
    edges = {1: [0], 2: [0], 3: [1, 2], 4: [1, 3]}
    switches, priors = [0, 1, 1, 0, 1], [[0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]]]
    intercepts, sds = rng.normal(size=(5, 2)), rng.uniform(0.5, 2, (5, 2))
    slopes = np.zeros((5, 5, 2))
    for child, parents in edges.items():
        slopes[child, parents] = rng.uniform(-1, 1, (len(parents), 2))
    nodes = [js.Node("s0", STATES, priors[0]), js.Node("s1", STATES, priors[1], ["s0"])]
    for i, switch in enumerate(switches):
        own = {f"x{j}": slopes[i, j] for j in edges.get(i, ())}
        nodes.append(js.Gaussian(f"x{i}", intercepts[i], sds[i], own, f"s{switch}"))
    seen = rng.normal(size=2)
    evidence = {"x1": seen[0], "x4": seen[1], "s0": {"ok": 0.5, "fault": 1.5}}
    draws = js.importance(jax.random.key(seed), js.HybridNet(nodes), N, evidence=evidence)

    logs, free = np.empty((2, 2)), [0, 2, 3]
    for case in itertools.product((0, 1), repeat=2):
        rows, states = np.arange(5), np.take(case, switches)
        law = joint_normal(intercepts[rows, states], slopes[rows, :, states], sds[rows, states])
        mean, covariance, log_density = condition(*law, [1, 4], seen)
        prior = priors[0][case[0]] * priors[1][case[0]][case[1]] * (0.5 + case[0])
        logs[case] = log_density + np.log(prior)
        own = draws.values[(draws.values[:, :2] == case).all(axis=1), 2:][:, free]
        assert not len(own) or is_normal(own, mean[free], covariance[np.ix_(free, free)])
    assert draws.log_evidence == pytest.approx(special.logsumexp(logs))
    assert agrees(draws.probability({"s0": "ok", "s1": "fault"}), special.softmax(logs)[0, 1])


def test_several_rare_faults_at_once_are_found(key):
    nodes, names = [], [f"s{n}" for n in range(12)]
    for name in names:
        nodes += [
            js.Node(name, STATES, [1 - 1e-6, 1e-6]),
            js.Gaussian(f"y{name}", sd=[1, 100], given=name),
        ]
    evidence = {f"y{name}": 6.0 * (n < 4) for n, name in enumerate(names)}
    draws = js.importance(key, js.HybridNet(nodes), N, evidence=evidence)
    fault = special.softmax(np.log([1, 1e-6]) + stats.norm.logpdf(6, 0, [1, 100]))[1]
    assert agrees(draws.probability(dict.fromkeys(names[:4], "fault")), fault**4)


def test_a_long_chain_of_readings_is_exact(key):
    level = [js.Gaussian("x", 0, 0.1, {"x[t-1]": 1}), js.Gaussian("y", slopes={"x": 1})]
    net, seen = js.DynamicNet([js.Gaussian("x")], level).unroll(100), np.linspace(0, 30, 100)
    draws = js.importance(key, net, 2000, evidence={f"y[{t}]": y for t, y in enumerate(seen)})
    exact = kalman(np.eye(1), np.array([0.1]), np.eye(1), np.ones(1), seen[:, None])
    assert agrees(draws.mean("x[99]"), exact.means[-1, 0])
    assert draws.log_evidence == pytest.approx(exact.log_likelihoods.sum())


def test_a_vague_custom_branch_is_right_or_not_trusted():
    net = offset(1e6, custom=True)
    for seed, y in itertools.product(range(4), (1, 3, 4, 5, 7)):
        draws = js.importance(jax.random.key(seed), net, 100_000, evidence={"y": y})
        assert bool(draws.verdict) == (y < 5) or y == 4
        assert not draws.verdict or agrees(
            draws.probability({"s": "fault"}), fault_and_evidence(1e6, y)[0]
        )
    assert "explain 'y' so poorly" in str(draws.verdict)


@pytest.mark.slow
def test_a_precise_branch_under_a_vague_custom_prior_is_not_trusted(key):
    def log_density(y, x, s):
        return jax.scipy.stats.norm.logpdf(y, x * (1 - s), jnp.where(s, 1e3, 1e-5))

    def draw(key, x, s):
        return x * (1 - s) + jnp.where(s, 1e3, 1e-5) * jax.random.normal(key)

    x, y = js.Gaussian("x", sd=1e3), js.Custom("y", draw, ["x", "s"], log_density)
    net = js.HybridNet([js.Node("s", STATES, [0.5, 0.5]), x, y])
    assert "explain 'y' so poorly" in str(js.importance(key, net, N, evidence={"y": 3}).verdict)


@pytest.mark.slow
def test_exact_and_weighted_evidence_combine(key):
    def normal(name, parent):
        return js.Custom(
            name,
            lambda key, mean: mean + jax.random.normal(key),
            [parent],
            jax.scipy.stats.norm.logpdf,
        )

    net = js.HybridNet([*offset(1e6).nodes, normal("z", "x"), normal("alarm", "s")])
    draws = js.importance(key, net, N, evidence={"y": 5, "z": 3, "alarm": 2})
    healthy = stats.norm.logpdf([5, 3, 2]).sum()
    faulty = stats.norm.logpdf([5, 3, 2], [0, 5, 1], [1e6, np.sqrt(2), 1]).sum()
    logs = np.log([0.9, 0.1]) + np.array([healthy, faulty])
    assert draws.verdict
    assert agrees(draws.probability({"s": "fault"}), special.softmax(logs)[1])
    assert agrees(
        js.Estimate(draws.log_evidence, draws.log_evidence_stderr), special.logsumexp(logs)
    )


def test_evidence_and_interventions_go_together(key):
    draws = js.importance(key, offset(3), N, evidence={"y": 2}, do={"s": "fault"})
    assert agrees(draws.mean("x"), 1.8)


def test_noisy_nodes_and_impossible_findings_are_conditioned_too(key):
    causes = [js.Node(name, STATES, [0.9, 0.1]) for name in "abc"]
    alarm = js.Node("d", STATES, js.NoisyOr([0.5, 0.6, 1.0], "fault"), list("abc"))
    net = js.HybridNet([*causes, alarm, js.Gaussian("x", [0, 1], given="a")])
    draws = js.importance(key, net, N, evidence={"d": "fault"})
    sounds = 1 - 0.95 * 0.94 * 0.9
    assert draws.log_evidence == pytest.approx(np.log(sounds))
    assert agrees(draws.mean("x"), 0.1 * (1 - 0.5 * 0.94 * 0.9) / sounds)
    with pytest.raises(js.ImpossibleEvidenceError):
        js.importance(key, net, N, evidence={"d": "ok", "c": "fault"})


@pytest.mark.slow
def test_many_readings_that_are_each_a_little_off_do_not_rule_out_a_vague_fault(key):
    noise = stats.norm.ppf((np.arange(30) + 0.5) / 30)
    sensors = [js.Gaussian(f"y{i}", slopes={"x": 1}) for i in range(30)]
    net = js.HybridNet([*offset(1e4, custom=True).nodes[:2], *sensors])
    for shift in (0, 1):
        seen = {node.name: y for node, y in zip(sensors, noise + shift, strict=True)}
        fault, _ = fault_and_evidence(1e4 * 30**0.5, shift * 30**0.5)  # by their mean
        draws = js.importance(key, net, N, evidence=seen)
        assert bool(draws.verdict) == (fault < 0.5) == (shift == 0)
