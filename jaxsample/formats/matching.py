"""Matching what people type, and spreadsheets save, to a model's own names."""

import collections
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from typing import Self

from jaxsample.core.errors import ArgumentError, unknown_name
from jaxsample.formats.parsing import undecoded
from jaxsample.models.network import Network, require_network

BLANK = -1
"""The code of a blank cell, which is also pandas' code for a missing category."""

_GUARDED_FORMULA = re.compile(r"'(?=[=+\-@])")
_DECIMAL = re.compile(r"[+-]?\d+(?:\.\d+)?")
_WORDS_FOR_MISSING = ("na", "n/a", "nan", "null", "none", "?", "-", "*", "#n/a")


def _exact(cell: object) -> Hashable:
    return type(cell), cell  # 1, 1.0 and True are equal in Python, but are different names


def _trimmed(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def _unguarded(cell: object) -> str:
    """Without the quotes that a space after a separator leaves, or that keep a formula as text."""
    text = _trimmed(cell)
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = text[1:-1]
    return text[1:] if _GUARDED_FORMULA.match(text) else text


def _caseless(cell: object) -> str:
    return _unguarded(cell).casefold()


def _numeric(cell: object) -> Hashable:
    """A column of whole numbers turns into 1.0, 2.0 as soon as one of its cells is missing."""
    text = _caseless(cell)
    return Decimal(text) if _DECIMAL.fullmatch(text) else text


_READINGS: tuple[Callable[[object], Hashable], ...] = (
    _exact,
    str,
    _trimmed,
    _unguarded,
    _caseless,
    _numeric,
)
"""From the strictest to the loosest. The first under which a cell equals any name decides."""


class Names:
    """The variables of a model, or the states of one variable."""

    def __init__(self, names: Sequence[Hashable], what: str) -> None:
        self._names, self._what = names, what
        self._indexes: dict[object, dict[Hashable, list[int]]] = {}

    @classmethod
    def of_variables(cls, net: Network) -> Self:
        require_network(net, "A file of cases or evidence")
        return cls(net.variables, "a variable of the model")

    @classmethod
    def of_states(cls, net: Network, variable: int) -> Self:
        return cls(net.domain.states[variable], f"a state of {net.variables[variable]!r}")

    def __contains__(self, cell: object) -> bool:
        return not is_blank(cell) and bool(self._candidates(cell))

    def position(self, cell: object) -> int:
        candidates = self._candidates(cell)
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            options = " or ".join(repr(self._names[position]) for position in candidates)
            raise ArgumentError(f"{cell!r} is ambiguous as {self._what}: it could be {options}.")
        if isinstance(cell, str) and (fault := undecoded(cell)):
            raise ArgumentError(fault)
        error = unknown_name(self._what, cell[:200] if isinstance(cell, str) else cell, self._names)
        if _caseless(cell) in _WORDS_FOR_MISSING:
            raise ArgumentError(f"{error} Only a blank cell is missing.")
        raise error

    def code(self, cell: object) -> int:
        return BLANK if is_blank(cell) else self.position(cell)

    def _candidates(self, cell: object) -> list[int]:
        for reading in _READINGS:
            if reading not in self._indexes:
                self._indexes[reading] = collections.defaultdict(list)
                for position, name in enumerate(self._names):
                    self._indexes[reading][reading(name)].append(position)
            if found := self._indexes[reading].get(reading(cell)):
                return found
        return []


def is_blank(cell: object) -> bool:
    return isinstance(cell, str) and not cell.strip()
