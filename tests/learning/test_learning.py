"""Learning tables, against conjugacy and enumeration of the blanks. False alarms: `RISK` each."""

import io
import itertools
import shlex

import jax
import numpy as np
import pandas as pd
import pytest
from network_models import binary, random_problem, tangle
from network_oracles import RISK, Z
from scipy import special, stats

import jaxsample as js
from jaxsample.cli import main
from jaxsample.learning.tables.augmentation import draw_counts
from jaxsample.learning.tables.completions import plan_completions
from jaxsample.learning.tables.parameters import Parameters
from jaxsample.models.factors import log
from jaxsample.runtime import workers as driver

ASIA = js.load("asia")
FORK = binary(a=("", 0.5), b=("a", [0.5, 0.5]), c=("ab", [[0.5, 0.5], [0.5, 0.5]]))
PATCHY = pd.DataFrame(
    [
        (1, 1, 1),
        (1, None, 1),
        (None, 1, 1),
        (None, None, 0),
        (0, 0, 0),
        (None, 0, 0),
        (0, None, None),
    ],
    columns=list("abc"),
)


def cases_of(net, count, blank=0.0, seed=0):
    frame = js.forward(jax.random.key(seed), net, count).to_pandas()
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < blank)


def counts_in(model, rows):
    """Each family's counts in complete rows of state names."""
    counts = {scope[-1]: np.zeros(table.shape) for scope, table in model.factors}
    for row, (scope, _) in itertools.product(rows, model.factors):
        counts[scope[-1]][tuple(model.states[v].index(row[v]) for v in scope)] += 1
    return counts


def completions(model, rows, prior):
    """For each way to fill the blanks: its log marginal likelihood, and its Dirichlets."""

    def log_beta(weights):
        return special.gammaln(weights).sum() - special.gammaln(weights.sum(axis=-1)).sum()

    def fillings(row):
        choices = [s if pd.isna(row.get(v)) else [row[v]] for v, s in model.states.items()]
        return [
            dict(zip(model.states, cells, strict=True)) for cells in itertools.product(*choices)
        ]

    weights = [
        {v: prior[v] + count for v, count in counts_in(model, filled).items()}
        for filled in itertools.product(*map(fillings, rows))
    ]
    return np.array([sum(map(log_beta, each.values())) for each in weights]), weights


@pytest.mark.parametrize("count", [0, 60])
def test_complete_data_gives_the_conjugate_posterior(key, count):
    model, prior = tangle(), {"d": [0.5, 1, 2, 3], "a": 0.1}
    frame = cases_of(model.net, 60).iloc[:count]
    fit = js.learn(key, model.net, frame, prior=prior)
    assert fit.verdict
    assert fit.num_sweeps == 0
    for name, counts in counts_in(model, frame.to_dict("records")).items():
        weights = counts + prior.get(name, 1)
        total = weights.sum(axis=-1, keepdims=True)
        np.testing.assert_allclose(fit.mean().table(name), weights / total)
        if name != "u":
            law = stats.beta(weights, total - weights)
            np.testing.assert_allclose(fit.interval(name, 0.8), law.interval(0.8))
            assert (
                stats.kstest(law.cdf(fit.draws(name))[..., 0].ravel(), "uniform").pvalue > RISK / 7
            )
    np.testing.assert_array_equal(fit.interval("u"), [[1], [1]])
    seen = {"f": "f1", "b": {"b0": 0.5, "b1": 2}}
    predicted, exact = fit.query(evidence=seen), js.query(key, fit.mean(), evidence=seen)
    np.testing.assert_allclose(predicted.probabilities, exact.probabilities)
    assert predicted.log_evidence == pytest.approx(exact.log_evidence)


def test_a_frame_without_rows_or_columns_gives_the_priors_mean(key):
    fit = js.learn(key, ASIA, pd.DataFrame(), prior={v: 7 * ASIA.table(v) for v in ASIA.variables})
    for name in ASIA.variables:
        np.testing.assert_allclose(fit.mean().table(name), ASIA.table(name))
    assert fit.to_pandas().iloc[2].tolist()[:4] == ["tub", "asia=yes", "yes", pytest.approx(0.05)]


