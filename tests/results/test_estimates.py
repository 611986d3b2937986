"""Standard errors, intervals and diagnostics. False alarms: `RISK` for each check."""

import dataclasses

import numpy as np
import pytest
from arviz_stats.base import array_stats
from network_models import binary, spin_pair
from network_oracles import RISK, Z, is_calibrated
from scipy import stats

import jaxsample as js
from jaxsample.models.variables import Variables
from jaxsample.results.estimators import PopulationEstimator

KEYS = [np.array([0, seed], np.uint32) for seed in range(300)]
SKEWED, SEEN = binary(a=("", 0.05), b=("a", [0.02, 0.4])), {"b": 1}
SPINS = spin_pair(1.2)


def weighted(key, count=4000):
    return js.importance(key, SKEWED.net, count, evidence=SEEN, proposal="prior")


def chained(key, count=400):
    return js.gibbs(key, SPINS.net, count, burn_in=50, updates="single-site")


KINDS = {
    "independent": lambda key: js.sample(key, SKEWED.net, 1000, evidence=SEEN),
    "weighted": weighted,
    "resampled": lambda key: weighted(key).resample(key, 3000),
    "ratio": lambda key: js.rejection(key, SKEWED.net, 300, evidence=SEEN, estimator="ratio"),
    "chained": chained,
}


@pytest.mark.parametrize("kind", KINDS)
def test_errors_are_calibrated_and_naive_ones_would_not_be(kind):
    name, truth = ("s0", 0.5) if kind == "chained" else ("a", 0.02 / 0.039)
    values, errors, naive = [], [], []
    for key in KEYS[: 150 if kind == "chained" else None]:
        draws = KINDS[kind](key)
        estimate = draws.probability({name: 1})
        values.append(estimate.value)
        errors.append(estimate.stderr)
        naive.append(np.sqrt(truth * (1 - truth) / len(draws)))
    assert is_calibrated(values, errors, truth)
    assert not is_calibrated(values, np.divide(naive, 2 if kind == "independent" else 1), truth)

    scaled = draws.expectation(
        lambda d: 7 - 10 * (d[name] == 1) if kind != "ratio" else -10 * d[name]
    )
    assert scaled.stderr == pytest.approx(10 * estimate.stderr, rel=0.02)
    assert draws.stderr(name)[1] == pytest.approx(estimate.stderr)
    assert estimate.interval() == pytest.approx(stats.norm.interval(0.95, values[-1], errors[-1]))


@pytest.mark.parametrize("kind", ["weighted", "ratio"])
def test_the_probability_of_the_evidence_is_calibrated(kind):
    estimates = [KINDS[kind](key).evidence_probability for key in KEYS[:200]]
    values, errors = np.array([(e.value, e.stderr) for e in estimates]).T
    assert is_calibrated(values, errors, 0.039)
    assert not is_calibrated(values, errors / 2, 0.039)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "rejection"},
        {"method": "importance", "proposal": "prior"},
        {"method": "gibbs", "updates": "single-site"},
    ],
    ids=lambda options: options["method"],
)
@pytest.mark.slow
def test_a_querys_errors_are_calibrated_although_it_stops_when_they_are_small(options):
    answers = [
        js.query(k, SKEWED.net, evidence=SEEN, tolerance=0.02, **options) for k in KEYS[:200]
    ]
    values, errors = np.array([(a.probabilities[1], a.stderrs[1]) for a in answers]).T
    assert is_calibrated(values, errors, 0.02 / 0.039)
    assert not is_calibrated(values + 2 * errors, errors, 0.02 / 0.039)


