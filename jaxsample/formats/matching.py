"""Matching what people type, and spreadsheets save, to a model's own names."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Self

from jaxsample.core.errors import ArgumentError, unknown_name
from jaxsample.formats.parsing import undecoded
from jaxsample.models.network import Network, require_network
from jaxsample.models.variables import meaning

BLANK = -1
"""The code of a blank cell, which is also pandas' code for a missing category."""

_GUARDED_FORMULA = re.compile(r"'(?=[=+\-@])")
_MISSING = frozenset(["", "?", "*", "na", "n/a", "#n/a", "<na>", "nan", "null"])
_PERHAPS_MISSING = ("none", "-", ".", "missing", "unknown")  # or else a finding of its own
_UNCERTAIN = re.compile(r"~|\{.*\}$")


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


def _meaning(cell: object) -> Hashable:
    return meaning(_caseless(cell))


_READINGS: tuple[Callable[[object], Hashable], ...] = (
    _exact,
    str,
    _trimmed,
    _unguarded,
    _caseless,
    _meaning,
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

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, cell: object) -> bool:
        is_blank = isinstance(cell, str) and not cell.strip()
        return not is_blank and bool(self._candidates(cell))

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
        if _caseless(cell) in _PERHAPS_MISSING:
            raise ArgumentError(f"{error} A missing cell is blank, NA, ? or *.")
        if _UNCERTAIN.match(_trimmed(cell)):
            raise ArgumentError(f"{error} Netica's uncertain findings are not supported.")
        raise error

    def code(self, cell: object) -> int:
        """A state wins over a mark for a missing cell, so that one can be named NA."""
        if cell is None or (means_missing(cell) and cell not in self and cell not in self._names):
            return BLANK
        return self.position(cell)

    def _candidates(self, cell: object) -> list[int]:
        for reading in _READINGS:
            if reading not in self._indexes:
                self._indexes[reading] = collections.defaultdict(list)
                for position, name in enumerate(self._names):
                    self._indexes[reading][reading(name)].append(position)
            if found := self._indexes[reading].get(reading(cell)):
                return found
        return []


def plain(text: str) -> str:
    """A title or a mark as it is compared with the words that we know."""
    return text.strip().casefold()


def means_missing(cell: object) -> bool:
    return isinstance(cell, str) and plain(cell) in _MISSING


def distinct_variables(labels: Iterable[object], variables: Names) -> list[int]:
    found: dict[int, object] = {}
    for label in labels:
        variable = variables.position(label)
        if variable in found:
            raise ArgumentError(f"{found[variable]!r} and {label!r} name one variable twice.")
        found[variable] = label
    return list(found)


def match_columns(
    labels: Sequence[object],
    cells_of: Callable[[int], Iterable[object]],
    net: Network,
    variables: Names,
    unread: Collection[int] = (),
) -> dict[int, int]:
    """The place of each variable's column. Any other must not look like a variable left out."""
    named = [place for place, label in enumerate(labels) if label in variables]
    found = distinct_variables([labels[place] for place in named], variables)
    places = dict(zip(found, named, strict=True))
    if labels and not places:
        try:
            variables.position(labels[0])
        except ArgumentError as error:
            raise ArgumentError(f"No column names a variable. {error}") from None
    others = sorted(set(range(len(labels))) - set(named))
    absent = {
        _letters(name): v
        for v, name in enumerate(net.variables if others else ())
        if v not in places and v not in unread
    }
    for place in others:
        label = _letters(labels[place])
        for name in difflib.get_close_matches(label, absent, cutoff=0.3):
            if _is_misspelt(label, name, cells_of(place), Names.of_states(net, absent[name])):
                raise ArgumentError(
                    f"{labels[place]!r} is not a variable of the model, but looks like one. "
                    f"Nearest first: {net.variables[absent[name]]!r}. Correct the name, or choose "
                    "one less alike if the column is only to be carried along."
                )
    return places


def _letters(name: object) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", _caseless(name))))


def _is_misspelt(label: str, name: str, cells: Iterable[object], states: Names) -> bool:
    """A slip of one letter, or a looser likeness ("smoking") in a column of the right states.

    IDs in a column "case" are no slip for "cause": they are too many, and none is a state.
    """
    likeness = difflib.SequenceMatcher(a=label, b=name).ratio()
    is_slip = likeness >= 0.75 and abs(len(label) - len(name)) <= 1
    starts_alike = label[:1] == name[:1]
    is_short_form = label.startswith(name) or name.startswith(label)
    if not (is_short_form or likeness >= (0.5 if starts_alike else 0.75)):
        return False
    fits = [cell in states for cell in set(map(str, cells)) if not means_missing(cell)]
    if any(fits):
        return is_slip or 2 * sum(fits) >= len(fits)
    return is_slip and (not fits or (starts_alike and len(fits) <= len(states)))
