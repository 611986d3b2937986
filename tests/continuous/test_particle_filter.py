"""Dynamic networks, filtered and unrolled, against the Kalman filter and the forward algorithm."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hybrid_oracles import T, agrees, forward_algorithm, is_calibrated, kalman
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsample as js
from jaxsample.continuous.filter import resampling
from jaxsample.kernels import particles

N = 4001  # so that the last block is short
STATE_SDS, SENSOR_SDS = np.array([0.5, 0.8]), np.array([1.0, 1.5])
TRANSITION, SENSOR = np.array([[0.9, 0.3], [-0.2, 0.7]]), np.array([[1, 0.2], [0.5, -1]])
START, MOVES = [0.5, 0.3, 0.2], np.array([[0.8, 0.2, 0], [0.1, 0.7, 0.2], [0.3, 0.001, 0.699]])
EMITS = np.array([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]])
WEATHER = ["sun", "cloud", "rain"]


def linear(transition=TRANSITION):
    def nodes(letter, matrix, sds, parent):
        slopes = [{parent.format(j): slope for j, slope in enumerate(row)} for row in matrix]
        return [js.Gaussian(f"{letter}{i}", 0, sds[i], slopes[i]) for i in range(2)]

    later = nodes("y", SENSOR, SENSOR_SDS, "x{}") + nodes("x", transition, STATE_SDS, "x{}[t-1]")
    return js.DynamicNet([js.Gaussian("x1"), js.Gaussian("x0")], later)


def hidden_markov(*more):
    sky = js.Node("sky", WEATHER, MOVES, ["sky[t-1]"])
    coat = js.Node("coat", ["off", "on"], EMITS, ["sky"])
    return js.DynamicNet([js.Node("sky", WEATHER, START)], [sky, coat, *more])


def bootstrap(key, net, observations):
    return js.particle_filter(key, net, observations, N, proposal="prior", history=True)


def readings(seed, length, transition=TRANSITION):
    """Observations with a fifth of the cells blank, and the Kalman filter's answer."""
    rng = np.random.default_rng(seed)
    state, rows = rng.normal(size=2), []
    for _ in range(length):
        rows.append(SENSOR @ state + SENSOR_SDS * rng.normal(size=2).clip(-2, 2))
        state = transition @ state + STATE_SDS * rng.normal(size=2).clip(-2, 2)
    rows = np.where(rng.random((length, 2)) < 0.2, np.nan, rows)
    exact = kalman(transition, STATE_SDS, SENSOR, SENSOR_SDS, rows)
    return pd.DataFrame(rows, columns=["y0", "y1"]), exact


def coats(length):
    codes = np.random.default_rng(0).integers(3, size=length)
    logs = np.log(np.vstack([EMITS.T, np.ones(3)]))[codes]
    return [["off", "on", None][code] for code in codes], logs


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**31), st.sampled_from([0.3, 0.5, 1.0]))
def test_linear_models_match_the_kalman_filter(seed, resample_below):
    transition = np.random.default_rng(seed).uniform(-0.6, 0.6, (2, 2))
    frame, exact = readings(seed, 40, transition)
    options = {"resample_below": resample_below, "history": True, "proposal": "prior"}
    run = js.particle_filter(jax.random.key(seed), linear(transition), frame, N, **options)
    assert agrees(run.log_likelihood, exact.log_likelihoods.sum(), T)
    assert run.log_likelihood.stderr < 0.3
    for axis, name in enumerate(["x0", "x1"]):
        errors = run.history.stderr(name)
        assert (abs(run.history.mean(name) - exact.means[:, axis]) < T * errors).all()
        assert (abs(run.history.sd(name) - exact.sds[:, axis]) < T * errors).all()
        assert errors.max() < 0.15
        assert run.particles.mean(name).value == pytest.approx(run.history.mean(name).iloc[-1])

    steps = run.history.to_pandas()
    assert steps["log_likelihood"].sum() == pytest.approx(run.log_likelihood.value)
    np.testing.assert_allclose(steps["log_likelihood"][frame.isna().all(axis=1)], 0, atol=1e-12)
    assert list(steps["resampled"]) == [False, *(steps["ess"][:-1] < resample_below * N)]
    assert run.num_resamplings == steps["resampled"].sum()
    assert (run.history.stderr("y0")[frame["y0"].notna()] == 0).all()


