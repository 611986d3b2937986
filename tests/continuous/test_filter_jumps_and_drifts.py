"""What a bootstrap filter loses quietly: each case is right, or has a verdict that says why not."""

import itertools

import jax
import numpy as np
import pytest
from hybrid_oracles import T, agrees, condition, forward_algorithm, kalman
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy.stats import norm
from scipy import special, stats
from test_particle_filter import MOVES, START, coats, hidden_markov, linear, readings

import jaxsample as js

GAUSSIAN = js.Gaussian("y", slopes={"x": 1})
CUSTOM = js.Custom("y", lambda key, x: x + jax.random.normal(key), ["x"], norm.logpdf)


def local_level(sd, sensor):
    return js.DynamicNet([js.Gaussian("x")], [js.Gaussian("x", 0, sd, {"x[t-1]": 1}), sensor])


def level_of(sd, seen):
    return kalman(np.eye(1), np.array([sd]), np.eye(1), np.ones(1), seen[:, None])


def shifted(shift, seed=0):
    return np.random.default_rng(seed).normal(size=260) + shift * (np.arange(260) >= 200)


def test_a_level_that_jumps_is_followed_exactly(key):
    run = js.particle_filter(key, local_level(0.01, GAUSSIAN), {"y": shifted(3)}, history=True)
    assert run.verdict
    assert run.log_likelihood.value == pytest.approx(-530.2, abs=0.05)
    assert run.history.mean("x").iloc[-1] == pytest.approx(1.361, abs=5e-4)
    assert agrees(run.particles.mean("x"), run.history.mean("x").iloc[-1])


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**31))
def test_linear_models_are_exact_through_gaps(seed):
    transition = np.random.default_rng(seed).uniform(-0.6, 0.6, (2, 2))
    frame, exact = readings(seed, 30, transition)
    run = js.particle_filter(jax.random.key(seed), linear(transition), frame, history=True)
    assert agrees(run.log_likelihood, exact.log_likelihoods.sum(), 1)
    for axis, name in enumerate(["x0", "x1"]):
        np.testing.assert_allclose(run.history.mean(name), exact.means[:, axis], atol=1e-12)
        np.testing.assert_allclose(run.history.sd(name), exact.sds[:, axis])
        law = stats.norm(exact.means[-1, axis], exact.sds[-1, axis])
        assert agrees(run.particles.quantile(name, 0.2), law.ppf(0.2))


def test_a_hidden_markov_model_is_exact(key):
    seen, logs = coats(1100)
    exact, log_likelihood = forward_algorithm(START, MOVES, logs)
    run = js.particle_filter(key, hidden_markov(), {"coat": seen}, history=True)
    np.testing.assert_allclose(run.history.marginal("sky"), exact, atol=1e-12)
    assert agrees(run.log_likelihood, log_likelihood, 1)
    assert agrees(run.particles.probability({"sky": "rain"}), exact[-1, 2])


def regimes(change):
    moves = [[1 - change, change], [change, 1 - change]]
    return js.Node("s", ["a", "b"], [0.5, 0.5]), js.Node("s", ["a", "b"], moves, ["s[t-1]"])


def switching(change):
    first, later = regimes(change)
    level = js.Gaussian("x", 0, [0.1, 2], {"x[t-1]": 1}, given="s")
    return js.DynamicNet([first, js.Gaussian("x")], [later, level, GAUSSIAN])


@pytest.mark.slow
@pytest.mark.parametrize("change", [0, 0.05])
def test_a_switching_level_matches_the_sum_over_its_paths(key, change):
    seen, logs, means = np.array([0.3, -0.4, 0.2, 3.5, 3.1, 3.4]), [], []
    paths = np.array(list(itertools.product((0, 1), repeat=6)))
    for path in paths:
        variances = np.cumsum([1, *np.array([0.01, 4])[path[1:]]])
        reads = np.eye(6)[[0, 1, 2, 3, 4, 5, 5]]
        joint = reads @ np.minimum.outer(variances, variances) @ reads.T + np.diag([1] * 6 + [0])
        mean, _, log_density = condition(np.zeros(7), joint, range(6), seen)
        changes = np.count_nonzero(np.diff(path))
        logs.append(
            log_density + special.xlogy([1, changes, 5 - changes], [0.5, change, 1 - change]).sum()
        )
        means.append(mean[-1])
    run = js.particle_filter(key, switching(change), {"y": seen})
    assert run.verdict
    assert ("exact" in str(run.verdict)) == (change == 0)
    assert agrees(run.log_likelihood, special.logsumexp(logs), T)
    assert agrees(run.particles.mean("x"), special.softmax(logs) @ means, T)
    assert agrees(run.particles.probability({"s": "b"}), special.softmax(logs) @ paths[:, -1], T)


@pytest.fixture(scope="module")
def reading():
    return js.Custom("y", lambda _, s: s, ["s"], norm.logpdf)


@pytest.mark.parametrize("change", [0, 1e-9])
@pytest.mark.slow
def test_a_state_that_seldom_changes_comes_back(key, change, reading):
    seen = np.random.default_rng(0).normal(size=240) + (np.arange(240) >= 80)
    first, later = regimes(change)
    logs = stats.norm.logpdf(seen[:, None], [0, 1])
    exact, log_likelihood = forward_algorithm(first.table, np.array(later.table), logs)
    run = js.particle_filter(
        key, js.DynamicNet([first], [later, reading]), {"y": seen}, history=True
    )
    assert run.verdict
    assert exact[:, 1].min() < 1e-8 < 0.999 < exact[-1, 1]
    assert agrees(run.log_likelihood, log_likelihood, T)
    assert (abs(run.history.marginal("s") - exact) < T * run.history.stderr("s")).all(axis=None)


