"""Energy models as pytrees, and their conversions."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from energy_oracles import MODELS, every_state, ising

import jaxsample as js


@pytest.mark.parametrize("name", MODELS)
def test_log_weights_follow_the_formula_in_every_form(name):
    model, logs = MODELS[name]()
    codes = every_state(logs.shape).reshape(*logs.shape, -1)
    net = model.to_network()
    for form in model, copy.deepcopy(model), net, js.to_factor_graph(net):
        assert form.log_weight(codes) == pytest.approx(logs, abs=1e-12)
    with jax.numpy_rank_promotion("raise"):
        traced = jax.jit(type(model).log_weight)(model, codes)
    assert np.asarray(traced) == pytest.approx(logs, abs=1e-5)
    assert net.variables == tuple("012345")


def test_the_gradient_of_a_log_weight_is_the_statistics_of_the_state():
    model, codes = js.Ising([[0, 1], [1, 2]], 0.3), np.array([1, 1, 0])
    slopes = jax.grad(lambda model: model.log_weight(codes))(model)
    assert (slopes.couplings.tolist(), slopes.fields.tolist()) == ([1, -1], [1, 1, -1])
    assert np.array_equal(slopes.edges, model.edges)

    def potts(coupling):
        return js.FactorGraph([3] * 3, [(model.edges, coupling * jnp.eye(3))]).log_weight(codes)

    assert jax.jit(jax.grad(potts))(0.5) == 1


def test_equal_edges_are_one_structure():
    first, second = (jax.tree.structure(ising(seed)[0]) for seed in (0, 1))
    assert first == second
    assert first != jax.tree.structure(js.Ising(ising()[0].edges[::-1], 1.0, np.zeros(6)))


def test_a_model_does_not_change_with_the_arrays_that_it_was_made_from():
    edges, couplings = np.array([[0, 1]]), np.ones(1)
    model = js.Ising(edges, couplings, np.zeros(3))
    edges[0, 1], couplings[0] = 2, 5
    assert model.log_weight([1, 1, 0]) == 1


def test_evidence_leaves_the_joint_of_the_states_that_agree_with_it():
    net = js.load("asia")
    evidence = {"smoke": "yes", "lung": "no", "xray": {"yes": 0.8, "no": 0.1}}
    codes = every_state([2] * 8)
    smoke, lung, xray = (
        np.array(net.states(name))[codes[:, net.variables.index(name)]] for name in evidence
    )
    weights = np.exp(net.log_weight(codes)) * np.where(xray == "yes", 0.8, 0.1)
    model = js.to_factor_graph(net, evidence)
    assert np.exp(model.log_weight(codes)) == pytest.approx(
        weights * (smoke == "yes") * (lung == "no")
    )
    assert model.states("xray") == net.states("xray")
    with pytest.raises(js.ImpossibleEvidenceError):
        js.to_factor_graph(net, {"lung": "yes", "either": "no"})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: js.Ising([[0, 0]], 1.0), "joins a variable to itself"),
        (lambda: js.Ising([[0, 2]], 1.0, [0, 0]), "no variable 2"),
        (lambda: js.Ising([[0, 1, 2], [1, 2, 0]], 1.0), r"shape \(E, 2\)"),
        (lambda: js.Ising([[0, 1]], [1, 2]), r"couplings must have shape \(1,\)"),
        (lambda: js.Ising([[0, 1]], np.nan), "couplings must be finite"),
        (lambda: js.RBM(np.ones((3, 2)), np.ones(2), np.ones(3)), "visible_bias must have shape"),
        (lambda: js.FactorGraph([2, 3], [([[0, 1]], np.ones((3, 2)))]), r"shape \(2, 3\)"),
        (lambda: js.FactorGraph([2], [([[0]], [0, np.inf])]), "finite or -inf"),
        (lambda: jax.jit(lambda edges: js.Ising(edges, 1.0))(np.array([[0, 1]])), "be traced"),
        (lambda: jax.tree.map(np.atleast_2d, ising()[0]).log_weight([0] * 6), "use jax.vmap"),
    ],
)
def test_a_faulty_model_is_refused_by_name(build, message):
    with pytest.raises(js.ModelError, match=message):
        build()


@pytest.mark.parametrize(
    "use",
    [
        lambda x: js.plan_gibbs(js.Ising([[0, 1]], x)),
        lambda x: js.ising_grid(3, x),
        lambda x: js.MarkovNet({"a": [0, 1]}, [js.Factor(["a"], [x, 1])]),
        lambda x: js.plan_gibbs(ising()[0], {"0": x}),
        lambda x: js.anneal(np.zeros(2, np.uint32), ising()[0], start=[x] * 6),
    ],
)
def test_a_tracer_where_it_cannot_go_is_named(use):
    with pytest.raises(js.JaxsampleError, match=r"cannot be traced.*js\.kernels\.gibbs"):
        jax.jit(use)(1.0)


def test_a_grid_in_three_dimensions_takes_a_coupling_for_each_edge():
    sides, random = (3, 2, 4), np.random.default_rng(0)
    edges, places = js.grid_edges(sides), every_state(sides)
    steps = np.abs(places[:, None] - places)
    near = np.minimum(steps, sides - steps).sum(axis=-1) == 1
    assert sorted(np.sort(edges).tolist()) == np.argwhere(np.triu(near)).tolist()
    couplings, codes = random.normal(0, 900, len(edges)), random.integers(2, size=(5, 24))
    net = js.ising_grid(sides, couplings, 0.5)
    assert net.log_weight(codes) == pytest.approx(js.Ising(edges, couplings, 0.5).log_weight(codes))
    assert net.variables[-1] == "s2_1_3"


@pytest.mark.parametrize("name", MODELS)
def test_the_conveniences_take_energy_models(name, tmp_path):
    (model, logs), key = MODELS[name](), jax.random.key(0)
    evidence, given = {"0": model.states("0")[1]}, np.exp(logs[1]) / np.exp(logs[1]).sum()
    truth = given.sum(axis=(0, 1, 2, 3))
    assert js.query(key, model, evidence=evidence).marginal("5").values == pytest.approx(truth)
    cases = js.query_cases(key, model, pd.DataFrame([evidence]), "5")
    assert cases.marginal("5").values[0] == pytest.approx(truth)
    assert js.most_probable(key, model).log_weight == pytest.approx(logs.max())
    with pytest.warns(js.FileWarning):
        js.save(model, tmp_path / "model.uai")
    assert js.load(tmp_path / "model.uai").log_weight([0] * 6) == pytest.approx(logs.flat[0])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("fault", [np.nan, np.inf])
@pytest.mark.parametrize("convenience", [js.anneal, js.most_probable])
def test_a_model_whose_training_diverged_is_refused(name, fault, convenience):
    diverged = jax.tree.map(lambda leaf: np.full_like(leaf, fault), MODELS[name]()[0])
    with pytest.raises(js.ModelError, match="must be finite"):
        convenience(jax.random.key(0), diverged)


def test_a_factor_graph_can_be_made_after_an_intervention():
    net, rows = js.load("sprinkler"), np.indices((2,) * 4).reshape(4, -1).T
    cut = js.to_factor_graph(net, do={"Rain": "True"}).log_weight(rows)
    cloudy, sprinkler, rain, wet = rows.T
    expected = 0.5 * net.table("Sprinkler")[cloudy, sprinkler] * (rain == 0)
    np.testing.assert_allclose(np.exp(cut), expected * net.table("WetGrass")[sprinkler, rain, wet])