def test_errors_are_calibrated():
    (frame, exact), net = readings(1, 60), linear()
    runs = [bootstrap(jax.random.key(k), net, frame) for k in range(100)]
    assert is_calibrated([run.log_likelihood for run in runs], exact.log_likelihoods.sum())
    assert not is_calibrated(
        [run.log_likelihood for run in runs], exact.log_likelihoods.sum() + 0.4
    )
    law = stats.norm(exact.means[-1, 0], exact.sds[-1, 0])
    assert is_calibrated([run.particles.mean("x0") for run in runs], law.mean())
    assert is_calibrated([run.particles.quantile("x0", 0.3) for run in runs], law.ppf(0.3))
    above = {"x0": (law.ppf(0.3), np.inf)}
    assert is_calibrated([run.particles.probability(above) for run in runs], 0.7)
    midway = [js.Estimate(r.history.mean("x1")[30], r.history.stderr("x1")[30]) for r in runs]
    assert is_calibrated(midway, exact.means[30, 1])


def test_a_hidden_markov_model_matches_the_forward_algorithm(key):
    seen, logs = coats(1100)  # more than one chunk
    exact, log_likelihood = forward_algorithm(START, MOVES, logs)
    days = pd.date_range("2020-01-01", periods=len(seen))
    run = bootstrap(key, hidden_markov(), pd.DataFrame({"coat": seen}, days))
    assert agrees(run.log_likelihood, log_likelihood, T)
    filtered = run.history.marginal("sky")
    assert filtered.index.equals(days)
    assert list(filtered) == WEATHER
    assert (abs(filtered - exact) < T * run.history.stderr("sky")).all(axis=None)
    assert abs(filtered - exact).mean(axis=None) < 0.01
    np.testing.assert_allclose(run.particles.marginal("sky"), filtered.iloc[-1])
    assert run.history.to_pandas()["sky=rain"].equals(filtered["rain"])
    weights = run.particles.to_pandas().groupby("sky", observed=False)["weight"].sum()
    np.testing.assert_allclose(weights, filtered.iloc[-1])


@pytest.mark.slow
def test_tables_gaussians_and_custom_nodes_filter_together(key):
    def log_density(wind, sky):
        return jax.scipy.stats.laplace.logpdf(wind, sky)

    heat = js.Gaussian("heat", [20, 15, 12], [4, 3, 2], given="sky")
    wind = js.Custom("wind", lambda key, sky: sky + jax.random.laplace(key), ["sky"], log_density)
    net, rng, (seen, logs) = hidden_markov(heat, wind), np.random.default_rng(0), coats(50)
    heats, winds = rng.normal(16, 3, (50, 1)), rng.normal(1, 1, (50, 1))
    logs = logs + stats.norm.logpdf(heats, [20, 15, 12], [4, 3, 2])
    exact, total = forward_algorithm(START, MOVES, logs + stats.laplace.logpdf(winds, range(3)))
    observations = {"coat": seen, "heat": jnp.asarray(heats[:, 0]), "wind": winds[:, 0]}
    run = js.particle_filter(key, net, observations, N, history=True)
    assert agrees(run.log_likelihood, total, T)
    assert (abs(run.history.marginal("sky") - exact) < T * run.history.stderr("sky")).all(axis=None)


@pytest.mark.parametrize("num_steps", [1, 3])
def test_unrolled_tables_have_the_parents_and_the_tables_of_their_slice(num_steps):
    rng = np.random.default_rng(0)
    b_first, a, b = (rng.dirichlet(np.ones(k), s) for k, s in [(3, ()), (2, 3), (3, (3, 2))])
    later = [js.Node("a", [0, 1], a, ["b"]), js.Node("b", [*"xyz"], b, ["b[t-1]", "a[t-1]"])]
    net = js.DynamicNet([js.Node("b", [*"xyz"], b_first)], later).unroll(num_steps)
    assert net.variables == tuple(f"{v}[{t}]" for t in range(num_steps) for v in "ab")
    for t in range(num_steps):
        assert net.parents(f"a[{t}]") == (f"b[{t}]",)
        assert net.parents(f"b[{t}]") == ((f"b[{t - 1}]", f"a[{t - 1}]") if t else ())
        np.testing.assert_allclose(net.table(f"a[{t}]"), a)
        np.testing.assert_allclose(net.table(f"b[{t}]"), b if t else b_first)


