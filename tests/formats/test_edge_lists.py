"""Max-cut graphs and QUBOs, against their objectives."""

import pytest
from energy_oracles import every_state

import jaxsample as js
from jaxsample.formats.edge_lists import load_edge_list

X = every_state([2] * 4).T


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "problem.txt").write_text(text, "utf-8")
        return tmp_path / "problem.txt"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "4 2\n1 2 3\n3 2 -1.5\n",
        "\ufeff# a graph\r\n\r\n4 2 \r\n 1\t2\t3 % heavy\r\n\r\n3  2  -15e-1",
        '4,2,\n"1","2","3"\n3,2,-1.5\n,,\n',
    ],
)
def test_a_gset_file_weighs_cuts(saved, text):
    model = js.load_gset(saved(text))
    cuts = (model.log_weight(X.T) - model.couplings.sum()) / 2
    assert cuts == pytest.approx(3 * (X[0] != X[1]) - 1.5 * (X[1] != X[2]))
    assert model.variables == ("1", "2", "3", "4")


@pytest.mark.parametrize(
    ("text", "last", "weight"),
    [
        ("a b 2\nc  b 1\nc d 1", "d", 2),
        ("a b {'weight': 2.0}\nc b {}\nc d {}\n", "d", 2),
        ('# roads\nstart;end;km\na; b; 2\n\nc;b;1\nc;"New; York";1\n;;\n', "New; York", 2),
        ("Source,Target\na,b\nc,b\nc,New York", "New York", 1),
        ("Roads;;\n\nWeight;Id;Target;Source\n2,5;0;b;a\n1;1;b;c\n1;2;d;c", "d", 2.5),
        ("a\tb\nc\tb\nc\t7", "7", 1),
        ("from,to,km\na,b,2\nc,b,1\nc,d,1", "d", 2),
    ],
)
def test_nodes_may_have_names(saved, text, last, weight):
    edges = load_edge_list(saved(text))
    assert edges.model.variables == ("a", "b", "c", last)
    cuts = edges.objective(edges.model.log_weight(X.T))
    assert cuts == pytest.approx(weight * (X[0] != X[1]) + (X[1] != X[2]) + (X[2] != X[3]))


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n3 2\n",
        "i j\n1 2\n3 2",
        "# a path\nsource,target\n1,2\n\n3,2",
        "u\tv\tw\n1\t2\t1\n3\t2\t1.0\n",
    ],
)
def test_a_plain_edge_list_keeps_its_numbers(saved, text):
    model = js.load_gset(saved(text))
    cuts = (model.log_weight(X.T) - model.couplings.sum()) / 2
    assert cuts == pytest.approx(1 * (X[1] != X[2]) + (X[2] != X[3]))


@pytest.mark.parametrize(
    ("text", "symmetric"),
    [
        ("c qbsolv\np qubo 0 4 2 2\n0 0 -2\n3 3 1\nc couplers\n0 1 6\n1 2 -4\n", None),
        ("# vartype=BINARY\n0 0 -2\n0 1 4\n1 0 2\n1 2 -4\n3 3 1\n", None),
        ("4 4\n1 1 -2\n1 2 6\n2 3 -4\n4 4 1\n", False),
        ("4 4\n1 1 -2\n1 2 3\n2 3 -2\n4 4 1\n", True),
    ],
)
def test_a_qubo_file_gives_its_objective(saved, text, symmetric):
    logs = js.load_qubo(saved(text), symmetric=symmetric).log_weight(X.T)
    assert logs[0] - logs == pytest.approx(-2 * X[0] + X[3] + 6 * X[0] * X[1] - 4 * X[1] * X[2])


def test_numbers_that_may_not_be_weights_are_left_with_a_warning(saved):
    with pytest.warns(js.FileWarning, match="Left unread: 'km', 'year'"):
        model = js.load_gset(saved("from,to,km,year\na,b,2,1990\nc,b,5,2001"))
    assert model.couplings.tolist() == [-1, -1]


def test_a_qubo_that_may_be_symmetric_is_read_with_a_warning(saved):
    with pytest.warns(js.FileWarning, match="count once"):
        js.load_qubo(saved("2 1\n1 2 3\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 2\n1 2 1\n", "2 entries are declared, but 1 follow"),
        ("3 1\n\n0 2 1\n", "line 3: Expected indices from 1 to 3"),
        ("3 1\n1 2 0,5\n", "line 2: Expected two indices and a weight"),
        ("3 1\n1 2 nan\n", "finite weight"),
        ("3 1\n2 2 1\n", "line 2: A node is joined to itself"),
        ("3 2\n1 2\n2 3\n", "may be an edge, or the numbers"),
        ("3 3\n0 1\n1 2\n", "may be an edge, or the numbers"),
        ("0 1 1\n1 x 1\n", "line 2: Expected a number"),
        ("source,target\nn/a,1\n1,2\n2,3\n", "line 2: Expected a number"),
        ("#REF!,1,1\n1,2,1\n2,3,1\n", "line 1: Expected a number"),
        ("0 1 1.500\n1 2 3\n", "may be 1.5 or 1500"),
        ("person,friend\nann,bob\n", "may be an edge, or titles"),
        ("a b 1\nb c\nc d 1\nd e 1", "line 2: Expected two nodes and a weight"),
        ("p edge 3 2\ne 1 2\ne 2 3\n", "line 1: Expected two nodes"),
        ("source,target\n", "no edges"),
        ("9999999999 0\n", "the limit is"),
    ],
)
def test_a_faulty_graph_is_refused_by_line(saved, text, message):
    with pytest.raises(js.FileError, match=message):
        js.load_gset(saved(text))