@pytest.mark.parametrize("seed", range(60))
def test_blanks_are_drawn_from_their_joint_posterior(seed):
    """Each count of each entry is binomial, since the cases are copies of one."""
    model = random_problem(seed)[0]
    model = model if model.directed else tangle(seed, zeros=0.4)
    rng, parameters, copies = np.random.default_rng(seed), Parameters.of(model.net), 3000
    joint = model.posterior().joint
    cases = np.array(np.unravel_index(rng.choice(joint.size, 3, p=joint.ravel()), joint.shape))
    cases[rng.random(cases.shape) < 0.6] = -1
    tables = log(np.concatenate([model.net.table(v).ravel() for v in model.states]))
    plan = plan_completions(parameters, cases, np.full(3, copies), 2**30)
    counts = draw_counts(np.random.RandomState(seed), plan, np.stack([tables, tables]))

    mean, variance = np.zeros((2, len(parameters)))
    for case in cases.T:
        seen = {
            v: s[code] for (v, s), code in zip(model.states.items(), case, strict=True) if code >= 0
        }
        truth = model.posterior(seen)
        for v in np.flatnonzero(model.net.ancestors(np.flatnonzero(case >= 0).tolist())):
            name = model.net.variables[v]
            chances = truth.table(*model.net.parents(name), name).ravel()
            mean[parameters.span(v)] += copies * chances
            variance[parameters.span(v)] += copies * chances * np.abs(1 - chances)
    # Bernstein's inequality, for all the entries together.
    level = np.log(2 * counts.size / RISK)
    assert (
        np.abs(counts - mean) <= np.sqrt(2 * variance * level) + level * (variance > 1e-6) + 1e-6
    ).all()


@pytest.mark.parametrize("latent", [False, True])
def test_the_posterior_matches_enumeration_of_the_blanks(key, latent):
    frame = PATCHY.drop(columns="a").iloc[:5] if latent else PATCHY
    prior = {"a": np.array([2, 1]), "b": np.array([[0.7, 0.3], [0.3, 0.7]]), "c": 0.5}
    fit = js.learn(key, FORK.net, frame, prior=prior, num_chains=64, num_draws=400)
    rows = frame.to_dict("records")
    logs, weights = completions(FORK, rows, prior)
    shares = special.softmax(logs)
    for name in "abc":
        own = np.array([each[name] for each in weights])
        law = stats.beta(own, own.sum(axis=-1, keepdims=True) - own)
        for power in (1, 2):
            truth = np.tensordot(shares, law.moment(power), 1)
            tests = stats.ttest_1samp((fit.draws(name) ** power).mean(axis=1), truth[None])
            assert tests.pvalue.min() > RISK / 28
        # The next two are within a dozen standard errors.
        np.testing.assert_allclose(
            fit.mean().table(name), np.tensordot(shares, law.mean(), 1), atol=0.02
        )
        for end, level in zip(fit.interval(name, 0.5), (0.25, 0.75), strict=True):
            np.testing.assert_allclose(np.tensordot(shares, law.cdf(end), 1), level, atol=0.04)

    new = [
        special.logsumexp(completions(FORK, [*rows, {"b": b, "c": 1}], prior)[0]) for b in (0, 1)
    ]
    answer = fit.query("b", evidence={"c": 1})
    assert (np.abs(answer.marginal("b") - special.softmax(new)) <= Z * answer.stderr("b")).all()
    assert 0 < answer.error < 0.01
    truth = special.logsumexp(new) - special.logsumexp(logs)
    assert abs(answer.log_evidence - truth) <= Z * answer.log_evidence_stderr


def test_latent_states_keep_one_meaning_across_chains(key):
    sharp = [0.1, 0.9]
    leaves = {f"{parent}{n}": (parent, sharp) for parent in "gh" for n in range(3)}
    model = binary(g=("", 0.3), h=("g", [0.2, 0.9]), **leaves)
    fit = js.learn(key, model.net, cases_of(model.net, 5000)[list(leaves)], num_chains=12)
    assert fit.verdict
    learned = fit.mean()
    g, h = (learned.table(f"{parent}0")[:, 1].argsort() for parent in "gh")
    # Posterior standard deviations are about 0.01, and blurred states would be off by 0.2 or more.
    np.testing.assert_allclose(learned.table("g")[g], [0.7, 0.3], atol=0.06)
    np.testing.assert_allclose(learned.table("h")[g][:, h][:, 1], [0.2, 0.9], atol=0.08)
    np.testing.assert_allclose(learned.table("h2")[h, 1], sharp, atol=0.06)


