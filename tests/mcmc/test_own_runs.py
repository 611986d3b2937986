"""Running users' kernels: what is kept, the verdict, the errors, and the estimates."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import signal, stats

import jaxsample as js
from jaxsample.mcmc import (
    Chains,
    Info,
    Kernel,
    State,
    conditional,
    gibbs,
    metropolis,
    random_walk,
    run,
)
from jaxsample.runtime import workers as driver

RISK = 1e-6
COUNTER = Kernel(State, lambda _, state: (State(state.position + 1), None))
RNG = np.random.default_rng(0)
WALK = random_walk(norm.logpdf, 2.4)


def given(values, *totals):
    return Chains(values, None, list(totals))


def autoregression(shape, memory=0.0, seed=0):
    noise = np.random.default_rng(seed).normal(0, np.sqrt(1 - memory**2), shape)
    return signal.lfilter([1], [1, -memory], noise, axis=1)


@pytest.mark.parametrize("seed", range(12))
def test_exactly_the_scheduled_steps_are_kept(key, seed):
    rng = np.random.default_rng(seed)
    count, burn_in, thin = (int(rng.choice(c)) for c in ([1, 17, 40_000], [0, 1, 99], [1, 2, 37]))
    chains = run(key, COUNTER, 0, count, num_chains=5, burn_in=burn_in, thin=thin)
    expected = burn_in + thin * np.arange(1, count + 1)
    np.testing.assert_array_equal(chains.values, np.tile(expected, (5, 1)))
    np.testing.assert_array_equal(chains.last, [expected[-1]] * 5)


def test_a_key_fixes_every_step_whatever_is_kept_and_however_many_cores(key, monkeypatch):
    whole = run(key, WALK, 0.0, 300, burn_in=0).values
    monkeypatch.setattr(driver, "num_cores", lambda: 1)
    part = run(jax.random.key_data(key), WALK, 0.0, 20, burn_in=50, thin=3).values
    np.testing.assert_array_equal(part, whole[:, 52:110:3])
    other = run(jax.random.key(1), WALK, 0.0, 300, burn_in=0).values
    assert len(np.unique([whole[:, -1], other[:, -1]])) == 8


def test_any_pytree_is_recorded_by_name_and_not_traced_again(key):
    traces = []

    def draw(key, p):
        traces.append(p)
        return {"w": jax.random.normal(key, (2, 1)), "on": (jax.random.bernoulli(key),)}

    def start(key):
        return {"net": {"w": jnp.zeros((2, 1)), "on": (0,)}, "origin": jax.random.normal(key)}

    def record(p):
        return p["net"]

    kernel = conditional(draw, block="net")
    chains = run(key, kernel, start, 200, record=record)
    assert chains.to_pandas().columns.tolist() == ["on.0", "w[0, 0]", "w[1, 0]"]
    assert chains.to_pandas().loc[(3, 7), "w[1, 0]"] == chains.values["w"][3, 7, 1, 0]
    assert chains.diagnostics().status.tolist() == ["mixed"] * 3
    assert len(np.unique(chains.last["origin"])) == 4
    traces.clear()
    run(jax.random.key(1), kernel, start, 9, burn_in=3, thin=2, record=record)
    assert not traces


@pytest.mark.filterwarnings("ignore::jaxsample.UnreliableWarning")
@pytest.mark.parametrize("num_chains", [1, 4, 40])
def test_intervals_cover_the_truth_despite_autocorrelation(num_chains):
    """Fails with probability RISK if the coverage is 93%. Ignoring the correlation gives 49%."""
    draws = autoregression((num_chains, 1000, 150), memory=0.8)
    table = given(draws).summary()
    covered = (table["mean"].abs() <= 1.96 * table.stderr).sum()
    assert stats.binom.cdf(covered, 150, 0.93) > RISK
    assert table.stderr.median() < 1.4 * np.sqrt(9 / (1000 * num_chains))


def test_predictions_are_averaged_over_the_draws():
    draws = autoregression((4, 700)).astype(np.float32)
    chains, grid = given({"a": draws}), np.array([1.0, -2.0])
    table = chains.summary(lambda p: p["a"] * grid, confidence=0.5)
    lines = draws.reshape(-1, 1) * grid
    expected = [lines.mean(0), lines.std(0), *np.quantile(lines, [0.25, 0.75], axis=0)]
    np.testing.assert_allclose(table[["mean", "sd", "low", "high"]].T, expected, rtol=1e-6)
    assert table.index.tolist() == ["value[0]", "value[1]"]
    assert chains.expectation(lambda p: p["a"] > 1).value == pytest.approx((draws > 1).mean())
    assert chains.expectation(lambda p: p["a"] > 99).stderr > 0
    with pytest.raises(js.ArgumentError, match="use summary"):
        chains.expectation(lambda p: p["a"] * grid)
    with pytest.raises(js.ModelError, match=r"is nan in draw \d+ of chain 0"):
        chains.expectation(lambda p: jnp.log(p["a"]))


NOISE, FIRST = autoregression((4, 1000)), np.array([[1], [0], [0], [0]])


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        (NOISE + 3 * FIRST, "disagree"),
        (NOISE * (1 - 0.95 * FIRST), "disagree"),
        (NOISE + np.linspace(0, 3, 1000), "disagree"),
        (np.tan(NOISE) + 9 * FIRST, "disagree"),
        (NOISE * (1 - FIRST), "some chains are stuck"),
        (np.zeros((64, 100)), "No chain moved on 'x'"),
        (np.stack([NOISE, 0 * NOISE + FIRST], -1), r"stuck at different values of 'x\[1\]'"),
        (NOISE[:, :5], "too short"),
    ],
)
def test_chains_that_have_not_mixed_get_a_bad_verdict_and_warn(values, fault):
    with pytest.warns(js.UnreliableWarning, match=fault) as caught:
        given({"x": values}).summary()
    assert caught[0].filename == __file__


def test_sure_labels_rare_events_and_heavy_tails_are_no_fault():
    labels = np.stack([NOISE > 0, NOISE > 99], axis=-1).astype(np.int8) - 1
    chains = given([labels, (NOISE > -2).astype(float), 1 / NOISE, (100 * NOISE).astype(np.int16)])
    assert chains.verdict
    assert chains.diagnostics().status.tolist() == ["mixed", "constant", *["mixed"] * 3]


@pytest.mark.parametrize(
    ("field", "fault"),
    [
        ("divergent", "3 trajectories of 'b'"),
        ("warming_up", "burn_in"),
        ("accepted", "no proposal"),
    ],
)
def test_what_a_block_reports_reaches_the_verdict(field, fault):
    healthy = dict(accepted=np.ones(4), divergent=np.zeros(4), warming_up=np.zeros(4))  # noqa: C408
    assert given(NOISE, Info("b", **healthy)).verdict
    assert fault in str(
        given(NOISE, Info("b", **healthy | {field: np.array([0, 1, 1, 1])})).verdict
    )


def test_blocks_report_only_the_steps_after_the_burn_in(key):
    def step(_, state):
        count = state.position
        return State(count + 1), {"a": Info("n", count >= 75), "b": Info("n", count < 0), "c": 7}

    chains = run(key, Kernel(State, step), 0, 50, burn_in=50, thin=2)
    assert chains.acceptance_rate == {"n": 0.75, "n (2)": 0}


def test_a_density_too_large_for_its_floats_is_a_fault_only_after_the_burn_in(key):
    size = 10 / jnp.finfo(float).eps
    coarse = random_walk(lambda x: norm.logpdf(x) - size, 2.4)
    assert "rounding decides" in str(run(key, coarse, 0.0, 500).verdict)
    ledge = random_walk(lambda x: jnp.where(x > 9, -size * x, norm.logpdf(x)), 2.4)
    assert run(key, ledge, 10.0, 2000).verdict


def test_a_conditional_may_read_data_and_keys_and_call_the_host(key):
    data, other = np.array([1.0, np.nan]), jax.random.key(1)

    def draw(_, x):
        like = jax.ShapeDtypeStruct((), x.dtype)
        twice = jax.pure_callback(lambda x: 2 * x, like, x, vmap_method="sequential")
        return twice + jnp.nansum(data) + jax.random.bernoulli(other, 0.0)

    assert run(key, conditional(draw), 0.0, 3, burn_in=0).values[0].tolist() == [1, 3, 7]


def nan_above(limit):
    return lambda n: jnp.where(n > limit, jnp.nan, 0.0)


def up(_, n):
    return n + 1


@pytest.mark.parametrize(
    ("kernel", "start", "cause"),
    [
        (
            metropolis(nan_above(777), up, symmetric=True), 0,
            "NaN or .inf at a proposed point .* step 777 of chain 0, .* from position=777",
        ),
        (metropolis(nan_above(0), up, symmetric=True), 1, "is NaN or .inf in step 0"),
        (
            random_walk(lambda p: jnp.log(p["a"] ** 2), 1, block="a"), {"a": 0.0},
            "probability zero: the log density of 'a' .* the start a=0",
        ),
        (metropolis(nan_above(9), up, log_proposal=lambda *_: -jnp.inf), 0, "log_proposal"),
        (metropolis(jnp.zeros_like, lambda _, x: x / x, symmetric=True), 0.0, "proposal .* a NaN"),
        (conditional(lambda _, x: jnp.sqrt(x) - 1), 4.0, "conditional .* NaN .* in step 3 of"),
        (Kernel(State, lambda _, s: (State(s.position / 0), 0)), [1.0], r"0\]' is inf in draw 0"),
        (
            conditional(lambda *_: jnp.zeros(3), block="a"), {"a": [0.0, 0.0]},
            r"conditional of 'a' changes the shape of 'a' from \(2,\) to \(3,\)",
        ),
        (conditional(lambda _, p: p, block="a"), {"a": 0.0}, "changes the structure"),
        (conditional(lambda *_: 0.5, block="a"), {"a": 0}, "type of 'a' from int"),
        (conditional(up, block="mean"), {"means": 0}, "'mean' is not a key.*'means'"),
        (conditional(up, block="a"), 0, "must be a dict"),
        (Kernel(State, lambda _, s: (State(jnp.ones(2)), None)), 0.0, "step changes the shape"),
        (Kernel(State, lambda _, s: s), 0.0, "must return a pair"),
        (Kernel(lambda p: p, up), 0.0, "state with a position"),
        (gibbs([Kernel(lambda p: p, up)]), 0.0, "Within gibbs"),
        (WALK, [0.0, 0.0], r"one number, but has shape \(2,\)"),
        (WALK, 0, "moves real numbers"),
        (WALK, "zero", "not 'zero'"),
        (random_walk(norm.logpdf, [1, 2]), 0.0, "scale has shape"),
        (up, 0, "wrap its function"),
        (random_walk(lambda x: None, 1), 0.0, "is None"),
        (random_walk(lambda x: -x if x > 0 else -np.inf, 1), 1.0, "jnp.where for `if`"),
        (conditional(lambda _, x: stats.norm.cdf(x)), 0.0, "cannot be traced"),
        (conditional(lambda _, x: x / 2 + RNG.normal()), 0.0, "changes from call to call"),
        (conditional(lambda _, x: x + jnp.array(RNG.normal(size=2))), [0.0, 0.0], "call to call"),
    ],
)  # fmt: skip
def test_a_faulty_model_is_named_with_its_place(key, kernel, start, cause):
    with pytest.raises(js.JaxsampleError, match=cause):
        run(key, kernel, start, 1000)


def test_the_fault_of_one_chain_in_a_random_scan_is_traced_to_it(key):
    starts = run(key, COUNTER, jax.random.uniform, 1, num_chains=11, burn_in=0).last - 1
    second = np.sort(starts)[-2:].mean()
    check = conditional(lambda _, p: nan_above(second)(p["a"]), block="b")
    with pytest.raises(js.ModelError, match=f"of 'b' .* step 0 of chain {starts.argmax()},"):
        run(
            key, gibbs([check, check], scan="random"),
            lambda key: {"a": jax.random.uniform(key), "b": 0.0}, 9, num_chains=11,
        )  # fmt: skip


@pytest.mark.slow
def test_a_hamiltonian_block_reports_its_faults(key):
    pytest.importorskip("blackjax")
    kernel = js.mcmc.nuts(lambda x: jnp.where(x > 9, -jnp.inf, jnp.sqrt(x) - x))
    for start, cause in [(-1.0, "is NaN"), (0.0, "gradient"), (10.0, "probability zero")]:
        with pytest.raises(js.ModelError, match=cause):
            run(key, kernel, start, 10)
    assert "met a NaN" in str(run(key, kernel, 1.0, 500).verdict)
    assert "Raise burn_in" in str(run(key, kernel, 1.0, 500, burn_in=299).verdict)


def test_a_missing_blackjax_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "blackjax.mcmc.nuts", None)
    with pytest.raises(js.JaxsampleError, match="`hmc` extra"):
        js.mcmc.nuts(norm.logpdf)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda key: run(key, WALK, 0.0, 0), "num_draws"),
        (lambda key: run(key, WALK, 0.0, 9, thin=0), "thin"),
        (lambda key: run(key, WALK, 0.0, 9, thin=2**31), "too large"),
        (lambda key: run(key, WALK, 0.0, 9, record=["a"]), "record must be a function"),
        (lambda key: run(key, COUNTER, jnp.zeros(10**5), 10**9), "record less"),
        (lambda key: run(key, COUNTER, 0, 9, record=lambda _: {}), "nothing to record"),
        (lambda key: run(key, WALK, None, 9), "start must be a position"),
        (lambda key: run(key, COUNTER, np.int64(3e9), 9), "does not fit in int32"),
        (lambda key: run(0, WALK, 0.0, 9), "JAX key"),
        (lambda _: metropolis(norm.logpdf, up), "exactly one of"),
        (lambda _: random_walk(norm.logpdf, 0), "scale"),
        (lambda _: random_walk(norm.logpdf, [1, [2, 3]]), "unequal lengths"),
        (lambda _: conditional(up, block=3), "block"),
        (lambda _: gibbs(WALK), "list of one or more"),
        (lambda _: gibbs([WALK], scan="randomly"), "first: 'random'"),
    ],
)
def test_bad_arguments_are_refused(key, call, cause):
    with pytest.raises(js.JaxsampleError, match=cause):
        call(key)
