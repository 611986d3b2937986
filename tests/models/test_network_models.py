"""Building models by hand, from arrays and by the generators, and what is refused."""

import copy
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from network_models import tangle, web
from network_oracles import enumerate_posterior

import jaxsample as js

YES_NO, FAIR, COPY = ["yes", "no"], [0.5, 0.5], [[1, 0], [0, 1]]
RAIN = js.Node("rain", YES_NO, [0.2, 0.8])


def wet(table, parents=("rain",)):
    return js.BayesNet([RAIN, js.Node("wet", YES_NO, table, parents)])


def joint_of(net):
    if isinstance(net, js.BayesNet):
        factors = [([*node.parents, node.name], node.table) for node in net.nodes]
    else:
        factors = [(factor.variables, factor.table) for factor in net.factors]
    return enumerate_posterior({name: net.states(name) for name in net.variables}, factors)


@pytest.mark.parametrize("model", [tangle(), web()], ids=["bayes", "markov"])
def test_a_model_gives_back_what_it_was_built_from_even_when_copied(model):
    for net in (model.net, copy.deepcopy(model.net), pickle.loads(pickle.dumps(model.net))):
        assert net.variables == tuple(model.states)
        assert net.states("d") == ("d0", "d1", "d2", "d3")
        np.testing.assert_allclose(joint_of(net).joint, model.posterior().joint)
        assert not any(stack.values.flags.writeable for stack in net.stacks)


def test_labelled_rows_may_come_in_any_order():
    rows = {(2, "no"): [0.4, 0.6], (1, "no"): [0.2, 0.8], (2, "yes"): [0.3, 0.7], (1, "yes"): FAIR}
    nodes = [js.Node("wet", YES_NO, rows, ["day", "rain"]), RAIN, js.Node("day", [1, 2], FAIR)]
    np.testing.assert_allclose(js.BayesNet(nodes).table("wet")[..., 0], [[0.5, 0.2], [0.3, 0.4]])


def test_models_are_immutable_and_do_not_share_the_callers_arrays():
    table = np.array([[0.5, 0.5], [0.25, 0.75]])
    net, field = wet(table), js.MarkovNet.from_arrays([2, 2], [([[0, 1]], table)])
    table[:] = 0
    for held in (net.table("wet"), field.factors[0].table):
        assert held[1, 1] == 0.75
        with pytest.raises(ValueError, match="read-only"):
            held[0, 0] = 1
    with pytest.raises(AttributeError, match="immutable"):
        net.stacks = ()


def test_a_row_of_rounded_thirds_loads_and_sums_to_one():
    net = js.BayesNet([js.Node("die", [1, 2, 3], [0.3333333] * 3)])
    np.testing.assert_allclose(net.table("die"), 1 / 3, rtol=1e-15)


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ([0.5, 0.4], "sum to 0.9"),
        ([np.nan, 1], "NaN"),
        ([np.inf, -np.inf], "infinity"),
        ([1.1, -0.1], "negative"),
        ([0, 0], "sum to 0,"),
    ],
)
def test_a_bad_row_names_its_node_and_its_parents_states(row, fault):
    with pytest.raises(js.ModelError, match=f"'wet' given rain='no' .*{fault}"):
        wet([FAIR, row])


def ring(*names):
    return [js.Node(name, YES_NO, COPY, [names[i - 1]]) for i, name in enumerate(names)]


def markov(*factors):
    return js.MarkovNet({"a": YES_NO, "b": [1, 2, 3]}, [js.Factor(*factor) for factor in factors])


