"""Named variables and states, and the integer codes that stand for them."""

import collections
import functools
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from jaxtyping import Int

from jaxsample.core.errors import ModelError, unknown_name

State: TypeAlias = Hashable
"""A state's name: a string, a number or a boolean. It is never read as a position."""

_DECIMAL = re.compile(r"[+-]?\d+(?:\.\d+)?")
_WHOLE_END_OF_INTERVAL = re.compile(r"(?<=\d)\.0(?=[,)\]])")


@dataclass(frozen=True, eq=False)
class Variables:
    """A model's variables in order. A variable's index and a state's code are positions here."""

    names: tuple[str, ...]
    states: tuple[tuple[State, ...], ...]

    @classmethod
    def declare(cls, names: Iterable[str], states: Iterable[Iterable[State]]) -> Self:
        """Check names and states as a user gave them."""
        names, given = tuple(names), list(states)
        if not names:
            raise ModelError("A model needs at least one variable.")
        if len(given) != len(names):
            raise ModelError(f"There are {len(names)} variables but {len(given)} lists of states.")
        for name in names:
            if not isinstance(name, str):
                raise ModelError(f"A variable's name must be a string, not {name!r}.")
        if len(set(names)) < len(names):
            raise ModelError(f"The variable {_repeated(names)!r} is declared twice.")
        # Large models share a few lists of states, which are then checked and stored once.
        distinct = {id(mine): (name, mine) for name, mine in zip(names, given, strict=True)}
        checked = {key: _checked_states(*entry) for key, entry in distinct.items()}
        return cls(names, tuple(checked[id(mine)] for mine in given))

    @classmethod
    def of_sizes(
        cls,
        sizes: Int[np.ndarray, " variable"],
        names: Iterable[str] | None = None,
        states: Iterable[Iterable[State]] | None = None,
    ) -> Self:
        """Variables with given numbers of states; by default `x0`, `x1`... with states 0, 1..."""
        if names is None:
            names = (f"x{index}" for index in range(len(sizes)))
        if states is None:
            states = map(functools.cache(range), sizes.tolist())
        variables = cls.declare(names, states)
        if len(variables) != len(sizes):
            raise ModelError(f"There are {len(sizes)} variables but {len(variables)} names.")
        if (differ := variables.sizes != sizes).any():
            index = differ.argmax()
            raise ModelError(
                f"{variables.names[index]!r} has {sizes[index]} states, "
                f"but {variables.sizes[index]} are named."
            )
        return variables

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def sizes(self) -> Int[np.ndarray, " variable"]:
        """How many states each variable has."""
        sizes = np.fromiter(map(len, self.states), np.int64, len(self))
        sizes.flags.writeable = False
        return sizes

    @functools.cached_property
    def dtype(self) -> np.dtype:
        """The narrowest type that holds every code."""
        return np.min_scalar_type(int(self.sizes.max()) - 1)

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def index(self, name: str) -> int:
        try:
            return self._indices[name]
        except (KeyError, TypeError):
            raise unknown_name("a variable of the model", name, self.names) from None

    def indices(self, names: str | Iterable[str]) -> list[int]:
        """The indices of one name or of several, without repeats."""
        several = isinstance(names, Iterable) and not isinstance(names, str)
        listed: Iterable[Any] = names if several else [names]
        return list(dict.fromkeys(map(self.index, listed)))

    def code(self, variable: int, state: Any) -> int:
        """A file holds states as text, so 3 finds "3" or "3.0" unless 3 itself is a state."""
        states = self.states[variable]
        if isinstance(state, Hashable) and state in states:
            code = states.index(state)
            if _is_boolean(states[code]) == _is_boolean(state):  # in Python, 0 == False
                return code
        # None and NaN stand for a gap, and must not find the states "None" and "nan".
        for reading in (str, meaning) if _is_name(_plain(state)) else ():
            wanted = reading(state)
            if len(codes := [k for k, mine in enumerate(states) if reading(mine) == wanted]) == 1:
                return codes[0]
        raise unknown_name(f"a state of {self.names[variable]!r}", state, states)

    def select(self, variables: Sequence[int] | np.ndarray) -> "Variables":
        names, states = self.names, self.states
        return Variables(tuple(names[v] for v in variables), tuple(states[v] for v in variables))

    def decode(self, codes: np.ndarray) -> dict[str, State]:
        """A code for each variable, as `{variable: state}`."""
        states = map(tuple.__getitem__, self.states, codes.tolist())
        return dict(zip(self.names, states, strict=True))

    def describe(self, variables: Sequence[int], codes: Sequence[int]) -> str:
        """An assignment as it appears in messages: `rain='yes', season='fall'`."""
        pairs = zip(variables, codes, strict=True)
        return ", ".join(f"{self.names[v]}={self.states[v][code]!r}" for v, code in pairs)


class Model:
    """An immutable distribution over named variables."""

    domain: Variables

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} models are immutable: build a new one.")

    __delattr__ = __setattr__

    def __len__(self) -> int:
        return len(self.domain)

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables' names, in the order of the last axis of every draw."""
        return self.domain.names

    def states(self, variable: str) -> tuple[State, ...]:
        """A variable's states, or none if it is continuous. A state's position is its code."""
        return self.domain.states[self.domain.index(variable)]


def meaning(state: object) -> Hashable:
    """What the spellings of one number, truth value or interval have in common.

    pandas turns 1, 2 into 1.0, 2.0 as soon as a cell is missing, and R writes True as TRUE.
    """
    text = str(state)
    if _DECIMAL.fullmatch(text):
        return Decimal(text)
    if text.lower() in ("true", "false"):
        return text.lower()
    return _WHOLE_END_OF_INTERVAL.sub("", text) if text.startswith(("(", "[")) else text


def _plain(state: Any) -> Any:
    """NumPy's scalars as Python's, and the intervals of `pandas.cut` as their text."""
    if isinstance(state, np.generic):
        return state.item()
    return str(state) if hasattr(state, "closed_left") else state


def _is_name(state: object) -> bool:
    return isinstance(state, str | int | float) and state == state


def _checked_states(name: str, given: Iterable[State]) -> tuple[State, ...]:
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise ModelError(f"The states of {name!r} must be a list of names, not {given!r}.")
    if not (states := tuple(given)):
        raise ModelError(f"{name!r} has no states.")
    if not {str, int}.issuperset(map(type, states)):
        states = tuple(map(_plain, states))
        # None and NaN would turn into missing cells in a data frame.
        if bad := [state for state in states if not _is_name(state)]:
            raise ModelError(
                f"A state of {name!r} must be a string, a number or a boolean, not {bad[0]!r}."
            )
    if len(set(states)) < len(states):
        raise ModelError(f"{name!r} has the state {_repeated(states)!r} twice.")
    return states


def _repeated(items: Sequence[Hashable]) -> Hashable:
    return collections.Counter(items).most_common(1)[0][0]


def _is_boolean(value: object) -> bool:
    return isinstance(value, bool | np.bool_)