def test_unrolled_custom_nodes_read_the_step_before_and_draw_afresh(key):
    walk = js.Custom("x", lambda key, x: x + jax.random.normal(key), ["x[t-1]"])
    draws = js.forward(key, js.DynamicNet([js.Gaussian("x")], [walk]).unroll(4), 4000)
    for s, t in [(0, 3), (2, 2), (2, 3), (3, 3)]:
        assert agrees(draws.average(draws.values[:, s] * draws.values[:, t]), 1 + s)


def test_unrolled_networks_match_the_same_oracles(key):
    seen, logs = coats(12)
    exact, log_likelihood = forward_algorithm(START, MOVES, logs)
    evidence = {f"coat[{time}]": state for time, state in enumerate(seen) if state}
    answer = js.query(key, hidden_markov().unroll(12), evidence=evidence, method="exact")
    np.testing.assert_allclose(answer.marginal("sky[11]"), exact[-1])
    assert answer.log_evidence == pytest.approx(log_likelihood)

    frame, exact = readings(2, 4)
    evidence = {f"{name}[{time}]": y for (time, name), y in frame.stack().dropna().items()}
    draws = js.importance(key, linear().unroll(4), 50_000, evidence=evidence)
    assert agrees(draws.mean("x1[3]"), exact.means[-1, 1])
    assert agrees(draws.evidence_probability, np.exp(exact.log_likelihoods.sum()))


def test_scanning_the_pure_kernel_gives_the_same_run(key):
    net, (frame, _) = linear(), readings(3, 20)
    plan, rows = js.plan_filter(net), frame.reindex(columns=list(net.variables)).to_numpy()
    with jax.enable_x64():
        start = particles.init(key, plan, N)
        last, _ = jax.lax.scan(
            lambda state, row: particles.step(key, plan, state, row), start, rows
        )
    run = bootstrap(key, net, frame)
    np.testing.assert_allclose(np.asarray(last.values)[:4].T, run.particles.values, atol=1e-4)
    assert float(last.log_likelihood) == pytest.approx(run.log_likelihood.value, abs=1e-4)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([0, 0, 1, 12345, 2**29, 2**30]), min_size=15, max_size=15),
    st.integers(0, 15),
    st.sampled_from([0, 2**32 - 1]) | st.integers(0, 2**32 - 1),
)
def test_each_particle_gets_its_share_of_offspring_to_within_one(masses, place, word):
    masses = np.insert(masses, place, 2**30).astype(np.int32)
    with jax.enable_x64():
        chosen = np.asarray(_resample(masses, np.uint32(word)))
    offspring = np.bincount(chosen, minlength=16)
    assert (np.diff(chosen) >= 0).all()
    assert (abs(offspring - 16.0 * masses / masses.sum()) < 1 + 1e-9).all()
    assert not offspring[masses == 0].any()


@jax.jit
def _resample(masses, word):
    running = resampling.running_sum(masses, jnp.int64)
    return resampling.ancestors(resampling.offspring_ends(word, running))


def test_an_outlier_is_named_and_not_trusted(key):
    frame, _ = readings(4, 20)
    frame.loc[7, "y0"] = 60
    run = bootstrap(key, linear(), frame)
    assert not run.verdict
    asks = lambda: run.log_likelihood, lambda: run.particles.mean("x0"), run.history.to_pandas
    for ask in asks:
        with pytest.warns(js.UnreliableWarning, match="at step 7: too few"):
            ask()


def test_dead_particles_name_the_step_and_the_observation(key):
    seen = pd.DataFrame({"sky": [None, "sun", "rain", "sun"]}, index=list("abcd"))
    with pytest.raises(
        js.BudgetError, match=r"All 4,001 particles died at step 2 \(row c\).*sky='rain'"
    ):
        js.particle_filter(key, hidden_markov(), seen, N, history=True)


