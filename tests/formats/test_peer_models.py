"""Converters and saved files, against the real pgmpy, pyAgrum and toulbar2."""

import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest
from format_oracles import ABC, C0, assert_same_network, joint, networks, quick
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsample.core.errors import JaxsampleError
from jaxsample.formats import from_pgmpy, from_pyagrum, load, save, to_pgmpy, to_pyagrum
from jaxsample.models.bayes import BayesNet, Node

pytestmark = pytest.mark.filterwarnings("ignore::jaxsample.formats.FileWarning")

NAMES = st.sampled_from(["a", "b", "c", "d e", "é"])
STATES = st.sampled_from(["1", "0", "NA", "<5", "x y"])
CELLS = list(itertools.product(range(2), range(3)))


def peer(module):
    return pytest.importorskip(module, reason=f"needs {module}: install the `peers` extra")


@pytest.fixture(scope="module")
def gum():
    return peer("pyagrum")


@pytest.fixture(scope="module")
def pgmpy():
    for module in ("pgmpy.models", "pgmpy.readwrite", "pgmpy.factors.discrete"):
        peer(module)
    return peer("pgmpy")


def assignments(net):
    for codes, weight in np.ndenumerate(joint(net)):
        yield {v: net.states(v)[code] for v, code in zip(net.variables, codes, strict=True)}, weight


@pytest.mark.parametrize("markov", [False, True])
@quick
@given(data=st.data())
def test_pgmpy_gives_every_assignment_our_weight(pgmpy, markov, data):
    net = data.draw(networks(NAMES, STATES | st.sampled_from([1, 0, -1]), markov))
    model = to_pgmpy(net)
    assert model.check_model()
    factors = model.factors if markov else model.cpds
    for states, weight in assignments(net):
        cells = [f.values[tuple(f.name_to_no[v][states[v]] for v in f.variables)] for f in factors]
        assert np.prod(cells) == pytest.approx(weight, rel=1e-12, abs=0)
    assert_same_network(from_pgmpy(model), net)


@pytest.mark.parametrize("markov", [False, True])
@quick
@given(data=st.data())
def test_pyagrum_gives_every_assignment_our_weight(gum, markov, data):
    net = data.draw(networks(NAMES, STATES, markov))
    model = to_pyagrum(net)
    tensors = [*map(model.factor, model.factors())] if markov else [*map(model.cpt, net.variables)]
    for states, weight in assignments(net):
        cells = [tensor[{name: states[name] for name in tensor.names}] for tensor in tensors]
        assert np.prod(cells) == pytest.approx(weight, rel=1e-12, abs=0)
    assert_same_network(from_pyagrum(model), net)


def test_from_pgmpy_aligns_states_that_each_table_orders_differently(pgmpy):
    cpd = pgmpy.factors.discrete.TabularCPD
    model = pgmpy.models.DiscreteBayesianNetwork([(0, 1)])
    model.add_cpds(cpd(0, 2, [[0.3], [0.7]], state_names={0: ["x", "y"]}))
    with pytest.raises(JaxsampleError, match="1 has no CPD"):
        from_pgmpy(model)
    names = {1: ["u", "v"], 0: ["y", "x"]}
    model.add_cpds(cpd(1, 2, [[0.1, 0.2], [0.9, 0.8]], [0], [2], state_names=names))
    np.testing.assert_allclose(from_pgmpy(model).table("1"), [[0.2, 0.8], [0.1, 0.9]])
    model.add_cpds(cpd(1, 2, [[0.1, 0.2], [0.9, 0.8]], [0], [2]))
    with pytest.raises(JaxsampleError, match="in another"):
        from_pgmpy(model)
    model.add_cpds(cpd(1, 2, [[0.1], [0.9]]))
    with pytest.raises(JaxsampleError, match="different parents"):
        from_pgmpy(model)


