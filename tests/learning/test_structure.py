"""The posterior over graphs, against enumeration.

The tolerance of 0.03 is at least three standard errors, and most arcs' are far smaller. Keys are
fixed, and the draws are the same on every machine.
"""

import itertools
import shlex

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from structure_oracles import (
    all_graphs,
    arc_probabilities,
    arc_probabilities_by_sinks,
    bdeu,
    graph_scores,
)

import jaxsample as js
from jaxsample.cli import main
from jaxsample.learning.structure import graph_chains
from jaxsample.learning.structure.counting import CaseCounter
from jaxsample.learning.structure.dags import compelled
from jaxsample.learning.structure.scores import NAT, LogEvidences

KEY = jax.random.key(0)
NAMES, SIZES = list("abcde"), [2, 3, 2, 2, 2]


def five(num_rows, seed=0):
    """a -> b -> d <- c, and a -> e."""
    rng = np.random.default_rng(seed)
    a, c, noise = rng.integers(2, size=(3, num_rows))
    flips = rng.random((2, num_rows)) < [[0.1], [0.25]]
    b = a + noise
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": ((b > 0) & c) ^ flips[0], "e": a ^ flips[1]})


def matrix(found, column="probability"):
    names = list(found.best.variables)
    table = found.arcs().pivot(index="parent", columns="child", values=column)
    return table.loc[names, names].to_numpy(float, na_value=0)


@pytest.mark.parametrize("num_rows", [12, 150, 3_000])
def test_arcs_and_the_best_graph_match_all_graphs_on_five_nodes(num_rows):
    frame = five(num_rows)
    found, scores = js.learn_structure(KEY, frame), graph_scores(frame.to_numpy(), SIZES)
    exact = arc_probabilities(scores, 5)
    assert found.verdict
    assert len(scores) == 29_281
    np.testing.assert_allclose(matrix(found), exact, atol=0.03)
    assert found.score == pytest.approx(scores.max(), abs=1e-3)
    (best,) = np.flatnonzero((all_graphs(5)[0] == matrix(found, "in_best")).all(axis=(1, 2)))
    assert scores[best] == pytest.approx(scores.max())
    of_orders = arc_probabilities(scores + np.log(all_graphs(5)[1]), 5)
    assert np.abs(of_orders - exact).max() > 0.06  # so an order sampler would fail


def test_constraints_cut_the_prior_and_nothing_else():
    frame, (graphs, _) = five(150), all_graphs(5)
    found = js.learn_structure(
        KEY, frame, required=[("e", "c")], tiers=["d", ["a", "e"]], max_parents=2,
        forbidden=pd.DataFrame({"from": ["a"], "to": ["b"]}), equivalent_sample_size=4,
    )  # fmt: skip
    keeps = graphs[:, 4, 2] & ~graphs[:, [0, 0, 4], [1, 3, 3]].any(axis=1)
    keeps &= graphs.sum(axis=1).max(axis=1) <= 2
    scores = np.where(keeps, graph_scores(frame.to_numpy(), SIZES, ess=4), -np.inf)
    np.testing.assert_allclose(matrix(found), arc_probabilities(scores, 5), atol=0.03)
    assert matrix(found)[[4, 0, 0, 4], [2, 1, 3, 3]] == pytest.approx([1, 0, 0, 0], abs=1e-12)
    assert found.score == pytest.approx(scores.max(), abs=1e-3)


def test_a_sparse_prior_weighs_the_arcs_but_does_not_choose_the_best_graph():
    frame, num_arcs = five(24), all_graphs(5)[0].sum(axis=(1, 2))
    found, scores = js.learn_structure(KEY, frame, arc_odds=0.1), graph_scores(frame.values, SIZES)
    sparse = scores + num_arcs * np.log(0.1)
    np.testing.assert_allclose(matrix(found), arc_probabilities(sparse, 5), atol=0.03)
    assert scores[sparse.argmax()] < found.score - 0.1
    assert found.score == pytest.approx(scores.max(), abs=1e-3)


@pytest.mark.slow
def test_twelve_variables_match_the_exact_posterior_under_the_default_prior():
    net = js.random_dag(KEY, 12)
    frame = js.forward(KEY, net, 120).to_pandas().apply(lambda column: column.cat.codes)
    found = js.learn_structure(KEY, frame, max_parents=6)
    assert found.verdict
    exact = arc_probabilities_by_sinks(frame.to_numpy(), found.best.sizes, 5 / 7)
    np.testing.assert_allclose(matrix(found), exact, atol=0.04)


