"""Each reader against texts written by hand from the format's definition."""

import gzip
import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
from format_oracles import ABC, assert_same_network, joint, quick
from format_samples import (
    BIF,
    BIF_HEAD,
    CHILD_FASTEST,
    DNE,
    FIRST_PARENT_FASTEST,
    NET,
    SAMPLES,
    UAI,
    XDSL,
    XDSL_TEMPLATE,
    XMLBIF,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsample.core.errors import FileError, JaxsampleError
from jaxsample.formats import FileWarning, bif, load
from jaxsample.models.markov import MarkovNet

pytestmark = pytest.mark.filterwarnings("error::jaxsample.formats.FileWarning")

ROW_DAMAGE = ["", "\n", ",", ";", ")", "a0", "b2", "0.1", "0.5 0.5", "nan", "(a0 b0) .1 .9;"]
SAVED_AS = {
    "plain": lambda suffix, text: (suffix, text),
    "gzipped": lambda suffix, text: (suffix.upper() + ".gz", gzip.compress(text.encode())),
    "windows": lambda suffix, text: (suffix, text.replace("\n", "\r\n")),
    "old mac": lambda suffix, text: (suffix, text.replace("\n", "\r")),
    "byte-order mark": lambda suffix, text: (
        suffix,
        "\ufeff" + text.replace("ISO-8859-1", "UTF-8"),
    ),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("suffix", SAMPLES)
def test_every_format_orders_its_tables_as_defined(read, suffix, saved_as):
    net = read(*SAVED_AS[saved_as](suffix, SAMPLES[suffix]))
    np.testing.assert_allclose(joint(net), joint(ABC))
    assert net.states(net.variables[1]) == (
        ("0", "1", "2") if suffix == ".uai" else ABC.states("b")
    )


def test_an_example_loads_by_name_and_a_bad_source_lists_them(file_of, tmp_path):
    assert load("asia").states("xray") == ("yes", "no")
    with pytest.raises(FileError, match=r"no file .*asya.*asia, burglary"):
        load(tmp_path / "asya")
    with pytest.raises(FileError, match=r"suffix.*\.bif.*\.xdsl.*asia"):
        load(file_of(".txt", BIF))
    with pytest.raises(JaxsampleError, match="path or an example"):
        load(7)


def test_loading_bif_imports_no_heavy_library(file_of):
    code = (
        "import sys, jaxsample.formats as f; f.load(sys.argv[1]);"
        "heavy = 'pandas', 'scipy.sparse', 'scipy.special', 'defusedxml';"
        "print([name for name in heavy if name in sys.modules])"
    )
    command = [sys.executable, "-c", code, file_of(".bif", BIF)]
    assert subprocess.check_output(command, text=True).strip() == "[]"


@pytest.mark.parametrize(
    "block",
    [
        'probability ( "c" "a" "b" ) { table .1 .2 .3 .4 .55 .65 .9 .8 .7 .6 .45 .35 ; }',
        "probability(c|a,b){default 1e-1 9E-1;(a0,b1).2 .8;(a0,b2).3 .7;(a1,b0).4 .6;"
        "(a1,b1).55 .45;(a1,b2).65 .35;}",
        "probability ( c | a, b ) { // the child varies slowest }\n"
        '  property note = "a ; and a }"; property url http://example.org/x;\n'
        "  table .1 .2 .3 /* a1: \n */ .4 .55 .5 .9 .8 .7 .6 .45 .5; (a1, b2) .65 .35; }",
    ],
)
def test_bif_dialects(read, block):
    assert_same_network(read(".bif", BIF_HEAD + block), ABC)
    assert_same_network(read(".bif", block + "\n" + BIF_HEAD), ABC)


@settings(quick, max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 200), st.sampled_from(ROW_DAMAGE)), max_size=2))
def test_bif_rows_read_in_one_go_are_read_as_they_are_one_by_one(edits):
    """A property on the block's first line makes the reader take its rows one at a time."""
    words = re.findall(r"[\w.]+|\s+|.", BIF[BIF.rindex("{") + 1 : -1])
    for place, word in edits:
        words[place % len(words)] = word

    def outcome(first):
        try:
            text = f"{BIF_HEAD}probability ( c | a, b ) {{{first}{''.join(words)}}}"
            return bif.read(text).table("c").tolist()
        except JaxsampleError as error:
            return str(error)

    assert outcome("") == outcome("property note;")


