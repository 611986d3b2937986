"""How a number for each draw becomes a mean with its error.

An estimator knows how some draws depend on each other and what they weigh, and nothing of what they
hold. Those of Markov chains are in `chains`.
"""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from jaxtyping import Float, Int

from jaxsample.core.errors import ArgumentError, BudgetError
from jaxsample.results.estimate import Basis, Estimate, Verdict, reach_of, with_unseen
from jaxsample.results.weights import WeightSums, resampled_at

if TYPE_CHECKING:
    from jaxsample.results.samples import Samples

_QUANTILE_REACH = 2.0
"""A quantile's error is read from the quantiles so many standard errors to either side."""


class Estimator:
    """That of independent draws of equal weight. The others say what differs."""

    basis = Basis.BOUNDED
    verdict: Verdict | None = None
    weights: Float[np.ndarray, " draw"] | None = None
    """Scaled to sum to 1, or None if they are equal."""
    sums: WeightSums | None = None
    """Of independent weights whose mean estimates P(e), if there are any."""
    chains: Samples | None = None
    """The whole chains, if the draws are rows taken from some."""
    self_normalised = True
    """Whether a sure event is estimated at exactly 1."""

    def judge(self, count: int) -> Verdict:
        if self.verdict is None:
            return Verdict(True, f"{count:,} independent draws.")
        return self.verdict

    def unseen_share(self, count: int) -> float:
        """How much one more draw could weigh, beside the first `count`."""
        return 1 / count

    def moments(self, numbers: np.ndarray) -> tuple[float, float]:
        """The estimate of a mean from the first draws, and that estimate's variance."""
        return float(numbers.mean()), float(numbers.var()) / len(numbers)

    def average(self, numbers: np.ndarray) -> Estimate:
        """The same, allowing for unseen draws as far out as any that was seen."""
        share, (value, variance) = self.unseen_share(numbers.size), self.moments(numbers)
        if self.weights is None or self.basis == Basis.BOUNDED:
            reach = max(numbers.max() - value, value - numbers.min()) if np.ptp(numbers) else None
        else:  # a wide prior leaves draws far from the posterior, but they could never weigh much
            weights = self.weights[: len(numbers)]
            pulls = weights * np.abs(numbers - value) / weights.max()
            reach = pulls.max() if np.ptp(numbers[weights > 0]) else None
        # Numbers that never varied are taken for the indicator of an unseen event.
        return Estimate(value, float(with_unseen(variance, share, 1 if reach is None else reach)))

    def probabilities(self, cells: np.ndarray, num_cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's probability and standard error, from the cell that each draw falls in."""
        value, variance = self._cell_moments(cells, num_cells)
        return value, with_unseen(variance, self.unseen_share(cells.size), reach_of(value))

    def quantile(self, numbers: np.ndarray, level: float) -> Estimate:
        """By Woodruff's method: the error of the distribution function there, mapped back."""
        order = np.argsort(numbers, axis=None)
        running = np.cumsum(np.ones(len(order)) if self.weights is None else self.weights[order])

        def at(share: float) -> float:
            return float(numbers.flat[order[np.searchsorted(running, share * running[-1])]])

        _, errors = self.probabilities((numbers <= at(level)).astype(np.intp), 2)
        reach = _QUANTILE_REACH * errors[1]
        if not reach < level < 1 - reach:
            return Estimate(at(level), np.inf)  # it may lie beyond all the draws
        return Estimate(at(level), (at(level + reach) - at(level - reach)) / (2 * _QUANTILE_REACH))

    def unweighted(self) -> Any:
        """An index that turns a column into chains of equal weight, with repeats side by side."""
        if self.weights is None:
            return np.newaxis
        # Systematic resampling. The draws are in random order already, so it needs no key.
        count = len(self.weights)
        return resampled_at(self.weights, (np.arange(count) + 0.5) / count)[None]

    def blocks_of(self, rows: np.ndarray) -> np.ndarray:
        """Numbers that are equal for those of some draws that depend on each other."""
        return rows

    def part(self, rows: slice) -> Estimator:
        """The estimator for some of the draws, if all have equal weights."""
        return self

    def _cell_moments(self, cells: np.ndarray, num_cells: int) -> tuple[np.ndarray, np.ndarray]:
        value = np.bincount(cells, minlength=num_cells) / len(cells)
        return value, value * (1 - value) / len(cells)


class RejectionEstimator(Estimator):
    """Rejection sampling, in which every proposal weighs either the bound or nothing."""

    def __init__(self, sums: WeightSums) -> None:
        self.sums: WeightSums = sums


class RatioEstimator(RejectionEstimator):
    """P(y, e) from the accepted draws, over P(e) from a separate run."""

    self_normalised = False

    def __init__(self, sums: WeightSums, denominator: WeightSums) -> None:
        super().__init__(sums)
        above, below = sums.log_evidence, denominator.log_evidence
        self._scale = math.exp(above.value - below.value)
        self._relative_variance = above.stderr**2 + below.stderr**2

    def moments(self, numbers: np.ndarray) -> tuple[float, float]:
        return self._scaled(*super().moments(numbers))

    def probabilities(self, cells: np.ndarray, num_cells: int) -> tuple[np.ndarray, np.ndarray]:
        value, error = super().probabilities(cells, num_cells)
        value, variance = self._scaled(value, error**2)
        return value, np.sqrt(variance)

    def _scaled(self, value: Any, variance: Any) -> tuple[Any, Any]:
        return self._scale * value, self._scale**2 * (variance + value**2 * self._relative_variance)


class ImportanceEstimator(Estimator):
    """Importance sampling. A sampler that knows more than the sums do may give the verdict."""

    def __init__(
        self,
        log_weights: Float[np.ndarray, " draw"],
        sums: WeightSums,
        weights: Float[np.ndarray, " draw"],
        verdict: Verdict | None = None,
    ) -> None:
        log_weights.flags.writeable = False
        self.log_weights, self.basis = log_weights, sums.basis
        self.sums: WeightSums = sums
        self.weights: np.ndarray = weights
        self.verdict = sums.verdict if verdict is None else verdict

    def unseen_share(self, count: int) -> float:
        if not (covered := float(self.weights[:count].sum())):
            raise BudgetError(f"None of the first {count:,} draws has any weight.")
        return self.sums.unseen_share / covered

    def moments(self, numbers: np.ndarray) -> tuple[float, float]:
        weights = self.weights[: len(numbers)] / self.weights[: len(numbers)].sum()
        value = float((weights * numbers).sum())
        return value, float(np.square(weights * (numbers - value)).sum())

    def probabilities(self, cells: np.ndarray, num_cells: int) -> tuple[np.ndarray, np.ndarray]:
        weights = self.weights * self.sums.total
        hits, squares = (np.bincount(cells, w, num_cells) for w in (weights, weights * weights))
        return self.sums.probabilities(hits, squares)


class _BlockEstimator(Estimator):
    """Draws in independent blocks, so that errors follow from the spread of the blocks' sums."""

    blocks: Int[np.ndarray, " draw"]

    def blocks_of(self, rows: np.ndarray) -> np.ndarray:
        return self.blocks[rows]

    def part(self, rows: slice) -> Estimator:
        part = copy.copy(self)
        part.blocks = self.blocks[rows]
        return part

    def moments(self, numbers: np.ndarray) -> tuple[float, float]:
        blocks, weights, correction = self._first(len(numbers))
        value = float((weights * numbers).sum())
        deviations = np.bincount(blocks, weights * (numbers - value))
        return value, correction * float(np.square(deviations).sum())

    def _cell_moments(self, cells: np.ndarray, num_cells: int) -> tuple[np.ndarray, np.ndarray]:
        blocks, weights, correction = self._first(len(cells))
        shares = np.bincount(blocks, weights)
        hits = _sums_by_pair(weights, cells, blocks, (num_cells, len(shares)))
        value = np.minimum(np.bincount(cells, weights, num_cells), 1)
        # The sum over blocks of (hits - value * share)^2, expanded to keep it sparse.
        squares = (hits**2).sum(axis=1) - 2 * value * (hits @ shares) + value**2 * (shares @ shares)
        return value, correction * squares

    def _first(self, count: int) -> tuple[np.ndarray, np.ndarray, float]:
        """The first draws' blocks and weights, and the variance of Student's t for so many."""
        blocks = self.blocks[:count]
        weights = np.full(count, 1 / count) if self.weights is None else self.weights
        num_blocks = int(np.count_nonzero(np.bincount(blocks)))
        return blocks, weights, num_blocks / max(1, num_blocks - 3)


class PopulationEstimator(_BlockEstimator):
    """Weighted particles, in blocks of relatives. The sampler that made them gives the verdict."""

    basis = Basis.UNBOUNDED

    def __init__(
        self,
        blocks: Int[np.ndarray, " draw"],
        weights: Float[np.ndarray, " draw"],
        verdict: Verdict,
    ) -> None:
        self.blocks, self.verdict = blocks, verdict
        self.weights: np.ndarray = weights

    def unseen_share(self, count: int) -> float:
        if count != len(self.weights):
            raise ArgumentError(
                f"Give a number for each of the {len(self.weights):,} particles. Unlike the first "
                "draws of a sampler, the first particles are not a smaller run."
            )
        return float(self.weights.max())


class ResampledEstimator(_BlockEstimator):
    """Draws of equal weight, taken from others. Copies, relatives or a chain make a block."""

    def __init__(self, blocks: Int[np.ndarray, " draw"], source: Samples) -> None:
        self.blocks, self.basis, self.verdict = blocks, source.basis, source.verdict
        self._source_share = source.estimator.unseen_share(len(source))
        if source.estimator.weights is None:
            self.chains = source
        else:
            message = f"{len(blocks):,} draws resampled; {source.verdict}"
            self.verdict = Verdict(source.verdict.ok, message)

    def unseen_share(self, count: int) -> float:
        return max(1, len(self.blocks) * self._source_share) / count

    def unweighted(self) -> Any:
        return np.argsort(self.blocks, kind="stable")[None]


def _sums_by_pair(
    weights: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> Any:
    """A matrix of sums: dense, which is quicker, unless nearly all of it would be empty."""
    if math.prod(shape) <= 4 * len(weights):
        return np.bincount(rows * shape[1] + columns, weights, math.prod(shape)).reshape(shape)
    return scipy.sparse.csc_array((weights, (rows, columns)), shape)
