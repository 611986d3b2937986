"""Broken and hostile files get an error that names the file, the line and the cause."""

import gzip
import random
import re
import subprocess
import sys
import warnings

import pytest
from format_oracles import ABC
from format_samples import BIF, SAMPLES, XDSL_TEMPLATE, XMLBIF

from jaxsample.core.errors import FileError, JaxsampleError, TooLargeError
from jaxsample.formats import FileWarning, limits, save

EDITS = [
    (".bif", "0.55,", "0.5x,", r"line 9: Expected a number, but found '0\.5x'"),
    (".bif", "0.55, 0.45", "0,55, 0,45", "line 9: Expected 2 entries .* found 4"),
    (".bif", "0.45;", "0.45", "line 10: Expected ';'"),
    (".bif", "(a1, b1)", "(a1, B1)", "line 9: 'B1' is not a state of 'b'.*first: 'b1'"),
    (".bif", "(a1, b1)", "(a1)", "line 9: Expected a state for each"),
    (".bif", "(a1, b1)", "(a0, b0)", r"line 10: .*\(a0, b0\) twice"),
    (".bif", "(a1, b1) 0.55, 0.45;", "", r"line 8: Expected the row \(a1, b1\)"),
    (".bif", "0.55,", "0.45,", "'c' given a='a1', b='b1' sum to 0.9"),
    (".bif", "0.55,", "nan,", "NaN"),
    (".bif", "c | a, b", "c | a, d", "line 8: 'd' is not a declared variable"),
    (".bif", "[ 3 ]", "[ 4 ]", "line 4: Expected 4 states of 'b', but found 3"),
    (".bif", "b1, b2 }", "b1, b1 }", "line 4: 'b' has the state 'b1' twice"),
    (".bif", "variable b", "variable a", "line 4: .*'a' is declared twice"),
    (".bif", "( b )", "( a )", "line 7: 'a' has a second table"),
    (".bif", "discrete [ 3 ]", "continuous", "line 4: Expected 'type discrete.*found 'type'"),
    (".bif", "( a ) { table", "( a | c ) { default", "cycle"),
    (".net", "discrete node", "continuous node", "line 3: The continuous node 'b' is not supp"),
    (".net", "discrete node", "decision", "line 3: The decision node 'b'"),
    (".net", "discrete node b", "instance b : other ()", "line 3: The instance node 'b'"),
    (".net", "data = (0.25 0.75);", "model_data = (1);", "line 5: .*expressions"),
    (".net", "{ data = (0.25", '{ label = "" data = (0.25', "line 5: Expected ';'"),
    (".net", "(0.25 0.75)", "(0 0)", "'a' sum to 0"),
    (".net", "(0.25 0.75)", "(-1 -3)", "negative"),
    (".net", "(0.4 0.6) (0.55", "(0.4 0.6 0.55) (", "line 9: Expected rows of 2 numbers"),
    (".net", "0.35)))", "0.35))", r"line 8: Expected a '\)'"),
    (".net", "(c | a b)", "(c a | b)", "line 7: Expected one node"),
    (".net", "(0.1 0.9) (0.2 0.8)", "(1 9) (0 0)", "'c' given a='a0', b='b1' sum to 0,"),
    (".dsc", "(1, 1)", "(1, 3)", "line 9: Expected the number of a state"),
    (".dsc", "(1, 1)", "(1, 0)", r"line 9: .*\(a1, b0\) twice"),
    (".dsc", "default : 0.65, 0.35;", "", r"line 7: Expected the row \(a1, b2\)"),
    (".dsc", "default : 0.65, 0.35;", "function : max;", "line 9: The function max node 'c'"),
    (".dsc", "discrete [ 3 ]", "continuous", "line 3: The continuous node 'b'"),
    (".dne", "NATURE", "DECISION", "line 4: The decision node 'a' is not supported"),
    (".dne", "NATURE", "CONSTANT", "line 4: The constant node 'a'"),
    (".dne", "node a { kind = NATURE", "param a { kind = DISCONNECTED", "disconnected node 'a'"),
    (".dne", "TRUE", "FALSE", "line 5: The continuous node 'b'"),
    (".dne", "node b {", "node b (a) {", "line 5: The inheriting node 'b'"),
    (".dne", "inputs = (, second)", "delays = ((0), (1))", "line 7: The dynamic node 'c'"),
    (".dne", "probs = (0.25, 0.75)", 'equation = "p(a|) = 0.5"', "line 4: 'a' has an equation"),
    (".dne", "0.55, 0.45", "@imposs, @imposs", "line 11: .*undefined entry '@imposs'"),
    (".dne", "probs = (0.25, 0.75)", "functable = (a2)", "line 4: 'a2' is not a state of 'a'"),
    (".xmlbif", 'TYPE="nature"', 'TYPE="utility"', "line 4: The utility node 'a'"),
    (".xmlbif", 'VERSION="0.3"', 'VERSION="0.2"', "line 3: Expected XMLBIF version 0.3"),
    (".xmlbif", "<GIVEN>b</GIVEN>", "<PARENT>b</PARENT>", "line 9: <parent> is not supported"),
    (".xmlbif", "<GIVEN>b</GIVEN>", "", "line 9: Expected 2 x 2 entries"),
    (".xmlbif", "<FOR>b</FOR>", "", "line 8: Expected one <for>"),
    (".xmlbif", "<FOR>b</FOR>", "<FOR>b</FOX>", "line 8: .*mismatched tag"),
    (".xdsl", "ISO-8859-1", "klingon", "line 1: .*encoding"),
    (".xdsl", "smile", "html", "line 2: Expected the element <smile>"),
    (".xdsl", "</nodes>", '<noisyadder id="d"/></nodes>', "line 8: The noisyadder node 'd'"),
    (".xdsl", 'id="b"', 'id="b" dynamic="plate"', "line 4: The dynamic node 'b'"),
    (".xdsl", '<state id="a0"/>', "<state/>", "line 3: Expected the attribute 'id'"),
    (".uai", "BAYES", "ID", "line 1: Expected BAYES or MARKOV, but found 'ID'"),
    (".uai", "2 3 2", "2 0 2", "line 3: Expected a variable's number of states"),
    (".uai", "3 0 1 2", "3 0 1 3", "line 5: Expected a variable from 0 to 2, but found '3'"),
    (".uai", "3 0 1 2", "3 0 1 1.5", "line 5: Expected a variable"),
    (".uai", "3 0 1 2", "3 2 1 0", "0 ends 2"),
    (".uai", "12 0.1", "11 0.1", "line 9: Expected 12, the size of table 0"),
    (".uai", "0.3 0.5", "0.3 0.5 1", "line 11: Expected the end of the file"),
]


