"""Draws in files and in ArviZ. Each 0.015 is five standard errors: false alarms under 1e-5."""

import functools
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsample as js
from jaxsample.models.variables import Variables
from jaxsample.results import inference_data
from jaxsample.results.export import write_draws

POSTERIOR = 0.903226


@pytest.fixture(scope="module")
def summary():
    pytest.importorskip("xarray_einstats", reason="needs the `arviz` extra")
    from arviz_stats import summary

    return lambda tree: summary(tree, round_to="none")


def test_parquet_holds_the_frame_with_its_weights_and_chains(draws, pair, tmp_path):
    draws.save(tmp_path / "draws.parquet")
    found, expected = pd.read_parquet(tmp_path / "draws.parquet"), draws.to_pandas()
    if draws.values.ndim == 3:
        expected = expected.reset_index()
    pd.testing.assert_frame_equal(found, expected)
    name = pair.variables[0]
    mean = np.average(found[name] == pair.states(name)[0], weights=found.get("weight"))
    assert mean == pytest.approx(POSTERIOR, abs=0.015)


@pytest.mark.parametrize("suffix", [".csv", ".tsv.gz", ".parquet"])
def test_saved_draws_load_as_cases(runs, pair, tmp_path, suffix):
    runs["accepted"].save(tmp_path / f"draws{suffix}")
    found = js.load_cases(tmp_path / f"draws{suffix}", pair)
    pd.testing.assert_frame_equal(found, runs["accepted"].to_pandas())


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
@pytest.mark.parametrize("names", [["a"], ["a\nb", 'c,\t"d"']])
def test_empty_states_and_line_breaks_come_back(key, tmp_path, names, suffix):
    net = js.BayesNet([js.Node(name, ["", " x", "p\nq"], [0.4, 0.3, 0.3]) for name in names])
    draws, path = js.forward(key, net, 30), tmp_path / f"draws{suffix}"
    for write in (draws.save, functools.partial(write_draws, net.domain, [draws.values])):
        write(path)
        pd.testing.assert_frame_equal(js.load_cases(path, net), draws.to_pandas())


@pytest.mark.parametrize(("path", "message"), [("draws.xlsx", "format"), (None, "path")])
def test_a_bad_path_is_refused(runs, path, message):
    with pytest.raises(js.ArgumentError, match=message):
        runs["accepted"].save(path)


def test_arviz_finds_the_posterior_and_about_our_error(draws, pair, summary):
    name = pair.variables[0]
    table = summary(draws.to_arviz())
    assert list(table.index) == [f"{name}[{state}]" for state in pair.states(name)]
    assert table["mean"].iloc[0] == pytest.approx(POSTERIOR, abs=0.015)
    assert table["mean"].iloc[0] == pytest.approx(draws.marginal(name).iloc[0], abs=0.005)
    # These weights happen to beat independent draws, which resampling gives up.
    assert 0.7 < table["mcse_mean"].iloc[0] / draws.stderr(name).iloc[0] < 1.7


def test_arviz_sees_how_few_draws_uneven_weights_are_worth(key, summary):
    """The ratio was within 0.96 and 1.2 for each of 200 keys."""
    net = js.BayesNet(
        [
            js.Node("coin", [0, 1], [0.5, 0.5]),
            js.Node("cause", [0, 1], [0.95, 0.05]),
            js.Node("sign", [0, 1], [[1, 0], [0, 1]], ["cause"]),
        ]
    )
    draws = js.importance(key, net, 32_000, evidence={"sign": 1}, proposal="prior")
    error = summary(draws.to_arviz("coin"))["mcse_mean"].iloc[0]
    assert 0.7 < error / draws.stderr("coin")[0] < 1.4


def test_codes_keep_their_chains_and_name_their_states(runs, pair):
    pytest.importorskip("xarray")
    found = runs["chains"].to_arviz(pair.variables, indicators=False)["posterior"]
    assert list(found.data_vars) == ["$a^$ <b>", "=b_c"]
    assert found["=b_c"].attrs == {"long_name": "=b/c", "states": ["01", "<script>"]}
    np.testing.assert_array_equal(found["$a^$ <b>"], runs["chains"].values[..., 0])


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.permutations(["chain", "draw", "a", "a_state", "a/b", "a_b", "chain_"]))
def test_no_variable_is_lost_to_a_name_that_the_tree_uses(names):
    pytest.importorskip("xarray")
    domain = Variables.declare(names, [[1, "1", 2.5]] * len(names))
    values = np.random.default_rng(0).integers(3, size=(9, len(names)), dtype=np.uint8)
    tree = js.Samples(domain, values, frozenset()).to_arviz()
    arrays = list(tree["posterior"].data_vars.values())
    assert [array.attrs["long_name"] for array in arrays] == names
    for array, codes in zip(arrays, values.T, strict=True):
        assert array[array.dims[-1]].values.tolist() == ["1", "'1'", "2.5"]
        np.testing.assert_array_equal(array.values[0].argmax(axis=-1), codes)


