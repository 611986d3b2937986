"""The numbers in each picture, read back from its artists."""

import io
import itertools
import math
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import jaxsample as js
from jaxsample.models.variables import Variables
from jaxsample.plot.layouts import on_lattice
from jaxsample.results.samples import Samples

matplotlib = pytest.importorskip("matplotlib", reason="needs the `plot` extra")
matplotlib.use("agg")

from matplotlib import pyplot  # noqa: E402

from jaxsample.plot import layouts  # noqa: E402

A, B, STATE = "$a^$ <b>", "=b/c", "$\\x$"
POSTERIOR = 0.903226


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def words(ax):
    """The text that a saved picture shows."""
    page = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(page, format="svg")
    texts = ElementTree.fromstring(page.getvalue()).iter("{http://www.w3.org/2000/svg}text")
    return [text.text for text in texts]


def band(ax):
    """The ends of the first band, at its last point."""
    points = ax.collections[0].get_paths()[0].vertices
    last = points[points[:, 0] == points[:, 0].max(), 1]
    return last.min(), last.max()


def autoregressive(correlation, shape):
    return lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=shape))


def test_a_running_mean_ends_at_the_estimate_and_its_interval(draws):
    ax, estimate = js.plot.running_mean(draws, A), draws.probability({A: STATE})
    assert ax.lines[0].get_xydata()[-1] == pytest.approx([len(draws), estimate.value])
    assert band(ax) == pytest.approx(estimate.interval())
    assert estimate.value == pytest.approx(POSTERIOR, abs=5 * estimate.stderr)  # fails 1 in 1e6


def test_a_running_mean_and_variance_are_those_of_the_weighted_draws_so_far(runs):
    draws = runs["weighted"]
    hits = draws.values[:, 0] == 0
    means = js.plot.running_mean(draws, {A: STATE}).lines[0].get_xydata()
    expected = np.array(
        [np.average(hits[:n], weights=draws.weights[:n]) for n in means[:, 0].astype(int)]
    )
    np.testing.assert_allclose(means[:, 1], expected)
    variances = js.plot.running_variance(draws, {A: STATE}).lines[0].get_ydata()
    np.testing.assert_allclose(variances, expected * (1 - expected), atol=1e-12)


def test_a_running_mean_starts_once_a_draw_has_weight(key):
    cause = js.Node("cause", [0, 1], [0.995, 0.005])
    net = js.BayesNet([cause, js.Node("sign", [0, 1], np.eye(2), ["cause"])])
    draws = js.importance(key, net, 32_000, evidence={"sign": 1}, proposal="prior")
    counts, means = js.plot.running_mean(draws, {"cause": 1}).lines[0].get_data()
    assert counts[0] > np.flatnonzero(draws.weights)[0] >= 10
    np.testing.assert_allclose(means, 1)


def test_correlated_numbers_get_their_autocorrelation_and_a_band_to_match():
    """For AR(1), the mean's variance is 1 / (n (1 - r)^2). The tolerances are over 5 errors."""
    numbers = autoregressive(0.8, (4, 20_000))
    found = js.plot.autocorrelation(numbers, max_lag=10).lines[0].get_ydata()
    np.testing.assert_allclose(found, 0.8 ** np.arange(11), atol=0.04)
    low, high = band(js.plot.running_mean(numbers))
    assert (high - low) / 2 == pytest.approx(1.96 / (0.2 * numbers.size**0.5), rel=0.2)


def test_chains_that_are_stuck_apart_look_it(stuck):
    ax = js.plot.autocorrelation(stuck, "a")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 1)
    assert ax.get_title("left").startswith("Unreliable.")
    shares = js.plot.chains(stuck, "a").patches[0].get_data().values
    np.testing.assert_array_equal(shares, stuck.values[:, 0, 0] == 0)
    for ax in (js.plot.marginals(stuck), js.plot.running_mean(stuck, "a")):
        assert ax.get_title("left").startswith("Unreliable.")


def test_labels_tell_runs_apart_on_the_same_axes(runs):
    for plot in (js.plot.autocorrelation, js.plot.running_mean):
        ax = plot(runs["pooled"], A, label="second", ax=plot(runs["chains"], A, label="first"))
        assert [text.get_text() for text in ax.get_legend().get_texts()] == ["first", "second"]
        assert len({line.get_color() for line in ax.get_legend().get_lines()}) == 2


def test_every_state_has_its_line_and_legend_whatever_its_name():
    codes = np.random.default_rng(0).integers(3, size=(2, 50, 1), dtype=np.uint8)
    draws = Samples.of_chains(Variables.declare(["_x"], [[1, "1", 2]]), codes, frozenset())
    for plot in (js.plot.trace, js.plot.autocorrelation):
        texts = plot(draws, "_x").get_legend().get_texts()
        assert [text.get_text().strip() for text in texts] == ["_x=1", "_x=1", "_x=2"]


def test_a_constant_has_no_autocorrelation(runs):
    assert "constant" in js.plot.autocorrelation(runs["chains"], B).get_title("left")