@pytest.mark.parametrize(("prior", "num_labelled"), [({"c": [9, 1]}, 0), (1.0, 12)])
def test_a_prior_or_a_few_labels_name_a_latent_class_in_every_chain(key, prior, num_labelled):
    model = binary(c=("", 0.1), **{f"x{n}": ("c", [0.15, 0.85]) for n in range(6)})
    frame = cases_of(model.net, 1500)
    frame.loc[num_labelled:, "c"] = None
    fit = js.learn(key, model.net, frame, prior=prior, num_chains=16, num_draws=100)
    assert fit.verdict
    np.testing.assert_allclose(fit.draws("c")[..., 1].mean(axis=1), 0.1, atol=0.04)


def test_many_labels_of_one_class_leave_the_prior_to_name_the_others(key):
    shares, marks = [0.5, 0.4, 0.1], 0.05 + 0.9 * np.eye(3).repeat(2, axis=0)
    leaves = [js.Node(f"x{n}", [0, 1], np.c_[1 - p, p], ["c"]) for n, p in enumerate(marks)]
    net = js.BayesNet([js.Node("c", [0, 1, 2], shares), *leaves])
    frame = cases_of(net, 1500)
    frame.loc[frame["c"] != 0, "c"] = None
    fit = js.learn(key, net, frame, prior={"c": [50, 40, 10]}, num_chains=12, max_sweeps=0)
    np.testing.assert_allclose(fit.draws("c").mean(axis=1), np.tile(shares, (12, 1)), atol=0.05)


def test_a_weak_prior_gives_each_naming_its_weight(key):
    model = binary(c=("", 0.2), **{f"x{n}": ("c", [0.02, 0.98]) for n in range(4)})
    frame = cases_of(model.net, 1000).drop(columns="c")
    rates = js.learn(key, model.net, frame, prior={"c": [2, 1]}, num_chains=16).draws("c")[..., 1]
    # The prior's density is proportional to P(c=0), so the namings have the odds 1 - p to p.
    assert (rates > 0.5).mean() == pytest.approx(np.minimum(rates, 1 - rates).mean(), abs=0.06)


def test_a_prediction_has_the_credible_interval_of_its_conjugate_posterior(key):
    model = binary(a=("", 0.5), b=("a", [0.5, 0.5]))
    frame = pd.DataFrame({"a": [1] * 16 + [0] * 14, "b": [1] * 3 + [0] * 27})
    fit = js.learn(key, model.net, frame, num_draws=5000)
    answer = fit.query("a")
    assert answer.marginal("a")[1] == pytest.approx(17 / 32)
    ends = stats.beta(17, 15).interval(0.95)
    np.testing.assert_allclose(answer.interval("a").loc[1], ends, atol=0.01)
    np.testing.assert_allclose(answer.to_pandas()[["low", "high"]].iloc[1], ends, atol=0.01)
    np.testing.assert_allclose(answer.to_dict()["credible_interval"]["a"][1], ends, atol=0.01)
    assert "exact" not in repr(answer).lower()
    assert "credible interval" in repr(answer)
    # The evidence is one more case, whose blank the interval must allow for.
    rng = np.random.default_rng(0)
    rate, *given = (rng.beta(*counts, 10**5) for counts in [(17, 15), (1, 15), (4, 14)])
    total = (1 - rate) * given[0] + rate * given[1]
    ends = np.quantile(rate * given[1] / total, [0.25, 0.75], weights=total, method="inverted_cdf")
    found = fit.query("a", evidence={"b": 1}).interval("a", 0.5).loc[1]
    np.testing.assert_allclose(found, ends, atol=0.01)


def test_chains_are_lengthened_until_they_agree_or_else_refused(key):
    model = binary(a=("", 0.3), b=("a", [0.2, 0.7]))
    frame = cases_of(model.net, 2000)
    frame.loc[40:, "a"] = None
    short, full = (js.learn(key, model.net, frame, max_sweeps=most) for most in (0, None))
    assert (short.num_sweeps, bool(short.verdict), bool(full.verdict)) == (300, False, True)
    assert "slow" in short.diagnostics().status.tolist()
    for summary in (short.mean, short.to_pandas, lambda: short.interval("a")):
        with pytest.warns(js.UnreliableWarning, match=r"disagree .* 'P\("):
            summary()
    with pytest.raises(js.UnreliableAnswerError, match="max_sweeps"):
        short.query()
    assert not short.query(allow_partial=True).verdict


def test_zeros_in_the_prior_stay_and_rule_out_cases_and_evidence(key):
    frame, prior = cases_of(ASIA, 300, blank=0.3), {"either": ASIA.table("either")}
    fit = js.learn(key, ASIA, frame, prior=prior)
    assert (fit.draws("either") == ASIA.table("either")).all()
    with pytest.raises(js.ImpossibleEvidenceError):
        fit.query(evidence={"lung": "yes", "either": "no"})
    frame.loc[[123, 250], ["lung", "tub", "either"]] = "yes", None, "no"
    with pytest.raises(js.ImpossibleEvidenceError, match="row 123 "):
        js.learn(key, ASIA, frame, prior=prior)


