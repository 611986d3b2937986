"""Draws a variable at a time, and as a user's function or event sees them."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxsample.core.errors import ArgumentError
from jaxsample.models.evidence import Evidence, Findings, continuous_finding, is_labelled
from jaxsample.models.variables import State, Variables

Columns: TypeAlias = np.ndarray | Sequence[np.ndarray]
"""For each variable, its code or its number in each draw."""


class Column(np.lib.mixins.NDArrayOperatorsMixin):
    """One variable in many draws. It acts as an array of state names, except that comparing it
    with a state that does not exist is an error, and not a column of False."""

    def __init__(self, domain: Variables, variable: int, codes: np.ndarray) -> None:
        self._domain, self._variable, self._codes = domain, variable, codes

    @property
    def codes(self) -> np.ndarray:
        """Signed and wide, so that arithmetic on them does not wrap around."""
        return self._codes.astype(np.int64)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        states = self._domain.states[self._variable]
        mixed = len({isinstance(state, str) for state in states}) > 1
        return np.array(states, dtype or (object if mixed else None))[self._codes]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc in (np.equal, np.not_equal) and inputs[0] is self and np.isscalar(inputs[1]):
            return ufunc(self._codes, self._domain.code(self._variable, inputs[1]))
        arrays = (np.asarray(x) if isinstance(x, Column) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __bool__(self) -> bool:
        raise ValueError("the truth value of a column is ambiguous")

    def isin(self, states: Iterable[State]) -> np.ndarray:
        states = [states] if isinstance(states, str) else states
        return np.isin(self._codes, [self._domain.code(self._variable, state) for state in states])


class Draws:
    """Many draws at once: `draws["rain"]` is a `Column`, or numbers if it is continuous.

    It notes which variables are read.
    """

    def __init__(
        self, domain: Variables, values: np.ndarray, present: np.ndarray | None = None
    ) -> None:
        """The last axis of `values` holds the variables in `present`, or else all of them."""
        self._domain, self._values = domain, values
        self._present = np.arange(len(domain)) if present is None else present
        self.variables_read: set[int] = set()

    def __getitem__(self, name: str) -> Any:
        variable = self._domain.index(name)
        column = self._values[..., self._read(np.array([variable]))[0]]
        if not self._domain.states[variable]:
            return column
        return Column(self._domain, variable, as_codes(column))

    @property
    def codes(self) -> np.ndarray:
        """The integer codes of all variables, along the last axis."""
        if not self._domain.sizes.all():
            raise ArgumentError("Continuous variables have no codes: read each by its name.")
        return self._values[..., : len(self._read(np.arange(len(self._domain))))].astype(np.int32)

    def _read(self, variables: np.ndarray) -> np.ndarray:
        self.variables_read.update(variables.tolist())
        places = np.searchsorted(self._present, variables).clip(max=len(self._present) - 1)
        if (self._present[places] != variables).any():
            raise ArgumentError("A predicate must read the same variables each time it is called.")
        return places

    def apply(self, function: Callable[["Draws"], Any], shape: tuple[int, ...]) -> np.ndarray:
        """A function's number for each draw."""
        advice = "It is given all draws at once, so combine conditions with &, | and ~."
        try:
            result = np.asarray(function(self))
        except ValueError as error:
            if "truth value" not in str(error):
                raise
            raise ArgumentError(f"The function cannot use `if`, `and` or `or`. {advice}") from error
        if result.shape != shape or result.dtype.kind not in "biuf":
            raise ArgumentError(
                f"The function must return one number for each draw, an array of shape {shape}, "
                f"but returned {result.dtype} of shape {result.shape}. {advice}"
            )
        if not np.isfinite(result).all():
            raise ArgumentError("The function returned a NaN or an infinity for some draws.")
        return result

    def holds(self, predicate: Callable[["Draws"], Any], shape: tuple[int, ...]) -> np.ndarray:
        """Whether a predicate is true of each draw."""
        return require_truths(self.apply(predicate, shape))


def require_truths(result: np.ndarray) -> np.ndarray:
    if result.dtype != bool:
        raise ArgumentError(f"A predicate must give True or False, not {result.dtype} numbers.")
    return result


def as_codes(column: np.ndarray) -> np.ndarray:
    """Codes are kept as floats where they lie beside continuous variables."""
    return column.astype(np.intp) if column.dtype.kind == "f" else column


def conditions(domain: Variables, event: Findings) -> dict[int, Callable[[np.ndarray], np.ndarray]]:
    """For each variable of an event, a test of its column. A continuous one takes a range."""
    if event is None:
        raise ArgumentError("An event maps variables to states, or is a predicate on draws.")
    tests = {}
    if not domain.sizes.all() and is_labelled(event):
        event = dict(event.items())
        for name in [name for name in event if not domain.states[domain.index(name)]]:
            tests[domain.index(name)] = continuous_finding(name, event.pop(name)).likelihood
    for (variable,), row in Evidence.parse(domain, event).tables:
        if not np.isin(row, (0, 1)).all():
            raise ArgumentError("An event has no likelihoods; for those, use expectation.")
        tests[variable] = functools.partial(_is_allowed, row.astype(bool))
    return tests


def scalar_columns(arrays: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """The name and the column of each entry of some arrays with the axes (chain, draw, ...)."""
    for name, array in arrays.items():
        for index in np.ndindex(array.shape[2:]):
            yield entry_name(name, index), array[:, :, *index]


def entry_name(array: str, index: Sequence[int]) -> str:
    return f"{array}[{', '.join(map(str, index))}]" if len(index) else array


def _is_allowed(allowed: np.ndarray, column: np.ndarray) -> np.ndarray:
    return allowed[as_codes(column)]