def test_from_pyagrum_names_the_states_of_numeric_variables(gum):
    net = from_pyagrum(gum.fastBN("r[2,4]->d[0,0.5,1]"))
    assert (net.states("r"), net.states("d")) == (("2", "3", "4"), ("[0;0.5[", "[0.5;1]"))


def test_the_intervals_that_pyagrum_writes_to_hugin_are_read(gum, tmp_path):
    model = gum.fastBN("a[-1.5,0,0.25,10]->b{x|y}<-empirical+[0,1,2,3]")
    gum.saveBN(model, str(tmp_path / "intervals.net"))
    net, expected = load(tmp_path / "intervals.net"), from_pyagrum(model)
    assert net.domain.states == expected.domain.states
    np.testing.assert_allclose(joint(net), joint(expected))


def test_other_kinds_of_model_are_refused(gum, pgmpy):
    for convert, model in [
        (from_pyagrum, gum.fastID("*d->$u<-c")),
        (from_pgmpy, pgmpy.models.LinearGaussianBayesianNetwork()),
        (from_pgmpy, pgmpy.models.DynamicBayesianNetwork()),
        (to_pgmpy, "asia"),
    ]:
        with pytest.raises(JaxsampleError, match=f"not a .*{type(model).__name__}"):
            convert(model)


def test_an_absent_peer_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyagrum", None)
    with pytest.raises(JaxsampleError, match=r"`peers` extra.*pyagrum"):
        to_pyagrum(ABC)


@pytest.mark.parametrize("suffix", [".bif", ".net", ".bifxml"])
def test_pyagrum_reads_what_we_write(gum, tmp_path, suffix):
    rare = Node("rare", ["x", "y"], [1e-12, 1 - 1e-12])
    save(BayesNet([*ABC.nodes, rare]), tmp_path / f"abc{suffix}")
    model = gum.loadBN(str(tmp_path / f"abc{suffix}"))
    found = [model.cpt("c")[{"a": f"a{i}", "b": f"b{j}", "c": "c0"}] for i, j in CELLS]
    np.testing.assert_allclose(found, C0.ravel(), rtol=1e-6)
    assert model.cpt("rare")[0] == pytest.approx(1e-12, abs=0, rel=1e-6)


@pytest.mark.parametrize("name", ["BIF", "XMLBIF", "XDSL"])
def test_pgmpy_reads_what_we_write(pgmpy, tmp_path, name):
    save(ABC, tmp_path / f"abc.{name}")
    model = getattr(pgmpy.readwrite, f"{name}Reader")(str(tmp_path / f"abc.{name}")).get_model()
    found = [model.get_cpds("c").get_value(a=f"a{i}", b=f"b{j}", c="c0") for i, j in CELLS]
    np.testing.assert_allclose(found, C0.ravel())


def test_pgmpy_reads_our_uai(pgmpy, read, tmp_path):
    net = read(".uai", "MARKOV 3 2 3 2 2 2 1 0 2 1 2 6 1 2 3 4 5 6 6 .5 1 2 3 4 5")
    save(net, tmp_path / "saved.uai")
    found = from_pgmpy(pgmpy.readwrite.UAIReader(str(tmp_path / "saved.uai")).get_model())
    np.testing.assert_allclose(joint(found, ["var_0", "var_1", "var_2"]), joint(net))


@pytest.mark.parametrize("markov", [False, True])
@settings(quick, max_examples=8)
@given(data=st.data())
def test_toulbar2_reads_our_uai(tmp_path_factory, markov, data):
    """It lists each assignment with an integer cost: its log weight, scaled and shifted."""
    toulbar2 = peer("pytoulbar2")
    net = data.draw(st.just(ABC) | networks(NAMES, STATES, markov, least_states=2))
    path = tmp_path_factory.mktemp("toulbar2") / "saved.uai"
    save(net, path)
    problem = toulbar2.CFN()
    problem.Read(str(path))
    expected = joint(net)
    problem.Solve(allSolutions=expected.size)
    found = np.zeros_like(expected)
    for cost, codes in problem.GetSolutions():
        found[tuple(codes)] = np.exp(-cost / 1e7)
    np.testing.assert_allclose(found / found.sum(), expected / expected.sum(), atol=1e-6)


