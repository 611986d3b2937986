"""How a number for each draw becomes a mean with its error.

An estimator knows how some draws depend on each other and what they weigh, and nothing of what they
hold. Those of Markov chains are in `chains`.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Float, Int

from jaxsample.core.errors import ArgumentError, BudgetError
from jaxsample.results.estimate import Basis, Estimate, Verdict, reach_of, with_unseen
from jaxsample.results.weights import WeightSums, resampled_at

if TYPE_CHECKING:
    from jaxsample.results.samples import Samples


class Estimator:
    """That of independent draws of equal weight. The others say what differs."""

    weights: Float[np.ndarray, " draw"] | None = None
    """Scaled to sum to 1, or None if they are equal."""
    sums: WeightSums | None = None
    """Of independent weights whose mean estimates P(e), if there are any."""
    self_normalised: ClassVar[bool] = True
    """Whether a sure event is estimated at exactly 1."""

    @property
    def basis(self) -> Basis:
        return Basis.BOUNDED

    def judge(self, count: int) -> Verdict:
        return Verdict(True, f"{count:,} independent draws.")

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


@dataclass(frozen=True, eq=False)
class Accepted(Estimator):
    """Rejection sampling, in which every proposal weighs either the bound or nothing."""

    sums: WeightSums = dataclasses.field()


@dataclass(frozen=True, eq=False)
class Ratio(Accepted):
    """P(y, e) from the accepted draws, over P(e) from a separate run."""

    denominator: WeightSums
    self_normalised = False

    def moments(self, numbers: np.ndarray) -> tuple[float, float]:
        return self._scaled(*super().moments(numbers))

    def probabilities(self, cells: np.ndarray, num_cells: int) -> tuple[np.ndarray, np.ndarray]:
        value, error = super().probabilities(cells, num_cells)
        value, variance = self._scaled(value, error**2)
        return value, np.sqrt(variance)

    def _scaled(self, value: Any, variance: Any) -> tuple[Any, Any]:
        above, below = self.sums.log_evidence, self.denominator.log_evidence
        scale, scale_variance = (
            math.exp(above.value - below.value),
            above.stderr**2 + below.stderr**2,
        )
        return scale * value, scale**2 * (variance + value**2 * scale_variance)


@dataclass(frozen=True, eq=False)
class Weighted(Estimator):
    """Importance sampling: independent draws from a proposal."""

    log_weights: Float[np.ndarray, " draw"]
    """log P(x, e) - log q(x) for each draw."""
    sums: WeightSums = dataclasses.field()
    weights: Float[np.ndarray, " draw"] = dataclasses.field()
    verdict: Verdict | None = None
    """In place of that of the sums, from a sampler that knows more."""

    def __post_init__(self) -> None:
        self.log_weights.flags.writeable = False

    @property
    def basis(self) -> Basis:
        return self.sums.basis

    def judge(self, count: int) -> Verdict:
        return self.sums.verdict if self.verdict is None else self.verdict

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


@dataclass(frozen=True, eq=False)
class _InBlocks(Estimator):
    """Draws in independent blocks, so that errors follow from the spread of the blocks' sums."""

    blocks: Int[np.ndarray, " draw"]

    def blocks_of(self, rows: np.ndarray) -> np.ndarray:
        return self.blocks[rows]

    def part(self, rows: slice) -> Estimator:
        return dataclasses.replace(self, blocks=self.blocks[rows])

    def moments(self, numbers: np.ndarray) -> tuple[float, float]:
        blocks, weights, correction = self._first(len(numbers))
        value = float((weights * numbers).sum())
        deviations = np.bincount(blocks, weights * (numbers - value))
        return value, correction * float(np.square(deviations).sum())

    def _cell_moments(self, cells: np.ndarray, num_cells: int) -> tuple[np.ndarray, np.ndarray]:
        from scipy import sparse

        blocks, weights, correction = self._first(len(cells))
        shares = np.bincount(blocks, weights)
        hits = sparse.csr_array((weights, (blocks, cells)), (len(shares), num_cells))
        value = np.minimum(hits.sum(axis=0), 1)
        # The sum over blocks of (hits - value * share)^2, expanded to keep it sparse.
        squares = (hits**2).sum(axis=0) - 2 * value * (shares @ hits) + value**2 * (shares @ shares)
        return value, correction * squares

    def _first(self, count: int) -> tuple[np.ndarray, np.ndarray, float]:
        """The first draws' blocks and weights, and the variance of Student's t for so many."""
        blocks = self.blocks[:count]
        weights = np.full(count, 1 / count) if self.weights is None else self.weights
        num_blocks = np.count_nonzero(np.bincount(blocks))
        return blocks, weights, num_blocks / max(1, num_blocks - 3)


@dataclass(frozen=True, eq=False)
class Populations(_InBlocks):
    """Weighted particles, in blocks of relatives. The sampler that made them gives the verdict.

    Where the blocks are independent runs, `sums` of their estimates of P(e) gives `log_evidence`.
    """

    weights: Float[np.ndarray, " draw"] = dataclasses.field()
    verdict: Verdict = dataclasses.field()
    sums: WeightSums | None = None

    @property
    def basis(self) -> Basis:
        return Basis.UNBOUNDED

    def judge(self, count: int) -> Verdict:
        return self.verdict

    def unseen_share(self, count: int) -> float:
        if count != len(self.weights):
            raise ArgumentError(
                f"Give a number for each of the {len(self.weights):,} particles. Unlike the first "
                "draws of a sampler, the first particles are not a smaller run."
            )
        return float(self.weights.max())


@dataclass(frozen=True, eq=False)
class Resampled(_InBlocks):
    """Draws of equal weight, taken from others. Copies and relatives share a block."""

    source: Estimator
    num_sources: int

    @property
    def basis(self) -> Basis:
        return self.source.basis

    def judge(self, count: int) -> Verdict:
        verdict = self.source.judge(self.num_sources)
        return Verdict(verdict.ok, f"{count:,} draws resampled; {verdict}")

    def unseen_share(self, count: int) -> float:
        return max(1, len(self.blocks) * self.source.unseen_share(self.num_sources)) / count

    def unweighted(self) -> Any:
        return np.argsort(self.blocks, kind="stable")[None]


@dataclass(frozen=True, eq=False)
class Pooled(Resampled):
    """Rows taken evenly from chains, each of which is a block."""

    chains: Samples

    def judge(self, count: int) -> Verdict:
        return self.chains.verdict
