"""Small cases on which users of other libraries got wrong answers.

Most share the shape a -> b, so that they share compiled kernels. False alarms: `RISK` a comparison.
"""

import warnings

import jax
import numpy as np
import pytest
from network_models import Model, all_pairs, assert_close, binary, spin_pair, tangle
from network_oracles import Z, fits, mean_field_spin_up

import jaxsample as js

METHODS = {
    "auto": {},
    "rejection": {"method": "rejection"},
    "likelihood weighting": {"method": "importance", "proposal": "prior"},
    "importance": {"method": "importance"},
    "gibbs": {"method": "gibbs"},
    "single-site": {"method": "gibbs", "updates": "single-site"},
}
every_method = pytest.mark.parametrize("options", METHODS.values(), ids=list(METHODS))
PAIR = binary(a=("", 0.7), b=("a", [0.2, 0.8]))


def near(value, stderr):
    assert stderr < 0.006
    return pytest.approx(value, abs=Z * stderr + 1e-6)


def holds(answer, variable, state, expected):
    return answer.marginal(variable)[state] == near(expected, answer.stderr(variable)[state])


def draw(key, net, count, evidence, method="auto", **options):
    sampler = js.sample if method == "auto" else getattr(js, method)
    return sampler(
        key, net, count // 64 if method == "gibbs" else count, evidence=evidence, **options
    )


@every_method
def test_an_observed_child_reaches_every_summary_and_export(key, options):
    answer = js.query(key, PAIR.net, evidence={"b": 1}, **options)
    assert holds(answer, "a", 1, 0.903226)
    assert answer.to_dict()["marginals"]["a"][1] == answer.marginal("a")[1]
    assert answer.to_pandas().probability[1] == answer.marginal("a")[1]
    assert f"{answer.marginal('a')[1]:.6f}" in repr(answer)

    draws = draw(key, PAIR.net, 2**15, {"b": 1}, **options)
    assert holds(draws, "a", 1, 0.903226)
    frame = draws.to_pandas()
    summaries = [
        draws.probability({"a": 1}).value,
        draws.probability(lambda d: d["a"] == 1).value,
        draws.expectation(lambda d: d["a"] * d["b"]).value,
        draws.joint(["b", "a"]).probability[1, 1],
        np.average(frame.a == 1, weights=frame.get("weight")),
    ]
    assert summaries == pytest.approx([draws.marginal("a")[1]] * 5)
    assert (draws.marginal("b").tolist(), draws.stderr("b").tolist()) == ([0, 1], [0, 0])


@pytest.mark.parametrize("method", ["auto", "rejection", "importance", "gibbs"])
def test_sample_gives_exactly_so_many_unweighted_rows(key, method):
    draws = js.sample(key, PAIR.net, 10_001, evidence={"b": 1}, method=method)
    assert draws.to_pandas().shape == draws.values.shape == (10_001, 2)
    assert holds(draws, "a", 1, 0.903226)


@pytest.mark.filterwarnings("error")
@every_method
def test_burglary_when_both_neighbours_call(key, options, capfd):
    calls = {"JohnCalls": "True", "MaryCalls": "True"}
    answer = js.query(key, js.load("burglary"), "Burglary", evidence=calls, **options)
    assert holds(answer, "Burglary", "True", 0.284172)
    assert capfd.readouterr() == ("", "")


def test_asia_by_gibbs_with_default_settings(key):
    asia, seen = js.load("asia"), {"xray": "yes", "dysp": "yes"}
    assert holds(js.gibbs(key, asia, 1000), "either", "yes", 0.064828)
    assert holds(js.gibbs(key, asia, 1000, evidence=seen), "lung", "yes", 0.6213)
    evidence = np.exp(js.query(key, asia, evidence=seen).log_evidence)
    assert evidence == pytest.approx(0.070670, abs=1e-6)


@pytest.mark.parametrize("zero", [0, 1e-6])
def test_gibbs_crosses_a_copy_and_an_observed_xor(key, zero):
    copy, flip = [zero, 1 - zero], [1 - zero, zero]
    model = binary(a=("", 0.3), b=("a", copy), c=("", 0.6), d=("bc", [copy, flip]))
    for budget in (2**31, 1):
        draws = js.gibbs(
            key, model.net, 100, evidence={"d": 1}, num_chains=4096, memory_budget=budget
        )
        assert draws.verdict
        assert fits(draws.values[:, -1], model.posterior({"d": 1}).joint)


def test_single_site_updates_on_a_copy_warn_or_refuse(key):
    net, options = binary(a=("", 0.3), b=("a", [0, 1])).net, {"updates": "single-site"}
    with pytest.warns(js.UnreliableWarning, match="Zeros in the tables of 'a', 'b'"):
        assert not js.gibbs(key, net, 100, **options).verdict
    net = binary(a=("", 0.3), b=("a", [1e-9, 1 - 1e-9])).net
    with pytest.raises(js.UnreliableAnswerError, match="stuck"):
        js.query(key, net, method="gibbs", max_draws=2**16, **options)


