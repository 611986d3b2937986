"""The estimators of Markov chains, whose errors must allow for autocorrelation."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Shaped, UInt, UInt8

from jaxsample.core.imports import pd
from jaxsample.models.variables import Variables
from jaxsample.results.estimate import Basis, Estimate, Verdict, with_unseen
from jaxsample.results.estimators import Estimator
from jaxsample.results.mixing import Mixing, Status, SweepTraits, variance_between
from jaxsample.runtime.workers import spans

_VALUES_PER_COUNT = 2**21
_FEWEST_DRAWS_FOR_ESS = 4
_MANY_CHAINS = 32
_MOST_LABELS = 32
"""Whole numbers that span no more values than this are states already."""


class ChainEstimator(Estimator):
    """Numbers with the axes (chain, draw), of which nothing else is known."""

    basis = Basis.CHAINS

    def moments(self, numbers: np.ndarray) -> tuple[float, float]:
        """Many chains show the error by their spread. Few need their autocorrelation too."""
        means = numbers.mean(axis=1)
        variance = float(variance_between(means)) if len(means) > 1 else 0.0
        if len(means) < _MANY_CHAINS:
            variance = max(variance, float(numbers.var()) / _ess(numbers))
        return float(means.mean()), variance

    def unweighted(self) -> Any:
        return ...

    def diagnostics(self, variables: str | Iterable[str] | None) -> pd.DataFrame:
        raise NotImplementedError

    def _cell_moments(self, cells: np.ndarray, num_cells: int) -> tuple[np.ndarray, np.ndarray]:
        value, variance = np.zeros((2, num_cells))
        for cell in np.unique(cells):
            value[cell], variance[cell] = self.moments(cells == cell)
        return value, variance


class DiscreteChainEstimator(ChainEstimator):
    """Chains of states, judged by the indicator of each."""

    def __init__(
        self,
        domain: Variables,
        codes: UInt[np.ndarray, "chain draw variable"],
        observed: frozenset[int] = frozenset(),
        traits: SweepTraits = SweepTraits(),  # noqa: B008
    ) -> None:
        self._domain, self._codes, self._observed = domain, codes, observed
        self.traits = traits
        self.basis = Basis.BOUNDED if traits.exact else Basis.CHAINS

    def judge(self, count: int) -> Verdict:
        return self._mixing.verdict(self._domain.names, self.traits)

    def unseen_share(self, count: int) -> float:
        return self._mixing.unseen_share * (self._codes[..., 0].size / count)

    def diagnostics(self, variables: str | Iterable[str] | None) -> pd.DataFrame:
        names = self._domain.names
        indices = self._domain.indices(names if variables is None else variables)
        index = pd.Index([names[variable] for variable in indices], name="variable")
        mixing = self._mixing
        rhats = mixing.by_variable(np.maximum, mixing.rhats)[indices]
        ess = np.array([self._least_ess(variable) for variable in indices])
        rhats[np.isnan(ess) | (self._codes.shape[1] < _FEWEST_DRAWS_FOR_ESS)] = np.nan
        return pd.DataFrame({"status": mixing.statuses[indices], "rhat": rhats, "ess": ess}, index)

    def _least_ess(self, variable: int) -> float:
        trace = np.ascontiguousarray(self._codes[..., variable])
        moved = _indicators(trace) if np.ptp(trace, 1).any() else []
        if (partners := self.traits.partners) is not None and moved:
            other = self._codes[..., partners[variable]]
            moved += _indicators(_difference(trace, other, self._domain.sizes[variable]))
        return min(map(_ess, moved), default=np.nan)

    @functools.cached_property
    def _mixing(self) -> Mixing:
        length, sizes = max(1, self._codes.shape[1] // 2), self._domain.sizes
        observed = np.isin(np.arange(len(sizes)), list(self._observed))
        partners = self.traits.partners
        differences = None if partners is None else self._count_halves(length, partners)
        return Mixing(self._count_halves(length, None), length, sizes, observed, differences)

    def _count_halves(self, length: int, partners: np.ndarray | None) -> np.ndarray:
        num_chains, sizes = len(self._codes), self._domain.sizes
        cells = (np.cumsum(sizes) - sizes)[:, None] * num_chains + np.arange(num_chains)
        halves = np.zeros((2, sizes.sum() * num_chains), np.int32)
        draws = self._codes.transpose(1, 2, 0)
        for counts, half in zip(halves, (draws[:length], draws[-length:]), strict=True):
            for span in spans(0, len(half), max(4, _VALUES_PER_COUNT // cells.size)):
                codes = half[span.start : span.stop]
                if partners is not None:
                    codes = _difference(codes, codes[:, partners], sizes[:, None])
                hit = codes * np.intp(num_chains) + cells
                counts += np.bincount(hit.ravel(), minlength=len(counts))
        return halves.reshape(2, -1, num_chains)


class NumericChainEstimator(ChainEstimator):
    """Chains of any numbers, each judged by the quarter of all its draws that it falls in.

    The diagnostics for states then apply as they are. They need no moments, and see chains that
    differ only in their spread.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        arrays: Sequence[Shaped[np.ndarray, "chain draw *_entries"]],
        trap: str | None = None,
    ) -> None:
        self._names, self._arrays, self._trap = names, arrays, trap

    def judge(self, count: int) -> Verdict:
        return self._quarters.judge(count)

    def unseen_share(self, count: int) -> float:
        return self._quarters.unseen_share(count)

    def average(self, numbers: np.ndarray) -> Estimate:
        """An unseen draw counts for as much as an effective draw of these very numbers."""
        if not (np.ptp(numbers) and (spread := numbers.var())):
            return super().average(numbers)
        value, variance = self.moments(numbers)
        reach = np.abs(numbers - value).max()
        return Estimate(value, float(with_unseen(variance, variance / spread, reach)))

    def stderr(self, numbers: np.ndarray) -> float:
        """That of the average, or 0 for numbers that never varied."""
        return self.average(numbers).stderr if np.ptp(numbers) else 0.0

    def diagnostics(self, variables: str | Iterable[str] | None) -> pd.DataFrame:
        table = self._quarters.diagnostics(variables).rename_axis("entry")
        return table.replace({"status": {str(Status.OBSERVED): str(Status.CONSTANT)}})

    @functools.cached_property
    def _quarters(self) -> DiscreteChainEstimator:
        """An entry that never moves is no fault: it may be a structural zero or a sure label."""
        parts = [_quartered(x.reshape(*x.shape[:2], -1)) for x in self._arrays if x.size]
        states: list[tuple[int, ...]] = []
        for part in parts:
            states += [tuple(range(part.max() + 1))] * part.shape[-1]
        codes = np.concatenate(parts, axis=-1)
        constant = frozenset(np.flatnonzero(np.ptp(codes, axis=(0, 1)) == 0).tolist())
        domain = Variables(self._names, tuple(states))
        return DiscreteChainEstimator(domain, codes, constant, SweepTraits(trap=self._trap))