@pytest.fixture(scope="module")
def constant():
    """A level that never moves, seen through a density that is NaN for a negative reading."""

    def log_density(y, x):
        return jax.scipy.stats.norm.logpdf(jnp.log(y), x)

    later = [
        js.Gaussian("x", sd=0, slopes={"x[t-1]": 1}),
        js.Custom("y", lambda _, x: x, "x", log_density),
    ]
    return js.DynamicNet([js.Gaussian("x")], later)


def test_a_nan_density_names_the_node_and_the_step(key, constant):
    with pytest.raises(
        js.ModelError, match=r"'y', at step 2: log_density gave NaN.*y=-3, given x="
    ):
        js.particle_filter(key, constant, {"y": [1, 2, -3, 4]}, 100)


def test_a_value_that_resampling_has_worn_down_is_not_trusted(key, constant):
    assert js.particle_filter(key, constant, {"y": np.ones(3)}, 100).verdict
    run = js.particle_filter(key, constant, {"y": np.ones(5000)}, 100)
    assert not run.verdict
    assert "distinct value(s) of 'x'" in str(run.verdict)
    with pytest.raises(js.ArgumentError, match="history=True"):
        _ = run.history


def test_memory_does_not_grow_with_the_sequence(key, constant):
    def peak(length):
        seen = pd.DataFrame({"y": np.ones(length)})
        tracemalloc.start()
        js.particle_filter(key, constant, seen, 100)
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    js.particle_filter(key, constant, {"y": [1]}, 100)
    # Checking the observations takes a byte for each; one number kept would take eight.
    assert peak(40_000) - peak(4000) < 4 * 36_000


def test_gaps_may_be_written_in_any_usual_way(key, constant):
    columns = [
        [1, None, 2],
        ["1", " ", "2.0"],
        pd.array([1, pd.NA, 2], "Int64"),
        np.ma.array([1.0, 7.0, 2.0], mask=[False, True, False]),
        jnp.array([1, np.nan, 2]),
    ]
    runs = [js.particle_filter(key, constant, {"y": column}, 100) for column in columns]
    assert len({run.log_likelihood for run in runs}) == 1
    assert agrees(runs[0].particles.mean("x"), np.log(2) / 3, T)


@pytest.mark.slow
def test_steps_may_be_independent(key):
    net = js.DynamicNet([], [js.Gaussian("x"), js.Gaussian("y", slopes={"x": 1})])
    run = js.particle_filter(key, net, {"y": [1, -2, 1]}, N)
    assert agrees(run.log_likelihood, stats.norm.logpdf([1, -2, 1], scale=np.sqrt(2)).sum(), T)
    assert agrees(run.particles.mean("x"), 0.5, T)


@pytest.mark.slow
def test_a_copy_gives_a_longer_lag(key):
    later = [
        js.Gaussian("y", slopes={"y[t-1]": 0.5, "lag[t-1]": 0.3}),
        js.Gaussian("lag", sd=0, slopes={"y[t-1]": 1}),
    ]
    net = js.DynamicNet([js.Gaussian("y"), js.Gaussian("lag")], later)
    run = js.particle_filter(key, net, {"y": [1, 2, 3, None]}, N)
    assert run.verdict
    assert agrees(run.particles.mean("y"), 0.5 * 3 + 0.3 * 2, T)


def test_a_custom_node_may_close_over_an_array_on_the_users_own_mesh(key):
    def particles_with(shift):
        moved = js.Custom("x", lambda key, x: x + shift.sum() + jax.random.normal(key), ["x[t-1]"])
        net = js.DynamicNet([js.Gaussian("x")], [moved, js.Gaussian("y", slopes={"x": 1})])
        return js.particle_filter(key, net, {"y": [0.0, 0.5, 1.0]}, 500).particles.values

    shift, mesh = np.float32([0.25, 0.25]), jax.make_mesh((1,), ("own",), devices=jax.devices()[:1])
    placed = jax.device_put(shift, jax.NamedSharding(mesh, jax.P()))
    np.testing.assert_array_equal(particles_with(placed), particles_with(shift))
