"""Netica's DNET text format (`.dne`), with table and deterministic nodes."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from jaxsample.formats.limits import MAX_STATES, check_nesting
from jaxsample.formats.network_builder import Family, NetworkBuilder, unsupported
from jaxsample.formats.parsing import ParseError, is_number, warn
from jaxsample.formats.scanner import C_COMMENT, ESCAPED_STRING, Passage, Scanner, token
from jaxsample.models.bayes import BayesNet

_ESCAPE = re.compile(r"\\(?:\n[ \t]*+|(.))")
_UNDEFINED = re.compile(r"@\w+|\*")

_OBJECT = token(r"(define\s++)?(\w++)\s*+([^\s{}();=\"]*+)\s*+(\([^(){};]*+\))?\s*+\{")
_CLOSE = token(r"\}(?:\s*+;)?")


class _Object(NamedTuple):
    """`kind name { field = value; ... }`."""

    line: int
    kind: str
    name: str
    fields: dict[str, Passage]
    members: list["_Object"]

    def words(self, field: str) -> list[str]:
        return self.fields.get(field, Passage()).words(_ESCAPE)

    def numbers(self, field: str) -> np.ndarray:
        return self.fields.get(field, Passage()).numbers("(),")

    @property
    def is_continuous(self) -> bool:
        return self.words("discrete") == ["FALSE"]


def read(text: str) -> BayesNet:
    scanner, builder = Scanner.without_comments(text, C_COMMENT, ESCAPED_STRING), NetworkBuilder()
    net = _read_object(scanner, scanner.expect(_OBJECT, "'bnet NAME {'"), depth=1)
    if net.kind != "bnet":
        raise ParseError.expected(net.line, "'bnet NAME {'", net.kind)
    scanner.expect_mark("", "the end of the file after one bnet")
    # Constants are titles, notes and the parameters of equations, which the tables already hold.
    nodes = [member for member in net.members if member.kind in ("node", "param")]
    linked = {parent for node in nodes for parent in node.words("parents")}
    nodes = [node for node in nodes if node.words("kind") != ["CONSTANT"] or node.name in linked]
    for node in nodes:
        _require_chance_node(node)
        builder.declare(node.line, node.name, _states(node))
    for node in nodes:
        family = Family(builder, node.line, node.name, node.words("parents"))
        family.define(_table(family, node))
        if node.fields.keys() & {"evidence", "likelihood", "value"}:
            warn(
                node.line, f"The finding saved with {node.name!r} is ignored. Give it as evidence."
            )
    return builder.build()


def _read_object(scanner: Scanner, head: re.Match[str], depth: int) -> _Object:
    is_class, kind, name, parent_class = head.groups()
    if kind == "node" and (is_class or parent_class):
        raise unsupported(scanner.line, "class" if is_class else "inheriting", name)
    return _read_body(scanner, _Object(scanner.line, kind, name, {}, []), depth)


def _read_body(scanner: Scanner, found: _Object, depth: int) -> _Object:
    check_nesting(depth, scanner.line)
    while not scanner.accept(_CLOSE):
        if head := scanner.accept(_OBJECT):
            found.members.append(_read_object(scanner, head, depth + 1))
            continue
        field = scanner.attribute()
        if field in found.fields and found.kind == "node":
            raise ParseError(scanner.line, f"The field {field!r} is given twice.")
        found.fields[field] = scanner.value()
        if scanner.accept_mark("{"):  # such as a font
            _read_body(scanner, _Object(scanner.line, field, "", {}, []), depth + 1)
        else:
            scanner.expect_mark(";")
    return found


def _require_chance_node(node: _Object) -> None:
    kind = " ".join(node.words("kind")).lower() or "nature"
    if kind != "nature":
        raise unsupported(node.line, kind, node.name)
    if set(node.words("delays")) - {"0"}:
        raise unsupported(node.line, "dynamic", node.name)
    if node.is_continuous and not node.words("levels"):
        raise unsupported(node.line, "continuous", node.name)


def _states(node: _Object) -> list[str]:
    """States without names go by their titles, or else by their levels, or else by number."""
    for field in ("states", "statetitles"):
        if (names := node.words(field)) and all(names):
            return names
    levels = node.words("levels")
    if node.is_continuous:
        return [f"{low} to {high}" for low, high in itertools.pairwise(levels)]
    count = node.numbers("numstates").sum()
    return levels or [str(code) for code in range(int(count) if 0 < count <= MAX_STATES else 0)]


def _table(family: Family, node: _Object) -> np.ndarray:
    shape = family.reserve()
    field = next((name for name in ("probs", "functable") if name in node.fields), None)
    if field is None:
        if "equation" in node.fields:
            raise ParseError(
                node.line,
                f"{node.name!r} has an equation but no table, which is not supported. "
                "In Netica, choose Equation to Table.",
            )
        warn(node.line, f"{node.name!r} has no table, so it is uniform, as in Netica.")
        return np.full(shape, 1 / shape[-1])
    line, text = given = node.fields[field]
    if gap := _UNDEFINED.search(text):
        fault = f"The table of {node.name!r} has the undefined entry {gap[0]!r}."
        raise ParseError(given.line_of(gap), fault)
    if field == "probs":
        return family.shaped(line, node.numbers(field), shape)
    results = node.words(field)
    codes = {result: _code(family, node, result) for result in dict.fromkeys(results)}
    return family.certain(line, [codes[result] for result in results])


def _code(family: Family, node: _Object, result: str) -> int:
    """A function's result is a state's name, its number after `#`, or a real value."""
    line, states = node.fields["functable"].line, family.states(node.name)
    if re.fullmatch(r"#\d{1,9}", result) and int(result[1:]) < len(states):
        return int(result[1:])
    if is_number(result) and result not in states:
        levels, value = node.numbers("levels"), float(result)
        fits = levels == value
        if node.is_continuous:  # a threshold belongs to the interval above it, if there is one
            lows, highs = np.minimum(levels[:-1], levels[1:]), np.maximum(levels[:-1], levels[1:])
            fits = (lows <= value) & (value < highs)
            fits = fits if fits.any() else highs == value
        if len(fits) == len(states) and fits.any():
            return int(fits.argmax())
    return family.builder.code(line, node.name, result)