def test_tiny_priors_give_finite_tables(key):
    fit = js.learn(key, FORK.net, PATCHY, prior=1e-100, max_sweeps=0)
    np.testing.assert_allclose(fit.draws("c").sum(axis=-1), 1)


def test_a_key_fixes_the_draws_on_any_number_of_cores(key, monkeypatch):
    monkeypatch.setattr("jaxsample.learning.tables.augmentation._LINKS_PER_GROUP", 1)

    def draws(key, cores):
        monkeypatch.setattr(driver, "num_cores", lambda: cores)
        return js.learn(key, FORK.net, PATCHY, num_draws=9, burn_in=2, max_sweeps=0).draws("c")

    np.testing.assert_array_equal(draws(key, 1), draws(key, 3))
    assert not np.isin(draws(key, 1), draws(jax.random.key(1), 1)).any()


def test_the_plan_does_not_grow_with_repeated_cases():
    codes = np.random.default_rng(0).integers(-1, 2, (len(ASIA), 100))
    once, often = (
        plan_completions(Parameters.of(ASIA), np.tile(codes, n), np.ones(100 * n), 2**30)
        for n in (1, 50)
    )
    assert once.num_links == often.num_links
    np.testing.assert_array_equal(50 * once.roots, often.roots)


def test_arcs_weights_and_bdeu_give_the_conjugate_table_with_its_labels(key):
    frame = pd.DataFrame(
        {"id": [7, 8, 9, 10], "sky": ["sun", "sun", "rain", "rain"], "site": "here",
         "wet": [0, 1, 1, None], "w": [2.5, 0.5, 4, 0.25]}
    )  # fmt: skip
    arcs = [("sky", "wet"), ("site", "wet")]
    fit = js.learn(key, arcs, frame, prior="BDeu", equivalent_sample_size=2, weights="w")
    assert fit.mean().parents("wet") == ("sky", "site")
    assert fit.table("wet").to_dict("index") == {
        ("rain", "here"): {0: 0.1, 1: 0.9},
        ("sun", "here"): {0: 0.75, 1: 0.25},
    }
    assert fit.table("sky")["rain"].item() == pytest.approx(5.25 / 9.25)
    assert "Columns not used: id." in repr(fit)
    assert "sky=rain, site=here" in fit._repr_html_()


def test_a_weight_counts_as_so_many_copies_of_a_row_with_blanks(key):
    weights = [3, 1, 0, 2, 1, 40, 5]
    copies = PATCHY.loc[PATCHY.index.repeat(weights)]
    fits = (
        js.learn(key, FORK.net, cases, weights=given, num_draws=9, max_sweeps=0)
        for cases, given in [(PATCHY, weights), (copies, None)]
    )
    np.testing.assert_array_equal(*(fit.draws("c") for fit in fits))


def test_a_column_that_may_be_the_latent_variable_is_pointed_out(key):
    frame = pd.DataFrame({"tobacco": ["yes", "no"], "asia": "no"})
    with pytest.warns(UserWarning, match="has no column.*'tobacco'"):
        js.learn(key, ASIA, frame)


def test_a_posterior_predicts_by_its_mixture(key):
    fit = js.learn(key, FORK.net, PATCHY, num_draws=8, max_sweeps=0)
    with pytest.warns(js.UnreliableWarning):
        found = js.predict(key, fit, pd.DataFrame({"c": [0, 1]}), "a", probability=True)
    for c in (0, 1):
        marginal = fit.query("a", evidence={"c": c}, allow_partial=True).marginal("a")
        assert found.a[c] == marginal.idxmax()
        assert found.probability[c] == pytest.approx(marginal.max())