@pytest.mark.parametrize("method", ["auto", "importance", "gibbs"])
def test_an_event_never_seen_has_an_interval_that_reaches_past_three_in_n(key, method):
    net = binary(a=("", 1e-12), b=("a", [0.5, 0.5])).net
    draws = js.sample(key, net, 6400, evidence=SEEN, method=method)
    estimate = draws.probability({"a": 1})
    low, high = estimate.interval()
    assert estimate.value == low == 0
    assert 3 / 6400 < high < 30 / 6400
    assert draws.stderr("a").tolist() == pytest.approx([estimate.stderr] * 2)
    assert draws.expectation(lambda d: d["a"]).stderr == pytest.approx(estimate.stderr)


@pytest.mark.parametrize("chance", [0.0005, 0.002, 0.005, 0.02])
def test_intervals_cover_rare_events(chance):
    """Exactly, by summing over the number of hits."""
    draws = js.forward(KEYS[0], SKEWED.net, 1000)
    covered = 0
    for hits in range(60):
        values = np.repeat(np.arange(1000)[:, None] < hits, 2, axis=1).astype(np.uint8)
        low, high = dataclasses.replace(draws, values=values).probability({"a": 1}).interval()
        covered += stats.binom.pmf(hits, 1000, chance) * (low <= chance <= high)
    assert covered > 0.93


def test_a_joint_table_is_labelled_in_the_order_asked_for(key):
    joint = js.forward(key, SKEWED.net, 100_000).joint(["b", "a"])
    truth = SKEWED.posterior().table("b", "a")
    assert joint.index.names == ["b", "a"]
    for cell, (value, error) in joint.iterrows():
        assert abs(value - truth[cell]) < Z * error < 0.005


def test_diagnostics_and_the_verdict_agree_with_arviz(key):
    for count, passes in [(2000, True), (20, False)]:
        draws = chained(key, count)
        traces = np.moveaxis(draws.values, -1, 0).astype(float)
        rhats = [float(array_stats.rhat(trace, method="split")) for trace in traces]
        sizes = [float(array_stats.ess(trace, method="mean")) for trace in traces]
        np.testing.assert_allclose(draws.diagnostics().rhat, rhats)
        np.testing.assert_allclose(draws.diagnostics().ess, sizes)
        assert draws.verdict.ok == passes == (max(rhats) < 1.05)
        assert not passes or f"{max(rhats):.3f}" in str(draws.verdict)
    with pytest.warns(js.UnreliableWarning, match="Do not trust"):
        draws.marginal("s0")


@pytest.mark.filterwarnings("ignore::jaxsample.UnreliableWarning")
@pytest.mark.parametrize("count", [1, 2, 3, 4, 7])
def test_chains_too_short_to_judge_fail_their_verdict_with_finite_errors(key, count):
    draws = chained(key, count)
    assert not draws.verdict
    assert 0.02 < draws.probability({"s0": 1}).stderr < 1
    assert len(draws.diagnostics()) == 2


def test_a_data_frame_is_writable_and_leaves_the_draws_alone(key):
    draws = weighted(key, 1000)
    before, frame = draws.marginal("a"), draws.to_pandas()
    assert frame.dtypes.astype(str).tolist() == ["category", "category", "float64"]
    frame.loc[:, "a"], frame.loc[:, "weight"] = 1, 0.0
    assert draws.marginal("a").equals(before)
    with pytest.raises(ValueError, match="read-only"):
        draws.values[0] = 0


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (lambda d: d["a"] == 1 and d["b"] == 1, "cannot use `if`, `and`"),
        (lambda d: d["a"] == "one", "not a state"),
        (lambda d: d["c"] == 1, "not a variable"),
        (lambda d: True, "one number for each draw"),
        (lambda d: d["a"] + 1, "True or False"),
        ({"a": {0: 0.5, 1: 0.5}}, "no likelihoods"),
        (None, "event"),
    ],
)
def test_a_slip_in_an_event_is_an_error_and_not_a_number(key, event, cause):
    with pytest.raises(js.ArgumentError, match=cause):
        js.forward(key, SKEWED.net, 10).probability(event)