def test_coupled_spins_are_not_updated_together(key):
    draws = js.gibbs(key, spin_pair(1.5).net, 2000, updates="single-site")
    product = draws.expectation(lambda d: d["s0"] * d["s1"])
    assert product.value == near(np.tanh(1.5), product.stderr)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_nodes_and_of_parents_does_not_matter(key, seed):
    model, rng = tangle(), np.random.default_rng(seed)
    factors = []
    for scope, table in model.factors:
        axes = [*rng.permutation(len(scope) - 1), len(scope) - 1]
        factors.append(([scope[axis] for axis in axes], table.transpose(axes)))
    names = rng.permutation(list(model.states)).tolist()
    net = Model({name: model.states[name] for name in names}, factors).net
    assert net.variables == tuple(names)
    assert fits(js.forward(key, net, 100_000).values, model.posterior().table(*names))
    assert_close(js.query(key, net, evidence={"f": "f0"}), model.posterior({"f": "f0"}))


@pytest.mark.parametrize(
    ("evidence", "listed"),
    [({"Xray": "yes"}, "first: 'xray', .*'dysp'"), ({"xray": "No"}, "first: 'no', 'yes'")],
)
def test_an_unknown_name_lists_the_valid_ones_nearest_first(key, evidence, listed):
    with pytest.raises(js.ArgumentError, match=listed):
        js.query(key, js.load("asia"), evidence=evidence)


@every_method
@pytest.mark.parametrize("evidence", [{"b": 1}, {"b": set()}], ids=["by zeros", "no state"])
def test_impossible_evidence_is_proved_so_by_every_method(key, options, evidence):
    net = binary(a=("", 0.0), b=("a", [0, 0.5])).net
    with pytest.raises(js.ImpossibleEvidenceError, match="proved impossible"):
        js.query(key, net, evidence=evidence, **options)
    with pytest.raises(js.ImpossibleEvidenceError, match="proved impossible"):
        draw(key, net, 640, evidence, **options)


@pytest.mark.parametrize("method", ["rejection", "likelihood weighting"])
def test_evidence_that_is_only_rare_is_not_called_impossible(key, method):
    net, options = binary(a=("", 1e-30), b=("a", [0, 0.5])).net, METHODS[method]
    with pytest.raises(js.BudgetError, match="within the budget"):
        js.query(key, net, evidence={"b": 1}, max_draws=10**5, **options)
    with pytest.raises(js.BudgetError, match="within the budget"):
        draw(key, net, 10**5, {"b": 1}, **options)
    assert js.sample(key, net, 5, evidence={"b": 1}).values.tolist() == [[1, 1]] * 5


def test_one_heavy_draw_that_never_came_spoils_the_verdict(key):
    """All weights are equal, and the effective sample size is perfect, but P(a | b) is 0.999."""
    net, options = binary(a=("", 1e-12), b=("a", [1e-15, 1])).net, METHODS["likelihood weighting"]
    with pytest.raises(js.UnreliableAnswerError, match="outweigh"):
        js.query(key, net, evidence={"b": 1}, max_draws=10**5, **options)
    with pytest.warns(js.UnreliableWarning, match="outweigh"):
        draw(key, net, 1000, {"b": 1}, **options).marginal("a")


def test_tiny_likelihoods_do_not_round_to_impossible(key):
    net, faint = binary(a=("", 0.5), b=("a", [1e-200, 1e-200])).net, {"b": {0: 0, 1: 1e-200}}
    draws = js.importance(key, net, 100, evidence=faint, proposal="prior")
    assert draws.log_evidence == pytest.approx(-400 * np.log(10))


def test_a_chain_that_one_draw_in_eight_million_survives(key):
    links = {f"x{i}": ([f"x{i - 1}"], [0, 0.5]) for i in range(1, 23)}
    net, seen = binary(x0=([], 0.5), **links).net, {"x22": 1}
    draws = js.importance(key, net, 100, evidence=seen)
    assert draws.values.all()
    assert draws.evidence_probability.value == pytest.approx(2**-23)
    with pytest.raises(js.BudgetError, match="any weight"):
        js.importance(key, net, 4, evidence=seen, proposal="prior")


def test_a_soft_intervention_is_not_soft_evidence(key):
    net = binary(d=("", 0.5), x=("d", [0.1, 0.2])).net
    done = js.query(key, net.intervene({"x": [0.4, 0.6]}))
    seen = js.query(key, net, evidence={"x": {0: 0.4, 1: 0.6}})
    assert (done.marginal("x")[0], done.marginal("d")[0]) == pytest.approx((0.4, 0.5))
    assert seen.marginal("x")[0] == pytest.approx(0.790698, abs=1e-6)