def test_draws_that_failed_their_diagnostics_are_handed_over_with_a_warning(stuck):
    pytest.importorskip("xarray")
    with pytest.warns(js.UnreliableWarning):
        assert stuck.to_arviz()["posterior"].attrs["verdict"] == stuck.verdict.message


def test_a_missing_extra_is_named(runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(js.JaxsampleError, match="`arviz` extra"):
        runs["accepted"].to_arviz()


@pytest.mark.slow
def test_plots_load_lazily_and_name_their_extra():
    script = "import sys; sys.modules['matplotlib'] = None; import jaxsample as js; js.plot"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MissingExtraError: This needs the `plot` extra" in done.stderr
    assert "`plot` extra" in done.stderr


def test_an_average_of_all_the_draws_is_their_expectation(draws, pair):
    def code(d):
        return d[pair.variables[0]].codes

    assert draws.average(draws.evaluate(code)) == draws.expectation(code)


def test_an_average_of_the_first_draws_is_that_of_a_shorter_run(key, runs, pair):
    event, seen = {pair.variables[0]: "NA"}, {pair.variables[1]: "01"}
    shorter = {
        "weighted": js.importance(key, pair, 200, evidence=seen, proposal="prior"),
        "accepted": js.rejection(key, pair, 200, evidence=seen),
        "resampled": runs["weighted"].resample(key, 200),
    }
    for kind, short in shorter.items():
        found = runs[kind].average(runs[kind].evaluate(event)[:200])
        expected = short.average(short.evaluate(event))
        assert found.value == pytest.approx(expected.value)
        assert found.stderr == pytest.approx(
            expected.stderr, rel=0.15 * (kind == "resampled") + 1e-9
        )


@pytest.mark.parametrize(
    "numbers", [np.zeros(32_001), np.zeros((2, 5)), [], 3.0, ["a"], [0.0, np.nan]], ids=np.shape
)
def test_numbers_that_are_not_one_for_each_draw_are_refused(runs, numbers):
    with pytest.raises(js.ArgumentError, match="draw"):
        runs["weighted"].average(numbers)


@pytest.fixture(scope="module")
def own():
    random = np.random.default_rng(0)
    values = {"w": random.normal(size=(4, 200, 2, 3)), "draw": random.random((4, 200)) < 0.3}
    return js.mcmc.Chains(values, None, [])


@pytest.mark.parametrize("name", ["own.csv", "own.parquet"])
def test_own_chains_are_saved_with_a_column_for_each_entry(own, tmp_path, name):
    own.save(tmp_path / name)
    found = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(tmp_path / name)
    assert list(found.columns[:4]) == ["chain", "draw_", "draw", "w[0, 0]"]
    np.testing.assert_allclose(found["w[1, 2]"], own.values["w"][..., 1, 2].ravel())
    for estimate in (own.mean("draw"), own.probability({"draw": 1})):
        assert estimate.value == pytest.approx(found["draw"].mean())


def test_own_chains_keep_their_arrays_in_arviz(own, summary):
    tree = own.to_arviz()
    np.testing.assert_array_equal(tree["posterior"]["w"], own.values["w"])
    np.testing.assert_allclose(summary(tree)["mean"], own.summary()["mean"])


def test_an_arviz_that_takes_no_tree_gets_inference_data(own, monkeypatch):
    pytest.importorskip("xarray")
    monkeypatch.setattr(inference_data, "metadata", SimpleNamespace(version=lambda _: "0.23.4"))
    monkeypatch.setitem(sys.modules, "arviz", SimpleNamespace(InferenceData=SimpleNamespace))
    found = own.to_arviz("w")
    assert isinstance(found, SimpleNamespace)
    np.testing.assert_array_equal(found.posterior["w"], own.values["w"])
