"""What answers and draws have in common: probabilities of states, with their errors."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.core.imports import pd
from jaxsample.models.evidence import Findings
from jaxsample.models.variables import Variables
from jaxsample.results.estimate import Estimate
from jaxsample.results.frames import state_index

Event: TypeAlias = Findings | Callable[[Any], Any]

_BYTES_PER_CELL = 64


class Posterior(abc.ABC):
    domain: Variables

    def marginal(self, variable: str) -> pd.Series:
        """The probability of each state."""
        return self._marginal(variable)["probability"].rename(variable)

    def stderr(self, variable: str) -> pd.Series:
        """The standard error of each entry of `marginal`."""
        return self._marginal(variable)["stderr"].rename(variable)

    def joint(self, variables: Iterable[str]) -> pd.DataFrame:
        """The `probability` and `stderr` of each combination of the variables' states."""
        indices = self.discrete(variables)
        value, error = self.tabulate(indices)
        axes = [state_index(self.domain.states[v], self.domain.names[v]) for v in indices]
        index = axes[0] if len(axes) == 1 else pd.MultiIndex.from_product(axes)
        return pd.DataFrame({"probability": value, "stderr": error}, index=index)

    @abc.abstractmethod
    def probability(self, event: Event) -> Estimate:
        """The probability of an event, written like evidence or as a predicate on draws."""

    @abc.abstractmethod
    def tabulate(self, variables: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The two columns of `joint`, for variables given by their indices, with no warning."""

    def discrete(self, variables: Iterable[str]) -> list[int]:
        """The indices of variables whose joint table can be made."""
        if not (indices := self.domain.indices(variables)):
            raise ArgumentError("Name at least one variable.")
        sizes = self.domain.sizes[indices].tolist()
        if 0 in sizes:
            name = self.domain.names[indices[sizes.index(0)]]
            raise ArgumentError(
                f"{name!r} is continuous, so it has no states. Use mean, quantile, expectation, "
                f"or probability({{{name!r}: (low, high)}})."
            )
        size = min(_BYTES_PER_CELL * math.prod(sizes), 1e300)
        require_memory(size, "That joint table", "Name fewer variables.")
        return indices

    def _marginal(self, variable: str) -> pd.DataFrame:
        return self.joint([variable])