@pytest.mark.parametrize(
    "states",
    [[1, 2], [1, 0], [True, False], ["1", "0"], ["None", "NA"], ["", "nan"], [0, "0"]],
    ids=str,
)
def test_a_states_name_is_never_a_position_or_a_blank(key, states):
    net, (first, second) = Model(dict.fromkeys("ab", states), PAIR.factors).net, states
    assert holds(js.query(key, net, evidence={"b": second}), "a", second, 0.903226)
    draws = js.sample(key, net, 2**15, evidence={"b": second})
    frame = draws.to_pandas()
    assert frame.b.tolist() == [second] * 2**15
    assert not frame.isna().any(axis=None)
    assert frame.a.cat.categories.tolist() == draws.marginal("a").index.tolist() == states
    share = (draws.values[:, 0] == 0).mean()
    assert draws.probability({"a": first}).value == share
    assert draws.probability(lambda d: d["a"] == first).value == share


@pytest.mark.parametrize(("states", "given"), [([1, 2], 0), ([True, False], 0), ([0, 1], True)])
def test_a_position_or_a_truth_value_is_not_a_name(key, states, given):
    with pytest.raises(js.ArgumentError, match="is not a state"):
        js.query(key, Model(dict.fromkeys("ab", states), PAIR.factors).net, evidence={"b": given})


def test_memory_follows_the_tables_and_not_the_largest_node():
    """Padded to the largest table or blanket, these plans would take 1,600 bytes a variable."""
    hub = binary(r=("", 0.5), **{f"c{i}": ("r", [0.4, 0.6]) for i in range(200)})
    coins = binary(**{f"x{i}": ("", 0.5) for i in range(1000)})
    die = (["x0", "x1", "die"], np.full((2, 2, 100), 0.01))
    mixed = Model(coins.states | {"die": range(100)}, [*coins.factors, die])
    for net in (hub.net, mixed.net):
        for plan in (js.plan_forward(net), js.plan_gibbs(net, updates="single-site")):
            assert sum(leaf.nbytes for leaf in jax.tree.leaves(plan)) < 800 * len(net)


def test_a_root_with_200_observed_children_by_single_site_updates(key):
    net = binary(r=("", 0.5), **{f"c{i}": ("r", [0.01, 0.0101]) for i in range(200)}).net
    soft = {f"c{i}": {0: 1e-9, 1: 1} for i in range(200)}
    draws = js.gibbs(key, net, 200, evidence=soft, burn_in=10, updates="single-site")
    assert holds(draws, "r", 1, 1 / (1 + 1.01**-200))


@pytest.mark.parametrize("renumbering", [[0, 1], [1, 0]])
def test_four_kinds_of_still_chain_get_four_verdicts(key, renumbering):
    healthy = draw(key, PAIR.net, 64 * 2000, {"b": 1}, **METHODS["single-site"])

    def judged(change):
        values = healthy.values.copy()
        change(values[..., 0])
        codes = np.array(renumbering, np.uint8)[values]
        draws = js.Samples.of_chains(healthy.domain, codes, healthy.observed)
        return *draws.diagnostics().status, draws.verdict.ok

    assert judged(lambda a: None) == ("mixed", "observed", True)
    assert judged(lambda a: a.fill(1)) == ("constant", "observed", True)
    assert judged(lambda a: (a.fill(1), a[:9].fill(0))) == ("stuck apart", "observed", False)
    assert judged(lambda a: a[5].fill(1)) == ("stuck chain", "observed", False)


def test_one_chain_that_never_moves_is_not_taken_for_certainty(key):
    net = binary(a=("", 0.5), b=("a", [1e-9, 1 - 1e-9])).net
    draws = js.gibbs(key, net, 1000, num_chains=1, updates="single-site")
    with warnings.catch_warnings(action="ignore", category=js.UnreliableWarning):
        low, high = draws.probability({"a": 1}).interval()
    assert not draws.verdict or low <= 0.5 <= high


def test_sixty_spins_with_two_modes(key):
    net = all_pairs(60, np.exp(0.025 * np.array([[1, -1], [-1, 1]])), np.exp([-0.01, 0.01])).net
    assert mean_field_spin_up(60, 1.5 / 60, 0.01) == pytest.approx(0.697967, abs=1e-6)
    assert holds(js.query(key, net, "s7", method="gibbs"), "s7", 1, 0.697967)
    with pytest.raises(js.UnreliableAnswerError, match="chains"):
        js.query(key, net, "s7", method="gibbs", updates="single-site", max_draws=2**15)