@pytest.mark.slow
def test_a_custom_state_that_seldom_changes_is_not_trusted(key, reading):
    def flip(key, s):
        return s ^ jax.random.bernoulli(key, 1e-7)

    net = js.DynamicNet(
        [regimes(0)[0]], [js.Custom("s", flip, ["s[t-1]"], states=["a", "b"]), reading]
    )
    assert "'s' changes too seldom" in str(js.particle_filter(key, net, {"y": shifted(1)}).verdict)


@pytest.mark.slow
@pytest.mark.parametrize("is_custom", [False, True])
def test_frequent_changes_do_not_hide_a_state_that_is_seldom_entered(key, is_custom):
    seen = np.random.default_rng(0).normal(size=140) + 1.5 * (np.arange(140) >= 100)
    start, means = [0.5, 0.5, 0], [0, 0.5, 1.5]
    for rate in (1e-7, 1e-2):
        moves = np.array([[0.9, 0.1 - rate, rate], [0.1, 0.9 - rate, rate], [0, 0, 1]])
        logs = jax.numpy.log(moves)
        later = js.Node("s", [*"abc"], moves, ["s[t-1]"])
        if is_custom:
            later = js.Custom(
                "s",
                lambda key, s, logs=logs: jax.random.categorical(key, logs[s]),
                ["s[t-1]"],
                lambda new, s, logs=logs: logs[s, new],
                [*"abc"],
            )
        sensor = js.Gaussian("y", means, given=["s"])
        net = js.DynamicNet([js.Node("s", [*"abc"], start)], [later, sensor])
        run = js.particle_filter(key, net, {"y": seen}, proposal="auto" if is_custom else "prior")
        if rate < 1e-3:
            assert "'s' changes too seldom" in str(run.verdict)
        else:
            _, total = forward_algorithm(start, moves, stats.norm.logpdf(seen[:, None], means))
            assert agrees(run.log_likelihood, total, T)


@pytest.mark.slow
def test_a_shift_that_particles_can_barely_follow_is_within_the_errors_or_refused():
    net, rng, scores = local_level(0.05, CUSTOM), np.random.default_rng(0), []
    for seed in range(40):
        seen = rng.normal(size=160) + rng.uniform(1, 2.4) * (np.arange(160) >= 100)
        run = js.particle_filter(jax.random.key(seed), net, {"y": seen}, history=True)
        if run.verdict:
            errors = run.history.mean("x") - level_of(0.05, seen).means[:, 0]
            scores.append((errors / run.history.stderr("x")).abs().max())
    assert max(scores) < 5.5


def test_particles_that_lag_behind_a_level_are_not_trusted():
    net = local_level(0.01, CUSTOM)
    for seed, shift in itertools.product(range(4), (0, 1, 1.5, 3)):
        seen = shifted(shift, seed)
        run = js.particle_filter(jax.random.key(seed), net, {"y": seen}, history=True)
        assert bool(run.verdict) == (shift == 0) or shift in (1, 1.5)
        if run.verdict:
            exact = level_of(0.01, seen)
            assert agrees(run.log_likelihood, exact.log_likelihoods.sum(), T)
            assert agrees(run.particles.mean("x"), exact.means[-1, 0], T)
            errors = abs(run.history.mean("x") - exact.means[:, 0]) / run.history.stderr("x")
            assert errors.max() < T
        else:
            assert "lost track of 'x' at step 2" in str(run.verdict)


@pytest.mark.slow
def test_a_shift_that_passes_for_a_run_of_outliers_is_not_trusted(key):
    level = js.Gaussian("x", 0, 0.3, {"x[t-1]": 1})
    sensor = js.Gaussian("y", 0, [1, 10], {"x": 1}, given="wild")
    net = js.DynamicNet([js.Gaussian("x")], [level, js.Node("wild", [0, 1], [0.95, 0.05]), sensor])
    steps, noise = np.arange(530), np.random.default_rng(0).normal(size=530)
    noise[::7] = np.nan
    assert js.particle_filter(key, net, {"y": noise + 10 * (steps % 25 == 0)}).verdict
    # The posterior moves over, and no particle does.
    for seen in noise - 10 * (steps > 508), noise + 10 * (abs(steps - 256) < 12), np.full(6, 12.0):
        verdict = js.particle_filter(key, net, {"y": seen}).verdict
        assert not verdict
    assert not js.particle_filter(key, net, {"y": [11.0, 12.0]}).verdict
    assert js.particle_filter(key, net, {"y": [*noise[:40], 11.0, 25.0]}).verdict


@pytest.mark.slow
def test_a_last_reading_that_a_custom_node_could_have_jumped_to_is_not_trusted(key):
    def move(key, x):
        return x + 0.1 * jax.random.normal(key) + 5 * jax.random.bernoulli(key, 1e-7)

    net = js.DynamicNet([js.Gaussian("x")], [js.Custom("x", move, ["x[t-1]"]), GAUSSIAN])
    calm = shifted(0)[:30]
    assert js.particle_filter(key, net, {"y": [*calm, 2.5, -2.5]}).verdict
    assert "could outweigh" in str(js.particle_filter(key, net, {"y": [*calm, 5, 5]}).verdict)
    assert not js.particle_filter(key, net, {"y": [*calm, *[3.3] * 6]}).verdict


def test_an_intervention_holds_at_every_step(key):
    seen = shifted(0)[:9]
    net = local_level(0.01, GAUSSIAN)
    for recorded in {"y": seen}, {"x": -seen, "y": seen}:
        run = js.particle_filter(key, net, recorded, do={"x": 2})
        assert run.log_likelihood.value == pytest.approx(stats.norm.logpdf(seen, 2).sum())
