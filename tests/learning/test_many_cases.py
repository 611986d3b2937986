"""A table of cases in one call. False alarms: `RISK` for each check."""

import numpy as np
import pandas as pd
import pytest
from network_models import random_problem, tangle
from network_oracles import Z, fits

import jaxsample as js

ASIA = js.load("asia")
CLINIC = pd.DataFrame(
    {
        "xray": ["yes", None, None, "no"],
        "lung": [None, "yes", None, None],
        "either": [None, "no", None, None],
        "dysp": ["yes", None, None, None],
    },
    index=["ann", "bob", "cy", "ann"],
)


def random_cases(model, count, seed=0):
    rng = np.random.default_rng(seed)
    cells = {name: [*states, *[None] * 2 * len(states)] for name, states in model.states.items()}
    return pd.DataFrame({name: rng.choice(cells[name], count) for name in list(cells)[::-1]})


@pytest.fixture
def plan_each_row(monkeypatch):
    return lambda: monkeypatch.setattr(
        "jaxsample.learning.cases.elimination._ENTRIES_PER_VARIABLE_PLANNED", -1
    )


@pytest.mark.parametrize("seed", range(50))
def test_each_row_matches_enumeration_or_is_marked_impossible(key, seed, plan_each_row):
    if seed >= 35:
        plan_each_row()
    model = random_problem(seed)[0]
    if model.posterior().log_evidence == -np.inf:
        model = tangle(seed, zeros=0.5)
    cases = random_cases(model, 8, seed).iloc[:, seed % 2 :]
    targets = list(model.states)[:: 1 + seed % 3]
    answers, filled = (
        js.query_cases(key, model.net, cases, targets),
        js.impute(key, model.net, cases),
    )
    marginals = {name: answers.marginal(name).to_numpy() for name in targets}
    for row, cells in cases.iterrows():
        seen = cells.dropna().to_dict()
        truth = model.posterior(seen)
        status = "ok" if truth.log_evidence > -np.inf else "impossible"
        assert answers.status[row] == filled.status[row] == status
        assert answers.log_evidence[row] == pytest.approx(truth.log_evidence, abs=1e-10)
        for name in targets:
            np.testing.assert_allclose(marginals[name][row], truth.table(name), atol=1e-12)
        drawn = filled.iloc[row, :-1].dropna().to_dict()
        if status == "ok":
            assert truth.joint[tuple(s.index(drawn[v]) for v, s in model.states.items())] > 0
        else:
            assert drawn == seen


def test_imputed_rows_follow_the_joint_posterior_across_draws_and_across_rows(key):
    model, seen = tangle(), {"d": "d1", "f": "f0"}
    for labels, count in [([0], 20_000), (range(20_000), 1), (["twin"] * 20_000, 1)]:
        frame = js.impute(key, model.net, pd.DataFrame([seen] * len(labels), labels), count)
        codes = np.column_stack([frame[name].cat.codes for name in model.states])
        assert fits(codes, model.posterior(seen).joint)
        assert not fits(codes, model.posterior(seen | {"b": {"b0": 1, "b1": 1.3}}).joint)


def test_a_row_does_not_depend_on_its_neighbours_or_on_the_batch_size(key):
    model = tangle(zeros=0.3)
    cases, others = random_cases(model, 50), random_cases(model, 70, seed=1)
    others.iloc[:50:7] = cases.iloc[::7]
    first = js.impute(key, model.net, cases, 3), js.query_cases(key, model.net, cases).to_pandas()
    second = (
        js.impute(key, model.net, others, 3, memory_budget=20_000),
        js.query_cases(key, model.net, others, memory_budget=20_000).to_pandas(),
    )
    for mine, theirs in zip(first, second, strict=True):
        pd.testing.assert_frame_equal(mine.loc[range(0, 50, 7)], theirs.loc[range(0, 50, 7)])


def test_a_row_with_a_plan_of_its_own_follows_its_posterior(key, plan_each_row):
    model, seen = tangle(), {"d": "d1", "f": "f0"}
    plan_each_row()
    frame = js.impute(key, model.net, pd.DataFrame([seen]), 20_000)
    codes = np.column_stack([frame[name].cat.codes for name in model.states])
    assert fits(codes, model.posterior(seen).joint)


@pytest.mark.parametrize("labels", [range(30), [f"case {n}" for n in range(30)]])
def test_a_row_is_imputed_the_same_alone_and_in_any_order(key, labels):
    model = tangle()
    cases = random_cases(model, 30).set_axis(labels)
    together = js.impute(key, model.net, cases, 5)
    for some in (cases.iloc[[7]], cases.iloc[::-2]):
        pd.testing.assert_frame_equal(js.impute(key, model.net, some, 5), together.loc[some.index])


def test_results_keep_the_index_and_name_their_columns(key):
    table = js.query_cases(key, ASIA, CLINIC, "lung").to_pandas()
    assert table.columns.tolist() == ["status", "log_evidence", "lung=yes", "lung=no"]
    assert table.index.equals(CLINIC.index)
    assert table.status.tolist() == ["ok", "impossible", "ok", "ok"]
    np.testing.assert_allclose(table["lung=yes"].iloc[:3], [0.6213, np.nan, 0.055], atol=1e-4)
    assert js.impute(key, ASIA, CLINIC, 2).index.equals(CLINIC.index.repeat(2))


