"""Hugin's NET language, as Hugin, GeNIe, SamIam, bnlearn and aGrUM write it."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from jaxsample.formats.limits import check_nesting
from jaxsample.formats.network_builder import Family, NetworkBuilder, unsupported
from jaxsample.formats.parsing import ParseError, warn
from jaxsample.formats.scanner import ESCAPED_STRING, Passage, Scanner, token
from jaxsample.formats.writing import ANY, IDENTIFIER, number_rows, writable_nodes
from jaxsample.models.bayes import BayesNet
from jaxsample.models.factors import sums_to_one, unrounded
from jaxsample.models.network import Network

_ESCAPE = re.compile(r'\\(["\\])')
_BRACKET, _DEPTH_STEPS = re.compile(rf"{ESCAPED_STRING}|[()]"), {"(": 1, ")": -1}
_ROW = re.compile(r"\(([^()]*+)\)")

_NET = token(r"net\b")
_CLASS = token(r"class\s++[^\s{]++\s*+\{")
_NODE = token(
    r"(?:discrete\s++)?(?:(continuous|temporal)\s++)?(node|decision|utility|function|instance)"
    r'\s++([^\s{}():;"]++)'
)
_POTENTIAL = token(r"potential\s*+\(([^(){}|]*+)(?:\|([^(){}|]*+))?\)")
_BLOCKS = "'net', 'node' or 'potential ( node | parents )'"
_EXPRESSION = re.compile(rf'(?:{ESCAPED_STRING}|[^{{}};"]++)*+')  # unlike a value, with "="
# aGrUM quotes no state, not even an interval such as [0;1.5[ with its brackets and semicolon.
_BOUND = r"-?(?:inf|\d[-+.\de]*+)"
_BARE_STATE = re.compile(rf'[(\[]{_BOUND}[;,] ?{_BOUND}[)\[\]]|[^\s{{}}(),;="\\]++')
_BARE_STATES = token(rf"\(((?:\s*+(?:{_BARE_STATE.pattern}))++)\s*+\)\s*+;")

_Attributes = dict[str, Passage]


def read(text: str) -> BayesNet:
    scanner = Scanner.without_comments(text, r"%[^\n]*+", ESCAPED_STRING)
    builder = NetworkBuilder()
    potentials, rescaled = _read_blocks(scanner, builder), []
    for family, attributes in potentials:
        table = _table(family, attributes)
        if not sums_to_one(table) and not sums_to_one(table := unrounded(table)):
            table = _rescaled(table)
            rescaled.append(family)
        family.define(table)
    net = builder.build()
    if rescaled:
        names = ", ".join(repr(family.child) for family in rescaled[:10])
        warn(rescaled[0].line, f"Rows that do not sum to 1 are rescaled, as in Hugin: {names}.")
    return net


@np.errstate(all="ignore")
def _rescaled(table: np.ndarray) -> np.ndarray:
    """Hugin takes each row as relative weights. Rows that it could not use are left to fail."""
    sums = table.sum(axis=-1, keepdims=True)
    usable = (table >= 0).all(axis=-1, keepdims=True) & (sums > 0) & (sums < np.inf)
    return np.where(usable, table / sums, table)


def _read_blocks(scanner: Scanner, builder: NetworkBuilder) -> list[tuple[Family, _Attributes]]:
    """Declare the nodes and collect the potentials. One `class` may wrap them all."""
    potentials, in_class = [], scanner.accept(_CLASS)
    while not scanner.accept_mark("}" if in_class else ""):
        if node := scanner.accept(_NODE):
            line, kind, name = scanner.line, node[1] or node[2], node[3]
            if kind != "node":
                raise unsupported(line, kind, name)
            builder.declare(line, name, _states(_read_attributes(scanner)))
        elif head := scanner.accept(_POTENTIAL):
            line, children, parents = scanner.line, head[1].split(), (head[2] or "").split()
            if len(children) != 1:
                raise ParseError(line, f"Expected one node before '|', but found {len(children)}.")
            family = Family(builder, line, children[0], parents)
            potentials.append((family, _read_attributes(scanner)))
        elif scanner.accept(_NET):
            _read_attributes(scanner)
        elif in_class:
            scanner.attribute(_BLOCKS)
            _read_value(scanner)
        else:
            raise scanner.unexpected(_BLOCKS)
    scanner.expect_mark("", "the end of the file after one class")
    return potentials


def _read_attributes(scanner: Scanner) -> _Attributes:
    attributes = {}
    scanner.expect_mark("{")
    while not scanner.accept_mark("}"):
        name = scanner.attribute()
        if name in attributes and name in ("states", "data"):
            raise ParseError(scanner.line, f"The attribute {name!r} is given twice.")
        if name == "states" and (bare := scanner.accept(_BARE_STATES)):
            attributes[name] = scanner.passage(_BARE_STATE.sub(r'"\g<0>"', bare[1]))
        else:
            attributes[name] = _read_value(scanner, _EXPRESSION if name == "model_data" else None)
    return attributes


def _read_value(scanner: Scanner, pattern: re.Pattern[str] | None = None) -> Passage:
    value = scanner.value(pattern)
    steps = map(_DEPTH_STEPS.get, _BRACKET.findall(value.text), itertools.repeat(0))
    depths = list(itertools.accumulate(steps, initial=0))
    check_nesting(max(depths), value.line)
    scanner.expect_mark(";")
    if depths[-1]:
        raise ParseError(value.line, "Expected a ')' for each '(' in this value.")
    return value


def _words(attributes: _Attributes, name: str) -> list[str]:
    return attributes.get(name, Passage()).words(_ESCAPE)


def _states(attributes: _Attributes) -> list[str]:
    """Numbered and interval nodes leave their labels empty, and are named by their values."""
    labels, values = _words(attributes, "states"), _words(attributes, "state_values")
    if any(labels) or (labels == [""] and not values):
        return labels
    if _words(attributes, "subtype") == ["interval"]:
        return [f"{low} - {high}" for low, high in itertools.pairwise(values)]
    return values or [str(code) for code in range(len(labels))]


def _table(family: Family, attributes: _Attributes) -> np.ndarray:
    line, child, shape = family.line, family.child, family.reserve()
    if _words(attributes, "model_data"):
        if "data" not in attributes:
            raise ParseError(line, f"{child!r} is given by expressions, which are not supported.")
        warn(line, f"The expressions of {child!r} are ignored in favour of the table beside them.")
    if "data" not in attributes:
        warn(line, f"The potential of {child!r} has no data, so it is uniform, as in Hugin.")
        return np.full(shape, 1 / shape[-1])
    data = attributes["data"]
    table = family.shaped(data.line, data.numbers("()"), shape)
    for row in _ROW.finditer(data.text):  # rescaling would hide a number that is in the wrong row
        if len(row[1].split()) % shape[-1]:
            wanted = f"rows of {shape[-1]} numbers for {child!r}"
            raise ParseError.expected(data.line_of(row), wanted, row[0])
    return table


def write(net: Network) -> Iterator[str]:
    nodes = writable_nodes(net, "Hugin NET", variables=IDENTIFIER, states=ANY)
    yield "net\n{\n}"
    for node in nodes:
        escaped = (re.sub(r'["\\]', r"\\\g<0>", str(state)) for state in node.states)
        states = " ".join(f'"{state}"' for state in escaped)
        yield f"node {node.name}\n{{\n  states = ( {states} );\n}}"
    for node in nodes:
        family = " ".join([node.name, *["|"] * bool(node.parents), *node.parents])
        groups = [f"({row})" for row in number_rows(node.table)]
        for size in reversed(node.table.shape[:-1]):
            starts = range(0, len(groups), size)
            groups = ["(" + "\n    ".join(groups[i : i + size]) + ")" for i in starts]
        yield f"potential ( {family} )\n{{\n  data = {groups[0]};\n}}"