def test_bif_names_may_hold_punctuation(read):
    names = {"a0": "Asy/Patch", "a1": "<5", "b0": "12+", "b1": "(0_5]", "b2": "[5_9)"}
    text = BIF
    for plain, odd in names.items():
        text = text.replace(plain, odd)
    net = read(".bif", text)
    assert net.states("a") + net.states("b") == tuple(names.values())
    np.testing.assert_allclose(net.table("c"), ABC.table("c"))


def test_a_bif_state_may_hold_brackets_anywhere(read):
    text = """variable a { type discrete [ 3 ] { low (<5) risk, high (>5), 2) other }; }
    variable b { type discrete [ 2 ] { y, n }; }
    probability ( a ) { table 0.2, 0.3, 0.5; }
    probability ( b | a ) { (2) other) 0, 1; (low (<5) risk) 1, 0; (high (>5)) .6, .4; }"""
    assert read(".bif", text).table("b").tolist() == [[1, 0], [0.6, 0.4], [0, 1]]


def test_bif_commas_separate_names_that_hold_spaces(read):
    text = """variable wind speed { type discrete [ 3 ] { calm, light breeze, > 10 knots }; }
    variable sea { type discrete [ 2 ] { no  foam , a|b }; }
    variable only { type discrete [ 1 ] { just one }; }
    probability ( wind speed ) { table 0.2, 0.3, 0.5; }
    probability ( sea | wind speed ) { (> 10 knots) 0, 1; (calm) 1, 0; (light breeze) .6, .4; }
    probability ( only | sea ) { (no  foam) 1; (a|b) 1; }"""
    net = read(".bif", text)
    assert net.states("wind speed") == ("calm", "light breeze", "> 10 knots")
    assert (net.states("sea"), net.states("only")) == (("no  foam", "a|b"), ("just one",))
    assert net.table("sea").tolist() == [[1, 0], [0.6, 0.4], [0, 1]]


@pytest.mark.parametrize("suffix", SAMPLES)
def test_a_byte_that_is_not_utf8_matters_only_in_a_name(read, suffix):
    comments = {".net": "% é", ".uai": "c é", ".xmlbif": "<!-- é -->", ".xdsl": "<!-- é -->"}
    text = f"{SAMPLES[suffix]}\n{comments.get(suffix, '// é')}".replace("ISO-8859-1", "UTF-8")
    np.testing.assert_allclose(joint(read(suffix, text.encode("cp1252"))), joint(ABC))
    if suffix != ".uai":
        with pytest.raises(FileError, match=r"line \d: .*(UTF-8|well-formed)"):
            read(suffix, text.replace("c0", "é").encode("cp1252"))


@pytest.mark.parametrize(
    ("fields", "states"),
    [
        ("states = (x, y); functable = (x, y, #1);", ("x", "y")),
        ('statetitles = ("a, \\\n\tb", "c"); functable = (#0, #1, #1);', ("a, b", "c")),
        ("levels = (5, -1); functable = (5.0, -1, -1);", ("5", "-1")),
        ("numstates = 2; functable = (#0, #1, #1);", ("0", "1")),
        ("discrete = FALSE; levels = (0, 2, 9); functable = (0.5, 2, 9);", ("0 to 2", "2 to 9")),
    ],
)
def test_netica_deterministic_nodes(read, fields, states):
    net = read(".dne", f"{DNE[:-1]} node d {{ chance = DETERMIN; parents = (b); {fields} }}; }};")
    assert (net.states("d"), net.table("d").tolist()) == (states, [[1, 0], [0, 1], [0, 1]])


@pytest.mark.parametrize(
    ("fields", "doubt"), [("", "uniform"), ("probs = (.5, .5); evidence = a1;", "finding")]
)
def test_netica_conventions_come_with_a_warning(read, fields, doubt):
    with pytest.warns(FileWarning, match=f"line 4: .*{doubt}"):
        net = read(".dne", DNE.replace("probs = (0.25, 0.75);", fields))
    assert net.table("a").tolist() == [0.5, 0.5]