@pytest.mark.slow
def test_rows_over_the_budget_are_sampled_one_by_one(key):
    cases = CLINIC.iloc[:2]
    exact, sampled = (js.query_cases(key, ASIA, cases, memory_budget=b) for b in (2**31, 1))
    assert sampled.status.tolist() == ["ok", "impossible"]
    assert sampled.stderr("lung").iloc[0, 0] > 0
    assert (np.abs(sampled.probabilities - exact.probabilities) <= Z * sampled.stderrs + 1e-6)[
        0
    ].all()
    filled = js.impute(key, ASIA, cases, memory_budget=1)
    assert filled.notna().sum(axis=1).tolist() == [10, 4]
    assert exact.basis.tolist() == ["exact", "exact"]
    assert sampled.to_pandas().basis.tolist() == ["bounded", "exact"]


@pytest.mark.filterwarnings("ignore:.*Blank rows")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_cases_may_come_from_a_file(key, tmp_path, suffix):
    getattr(CLINIC, f"to_{suffix}")(path := tmp_path / f"cases.{suffix}", index=False)
    found, expected = (js.query_cases(key, ASIA, cases) for cases in (path, CLINIC))
    np.testing.assert_array_equal(found.probabilities, expected.probabilities)


def test_no_cases_give_no_rows(key):
    assert js.query_cases(key, ASIA, CLINIC.iloc[:0]).to_pandas().shape == (0, 18)
    assert js.impute(key, ASIA, CLINIC.iloc[:0]).shape == (0, 9)


@pytest.mark.parametrize(
    ("cases", "options", "cause"),
    [
        (CLINIC.rename(columns={"lung": "lungs"}), {}, "first: 'lung'"),
        (CLINIC.replace("no", "nope"), {}, "'nope'"),
        (CLINIC, {"targets": []}, "target"),
        (CLINIC, {"tolerance": -1}, "tolerance"),
    ],
)
def test_bad_cases_are_refused(key, cases, options, cause):
    with pytest.raises(js.JaxsampleError, match=cause):
        js.query_cases(key, ASIA, cases, **options)


def test_other_columns_travel_to_every_result_in_order(key):
    clean = pd.DataFrame({"xray": ["yes", None, "no"]}, index=[5, 5, 2])
    kept = clean.assign(id=["007", "b", "a"], status=[1.5, None, 3], xray=["yes", "?", "no"])
    for run, repeats in [
        (lambda cases: js.query_cases(key, ASIA, cases, "lung").to_pandas(), 1),
        (lambda cases: js.impute(key, ASIA, cases, 2), 2),
    ]:
        found = run(kept)
        pd.testing.assert_frame_equal(found.iloc[:, 2:], run(clean), check_column_type=False)
        assert found["id"].tolist() == np.repeat(["007", "b", "a"], repeats).tolist()
        np.testing.assert_array_equal(found["status_"], np.repeat([1.5, np.nan, 3], repeats))


def test_a_row_of_neticas_counts_as_often_as_it_says(key, tmp_path):
    (path := tmp_path / "seen.cas").write_text(
        "IDnum\tNumCases\tsmoke\n1\t7\tyes\n2\t1\tno\n3\t0\tno\n"
    )
    for cases in (path, js.load_cases(path, ASIA)):
        np.testing.assert_allclose(js.learn(key, ASIA, cases).mean().table("smoke"), [0.8, 0.2])
    with pytest.raises(js.JaxsampleError, match="NumCases must be a number of cases, not -1"):
        js.learn(key, ASIA, pd.DataFrame({"smoke": ["no"], "NumCases": [-1]}))


def test_an_intervention_replaces_the_recorded_value(key):
    cases = pd.DataFrame({"lung": ["no", "yes", "unheard of"], "smoke": [None, "no", None]})
    answers = js.query_cases(key, ASIA, cases, do={"lung": "yes"})
    np.testing.assert_allclose(answers.marginal("xray")["yes"], 0.98)
    np.testing.assert_allclose(answers.marginal("smoke")["yes"], [0.5, 0, 0.5])
    assert js.impute(key, ASIA, cases, do={"lung": "yes"}).lung.tolist() == ["yes"] * 3
    assert js.predict(key, ASIA, cases, "xray", do={"lung": "yes"}).tolist() == ["yes"] * 3


def test_a_prediction_never_reads_its_own_column(key):
    cases = CLINIC.assign(lung=["no", "yes", "to be seen", 7], id=list("pqrs"))
    predicted = js.predict(key, ASIA, cases, "lung")
    assert (predicted.name, predicted.tolist()) == ("lung", ["yes", "no", "no", "no"])
    assert predicted.index.equals(CLINIC.index)
    table = js.predict(key, ASIA, cases, "lung", probability=True)
    assert table.columns.tolist() == ["id", "lung", "probability", "status"]
    np.testing.assert_allclose(table.probability.iloc[:3], [0.6213, 1, 0.945], atol=1e-4)
    unlabelled = cases.drop(columns="lung").assign(lung2="no")
    assert js.predict(key, ASIA, unlabelled, "lung").equals(predicted)
    with pytest.warns(js.UnreliableWarning, match="1 of 4 rows.*row bob"):
        assert js.predict(key, ASIA, CLINIC, "tub").isna().tolist() == [False, True, False, False]