@pytest.mark.parametrize("suffix", [".bif", ".net", ".bifxml", ".xdsl", ".uai"])
def test_what_pyagrum_writes_is_read_rightly_or_refused_by_name(gum, tmp_path, suffix):
    path = tmp_path / f"abc{suffix}"
    gum.saveBN(to_pyagrum(ABC), str(path))
    newer = tuple(map(int, gum.__version__.split(".")[:3])) > (3, 3, 1)
    if suffix == ".uai" or (suffix == ".xdsl" and newer):
        with pytest.raises(JaxsampleError, match="pyAgrum"):
            load(path)
    else:
        assert_same_network(load(path), ABC, 1e-6)


@pytest.mark.parametrize("name", ["BIF", "XMLBIF", "XDSL", "NET"])
def test_we_read_what_pgmpy_writes(pgmpy, tmp_path, name):
    getattr(pgmpy.readwrite, f"{name}Writer")(to_pgmpy(ABC)).write(str(tmp_path / f"abc.{name}"))
    assert_same_network(load(tmp_path / f"abc.{name}"), ABC, 1e-6)


def test_uai_from_pgmpy_has_its_own_tables(pgmpy, tmp_path):
    pgmpy.readwrite.UAIWriter(to_pgmpy(ABC)).write(str(tmp_path / "abc.uai"))
    found = load(tmp_path / "abc.uai")  # pgmpy sorts the variables by size: a, c, b
    np.testing.assert_allclose(joint(found, ["0", "2", "1"]), joint(ABC))


@settings(quick, max_examples=15)
@given(net=networks(NAMES, STATES, markov=True, least_states=2))
def test_uai_markov_from_pyagrum_has_its_own_tables(gum, tmp_path_factory, net):
    gum.saveMRF(to_pyagrum(net), path := str(tmp_path_factory.getbasetemp() / "field.uai"))
    np.testing.assert_allclose(joint(load(path)), joint(net), rtol=1e-4)


@pytest.mark.parametrize("kind", ["NoisyOR", "NoisyORNet", "NoisyAND", "Logit", "OR", "MAX", "SUM"])
def test_pyagrum_nodes_that_store_no_table(gum, kind):
    model, is_weighted = gum.fastBN("a;b"), not kind.isupper()
    getattr(model, f"add{kind}")(gum.RangeVariable("c", "c", 0, 1), *[0.1] * is_weighted)
    for parent, weight in {"a": 0.8, "b": 0.3}.items():
        model.addWeightedArc(parent, "c", weight) if is_weighted else model.addArc(parent, "c")
    net, tensor = from_pyagrum(model), model.cpt("c")
    for cell in tensor.loopIn():
        codes = tuple(cell[name] for name in (*net.parents("c"), "c"))
        assert net.table("c")[codes] == pytest.approx(tensor.get(cell))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with bnlearn")
def test_bnlearn_reads_what_we_write_and_we_what_it_writes(tmp_path):
    names = {"a": ["no wind", "> 10 knots"], "b": ["0-5]", "x|y", "1. 2"], "c": ["p/q", "é"]}
    net = BayesNet(Node(n.name, names[n.name], n.table, n.parents) for n in ABC.nodes)
    save(net, tmp_path / "ours.bif")
    script = (
        "library(bnlearn); n = read.bif('ours.bif'); write.bif('a.bif', n); write.dsc('a.dsc', n)"
    )
    subprocess.run(["Rscript", "-e", script], cwd=tmp_path, check=True)
    for name in ("a.bif", "a.dsc"):
        assert_same_network(load(tmp_path / name), net, 1e-6)
