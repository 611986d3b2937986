"""Judge Markov chains from how often each half of each chain was in each state.

State indicators are what is diagnosed, so renumbering the states changes nothing. An indicator's
variance follows from its mean, so these counts give its split R-hat exactly, for all of a model's
states at once and without a stored trace.
"""

import enum
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Bool, Float64, Int

from jaxsample.core.display import counted, some_names
from jaxsample.results.estimate import Verdict, reach_of, student_quantile, with_unseen

_LARGEST_RHAT = 1.05
_SHORTEST_HALF = 4
_MISSED_VISITS = 60
"""A chain that never moves is stuck if, going by the others, it should have this many times."""
_RAREST_MISSED = 0.05
_FEWEST_WITNESSES = 16
"""Fewer chains than this may all settle in one state by chance."""
_STRAY_GAP, _STRAY_SPREADS, _STRAY_VARIABLES = 0.15, 8.0, 8
"""Eight median deviations are over five standard ones."""
_FEWEST_CHAINS, _RISK = 8, 1e-4


class Status(enum.StrEnum):
    """What the chains did with one variable, from best to worst."""

    OBSERVED = "observed"
    MIXED = "mixed"
    CONSTANT = "constant"
    """Every chain stayed in the same state. From many dispersed starts, that is near certainty."""
    SLOW = "slow"
    ONE_STUCK = "stuck chain"
    """Some chain never moved, while others did."""
    SPLIT = "stuck apart"
    """No chain moved, and they are in different states."""


_FAULTS = {
    Status.SPLIT: "the chains are stuck at different values of",
    Status.ONE_STUCK: "some chains are stuck, while others move, on",
    Status.SLOW: f"the chains disagree (R-hat above {_LARGEST_RHAT}) on",
}


class SweepTraits(NamedTuple):
    """What is known of a Gibbs sweep before it runs."""

    description: str = "unknown updates"
    trap: str | None = None
    """Why it may not reach every state, if that could not be ruled out."""
    exact: bool = False
    """Whether each sweep is an independent draw from the posterior."""
    partners: Int[np.ndarray, " variable"] | None = None
    """If moves shift all states at once: for each variable, one to watch its difference from."""


