"""What importance weights say of their draws, and of the probability of the evidence."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxsample.core.checks import require_between
from jaxsample.results.estimate import Basis, Estimate, Verdict, reach_of, with_unseen

_FEWEST_EFFECTIVE_DRAWS = 30
_LARGEST_UNSEEN_SHARE = 0.05


@dataclass(frozen=True)
class WeightSums:
    """Sums of weights, in units of the largest that was drawn. Not all of them are 0."""

    count: int
    total: float
    total_squares: float
    log_unit: float
    """The log of the largest weight drawn."""
    log_bound: float
    """The log of a bound on every weight, drawn or not. Densities have none: it is infinite."""
    exact: bool = False
    """Whether every weight is known to equal the bound."""

    @classmethod
    def of(
        cls, log_weights: np.ndarray, log_bound: float, *, exact: bool = False
    ) -> tuple[Self, np.ndarray] | None:
        """The sums, and the weights scaled to sum to 1; or None if all weights are 0."""
        log_unit = float(log_weights.max())
        if log_unit == -math.inf:
            return None
        weights = log_weights - log_unit
        total, squares = np.exp(weights, out=weights).sum(), np.einsum("i,i", weights, weights)
        weights /= total
        return cls(len(weights), total, squares, log_unit, log_bound, exact), weights

    @property
    def ess(self) -> float:
        """Kish's effective sample size, (sum w)^2 / sum w^2."""
        return float(self.total**2 / self.total_squares)

    @property
    def unseen_share(self) -> float:
        """How much of the total one more draw could weigh.

        The weights in hand cannot show that a rare draw would outweigh them all. The bound can.
        Where there is none, the largest weight that was drawn stands in.
        """
        if self.basis == Basis.UNBOUNDED:
            return 1 / self.total
        return math.exp(min(self.log_bound - self.log_unit, 100)) / self.total

    @property
    def basis(self) -> Basis:
        return Basis.BOUNDED if self.log_bound < math.inf else Basis.UNBOUNDED

    @property
    def verdict(self) -> Verdict:
        summary = f"{self.count:,} weighted draws are worth {self.ess:,.0f} independent ones"
        if self.ess < min(_FEWEST_EFFECTIVE_DRAWS, self.count / 2):
            return Verdict(False, f"{summary}, too few effective draws to trust the error bars.")
        if self.unseen_share > max(_LARGEST_UNSEEN_SHARE, 2 / self.count):
            return Verdict(False, f"{summary}, but a rare draw could outweigh them.")
        return Verdict(True, f"{summary}.")

    def probabilities(self, hits: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Events' probabilities and standard errors, from the sums over the draws that hit them."""
        value = np.minimum(hits / self.total, 1)
        deviation = squares * (1 - value) ** 2 + (self.total_squares - squares) * value**2
        return value, with_unseen(deviation / self.total**2, self.unseen_share, reach_of(value))

    @property
    def log_evidence(self) -> Estimate:
        """The log of the mean weight, which estimates P(e), or Z for a Markov network."""
        if self.exact:
            return Estimate(self.log_bound, 0.0)
        value = self.log_unit + math.log(self.total / self.count)
        room = max(0.0, self.log_bound - value)
        # An unseen draw can pull the mean up towards the bound, or down towards 0.
        share = max(self.unseen_share * -math.expm1(-room), 1 / self.count)
        error = with_unseen(1 / self.ess - 1 / self.count, share, 1)
        return Estimate(value, float(error), (-math.inf, value + room))

    def log_evidence_bounds(self, confidence: float = 0.95) -> tuple[float, float]:
        """An interval for the log evidence that holds at any number of draws.

        It is the empirical Bernstein bound (Maurer and Pontil 2009) for weights in [0, bound],
        with Markov's inequality as a second lower end, which does not need the bound to be tight.
        """
        risk = (1 - require_between("confidence", confidence, 0, 1)) / 3
        estimate, count, factor = self.log_evidence.value, self.count, math.log(2 / risk)
        if self.exact:
            return estimate, estimate
        if count < 2:
            return estimate + math.log(risk), self.log_bound
        variance = max(0.0, count / self.ess - 1) / (count - 1)  # of the mean, over its square
        log_reach = np.logaddexp(
            0.5 * math.log(2 * variance * factor) if variance else -math.inf,
            self.log_bound - estimate + math.log(7 * factor / (3 * (count - 1))),
        )
        low = estimate + math.log(max(risk, -math.expm1(min(log_reach, 0))))
        return low, min(self.log_bound, estimate + float(np.logaddexp(0, log_reach)))


def resampled_at(weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The draw at each of some points in [0, 1), where draws take room by their weights."""
    running = np.cumsum(weights)
    return np.searchsorted(running, points * running[-1], side="right")