def test_no_draws_give_an_empty_frame_and_no_estimate(key):
    draws = js.forward(key, SKEWED.net, 0)
    assert draws.to_pandas().shape == (0, 2)
    with pytest.raises(js.ArgumentError, match="no draws"):
        draws.marginal("a")


def test_sample_sizes_are_the_textbooks():
    assert js.hoeffding_size(0.01, 0.05) == 18_445
    assert js.chernoff_size(0.1, 0.05, probability=0.001) == 1_106_664


@pytest.mark.parametrize("delta", [0.05, RISK])
@pytest.mark.parametrize("chance", [0.001, 0.5])
def test_sample_sizes_keep_their_promise_under_the_binomial_law(chance, delta):
    for count, reach in [
        (js.hoeffding_size(0.02, delta), 0.02),
        (js.chernoff_size(0.2, delta, probability=chance), 0.2 * chance),
    ]:
        law = stats.binom(count, chance)
        assert law.cdf(count * (chance - reach)) + law.sf(count * (chance + reach)) < delta


@pytest.mark.parametrize("bad", [0, -0.1, 1.5, np.nan])
def test_sample_sizes_refuse_numbers_out_of_range(bad):
    for size in (
        lambda: js.hoeffding_size(bad),
        lambda: js.hoeffding_size(0.1, bad),
        lambda: js.chernoff_size(bad, probability=0.1),
        lambda: js.chernoff_size(0.1, probability=bad),
    ):
        with pytest.raises(js.ArgumentError):
            size()


def test_arithmetic_on_codes_does_not_wrap_around(key):
    draws = js.forward(key, SKEWED.net, 1000)
    expected = 2 * draws.marginal("a")[1] - 1
    assert draws.expectation(lambda d: 2 * d["a"].codes - 1).value == pytest.approx(expected)
    assert draws.expectation(lambda d: 2 * d.codes[:, 0] - 1).value == pytest.approx(expected)


def test_every_warning_points_at_the_callers_line(stuck):
    for call in (
        lambda: stuck.probability({"a": 1}),
        lambda: stuck.marginal("a"),
        lambda: stuck.joint(["a", "b"]),
        lambda: stuck.expectation(lambda d: d["a"].codes),
        lambda: stuck.average(stuck.evaluate({"a": 1})),
    ):
        with pytest.warns(js.UnreliableWarning) as caught:
            call()
        line = call.__code__.co_firstlineno
        assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, line)]


def test_draws_name_what_only_another_sampler_gives(runs):
    assert not hasattr(runs["chains"], "weights")
    with pytest.raises(js.JaxsampleError, match="only those from Markov chains"):
        runs["weighted"].diagnostics()


def test_independent_populations_give_the_errors(key):
    """Each population is copies of one draw, so they are worth only as many as they are."""
    blocks, heads = np.arange(4000) // 100, np.arange(40) < 10
    shares = np.where(heads, 3.0, 1.0) / 60
    estimator = PopulationEstimator(blocks, shares[blocks] / 100, js.Verdict(True, ""))
    codes = heads[blocks, None].astype(np.uint8)
    draws = js.Samples(Variables.of_sizes(np.array([2])), codes, frozenset(), estimator)
    error = np.sqrt((10 * (0.5 * 3 / 60) ** 2 + 30 * (0.5 / 60) ** 2) * 40 / 37)
    for found, slack in [(draws, 1e-3), (draws.resample(key, 40_000), 0.03)]:
        estimate = found.probability({"x0": 1})
        assert [estimate.value, estimate.stderr] == pytest.approx([0.5, error], rel=slack)


def test_resampled_errors_are_the_same_in_a_table_of_any_size(key):
    draws = js.importance(key, js.load("asia"), 300, evidence={"dysp": "yes"}).resample(key, 200)
    names = ["smoke", "bronc", "lung", "xray"]
    for event, row in draws.joint(names).iterrows():
        alone = draws.probability(dict(zip(names, event, strict=True)))
        assert [alone.value, alone.stderr] == pytest.approx(row.tolist())