@pytest.mark.parametrize(("suffix", "old", "new", "message"), EDITS)
def test_a_fault_is_named(read, suffix, old, new, message):
    assert old in SAMPLES[suffix]
    with pytest.raises(JaxsampleError, match=rf"file\{suffix}.*{message}"):
        read(suffix, SAMPLES[suffix].replace(old, new))


@pytest.mark.parametrize(
    ("strengths", "rows", "message"),
    [("0 0 0 1 2", "1 0 0 1", "rank each state of 'a'"), ("0 1 0 1 2", "0 1 1 0", "no effect")],
)
def test_a_malformed_noisy_max_is_refused(read, strengths, rows, message):
    body = f"<strengths>{strengths}</strengths><parameters>{rows} {'0 1 ' * 4}</parameters>"
    with pytest.raises(FileError, match=message):
        read(".xdsl", XDSL_TEMPLATE.format("noisymax", body))


@pytest.mark.parametrize("suffix", SAMPLES)
def test_a_file_cut_anywhere_is_refused(read, suffix):
    for length in range(len(SAMPLES[suffix])):
        with pytest.raises(JaxsampleError):
            read(suffix, SAMPLES[suffix][:length])


@pytest.mark.parametrize("suffix", SAMPLES)
def test_random_damage_never_escapes_as_another_exception(read, suffix):
    pieces, dice, refused = re.findall(r"[\w.]+|\W", SAMPLES[suffix]), random.Random(0), 0
    spares = [*pieces, "", "-1", "1e999", "nan", "9" * 30, "\\", "%", "/*", "#", "é"]
    for _ in range(300):
        damaged = list(pieces)
        for _ in range(dice.randint(1, 2)):
            damaged[dice.randrange(len(damaged))] = dice.choice(spares)
        with warnings.catch_warnings(action="ignore", category=FileWarning):
            try:
                read(suffix, "".join(damaged))
            except JaxsampleError:
                refused += 1
    assert refused > 150


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".bif.gz", gzip.compress(BIF.encode())[:-20], "Cannot read"),
        (".xml.gz", XMLBIF, "Cannot read"),
        (".bif", BIF.encode("utf-16"), "UTF-8"),
        (".bif", BIF.encode("utf-16-le"), "UTF-8"),
    ],
    ids=["cut gzip", "not gzip", "utf-16", "utf-16 without a mark"],
)
def test_unreadable_bytes_are_named(read, suffix, content, message):
    with pytest.raises(FileError, match=message):
        read(suffix, content)