@dataclass(frozen=True)
class Mixing:
    halves: Int[np.ndarray, "2 indicator chain"]
    length: int
    """The draws in each half."""
    sizes: Int[np.ndarray, " variable"]
    observed: Bool[np.ndarray, " variable"]
    differences: Int[np.ndarray, "2 indicator chain"] | None = None
    """The same counts for the differences from `SweepTraits.partners`."""

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        return self.halves.mean(axis=(0, 2)) / self.length

    @functools.cached_property
    def _between(self) -> np.ndarray:
        """The variance of the half-chains' means."""
        return self.halves.var(axis=(0, 2), ddof=1) / self.length**2

    @functools.cached_property
    def rhats(self) -> np.ndarray:
        """Split R-hat for each indicator: infinite if stuck apart, and 1 if constant."""
        moves = (self.halves * (self.length - self.halves.astype(np.int64))).mean(axis=(0, 2))
        within = moves / (self.length * max(1, self.length - 1))
        unmoved = np.where(self._between > 0, np.inf, 1 / self.length)
        ratio = np.divide(self._between, within, out=unmoved, where=within > 0)
        own = np.sqrt(ratio + 1 - 1 / self.length)
        if self.differences is None:
            return own
        return np.maximum(
            own, Mixing(self.differences, self.length, self.sizes, self.observed).rhats
        )

    @functools.cached_property
    def unseen_share(self) -> float:
        """One over the least effective sample size. A state never seen may be as slow as any."""
        spread = self.probabilities * (1 - self.probabilities)
        slowest = (self._between[spread > 0] / spread[spread > 0]).max(initial=1 / self.length)
        return float(slowest) / (2 * self.halves.shape[2])

    @property
    def stderrs(self) -> np.ndarray:
        """From the spread of the chains, which are independent however slowly each one mixes."""
        variance = variance_between(self.halves.sum(axis=0) / (2 * self.length))
        errors = with_unseen(variance, self.unseen_share, reach_of(self.probabilities))
        return errors * ~np.repeat(self.observed, self.sizes)

    def by_variable(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        return reduction.reduceat(values, np.cumsum(self.sizes) - self.sizes)

    @functools.cached_property
    def statuses(self) -> np.ndarray:
        never_left = self.halves.sum(axis=0) == 2 * self.length
        elsewhere = 1 - self.probabilities
        should_leave = elsewhere > max(_RAREST_MISSED, _MISSED_VISITS / (2 * self.length))
        any_state = functools.partial(self.by_variable, np.logical_or)
        cases = {
            Status.OBSERVED: self.observed | (self.sizes == 1),
            Status.CONSTANT: any_state(never_left.all(axis=1)),
            Status.SPLIT: any_state(never_left).all(axis=1),
            Status.ONE_STUCK: any_state(never_left.any(axis=1) & should_leave),
            Status.SLOW: self.by_variable(np.maximum, self.rhats) > _LARGEST_RHAT,
        }
        return np.select(list(cases.values()), list(map(str, cases)), str(Status.MIXED))

    @functools.cached_property
    def _strays(self) -> Bool[np.ndarray, "variable chain"]:
        """Where a chain that ended in a mode of its own differs from the others.

        R-hat dilutes one chain among many. Any chain strays on a few variables by chance, but
        one in another mode does so on many at once.
        """
        kinds = [self.halves[1]] + ([] if self.differences is None else [self.differences[1]])
        far = np.logical_or.reduce([_outliers(counts / self.length) for counts in kinds])
        far = self.by_variable(np.logical_or, far)
        counts = far.sum(axis=0)
        return far & (counts >= _STRAY_VARIABLES * (1 + np.quantile(counts, 0.75)))

    def verdict(self, names: Sequence[str], traits: SweepTraits) -> Verdict:
        num_chains, faults = self.halves.shape[2], _FAULTS
        summary = f"{counted(num_chains, 'chain')} of {2 * self.length:,} draws"
        if traits.trap:
            return Verdict(False, traits.trap)
        if traits.exact:
            return Verdict(True, f"{summary}, all independent.")
        if num_chains < _FEWEST_WITNESSES:
            faults = faults | {Status.CONSTANT: "no chain moved, too few to tell why, on"}
        if self.length < _SHORTEST_HALF:
            return Verdict(False, "The chains are too short to diagnose: draw more from each.")
        for status, fault in faults.items():
            if len(failed := np.flatnonzero(self.statuses == status)):
                which = some_names([names[variable] for variable in failed.tolist()])
                return Verdict(False, f"In {summary}, {fault} {which}. Run more or longer chains.")
        if num_chains >= _FEWEST_WITNESSES and (strays := self._strays).any():
            which = some_names(list(itertools.compress(names, np.ravel(strays.any(axis=1)))))
            return Verdict(
                False,
                f"In {summary}, {strays.any(axis=0).sum()} found a mode that the others did not, "
                f"and it may hold any share of the mass. They disagree on {which}.",
            )
        return Verdict(True, f"In {summary}, R-hat is at most {self.rhats.max(initial=1):.3f}.")


def _outliers(means: np.ndarray) -> np.ndarray:
    """Which chains, along the last axis, are far from the median, in itself and for the spread."""
    gaps = np.abs(means - np.median(means, axis=-1, keepdims=True))
    return gaps > np.maximum(_STRAY_GAP, _STRAY_SPREADS * np.median(gaps, axis=-1, keepdims=True))


def variance_between(means: np.ndarray) -> np.ndarray:
    """The variance of the mean of independent chains' means, which lie along the last axis."""
    return means.var(axis=-1, ddof=1) / means.shape[-1]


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
