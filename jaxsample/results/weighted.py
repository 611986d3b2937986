"""The draws of importance and rejection sampling, which also estimate P(e)."""

from __future__ import annotations

import functools
import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsample.core.bits import NUM_COUNTERS, Purpose, derive, host_key, host_uniforms
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import TooLargeError
from jaxsample.results.estimate import Basis, Estimate, Verdict
from jaxsample.results.samples import Samples
from jaxsample.results.weighing import Weighing


class _EvidenceEstimates(Samples):
    """P(e) from the mean weight of all that was proposed. For a Markov network, read Z for P(e)."""

    weighing: Weighing

    @property
    def log_evidence(self) -> float:
        self._check()
        return self.weighing.log_evidence.value

    @property
    def log_evidence_stderr(self) -> float:
        return self.weighing.log_evidence.stderr

    def log_evidence_bounds(self, confidence: float = 0.95) -> tuple[float, float]:
        """An interval for `log_evidence` that holds however few the draws."""
        return self.weighing.log_evidence_bounds(confidence)

    @property
    def evidence_probability(self) -> Estimate:
        if abs(log := self.log_evidence) > -math.log(sys.float_info.min):
            raise TooLargeError(f"exp({log:.6g}) is out of a float's range: use log_evidence.")
        value = math.exp(log)
        return Estimate(value, value * self.log_evidence_stderr, (0.0, math.inf))


@dataclass(frozen=True, eq=False, repr=False)
class WeightedSamples(_EvidenceEstimates):
    """Independent draws from a proposal. Every estimate and export honours their weights.

    Tables of them end with a column `weight`, without which the rows mean nothing.
    """

    log_weights: np.ndarray
    """log P(x, e) - log q(x) for each draw."""
    weighing: Weighing
    weights: np.ndarray
    """The weights, scaled to sum to 1."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.log_weights.flags.writeable = self.weights.flags.writeable = False

    @property
    def ess(self) -> float:
        """How many independent draws these are worth: (sum w)^2 / sum w^2."""
        return self.weighing.ess

    @functools.cached_property
    def verdict(self) -> Verdict:
        return self.weighing.verdict

    @property
    def basis(self) -> Basis:
        return self.weighing.basis

    def resample(self, key: Any, num_draws: int) -> Resampled:
        """Unweighted draws, chosen from these with replacement, in proportion to their weights."""
        count = require_count("num_draws", num_draws, least=1, most=NUM_COUNTERS)
        size = count * (self.values[0].nbytes + 24)
        require_memory(size, f"{count:,} draws", "Ask for fewer.")
        points = host_uniforms(derive(host_key(key), Purpose.RESAMPLE), 0, (count,))
        return self._resampled_at(points)

    def _resampled_at(self, points: np.ndarray) -> Resampled:
        running = np.cumsum(self.weights)
        chosen = np.searchsorted(running, points * running[-1], side="right")
        values = self.values.T.take(chosen, axis=1).T
        return Resampled(self.domain, values, self.observed, chosen, self.weighing)

    @property
    def _extra_columns(self) -> dict[str, np.ndarray]:
        return {"weight": self.weights}

    def _as_chains(self) -> np.ndarray:
        """Systematic resampling. The draws are in random order already, so it needs no key."""
        return self._resampled_at((np.arange(len(self)) + 0.5) / len(self)).values[None]

    def _weight_of_first(self, count: int) -> float:
        return float(self.weights[:count].sum())

    @property
    def _unseen_share(self) -> float:
        return self.weighing.unseen_share

    def _mean(self, numbers: np.ndarray) -> tuple[float, float]:
        weights = self.weights[: len(numbers)] / self._weight_of_first(len(numbers))
        value = float((weights * numbers).sum())
        return value, float(np.square(weights * (numbers - value)).sum())

    def _cell_probabilities(self, cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        weights = self.weights * self.weighing.total
        hits, squares = (np.bincount(cells, w, count) for w in (weights, weights * weights))
        return self.weighing.probabilities(hits, squares)


@dataclass(frozen=True, eq=False, repr=False)
class Resampled(Samples):
    """Draws of equal weight, with repeats. Their errors count each source draw only once."""

    sources: np.ndarray
    """Which of the weighted draws each one is."""
    weighing: Weighing

    @functools.cached_property
    def verdict(self) -> Verdict:
        source = self.weighing.verdict
        return Verdict(source.ok, f"{len(self):,} draws resampled; {source}")

    @property
    def basis(self) -> Basis:
        return self.weighing.basis

    def _copies(self, count: int) -> np.ndarray:
        """How often the source of each of the first draws appears among them."""
        return np.bincount(self.sources[:count])[self.sources[:count]]

    def _as_chains(self) -> np.ndarray:
        return self.values[None, np.argsort(self.sources, kind="stable")]

    @property
    def _unseen_share(self) -> float:
        return max(1 / len(self), self.weighing.unseen_share)

    def _mean(self, numbers: np.ndarray) -> tuple[float, float]:
        value, count = float(numbers.mean()), len(numbers)
        return value, float((self._copies(count) * (numbers - value) ** 2).sum()) / count**2

    def _cell_probabilities(self, cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        log_bound, copies = math.log(self._unseen_share * len(self)), self._copies(len(self))
        weighing = Weighing(len(self), len(self), copies.sum(), 0.0, log_bound)
        hits, squares = (np.bincount(cells, w, count) for w in (None, copies))
        return weighing.probabilities(hits, squares)


@dataclass(frozen=True, eq=False, repr=False)
class AcceptedSamples(_EvidenceEstimates):
    """The accepted draws of rejection sampling: exact and independent draws from the posterior."""

    weighing: Weighing
    """Of all the proposals, each of which weighs either the bound or nothing."""

    @property
    def num_proposed(self) -> int:
        return self.weighing.count

    @property
    def acceptance_rate(self) -> float:
        return len(self) / self.num_proposed


@dataclass(frozen=True, eq=False, repr=False)
class RatioSamples(AcceptedSamples):
    """Accepted draws whose estimates are P(y, e) from them over P(e) from a separate run."""

    denominator: Weighing

    @property
    def _scale(self) -> float:
        return math.exp(self.log_evidence - self.denominator.log_evidence.value)

    @property
    def _scale_variance(self) -> float:
        """The squared relative error of the two runs' counts."""
        return self.log_evidence_stderr**2 + self.denominator.log_evidence.stderr**2

    def _unsure(self, variables: Any) -> bool:
        return True

    def _mean(self, numbers: np.ndarray) -> tuple[float, float]:
        value, variance = super()._mean(numbers)
        return self._scale * value, self._scale**2 * (variance + value**2 * self._scale_variance)

    def _cell_probabilities(self, cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        value, error = super()._cell_probabilities(cells, count)
        return self._scale * value, self._scale * np.sqrt(
            error**2 + value**2 * self._scale_variance
        )
