"""A Bayesian network as a file declares it, piece by piece, with the line of each fault."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsample.core.errors import unknown_name
from jaxsample.formats.limits import EntryBudget
from jaxsample.formats.parsing import ParseError, undecoded
from jaxsample.models.bayes import BayesNet, Node


class NetworkBuilder:
    """Declare every variable, then define the table of each `Family`, then build."""

    def __init__(self) -> None:
        self._codes: dict[str, dict[str, int]] = {}
        self._lines: dict[str, int] = {}
        self.nodes: dict[str, Node] = {}
        self.budget = EntryBudget()

    def __contains__(self, name: str) -> bool:
        return name in self._codes

    def declare(self, line: int, name: str, states: Sequence[str]) -> None:
        if fault := undecoded(" ".join([name, *states])):
            raise ParseError(line, fault)
        if name in self._codes:
            raise ParseError(line, f"The variable {name!r} is declared twice.")
        codes = {state: code for code, state in enumerate(states)}
        if not codes:
            raise ParseError(line, f"Expected the states of {name!r}, but it has none.")
        if len(codes) < len(states):
            state = next(state for code, state in enumerate(states) if codes[state] != code)
            raise ParseError(line, f"{name!r} has the state {state!r} twice.")
        self._codes[name], self._lines[name] = codes, line

    def codes(self, line: int, name: str) -> dict[str, int]:
        if name not in self._codes:
            error = unknown_name("a declared variable", name[:200], list(self._codes))
            raise ParseError(line, str(error))
        return self._codes[name]

    def code(self, line: int, name: str, state: str) -> int:
        try:
            return self._codes[name][state]
        except KeyError:
            error = unknown_name(f"a state of {name!r}", state[:200], list(self.codes(line, name)))
            raise ParseError(line, str(error)) from None

    @property
    def undefined(self) -> dict[str, int]:
        """The variables that have no table yet, and the line of each."""
        return {name: line for name, line in self._lines.items() if name not in self.nodes}

    def build(self) -> BayesNet:
        if not self._codes:
            raise ParseError.expected(1, "at least one variable", "")
        if undefined := self.undefined:
            name, line = next(iter(undefined.items()))
            raise ParseError(line, f"Expected a table for {name!r}, but the file ends without one.")
        return BayesNet(self.nodes[name] for name in self._codes)


@dataclass
class Family:
    """A variable and its parents, whose table the file gives at a line."""

    builder: NetworkBuilder
    line: int
    child: str
    parents: list[str]

    def states(self, name: str) -> list[str]:
        return list(self.builder.codes(self.line, name))

    @property
    def shape(self) -> list[int]:
        return [len(self.builder.codes(self.line, name)) for name in (*self.parents, self.child)]

    def reserve(self) -> list[int]:
        """The shape, once the table is known to be within the limits."""
        shape = self.shape
        self.builder.budget.spend(shape, f"The table of {self.child!r} at line {self.line}")
        return shape

    def reserve_noisy(self) -> list[int]:
        """The same for a noisy-MAX, which takes a square table for each state of each parent."""
        *sizes, size = shape = self.shape
        what = f"The noisy {self.child!r} at line {self.line}"
        self.builder.budget.spend([sum(sizes) + 1, size, size], what)
        return shape

    def shaped(self, line: int, numbers: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """A flat list of numbers as an array whose last axis varies fastest."""
        try:
            return numbers.reshape(shape)
        except ValueError:
            wanted = f"{' x '.join(map(str, shape))} entries for the table of {self.child!r}"
            raise ParseError(line, f"Expected {wanted}, but found {numbers.size}.") from None

    def certain(self, line: int, codes: list[int]) -> np.ndarray:
        """The table of a deterministic node, from its state for each state of its parents."""
        *sizes, size = self.shape
        return self.shaped(line, np.array(codes), sizes)[..., None] == np.arange(size)

    def define(self, table: Any) -> None:
        child, nodes = self.child, self.builder.nodes
        if child in nodes:
            raise ParseError(self.line, f"{child!r} has a second table.")
        nodes[child] = Node(child, self.states(child), table, self.parents)


def unsupported(line: int, kind: str, name: str) -> ParseError:
    return ParseError(
        line, f"The {kind} node {name!r} is not supported: only discrete chance nodes are."
    )
