"""Forward sampling and likelihood weighting with continuous nodes, against closed forms."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hybrid_oracles import RISK, Z, agrees, condition, is_calibrated, is_normal, joint_normal
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsample as js
from jaxsample.continuous.kernel import standard_normal

N = 20_000
WINTER, SUMMER = stats.norm(47.6, np.hypot(4.8, 5)), stats.norm(26, np.hypot(3.6, 5))
"""The laws of `demand` in each season."""

SEASONS = js.HybridNet(
    [
        js.Gaussian("demand", 50, sd=5, slopes={"heat": -1.2}),
        js.Node("season", ["winter", "summer"], [0.3, 0.7]),
        js.Gaussian("heat", {"summer": 20, "winter": 2}, sd=[4, 3], given="season"),
    ]
)

COUNTS = js.HybridNet(
    [
        js.Custom("rate", lambda key: jax.random.exponential(key) * 2),
        js.Custom(
            "wait",
            lambda key, rate: jax.random.exponential(key) / rate,
            ["rate"],
            lambda wait, rate: jnp.where(wait >= 0, jnp.log(rate) - rate * wait, -jnp.inf),
        ),
        js.Custom("busy", lambda _, rate: rate > 1, ["rate"], states=["no", "yes"]),
        js.Node("alarm", [False, True], [[0.9, 0.1], [0.2, 0.8]], ["busy"]),
    ]
)


def random_linear(seed):
    """Five nodes and six edges, declared in any order, with their mean and covariance."""
    rng = np.random.default_rng(seed)
    edges, slopes = rng.permutation(np.transpose(np.tril_indices(5, -1)))[:6], np.zeros((5, 5))
    slopes[tuple(rng.permutation(5)[edges].T)] = rng.uniform(-1, 1, 6)
    intercepts, sds = rng.normal(0, 3, 5), rng.uniform(0.7, 2, 5)
    nodes = [
        js.Gaussian(f"x{i}", intercepts[i], sds[i], {f"x{j}": row[j] for j in np.flatnonzero(row)})
        for i, row in enumerate(slopes)
    ]
    return js.HybridNet(nodes), *joint_normal(intercepts, slopes, sds)


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**31))
def test_linear_networks_match_the_multivariate_normal(seed):
    (net, mean, covariance), key = random_linear(seed), jax.random.key(seed)
    values = js.forward(key, net, N).values
    assert is_normal(values, mean, covariance)
    assert not is_normal(values, mean, covariance * 1.1)

    seen = mean[[1, 3]] + 0.5
    mean, covariance, log_density = condition(mean, covariance, [1, 3], seen)
    draws = js.importance(key, net, N, evidence={"x1": seen[0], "x3": seen[1]})
    assert all(agrees(draws.mean(f"x{i}"), mean[i]) for i in (0, 2, 4))
    product = covariance[0, 4] + mean[0] * mean[4]
    assert agrees(draws.expectation(lambda d: d["x0"] * d["x4"]), product)
    assert agrees(js.Estimate(draws.log_evidence, draws.log_evidence_stderr), log_density)
    assert draws.mean("x1") == draws.quantile("x1", 0.1) == js.Estimate(seen[0], 0.0)


def test_normal_noise_has_the_right_shape_out_to_the_tails():
    def quantiles(first, second):
        return np.asarray(standard_normal((np.uint32(first), np.uint32(second))), float)

    words = np.linspace(0, 2**32 - 1, 1001).round()
    radius, angle = np.sqrt(-2 * np.log((words + 0.5) / 2**32)), np.pi * (words / 2**32 - 0.5)
    expected = np.outer(radius, np.sin(angle))
    np.testing.assert_allclose(quantiles(words[:, None], words), expected, atol=2e-5)


def test_a_discrete_parent_switches_every_coefficient(key):
    sds, slopes = np.array([[1, 2, 3], [4, 5, 6]]), np.array([[-1, 0, 1], [2, 3, 4]])
    intercepts = {(a, b): 10 * i + b for i, a in enumerate("pq") for b in (2, 1, 0)}
    net = js.HybridNet(
        [
            js.Node("a", ["p", "q"], [0.5, 0.5]),
            js.Node("b", [0, 1, 2], [[0.2, 0.3, 0.5], [0.4, 0.3, 0.3]], ["a"]),
            js.Gaussian("x"),
            js.Gaussian("y", intercepts, sds, {"x": slopes}, given=["a", "b"]),
        ]
    )
    a, b, x, y = js.forward(key, net, N).values.T
    cell = a.astype(int), b.astype(int)
    noise = (y - 10 * a - b - slopes[cell] * x) / sds[cell]
    assert is_normal(np.column_stack([x, noise]), np.zeros(2), np.eye(2))


@pytest.mark.parametrize("proposal", ["auto", "prior"])
def test_a_continuous_finding_moves_a_discrete_cause(key, proposal):
    draws = js.importance(key, SEASONS, N, evidence={"demand": 38}, proposal=proposal)
    joint = np.array([0.3 * WINTER.pdf(38), 0.7 * SUMMER.pdf(38)])
    winter = draws.probability({"season": "winter"})
    assert agrees(winter, joint[0] / joint.sum())
    assert agrees(draws.evidence_probability, joint.sum())
    assert draws.marginal("season")["winter"] == pytest.approx(winter.value)
    assert draws.stderr("season")["winter"] == pytest.approx(winter.stderr)
    assert draws.probability(lambda d: d["season"] == "winter") == winter
    assert agrees(draws.resample(key, N).probability({"season": "winter"}), joint[0] / joint.sum())
    low, high = draws.log_evidence_bounds()
    assert low < np.log(joint.sum()) < high


@pytest.mark.parametrize(
    ("evidence", "likelihoods"),
    [
        ({"demand": (35, np.inf)}, [WINTER.sf(35), SUMMER.sf(35)]),
        ({"demand": lambda x: x < 35}, [WINTER.cdf(35), SUMMER.cdf(35)]),
        ({"season": {"winter": 0.9, "summer": 0.2}}, [0.9, 0.2]),
        ({"season": "winter", "demand": 45}, [WINTER.pdf(45), 0]),
    ],
)
def test_ranges_predicates_and_soft_evidence(key, evidence, likelihoods):
    joint, draws = (
        np.multiply([0.3, 0.7], likelihoods),
        js.importance(key, SEASONS, N, evidence=evidence),
    )
    assert agrees(draws.evidence_probability, joint.sum())
    winter = draws.probability({"season": "winter"})
    assert winter.value == pytest.approx(joint[0] / joint.sum(), abs=Z * winter.stderr + 1e-12)


def test_errors_are_calibrated_under_a_wide_prior():
    net = js.HybridNet([js.Gaussian("x", sd=30), js.Gaussian("y", slopes={"x": 1})])
    law = stats.norm(5 * 900 / 901, np.sqrt(900 / 901))
    runs = [js.importance(jax.random.key(k), net, 8000, evidence={"y": 5}) for k in range(150)]
    assert is_calibrated([run.mean("x") for run in runs], law.mean())
    assert is_calibrated([run.quantile("x", 0.8) for run in runs], law.ppf(0.8))
    assert is_calibrated([run.probability({"x": (-np.inf, 4.5)}) for run in runs], law.cdf(4.5))
    density = stats.norm(0, np.sqrt(901)).pdf(5)
    assert is_calibrated([run.evidence_probability for run in runs], density)


def test_a_quantile_beyond_the_draws_has_no_finite_error(key):
    assert js.forward(key, SEASONS, 100).quantile("heat", 0.9999).stderr == np.inf


def test_evidence_far_in_the_tail_is_not_trusted(key):
    draws = js.importance(key, SEASONS, N, evidence={"demand": 200}, proposal="prior")
    assert not draws.verdict
    with pytest.warns(js.UnreliableWarning, match="too few effective draws"):
        draws.mean("heat")


def test_a_rare_fault_that_explains_the_evidence_is_found(key):
    fault = js.Node("fault", ["no", "yes"], [1 - 1e-9, 1e-9])
    net = js.HybridNet([fault, js.Gaussian("reading", sd=[1, 10], given="fault")])
    joint = np.array([stats.norm.pdf(7), 1e-9 * stats.norm.pdf(7, 0, 10)])
    draws = js.importance(key, net, N, evidence={"reading": 7})
    assert agrees(draws.probability({"fault": "yes"}), joint[1] / joint.sum())
    assert not js.forward(key, net, N).values[:, 0].any()


def test_custom_nodes_match_the_conjugate_posterior(key):
    prior = js.forward(key, COUNTS, N)
    assert stats.kstest(prior.values[:, 0], stats.expon(scale=2).cdf).pvalue > RISK
    assert agrees(prior.probability({"alarm": True}), 0.1 + 0.7 * np.exp(-0.5))

    law = stats.gamma(2, scale=1 / (0.5 + 1.5))
    draws = js.importance(key, COUNTS, N, evidence={"wait": 1.5})
    assert agrees(draws.mean("rate"), law.mean())
    assert agrees(draws.probability({"busy": "yes"}), law.sf(1))
    assert agrees(draws.evidence_probability, 0.5 / 2**2)
    # A discrete node needs no density.
    assert agrees(js.importance(key, COUNTS, N, evidence={"busy": "yes"}).mean("rate"), 3)


def test_evidence_that_no_draw_meets_is_an_error(key):
    with pytest.raises(js.BudgetError, match=r"None of 100 draws .* 'wait'"):
        js.importance(key, COUNTS, 100, evidence={"wait": -1})
    with pytest.raises(js.ImpossibleEvidenceError, match="no state of 'busy'"):
        js.importance(key, COUNTS, 100, evidence={"busy": set()})


def test_faults_name_their_node_unless_the_draw_has_no_weight(key):
    def below(y, x):
        return jnp.where(y < x, jnp.log(y), -jnp.inf)

    net = js.HybridNet(
        [
            js.Gaussian("x"),
            js.Custom("y", lambda _, x: x, ["x"], below),
            js.Custom("gap", lambda _, x, y: jnp.sqrt(x - y), ["x", "y"]),
            js.Custom("code", lambda _, y: (y > 2) * 5, ["y"], states=["a", "b"]),
        ]
    )
    draws = js.importance(key, net, N, evidence={"y": 1})
    assert agrees(draws.expectation(lambda d: d["gap"] ** 2), stats.truncnorm.mean(1, np.inf) - 1)
    with pytest.raises(
        js.ModelError, match=r"'y', at draw \d+: log_density gave NaN.* y=-1, given x="
    ):
        js.importance(key, net, N, evidence={"y": -1})
    with pytest.raises(js.ModelError, match=r"'code', at draw \d+: .* outside 0 to 1, given y=2.5"):
        js.importance(key, net, N, evidence={"y": 2.5})


def test_overflow_is_an_error(key):
    net = js.HybridNet([js.Gaussian("x", 1e200), js.Gaussian("y", slopes={"x": 1e200})])
    with pytest.raises(
        js.ModelError, match=r"'y', at draw 0: .* too large for a float, given x=1e\+200"
    ):
        js.importance(key, net, 10)


def test_large_offsets_keep_their_digits(key):
    net = js.HybridNet([js.Gaussian("x", 1.7e9, 1e-3), js.Gaussian("y", 0, 1e-3, {"x": 1})])
    assert agrees(js.importance(key, net, N, evidence={"y": 1.7e9 + 2e-3}).mean("x"), 1.7e9 + 1e-3)
    assert jnp.zeros(()).dtype == jnp.float32


def test_interventions_cut_the_parents(key):
    draws = js.forward(key, SEASONS, N, do={"heat": 10})
    assert (draws.values[:, 2] == 10).all()
    assert agrees(draws.mean("demand"), 38)
    assert agrees(draws.probability({"season": "winter"}), 0.3)
    assert agrees(js.forward(key, SEASONS, N, do={"season": "winter"}).mean("heat"), 2)


def test_tables_and_noisy_nodes_work_beside_continuous_ones(key):
    roots = [js.Node(name, ["no", "yes"], [0.6, 0.4]) for name in "abc"]
    tables = [
        *roots,
        js.Node("d", ["no", "yes"], js.NoisyOr([0.5, 0.6, 0.7], "yes", 0.1), list("abc")),
    ]
    draws = js.forward(key, js.HybridNet([*tables, js.Gaussian("x", [0, 1], given="d")]), N)
    assert agrees(draws.mean("x"), 1 - 0.9 * 0.8 * 0.76 * 0.72)
    assert agrees(draws.probability({"a": "yes", "b": "yes", "c": "no"}), 0.4 * 0.4 * 0.6)


def test_draws_depend_only_on_the_key_and_their_number(key):
    longer = js.forward(key, SEASONS, N).values
    np.testing.assert_array_equal(js.forward(key, SEASONS, 9000).values, longer[:9000])
    assert len(np.unique(longer[:, 0])) > N - 10
    assert js.forward(key, SEASONS, 0).to_pandas().shape == (0, 3)

    evidence, numbers = {"demand": 38}, np.array([[5, 9000], [0, 17]])
    named = js.importance(key, SEASONS, N, evidence=evidence, proposal="prior")
    sample = jax.jit(js.kernels.hybrid.sample)
    pure = sample(key, js.plan_hybrid(SEASONS), numbers, SEASONS.encode(evidence))
    np.testing.assert_allclose(pure.values, named.values[numbers], atol=1e-4)
    np.testing.assert_allclose(pure.log_weights, named.log_weights[numbers], atol=1e-4)


def test_frames_and_files_keep_types_and_weights(key, tmp_path):
    draws = js.importance(key, SEASONS, N, evidence={"demand": 38})
    frame = draws.to_pandas()
    assert list(frame) == ["demand", "season", "heat", "weight"]
    assert list(frame["season"].cat.categories) == ["winter", "summer"]
    assert frame["heat"] @ frame["weight"] == pytest.approx(draws.mean("heat").value)
    draws.save(tmp_path / "draws.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "draws.parquet"), frame)
    frame.loc[0, ["heat", "weight"]] = -99
    assert draws.values[0, 2] != -99
    assert "<td" in draws._repr_html_()


def test_arviz_gets_numbers_with_the_weights_applied(key):
    pytest.importorskip("xarray")
    draws = js.importance(key, SEASONS, N, evidence={"demand": 38})
    posterior = draws.to_arviz()["posterior"]
    assert agrees(draws.mean("heat"), float(posterior["heat"].mean()))
    assert agrees(
        draws.probability({"season": "winter"}), float(posterior["season"][..., 0].mean())
    )


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda draws: draws.marginal("heat"), "'heat' is continuous.* mean, quantile"),
        (lambda draws: draws.mean("season"), "'season' is discrete"),
        (lambda draws: draws.quantile("heat", 1), "level"),
        (lambda draws: draws.probability({"heat": (5, 0)}), r"\(low, high\)"),
        (lambda draws: draws.probability({"season": "fall"}), "not a state of 'season'"),
        (lambda draws: draws.expectation(lambda d: d.codes[:, 0]), "no codes"),
    ],
)
def test_questions_of_the_wrong_kind_are_refused(key, ask, message):
    with pytest.raises(js.ArgumentError, match=message):
        ask(js.forward(key, SEASONS, 100))


@pytest.mark.slow
def test_draws_do_not_depend_on_the_number_of_devices():
    program = """
import jax, numpy as np, jaxsample as js
net = js.HybridNet([js.Custom("x", jax.random.laplace), js.Gaussian("y", slopes={"x": 2})])
one, three = (
    js.importance(jax.random.key(0), net, 200_000, evidence={"y": 1}, mesh=mesh)
    for mesh in (jax.sharding.Mesh(jax.devices()[:count], "devices") for count in (1, 3))
)
assert jax.device_count() == 3
assert np.array_equal(one.values, three.values) and np.array_equal(one.weights, three.weights)
"""
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | devices, check=True)