def test_a_trace_is_each_chains_states_or_numbers(runs):
    chains = runs["chains"]
    pixels = js.plot.trace(chains, A, num_chains=3).images[0].get_array()
    is_first = (pixels == matplotlib.colors.to_rgba("C0")).all(axis=-1)
    np.testing.assert_array_equal(is_first, chains.values[:3, :, 0] == 0)
    ax = js.plot.trace(np.arange(10_000).reshape(2, -1))
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), 5_000 + ax.lines[1].get_xdata())
    assert ax.get_title("left") == "One draw in 3 is shown."


def test_chains_side_by_side_show_each_mean():
    numbers = autoregressive(0.5, (3, 200)) + np.arange(3)[:, None]
    np.testing.assert_allclose(js.plot.chains(numbers).lines[0].get_ydata(), numbers.mean(axis=1))


def test_errors_are_drawn_beside_hoeffdings_bound(runs):
    draws = runs["accepted"]
    line, _, bound = js.plot.errors(
        [draws, runs["weighted"]], {A: STATE}, POSTERIOR, delta=0.01
    ).lines
    counts, errors = line.get_data()
    means = np.cumsum(draws.values[:, 0] == 0)[np.array(counts) - 1] / counts
    np.testing.assert_allclose(errors, np.abs(means - POSTERIOR))
    assert bound.get_xydata()[-1] == pytest.approx([32_000, math.sqrt(math.log(200) / 64_000)])


def test_marginals_are_bars_with_intervals_beside_the_truth(key, pair, draws):
    ax = js.plot.marginals(draws, truth=js.query(key, pair, evidence={B: "01"}))
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(draws.marginal(A).tolist())
    ends = ax.collections[0].get_segments()[0][:, 0]
    assert ends == pytest.approx(draws.probability({A: STATE}).interval())
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(POSTERIOR, abs=1e-6)


def test_the_rarest_of_many_states_are_taken_together():
    codes = np.random.default_rng(0).geometric(0.1, (2, 500, 1)).clip(max=99).astype(np.uint8)
    draws = Samples.of_chains(Variables.of_sizes(np.array([100])), codes, frozenset())
    ax = js.plot.marginals(draws)
    assert ax.get_yticklabels()[-1].get_text() == "x0 = 61 others"
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1)
    layers = js.plot.chains(draws, "x0").patches
    assert layers[-1].get_label() == "91 others"
    np.testing.assert_allclose(layers[-1].get_data().values, 1)


@pytest.mark.parametrize("name", sorted(set(js.plot.__all__) - {"errors", "network", "structure"}))
def test_a_plot_uses_the_axes_given_and_keeps_names_as_text(runs, name):
    _, ax = pyplot.subplots()
    assert getattr(js.plot, name)(runs["chains"], A, ax=ax) is ax
    assert len(pyplot.get_fignums()) == 1
    assert {f"{A}={STATE}", f"{A} = {STATE}"} & set(words(ax))


@pytest.mark.parametrize("label", [r"$\frac{$", r"\$x$", "_hidden"])
@pytest.mark.parametrize("name", ["running_mean", "running_variance", "autocorrelation"])
def test_a_label_stays_text(name, label):
    ax = getattr(js.plot, name)(autoregressive(0.5, (40, 12)), label=label)
    assert label in [word.strip() for word in words(ax) if word]


def test_own_chains_are_plotted_by_entry_or_function():
    numbers = autoregressive(0.5, (2, 50, 3))
    chains = js.mcmc.Chains({r"$\frac{$": numbers}, None, [])
    ax = js.plot.trace(chains, r"$\frac{$[2]")
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], numbers[..., 2])
    assert r"$\frac{$[2]" in words(ax)
    means = js.plot.chains(chains, lambda p: p[r"$\frac{$"].sum()).lines[0].get_ydata()
    np.testing.assert_allclose(means, numbers.sum(axis=2).mean(axis=1), atol=1e-5)


def test_a_network_shows_the_posterior_and_the_evidence(key, pair, runs):
    exact = js.plot.network(pair, js.query(key, pair, evidence={B: "01"}))
    assert words(exact) == [A, STATE, "90.3%", "NA", "9.7%", B, "01", "100%"]
    weighted = words(js.plot.network(pair, runs["weighted"]))
    assert f"{runs['weighted'].marginal(A)[STATE]:.1%}" in weighted
    assert any(text.startswith("Standard errors are at most") for text in weighted)
    assert words(js.plot.network(pair, evidence={B: "<script>"})) == [A, B, "<script>", "100%"]


def test_an_intervention_is_shown_and_cuts_the_arcs_into_its_variable():
    ax = js.plot.network(js.load("asia"), do={"lung": "no"}, variables=["smoke", "lung", "either"])
    assert words(ax) == ["smoke", "lung", "no", "100%", "either", "3 of 8 variables."]
    curves = next(c for c in ax.collections if type(c).__name__ == "PathCollection")
    assert len(curves.get_paths()) == 1