BAD_MODELS = {
    "cycle: (a -> b -> c -> a|b -> c -> a -> b|c -> a -> b -> c)": lambda: js.BayesNet(
        [RAIN, *ring("a", "b", "c")]
    ),
    "'a' is its own parent": lambda: js.BayesNet(ring("a")),
    r"'wet' has shape \(2,\), but needs shape \(2, 2\)": lambda: wet(FAIR),
    r"'wet' has shape \(3, 2\), but needs shape \(2, 2\)": lambda: wet([FAIR] * 3),
    "rectangular": lambda: wet([FAIR, [1]]),
    "'rian' is not a variable.*first: 'rain'": lambda: wet(COPY, ["rian"]),
    "uses 'rain' twice": lambda: wet([COPY, COPY], ["rain", "rain"]),
    "no row for rain='no'": lambda: wet({"yes": FAIR}),
    "'maybe' is not a state of 'rain'": lambda: wet({"yes": FAIR, "no": FAIR, "maybe": FAIR}),
    "'rain' is declared twice": lambda: js.BayesNet([RAIN, RAIN]),
    "at least one variable": lambda: js.BayesNet([]),
    "list of js.Node": lambda: js.BayesNet([("rain", YES_NO, FAIR)]),
    "must be a string": lambda: js.BayesNet([js.Node(0, YES_NO, FAIR)]),
    "has no states": lambda: js.BayesNet([js.Node("a", [], [])]),
    "state 'x' twice": lambda: js.BayesNet([js.Node("a", ["x", "x"], FAIR)]),
    "list of names": lambda: js.BayesNet([js.Node("a", "xy", FAIR)]),
    "not None": lambda: js.BayesNet([js.Node("a", [None, "x"], FAIR)]),
    "no variable 5": lambda: js.BayesNet.from_arrays([[], [5]], [FAIR, COPY]),
    "2 lists of parents but 1 tables": lambda: js.BayesNet.from_arrays([[], [0]], [FAIR]),
    "array of integers": lambda: js.BayesNet.from_arrays([[], [0.5]], [FAIR, COPY]),
    "2 states, but 1 are named": lambda: js.BayesNet.from_arrays([[]], [FAIR], states=[["x"]]),
    r"needs shape \(2, 3\)": lambda: markov((["a", "b"], np.ones((3, 2)))),
    "potential at b=2 is -1": lambda: markov((["b"], [1, -1, 1])),
    "potential at a='no' is nan": lambda: markov((["a"], [1, np.nan])),
    "zero everywhere": lambda: markov((["a"], [0, 0])),
    "'c' is not a variable": lambda: markov((["c"], FAIR)),
    "no variable -1": lambda: js.MarkovNet.from_arrays([2, 2], [([[0, -1]], COPY)]),
    "between 0 and 1": lambda: wet(js.NoisyOr([1.5], on="yes")),
    "1 parents, but effects for 2": lambda: wet(js.NoisyOr([0.5, 0.5], on="yes")),
    "'on' is not a state": lambda: wet(js.NoisyOr([0.5], on="on")),
    "'rain' -> 'wet' must have rows": lambda: wet(js.NoisyMax([[FAIR, [0.5, 0.4]]])),
    "each of its states once": lambda: wet(js.NoisyMax([COPY], order=["no", "no"])),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_bad_model_is_refused_with_its_cause(cause):
    with pytest.raises(js.ModelError, match=cause):
        BAD_MODELS[cause]()


def test_a_set_cannot_give_the_order_of_a_tables_axes():
    nodes = [RAIN, js.Node("sun", YES_NO, FAIR)]
    with pytest.raises(js.ModelError):
        js.BayesNet([*nodes, js.Node("bow", YES_NO, [COPY, COPY], {"rain", "sun"})])
    with pytest.raises(js.ModelError):
        js.MarkovNet({"a": YES_NO, "b": YES_NO}, [js.Factor({"a", "b"}, [[1, 2], [3, 4]])])


def test_lists_and_padded_arrays_build_the_same_network():
    tables = np.random.default_rng(0).dirichlet(np.ones(3), (3, 3, 3))
    padded = js.BayesNet.from_arrays(np.array([[2, 1], [-1, 2], [-1, -1]]), tables)
    ragged = js.BayesNet.from_arrays([[2, 1], [2], []], [tables[0], tables[1, 0], tables[2, 0, 0]])
    expected = np.einsum("cba,cb,c->abc", tables[0], tables[1, 0], tables[2, 0, 0])
    for net in (padded, ragged):
        assert (net.parents("x0"), net.states("x1")) == (("x2", "x1"), (0, 1, 2))
        np.testing.assert_allclose(joint_of(net).joint, expected)


@pytest.mark.parametrize(
    ("value", "row"),
    [
        ("no", [0, 1]),
        ([0.4, 0.6], [0.4, 0.6]),
        ({"no": 0.6, "yes": 0.4}, [0.4, 0.6]),
        (pd.Series({"no": 0.6, "yes": 0.4}), [0.4, 0.6]),
    ],
    ids=["hard", "list", "dict", "series"],
)
def test_an_intervention_cuts_one_variable_off_in_a_new_network(value, row):
    net = wet(COPY)
    after = net.intervene({"wet": value})
    assert (net.parents("wet"), after.parents("wet")) == (("rain",), ())
    np.testing.assert_allclose(joint_of(after).joint, np.outer([0.2, 0.8], row))


@pytest.mark.parametrize(
    ("interventions", "cause"),
    [
        ({"wet": "damp"}, "not a state"),
        ({"wte": "no"}, "not a variable"),
        ({"wet": [0.5, 0.4]}, "sum to 0.9"),
        ({"wet": [0.2, 0.3, 0.5]}, "shape"),
        ({"wet": {"yes": 1}}, "No weight is given for wet='no'"),
        (["wet"], "map variables"),
    ],
)
def test_a_bad_intervention_is_refused(interventions, cause):
    with pytest.raises(js.JaxsampleError, match=cause):
        wet(COPY).intervene(interventions)


@pytest.mark.parametrize(
    ("name", "evidence", "target", "published"),
    [
        ("student", {}, "Letter", 1 - 0.502),
        ("student", {"Grade": "g3", "SAT": "s1"}, "Intelligence", 1 - 0.578),
        ("sprinkler", {"WetGrass": "True"}, "Rain", 0.708),
        ("burglary", {"JohnCalls": "True", "MaryCalls": "True"}, "Burglary", 0.284),
        ("asia", {}, "dysp", 0.436),
    ],
)
def test_the_examples_give_their_textbook_answers(key, name, evidence, target, published):
    answer = js.query(key, js.load(name), target, evidence=evidence)
    assert answer.marginal(target).iloc[0] == pytest.approx(published, abs=6e-4)


@pytest.mark.parametrize("window", [None, 1, 5])
def test_a_random_dag_has_the_parents_and_states_asked_for(key, window):
    net = js.random_dag(key, 200, num_parents=3, num_states=4, window=window)
    for index, name in enumerate(net.variables):
        reach = min(index, window or index)
        distances = {index - net.variables.index(parent) for parent in net.parents(name)}
        assert len(distances) == min(3, reach)
        assert distances <= set(range(1, reach + 1))
        assert net.table(name).shape == (4,) * (len(distances) + 1)


@pytest.mark.parametrize(
    "generate",
    [
        lambda key: js.random_dag(key, 6),
        lambda key: js.random_dag(key, 1),
        lambda key: js.ising_grid(3, disorder=0.5, key=key),
    ],
)
def test_the_key_alone_decides_a_generated_model(generate):
    first, again, other = (joint_of(generate(jax.random.key(seed))).joint for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("periodic", [True, False])
def test_grids_have_the_stated_energy(periodic):
    def bonds(sites, interaction):
        axes = [(sites, np.roll(sites, 1, axis), axis) for axis in (0, 1)]
        first = 0 if periodic else 1
        return sum(interaction(a, b).swapaxes(0, n)[first:].sum((0, 1)) for a, b, n in axes)

    field = np.linspace(-1, 1, 12).reshape(3, 4)
    spins = 2 * np.indices([2] * 12).reshape(3, 4, -1) - 1
    colours = np.indices([3] * 9).reshape(3, 3, -1)
    ising = 0.4 * bonds(spins, np.multiply) + np.tensordot(field, spins, 2)
    potts = -0.7 * bonds(colours, np.equal) + 0.2 * (colours == 2).sum((0, 1))
    for net, logs in [
        (js.ising_grid((3, 4), 0.4, field, periodic=periodic), ising),
        (js.potts_grid(3, 3, -0.7, [0, 0, 0.2], periodic=periodic), potts),
    ]:
        found = joint_of(net)
        np.testing.assert_allclose(
            np.log(found.joint.ravel()) + found.log_evidence, logs, atol=1e-9
        )


@pytest.mark.parametrize(("shape", "edges"), [(1, 0), ((1, 2), 1), (2, 4), ((2, 3), 9)])
def test_a_narrow_torus_has_no_loops_or_double_edges(shape, edges):
    assert len(js.ising_grid(shape).factors) == edges


BAD_GENERATORS = {
    "num_variables": lambda key: js.random_dag(key, -1),
    "GiB": lambda key: js.random_dag(key, 10**6, num_parents=20, num_states=4),
    "A grid of 1,000,000 by": lambda _: js.ising_grid(10**6),
    "need a key": lambda _: js.ising_grid(3, disorder=0.1),
    "coupling must be a number": lambda _: js.ising_grid(3, coupling=np.nan),
    "field does not fit": lambda _: js.ising_grid(3, field=[1, 2]),
    "num_states": lambda _: js.potts_grid(3, 0),
}


@pytest.mark.parametrize("cause", BAD_GENERATORS)
def test_a_generator_refuses_with_the_cause(key, cause):
    with pytest.raises(js.JaxsampleError, match=cause):
        BAD_GENERATORS[cause](key)
