"""Hugin's NET language, as Hugin, GeNIe, SamIam, bnlearn and aGrUM write it."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxsample.formats.draft import Draft, shaped, unsupported
from jaxsample.formats.limits import check_nesting
from jaxsample.formats.parsing import (
    ParseError,
    Scanner,
    parse_numbers,
    token,
    warn,
    without_comments,
)
from jaxsample.formats.writing import ANY, IDENTIFIER, number_rows, writable_nodes
from jaxsample.models.bayes import BayesNet
from jaxsample.models.factors import sums_to_one, unrounded
from jaxsample.models.network import Network

_STRING = r'"(?:[^"\\]++|\\(?s:.))*+"?'  # an unclosed one runs to the end, and is scanned once
_WORD = re.compile(rf'{_STRING}|[^\s,()"]++')
_ESCAPED = re.compile(r'\\(["\\])')
_BRACKET, _DEPTH_STEPS = re.compile(rf"{_STRING}|[()]"), {"(": 1, ")": -1}
_ROW = re.compile(r"\(([^()]*+)\)")

_NET = token(r"net\b")
_CLASS = token(r"class\s++[^\s{]++\s*+\{")
_NODE = token(
    r"(?:discrete\s++)?(?:(continuous|temporal)\s++)?(node|decision|utility|function|instance)"
    r'\s++([^\s{}():;"]++)'
)
_POTENTIAL = token(r"potential\s*+\(([^(){}|]*+)(?:\|([^(){}|]*+))?\)")
_OPEN, _CLOSE, _SEMICOLON, _END = token(r"\{"), token(r"\}"), token(";"), token(r"\Z")
_ATTRIBUTE = token(r'([^\s{}();="]++)\s*+=')
# Only an expression may hold "=", so a lost ";" cannot swallow the next attribute.
_VALUE = re.compile(rf'(?:{_STRING}|[^{{}};="]++)*+')
_EXPRESSION = re.compile(rf'(?:{_STRING}|[^{{}};"]++)*+')


class _Value(NamedTuple):
    line: int
    text: str

    def words(self) -> list[str]:
        words = _WORD.findall(self.text)
        return [_ESCAPED.sub(r"\1", w[1:-1]) if w[0] == '"' else w for w in words]


class _Potential(NamedTuple):
    line: int
    child: str
    parents: list[str]
    attributes: dict[str, _Value]


def read(text: str) -> BayesNet:
    scanner, draft = Scanner(without_comments(text, r"%[^\n]*+", _STRING)), Draft()
    potentials, rescaled = _read_blocks(scanner, draft), []
    for potential in potentials:
        table = _table(draft, potential)
        if not sums_to_one(table) and not sums_to_one(table := unrounded(table)):
            table = _rescaled(table)
            rescaled.append(potential)
        draft.define(potential.line, potential.child, potential.parents, table)
    net = draft.build()
    if rescaled:
        names = ", ".join(repr(potential.child) for potential in rescaled[:10])
        warn(rescaled[0].line, f"Rows that do not sum to 1 are rescaled, as in Hugin: {names}.")
    return net


@np.errstate(all="ignore")
def _rescaled(table: np.ndarray) -> np.ndarray:
    """Hugin takes each row as relative weights. Rows that it could not use are left to fail."""
    sums = table.sum(axis=-1, keepdims=True)
    usable = (table >= 0).all(axis=-1, keepdims=True) & (sums > 0) & (sums < np.inf)
    return np.where(usable, table / sums, table)


def _read_blocks(scanner: Scanner, draft: Draft) -> list[_Potential]:
    """Declare the nodes and collect the potentials. One `class` may wrap them all."""
    potentials, in_class = [], scanner.accept(_CLASS)
    while not scanner.accept(_CLOSE if in_class else _END):
        if node := scanner.accept(_NODE):
            line, kind, name = scanner.line, node[1] or node[2], node[3]
            if kind != "node":
                raise unsupported(line, kind, name)
            draft.declare(line, name, _states(_read_attributes(scanner)))
        elif family := scanner.accept(_POTENTIAL):
            line, children, parents = scanner.line, family[1].split(), (family[2] or "").split()
            if len(children) != 1:
                raise ParseError(line, f"Expected one node before '|', but found {len(children)}.")
            potentials.append(_Potential(line, children[0], parents, _read_attributes(scanner)))
        elif scanner.accept(_NET):
            _read_attributes(scanner)
        elif in_class and scanner.accept(_ATTRIBUTE):
            _read_value(scanner, _VALUE)
        else:
            raise scanner.unexpected("'net', 'node' or 'potential ( node | parents )'")
    scanner.expect(_END, "the end of the file after one class")
    return potentials


def _read_attributes(scanner: Scanner) -> dict[str, _Value]:
    attributes = {}
    scanner.expect(_OPEN, "'{'")
    while not scanner.accept(_CLOSE):
        name = scanner.expect(_ATTRIBUTE, "'name = value;' or '}'")[1]
        if name in attributes and name in ("states", "data"):
            raise ParseError(scanner.line, f"The attribute {name!r} is given twice.")
        attributes[name] = _read_value(scanner, _EXPRESSION if name == "model_data" else _VALUE)
    return attributes


def _read_value(scanner: Scanner, pattern: re.Pattern[str]) -> _Value:
    value = _Value(scanner.line, scanner.expect(pattern, "a value")[0])
    steps = map(_DEPTH_STEPS.get, _BRACKET.findall(value.text), itertools.repeat(0))
    depths = list(itertools.accumulate(steps, initial=0))
    check_nesting(max(depths), value.line)
    scanner.expect(_SEMICOLON, "';'")
    if depths[-1]:
        raise ParseError(value.line, "Expected a ')' for each '(' in this value.")
    return value


def _states(attributes: dict[str, _Value]) -> list[str]:
    """Numbered and interval nodes leave their labels empty, and are named by their values."""
    labels, values = (attributes.get(k, _Value(0, "")).words() for k in ("states", "state_values"))
    if any(labels) or (labels == [""] and not values):
        return labels
    if "subtype" in attributes and attributes["subtype"].words() == ["interval"]:
        return [f"{low} - {high}" for low, high in itertools.pairwise(values)]
    return values or [str(code) for code in range(len(labels))]


def _table(draft: Draft, potential: _Potential) -> np.ndarray:
    line, child, parents, attributes = potential
    shape = draft.reserve(line, child, parents)
    if "model_data" in attributes and attributes["model_data"].words():
        if "data" not in attributes:
            raise ParseError(line, f"{child!r} is given by expressions, which are not supported.")
        warn(line, f"The expressions of {child!r} are ignored in favour of the table beside them.")
    if "data" not in attributes:
        warn(line, f"The potential of {child!r} has no data, so it is uniform, as in Hugin.")
        return np.full(shape, 1 / shape[-1])
    line, text = attributes["data"]
    table = shaped(line, child, parse_numbers(re.sub("[()]", " ", text), line), shape)
    for row in _ROW.finditer(text):  # rescaling would hide a number that is in the wrong row
        if len(row[1].split()) % shape[-1]:
            line += text.count("\n", 0, row.start())
            raise ParseError.expected(line, f"rows of {shape[-1]} numbers for {child!r}", row[0])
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