def test_a_part_of_a_network_keeps_the_edges_within_it():
    for net, variables, count in [
        (js.load("asia"), ["smoke", "lung", "either", "asia"], 2),
        (js.ising_grid(30), ["s0_0", "s0_1", "s0_29", "s5_5"], 2),
    ]:
        ax = js.plot.network(net, variables=variables)
        assert [text.get_text() for text in ax.texts] == variables
        curves = next(c for c in ax.collections if type(c).__name__ == "PathCollection")
        assert len(curves.get_paths()) == count


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 24), st.sampled_from([0, 0.05, 0.2, 1]), st.integers(0, 99))
def test_no_two_nodes_overlap_and_every_edge_points_down(count, density, seed):
    random = np.random.default_rng(seed)
    sizes = random.uniform(1, 12, (count, 2))
    edges = random.permutation(count)[
        np.argwhere(np.triu(random.random((count, count)) < density, 1))
    ]
    for layout in (layouts.on_lattice, layouts.layered):
        centres, routes = layout(sizes, edges)
        for i, j in itertools.combinations(range(count), 2):
            assert (np.abs(centres[i] - centres[j]) > (sizes[i] + sizes[j]) / 2).any()
    for (parent, child), route in zip(edges, routes, strict=True):
        assert (np.diff(route[:, 1]) > -1e-9).all()
        for node, point in ((parent, route[0]), (child, route[-1])):
            assert (np.abs(point - centres[node]) < sizes[node] / 2 + 1e-9).all()
        knots = route[3:-3:3, None]
        assert not (np.abs(knots - centres) < sizes / 2 - 1e-9).all(axis=-1).any()


@pytest.mark.parametrize("periodic", [False, True])
def test_a_grid_is_laid_out_as_it_is_named(periodic):
    ax = js.plot.network(js.ising_grid((3, 4), periodic=periodic))
    x, y = np.array([text.get_position() for text in ax.texts]).T
    ranks = [np.unique(axis, return_inverse=True)[1] for axis in (y, x)]
    np.testing.assert_array_equal(ranks, np.indices((3, 4)).reshape(2, -1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda plot, r: plot.trace(r["weighted"], A), "Markov chains"),
        (lambda plot, r: plot.trace(r["chains"]), "Say what to plot"),
        (lambda plot, r: plot.trace(r["chains"], "a"), "nearest first"),
        (lambda plot, r: plot.trace(r["chains"], [A, B]), "one variable"),
        (lambda plot, r: plot.trace(r["chains"].values), r"axes \(chain, draw\)"),
        (lambda plot, r: plot.trace(np.array([[0.0, np.nan]])), "NaN"),
        (lambda plot, r: plot.trace(r["chains"], A, ax=pyplot.subplots(2)[1]), "one matplotlib"),
        (lambda plot, r: plot.errors(r["accepted"], A, 0.5), "an event"),
        (lambda plot, r: plot.errors(r["accepted"], {A: STATE}, 1.5), "a probability"),
        (lambda plot, r: plot.marginals(js.load("asia")), "js.query"),
        (lambda plot, r: plot.network(js.load("asia"), r["chains"]), "another model"),
        (lambda plot, r: plot.network(js.ising_grid(30)), "at most 500 variables"),
    ],
)
def test_a_mistake_is_named(runs, call, message):
    with pytest.raises(js.JaxsampleError, match=message):
        call(js.plot, runs)


def test_continuous_variables_are_shown_and_exported_as_numbers(key):
    season = js.Node("season", ["winter", "summer"], [0.3, 0.7])
    net = js.HybridNet([js.Gaussian("heat", [2, 20], given="season"), season])
    draws = js.forward(key, net, 1_000)
    heat = draws.values[:, 0]
    assert js.plot.running_mean(draws, "heat").lines[0].get_ydata()[-1] == pytest.approx(
        heat.mean()
    )
    shares = [bar.get_width() for bar in js.plot.marginals(draws).patches]
    assert shares == pytest.approx(draws.marginal("season").tolist())
    assert js.plot.running_mean(draws, "season").lines[0].get_ydata()[-1] == shares[0]
    assert f">{heat[0]:.4g}<" in draws._repr_html_()
    with pytest.raises(js.ArgumentError, match="continuous"):
        js.plot.network(net)
    pytest.importorskip("xarray")
    np.testing.assert_array_equal(draws.to_arviz()["posterior"]["heat"][0], heat)


@pytest.mark.parametrize("count", [7, 20, 45])
def test_a_ring_is_drawn_without_a_twist(count):
    ring = np.random.default_rng(count).permutation(count)
    centres = on_lattice(np.ones((count, 2)), np.column_stack([ring, np.roll(ring, 1)])).centres
    points = (centres - centres.mean(axis=0))[ring] @ [1, 1j]
    turns = np.angle(points / np.roll(points, 1))
    assert (turns >= 0).all() or (turns <= 0).all()
