"""A Bayesian network as a file declares it, piece by piece, with the line of each fault."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsample.core.errors import unknown_name
from jaxsample.formats.limits import EntryBudget
from jaxsample.formats.parsing import ParseError, undecoded
from jaxsample.models.bayes import BayesNet, Node


class Draft:
    """Declare every variable, then define each one's table, then build."""

    def __init__(self) -> None:
        self._codes: dict[str, dict[str, int]] = {}
        self._lines: dict[str, int] = {}
        self._nodes: dict[str, Node] = {}
        self._budget = EntryBudget()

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

    def states(self, line: int, name: str) -> list[str]:
        return list(self.codes(line, name))

    def code(self, line: int, name: str, state: str) -> int:
        try:
            return self._codes[name][state]
        except KeyError:
            error = unknown_name(f"a state of {name!r}", state[:200], self.states(line, name))
            raise ParseError(line, str(error)) from None

    def shape(self, line: int, child: str, parents: Sequence[str]) -> tuple[int, ...]:
        return tuple([len(self.codes(line, name)) for name in (*parents, child)])

    def reserve(self, line: int, child: str, parents: Sequence[str]) -> tuple[int, ...]:
        """The shape of a table, once it is known to be within the limits."""
        shape = self.shape(line, child, parents)
        self._budget.spend(shape, f"The table of {child!r} at line {line}")
        return shape

    def reserve_noisy(self, line: int, child: str, parents: Sequence[str]) -> tuple[int, ...]:
        """The same for a noisy-MAX, which takes a square table for each state of each parent."""
        *sizes, size = self.shape(line, child, parents)
        self._budget.spend([sum(sizes) + 1, size, size], f"The noisy {child!r} at line {line}")
        return (*sizes, size)

    def define(self, line: int, child: str, parents: Sequence[str], table: Any) -> None:
        if child in self._nodes:
            raise ParseError(line, f"{child!r} has a second table.")
        self._nodes[child] = Node(child, self.states(line, child), table, parents)

    @property
    def undefined(self) -> dict[str, int]:
        """The variables that have no table yet, and the line of each."""
        return {name: line for name, line in self._lines.items() if name not in self._nodes}

    def build(self) -> BayesNet:
        if not self._codes:
            raise ParseError.expected(1, "at least one variable", "")
        if undefined := self.undefined:
            name, line = next(iter(undefined.items()))
            raise ParseError(line, f"Expected a table for {name!r}, but the file ends without one.")
        return BayesNet(self._nodes[name] for name in self._codes)


def certain(codes: np.ndarray, size: int) -> np.ndarray:
    """The table of a deterministic node, from its state for each state of its parents."""
    return codes[..., None] == np.arange(size)


def unsupported(line: int, kind: str, name: str) -> ParseError:
    return ParseError(
        line, f"The {kind} node {name!r} is not supported: only discrete chance nodes are."
    )


def shaped(line: int, child: str, numbers: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A flat list of numbers as an array whose last axis varies fastest."""
    try:
        return numbers.reshape(shape)
    except ValueError:
        count = " x ".join(map(str, shape))
        raise ParseError(
            line, f"Expected {count} entries for the table of {child!r}, but found {numbers.size}."
        ) from None
