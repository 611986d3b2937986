"""Faulty models and arguments, and the methods that need tables."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxsample as js

COIN, X = js.Node("coin", ["h", "t"], [0.5, 0.5]), js.Gaussian("x")
NET = js.HybridNet([COIN, X, js.Custom("c", jax.random.normal), js.Gaussian("fixed", sd=0)])
LATER = [js.Gaussian("x", slopes={"x[t-1]": 1}), COIN, js.Custom("c", jax.random.normal)]
WALK = js.DynamicNet([X], LATER)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (js.Gaussian("y", sd=-1), "'y'.*sd cannot be negative"),
        (js.Gaussian("y", np.nan), "'y'.*the intercept must be made of finite numbers"),
        (js.Gaussian("y", "x"), "use `slopes`"),
        (js.Gaussian("y", slopes={"z": 1}), "'y'.*'z' is not a variable"),
        (js.Gaussian("y", slopes=["x"]), "slopes of 'y'"),
        (js.Gaussian("y", slopes={"coin": 1}), "'coin' is discrete"),
        (js.Gaussian("y", given="x"), "'x' is continuous"),
        (js.Gaussian("y", {"h": 1}, given="coin"), "no intercept for coin='t'"),
        (js.Gaussian("y", [1, 2, 3], given="coin"), r"shape \(3,\)"),
        (js.Gaussian("y", slopes={"y": 1}), "cycle: y -> y"),
        (js.Gaussian("x"), "'x' is declared twice"),
        (js.Node("y", ["a", "b"], [[1, 0]], ["x"]), "continuous parent 'x'"),
        (js.Node("y", ["a", "b"], [0.5, 0.4]), "'y' sum to 0.9"),
        (js.Custom("y", lambda key: 0.0, ["x"]), "'y'.*cannot be traced by JAX with 1 parent"),
        (js.Custom("y", lambda key, x: 1 if x > 0 else 0, ["x"]), "jnp.where"),
        (js.Custom("y", lambda key: jnp.zeros(2)), "one real number"),
        (js.Custom("y", lambda key: np.random.default_rng().normal()), "changes from call to call"),
        (js.Custom("y", jax.random.normal, states=["a", "b"]), "integer code"),
        ("y", "js.Node, js.Gaussian or js.Custom"),
    ],
)
def test_a_faulty_node_is_named(node, message):
    with pytest.raises(js.ModelError, match=message):
        js.HybridNet([COIN, X, node])


def test_a_network_keeps_its_own_numbers():
    intercepts = [0.0, 1.0]
    net = js.HybridNet([COIN, js.Gaussian("x", intercepts, given="coin")])
    intercepts[0] = 99
    assert net.intervene({"coin": "h"}).nodes[1].intercept == [0, 1]


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"x": np.nan}, "'x' is continuous, so it takes a finite number"),
        ({"x": "1"}, "'x' is continuous"),
        ({"c": 1}, "'c' cannot be observed: it has no log_density"),
        ({"fixed": 0}, "'fixed' cannot be observed"),
        ({"coin": 0}, "not a state of 'coin'"),
        ({"y": 1}, "'y' is not a variable"),
        (pd.DataFrame({"x": [1]}), "Evidence maps variables"),
    ],
)
def test_faulty_evidence_is_refused(key, evidence, message):
    with pytest.raises(js.ArgumentError, match=message):
        js.importance(key, NET, 10, evidence=evidence)


def test_too_many_draws_or_particles_are_refused(key):
    with pytest.raises(js.TooLargeError):
        js.forward(key, NET, 10**12)
    with pytest.raises(js.TooLargeError, match="num_particles"):
        js.particle_filter(key, WALK, {"x": [0]}, 10**9)
    with pytest.raises(js.TooLargeError, match="num_steps"):
        WALK.unroll(10**7)


NEED_TABLES = {
    "sample": lambda key, net: js.sample(key, net, 10),
    "query": js.query,
    "exact": lambda key, net: js.query(key, net, method="exact"),
    "rejection": lambda key, net: js.rejection(key, net, 10),
    "gibbs": lambda key, net: js.gibbs(key, net, 10),
    "learn": lambda key, net: js.learn(key, net, pd.DataFrame({"coin": ["h"]})),
    "impute": lambda key, net: js.impute(key, net, pd.DataFrame({"coin": ["h"]})),
    "plan": lambda key, net: js.plan_forward(net),
    "save": lambda key, net: js.save(net, "net.bif"),
    "pgmpy": lambda key, net: js.to_pgmpy(net),
    "cases": lambda key, net: js.load_cases("cases.csv", net),
}


@pytest.mark.parametrize("method", NEED_TABLES)
def test_methods_that_need_tables_say_what_to_use(key, method, tmp_path, monkeypatch):
    if method == "pgmpy":
        pytest.importorskip("pgmpy")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(js.ArgumentError, match=r"cannot handle continuous.*js\.importance"):
        NEED_TABLES[method](key, NET)
    with pytest.raises(js.ArgumentError, match=r"cannot handle a DynamicNet.*unroll"):
        NEED_TABLES[method](key, WALK)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("initial", "transition", "message"),
    [
        ([], LATER, r"'x' reads 'x\[t-1\]', which does not exist at time 0"),
        ([X, js.Gaussian("y")], LATER, "'y' is in `initial`"),
        ([X], [js.Gaussian("x", slopes={"x[t-2]": 1})], r"'x\[t-2\]' is not a variable"),
        ([X], [X, js.Gaussian("x[t-1]")], "Only a parent's name"),
        ([X, js.Node("coin", ["t", "h"], [1, 0])], LATER, "'coin' must have the same states"),
    ],
)
def test_faulty_slices_are_refused(initial, transition, message):
    with pytest.raises(js.ModelError, match=message):
        js.DynamicNet(initial, transition)


@pytest.mark.parametrize(
    ("observations", "options", "message"),
    [
        ({"z": [1]}, {}, "'z' is not a variable"),
        ({"coin": ["h", "edge"]}, {}, "row 1: 'edge' is not a state of 'coin'"),
        ({"x": [1, "high"]}, {}, "row 1: 'x' is continuous.* not 'high'"),
        ({"x": [1, 2, np.inf]}, {}, "row 2: 'x' is continuous.* not inf"),
        ({"x": [True]}, {}, "row 0: 'x' is continuous.* not True"),
        ({"x": [1, 2], "coin": ["h"]}, {}, "all of one length"),
        ({"x": []}, {}, "no observations"),
        ({"c": [None, 1]}, {}, "'c' cannot be observed"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "two columns named 'x'"),
        ([1, 2], {}, "not a list"),
        ({"x": [1]}, {"num_particles": 3}, "at least 16"),
        ({"x": [1]}, {"resample_below": 500}, "share from 0 to 1"),
        ({"x": [1]}, {"proposal": "best"}, "valid proposal"),
    ],
)
def test_faulty_observations_and_options_are_refused(key, observations, options, message):
    with pytest.raises(js.ArgumentError, match=message):
        js.particle_filter(key, WALK, observations, **options)


def test_the_filter_needs_a_dynamic_network(key):
    with pytest.raises(js.ArgumentError, match=r"needs a js\.DynamicNet"):
        js.particle_filter(key, NET, {"x": [1]})
    with pytest.raises(js.ArgumentError, match="enable_x64"):
        js.kernels.particles.init(js.plan_filter(WALK), 100)