def test_bif_function_max_combines_each_parents_own_effect_with_the_leak(read):
    text = BIF_HEAD + (
        "probability ( c | a, b ) { property function max;"
        "(a0, b0) .9 .1; (a1, b0) .5 .5; (a0, b1) .8 .2; (a0, b2) .3 .7; }"
    )
    stays_off = 0.9 * np.outer([1, 0.5], [1, 0.8, 0.3])
    np.testing.assert_allclose(read(".bif", text).table("c")[..., 0], stays_off)
    lone = "variable d { type discrete [ 2 ] { x, y }; }"
    with pytest.warns(FileWarning, match="'d' has no table"):
        assert read(".bif", text + lone).table("d").tolist() == [0.5, 0.5]
    with pytest.raises(FileError, match="Expected a table for 'd'"):
        read(".bif", BIF + lone)


def test_bif_mends_one_slip_in_a_long_ordered_table_and_says_so(read):
    def text(labels):
        states = ", ".join(map(str, range(20)))
        rows = "".join(f"({label}) {i / 20}, {1 - i / 20};\n" for i, label in enumerate(labels))
        return (
            f"variable p {{ type discrete [ 20 ] {{ {states} }}; }}"
            f"probability ( p ) {{ table {'0.05 ' * 20}; }}"
            f"variable c {{ type discrete [ 2 ] {{ x, y }}; }} probability ( c | p ) {{\n{rows} }}"
        )

    with pytest.warns(FileWarning, match=r"file\.bif, line 5: 'c' has the row \(9\) twice"):
        net = read(".bif", text([0, 1, 2, 9, *range(4, 20)]))
    np.testing.assert_allclose(net.table("c")[:, 0], np.arange(20) / 20)
    with pytest.raises(FileError, match="twice"):
        read(".bif", text([1, 0, 2, 9, *range(4, 20)]))


def test_bif_lets_a_table_replace_a_placeholder(read):
    with pytest.warns(FileWarning, match="replaces the one at line 1"):
        assert_same_network(read(".bif", "probability (c) { default .5 .5; }\n" + BIF), ABC)


def test_hugin_reads_a_class_and_names_numeric_states(read):
    net = read(
        ".net",
        """class plain { inputs = (); HR_Desc = "x";
        node n { states = ("" ""); subtype = number; state_values = (1 2.5); }
        node i { states = ("" ""); subtype = interval; state_values = (0 10 infinity); }
        potential (n) { data = (0.5 0.5); }
        potential (i | n) { model_nodes = (); model_data = (); data = (0.1 0.9 0.2 0.8); }
        } % class plain""",
    )
    assert (net.states("n"), net.states("i")) == (("1", "2.5"), ("0 - 10", "10 - infinity"))
    np.testing.assert_allclose(net.table("i"), [[0.1, 0.9], [0.2, 0.8]])


@pytest.mark.parametrize(
    "states",
    [
        ("[-1.5;0[", "[0;1e-07[", "[1e-07;3e+12]"),
        ("(0;1[", "[1;2[", "[2;3)"),
        ("(-inf, 18.0]", "(18,99]", "unknown"),
    ],
)
def test_hugin_reads_intervals_without_quotes(read, states):
    net = read(".net", NET.replace("b0 b1 b2", " ".join(states) + " "))
    assert net.states("b") == states
    np.testing.assert_allclose(joint(net), joint(ABC))


@pytest.mark.parametrize(
    ("attributes", "doubt", "table"),
    [
        ("data = (2 6);", "rescaled", [0.25, 0.75]),
        ("", "uniform", [0.5, 0.5]),
        ("model_data = (if (1 == 1, 0, 1)); data = (1 0);", "expressions", [1, 0]),
    ],
)
def test_hugin_conventions_come_with_a_warning(read, attributes, doubt, table):
    with pytest.warns(FileWarning, match=f"line 5: .*{doubt}"):
        net = read(".net", NET.replace("data = (0.25 0.75);", attributes))
    assert net.table("a").tolist() == table


def test_xml_is_read_in_the_encoding_that_it_declares(read):
    latin = XDSL.replace("a0", "été").encode("latin-1")
    assert read(".xdsl", latin).states("a") == ("été", "a1")
    assert_same_network(read(".xml", XMLBIF.encode("utf-16")), ABC)


def test_xmlbif_may_have_a_namespace_or_an_external_doctype(read):
    assert_same_network(read(".xml", XMLBIF.replace("<BIF ", '<BIF xmlns="urn:bif" ')), ABC)
    assert_same_network(read(".xml", XMLBIF.replace("BIF [", 'BIF SYSTEM "absent.dtd" [')), ABC)


def test_xdsl_deterministic_nodes_are_kept(read):
    text = XDSL_TEMPLATE.format(
        "deterministic", "<resultingstates>c0 c1 c1 c0 c0 c1</resultingstates>"
    )
    assert read(".xdsl", text).table("c")[..., 1].tolist() == [[0, 1, 1], [0, 0, 1]]