def crowded_node():
    causes = [js.Node(f"c{n}", [0, 1], [0.5, 0.5]) for n in range(1100)]
    table = js.NoisyOr([0.1] * len(causes), on=1)
    return js.BayesNet([*causes, js.Node("effect", [0, 1], table, [c.name for c in causes])])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cases": PATCHY.rename(columns={"b": "bb"})}, "'bb' is not a variable.*first: 'b'"),
        ({"cases": PATCHY.replace(0, 7)}, "row 4: 7.* is not a state of 'a'"),
        ({"cases": [[0, 1, 1]]}, "DataFrame"),
        ({"net": js.ising_grid(3)}, "Bayesian network"),
        ({"net": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle"),
        ({"net": [("a", "a")]}, "cycle"),
        ({"net": ("a", "b")}, r"write \[\('a', 'b'\)\]"),
        ({"net": {"a": ["b"]}}, "not a dict"),
        ({"net": [("a", "bb")]}, "'bb' is not a column"),
        ({"net": [("a", "b")], "cases": PATCHY[:0]}, "empty"),
        ({"net": [("a", "b")], "cases": pd.DataFrame({"a": np.arange(1e4) / 7, "b": 0})}, "Bin it"),
        ({"weights": [1, 0.5, 1, 1, 1, 1, 1]}, "Row 1 has the weight 0.5"),
        ({"weights": [1, 2]}, "a number for each row"),
        ({"weights": -1}, "must be a number of cases"),
        ({"weights": "w"}, "'w' is not a column"),
        ({"cases": PATCHY.assign(Freq=3)}, "weights='Freq'"),
        ({"equivalent_sample_size": 5}, "bdeu"),
        ({"net": crowded_node()}, "Give 'effect'"),
        ({"prior": 0}, "not all of a row"),
        ({"prior": {"b": [1, np.nan]}}, "counts of 'b'"),
        ({"prior": {"b": [1, 2, 3]}}, r"shape of its table, \(2, 2\)"),
        ({"prior": {"a": {0: 1, 1: 2}}}, "prior of 'a'"),
        ({"prior": "1"}, "must be a number"),
        ({"prior": {"d": 1}}, "'d' is not a variable"),
        ({"num_draws": 0}, "num_draws"),
        ({"num_draws": 10**12}, "Lower num_draws"),
        ({"memory_budget": 100}, "blanks around"),
    ],
)
def test_bad_input_is_refused(key, change, cause):
    with pytest.raises(js.JaxsampleError, match=cause):
        js.learn(key, **{"net": FORK.net, "cases": PATCHY} | change)


def test_the_command_writes_the_librarys_answer_or_nothing(key, tmp_path, monkeypatch, capsys):
    def status(options):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(f"learn asia cases.csv --seed 0 {options}"))
        return ended.value.code

    monkeypatch.chdir(tmp_path)
    (frame := cases_of(ASIA, 200, blank=0.1)).to_csv("cases.csv", index=False)
    fit = js.learn(key, ASIA, frame, prior=2)
    assert status("--prior 2 --confidence 0.5") == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), keep_default_na=False)
    pd.testing.assert_frame_equal(table, fit.to_pandas(0.5), check_dtype=False)
    assert status("--prior 2 -o mean.bif") == 0
    np.testing.assert_allclose(js.load("mean.bif").table("dysp"), fit.mean().table("dysp"))
    assert "Cannot tell the format" in status("-o mean.txt")
    assert "--max-sweeps" in status("-n 2 --max-sweeps 0 --intervals short.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cases.csv", "mean.bif"]
    assert status("-n 2 --max-sweeps 0 --intervals short.csv --allow-partial") == 0
    assert "warning: Do not trust" in capsys.readouterr().err


def test_a_prediction_has_joints_events_and_interventions(key):
    fit = js.learn(key, FORK.net, PATCHY, num_draws=8, max_sweeps=0)
    with pytest.warns(js.UnreliableWarning):
        tables = [[net.table(name) for name in "abc"] for net in fit.components(32)]
    seen = np.mean([np.einsum("a,ab,ab->ab", a, b, c[..., 1]) for a, b, c in tables], axis=0)
    seen /= seen.sum()
    answer = fit.query("a", evidence={"c": 1}, allow_partial=True)
    events = [lambda d: d["a"] == d["b"], {"a": 1, "b": 0}, {"b": 0, "c": 0}]
    with pytest.warns(js.UnreliableWarning):
        joint, same, both, none = answer.joint(["b", "a"]), *map(answer.probability, events)
    np.testing.assert_allclose(joint.probability, seen.T.ravel())
    np.testing.assert_allclose([same.value, both.value, none.value], [seen.trace(), seen[1, 0], 0])
    assert 0 < both.stderr == pytest.approx(joint.stderr[0, 1])
    forced = np.mean([a * c[:, 0, 1] for a, _, c in tables], axis=0)
    after = fit.query("a", evidence={"c": 1}, do={"b": 0}, allow_partial=True)
    np.testing.assert_allclose(after.marginal("a"), forced / forced.sum())