def test_a_weak_dependence_ranks_above_noise_though_its_table_is_larger():
    """The parent of `b` is as improbable under BDeu as one that it is independent of."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers([5, 5, 2, 2, 2], size=(2_000, 5)), columns=NAMES)
    frame["b"] = frame.b.where(rng.random(2_000) > 0.09, frame.a)
    exact = arc_probabilities(graph_scores(frame.to_numpy(), [5, 5, 2, 2, 2]), 5)
    found = matrix(js.learn_structure(KEY, frame))
    assert exact[0, 1] < exact[:2, 2:].min()
    assert found[0, 1] > found[:2, 2:].max()
    np.testing.assert_allclose(found, exact, atol=0.02)


def test_arcs_that_constraints_rule_out_indirectly_have_no_probability():
    found = js.learn_structure(KEY, five(150), required=[("a", "e"), ("e", "b")], max_parents=1)
    assert matrix(found)[1, 0] == matrix(found)[0, 1] == 0


@pytest.mark.parametrize("weight", [1, 3])
def test_counts_do_not_wrap_round_and_those_of_subsets_are_sums(weight):
    codes = (np.random.default_rng(0).random((70_000, 5)) < 0.01).astype(np.int8)
    weights, sizes = np.full(len(codes), float(weight)), np.full(5, 2)
    evidences = LogEvidences(CaseCounter(codes.T, weights, sizes), 1)
    evidences.count([(0, 1, 3), (0, 3), (3,)])
    for parents in (0, 1, 3), (0, 3), (3,):
        score = (evidences[parents][2] - evidences.own(parents)) / NAT
        assert score == pytest.approx(bdeu(codes, sizes, 2, parents, weights), abs=1e-3)


def test_weights_stand_for_cases_and_may_be_fractions():
    frame = five(150)
    rows = frame.value_counts().rename("NumCases").reset_index()
    whole = js.learn_structure(KEY, frame)
    pd.testing.assert_frame_equal(js.learn_structure(KEY, rows).arcs(), whole.arcs())
    fitted = js.learn(KEY, whole, frame, prior="bdeu").mean()
    for name in NAMES:
        np.testing.assert_allclose(whole.best.table(name), fitted.table(name))
    weights = 0.37 * rows.pop("NumCases")
    exact = graph_scores(rows.to_numpy(), SIZES, weights=weights.to_numpy()).max()
    assert js.learn_structure(KEY, rows, weights=weights).score == pytest.approx(exact, abs=1e-3)


@pytest.mark.slow
def test_blanks_are_summed_over():
    frame = five(24)[["a", "c", "e"]]
    codes, blanks = frame.to_numpy().copy(), (np.arange(7), np.array([2, 2, 2, 0, 0, 1, 2]))
    scores = []
    for codes[blanks] in itertools.product([0, 1], repeat=7):
        scores.append(graph_scores(codes, [2, 2, 2]))
    codes[blanks] = -1
    found = js.learn_structure(KEY, pd.DataFrame(codes, columns=frame.columns).replace(-1, np.nan))
    assert found.verdict
    assert found.blanks == {"e": 4, "a": 2, "c": 1}
    assert "e (4), a (2), c (1)" in repr(found)
    exact = arc_probabilities(logsumexp(scores, axis=0), 3)
    np.testing.assert_allclose(matrix(found), exact, atol=0.03)


@pytest.mark.slow
def test_cells_missing_at_random_make_no_arc():
    """The whole rows alone would tie a to c, since their effect decides which rows those are."""
    frame = five(3_000)[["a", "c", "e"]]
    frame["e"] = (frame.a | frame.c) ^ (np.arange(len(frame)) % 10 == 0)
    frame["a"] = frame.a.mask((frame.e == 0) & (np.arange(len(frame)) % 7 < 5))
    found = js.learn_structure(KEY, frame, effort=0.1)
    assert found.best.parents("e") == ("a", "c")
    assert found.posterior.best.sum() == 2
    assert found.best.table("a")[1] == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_blanks_that_were_drawn_without_an_arc_do_not_keep_it_out():
    """Only `b` has blanks, so the whole rows alone give the exact answer."""
    rng = np.random.default_rng(17)
    a, b = rng.integers(5, size=(2, 2_000))
    b = np.where(rng.random(2_000) < 0.16, a, b)
    found = js.learn_structure(
        KEY, pd.DataFrame({"a": pd.Series(a), "b": pd.Series(b[:1_200])}), effort=0.1
    )
    exact = arc_probabilities(graph_scores(np.c_[a, b][:1_200], [5, 5]), 2)
    assert exact.sum() > 0.99
    np.testing.assert_allclose(matrix(found), exact, atol=0.05)


@pytest.mark.slow
def test_a_network_too_large_to_enumerate():
    """Forty variables need two words of bits. The last is a parity, which no single arc shows."""
    net = js.random_dag(KEY, 39)
    frame = js.forward(KEY, net, 2_000).to_pandas().apply(lambda column: column.cat.codes)
    frame["parity"] = (frame.iloc[:, 3] + frame.iloc[:, 35]) % 2
    found = js.learn_structure(KEY, frame)
    codes, sizes, place = frame.to_numpy(), found.best.sizes, frame.columns.get_loc

    def score(net):
        return sum(
            bdeu(codes, sizes, place(v), list(map(place, net.parents(v)))) for v in net.variables
        )

    assert found.score == pytest.approx(score(found.best), abs=0.01)
    assert found.score >= score(net) + bdeu(codes, sizes, 39, [3, 35]) - 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "size", "noise", "has_blank"),
    [
        ((60_000, 25), 4, 0.1, False),
        ((20_000, 25), 4, 0.1, False),
        ((2_000, 20), 4, 0.1, True),
        ((10**6, 5), 3, 0.494, False),  # too faint for a few of the rows to show
    ],
)
def test_a_parity_is_found_among_many_rows_and_beside_a_blank(shape, size, noise, has_blank):
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=shape)
    codes[:, 0] = (codes[:, 1:size].sum(axis=1) + (rng.random(len(codes)) < noise)) % 2
    frame = pd.DataFrame(codes, dtype=float)
    if has_blank:
        frame.iloc[0, -1] = np.nan
    found = js.learn_structure(KEY, frame)
    assert found.posterior.best[:size, :size].sum() == size - 1
    assert found.posterior.probabilities[:size, :size].sum() == pytest.approx(size - 1, abs=0.1)


@pytest.mark.parametrize(("strays", "shares"), [(24, [0, 1]), (1, [0, 1]), (32, [0.4, 0.6])])
def test_chains_that_stay_apart_are_reported(strays, shares):
    halves, rng = np.zeros((2, 2, 2, 64), int), np.random.default_rng(0)
    halves[:, 0, 1] = rng.binomial(100, np.repeat(shares, [strays, 64 - strays]), (2, 64))
    stderrs, verdict = graph_chains._judge(halves, 100, ["a", "b"])
    assert not verdict
    assert "a -> b" in str(verdict)
    assert stderrs[0, 1] == pytest.approx(halves[:, 0, 1].mean(axis=0).std(ddof=1) / 800)


def test_compelled_arcs_are_those_that_all_equivalent_graphs_share():
    graphs, rng = all_graphs(5)[0], np.random.default_rng(0)
    linked = graphs | graphs.swapaxes(1, 2)
    colliders = graphs[:, :, None] & graphs[:, None] & ~(linked | np.eye(5, dtype=bool))[..., None]
    for k in rng.choice(len(graphs), 200):
        allowed = graphs[k] | (rng.random((5, 5)) < 0.8)
        alike = np.flatnonzero((linked == linked[k]).all(axis=(1, 2)))
        alike = graphs[alike[(colliders[alike] == colliders[k]).all(axis=(1, 2, 3))]]
        shared = alike[(alike <= allowed).all(axis=(1, 2))].all(axis=0)
        np.testing.assert_array_equal(compelled(graphs[k], allowed), shared)


def test_a_constant_has_no_arcs_and_an_id_is_no_variable():
    frame = five(150).assign(c="same", patient=[f"p{row}" for row in range(150)])
    found = js.learn_structure(KEY, frame)
    assert found.best.variables == tuple(NAMES)
    assert found.verdict
    assert not matrix(found)[2].any()
    assert not matrix(found)[:, 2].any()
    assert "Not taken as variables: patient" in repr(found)
    assert "not identified" in repr(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle: . -> . -> . -> "),
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, "required, but is forbidden"),
        ({"required": [("a", "b")], "tiers": ["b", "a"]}, "earlier tier"),
        ({"required": [("a", "b")], "max_parents": 0}, "max_parents is 0"),
        ({"required": ("a", "b")}, r"list of \(parent, child\)"),
        ({"forbidden": [("a", "z")]}, "'z' is not a variable"),
        ({"tiers": [["a"], ["a", "b"]]}, "two tiers"),
        ({"arc_odds": 2}, "at most 1"),
        ({"weights": 0}, "more than 0"),
    ],
)
def test_impossible_requests_name_their_cause(options, message):
    with pytest.raises(js.ArgumentError, match=message):
        js.learn_structure(KEY, five(12), **options)


def test_the_plot_gives_heads_only_to_identified_arcs():
    ax = js.plot.structure(js.learn_structure(KEY, five(3_000)))
    heads, lines = ax.collections[:2]
    assert (len(heads.get_paths()), len(lines.get_paths())) == (2, 4)


def test_the_command_needs_no_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    five(3_000).to_csv("cases.csv", index_label="id")
    with pytest.raises(SystemExit) as stop:
        main(shlex.split("learn cases.csv --seed 0 -o net.bif --arcs arcs.csv --tier a --tier b,e"))
    assert not stop.value.code
    assert "4 arcs among 5 variables" in capsys.readouterr().err
    net = js.load("net.bif")
    assert [net.parents(name) for name in NAMES] == [(), ("a",), (), ("b", "c"), ("a",)]
    assert pd.read_csv("arcs.csv").probability[:4].min() > 0.9