def test_the_limit_on_entries_counts_all_tables_together(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENTRIES", 2 + 3 + 12 - 1)
    for suffix, text in SAMPLES.items():
        with pytest.raises(TooLargeError, match="all tables together is 16"):
            read(suffix, text)


def test_the_number_of_xml_elements_is_limited(read, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MAX_XML_ELEMENTS", 10)
    with pytest.raises(TooLargeError, match="limit of 10"):
        read(".xml", XMLBIF)
    for name in ("saved.xml", "saved.xdsl"):
        with pytest.raises(TooLargeError, match="limit of 10"):
            save(ABC, tmp_path / name)


LOAD_UNDER_CAPS = """
import resource, sys, psutil
from jaxsample.formats import load
from jaxsample.core.errors import JaxsampleError
memory = psutil.Process().memory_info().vms + 2**29
resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        print(load(path))
    except JaxsampleError as error:
        print(str(error)[:500])
"""


def hostile_files():
    """Each file's name, its content, and what the refusal must say."""
    names, states = [f"v{i}" for i in range(12)], " ".join(f"s{i}" for i in range(10))
    bif = "".join(f"variable {v} {{ type discrete [ 10 ] {{ {states} }}; }}\n" for v in names)
    net = "".join(f"node {v} {{ states = ({states}); }}\n" for v in names)
    laughs = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
    bomb = gzip.compress(b" " * 2**24) * 256
    trillion, many = "1,000,000,000,000", 200_000
    yield "table.bif", f"{bif} probability ( {' '.join(names)} ) {{ default 1; }}", trillion
    yield "table.net", f"{net} potential ( v0 | {' '.join(names[1:])} ) {{ }}", trillion
    yield "table.uai", f"MARKOV 3 10000 10000 10000 1 3 0 1 2 {10**12} 1", trillion
    yield "states.uai", f"MARKOV 1 {10**12} 0", trillion
    yield "variables.uai", f"MARKOV {10**12} 2 2", "the end of the file"
    yield (
        "axes.uai",
        f"MARKOV 99 {'1 ' * 99} 1 99 {' '.join(map(str, range(99)))} 1 1",
        "limit is 32",
    )
    yield "bomb.bif.gz", bomb, "limit of 134,217,728 bytes"
    yield "bomb.xdsl.gz", bomb, "limit of 134,217,728 bytes"
    yield "deep.net", f"node a {{ states = {'(' * many}{')' * many}; }}", "limit of 64"
    yield "deep.xml", "<BIF>" * many + "</BIF>" * many, "limit of 64"
    yield "deep.bif", "network a " + "{" * many, "Expected"
    yield "comments.bif", "/* " * many, "Expected"
    yield "labels.bif", "probability (a) { " + "(a) " * many, "Expected"
    yield "quotes.net", 'net { a = "' + '\\"' * many, "Expected"
    yield "laughs.xml", f'<!DOCTYPE BIF [<!ENTITY e0 "ha">{laughs}]><BIF>&e12;</BIF>', "entity"
    yield "outside.xml", '<!DOCTYPE BIF [<!ENTITY e SYSTEM "table.bif">]><BIF>&e;</BIF>', "entity"
    doctype = f'<!DOCTYPE BIF [<!ATTLIST a b CDATA "{"x" * many}">]>'
    yield "defaults.xml", f"{doctype}<BIF>{'<a/>' * 20_000}</BIF>", "Expected one <network>"


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory in a way that only Linux honours")
def test_hostile_files_are_refused_under_caps_on_memory_and_time(tmp_path):
    files = list(hostile_files())
    for name, content, _ in files:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    command = [sys.executable, "-c", LOAD_UNDER_CAPS, *(tmp_path / name for name, *_ in files)]
    answers = subprocess.check_output(command, text=True).splitlines()
    for (name, _, refusal), answer in zip(files, answers, strict=True):
        assert name in answer
        assert refusal in answer
