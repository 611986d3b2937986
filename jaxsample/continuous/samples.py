"""Draws that hold continuous variables, and the estimates that they give."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsample.continuous.network import parse_findings
from jaxsample.core.checks import require_between, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.models.evidence import Findings
from jaxsample.models.variables import Variables
from jaxsample.results import frames
from jaxsample.results.columns import Column, Draws
from jaxsample.results.estimate import Estimate, mean_estimate
from jaxsample.results.samples import Samples
from jaxsample.results.weighing import Weighing
from jaxsample.results.weighted import Resampled, WeightedSamples

if TYPE_CHECKING:
    import pandas as pd

_QUANTILE_REACH = 2.0
"""A quantile's error is read from the quantiles so many standard errors to either side."""


class HybridDraws(Draws):
    """`draws[name]` is an array of numbers if the variable is continuous."""

    def __getitem__(self, name: str) -> Any:
        variable = self._domain.index(name)
        self.variables_read.add(variable)
        numbers = self._values[:, variable]
        if not self._domain.states[variable]:
            return numbers
        return Column(self._domain, variable, numbers.astype(np.intp))

    @property
    def codes(self) -> np.ndarray:
        raise ArgumentError("Continuous variables have no codes: read each variable by its name.")


class HybridSamples(Samples):
    """Draws whose `values` are float64: a continuous variable's number, a discrete one's code.

    In an event, a continuous variable takes a range, as in `{"heat": (0, 5)}`.
    """

    def to_pandas(self) -> pd.DataFrame:
        """A row for each draw, with a float or a categorical column for each variable."""
        import pandas as pd

        require_memory(self.values.nbytes, "The data frame", "Use draws.values, or fewer draws.")
        continuous = np.flatnonzero(self.domain.sizes == 0)
        names = [self.variables[index] for index in continuous]
        frame = pd.DataFrame(self.values.T[continuous].T, columns=names, copy=False)
        if discrete := np.flatnonzero(self.domain.sizes).tolist():
            columns = {
                **dict(frame.items()),
                **dict(frames.draws_frame(*self._codes(discrete)).items()),
            }
            frame = pd.DataFrame({name: columns[name] for name in self.variables}, copy=False)
        if extra := self._extra_columns:
            named = {frames.unused_name(name, self.domain): extra[name].copy() for name in extra}
            frame = pd.concat([frame, pd.DataFrame(named, copy=False)], axis=1)
        return frame

    def mean(self, variable: str) -> Estimate:
        """The mean of a continuous variable."""
        index = self._continuous(variable)
        if index in self.observed:
            return self._as_observed(index)
        return self.average(self.values[:, index])

    def quantile(self, variable: str, level: float) -> Estimate:
        """The number that a continuous variable is at or below with probability `level`."""
        index, level = self._continuous(variable), require_between("level", level, 0, 1)
        self._check()
        numbers = self.values[:, index]
        if index in self.observed:
            return self._as_observed(index)
        order = np.argsort(numbers)
        running = np.cumsum(self._relative_weights[order])

        def at(share: float) -> float:
            return float(numbers[order[np.searchsorted(running, share * running[-1])]])

        # Woodruff's method: the error of the distribution function there, mapped back.
        value = at(level)
        _, errors = self._cell_probabilities((numbers <= value).astype(np.intp), 2)
        reach = _QUANTILE_REACH * errors[1]
        if not reach < level < 1 - reach:
            return Estimate(value, np.inf)  # it may lie beyond all the draws
        return Estimate(value, (at(level + reach) - at(level - reach)) / (2 * _QUANTILE_REACH))

    def joint(self, variables: Iterable[str]) -> pd.DataFrame:
        indices = self.domain.indices(variables)
        for name in (self.variables[index] for index in indices if not self.domain.states[index]):
            raise ArgumentError(
                f"{name!r} is continuous, so it has no states. Use mean, quantile, expectation, "
                f"or probability({{{name!r}: (low, high)}})."
            )
        domain, codes = self._codes(indices)
        observed = frozenset(k for k, index in enumerate(indices) if index in self.observed)
        discrete = dataclasses.replace(self, domain=domain, values=codes, observed=observed)
        return Samples.joint(discrete, domain.names)

    def _hits(self, event: Findings) -> tuple[np.ndarray, list[int]]:
        findings, hits = parse_findings(self.domain, event), np.ones(len(self), bool)
        for variable, finding in findings.items():
            weights = finding.likelihood(self.values[:, variable])
            if not np.isin(weights, (0, 1)).all():
                raise ArgumentError("An event has no likelihoods; for those, use expectation.")
            hits &= weights.astype(bool)
        return hits, list(findings)

    def _as_observed(self, variable: int) -> Estimate:
        return Estimate(float(self.values[self._relative_weights.argmax(), variable]), 0.0)

    def _estimate(self, numbers: np.ndarray, share: float) -> Estimate:
        """A wide prior leaves draws far from the posterior, but they could never weigh much."""
        value, variance = self._mean(numbers)
        weights = self._relative_weights[: len(numbers)]
        alive = numbers[weights > 0]
        pulls = value + weights * (numbers - value) / weights.max() if np.ptp(alive) else alive
        return mean_estimate(pulls, value, variance, share)

    @property
    def _relative_weights(self) -> np.ndarray:
        return self._extra_columns.get("weight", np.broadcast_to(1.0, len(self)))

    def _draws(self) -> Draws:
        return HybridDraws(self.domain, self.values)

    def _continuous(self, variable: str) -> int:
        if self.domain.states[index := self.domain.index(variable)]:
            raise ArgumentError(f"{variable!r} is discrete. Use marginal or expectation.")
        return index

    def _codes(self, indices: Sequence[int]) -> tuple[Variables, np.ndarray]:
        """Some discrete variables, as a domain of their own and its integer draws."""
        names = tuple(self.variables[index] for index in indices)
        states = tuple(self.domain.states[index] for index in indices)
        return Variables(names, states), self.values.T[list(indices)].astype(np.int32).T


@dataclass(frozen=True)
class OpenWeighing(Weighing):
    """Weights with no useful bound, as densities give. The largest that was drawn stands in."""

    @property
    def unseen_share(self) -> float:
        return 1 / self.total


class WeightedHybridSamples(HybridSamples, WeightedSamples):
    """Likelihood-weighted draws. Every estimate and export honours their weights."""

    def _resampled_at(self, points: np.ndarray) -> Resampled:
        return ResampledHybridSamples(**vars(super()._resampled_at(points)))


class ResampledHybridSamples(HybridSamples, Resampled):
    """Draws of equal weight, with repeats. Their errors count each source draw only once."""
