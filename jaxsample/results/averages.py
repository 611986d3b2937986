"""The mean of an observable over Markov chains whose draws were not stored."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import scipy
from jaxtyping import Float64

from jaxsample.results.estimate import Verdict, student_quantile
from jaxsample.results.mixing import variance_between

_FEWEST_CHAINS, _RISK = 8, 1e-4


@dataclass(frozen=True)
class Averages:
    value: Float64[np.ndarray, "..."]
    stderr: Float64[np.ndarray, "..."]
    """From the spread of the chains, which are independent however slowly each one mixes."""
    verdict: Verdict
    by_chain: Float64[np.ndarray, "chain ..."] = field(repr=False)

    @classmethod
    def of(cls, halves: Float64[np.ndarray, "2 ... chain"], doubt: str | None) -> Self:
        """From the means over each half of each chain, and any doubt that is known already."""
        means = halves.mean(axis=0)
        variance = variance_between(means) if means.shape[-1] > 1 else np.inf + means[..., 0]
        fault = doubt or _fault(halves)
        verdict = Verdict(not fault, fault or "The chains agree, and so do their halves.")
        return cls(means.mean(axis=-1), np.sqrt(variance), verdict, np.moveaxis(means, -1, 0))


def _fault(halves: np.ndarray) -> str | None:
    """In chains that mix, the halves' mean and half their difference have the same spread."""
    count, risk = halves.shape[-1], _RISK / max(1, halves[0, ..., 0].size)
    if not np.isfinite(halves).all():
        return "The observable is not always finite."
    if count < _FEWEST_CHAINS:
        return f"It takes {_FEWEST_CHAINS} chains to judge an observable."
    means, changes = halves.mean(axis=0), (halves[1] - halves[0]) / 2
    rounding = (1e-5 * means.mean(axis=-1)) ** 2 / count
    noise = variance_between(changes) + rounding
    if (changes.mean(axis=-1) ** 2 > noise * student_quantile(risk, count) ** 2).any():
        return "The observable is still drifting. Raise burn_in."
    if (
        variance_between(means) > noise * scipy.special.fdtri(count - 1, count - 1, 1 - risk)
    ).any():
        return "The chains disagree on the observable. Run longer ones."
    return None