def test_xdsl_noisy_max_matches_the_enumeration_of_its_causes(read):
    # By strength, a's states are 1, 0 and b's are 1, 2, 0. The child's strongest state is first.
    off, leak = [0, 0, 1], [0.05, 0.1, 0.85]
    a, b = {1: [0.5, 0.3, 0.2], 0: off}, {1: [0.7, 0.2, 0.1], 2: [0.1, 0.3, 0.6], 0: off}
    numbers = " ".join(map(str, itertools.chain(*a.values(), *b.values(), leak)))
    body = f'<state id="c2"/><strengths>1 0 1 2 0</strengths><parameters>{numbers}</parameters>'
    expected = np.zeros((2, 3, 3))
    for i, j, (x, y, z) in itertools.product(a, b, itertools.product(range(3), repeat=3)):
        expected[i, j, min(x, y, z)] += a[i][x] * b[j][y] * leak[z]
    net = read(".xdsl", XDSL_TEMPLATE.format("noisymax", body))
    np.testing.assert_allclose(net.table("c"), expected)


def test_xdsl_from_pyagrum_is_read_in_its_reversed_order_or_refused(read):
    def signed(version):
        comment = f"<!-- This network was created by pyAgrum {version} for any purpose you want -->"
        return XDSL.replace(CHILD_FASTEST, FIRST_PARENT_FASTEST).replace(
            "<smile", comment + "<smile"
        )

    assert_same_network(read(".xdsl", signed("3.3.1")), ABC)
    with pytest.raises(FileError, match=r"pyAgrum 3\.10\.0"):
        read(".xdsl", signed("3.10.0"))


def test_uai_from_pyagrum_is_refused_by_name_but_other_comments_are_not(read):
    with pytest.raises(FileError, match=r"line 5: .*pyAgrum"):
        read(".uai", UAI.replace("2\n1 0\n1 1\n", "2   # c\n1 0   # a\n1 1   # b\n"))
    annotated = "# abc\n" + UAI.replace("2 3 2\n3\n", "2 3 2 # sizes\n3 # tables\n")
    np.testing.assert_allclose(joint(read(".uai", annotated)), joint(ABC))


def test_uai_bayes_with_evidence_absorbed_is_the_joint_with_that_evidence(read):
    with pytest.warns(FileWarning, match="absorbed"):
        net = read(".uai", "c seen\nBAYES 2  2 1  2  1 0  2 0 1\nc\n2 .25 .75  2 .5 .125")
    assert joint(net).tolist() == [[0.125], [0.09375]]


def test_uai_in_another_order_is_never_read_quietly(read):
    def text(table):
        return f"BAYES\n2\n3 3\n2\n1 0\n2 0 1\n\n3\n0.5 0.3 0.2\n9\n{table}"

    child_slowest, either = "1 .5 0 0 .5 .25 0 0 .75", ".5 .5 0 0 .5 .5 .5 0 .5"
    assert read(".uai", text(child_slowest)).table("1")[2].tolist() == [0, 0.25, 0.75]
    with pytest.warns(FileWarning, match="child slowest"):
        read(".uai", text(child_slowest).replace("\n", " "))
    with pytest.raises(FileError, match="pgmpy, which varies the child slowest"):
        read(".uai", text(either))
    assert read(".uai", text(either).replace("\n9", "\n\n9")).table("1")[0, 1] == 0.5
    with pytest.raises(FileError, match="pyAgrum"):
        read(".uai", "MARKOV 2 2 2 1 2 0 1\n4 # {0, 1}\n1 2 3 4")


def test_uai_markov_keeps_one_state_variables_constants_and_the_order_of_scopes(read):
    net = read(".uai", "MARKOV 3  2 1 3  3  2 2 0  1 1  0   6 1 2 3 4 5 6  1 2  1 10")
    assert isinstance(net, MarkovNet)
    assert joint(net)[:, 0, :].tolist() == [[20, 60, 100], [40, 80, 120]]


def test_long_tables_are_read_whole(read):
    values = np.random.default_rng(0).random(20_000)
    text = "MARKOV 2 100 200 1 2 0 1 20000\n" + "\n".join(map(repr, values.tolist()))
    assert read(".uai", text).factors[0].table.ravel().tolist() == values.tolist()