def _quartered(trace: Shaped[np.ndarray, "chain draw n"]) -> UInt8[np.ndarray, "chain draw n"]:
    if trace.dtype.kind in "biu" and int(trace.max()) - int(trace.min()) < _MOST_LABELS:
        return (trace if trace.dtype == bool else trace - trace.min()).astype(np.uint8)
    ordered = np.sort(trace.reshape(-1, trace.shape[-1]), axis=0)
    states = np.zeros(trace.shape, np.uint8)
    for cut in ordered[np.arange(1, 4) * len(ordered) // 4]:
        # Ties at a cut go above it unless nothing is below, so that only a constant looks like one.
        states += (trace > cut) | ((trace == cut) & (cut > ordered[0]))
    return states


def _difference(codes: np.ndarray, others: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Modulo `sizes`. The unsigned codes wrap round and back, which spares a division."""
    return codes - others + (codes < others) * sizes.astype(codes.dtype)


def _indicators(trace: np.ndarray) -> list[np.ndarray]:
    """Of the states that occur. A lone one says nothing, and of two, one mirrors the other."""
    codes = np.unique(trace)
    return [trace == code for code in (codes if len(codes) > 2 else codes[1:])]


def _ess(trace: np.ndarray) -> float:
    from arviz_stats.base import array_stats  # a second to import

    if trace.shape[1] < _FEWEST_DRAWS_FOR_ESS:
        return len(trace)
    return float(array_stats.ess(trace.astype(np.float64), method="mean"))
