"""The entries of all a Bayesian network's tables as one vector, which is what learning draws."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Shaped

from jaxsample.core.errors import TooLargeError
from jaxsample.formats.limits import MAX_ENTRIES
from jaxsample.models.bayes import BayesNet
from jaxsample.models.graphs import topological_depths
from jaxsample.models.variables import State, Variables

ByChain = Float[np.ndarray, "chain entry"]


class Parameters:
    """The tables laid end to end, in the order of the variables. A noisy node gets a full table."""

    def __init__(self, domain: Variables, scopes: Sequence[Sequence[int]]) -> None:
        """A scope is a variable's parents, and then itself."""
        self.domain, self.scopes = domain, [tuple(scope) for scope in scopes]
        arcs = [(parent, scope[-1]) for scope in scopes for parent in scope[:-1]]
        parents, children = np.array(arcs, int).reshape(-1, 2).T
        self.depths = topological_depths(parents, children, len(domain), domain.names)
        self.shapes = [tuple(domain.sizes[list(scope)].tolist()) for scope in scopes]
        self.starts = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        if self.starts[-1] > MAX_ENTRIES:
            largest = max(range(len(domain)), key=lambda variable: math.prod(self.shapes[variable]))
            raise TooLargeError(
                f"Learning needs full tables, of at most {MAX_ENTRIES:,} entries in all. Give "
                f"{domain.names[largest]!r}, whose table is the largest, fewer parents."
            )
        self._widths = np.repeat(self.domain.sizes, np.diff(self.starts) // self.domain.sizes)
        self._rows = np.cumsum(self._widths) - self._widths

    @classmethod
    def of(cls, net: BayesNet) -> Self:
        return cls(net.domain, [net.domain.indices([*net.parents(v), v]) for v in net.variables])

    def __len__(self) -> int:
        return self.starts[-1]

    def span(self, variable: int) -> slice:
        return slice(self.starts[variable], self.starts[variable + 1])

    def table(self, values: Shaped[np.ndarray, "*batch entry"], variable: int) -> np.ndarray:
        """A view of one variable's entries, in the shape of its table."""
        return values[..., self.span(variable)].reshape(*values.shape[:-1], *self.shapes[variable])

    def labels(self) -> Iterator[tuple[str, str, State]]:
        """For each entry: its variable, its parents' states as text, and its own state."""
        names, states = self.domain.names, self.domain.states
        for *parents, child in self.scopes:
            choices = ([f"{names[v]}={state}" for state in states[v]] for v in parents)
            for given in map(", ".join, itertools.product(*choices)):
                yield from ((names[child], given, state) for state in states[child])

    def mentions(self, variable: int) -> Iterator[tuple[int, int]]:
        """Each table that has an axis for a variable, and that axis, counted from the end."""
        for owner, scope in enumerate(self.scopes):
            if variable in scope:
                yield owner, scope.index(variable) - len(scope)

    def by_row(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each entry, a reduction over the distribution that it belongs to."""
        return reduction.reduceat(values, self._rows, axis=-1).repeat(self._widths, axis=-1)

    def normalised(self, weights: Float[np.ndarray, "*batch entry"]) -> np.ndarray:
        return weights / self.by_row(np.add, weights)

    def network(self, probabilities: Float[np.ndarray, " entry"]) -> BayesNet:
        return BayesNet.from_arrays(
            [scope[:-1] for scope in self.scopes],
            [self.table(probabilities, variable) for variable in range(len(self.domain))],
            names=self.domain.names,
            states=self.domain.states,
        )
