"""A Monte Carlo estimate with its error, the verdict on it, and the draws that it would need."""

import enum
import itertools
import math
import statistics
import sys
import traceback
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from jaxsample.core.checks import require_between
from jaxsample.core.errors import ArgumentError, UnreliableWarning

UNSEEN_DRAWS = 2.0
"""Every standard error allows for this many draws that were never seen, placed where they would
move the estimate most. After n independent draws without an event, its 95% interval then ends at
3.9 / n, close to the exact 3.7 / n, and not at 0."""

_NOT_THE_USER = ("jaxsample", "functools", "contextlib")
_FINEST = 1e-100  # keeps a size within the range of a float


@dataclass(frozen=True)
class Estimate:
    value: float
    stderr: float
    limits: tuple[float, float] = (-math.inf, math.inf)
    """What the true value must lie within."""

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The normal interval, cut to `limits`."""
        reach = self.stderr * normal_quantile(1 - require_between("confidence", confidence, 0, 1))
        low, high = np.clip([self.value - reach, self.value + reach], *self.limits).tolist()
        return low, high

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"Estimate({self.value:.6g} ± {self.stderr:.2g})"


@dataclass(frozen=True)
class Verdict:
    """Whether draws passed their diagnostics. It is true if they did."""

    ok: bool
    message: str

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.message


class Basis(enum.StrEnum):
    """What a result rests on, and so how much a good verdict proves."""

    EXACT = "exact"
    """Calculated, and not sampled."""
    BOUNDED = "bounded"
    """Independent draws, or weights with a known bound: errors allow for all that was missed."""
    UNBOUNDED = "unbounded"
    """Weights with no known bound: a region that no draw reached could outweigh them all."""
    CHAINS = "chains"
    """Markov chains, which cannot report a mode that none of them found."""


def warn_unless(verdict: Verdict) -> None:
    if not verdict:
        warn_unreliable(f"Do not trust this estimate. {verdict}")


def warn_unreliable(message: str) -> None:
    """Warn at the user's own line, however deep the call."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    ours = itertools.takewhile(lambda name: name.partition(".")[0] in _NOT_THE_USER, modules)
    warnings.warn(message, UnreliableWarning, stacklevel=1 + len(list(ours)))


def normal_quantile(risk: float) -> float:
    """The z that a standard normal exceeds in size with probability `risk`."""
    return -statistics.NormalDist().inv_cdf(risk / 2)


def student_quantile(risk: float, num_means: int) -> float:
    """The same for Student's t, where an error comes from the spread of `num_means` means."""
    return -float(scipy.special.stdtrit(num_means - 1, risk / 2))


def tail_levels(confidence: float) -> np.ndarray:
    """The two quantiles at which a credible interval with equal tails ends."""
    return 0.5 + np.array([-0.5, 0.5]) * require_between("confidence", confidence, 0, 1)


def with_unseen(variance: Any, share: float, reach: Any) -> np.ndarray:
    """A standard error, where one more draw could have `share` of all the weight and lie `reach`
    from the estimate."""
    return np.sqrt(np.maximum(variance, 0) + (UNSEEN_DRAWS * min(share, 0.25) * reach) ** 2)


def finite_numbers(given: Any) -> np.ndarray:
    numbers = np.asarray(given)
    if not (numbers.dtype.kind in "biuf" and numbers.ndim and numbers.size):
        raise ArgumentError(
            f"Expected a number for each draw, but got {numbers.dtype} of shape {numbers.shape}."
        )
    if not np.isfinite(numbers).all():
        raise ArgumentError("The numbers for some draws are NaN or infinite.")
    return numbers.astype(np.float64, copy=False)


def reach_of(probabilities: np.ndarray) -> np.ndarray:
    return np.maximum(probabilities, 1 - probabilities)


def hoeffding_size(error: float, delta: float = 0.05) -> int:
    """Draws that put a probability within `error` of the truth, except with chance `delta`.

    M >= ln(2 / delta) / (2 error^2).

    >>> hoeffding_size(0.01)
    18445
    """
    return math.ceil(_log_risk(delta) / (2 * require_between("error", error, _FINEST, 1) ** 2))


def hoeffding_error(num_draws: int, delta: float) -> float:
    """The same bound, solved for the error."""
    return math.sqrt(_log_risk(delta) / (2 * num_draws))


def chernoff_size(relative_error: float, delta: float = 0.05, *, probability: float) -> int:
    """Draws that put an event of at least `probability` within a factor of 1 ± `relative_error`.

    M >= 3 ln(2 / delta) / (probability * relative_error^2).

    >>> chernoff_size(0.1, probability=0.001)
    1106664
    """
    if require_between("probability", probability, _FINEST) > 1:
        raise ArgumentError(f"probability cannot be above 1, but is {probability!r}.")
    error = require_between("relative_error", relative_error, _FINEST, 1)
    return math.ceil(3 * _log_risk(delta) / (probability * error**2))


def _log_risk(delta: float) -> float:
    return math.log(2 / require_between("delta", delta, 0, 1))
